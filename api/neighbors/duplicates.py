"""`deduplicate`: go through the rows in order, and keep each unless a kept row lies within the radius.

The exact method halves the rows: it settles the first half, compares the second with what was kept, and settles that.
The approximate one first links rows by approximate neighbours, and settles only groups that are linked. In few
columns the exact one links rows by exact neighbours, which settle all rows but those linked to a full list.

Invariant: under both, a duplicate lies within the radius of the row that it is mapped to, which is earlier and kept.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from coresift.data import arrays, frames
from coresift.data.errors import InputError, Option
from coresift.data.metric_rows import MetricRows, reserve
from coresift.data.row_index import index_labels, row_index
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import NEARER
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.duplicates import match_by_links
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.nearest import METHODS, Effort, cells_pay, effort_of, find, suits_tree
from coresift.neighbors.queries import rows_and_queries, within_of
from coresift.neighbors.result import Lists
from coresift.neighbors.searcher import Searcher, exact_lists, in_batches, open_searcher, reserve_result

DEFAULT_RECALL = 0.99
MAX_EXACT_SECONDS = 240  # of one core's float32 filter: about a minute on two, which filter wide rows as bytes
MAX_DIRECT = 128  # rows that are settled from the matrix of their exact distances
MAX_IN_A_TASK = 2**13  # rows: one worker settles so many, and all share the larger comparisons
LINKS = 8  # approximate neighbours of a row, itself included
GROUP_ROWS = 512  # small linked groups are settled together, up to about so many rows
ROW_BYTES = 96  # for a row's match, and the arrays that update it


@dataclasses.dataclass(frozen=True, eq=False)
class Duplicates:
    """Which rows to keep, and what each of the others duplicates.

    Attributes
    ----------
    kept : ndarray
        The positions of the rows to keep, in order.
    ids : ndarray
        Their labels in a frame's index, or else the positions again.
    duplicate_of : ndarray
        For each row, the position of the row that it duplicates, or −1 if it is kept. With ``against``, that is a row
        of the reference.
    distances : ndarray
        For each row, its distance to that row, or infinity.
    method : str
        ``"exact"`` or ``"approximate"``.
    recall : float
        The share of a sample's nearest pairs within the radius that the search found; 1 if it was exact.
    """

    kept: NDArray[np.int64]
    ids: NDArray[Any]
    duplicate_of: NDArray[np.int64]
    distances: NDArray[np.float64]
    method: str
    recall: float
    _indexes: tuple[Any, Any] = dataclasses.field(default=(None, None), repr=False)

    def to_frame(self, library: frames.FrameLibrary = "pandas") -> Any:
        """Return a table with one row for each duplicate.

        The columns are ``row`` and ``id``, then ``duplicate_of`` and ``duplicate_of_id``, and ``distance``.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}
        """
        rows = np.flatnonzero(self.duplicate_of >= 0)
        originals = self.duplicate_of[rows]
        columns = {
            "row": rows,
            "id": _labels(self._indexes[0], rows),
            "duplicate_of": originals,
            "duplicate_of_id": _labels(self._indexes[1], originals),
            "distance": self.distances[rows],
        }
        return frames.to_frame(columns, library)


def _labels(index: Any, rows: I64Array) -> NDArray[Any]:
    return rows.copy() if index is None else index_labels(index.take(rows))


def _unmatched(n: int) -> Lists:
    """Return each row's *match*, its nearest kept row so far, as flat arrays."""
    return Lists(np.full(n, -1), np.full(n, np.inf))


def _improve(matches: Lists, indices: I64Array, distances: F64Array) -> None:
    """Take the later rows that are nearer."""
    is_nearer = distances < matches.distances * NEARER
    matches.indices[is_nearer], matches.distances[is_nearer] = indices[is_nearer], distances[is_nearer]


