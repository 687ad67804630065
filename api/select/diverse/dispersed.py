"""`diversify`, which picks far-apart rows directly or by core-sets, and `diversity`, which scores given rows."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coresift.data import arrays
from coresift.data.chunks import Column
from coresift.data.errors import InputError, Option
from coresift.data.frame_rows import split_columns
from coresift.data.metric_rows import MetricRows, as_metric_rows, on_one_device, reserve, reserve_options
from coresift.data.points import DaskPoints
from coresift.data.row_index import lazy_row_index
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.select.constraints import as_constraints
from coresift.select.diverse import dask_parts, search
from coresift.select.diverse.objectives import is_max_sum, separation_bound
from coresift.select.diverse.parts import Part, fit_threads, partition, union_of_coresets
from coresift.select.diverse.pool import MAX_SPARE, DiversityProblem
from coresift.select.diverse.scores import gains_in_turn
from coresift.select.diverse.search import DiversitySolution
from coresift.select.result import RowLabels, Selection

CORESET_PICKS = 4  # times k, for max_min: k alone holds the guarantee, but leaves the last search little choice
MAX_EFFORT = 10**10  # that is hours of search, and drop-add keeps the number of a step in 40 bits
MAX_SUM_PASSES = 8  # max_sum compares all rows with the picks about this many times
INDEX_BYTES = 64  # for each of the rows that `diversity` scores, while they are sorted


def value_of(gains: Any, summing: bool) -> float:
    """Return the objective's value from each pick's gain: their sum for max_sum, or their least for max_min."""
    return math.fsum(gains) if summing else float(gains.min(initial=math.inf))


def solve(rows: MetricRows, problem: DiversityProblem, settings: Settings) -> DiversitySolution:
    """Open an executor, and solve the problem on one device. `rows` must be in memory."""
    with rows.open_executor(settings, _estimated_pairs(rows, problem)) as executor:
        steps = problem.constraints.k + (0 if problem.summing else MAX_SPARE)
        return on_one_device(executor, rows, steps, search.solve, problem=executor.broadcast(problem))


def _estimated_pairs(rows: MetricRows, problem: DiversityProblem) -> int:
    return rows.n * (problem.constraints.k + len(problem.selected)) * (MAX_SUM_PASSES if problem.summing else 1)


def _solve_in_parts(
    rows: MetricRows, problem: DiversityProblem, parts: Sequence[Part], size: int, settings: Settings
) -> DiversitySolution:
    """Shrink each part to a core-set of `size` rows, and solve the problem on their union."""
    part_settings = fit_threads(rows, problem, parts, size, settings)
    if isinstance(rows.points, DaskPoints):
        with rows.open_executor(part_settings, _estimated_pairs(rows, problem), len(parts)) as executor:
            kept = rows.kept(executor, settings)
            return dask_parts.solve_in_parts(executor, kept, problem, parts, size, part_settings)
    with rows.open_executor(part_settings, _estimated_pairs(rows, problem)) as executor:
        union = union_of_coresets(executor, rows, problem, parts, size, part_settings)
    rows, settings = rows.subset(union, settings)
    solution = solve(rows, problem.subset(union), settings)
    return solution._replace(picks=union[solution.picks])


def _refuse_relevance_without_sum(relevance: Any, summing: bool) -> None:
    if relevance is not None and not summing:
        raise InputError(Option("relevance"), " is for ", Option("objective", "max_sum"))


def _as_relevance(relevance: Any, labels: RowLabels, n: int) -> Column | None:
    if relevance is None:
        return None
    return arrays.as_lazy_column(labels.align(relevance, "relevance"), "relevance", n, "row", signed=True)


def as_effort(effort: Any) -> int | None:
    """Check the option `effort`."""
    if effort is None:
        return None
    if isinstance(effort, bool) or not isinstance(effort, numbers.Integral) or effort < 0:
        raise InputError(Option("effort"), f" must be a number of steps, 0 or more, not {effort!r}")
    if int(effort) > MAX_EFFORT:
        raise InputError(Option("effort"), f" must be at most {MAX_EFFORT:,} steps, not {effort:,}")
    return int(effort)


def diversify(
    X: Any,
    k: int,
    objective: str = "max_min",
    metric: str = "euclidean",
    *,
    method: str = "direct",
    effort: int | None = None,
    ids: Any = None,
    selected: Any = None,
    groups: Any = None,
    quotas: Any = None,
    relevance: ArrayLike | None = None,
    parts: Any = None,
    coreset_size: int | None = None,
    random_state: int | np.random.Generator | None = 0,
    device: str | None = None,
    client: Any = None,
) -> Selection:
    """Pick `k` rows that are far apart.

    Parameters
    ----------
    X : array or DataFrame
    k : int
        The number of new picks.
    objective : {"max_min", "max_sum"}
        The least distance between two picks, or the sum over all pairs.
    metric : str
        As for `FacilityLocation`. For ``"precomputed"``, X is square and symmetric.
    method : {"direct", "coreset"}
        ``"coreset"`` first shrinks each part of the rows on its own.
    effort : int, optional
        The steps of drop-add or tabu search. By default 200 for each row, and at most 50,000. With 0, the result is
        greedy's for ``"max_min"``, and the first that no swap improves for ``"max_sum"``.
    ids, selected, groups, quotas : optional
        As in `maximize`. A frame's index is the default `ids`, and a Series or mapping is matched by label. Beside
        a frame, `ids`, `groups`, `relevance` and `parts` may each be the name of a column, which is then no feature.
    relevance : array, Series or mapping, optional
        For ``"max_sum"``: a score for each row, which a pick adds to the sum.
    parts : int or sequence, optional
        For ``"coreset"``: a number of equal runs of rows, or each row's part. By default the chunks or partitions of
        Dask rows, or else as many runs as in `maximize`.
    coreset_size : int, optional
        The picks of each part. By default 4 k for ``"max_min"``, and k for ``"max_sum"``. It grows if all
        parts together would not allow k picks.
    random_state : int, Generator or None
    device, client : optional
        As in `config`.

    Returns
    -------
    Selection

    Examples
    --------
    >>> import coresift as cs
    >>> X = [[5], [0], [1], [4], [7], [10]]
    >>> cs.diversify(X, 2).indices, cs.diversify(X, 4).value
    (array([1, 5]), 3.0)
    >>> cs.diversify(X, 4, "max_sum").indices
    array([1, 2, 4, 5])
    """
    settings = current(device=device, client=client)
    summing = is_max_sum(objective)
    is_direct = arrays.choice(method, "method", ("direct", "coreset")) == "direct"
    if is_direct and (parts is not None or coreset_size is not None):
        name = "coreset_size" if parts is None else "parts"
        raise InputError(Option(name), " is for ", Option("method", "coreset"))
    _refuse_relevance_without_sum(relevance, summing)

    X, (ids, groups, relevance, parts) = split_columns(X, ids=ids, groups=groups, relevance=relevance, parts=parts)
    rows = as_metric_rows(X, metric, settings, unread=True, sparse=True)
    part_labels = None if isinstance(parts, numbers.Number) else parts
    settings = reserve_options(settings, rows.n, X, ids=ids, groups=groups, relevance=relevance, parts=part_labels)
    labels = RowLabels(rows.n, lazy_row_index(X), ids, settings)
    chosen = labels.selected(selected)
    constraints = as_constraints(rows.n, chosen, k, labels.align(groups, "groups"), quotas, None, None)
    scores = _as_relevance(relevance, labels, rows.n)
    problem = DiversityProblem(
        constraints, chosen, summing, scores, as_effort(effort), arrays.seed_of(random_state) % 2**63
    )

    default_size = constraints.k * (1 if summing else CORESET_PICKS)
    size = min(default_size if coreset_size is None else positive_integer(coreset_size, "coreset_size"), rows.n)
    row_parts = None if is_direct else partition(rows, labels.align(parts, "parts"), size, settings)
    if row_parts is None or not rows.stay_on_workers(settings):
        problem = problem.gather()
    if row_parts is None:
        advice = "method='coreset' works in parts" if is_direct else "fewer parts would shrink it first"
        rows = rows.gather(settings, advice)
        picks, gains, greedy_gap = solve(rows, problem, settings)
    else:
        picks, gains, greedy_gap = _solve_in_parts(rows, problem, row_parts, size, settings)

    has_bound = is_direct and not summing and constraints.only_size
    bound = separation_bound(rows.space, greedy_gap) if has_bound else None
    return labels.attach(Selection(picks, picks.copy(), gains[len(chosen) :], value_of(gains, summing), bound))


def diversity(
    X: Any,
    indices: ArrayLike,
    objective: str = "max_min",
    metric: str = "euclidean",
    *,
    relevance: ArrayLike | None = None,
    device: str | None = None,
    client: Any = None,
) -> float:
    """Return the least distance between two of the rows `indices`, or the sum over all their pairs.

    `indices` are positions, as in `Selection.indices`. A single row has the least distance infinity.
    A repeated index counts as another row, at distance 0.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.diversity([[0], [1], [4]], [0, 1, 2]), cs.diversity([[0], [1], [4]], [0, 1, 2], "max_sum")
    (1.0, 8.0)
    """
    settings = current(device=device, client=client)
    summing = is_max_sum(objective)
    _refuse_relevance_without_sum(relevance, summing)
    X, (relevance,) = split_columns(X, relevance=relevance)
    rows = as_metric_rows(X, metric, settings, sparse=True)
    settings = reserve_options(settings, rows.n, X, relevance=relevance)
    count = operator.length_hint(indices)
    settings = reserve(settings, INDEX_BYTES * count, f"scoring {count:,} rows")
    picks = arrays.as_indices(indices, "indices", rows.n)
    scores = _as_relevance(relevance, RowLabels(rows.n, lazy_row_index(X), None, settings), rows.n)
    bonus = 0 if scores is None else scores[picks]
    if not len(picks):
        return value_of(np.empty(0), summing)
    distinct, order = np.unique(picks, return_inverse=True)
    rows, settings = rows.subset(distinct, settings)
    with rows.open_executor(settings, 10 * len(picks) ** 2) as executor:
        gains = on_one_device(executor, rows, 0, gains_in_turn, picks=order, summing=summing)
    return value_of(gains + bonus, summing)
