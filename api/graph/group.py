"""Group closeness: facility location on the distances of a graph."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.graph import Weight, as_unweighted
from coresift.dispatch.settings import current, positive_integer
from coresift.graph.distances import Direction, Distances
from coresift.graph.leaders import Goal, Standings, standings
from coresift.graph.search import ARCS_PER_VISIT, FEWEST_VISITS, SECONDS_PER_ARC
from coresift.kernels import bfs
from coresift.kernels.bfs import BATCH, REACHED, TOTAL, Adjacency
from coresift.kernels.bfs.host import bounds, order, rows
from coresift.kernels.gain.host import Oracle, Oracles
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array, Vertices
from coresift.select.maximization import maximize
from coresift.select.objective import Objective
from coresift.select.prepared import PreparedObjective
from coresift.select.result import Selection

if TYPE_CHECKING:
    from distributed import Client

BATCH_PASSES = 2  # a batch of searches takes about as long as one search reading the graph so many times
BOUND_PASSES = 12  # walks that take longer to count are too many to tell anything


class _Nearness(PreparedObjective):
    """The sum over all vertices of n less the distance from the group, which is at most n."""

    integral = True
    families = ("bfs",)

    def __init__(self, graph: Adjacency, alone: Standings) -> None:
        self.graph, self.alone, self.n, self.nbytes = graph, alone, graph.n, graph.nbytes
        self.visits = graph.forward.degrees + 1
        self.arcs, self.ceiling = len(graph.forward.targets) + graph.n, float(graph.n) ** 2
        self.seconds = self.n * (self.arcs + ARCS_PER_VISIT * self.n) * FEWEST_VISITS * SECONDS_PER_ARC / BATCH

    def state_bytes(self, picks: int) -> int:
        return 400 * self.n

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        batches = _Batches(self.graph, hardware)
        return lambda *_: _NearnessOracle(self, batches)


class _Batches:
    """Batched searches on the device, which is made ready only if they are needed."""

    def __init__(self, graph: Adjacency, hardware: Hardware) -> None:
        self._graph, self._hardware = graph, hardware

    @functools.cached_property
    def _ready(self) -> tuple[bfs.Searcher, Vertices]:
        near = order.locality_order(self._graph).vertices
        place = rows.inverse(near)
        return bfs.searcher(rows.renumbered(self._graph, near, place, self._graph.weight), self._hardware), place

    def values(self, candidates: Vertices, group: Vertices, thread_pool: ThreadPool) -> F64Array:
        """Return the value of the group with each of the candidates, which are not in it."""
        (searcher, place), values = self._ready, np.empty(len(candidates))
        turn, jobs = (
            np.argsort(place[candidates]),
            1 if thread_pool.concurrent_kernels == 1 else -(-len(candidates) // BATCH),
        )

        def job(number: int) -> None:
            some = turn[len(turn) * number // jobs : len(turn) * (number + 1) // jobs]
            sums = searcher.level_sums(place[candidates[some]], 0, lambda _: thread_pool.tick(0), place[group])
            values[some] = len(place) * (sums[REACHED] + len(group) + 1) - sums[TOTAL]

        thread_pool.spread(job, jobs)
        return values


class _NearnessOracle(Oracle):
    batch = 1024

    def __init__(self, term: _Nearness, batches: _Batches) -> None:
        self._term, self._batches, self._rows = term, batches, term.graph.forward
        self._nearest, self._scratch = np.full(term.n, term.n, np.uint32), np.empty((2, term.n), np.uint32)
        self._group, self._value = np.empty(0, np.uint32), 0
        self._known: Standings | None = Standings(term.alone.scores.copy(), term.alone.exact.copy())

    def _savings(self, sources: Vertices, keep: bool, budget: int) -> F64Array:
        out = np.empty(len(sources), np.int64)
        done = bounds.savings(self._rows, sources, keep, budget, self._nearest, self._scratch[0], self._scratch[1], out)
        return out[:done].astype(np.float64)

    def _standings(self) -> Standings:
        if self._known is None:
            term, nearest, scores = self._term, self._nearest, self._term.alone.scores.copy()
            reached = nearest < term.n
            levels = nearest * reached
            if levels.max() < 2**8 and (levels * term.visits).sum() < BOUND_PASSES * term.arcs:
                far_first = np.argsort(~levels.astype(np.uint8), kind="stable").astype(np.uint32)
                bounds.bound_savings(self._rows, levels, far_first, work := np.zeros((2, term.n), np.uint32))
                np.minimum(scores, work[0], out=scores, where=reached & (work[0] < bounds.UNBOUNDED))
            self._known = Standings(scores, np.zeros(term.n, np.bool_))
        return self._known

    def ceilings(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._standings().scores[candidates]

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        return self._standings().scores[candidates], self._standings().exact[candidates]

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Search one by one for as long as that is faster than batches."""
        scores, exact = self._standings()
        asked, budget = candidates[~exact[candidates]].astype(np.uint32), BATCH_PASSES * self._term.arcs
        while len(asked):
            found = self._savings(asked[:BATCH], False, budget)
            if len(found) < min(len(asked), BATCH) and 2 * len(found) < len(asked):
                found = np.append(
                    found, self._batches.values(asked[len(found) :], self._group, thread_pool) - self._value
                )
            scores[asked[: len(found)]], exact[asked[: len(found)]], asked = found, True, asked[len(found) :]
            thread_pool.tick(0)
        return scores[candidates]

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        gains = self._savings(picks.astype(np.uint32), True, 2**62)
        if len(picks):
            self._group, self._value = np.append(self._group, picks).astype(np.uint32), self._value + int(gains.sum())
            self._known = None
        return gains


def _alone(distances: Distances) -> Standings:
    """Return each vertex's value as a group of one, or a bound on it."""
    n = distances.graph.n
    goal = Goal(lambda r, total: n * (r + 1) - total, lambda r, score: n * (r + 1) - score)
    scores, exact = standings(distances, 1, goal)
    return Standings(np.floor(scores), exact)


def group_closeness(
    g: Any,
    k: int,
    *,
    direction: Direction = "in",
    weight: Weight = "auto",
    device: str | None = None,
    client: "Client | None" = None,
    **options: Any,
) -> Selection:
    """Pick `k` vertices, greedily, so that the sum of the hops from all vertices to their nearest pick is small.

    A vertex that no pick is connected with costs n.

    Parameters
    ----------
    g, direction, device, client
        As in `farness`.
    k : int
    weight : "auto" or None, default "auto"
        Distances are hops. A Graph with weights is refused, unless None says to ignore them.
    **options
        For `maximize`, such as ``selected`` (labels), ``groups`` with ``quotas``, or ``costs`` with ``budget``.

    Returns
    -------
    Selection
        ``ids`` are the labels, ``cost`` is that sum, and ``value`` is n² less the cost.

    Examples
    --------
    >>> import coresift as cs
    >>> picks = cs.group_closeness(cs.Graph.from_edges(list("abcde"), list("bcdef")), 2)
    >>> picks.ids, picks.cost
    (array(['c', 'e'], dtype=object), 5.0)
    """
    graph, k = as_unweighted(g, weight, "group_closeness"), positive_integer(k, "k")
    if k > (n := graph.n_vertices):
        raise ValueError(f"k is {k:,}, but g has only {n:,} vertices")
    distances = Distances(graph, direction, current(device=device, client=client))
    f = Objective(_Nearness(distances.graph, _alone(distances)), index=graph.labels)
    picks = maximize(f, k, ids=graph.labels, device=device, client=client, **options)
    return dataclasses.replace(picks, cost=float(n) ** 2 - picks.value)
