"""Personalized PageRank, estimated by the visits of random walks (DrunkardMob: Kyrola, RecSys 2013).

The walks of many users advance together. If the graph does not fit in memory, it is read block by block, and a walk
that leaves a block waits until the block of its vertex comes round.

A walk ends where it would restart. That needs no random number: of every W walks, the first W × damping^s take step s.
"""

import math
from typing import NamedTuple

import numpy as np

from coresift.data.errors import InputError, Option
from coresift.data.partitions.parts import GraphCopy
from coresift.data.partitions.streaming import free_bytes_on, run_length
from coresift.dispatch.settings import positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.ranks import as_damping
from coresift.kernels.edges import ENDED, NO_WEIGHTS, Pivots, Queries, Walks, get_backend
from coresift.kernels.hardware import Hardware
from coresift.kernels.memory import repeated
from coresift.kernels.rankings import NO_ITEM
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import COO, CSR, CSRBlock, sorts
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.sparse.rows import cumsum_rows
from coresift.kernels.types import I64Array, Vertices

WALK_BYTES = 10  # its state is 6, and the rest is for the search for waiting walks
VISIT_BYTES = 4
FOLLOWED_BYTES = 24  # for each vertex that a user follows already
MAX_BATCH_BYTES = 2**26  # where the graph is held, larger batches of users gain nothing
MAX_WALKS, MAX_STEPS = 2**31, 2**16 - 1  # walks are numbered in 32 bits, and their steps in 16
STEP_SECONDS = 5e-9  # of one core
VISITS_PER_LIST = 256  # so that many warps count one user's visits


class WalkPlan(NamedTuple):
    """What is the same for every user."""

    bounds: I64Array
    """As in `Walks`."""
    damping: float
    seed: np.uint64
    k: int

    @property
    def n_walks(self) -> int:
        return int(self.bounds[1])

    @property
    def n_visits(self) -> int:
        return int(self.bounds[-1])

    @property
    def user_bytes(self) -> int:
        return self.n_walks * WALK_BYTES + self.n_visits * VISIT_BYTES


class _Block(NamedTuple):
    """The out-neighbours of some vertices."""

    on_host: CSRBlock
    on_device: CSRBlock
    """Its values are the running sums of the weights."""