def _by_halves(
    rows: I64Array,
    matches: Lists,
    compare: Callable[[I64Array, I64Array], Lists],
    settle_few: Callable[[I64Array, Lists], None],
    few: int,
) -> None:
    """Complete the matches of `rows`, which ascend, and have met all earlier kept rows."""
    if len(rows) <= few:
        settle_few(rows, matches)
        return
    middle = len(rows) // 2
    first, second = matches.take(slice(middle)), matches.take(slice(middle, None))
    _by_halves(rows[:middle], first, compare, settle_few, few)
    if len(kept := rows[:middle][first.indices < 0]):
        _improve(second, *compare(rows[middle:], kept).first())
    _by_halves(rows[middle:], second, compare, settle_few, few)


def _settle_in_task(
    part: tuple[I64Array, Lists], executor: SerialExecutor, device_points: DevicePoints, within: float
) -> Lists:
    """A task: return the complete matches of some rows."""

    def compare(asked: I64Array, kept: I64Array) -> Lists:
        answer = functools.partial(exact_lists, k=1, within=within, among=kept)
        return in_batches(asked, executor, device_points, None, answer, 1, 2, ticks=False)

    def settle_directly(rows: I64Array, matches: Lists) -> None:
        open_rows = np.flatnonzero(matches.indices < 0)
        matrix = device_points.distance_matrix(rows[open_rows], rows, executor)
        matrix[(matrix >= within) | (np.arange(len(rows)) <= open_rows[:, None])] = np.inf
        for i in np.flatnonzero((matrix < np.inf).any(axis=1)):
            if matches.indices[open_rows[i]] < 0:
                _improve(matches, np.full(len(rows), rows[open_rows[i]]), matrix[i])

    matches = Lists(part[1].indices.copy(), part[1].distances.copy())
    _by_halves(part[0], matches, compare, settle_directly, MAX_DIRECT)
    executor.tick(len(part[0]))
    return matches


def _settle(searcher: Searcher, rows: I64Array, within: float) -> Lists:
    """Return the matches of some rows among themselves."""

    def compare(asked: I64Array, kept: I64Array) -> Lists:
        answer = functools.partial(exact_lists, k=1, within=within, among=kept)
        return searcher.answer_all(answer, 1, 2, len(kept), asked, ticks=False)

    def settle_in_task(rows: I64Array, matches: Lists) -> None:
        shared = {"device_points": searcher.shared["device_points"], "within": within}
        (settled,) = searcher.executor.map(_settle_in_task, [(rows, matches)], all_threads=True, **shared).collect()
        matches.indices[:], matches.distances[:] = settled

    matches = _unmatched(len(rows))
    _by_halves(rows, matches, compare, settle_in_task, MAX_IN_A_TASK)
    return matches


