"""Group closeness: picks vertices so that all others are near one of them, by the greedy of `select`.

It is facility location on the distances of a graph, which are never stored. A candidate's gain takes one pruned search
(Bergamini, Gonser and Meyerhenke, ALENEX 2018). Upper bounds spare most of those: a gain is at most the candidate's
value alone, and at most what counting its walks allows.
"""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.graph_arguments import Weight, as_unweighted
from coresift.dispatch.settings import current
from coresift.graph.distances import Direction, Distances
from coresift.graph.leaders import ScoreBounds, Scoring, bound_scores, checked_count
from coresift.graph.search import ARCS_PER_VISIT, MIN_VISITS, SECONDS_PER_ARC
from coresift.kernels import bfs
from coresift.kernels.bfs import BATCH, REACHED, TOTAL, Adjacency
from coresift.kernels.bfs.host import bounds, order, rows
from coresift.kernels.gain.host import Oracle, OracleFactory
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import F64Array, I64Array, Vertices
from coresift.select.maximization import maximize
from coresift.select.objective import Objective
from coresift.select.prepared import PreparedObjective
from coresift.select.result import Selection

if TYPE_CHECKING:
    from distributed import Client

BATCH_PASSES = 2  # a batch of searches takes about as long as one search reading the graph so many times
BOUND_PASSES = 12  # walks that take more passes over the graph to count are too many to give a useful bound
STATE_BYTES_PER_VERTEX = 400  # the oracle's arrays, and one batch of searches
NO_BUDGET = 2**62


class _GroupCloseness(PreparedObjective):
    """The objective: the sum, over all vertices, of n minus the distance from the group. No path counts as n."""

    integral = True
    families = ("bfs",)

    def __init__(self, graph: Adjacency, alone: ScoreBounds) -> None:
        self.graph = graph
        self.alone = alone
        """Each vertex's value as a group of one, or a bound on it."""
        self.n = graph.n
        self.nbytes = graph.nbytes
        self.ceiling = float(graph.n) ** 2
        self.visit_costs = graph.forward.degrees + 1
        """For each vertex, in arcs."""
        self.pass_cost = len(graph.forward.targets) + graph.n
        self.seconds = self.n * (self.pass_cost + ARCS_PER_VISIT * self.n) * MIN_VISITS * SECONDS_PER_ARC / BATCH

    def state_bytes(self, picks: int) -> int:
        return STATE_BYTES_PER_VERTEX * self.n

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        batches = _BatchedSearches(self.graph, hardware)
        return lambda *_: _GroupOracle(self, batches)