class _DeviceGraph:
    """The graph on one device: held if it is a single block, and otherwise read again whenever a block is needed."""

    def __init__(self, whole: GraphCopy, hardware: Hardware) -> None:
        self.edges, self.out_degrees = whole.edges, whole.counts
        self.hardware = hardware
        self.budget = AdaptiveSize(free_bytes_on(hardware))
        self.fit_memory()

    def fit_memory(self) -> None:
        """Cut the graph into blocks of a third of the budget, which halves whenever memory runs out."""
        self.blocks = cut_blocks(self.out_degrees, self.budget.size // (3 * self.edges.sorting_bytes))
        self._held: _Block | None = None

    @property
    def is_streamed(self) -> bool:
        return len(self.blocks) > 1

    def _read(self, first: int, last: int) -> _Block:
        block = self.edges.adjacency(first, last, "out", run_length(self.budget.size))
        rows = block.rows._replace(values=block.rows.values.copy())
        cumsum_rows(rows)
        return _Block(block, CSRBlock(first, rows.mapped(self.hardware.upload)))

    def block_for(self, walks: Walks, first: int, last: int) -> _Block | None:
        """Return one of the `blocks`, or None if it would have to be read although no walk waits there."""
        if not self.is_streamed:
            self._held = self._held or self._read(first, last)
            return self._held
        at = self.hardware.download(walks.at).ravel()
        return self._read(first, last) if ((at >= first) & (at < last)).any() else None


def _start_walks(hardware: Hardware, users: Vertices, plan: WalkPlan) -> Walks:
    # A visit that a dangling vertex cuts off stays with the user, who is no candidate.
    at, visits = (hardware.allocate((len(users), size), np.uint32) for size in (plan.n_walks, plan.n_visits))
    for table in (at, visits):
        hardware.put(table, slice(None), users[:, None])
    steps = hardware.upload(repeated(np.uint16(0), len(users) * plan.n_walks)).reshape(-1, plan.n_walks)
    return Walks(hardware.upload(users), hardware.upload(plan.bounds), at, steps, visits, plan.seed)


def _finish_walks(graph: _DeviceGraph, walks: Walks, users: Vertices, executor: SerialExecutor) -> CSR:
    """Take all walks to their ends. Return a row for each user, with itself and the vertices that it follows.

    Those are picked up during the first pass, which reads the block of every user anyway.
    """
    hardware = graph.hardware
    owners, followed = [np.arange(len(users))], [users]
    is_first_pass = True
    while is_first_pass or (graph.is_streamed and hardware.download(walks.at).min() < ENDED):
        for first, last in graph.blocks:
            block = graph.block_for(walks, first, last)
            if block is None:
                continue
            if is_first_pass:
                inside = np.flatnonzero((users >= first) & (users < last))
                indices = users[inside].astype(np.int64) - first
                rows = sorts.take_rows(block.on_host.rows._replace(values=NO_WEIGHTS), indices)
                owners.append(np.repeat(inside, rows.counts))
                followed.append(rows.columns)
            get_backend(hardware).advance_walks(hardware, walks, block.on_device, executor)
            del block  # before the next one is read
            executor.tick(0)
        is_first_pass = False
    entries = COO(np.concatenate(owners).astype(np.uint32), np.concatenate(followed), NO_WEIGHTS)
    return sorts.from_coo([[entries]], 0, len(users))


def _walk_batch(graph: _DeviceGraph, users: Vertices, plan: WalkPlan, executor: SerialExecutor) -> I64Array:
    """Walk from a batch of users, and return a row of `rankings` keys for each."""
    hardware = graph.hardware
    walks = _start_walks(hardware, users, plan)
    excluded = _finish_walks(graph, walks, users, executor)
    # The steps that were taken, and the visit to the user with which a walk would begin. Only a share `damping` of
    # walks takes a first step, and only those were run.
    total_visits = plan.n_walks / plan.damping + hardware.download(walks.steps).sum(axis=1, dtype=np.int64)

    # Counting visits is a sparse product: they are cut into pivot lists, and a user's query names its own lists.
    cuts = np.arange(0, plan.n_visits, VISITS_PER_LIST)
    offsets = np.append((np.arange(len(users))[:, None] * plan.n_visits + cuts).ravel(), len(users) * plan.n_visits)
    pivots = Pivots(CSR(offsets, walks.visits.reshape(-1), NO_WEIGHTS), 0, graph.edges.n, NO_WEIGHTS)
    own_lists = CSR(np.arange(len(users) + 1) * len(cuts), np.arange(len(offsets) - 1, dtype=np.uint32), NO_WEIGHTS)
    best = np.full((len(users), plan.k), NO_ITEM)
    get_backend(hardware).matcher(hardware, pivots).offer(
        Queries(own_lists, 1 / total_visits, excluded), best, executor
    )
    return best


def most_visited(whole: GraphCopy, users: Vertices, plan: WalkPlan, executor: SerialExecutor) -> I64Array:
    """Return a row of `rankings` keys for each user. They walk in batches that fit.

    If memory runs out, only the users that are left are tried again.
    """
    graph = _DeviceGraph(whole, executor.device.open())
    done = [np.empty((0, plan.k), np.int64)]

    def attempt(free_bytes: int) -> None:
        left = users[sum(map(len, done)) :]
        batch_bytes = free_bytes // 3 if graph.is_streamed else min(free_bytes // 3, MAX_BATCH_BYTES)
        for first, last in cut_blocks(plan.user_bytes + FOLLOWED_BYTES * graph.out_degrees[left], batch_bytes):
            done.append(_walk_batch(graph, left[first:last], plan, executor))
            executor.tick(last - first)

    graph.budget.retry_on_oom(attempt, forget=graph.fit_memory)
    return np.concatenate(done)


def _step_bounds(walks: int, damping: float) -> I64Array:
    """Return `Walks.bounds`, by which ``walks * damping**s``, rounded, take step s."""
    if not damping:
        raise InputError(Option("damping"), " must be above 0, or no walk leaves its user")
    if walks > MAX_WALKS:
        raise InputError(Option("walks"), f" must be at most {MAX_WALKS:,}, not {walks:,}")
    longest = 1 + int(math.log(0.5 / walks, damping))
    if longest > MAX_STEPS:
        raise InputError("with ", Option("damping", damping), f", a walk would take over {MAX_STEPS:,} steps; lower it")
    taking = np.floor(walks * damping ** np.arange(longest) + 0.5).astype(np.int64)
    return np.cumsum(np.concatenate([[0], taking, [0]]))


def plan_walks(walks: int, damping: float, seed: int, k: int) -> WalkPlan:
    """Check the options of the walks."""
    damping = as_damping(damping)
    bounds = _step_bounds(positive_integer(walks, "walks"), damping)
    return WalkPlan(bounds, damping, np.random.SeedSequence(seed).generate_state(1, np.uint64)[0], k)
