"""Whom to follow, by random walks that advance together, block by block (DrunkardMob: Kyrola, RecSys 2013).

A walk ends where it would restart. That needs no dice: of every W walks, the first W × damping^s take step s.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.graph import Weight, is_one_label
from coresift.data.ids import labels_at
from coresift.data.partitions.edges import Edges
from coresift.data.partitions.streaming import blocks, free_bytes_on, run_length
from coresift.dispatch import executor
from coresift.dispatch.settings import current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.passes import Passes
from coresift.graph.ranks import as_damping
from coresift.kernels import edges
from coresift.kernels.edges import ENDED, NO_WEIGHTS, Pivots, Queries, Walks
from coresift.kernels.edges.host import lists
from coresift.kernels.hardware import Hardware
from coresift.kernels.rankings import NO_ITEM, decoded
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR, CSRBlock, sorts
from coresift.kernels.types import F32Array, I64Array, Vertices

if TYPE_CHECKING:
    from distributed import Client

VERTEX_BYTES, THREAD_BYTES = 48, 9
PLACE_BYTES = 48
WALK_BYTES, VISIT_BYTES, FOLLOWED_BYTES = 10, 4, 24  # a walk's state is 6, and it is searched for waiting walks
MOST_WALKS, MOST_STEPS = 2**31, 2**16 - 1
FEW_WALKS_BYTES = 2**20
WIDEST_PADDING = 2**12  # a larger k, on a graph with fewer vertices, would only fill memory with padding
STEP_SECONDS = 5e-9
BATCH_BYTES = 2**26  # where the graph is held, larger batches gain nothing
VISITS_PER_LIST = 256  # so that many warps count one user's visits


class _Graph(NamedTuple):
    edges: Edges
    counts: I64Array

    @property
    def nbytes(self) -> int:
        return self.edges.nbytes + self.counts.nbytes


class _Ground:
    """The graph on one device: its lists of edges out, held or in blocks."""

    def __init__(self, graph: _Graph, hardware: Hardware) -> None:
        self.edges, self.counts, self.hardware = *graph, hardware
        self.allowance = AdaptiveSize(free_bytes_on(hardware))
        self.cut()

    def cut(self) -> None:
        self.room = self.allowance.size
        self.blocks = blocks(self.counts, self.room // (3 * self.edges.list_bytes))
        self._held: tuple[CSRBlock, CSRBlock] | None = None

    def _ready(self, found: CSRBlock) -> tuple[CSRBlock, CSRBlock]:
        rows = found.rows._replace(values=found.rows.values.copy())
        lists.accumulate(rows)
        return found, CSRBlock(found.first, rows.mapped(self.hardware.upload))

    def lists(self, first: int, last: int, walks: Walks) -> tuple[CSRBlock, CSRBlock] | None:
        """Return a block's lists on the host and on the device, or None if no walk waits there."""
        size = run_length(self.room)
        if len(self.blocks) == 1:
            self._held = self._held or self._ready(self.edges.lists(first, last, "out", size))
            return self._held
        at = self.hardware.download(walks.at).ravel()
        if not ((at >= first) & (at < last)).any():
            return None
        return self._ready(self.edges.lists(first, last, "out", size))


def _walk(ground: _Ground, walks: Walks, users: Vertices, run: SerialExecutor) -> CSR:
    """Take all walks to their ends, and return each user with those that it follows."""
    hardware, owners, followed, turn = ground.hardware, [np.arange(len(users))], [users], 0
    while not turn or (len(ground.blocks) > 1 and hardware.download(walks.at).min() < ENDED):
        for first, last in ground.blocks:
            if (found := ground.lists(first, last, walks)) is None:
                continue
            if not turn:
                inside = np.flatnonzero((users >= first) & (users < last))
                rows = sorts.taken(found[0].rows._replace(values=NO_WEIGHTS), users[inside].astype(np.int64) - first)
                owners, followed = [*owners, np.repeat(inside, rows.counts)], [*followed, rows.columns]
            edges.get_backend(hardware).advance(hardware, walks, found[1], run)
            del found
            run.tick(0)
        turn += 1
    offsets = sorts.offsets_of(keys := np.concatenate(owners).astype(np.uint32), len(users))
    return CSR(offsets, sorts.grouped(keys, offsets, np.concatenate(followed)), NO_WEIGHTS)


def _most_visited(ground: _Ground, users: Vertices, plan: "_Plan", run: SerialExecutor) -> I64Array:
    hardware, count, each = ground.hardware, int(plan.bounds[1]), int(plan.bounds[-1])
    # A visit that a dead end cuts off stays with the user, who is no candidate.
    at, visits = (hardware.allocate((len(users), size), np.uint32) for size in (count, each))
    for table in (at, visits):
        hardware.put(table, slice(None), users[:, None])
    steps = hardware.upload(np.broadcast_to(np.uint16(0), len(users) * count)).reshape(-1, count)
    walks = Walks(hardware.upload(users), hardware.upload(plan.bounds), at, steps, visits, plan.seed)
    barred = _walk(ground, walks, users, run)
    totals = count / plan.damping + hardware.download(steps).sum(axis=1, dtype=np.int64)
    cuts = np.arange(0, each, VISITS_PER_LIST)
    offsets = np.append((np.arange(len(users))[:, None] * each + cuts).ravel(), len(users) * each)
    pivots = Pivots(CSR(offsets, visits.reshape(-1), NO_WEIGHTS), 0, ground.edges.n, NO_WEIGHTS)
    own = CSR(np.arange(len(users) + 1) * len(cuts), np.arange(len(offsets) - 1, dtype=np.uint32), NO_WEIGHTS)
    heaps = np.full((len(users), plan.size), NO_ITEM)
    edges.get_backend(hardware).matcher(hardware, pivots).offer(Queries(own, 1 / totals, barred), heaps, run)
    return heaps


