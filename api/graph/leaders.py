"""Finds the vertices of highest closeness, exactly, without searching from most of the others.

Each vertex has an upper bound on its score, and is ruled out once that is below the k-th best exact score. There are
two bounds:

- A vertex has no more vertices within l hops than it has walks of that length (Bergamini et al., TKDD 2019). This one
  is strong in a small world.
- Its sum of distances is at most r × d below that of a vertex at a distance d that reaches the same r others. This one
  is strong in a deep graph, such as a road network.

Pruning may not pay: a batch of neighbouring sources costs little more than one, and compression may leave nothing to
search. So it is tried only where computing all scores would take long, and its budget is a share of that time.
On roads, the rounds sweep one contraction hierarchy.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.graph import Graph
from coresift.data.graph_arguments import Weight, as_graph
from coresift.dispatch.settings import current, positive_integer
from coresift.graph.centrality import Farness
from coresift.graph.distances import Direction, Distances, is_thin
from coresift.graph.search import Sums
from coresift.kernels import hierarchy
from coresift.kernels.bfs import BATCH, REACHED, TOTAL, Adjacency, LengthGraph
from coresift.kernels.bfs.host import bounds, order
from coresift.kernels.types import F64Array, I64Array
from coresift.select.ranking import highest

if TYPE_CHECKING:
    from distributed import Client

WALK_LEVELS = 5  # longer walks outnumber the vertices almost everywhere
FIRST_SCORES = 1024  # so many are ranked first, and their k-th best rules most others out
MARGIN = 1e-9  # relative: it keeps rounding from making a bound too tight

# The sources of the first round, and the vertices that each search must rule out for there to be another round. In a
# deep graph, scattered sources share no work, so rounds are small and must yield more.
SHALLOW_ROUND, SHALLOW_YIELD = BATCH, 12
DEEP_ROUND, DEEP_YIELD = 16, 50
SWEEP_YIELD = 4  # in a hierarchy, a source in a round costs only about twice as much as one among all
BUDGET_SHARE = 0.25  # of the time for all scores, which the rounds in a deep graph may take
MANY_LEAVES = 0.4  # of the vertices, as in a web graph: compression may then leave less to search than pruning
MIN_BUDGET_PASSES = 100  # over the graph: the bounds and the first rounds take as many


class Scoring(NamedTuple):
    """How a vertex's score follows from the number of others that it reaches and the total of their distances."""

    score: Callable[[F64Array, F64Array], F64Array]
    """``score(reached, total)``. It must fall as the total grows, and be convex in the two."""
    total: Callable[[F64Array, float], F64Array]
    """Its inverse: ``total(reached, score)``."""


class ScoreBounds(NamedTuple):
    """For each vertex, its score or an upper bound on it, and whether it is the score itself."""

    scores: F64Array
    exact: NDArray[np.bool_]


def _walk_bounds(graph: Adjacency, reachable: F64Array, scoring: Scoring) -> F64Array:
    """Bound each score from above, by supposing that every walk leads to a new vertex until all `reachable` are met.

    In a directed graph a vertex may reach fewer. By convexity, its best case is then at the end of some level.
    """
    degrees = graph.forward.degrees.astype(np.float64)
    shorter_walks, walks = np.ones(graph.n), degrees
    reached, total = np.zeros(graph.n), np.zeros(graph.n)
    best = scoring.score(reached, total)
    for level in range(1, WALK_LEVELS + 2):
        new = reachable - reached if level > WALK_LEVELS else np.minimum(walks, reachable - reached)
        reached = reached + new
        total = total + level * new
        if graph.directed:
            best = np.maximum(best, scoring.score(reached, total))
        if level >= WALK_LEVELS or (reached == reachable).all():
            continue
        longer_walks = np.empty(graph.n)
        bounds.neighbour_sums(graph.forward, walks, longer_walks)
        if not graph.directed:  # leave out the walks that step straight back
            if longer_walks.max() > 2**50:  # such sums may have been rounded down
                longer_walks = np.ceil(longer_walks * (1 + 1e-13))
            longer_walks -= shorter_walks * (degrees - (level > 1))
        shorter_walks, walks = walks, np.maximum(longer_walks, 0)
    return best if graph.directed else scoring.score(reached, total)


def _in_hops(graph: Adjacency) -> LengthGraph:
    """Return the graph in the form for which `bounds.within_radii` counts hops."""
    return LengthGraph(graph.forward, np.empty(0))


