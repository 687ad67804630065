"""`Prepared`: all that is known of a public graph. It is made once, within the memory limit, and can be saved."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data.archive import ArchiveFormat, File, expect, pack_ids, unpack_ids
from coresift.data.graph import Graph
from coresift.dispatch.settings import Settings
from coresift.graph.distances import PLAIN_COPIES, Distances
from coresift.graph.private import indexes, vectors
from coresift.graph.private.vectors import Vectors
from coresift.kernels.bfs.host import rows
from coresift.kernels.edges import NO_WEIGHTS
from coresift.kernels.edges.host.egos import Sketches
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import Vertices

FORMAT = ArchiveFormat("public_private", 1, "a saved PublicPrivate")
# Of memory while it is made, beside the three indexes that grow with the options:
EDGE_BYTES, VERTEX_BYTES = 48, 240


class Options(NamedTuple):
    sketch_size: int
    stretch: int
    vector_size: int
    damping: float
    seed: int


class Prepared(NamedTuple):
    labels: NDArray[Any]
    neighbors: CSR
    """Each vertex's, ascending; and after those rows, the singletons."""
    components: Vertices
    """Strong ones."""
    sketches: Sketches | None
    """Only of a directed graph."""
    bunches: CSR
    stretch: int
    vectors: Vectors
    ranks: Vertices
    pivots: Vertices


def _vectors_of(public: CSR, size: int, damping: float, settings: Settings) -> Vectors:
    n_steps = vectors.count_steps(damping, vectors.WALKS_LEFT)
    seconds = n_steps * size * (len(public.columns) + public.n) * vectors.MATCH_SECONDS
    gpu_bytes = vectors.SLOT_BYTES * public.n * (size + 1)
    free_bytes = max(settings.free_memory() - gpu_bytes, 0)
    with dispatch.executor(settings, seconds, gpu_bytes, ("edges",)) as executor, executor.progress(n_steps):
        options = {"size": size, "damping": damping, "free_bytes": free_bytes}
        found: Vectors = executor.map(vectors.pagerank_vectors, [public], all_threads=True, **options).collect()[0]
    return found


def prepare(g: Graph, options: Options, settings: Settings) -> Prepared:
    """The indexes stay in this process, so they are made here too, whatever the client."""
    n, settings = g.n_vertices, dataclasses.replace(settings, client=None)
    vector_size = min(options.vector_size, n)
    vector_bytes = vectors.SLOT_BYTES * n * (vector_size + 1)
    held = EDGE_BYTES * g.n_edges + VERTEX_BYTES * n

    def require(size: int) -> None:
        settings.require(held + size, f"preparing {g} with a stretch of {options.stretch} and the given sizes")

    require(vector_bytes)
    for_reach, for_distance, for_clusters = np.random.default_rng(options.seed).spawn(3)
    distances = Distances(g, "out", settings, PLAIN_COPIES)
    components = distances.components("strong").astype(np.uint32)
    begin, _, targets = distances.graph.backward
    public = sorts.transposed(CSR(np.append(begin.view(np.int64), len(targets)), targets, NO_WEIGHTS), n)
    pageranks = _vectors_of(public, vector_size, options.damping, settings.beside(held))
    held += pageranks.lists.nbytes

    with dispatch.host_threads(settings) as thread_pool:
        both_ways, sketches = distances.graph.forward, None
        if g.directed:
            both_ways = rows.from_edges(n, g._source, g._target, False, thread_pool).forward
            size = min(options.sketch_size, n + 1)
            sketches = indexes.reach_sketches(g, components, size, for_reach, thread_pool, require)
            held += sketches.inside.nbytes + sketches.outside.nbytes
        bunches = indexes.landmark_bunches(both_ways, options.stretch, for_distance, thread_pool, require)
    ranks, pivots = indexes.pivot_clusters(both_ways, for_clusters)
    neighbors = vectors.with_singletons(public)
    return Prepared(g._labels, neighbors, components, sketches, bunches, options.stretch, pageranks, ranks, pivots)


def save(prepared: Prepared, path: File) -> None:
    sketches, pageranks = prepared.sketches, prepared.vectors
    header = {"directed": sketches is not None, "stretch": prepared.stretch, "damping": pageranks.damping}
    arrays = {name: getattr(prepared, name) for name in ("components", "ranks", "pivots")}
    arrays |= {"labels": pack_ids(prepared.labels), "masses": pageranks.masses, "own": pageranks.own}
    matrices = {"neighbors": prepared.neighbors, "bunches": prepared.bunches, "vectors": pageranks.lists}
    if sketches is not None:
        header |= {"n_inside": sketches.n_inside, "sketch_size": sketches.k}
        arrays["reaches_all_inside"] = sketches.reaches_all_inside
        matrices |= {"inside": sketches.inside, "outside": sketches.outside}
    for name, matrix in matrices.items():
        arrays |= {f"{name}_{part}": array for part, array in matrix._asdict().items()}
    FORMAT.write(path, header, **arrays)


def _column(archive: Mapping[str, NDArray[Any]], name: str, dtype: type, length: int, below: float) -> NDArray[Any]:
    """Read an array, and check what the kernels will trust."""
    array = archive[name]
    expect(array.dtype == dtype and array.shape == (length,))
    expect(not length or 0 <= array.min() <= array.max() < below)
    return array


def _matrix(archive: Mapping[str, NDArray[Any]], name: str, n_rows: int, n_columns: int, dtype: type | None) -> CSR:
    """Likewise. Without a `dtype`, it has no values."""
    offsets = _column(archive, f"{name}_offsets", np.int64, n_rows + 1, np.inf)
    expect(offsets[0] == 0 and (offsets[1:] >= offsets[:-1]).all())
    columns = _column(archive, f"{name}_columns", np.uint32, offsets[-1], n_columns)
    values = NO_WEIGHTS if dtype is None else _column(archive, f"{name}_values", dtype, offsets[-1], n_columns + 1)
    return CSR(offsets, columns, values)


def load(path: File) -> Prepared:
    with FORMAT.reading(path) as (header, archive):
        labels = unpack_ids(archive["labels"])
        n = len(labels)
        expect(n and labels.ndim == 1 and 0 <= header["damping"] < 1)
        components, ranks, pivots = (
            _column(archive, name, np.uint32, n, n) for name in ("components", "ranks", "pivots")
        )
        masses, own = _column(archive, "masses", np.float64, n, 2), _column(archive, "own", np.float32, n, 2)
        pageranks = Vectors(_matrix(archive, "vectors", 2 * n, n, np.float32), masses, own, float(header["damping"]))
        sketches = None
        if header["directed"]:
            n_components, n_inside, size = (
                int(components.max()) + 1,
                int(header["n_inside"]),
                int(header["sketch_size"]),
            )
            expect(0 < n_inside <= n and 1 < size <= n + 1)
            reaches_all_inside = _column(archive, "reaches_all_inside", np.bool_, n_components, 2)
            inside, outside = (_matrix(archive, name, n_components, n, None) for name in ("inside", "outside"))
            sketches = Sketches(components, reaches_all_inside, inside, outside, n_inside, size)
        neighbors, bunches = _matrix(archive, "neighbors", 2 * n, n, None), _matrix(archive, "bunches", n, n, np.uint32)
        return Prepared(
            labels, neighbors, components, sketches, bunches, int(header["stretch"]), pageranks, ranks, pivots
        )