class _Plan(NamedTuple):
    bounds: I64Array
    """As in `Walks`."""
    damping: float
    seed: np.uint64
    size: int

    @property
    def user_bytes(self) -> int:
        return int(self.bounds[1] * WALK_BYTES + self.bounds[-1] * VISIT_BYTES)


def _recommend(users: Vertices, run: SerialExecutor, ground: _Ground, plan: _Plan) -> I64Array:
    found: list[I64Array] = []

    def finish(room: int) -> None:
        left = users[sum(map(len, found)) :]
        room = room // 3 if len(ground.blocks) > 1 else min(room // 3, BATCH_BYTES)
        for first, last in blocks(plan.user_bytes + FOLLOWED_BYTES * ground.counts[left], room):
            found.append(_most_visited(ground, left[first:last], plan, run))
            run.tick(last - first)

    ground.allowance.retry_on_oom(finish, forget=ground.cut)
    return np.concatenate(found)


def _bounds(walks: int, damping: float) -> I64Array:
    if not damping:
        raise ValueError("damping must be above 0, or no walk leaves its user")
    if walks > MOST_WALKS:
        raise ValueError(f"walks must be at most {MOST_WALKS:,}, not {walks:,}")
    if (longest := 1 + int(math.log(0.5 / walks, damping))) > MOST_STEPS:
        raise ValueError(f"with a damping of {damping}, walks would take over {MOST_STEPS:,} steps; lower it")
    taking = np.floor(walks * damping ** np.arange(longest) + 0.5).astype(np.int64)
    return np.cumsum(np.concatenate([[0], taking, [0]]))


def who_to_follow(
    g: Any,
    users: Any,
    k: int = 10,
    *,
    walks: int = 10_000,
    damping: float = 0.85,
    weight: Weight = "auto",
    random_state: int | np.random.Generator | None = 0,
    device: str | None = None,
    client: "Client | None" = None,
) -> tuple[NDArray[Any], F32Array]:
    """Return the `k` vertices that random walks from each user visit most, among those that it does not follow yet.

    A user follows the targets of its edges. Walks follow edges in proportion to the weights; repeats add. A user's
    result does not depend on the other users of the call.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    users : label, or sequence of labels
    k : int, default 10
        For a sequence of users, at most 4,096 or the number of vertices.
    walks : int, default 10,000
        From each user. They take 1 / (1 − `damping`) steps on average.
    damping, weight
        As in `pagerank`.
    random_state : int, numpy.random.Generator or None, default 0
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    labels, scores : numpy.ndarray
        Best first. A score is the share of visits, which estimates ``pagerank(g, personalization=user)``. For one
        user, up to `k` of each. For a sequence, one row for each user, padded with the score −inf and the label −1, or
        None where labels are text or can be negative.

    Examples
    --------
    >>> import coresift as cs
    >>> g = cs.Graph.from_edges(["ana", "ana", "bo", "cy", "cy"], ["bo", "cy", "di", "di", "ed"], directed=True)
    >>> cs.who_to_follow(g, "ana")[0]
    array(['di', 'ed'], dtype=object)
    """
    k, damping, settings = positive_integer(k, "k"), as_damping(damping), current(device=device, client=client)
    bounds = _bounds(positive_integer(walks, "walks"), damping)
    seed = np.random.SeedSequence(arrays.seed_of(random_state)).generate_state(1, np.uint64)[0]
    graph = Passes(g, settings, VERTEX_BYTES + THREAD_BYTES * settings.thread_count, weight)
    graph.check_strengths()
    places, single = graph.g._indices(users, "users"), is_one_label(graph.g._index, users)
    plan, width = _Plan(bounds, damping, seed, min(k, graph.n)), min(k, graph.n) if single else k
    if width > max(graph.n, WIDEST_PADDING):
        raise ValueError(f"k is {k:,}, but g has only {graph.n:,} vertices")
    if plan.user_bytes > FEW_WALKS_BYTES:  # they do not grow with the vertices, so the limit holds for shards too
        settings.require(plan.user_bytes, f"walks={walks:,}")
    graph.reserve(plan.user_bytes + PLACE_BYTES * width * len(places), f"walking from {len(places):,} user(s)")
    keys = np.full((len(places), width), NO_ITEM)
    if len(places):
        seconds = len(places) * int(bounds[-1]) * STEP_SECONDS
        with (
            executor(graph.for_edges, seconds, graph.gpu_bytes, ("edges",)) as run,
            run.progress(len(places)),
        ):
            whole = _Graph(graph.edges, graph.counts("out"))
            parts = np.array_split(places, min(run.shards(seconds, 1, traffic=whole.nbytes), len(places)))
            keys[:, : plan.size] = np.concatenate(
                run.each(_recommend, parts, ground=run.replicate(whole, _Ground), plan=plan)
            )
    found, scores = decoded(keys)
    if single:
        found, scores = found[found >= 0], scores[found >= 0]
    return labels_at(graph.g.labels, found), scores
