"""`split`: holds some ratings, or edges of a graph, out of a fit, to score the model on.

Each method returns a mask of the held-out ratings, in the order in which `Ratings` keeps them: user by user.
On workers, each holds some whole users. What a method needs to know of all ratings, they first agree on. The result is
a `Mask` for any users, which they apply whenever the ratings are read.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.graph import Graph
from coresift.data.graph_arguments import as_graph
from coresift.data.rating_parts import task_settings
from coresift.data.ratings import BYTES_PER_ID, Mask, Ratings, WorkerRatings, as_ratings_in_place
from coresift.data.subgraphs import pair_keys
from coresift.data.worker_parts import reading_executor
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.hardware import Cpu
from coresift.kernels.sparse import sorts
from coresift.kernels.types import I64Array, U32Array
from coresift.recommend.links import is_graph
from coresift.recommend.rating_rows import empty_rows

DEFAULT_TEST_SIZE = 0.2
BYTES_PER_RATING = 24  # for both results, and the indices of the larger
BYTES_PER_EDGE = 64  # while a graph's edges are sorted as keys


def _pair_keys(users: U32Array, items: U32Array) -> I64Array:
    return np.asarray(users.astype(np.int64) << 32 | items, np.int64)


def _draw(n_pairs: int, share: float, seed: int) -> NDArray[np.bool_]:
    """Choose a random share of the distinct pairs, but never all."""
    current().require(n_pairs, f"drawing from {n_pairs:,} pairs")
    drawn = np.zeros(n_pairs, np.bool_)
    drawn[: min(round(share * n_pairs), max(n_pairs - 1, 0))] = True
    np.random.default_rng(seed).shuffle(drawn)
    return drawn


def _drawn_pairs(ratings: Ratings, drawn: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Hold out the distinct pairs that were `drawn`, each with its repeats.

    The draws go to the pairs in sorted order, so the order of the ratings does not matter.
    """
    held_out = np.empty(ratings.n_ratings, np.bool_)
    pairs_done = 0
    for batch, users in ratings._runs():
        pairs = _pair_keys(users, ratings._rows.columns[batch])
        pair_of_rating: slice | I64Array = slice(len(pairs))
        if not (pairs[:-1] < pairs[1:]).all():
            pairs, pair_of_rating = np.unique(pairs, return_inverse=True)
        held_out[batch] = drawn[pairs_done:][pair_of_rating]
        pairs_done += len(pairs)
    return held_out


def _random_pairs_of_some(pair_offsets: I64Array, share: float, seed: int, ratings: Ratings) -> NDArray[np.bool_]:
    """Make the draws for all users, whose distinct pairs have `pair_offsets`, and apply those of some users."""
    _, own_pairs = sorts.entries_of(empty_rows(0)._replace(offsets=pair_offsets), ratings.user_ids)
    return _drawn_pairs(ratings, _draw(int(pair_offsets[-1]), share, seed)[own_pairs])


def _count_pairs(ratings: Ratings, executor: SerialExecutor) -> I64Array:
    with task_settings(executor):
        return ratings._distinct(adding=False).counts


