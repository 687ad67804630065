"""What is prepared of a public graph for reach, distances and clusters. `kernels.edges.host.egos` reads it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from coresift.data.graph import Graph
from coresift.kernels.bfs.host import labels, rows
from coresift.kernels.bfs.host.bounds import UNBOUNDED
from coresift.kernels.bfs.host.labels import Searches
from coresift.kernels.edges.host.egos import Sketches
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.sparse import CSR, MutableCSR
from coresift.kernels.types import Vertices

OnGrowth = Callable[[int], None]
"""Gets the bytes that an index needs so far, and raises if they do not fit."""


def _reached(arcs: MutableCSR, source: int, thread_pool: ThreadPool) -> NDArray[np.bool_]:
    distances = np.full(len(arcs.begin), UNBOUNDED, np.uint32)
    labels.join_group(arcs, np.array([source], np.uint32), distances, thread_pool)
    return distances < UNBOUNDED


def reach_sketches(
    g: Graph, components: Vertices, k: int, rng: np.random.Generator, thread_pool: ThreadPool, on_growth: OnGrowth
) -> Sketches:
    """Return the bottom-k sketches (Cohen, JCSS 1997) of a directed graph's strong `components`.

    Each vertex, in a random order, leaves its rank at all that reach it. A search need not pass a full sketch, since
    those behind it are full too. Most users reach the largest component, and so all that it reaches. That set is
    counted exactly, or one draw would decide the error of them all.
    """
    sizes = np.bincount(components)
    condensed = rows.from_edges(len(sizes), components[g._source], components[g._target], True, thread_pool)
    largest = int(sizes.argmax())
    is_inside = _reached(condensed.forward, largest, thread_pool)[components]
    reaches_largest = _reached(condensed.backward, largest, thread_pool)

    def sketch(sources: Vertices, radii: Vertices, held: int) -> CSR:
        searches = Searches(rng.permutation(sources), np.arange(len(sources), dtype=np.uint32), radii)
        return labels.leave_labels(
            condensed.backward, [searches], thread_pool, lambda size: on_growth(held + size), capacity=k
        )

    inside = sketch(components[is_inside], np.where(reaches_largest, 0, UNBOUNDED).astype(np.uint32), 0)
    outside = sketch(components[~is_inside], np.full(len(sizes), UNBOUNDED, np.uint32), inside.nbytes)
    return Sketches(components, reaches_largest, inside, outside, int(is_inside.sum()), k)


def landmark_bunches(
    arcs: MutableCSR, stretch: int, rng: np.random.Generator, thread_pool: ThreadPool, on_growth: OnGrowth
) -> CSR:
    """Return each vertex's *bunch* of landmarks, with their distances (Thorup and Zwick, JACM 2005).

    The vertices form h levels, each n^(1/h) times as large as the one above. A bunch has those of each level that are
    nearer than any of the levels above. Two connected vertices then share a landmark, through which the way is at most
    2h − 1 times their distance. That holds for any levels. Random ones keep bunches small, and hubs lie on many
    shortest paths, so each level takes as many of both.
    """
    n = len(arcs.begin)
    n_levels = min((stretch + 1) // 2, max(math.ceil(math.log2(n)), 1))
    shuffled = rng.permutation(n).astype(np.uint32)
    by_degree = shuffled[np.argsort(-arcs.degrees[shuffled], kind="stable")]
    nearest = np.full(n, UNBOUNDED, np.uint32)
    rounds = []
    for level in range(1, n_levels + 1):
        size = n if level == n_levels else math.ceil(n ** (level / n_levels))
        is_member = np.zeros(n, np.bool_)
        is_member[by_degree[:size]] = is_member[shuffled[:size]] = True
        members = np.flatnonzero(is_member & (nearest > 0)).astype(np.uint32)
        rounds.append(Searches(members, members, nearest.copy()))
        if level < n_levels:
            labels.join_group(arcs, rng.permutation(members), nearest, thread_pool)
    return labels.leave_labels(arcs, rounds, thread_pool, on_growth, with_distances=True)


def pivot_clusters(arcs: MutableCSR, rng: np.random.Generator) -> tuple[Vertices, Vertices]:
    """Return each vertex's rank in a random order, and its pivot (Ailon, Charikar and Newman, JACM 2008).

    In that order, a vertex that is in no cluster yet starts one, with its neighbours that are in none.
    """
    order = rng.permutation(len(arcs.begin)).astype(np.uint32)
    pivots = np.full(len(order), UNBOUNDED, np.uint32)
    labels.claim_neighbours(arcs, order, pivots)
    return rows.inverse(order), pivots