class _BatchedSearches:
    """Evaluates many candidates at once on the device. The graph is loaded there only when it is first needed."""

    def __init__(self, graph: Adjacency, hardware: Hardware) -> None:
        self._graph = graph
        self._hardware = hardware

    @functools.cached_property
    def _loaded(self) -> tuple[bfs.Searcher, Vertices]:
        """The searcher of the renumbered graph, and each vertex's index there."""
        by_locality = order.locality_order(self._graph).vertices
        new_index = rows.inverse(by_locality)
        renumbered = rows.renumber(self._graph, by_locality, new_index, self._graph.weight)
        return bfs.searcher(renumbered, self._hardware), new_index

    def values(self, candidates: Vertices, group: Vertices, thread_pool: ThreadPool) -> F64Array:
        """Return the value of the group with each of the candidates, which are not in it."""
        searcher, new_index = self._loaded
        values = np.empty(len(candidates))
        by_locality = np.argsort(new_index[candidates])
        jobs = 1 if thread_pool.concurrent_kernels == 1 else -(-len(candidates) // BATCH)

        def job(number: int) -> None:
            part = by_locality[len(candidates) * number // jobs : len(candidates) * (number + 1) // jobs]
            sums = searcher.level_sums(new_index[candidates[part]], 0, lambda _: thread_pool.tick(0), new_index[group])
            values[part] = self._graph.n * (sums[REACHED] + len(group) + 1) - sums[TOTAL]

        thread_pool.spread(job, jobs)
        return values


class _GroupOracle(Oracle):
    """The group picked so far, each vertex's distance from it, and what is known of the gains."""

    batch = 1024

    def __init__(self, objective: _GroupCloseness, batches: _BatchedSearches) -> None:
        self._objective = objective
        self._batches = batches
        self._rows = objective.graph.forward
        self._nearest = np.full(objective.n, objective.n, np.uint32)
        self._scratch = np.empty((2, objective.n), np.uint32)
        self._group = np.empty(0, np.uint32)
        self._value = 0
        self._known: ScoreBounds | None = ScoreBounds(objective.alone.scores.copy(), objective.alone.exact.copy())

    def _pruned_gains(self, sources: Vertices, keep: bool, budget: int) -> F64Array:
        """Return the gains of as many of the first `sources` as `budget` arcs allow. With `keep`, they are picked."""
        gains = np.empty(len(sources), np.int64)
        queue, before = self._scratch
        done = bounds.savings(self._rows, sources, keep, budget, self._nearest, queue, before, gains)
        return gains[:done].astype(np.float64)

    def _known_gains(self) -> ScoreBounds:
        """Return the bounds on all gains since the last pick. `gains` makes them exact in place."""
        if self._known is None:
            self._known = ScoreBounds(self._bound_gains(), np.zeros(self._objective.n, np.bool_))
        return self._known

    def _bound_gains(self) -> F64Array:
        objective = self._objective
        gains = objective.alone.scores.copy()
        reached = self._nearest < objective.n
        levels = self._nearest * reached
        # Counting walks visits a vertex once for each hop between it and the group.
        if levels.max() < 2**8 and (levels * objective.visit_costs).sum() < BOUND_PASSES * objective.pass_cost:
            far_first = np.argsort(~levels.astype(np.uint8), kind="stable").astype(np.uint32)
            work = np.zeros((2, objective.n), np.uint32)
            bounds.bound_savings(self._rows, levels, far_first, work)
            np.minimum(gains, work[0], out=gains, where=reached & (work[0] < bounds.UNBOUNDED))
        return gains

    def loose_bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        return self._known_gains().scores[candidates]

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        gains, exact = self._known_gains()
        return gains[candidates], exact[candidates]

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Run pruned searches one by one for as long as that is faster than batches, and batches for the rest."""
        gains, exact = self._known_gains()
        left = candidates[~exact[candidates]].astype(np.uint32)
        while len(left):
            found = self._pruned_gains(left[:BATCH], False, BATCH_PASSES * self._objective.pass_cost)
            out_of_budget = len(found) < min(len(left), BATCH)
            if out_of_budget and 2 * len(found) < len(left):
                values = self._batches.values(left[len(found) :], self._group, thread_pool)
                found = np.append(found, values - self._value)
            done, left = left[: len(found)], left[len(found) :]
            gains[done] = found
            exact[done] = True
            thread_pool.tick(0)
        return gains[candidates]

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        gains = self._pruned_gains(picks.astype(np.uint32), True, NO_BUDGET)
        if len(picks):
            self._group = np.append(self._group, picks).astype(np.uint32)
            self._value += int(gains.sum())
            self._known = None
        return gains


def _values_alone(distances: Distances) -> ScoreBounds:
    """Return each vertex's value as a group of one, or a bound on it."""
    n = distances.graph.n
    scoring = Scoring(
        score=lambda reached, total: n * (reached + 1) - total,
        total=lambda reached, score: n * (reached + 1) - score,
    )
    scores, exact = bound_scores(distances, 1, scoring)
    return ScoreBounds(np.floor(scores), exact)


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
    graph = as_unweighted(g, weight, "group_closeness", client)
    k = checked_count(k, graph)
    distances = Distances(graph, direction, current(device=device, client=client))
    objective = Objective(_GroupCloseness(distances.graph, _values_alone(distances)), index=graph.labels)
    picks = maximize(objective, k, ids=graph.labels, device=device, client=client, **options)
    return dataclasses.replace(picks, cost=float(graph.n_vertices) ** 2 - picks.value)
