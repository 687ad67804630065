"""`diversify`, directly or by composable core-sets (Indyk et al., PODS 2014), and `diversity`."""

import math
import numbers
from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coresift import arrays
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import Deferred, Executor, Portion, SerialExecutor
from coresift.ids import number_ids
from coresift.kernels.distance import Indices, Space
from coresift.kernels.distance.host import Ground
from coresift.points import Chunked
from coresift.select.coreset import default_parts
from coresift.select.diverse import search
from coresift.select.diverse.max_sum import max_sum
from coresift.select.diverse.pool import MOST_SPARE, Task, greedy
from coresift.select.diverse.rows import OBJECTIVES, Rows, as_rows, most_apart, on_one_device
from coresift.select.diverse.scores import gains_in_turn
from coresift.select.diverse.search import Found
from coresift.select.result import Selection, as_selected, with_ids
from coresift.select.rules import as_rules, one_for_each

CORESET_PICKS = 4  # times k, for max_min: k alone holds the guarantee, but leaves the last search little choice


def value_of(gains: Any, summing: bool) -> float:
    return math.fsum(gains) if summing else float(gains.min(initial=math.inf))


def _partition(rows: Rows, parts: Any, size: int) -> list[Indices]:
    if parts is None and isinstance(rows.points, Chunked):
        return [np.arange(cut.start, cut.stop) for cut in rows.points.cuts()]
    if parts is None or isinstance(parts, numbers.Number):
        count = default_parts(rows.n, size) if parts is None else positive_integer(parts, "parts")
        if count > rows.n:
            raise ValueError(f"parts is {count:,}, but there are only {rows.n:,} rows")
        return np.array_split(np.arange(rows.n), count)
    _, (codes,) = number_ids(one_for_each(parts, "parts", rows.n))
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


class _Piece(NamedTuple):
    space: Space
    cloud: Any
    task: Task

    @property
    def nbytes(self) -> int:
        return int(self.cloud.nbytes)


def _coreset(piece: _Piece, run: SerialExecutor) -> Indices:
    ground, task, quiet = Ground((piece.space, piece.cloud), run.device.open()), piece.task, run.nested()
    picks = max_sum(ground, quiet, task) if task.summing else greedy(ground, quiet, task)
    run.tick(len(ground))
    return picks


def _as_slice(rows: Indices) -> slice | Indices:
    """A run of rows needs no copy."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows


def _piece(rows: Rows, task: Task, part: Indices) -> Sized:
    if not isinstance(rows.points, Chunked):
        return Portion(lambda: _Piece(*rows.take(_as_slice(part)), task.among(part)), len(part))
    import dask

    space, own = (dask.delayed(each, traverse=False) for each in (rows.space, task.among(part)))
    return Deferred(dask.delayed(_Piece)(space, rows.points.take(_as_slice(part)).delayed(), own), len(part))


def _union(run: Executor, rows: Rows, task: Task, parts: list[Indices], size: int) -> Indices:
    """Return the rows of all parts' core-sets, with the selected."""
    own = task._replace(rules=task.rules.resized(size), effort=0)
    parts = [np.union1d(part, task.selected) if len(task.selected) else part for part in parts]
    found = run.map(_coreset, [_piece(rows, own, part) for part in parts])
    union = np.concatenate([part[picks] for part, picks in zip(parts, found, strict=True)])
    available = np.delete(np.arange(rows.n), task.selected)
    return np.union1d(task.rules.enough(np.sort(union), available), task.selected)


def solve(rows: Rows, task: Task, parts: list[Indices] | None, size: int, settings: Settings) -> Found:
    with rows.opened(settings, rows.n * (task.rules.k + len(task.selected)) * (8 if task.summing else 1)) as run:
        kept = None if parts is None else _union(run, rows, task, parts, size)
        if kept is not None:
            rows, task = rows.take(kept), task.among(kept)
        steps = task.rules.k + MOST_SPARE * (not task.summing)
        found = on_one_device(run, rows.loaded(settings), steps, search.solve, task=run.replicate(task))
    return found if kept is None else found._replace(picks=kept[found.picks])


def as_effort(effort: Any) -> int | None:
    if effort is not None and (isinstance(effort, bool) or not isinstance(effort, numbers.Integral) or effort < 0):
        raise ValueError(f"effort must be a number of steps, 0 or more, not {effort!r}")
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
        As in `maximize`.
    relevance : array, optional
        For ``"max_sum"``: a score for each row, which a pick adds to the sum.
    parts : int or sequence, optional
        For ``"coreset"``: a number of equal runs of rows, or each row's part. By default a Dask array's chunks, or else
        ``√(n / coreset_size)`` runs, and at most 64.
    coreset_size : int, optional
        The picks of each part. By default 4 k for ``"max_min"``, and k for ``"max_sum"``.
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
    labels = None if ids is None else one_for_each(ids, "ids", rows.n)
    chosen = as_selected(selected, labels, rows.n)
    rules = as_rules(rows.n, np.delete(np.arange(rows.n), chosen), k, groups, quotas, None, None)
    scores = None if relevance is None else arrays.as_column(relevance, "relevance", rows.n, "row", signed=True)
    task = Task(rules, chosen, summing, scores, as_effort(effort), arrays.seed_of(random_state) % 2**63)
    size = (
        rules.k * (1 if summing else CORESET_PICKS)
        if coreset_size is None
        else positive_integer(coreset_size, "coreset_size")
    )
    found = solve(
        rows, task, _partition(rows, parts, size) if method == "coreset" else None, min(size, rows.n), settings
    )
    bound = most_apart(rows.space, found.greedy_gap) if not summing and rules.plain and method == "direct" else None
    result = Selection(
        found.picks, found.picks.copy(), found.gains[len(chosen) :], value_of(found.gains, summing), bound
    )
    return with_ids(result, labels)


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

    A single row has the least distance infinity. A repeated index counts as another row, at distance 0.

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
    picks = arrays.as_indices(indices, "indices", rows.n)
    bonus = 0 if relevance is None else arrays.as_column(relevance, "relevance", rows.n, "row", signed=True)[picks]
    if not len(picks):
        return value_of(np.empty(0), summing)
    kept, order = np.unique(picks, return_inverse=True)
    rows = rows.take(kept).loaded(settings)
    with rows.opened(settings, 10 * len(picks) ** 2) as run:
        return value_of(on_one_device(run, rows, 0, gains_in_turn, picks=order, summing=summing) + bonus, summing)
