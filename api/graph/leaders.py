"""Finds the best vertices without searching from most of the others.

Two bounds rule a vertex out. It has no more vertices within l hops than it has walks of that length (Bergamini et al.,
TKDD 2019), which tells in a small world. And its sum of distances is at most r × d below that of a vertex at a
distance d that reaches the same r others, which tells in a deep graph.

Pruning is a gamble, since a batch of neighbouring sources costs little more than one, and compression may leave nothing
to search. So it is tried only where all scores would take long, and gets a share of that time.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.graph import Weight, as_graph
from coresift.dispatch.settings import current, positive_integer
from coresift.graph.centrality import Farness
from coresift.graph.distances import Direction, Distances, is_thin
from coresift.graph.search import Sums
from coresift.kernels.bfs import BATCH, REACHED, TOTAL, Adjacency, Weighted
from coresift.kernels.bfs.host import bounds, order
from coresift.kernels.types import F64Array, I64Array
from coresift.select.ranking import highest

if TYPE_CHECKING:
    from distributed import Client

WALK_LEVELS = 5  # longer walks outnumber the vertices almost everywhere
FIRST_SCORES = 1024  # whose k-th best rules most others out
MARGIN = 1e-9  # for the rounding of bounds

# A round's size, and the vertices that each of its searches must rule out to earn another. In a deep graph, scattered
# sources share no work.
SHALLOW_ROUND, SHALLOW_YIELD = BATCH, 12
DEEP_ROUND, DEEP_YIELD = 16, 50
STAKE = 0.25  # of the time for all scores, which the rounds in a deep graph may take
LEAST_STAKE = 100  # in passes over the graph: the bounds and the first rounds take as many


class Goal(NamedTuple):
    score: Callable[[F64Array, F64Array], F64Array]
    """Of the number reached and the sum of the distances. It falls with that sum, and is convex in the two."""
    total: Callable[[F64Array, float], F64Array]
    """The sum of distances at which a vertex that reaches so many has a given score."""


class Standings(NamedTuple):
    scores: F64Array
    """Where not exact: an upper bound, which the best do not go below."""
    exact: NDArray[np.bool_]


def _walk_bounds(graph: Adjacency, most: F64Array, goal: Goal) -> F64Array:
    """Bound the scores of vertices that reach `most` others; in a directed graph, at most so many."""
    degrees = graph.forward.degrees.astype(np.float64)
    before, walks, within, total = np.ones(graph.n), degrees, np.zeros(graph.n), np.zeros(graph.n)
    best = goal.score(within, total)
    for level in range(1, WALK_LEVELS + 2):
        more = most - within if level > WALK_LEVELS else np.minimum(walks, most - within)
        within, total = within + more, total + level * more
        if graph.directed:
            best = np.maximum(best, goal.score(within, total))
        if level >= WALK_LEVELS or (within == most).all():
            continue
        bounds.neighbour_sums(graph.forward, walks, longer := np.empty(graph.n))
        if not graph.directed:  # leave out the walks that step straight back
            longer = np.ceil(longer * (1 + 1e-13)) if longer.max() > 2**50 else longer
            longer -= before * (degrees - (level > 1))
        before, walks = walks, np.maximum(longer, 0)
    return np.maximum(best, goal.score(within, total)) if graph.directed else goal.score(within, total)


def _around(graph: Adjacency, regions: I64Array, centre: int, size: int) -> NDArray[np.bool_]:
    """Return a ball of hops with `size` vertices or somewhat more, or else the whole region."""
    radius, before = 2.0, 0
    while True:
        ball = bounds.covered(Weighted(graph.forward, np.empty(0)), regions, np.array([centre]), np.array([radius]))
        if not before < (count := int(np.count_nonzero(ball))) < size:
            return ball
        radius, before = radius + 1 + radius // 4, count


def _is_deep(distances: Distances) -> bool:
    return distances.has_lengths or bool(distances.forest.depth.mean() >= order.DEEP)


def _all_sums_or_stake(distances: Distances, k: int) -> Sums | float:
    """Return the sums of all vertices if pruning is unlikely to beat that, or else the passes that it may take."""
    if distances.has_lengths:
        few = distances.graph.n <= (1 + DEEP_YIELD) * DEEP_ROUND
        return distances.sums(np.arange(distances.graph.n, dtype=np.uint32)) if few else math.inf
    if is_thin(distances.graph) or _is_deep(distances):
        found = distances.all_sums(LEAST_STAKE / STAKE)
        return STAKE * found if isinstance(found, float) else found
    few = distances.graph.n <= (1 + SHALLOW_YIELD) * max(SHALLOW_ROUND, k)
    return distances.all_sums(math.inf) if few else math.inf


def standings(distances: Distances, k: int, goal: Goal) -> Standings:
    """Search until the `k` best scores, and all that tie with them, are exact."""
    found = _all_sums_or_stake(distances, k)
    if isinstance(found, float):
        return _pruned(distances, k, goal, found)
    reached, total = found[REACHED].astype(np.float64), found[TOTAL].astype(np.float64)
    return Standings(goal.score(reached, total), np.ones(distances.graph.n, np.bool_))


def _pruned(distances: Distances, k: int, goal: Goal, stake: float) -> Standings:
    """Search in rounds while they rule enough vertices out and the `stake` lasts, and then from all that is left."""
    graph, weak, regions = distances.graph, distances.components("weak"), distances.components("strong")
    most, arcs = np.bincount(weak)[weak].astype(np.float64) - 1, Weighted(graph.forward, np.empty(0))
    if distances.has_lengths:
        scores, arcs = np.full(graph.n, np.inf), distances.with_lengths(np.arange(graph.n, dtype=np.uint32))
    else:
        scores = _walk_bounds(graph, most, goal)
    deep = _is_deep(distances)
    size, pays = (DEEP_ROUND, DEEP_YIELD) if deep else (SHALLOW_ROUND, SHALLOW_YIELD)
    size = size if deep else max(size, k)
    exact, sums, rng = np.zeros(graph.n, np.bool_), np.zeros((2, graph.n)), np.random.default_rng(0)
    hopefuls, paying = np.arange(graph.n), True

    def search(asked: I64Array) -> None:
        sums[:, asked] = distances.sums(asked.astype(np.uint32))[[REACHED, TOTAL]]
        scores[asked], exact[asked] = goal.score(*sums[:, asked]), True

    while len(hopefuls):
        stake -= size * deep  # scattered sources take a pass each
        if not paying or stake < 0 or len(hopefuls) <= (1 + pays) * size:
            asked = hopefuls
        elif not deep:
            asked = hopefuls[np.argpartition(-graph.forward.degrees[hopefuls], size)[:size]]
        else:
            asked = rng.choice(hopefuls, size, replace=False)
        search(asked)
        if asked is hopefuls:
            break
        if deep and (best := int(asked[np.argmax(scores[asked])])) == np.argmax(np.where(exact, scores, -1)):
            # The best vertex's neighbours raise the bar, and share their work.
            search(np.flatnonzero(_around(graph, regions, best, k + 4 * DEEP_ROUND) & ~exact))
        known, before = np.flatnonzero(exact), len(hopefuls)
        if (bar := float(np.partition(scores[known], -k)[-k]) if len(known) >= k else 0.0) > 0:
            known = known[sums[REACHED, known] > 0]
            reached, total = sums[:, known]
            radii = (total * (1 - MARGIN) - goal.total(reached, bar) * (1 + MARGIN)) / reached
            ruled_out = bounds.covered(arcs, regions, known[radii > 0], radii[radii > 0]) & ~exact
            scores[ruled_out] = np.minimum(scores[ruled_out], np.nextafter(bar, 0))
        hopefuls = np.flatnonzero(~exact & (scores >= bar))
        paying, size = before - len(hopefuls) > pays * size, size + size // 2
    return Standings(scores, exact)


def _best(scores: F64Array, k: int) -> I64Array:
    """Return the positions of the `k` highest scores, best first, and equal ones in order.

    Partitioning is slow where most scores are equal, as in a star. So only those that beat the first few take part.
    """
    first = scores[: k + FIRST_SCORES]
    rivals = np.flatnonzero(scores[len(first) :] > np.partition(first, -k)[-k]) + len(first)
    rivals = np.append(np.arange(len(first)), rivals)
    best = rivals[highest(scores[rivals], k)]
    return best[np.argsort(-scores[best], kind="stable")]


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
    graph, k = as_graph(g, weight), positive_integer(k, "k")
    if k > (n := graph.n_vertices):
        raise ValueError(f"k is {k:,}, but g has only {n:,} vertices")
    goal = Goal(lambda r, total: Farness(total, r).closeness(n), lambda r, score: r * r / ((n - 1) * score))
    scores, exact = standings(Distances(graph, direction, current(device=device, client=client)), k, goal)
    best = _best(scores if exact.all() else np.where(exact, scores, -1.0), k)
    return graph.labels[best], scores[best]
