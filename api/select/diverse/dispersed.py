"""`diversify`, directly or by core-sets, and `diversity`."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coresift.data import arrays
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.kernels.types import F64Array, I64Array
from coresift.select.constraints import Constraints, as_rules
from coresift.select.diverse import search
from coresift.select.diverse.parts import Part, fitted, partition, union
from coresift.select.diverse.pool import MOST_SPARE, Task, plain_rules
from coresift.select.diverse.rows import (
    OBJECTIVES,
    MetricRows,
    after_options,
    after_spending,
    as_rows,
    most_apart,
    on_one_device,
)
from coresift.select.diverse.scores import gains_in_turn
from coresift.select.diverse.search import Found
from coresift.select.result import RowLabels, Selection, row_index

CORESET_PICKS = 4  # times k, for max_min: k alone holds the guarantee, but leaves the last search little choice
MOST_EFFORT = 10**10  # hours of search; drop-add keeps the number of a step in 40 bits
INDEX_BYTES = 64  # for each of the rows that `diversity` scores, while they are sorted


def value_of(gains: Any, summing: bool) -> float:
    return math.fsum(gains) if summing else float(gains.min(initial=math.inf))


def solve(rows: MetricRows, task: Task, settings: Settings) -> Found:
    """`rows` are in memory."""
    with rows.opened(settings, _pairs(rows, task)) as run:
        steps = task.rules.k + MOST_SPARE * (not task.summing)
        return on_one_device(run, rows, steps, search.solve, task=run.replicate(task))


def _pairs(rows: MetricRows, task: Task) -> int:
    return rows.n * (task.rules.k + len(task.selected)) * (8 if task.summing else 1)


def _solve_in_parts(rows: MetricRows, task: Task, parts: Sequence[Part], size: int, settings: Settings) -> Found:
    with rows.opened(own := fitted(rows, task, parts, size, settings), _pairs(rows, task)) as run:
        kept = union(run, rows, task, parts, size, own)
    rows, settings = rows.subset(kept, settings)
    found = solve(rows, task.among(kept), settings)
    return found._replace(picks=kept[found.picks])


def _rules(n: int, chosen: I64Array, k: Any, groups: Any, quotas: Any) -> Constraints:
    if groups is not None or quotas is not None or k is None:
        return as_rules(n, np.delete(np.arange(n), chosen), k, groups, quotas, None, None)
    if (k := positive_integer(k, "k")) > n - len(chosen):
        raise ValueError(f"k is {k:,}, but there are only {n - len(chosen):,} candidates" + " left" * bool(len(chosen)))
    return plain_rules(n, k)


def _relevance(relevance: Any, labels: RowLabels, n: int) -> F64Array | None:
    if relevance is None:
        return None
    return arrays.as_column(labels.aligned(relevance, "relevance"), "relevance", n, "row", signed=True)


def as_effort(effort: Any) -> int | None:
    if effort is not None and (isinstance(effort, bool) or not isinstance(effort, numbers.Integral) or effort < 0):
        raise ValueError(f"effort must be a number of steps, 0 or more, not {effort!r}")
    if effort is not None and int(effort) > MOST_EFFORT:
        raise ValueError(f"effort must be at most {MOST_EFFORT:,} steps, not {effort:,}")
    return None if effort is None else int(effort)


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
        As in `maximize`. A frame's index is the default `ids`, and a Series or mapping is matched by label.
    relevance : array, Series or mapping, optional
        For ``"max_sum"``: a score for each row, which a pick adds to the sum.
    parts : int or sequence, optional
        For ``"coreset"``: a number of equal runs of rows, or each row's part. By default a Dask array's chunks, or else
        ``√(n / coreset_size)`` runs, and at most 64.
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
    settings, summing = (
        current(device=device, client=client),
        arrays.choice(objective, "objective", OBJECTIVES) == "max_sum",
    )
    if arrays.choice(method, "method", ("direct", "coreset")) == "direct" and (
        parts is not None or coreset_size is not None
    ):
        raise ValueError("parts and coreset_size are for method='coreset'")
    if relevance is not None and not summing:
        raise ValueError("relevance is for objective='max_sum'")
    rows = as_rows(X, metric, settings)
    part_labels = None if isinstance(parts, numbers.Number) else parts
    settings = after_options(settings, rows.n, X, ids=ids, groups=groups, relevance=relevance, parts=part_labels)
    labels = RowLabels(rows.n, row_index(X), ids)
    chosen = labels.selected(selected)
    rules = _rules(rows.n, chosen, k, labels.aligned(groups, "groups"), quotas)
    scores = _relevance(relevance, labels, rows.n)
    task = Task(rules, chosen, summing, scores, as_effort(effort), arrays.seed_of(random_state) % 2**63)
    size = rules.k * (1 if summing else CORESET_PICKS)
    size = min(size if coreset_size is None else positive_integer(coreset_size, "coreset_size"), rows.n)
    cuts = partition(rows, labels.aligned(parts, "parts"), size, settings) if method == "coreset" else None
    if cuts is None:
        advice = "method='coreset' works in parts" if method == "direct" else "fewer parts would shrink it first"
        found = solve(rows.loaded(settings, advice), task, settings)
    else:
        found = _solve_in_parts(rows, task, cuts, size, settings)
    bound = most_apart(rows.space, found.greedy_gap) if not summing and rules.plain and method == "direct" else None
    result = Selection(
        found.picks, found.picks.copy(), found.gains[len(chosen) :], value_of(found.gains, summing), bound
    )
    return labels.attach(result)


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
    settings, summing = (
        current(device=device, client=client),
        arrays.choice(objective, "objective", OBJECTIVES) == "max_sum",
    )
    if relevance is not None and not summing:
        raise ValueError("relevance is for objective='max_sum'")
    rows = as_rows(X, metric, settings)
    settings = after_options(settings, rows.n, X, relevance=relevance)
    count = operator.length_hint(indices)
    settings = after_spending(settings, INDEX_BYTES * count, f"scoring {count:,} rows")
    picks = arrays.as_indices(indices, "indices", rows.n)
    scores = _relevance(relevance, RowLabels(rows.n, row_index(X), None), rows.n)
    bonus = 0 if scores is None else scores[picks]
    if not len(picks):
        return value_of(np.empty(0), summing)
    kept, order = np.unique(picks, return_inverse=True)
    rows, settings = rows.subset(kept, settings)
    with rows.opened(settings, 10 * len(picks) ** 2) as run:
        return value_of(on_one_device(run, rows, 0, gains_in_turn, picks=order, summing=summing) + bonus, summing)