def _ball_around(graph: Adjacency, regions: I64Array, centre: int, size: int) -> NDArray[np.bool_]:
    """Return the mask of a ball of hops with `size` vertices or somewhat more, or else of the centre's whole region."""
    radius = 2.0
    last_count = 0
    while True:
        ball = bounds.within_radii(_in_hops(graph), regions, np.array([centre]), np.array([radius]))
        count = int(np.count_nonzero(ball))
        if not last_count < count < size:
            return ball
        radius += 1 + radius // 4
        last_count = count


def _is_deep(distances: Distances) -> bool:
    """Whether scattered sources share little work: in a graph of long paths, or one with lengths."""
    return distances.has_lengths or bool(distances.forest.depth.mean() >= order.DEEP)


def _has_many_leaves(graph: Adjacency) -> bool:
    return not graph.directed and int(np.count_nonzero(graph.forward.degrees == 1)) > MANY_LEAVES * graph.n


def _all_sums_or_budget(distances: Distances, k: int) -> Sums | float:
    """Return the sums of all vertices if pruning is unlikely to beat that, or else the passes that pruning may take."""
    n = distances.graph.n
    if distances.has_lengths:
        is_small = n <= (1 + DEEP_YIELD) * DEEP_ROUND
        if is_small:
            return distances.sums(np.arange(n, dtype=np.uint32))
        sums_or_passes = distances.all_sums(MIN_BUDGET_PASSES / BUDGET_SHARE)
        return math.inf if isinstance(sums_or_passes, float) else sums_or_passes
    if is_thin(distances.graph) or _has_many_leaves(distances.graph) or _is_deep(distances):
        sums_or_passes = distances.all_sums(MIN_BUDGET_PASSES / BUDGET_SHARE)
        return BUDGET_SHARE * sums_or_passes if isinstance(sums_or_passes, float) else sums_or_passes
    is_small = n <= (1 + SHALLOW_YIELD) * max(SHALLOW_ROUND, k)
    return distances.all_sums(math.inf) if is_small else math.inf


def bound_scores(distances: Distances, k: int, scoring: Scoring) -> ScoreBounds:
    """Search until the `k` best scores, and all that tie with them, are exact. All other bounds are below those."""
    sums_or_budget = _all_sums_or_budget(distances, k)
    if isinstance(sums_or_budget, float):
        return _prune(distances, k, scoring, sums_or_budget)
    reached = sums_or_budget[REACHED].astype(np.float64)
    total = sums_or_budget[TOTAL].astype(np.float64)
    return ScoreBounds(scoring.score(reached, total), np.ones(distances.graph.n, np.bool_))


class _Pruning:
    """The bounds on all scores, as searches make some exact and lower the others."""

    def __init__(self, distances: Distances, k: int, scoring: Scoring) -> None:
        self._distances = distances
        self._k = k
        self._scoring = scoring
        graph = distances.graph
        weak = distances.components("weak")
        self._regions = distances.components("strong")  # the vertices of one reach the same others
        if distances.has_lengths:
            self.scores = np.full(graph.n, np.inf)
            self._arcs = distances.with_lengths(np.arange(graph.n, dtype=np.uint32))
        else:
            self.scores = _walk_bounds(graph, np.bincount(weak)[weak].astype(np.float64) - 1, scoring)
            self._arcs = _in_hops(graph)
        self.exact = np.zeros(graph.n, np.bool_)
        self._sums = np.zeros((2, graph.n))

    def search(self, sources: I64Array) -> None:
        """Make some scores exact."""
        self._sums[:, sources] = self._distances.sums(sources.astype(np.uint32))[[REACHED, TOTAL]]
        self.scores[sources] = self._scoring.score(*self._sums[:, sources])
        self.exact[sources] = True

    def search_around_new_best(self, sources: I64Array) -> None:
        """If the best vertex so far is among `sources`, search from those near it: they score high and share work."""
        best = int(sources[np.argmax(self.scores[sources])])
        if best == np.argmax(np.where(self.exact, self.scores, -1)):
            ball = _ball_around(self._distances.graph, self._regions, best, self._k + 4 * DEEP_ROUND)
            self.search(np.flatnonzero(ball & ~self.exact))

    def rule_out(self) -> I64Array:
        """Lower the bounds near the searched vertices, and return the vertices that may still be among the best."""
        known = np.flatnonzero(self.exact)
        kth_best = float(np.partition(self.scores[known], -self._k)[-self._k]) if len(known) >= self._k else 0.0
        if kth_best > 0:
            known = known[self._sums[REACHED, known] > 0]
            reached, total = self._sums[:, known]
            # Within its radius of a searched vertex, no total can be as low as the k-th best score needs.
            radii = (total * (1 - MARGIN) - self._scoring.total(reached, kth_best) * (1 + MARGIN)) / reached
            beaten = bounds.within_radii(self._arcs, self._regions, known[radii > 0], radii[radii > 0]) & ~self.exact
            self.scores[beaten] = np.minimum(self.scores[beaten], np.nextafter(kth_best, 0))
        return np.flatnonzero(~self.exact & (self.scores >= kth_best))