def _linked_groups(links: I64Array, only_crowded: bool) -> list[I64Array]:
    """Return groups of rows, each in ascending order, such that no link joins two. Rows without a link are in none.

    A row with a full list may have more neighbours than it shows. So all such *crowded* rows, and their links, are one
    group.
    """
    n = len(links)
    crowded = np.flatnonzero(links[:, -1] >= 0)
    if only_crowded and not len(crowded):
        return []
    tails, columns = np.nonzero(links >= 0)
    ends = np.append(tails, crowded[1:]), np.append(links[tails, columns], crowded[:-1])
    graph = scipy.sparse.coo_array((np.ones(len(ends[0])), ends), (n, n))
    components = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    if only_crowded:
        return [np.flatnonzero(components == components[crowded[0]])]
    sizes = np.bincount(components)
    sizes[sizes == 1] = 0
    linked = np.flatnonzero(sizes[components])
    groups = ((sizes.cumsum() - 1) // GROUP_ROWS)[components[linked]]
    order = groups.argsort(kind="stable")
    return np.split(linked[order], np.flatnonzero(np.diff(groups[order])) + 1) if len(linked) else []


def _among_themselves(rows: MetricRows, within: float, effort: Effort, settings: Settings) -> tuple[Lists, float]:
    """Return every row's match, and the recall."""
    groups, recall, matches = [np.arange(rows.n)], 1.0, _unmatched(rows.n)
    if effort.recall < 1 or suits_tree(rows, rows, LINKS, settings):
        for_links = reserve_result(rows, rows, 4 * LINKS, False, settings)  # with their graph
        links, recall = find(rows, rows, LINKS, within, effort, for_links)
        if effort.recall == 1:
            match_by_links(links.indices, links.distances, matches.indices, matches.distances)
        groups = _linked_groups(links.indices, only_crowded=effort.recall == 1)
        del links
    if not groups:
        return matches, recall
    share = sum(len(group) ** 2 for group in groups) / rows.n**2 / 2
    with open_searcher(rows, rows, settings, share) as searcher, searcher.executor.progress(sum(map(len, groups))):
        for group in groups:
            matches.indices[group], matches.distances[group] = _settle(searcher, group, within)
    return matches, recall


def deduplicate(
    X: Any,
    radius: float,
    metric: str = "euclidean",
    against: Any = None,
    method: str = "exact",
    *,
    recall: float | None = None,
    random_state: int | np.random.Generator | None = 0,
    device: str | None = None,
    client: Any = None,
) -> Duplicates:
    """Go through the rows in order, and keep each unless a kept row lies within `radius` of it.

    A duplicate is mapped to the nearest of the earlier kept rows.

    Parameters
    ----------
    X : array or DataFrame
    radius : float
        The largest distance between duplicates. Under ``"cosine"``, 0.05 stands for a similarity of 0.95.
    metric : str
    against : array or DataFrame, optional
        A reference, such as a test set. The rows of X are then compared with it alone, and not with each other.
    method : {"exact", "approximate", "auto"}
        ``"approximate"`` may miss a duplicate, but never reports a false one. ``"auto"`` is exact if two cores would
        take up to about a minute.
    recall : float, default 0.99
        For ``"approximate"``, as in `nearest_neighbors`.
    random_state : int, Generator or None
    device, client : optional
        As in `config`.

    Returns
    -------
    Duplicates
        With ``kept``, ``ids``, ``duplicate_of``, ``distances``, ``method``, ``recall`` and ``to_frame``.

    Examples
    --------
    >>> import coresift as cs
    >>> found = cs.deduplicate([[0.0], [0.1], [5.0], [0.05], [5.0]], radius=0.1)
    >>> found.kept, found.duplicate_of
    (array([0, 2]), array([-1,  0, -1,  0,  2]))
    """
    settings = current(device=device, client=client)
    within = within_of(arrays.number(radius, "radius"))
    is_auto = arrays.choice(method, "method", (*METHODS, "auto")) == "auto"
    effort = effort_of("approximate" if is_auto else method, recall, DEFAULT_RECALL, random_state)
    if against is None:
        reference, rows = rows_and_queries(X, None, metric, settings)
    elif metric == "precomputed":
        raise InputError(Option("against"), " cannot go with ", Option("metric", metric))
    else:
        reference, rows = rows_and_queries(against, X, metric, settings, names=("against", "X"))
    n_pairs = rows.n * reference.n / (2 if against is None else 1)
    if not cells_pay(reference, rows) or (is_auto and rows.seconds(n_pairs) <= MAX_EXACT_SECONDS):
        effort = effort._replace(recall=1.0)

    settings = reserve(settings, ROW_BYTES * rows.n, f"the duplicates among {rows.n:,} rows")
    if against is None:
        matches, found_recall = _among_themselves(rows, within, effort, settings)
    else:
        lists, found_recall = find(
            reference, rows, 1, within, effort, reserve_result(reference, rows, 1, False, settings)
        )
        matches = lists.first()
    index = row_index(X, settings)
    kept = np.flatnonzero(matches.indices < 0)
    indexes = index, index if against is None else row_index(against, settings)
    used = "exact" if effort.recall == 1 else "approximate"
    return Duplicates(kept, _labels(index, kept), *matches, used, found_recall, indexes)
