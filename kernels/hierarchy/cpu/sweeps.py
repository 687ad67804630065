"""PHAST for a batch of sources: climb from each to the root, and then sweep their tree in preorder.

At a vertex, the distances of all lanes are the least, over its arcs from ancestors, of the ancestor's row plus the
arc's length. They go into the row of its depth, where its descendants find them.

With symmetry, a sweep ends after the batch's own vertices. The vertices before those get their share of each pair.
Bound by: one load, sum and minimum for each arc and vector, from L1.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import vectors as v
from coresift.kernels.hierarchy import Hierarchy, Terms
from coresift.kernels.hierarchy.cpu.batch import Batch
from coresift.kernels.hierarchy.cpu.epilogues import DISTANCES, add_vertex, credit
from coresift.kernels.jit import Integer, inner, step, variant
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, Vertices

IN_REGISTERS = (True,) * 4  # cache lines of a row, as a `jit.Count`: half of the registers of AVX2


@inner
def _fill(hierarchy: Hierarchy, batch: Batch, sources: Vertices, symmetric: bool) -> int:
    """Take the first sources into the batch, and return their number.

    With symmetry, a batch also ends at each multiple of its lanes, so that it is the same however the work is cut.
    """
    lanes = len(batch.sources)
    size = min(lanes - v.one(sources, 0) % lanes * symmetric, len(sources))
    while sources[size - 1] >= hierarchy.tree.end[hierarchy.tree.root[sources[0]]]:
        size -= 1
    for lane in range(lanes):
        batch.sources[lane] = sources[min(lane, size - 1)]
        batch.weights[lane] = hierarchy.weight[batch.sources[lane]] if lane < size else 0.0
        batch.sums[0, lane] = batch.sums[1, lane] = 0.0
    return int(size)


@step
def _lanes_below(hierarchy: Hierarchy, batch: Batch, u: Integer, first: int) -> int:
    """Return the end of the lanes, from `first` on, whose sources are in the subtree of `u`."""
    last, end = first, hierarchy.tree.end[u]
    while last < len(batch.sources) and batch.sources[np.uint64(last)] < end:
        last += 1
    return last


@step
def _any_within(distances: NDArray[Any], cutoff: float) -> bool:
    found = False
    for lane in range(len(distances)):  # without a branch, so that it is vectorised
        found |= distances[lane] <= cutoff
    return found


@inner
def _climb(hierarchy: Hierarchy, batch: Batch, cutoff: float) -> None:
    """Fill in `batch.climbed`. Each ancestor of some sources relaxes its arcs once, for all of their lanes."""
    tree, (offsets, depths, lengths), climbed = hierarchy.tree, hierarchy.upward, batch.climbed
    height = 0
    for source in batch.sources:
        height = max(height, v.one(tree.depth, source) + 1)
    for depth in range(height):
        for lane in range(len(batch.sources)):
            climbed[depth, lane] = np.inf
    for first in range(len(batch.sources) - 1, -1, -1):
        u = batch.sources[first]
        climbed[tree.depth[u], first] = 0
        while tree.depth[u] and (first == 0 or u > batch.sources[first - 1]):  # else an earlier lane will come by
            last = _lanes_below(hierarchy, batch, u, first)
            own = climbed[tree.depth[u], first:last]
            for arc in range(offsets[u], offsets[u + 1] if _any_within(own, cutoff) else offsets[u]):
                above, length = climbed[depths[arc], first:last], lengths[arc]
                for lane in range(len(own)):
                    through = own[lane] + length
                    above[lane] = through if through < above[lane] else above[lane]
            u = tree.parent[u]


@step
def _descend(arcs: CSR, batch: Batch, u: Integer, depth: Integer) -> None:
    """Set the row of a depth to the shortest paths that end with an arc down to `u`."""
    offsets, depths, lengths = arcs
    rows, lanes = batch.distances, len(batch.sources)
    first, last = v.one(offsets, u), v.one(offsets, u + 1)
    for lane in range(0, lanes, len(IN_REGISTERS) * v.LINE // rows.itemsize):
        if first < last:
            least = v.lines(rows, v.one(depths, first) * lanes + lane, IN_REGISTERS) + v.one(lengths, first)
        else:
            least = v.lines(rows, lane, IN_REGISTERS) + np.inf
        for arc in range(first + 1, last):
            above = v.lines(rows, v.one(depths, arc) * lanes + lane, IN_REGISTERS)
            least = v.minimum(above + v.one(lengths, arc), least)
        v.store(rows, depth * lanes + lane, least)


@step
def _any_near(arcs: CSR, batch: Batch, u: Integer) -> bool:
    for arc in range(v.one(arcs.offsets, u + 1) - 1, v.one(arcs.offsets, u) - 1, -1):
        if batch.is_near[np.uint64(v.one(arcs.columns, arc))]:
            return True
    return False


@step
def _far_vertices(hierarchy: Hierarchy, batch: Batch, u: Integer, depth: Integer) -> int:
    """Return how many vertices from `u` on are beyond the cutoff, and can be skipped. No source is below `u`."""
    gates = hierarchy.gates
    if v.one(gates.offsets, u) < v.one(gates.offsets, u + 1) and not _any_near(gates, batch, u):
        return int(v.one(hierarchy.tree.end, u) - u)
    # The row of an earlier vertex that was out of reach serves for this one too.
    return 0 if batch.is_near[np.uint64(depth)] or _any_near(hierarchy.downward, batch, u) else 1


@functools.cache
def sweep_kernel(epilogue: int) -> Callable[..., int]:
    """Return the kernel, compiled for one of the `epilogues`."""

    def advance(
        hierarchy: Hierarchy,
        terms: Terms,
        batch: Batch,
        sources: Vertices,
        done: int,
        symmetric: bool,
        sums: F64Array,
        budget: int,
    ) -> int:
        """Sweep for the sources after the first `done`, until `budget` arcs are spent. Return the new `done`."""
        tree, arcs = hierarchy.tree, hierarchy.downward
        while done < len(sources) and budget > 0:
            size = _fill(hierarchy, batch, sources[done:], symmetric)
            _climb(hierarchy, batch, terms.cutoff)
            first_source = v.one(sources, done)
            u = root = v.one(tree.root, first_source)
            end = first_source + size if symmetric else v.one(tree.end, root)
            lane = 0  # the first whose source is not before u
            own_weight, swept_weight = batch.weights.sum(), 0.0
            while u < end:
                while lane < len(batch.sources) and v.one(batch.sources, lane) < u:
                    lane += 1
                depth, last_lane = v.one(tree.depth, u), _lanes_below(hierarchy, batch, u, lane)
                skipped = 0 if epilogue == DISTANCES or last_lane > lane else _far_vertices(hierarchy, batch, u, depth)
                if skipped:
                    u += skipped
                    budget -= 1
                    continue
                _descend(arcs, batch, u, depth)
                for below in range(lane, last_lane):
                    batch.distances[depth, below] = min(batch.distances[depth, below], batch.climbed[depth, below])
                whole, rest = add_vertex(epilogue, terms, batch, depth, v.one(hierarchy.weight, u))
                if epilogue == DISTANCES:
                    whole = own_weight
                    swept_weight += v.one(hierarchy.weight, u)
                else:
                    batch.is_near[depth] = whole != 0 or _any_within(batch.distances[depth], terms.cutoff)
                if symmetric and u < first_source:
                    credit(terms, sums, u, whole, rest)
                budget -= 1 + v.one(arcs.offsets, u + 1) - v.one(arcs.offsets, u)
                u += 1
            for i in range(size):
                whole = batch.sums[0, i] + swept_weight - (0.0 if terms.harmonic else batch.weights[i])
                credit(terms, sums, first_source + i if symmetric else done + i, whole, batch.sums[1, i])
            done += size
        return done

    return variant(advance, epilogue)