def _prune(distances: Distances, k: int, scoring: Scoring, budget_passes: float) -> ScoreBounds:
    """Search in growing rounds while they rule enough vertices out and the budget lasts, and then from all the rest."""
    pruning = _Pruning(distances, k, scoring)
    deep = _is_deep(distances)
    size = DEEP_ROUND if deep else max(SHALLOW_ROUND, k)
    min_yield = DEEP_YIELD if deep else SHALLOW_YIELD
    if deep and distances.keep_hierarchy():  # scattered sources then cost no more than near ones
        size, min_yield, budget_passes = hierarchy.BATCH, SWEEP_YIELD, math.inf
    rng = np.random.default_rng(0)
    candidates = np.arange(distances.graph.n)
    paying = True
    while len(candidates):
        if deep:
            budget_passes -= size  # scattered sources take a pass each
        if not paying or budget_passes < 0 or len(candidates) <= (1 + min_yield) * size:
            pruning.search(candidates)
            break
        if deep:
            sources = rng.choice(candidates, size, replace=False)
            pruning.search(sources)
            pruning.search_around_new_best(sources)
        else:
            hubs = np.argpartition(-distances.graph.forward.degrees[candidates], size)[:size]
            pruning.search(candidates[hubs])
        count_before = len(candidates)
        candidates = pruning.rule_out()
        paying = count_before - len(candidates) > min_yield * size
        size += size // 2
    return ScoreBounds(pruning.scores, pruning.exact)


def _best(scores: F64Array, k: int) -> I64Array:
    """Return the indices of the `k` highest scores, best first, and equal ones in order.

    Partitioning is slow where most scores are equal, as in a star. So only those that beat the first few take part.
    """
    first = scores[: k + FIRST_SCORES]
    later = np.flatnonzero(scores[len(first) :] > np.partition(first, -k)[-k]) + len(first)
    candidates = np.append(np.arange(len(first)), later)
    best = candidates[highest(scores[candidates], k)]
    return best[np.argsort(-scores[best], kind="stable")]


def checked_count(k: int, g: Graph) -> int:
    """Check the argument `k`, a number of vertices to pick from `g`."""
    k = positive_integer(k, "k")
    if k > g.n_vertices:
        raise ValueError(f"k is {k:,}, but g has only {g.n_vertices:,} vertices")
    return k


def top_closeness(
    g: Any,
    k: int,
    *,
    direction: Direction = "in",
    weight: Weight = "auto",
    device: str | None = None,
    client: "Client | None" = None,
) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """Return the labels and the exact `closeness` of the `k` best vertices, best first, by a pruned search.

    Equal scores keep the order of ``g.labels``. `g`, `direction`, `weight`, `device` and `client` are as in `farness`.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.top_closeness(cs.Graph.from_edges(["a", "b", "c", "c"], ["b", "c", "d", "e"]), 2)
    (array(['c', 'b'], dtype=object), array([0.8       , 0.66666667]))
    """
    graph = as_graph(g, weight, client=client)
    k = checked_count(k, graph)
    n = graph.n_vertices
    scoring = Scoring(
        score=lambda reached, total: Farness(total, reached).closeness(n),
        total=lambda reached, score: reached * reached / ((n - 1) * score),
    )
    scores, exact = bound_scores(Distances(graph, direction, current(device=device, client=client)), k, scoring)
    best = _best(scores if exact.all() else np.where(exact, scores, -1.0), k)
    return graph.labels[best], scores[best]
