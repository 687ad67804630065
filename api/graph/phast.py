"""Sweeps a contraction hierarchy from many sources, on the threads, GPU or workers of a call.

The hierarchy is sent to every worker, and the sources are cut into parts by their work. Where most vertices of an
undirected graph are sources, each pair is swept once, and credited to both of its ends.
"""

import itertools
import sys
from contextlib import AbstractContextManager

import numpy as np

from coresift import dispatch
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor
from coresift.graph.search import MIN_BATCH_SHARE
from coresift.kernels.hierarchy import BATCH, COARSE, FINE, WHOLE, Hierarchy, Sweeper, Terms, is_whole, rounder, sweeper
from coresift.kernels.types import F64Array, I64Array, Vertices

SECONDS_PER_ARC = 2.8e-11  # for one source
ARCS_PER_VERTEX, ARCS_PER_INVERSE = 3, 9  # the cost of adding a distance to the sums, and that of inverting it
PAIR_PARTS_PER_SLOT = 4  # few, since each returns sums for all vertices before its last
SUM_BYTES = 24
GPU_BYTES_PER_DEPTH = 4096  # for the narrowest batch
MIN_STEPS = 2**44  # a sum of fewer steps of the column `FINE` is too coarsely rounded


def pair_seconds(arcs_per_vertex: float, harmonic: bool) -> float:
    """Return one core's time for one source and one vertex."""
    return SECONDS_PER_ARC * (arcs_per_vertex + ARCS_PER_VERTEX + ARCS_PER_INVERSE * harmonic)


def uses_symmetry(directed: bool, n: int, n_sources: int) -> bool:
    return not directed and 2 * n_sources > n


def length_sums(hierarchy: Hierarchy, sources: Vertices, cutoff: float, settings: Settings) -> F64Array:
    """Return the rows `bfs.REACHED` and `bfs.TOTAL` of distinct sources."""
    sums = _sums(hierarchy, sources, False, 0, cutoff, min(hierarchy.longest, cutoff), settings)
    return np.array([sums[:, WHOLE], sums[:, COARSE] + sums[:, FINE]])


def inverse_sums(hierarchy: Hierarchy, sources: Vertices, cutoff: float, settings: Settings) -> F64Array:
    """Return the harmonic sums of distinct sources."""
    shortest = min(
        arcs.values.min(initial=np.inf, where=arcs.values > 0) for arcs in (hierarchy.upward, hierarchy.downward)
    )
    sums = _sums(hierarchy, sources, True, 0, cutoff, 1 / float(shortest), settings)
    return (sums[:, WHOLE] + sums[:, COARSE]) + sums[:, FINE]


def quotient_sums(hierarchy: Hierarchy, sources: Vertices, cutoff: float, settings: Settings, unit: int) -> I64Array:
    """Return the harmonic sums of distinct sources in hops, in the fixed point of `kernels.bfs`."""
    sums: I64Array = _sums(hierarchy, sources, True, unit, cutoff, unit, settings).astype(np.int64).sum(axis=1)
    return sums


def _sums(
    hierarchy: Hierarchy,
    sources: Vertices,
    harmonic: bool,
    unit: int,
    cutoff: float,
    max_term: float,
    settings: Settings,
) -> F64Array:
    """Return the three columns of `Terms` for each source. No vertex adds more than `max_term` times its weight."""
    coarse, coarse_step = rounder(max_term * np.bincount(hierarchy.tree.root, hierarchy.weight).max())
    terms = Terms(harmonic, float(unit), float(min(cutoff, sys.float_info.max)), coarse, 0.0)
    if not uses_symmetry(hierarchy.directed, hierarchy.n, len(sources)):
        return _from_sources(hierarchy, terms, sources, settings)
    if is_whole(hierarchy.upward.values) and hierarchy.longest < 2**53:
        return _from_pairs(hierarchy, terms, settings)[sources]

    # Many batches add to each vertex, in any order, so fractions are rounded. Where lengths span very many scales,
    # that is too coarse for the smallest sums, which are swept again by themselves.
    fine, fine_step = rounder(coarse_step * hierarchy.n / 16)
    sums = _from_pairs(hierarchy, terms._replace(fine=fine), settings)[sources]
    is_small = sums[:, WHOLE] * harmonic + sums[:, COARSE] + sums[:, FINE] < MIN_STEPS * fine_step
    if is_small.any():
        sums[is_small] = _from_sources(hierarchy, terms, sources[is_small], settings)
    return sums


def _executor(hierarchy: Hierarchy, seconds: F64Array, settings: Settings) -> AbstractContextManager[Executor]:
    gpu_bytes = hierarchy.nbytes + SUM_BYTES * hierarchy.n + GPU_BYTES_PER_DEPTH * hierarchy.height
    settings = settings.beside(hierarchy.nbytes, MIN_BATCH_SHARE)
    return dispatch.executor(settings, float(seconds.sum()), gpu_bytes, ("hierarchy",))


def _seconds(hierarchy: Hierarchy, terms: Terms, vertices_swept: Vertices) -> F64Array:
    return (vertices_swept + 1.0) * pair_seconds(len(hierarchy.downward.columns) / hierarchy.n, terms.harmonic)


def _from_sources(hierarchy: Hierarchy, terms: Terms, sources: Vertices, settings: Settings) -> F64Array:
    by_index = np.argsort(sources)
    ascending = sources.take(by_index)
    roots = hierarchy.tree.root.take(ascending)
    seconds = _seconds(hierarchy, terms, hierarchy.tree.end.take(roots) - roots)
    sums = np.empty((len(sources), 3))
    with _executor(hierarchy, seconds, settings) as executor:
        parts = executor.partition(ascending, seconds, BATCH)
        shared = executor.broadcast((hierarchy, terms), sweeper)
        sums[by_index] = np.vstack(executor.map(_sweep_sources, parts, sweeper=shared).collect())
    return sums


def _from_pairs(hierarchy: Hierarchy, terms: Terms, settings: Settings) -> F64Array:
    vertices = np.arange(hierarchy.n, dtype=np.uint32)
    seconds = _seconds(hierarchy, terms, vertices - hierarchy.tree.root)
    sums = np.zeros((hierarchy.n, 3))
    with _executor(hierarchy, seconds, settings) as executor:
        pieces = executor.partition(vertices, seconds, BATCH)
        fit_in_memory = max(settings.free_memory() // (4 * sums.nbytes), 1)
        count = min(len(pieces), PAIR_PARTS_PER_SLOT * executor.slots, fit_in_memory)
        starts = [int(pieces[len(pieces) * part // count][0]) for part in range(count)]
        parts = [range(*ends) for ends in itertools.pairwise([*starts, hierarchy.n])]
        shared = executor.broadcast((hierarchy, terms), sweeper)
        return executor.reduce(executor.map(_sweep_pairs, parts, sweeper=shared), _add_to_first_rows, sums)


def _sweep_sources(sources: Vertices, executor: Executor, sweeper: Sweeper) -> F64Array:
    return sweeper.source_sums(sources, executor.tick)


def _sweep_pairs(later: range, executor: Executor, sweeper: Sweeper) -> F64Array:
    return sweeper.pair_sums(later.start, later.stop, executor.tick)


def _add_to_first_rows(total: F64Array, part: F64Array) -> F64Array:
    total[: len(part)] += part
    return total