def _nth_smallest(values: NDArray[Any], n: int, comm: Communicator) -> Any:
    """Return the value that has index `n` once all ranks' values are sorted.

    Each round's pivot is the weighted median of the ranks' medians, which rules out a quarter of the candidates.
    """
    if comm.size == 1:
        return np.partition(values, n)[n]
    values = np.sort(values)
    while True:
        own = [(values[len(values) // 2], len(values))] if len(values) else []
        medians, sizes = zip(*sorted(pair for pairs in comm.all_gather(own) for pair in pairs), strict=True)
        pivot = medians[np.searchsorted(np.cumsum(sizes), sum(sizes) / 2)]
        first, last = int(values.searchsorted(pivot)), int(values.searchsorted(pivot, "right"))
        n_below, n_up_to = comm.all_reduce((first, last))
        if n_below <= n < n_up_to:
            return pivot
        values, n = (values[:first], n) if n < n_below else (values[last:], n - n_up_to)


def _times_after(moment: Any, inclusive: bool, ratings: Ratings) -> NDArray[np.bool_]:
    return np.asarray(ratings._times >= moment if inclusive else ratings._times > moment)


def _no_rating(ratings: Ratings) -> NDArray[np.bool_]:
    return np.zeros(ratings.n_ratings, np.bool_)


def _latest_ratings(ratings: Ratings, _: object, comm: Communicator, share: float) -> Mask:
    """Hold out everything after one moment. Ratings at that moment stay together, where that is nearer to the share."""
    times = ratings._times
    assert times is not None
    size = comm.all_reduce(len(times))
    wanted = round(share * size)
    if not wanted:
        return _no_rating
    moment = _nth_smallest(times, size - wanted, comm)
    n_after, n_since = comm.all_reduce((np.count_nonzero(times > moment), np.count_nonzero(times >= moment)))
    inclusive = bool(n_since < size and wanted - n_after >= n_since - wanted)
    return functools.partial(_times_after, moment, inclusive)


def _last_item(ratings: Ratings) -> NDArray[np.bool_]:
    """Hold out each user's last item with its repeats, if the user has another. This needs no sort by item."""
    held_out = np.empty(ratings.n_ratings, np.bool_)
    for batch, users in ratings._runs():
        items = ratings._rows.columns[batch]
        ends = np.flatnonzero(np.diff(users.astype(np.int64), append=-1))  # each user's last position
        counts = np.diff(ends, prepend=-1)
        latest = ends if ratings._times is None else np.lexsort((ratings._times[batch], users))[ends]
        is_last_item = items == np.repeat(items[latest], counts)
        has_another = np.diff(np.cumsum(is_last_item)[ends], prepend=0) < counts
        held_out[batch] = is_last_item & np.repeat(has_another, counts)
    return held_out


def _last_share(share: float, ratings: Ratings) -> NDArray[np.bool_]:
    """Hold out the latest `share` of each user's items: at least one, but not all. An item's last repeat dates it."""
    held_out = np.empty(ratings.n_ratings, np.bool_)
    for batch, users in ratings._runs():
        order = np.arange(len(users)) if ratings._times is None else np.lexsort((ratings._times[batch], users))
        newest_first = order[::-1]
        keys = _pair_keys(users, ratings._rows.columns[batch])[newest_first]
        keys, ages, pair_of_rating = np.unique(keys, return_index=True, return_inverse=True)
        _, first_pairs, counts = np.unique(keys >> 32, return_index=True, return_counts=True)
        by_user_and_age = np.lexsort((ages, keys >> 32))
        wanted = np.minimum(np.maximum(np.rint(share * counts), 1), counts - 1)
        pair_held_out = np.empty(len(keys), np.bool_)
        pair_held_out[by_user_and_age] = np.arange(len(keys)) < np.repeat(first_pairs + wanted, counts)
        held_out[batch][newest_first] = pair_held_out[pair_of_rating]
    return held_out


def _all_but(mask: Mask, ratings: Ratings) -> NDArray[np.bool_]:
    return ~mask(ratings)


def _count_chosen(ratings: Ratings, executor: SerialExecutor, mask: Mask) -> I64Array:
    with task_settings(executor):
        return np.diff(np.searchsorted(np.flatnonzero(mask(ratings)), ratings._rows.offsets))


def _split_on_workers(
    ratings: WorkerRatings, method: str, share: float, seed: int, last: Mask
) -> tuple[Ratings, Ratings]:
    with reading_executor(ratings._placed(current())) as executor:
        parts = ratings._all_intervals(executor)
        mask = last
        if method == "random":
            pair_offsets = np.cumsum(np.concatenate([[0], *executor.map(_count_pairs, parts).collect()]))
            mask = functools.partial(_random_pairs_of_some, pair_offsets, share, seed)
        elif method == "time":
            mask = executor.group(_latest_ratings, parts, share=share).collect()[0]
        held_out = np.concatenate(executor.map(_count_chosen, parts, mask=executor.broadcast(mask)).collect())
    return ratings._masked(functools.partial(_all_but, mask), ratings._counts - held_out), ratings._masked(
        mask, held_out
    )


def _split_edges(g: Any, method: str, share: float, seed: int) -> tuple[Graph, Graph]:
    """Hold out random pairs of vertices, each with all its edges. A loop links nobody, so it is never held out."""
    if method != "random":
        raise ValueError(f"method={method!r} needs ratings; a graph's edges have no times, and are split at random")
    graph = as_graph(g, weighted_by_default=True)
    current().require(BYTES_PER_EDGE * graph.n_edges + BYTES_PER_ID * graph.n_vertices, f"splitting {graph}")
    is_link = graph._source != graph._target
    pairs, pair_of_edge = np.unique(
        pair_keys(graph._source, graph._target, graph.directed)[is_link], return_inverse=True
    )
    held_out = np.zeros(graph.n_edges, np.bool_)
    held_out[is_link] = _draw(len(pairs), share, seed)[pair_of_edge]
    return graph.subgraph(edges=~held_out).compact(), graph.subgraph(edges=held_out).compact()


def split(
    r: Any,
    test_size: float | None = None,
    *,
    method: str = "random",
    random_state: int | np.random.Generator | None = 0,
) -> tuple[Any, Any]:
    """Return the ratings or edges to fit, and those to score on. Both keep all the ids.

    Parameters
    ----------
    r : Ratings, a frame, a SciPy sparse matrix or a graph
        Ratings on the workers, or a Dask DataFrame, give ratings on the workers. A Graph, its shards or a NetworkX
        graph give two Graphs in memory: random pairs of vertices are held out, each with all its edges, and no loop.
    test_size : float, optional
        The share to hold out. By default 0.2, or for ``"last"`` one item of each user.
    method : {"random", "time", "last"}, default "random"
        Random pairs of a user and an item, each with all its repeats. Or everything after one moment. Or each user's
        last items, by time or else by position: at least one, if the user has another.
    random_state : int, numpy.random.Generator or None, default 0

    Examples
    --------
    >>> import coresift as cs
    >>> train, test = cs.split(cs.Ratings.from_arrays([1, 1, 2], ["tea", "jam", "tea"]), method="last")
    >>> test.to_arrays()[:2]
    (array([1]), array(['jam'], dtype=object))
    """
    method = arrays.choice(method, "method", ("random", "time", "last"))
    share = arrays.number(DEFAULT_TEST_SIZE if test_size is None else test_size, "test_size")
    if not 0 < share < 1:
        raise ValueError(f"test_size must be a share between 0 and 1, not {test_size}")
    seed = arrays.seed_of(random_state) if method == "random" else 0
    if is_graph(r):
        return _split_edges(r, method, share, seed)
    ratings = as_ratings_in_place(r, "r")
    if method == "time" and not ratings.has_times:
        raise ValueError("method='time' needs ratings with times; give them times, or use another method")
    last = _last_item if test_size is None else functools.partial(_last_share, share)
    if isinstance(ratings, WorkerRatings):
        return _split_on_workers(ratings, method, share, seed, last)

    time_bytes = 8 if ratings.has_times else 0
    rating_bytes = BYTES_PER_RATING + time_bytes
    if ratings is not r:  # they were converted or loaded for this call
        rating_bytes += 8 + time_bytes
    needed = rating_bytes * ratings.n_ratings + BYTES_PER_ID * (ratings.n_users + ratings.n_items)
    current().require(needed, f"splitting {ratings}")
    if method == "random":
        held_out = _drawn_pairs(ratings, _draw(len(ratings._distinct(adding=False).columns), share, seed))
    elif method == "time":
        held_out = _latest_ratings(ratings, None, Communicator(Cpu()), share)(ratings)
    else:
        held_out = last(ratings)
    return ratings._where(~held_out), ratings._where(held_out)
