"""Prepares a `Graph` for searching, and chooses how to find its sums of distances: in hops or by lengths."""

import contextlib
import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from coresift.data.graph import Graph
from coresift.data.vertices import BYTES_PER_VERTEX
from coresift.dispatch import host_threads
from coresift.dispatch.devices import cores_at_hand
from coresift.dispatch.settings import Settings
from coresift.graph.compress import (
    Solve,
    drop_dominated_edges,
    may_split,
    merge_directed_twins,
    merge_twins,
    split_blocks,
)
from coresift.graph.hanging import fold_hanging_parts
from coresift.graph.hierarchy import Contracted, Method, Query, contract_for, search_or_sweep, sweep_lengths
from coresift.graph.leaves import fold_directed_leaves
from coresift.graph.search import Sums, TooLongError, pass_seconds, search, search_lengths
from coresift.kernels.bfs import BATCH, Adjacency, LengthGraph
from coresift.kernels.bfs.host import order, rows
from coresift.kernels.hierarchy import is_whole
from coresift.kernels.sparse import COO, MutableCSR
from coresift.kernels.types import I64Array, Vertices

Direction = Literal["in", "out"]

COMPRESSION_PAYS_SOURCES = 8 * BATCH  # compressing costs about as much as four batches, and often halves the rest
FURTHER_PAYS_SOURCES = 40 * BATCH  # for each core: the further steps cost up to ten batches, and may save a quarter
THIN_DEGREE = 3  # a tree's mean degree is just under 2, and that of roads about 2.5
THIN_PAYS_SOURCES = 64  # in a thin graph, scattered sources share no work, and each costs a tenth of compressing
# What one compressed or renumbered copy of the graph takes, with the arrays that lead back from it.
COPY_BYTES_PER_EDGE, COPY_BYTES_PER_VERTEX = 8, 70
PLAIN_COPIES = 2  # the neighbour lists, and the renumbered ones
COMPRESSED_COPIES = 4  # and one for each of the two steps of compression
FURTHER_COPIES = 10  # with the further steps, which are left out where they do not fit
LENGTH_COPIES = 8  # as many as sorting the arcs with their lengths takes
MIN_LENGTH, MAX_LENGTH = 1e-100, 1e100  # apart from 0, so that no sum of distances or of their inverses overflows
CUTOFF_MARGIN = 1e-12  # relative: a path as long as the cutoff counts, however the sum of its lengths is rounded

# Each Graph's neighbour lists, kept for as long as it lives.
_adjacencies: "weakref.WeakKeyDictionary[Graph, Adjacency]" = weakref.WeakKeyDictionary()


def unit_for(n: int) -> int:
    """Return the integer that stands for 1 in harmonic sums: the largest power of two that can be added n times."""
    return 1 << (63 - max(n, 1).bit_length())


def is_inward(direction: Any) -> bool:
    """Check the argument `direction`, and return whether it is "in"."""
    if not isinstance(direction, str) or direction not in ("in", "out"):
        raise ValueError(f"direction must be 'in' or 'out', not {direction!r}")
    return direction == "in"


def reversed_arcs(graph: Adjacency) -> Adjacency:
    return graph._replace(forward=graph.backward, backward=graph.forward)


def is_thin(graph: Adjacency) -> bool:
    """Whether an undirected graph has so few edges that much of it may be trees, which compression removes."""
    return not graph.directed and len(graph.forward.targets) < THIN_DEGREE * graph.n


def hop_sums(
    graph: Adjacency,
    sources: Vertices,
    settings: Settings,
    harmonic: bool,
    compress: bool | None = None,
    max_seconds: float = math.inf,
    method: Method = "auto",
    cutoff: float = math.inf,
) -> I64Array:
    """Return the sums of distinct `sources`, in hops. Without `harmonic`, the last row may be missing.

    The graph is compressed first if `compress` says so, or by default if that pays. If what is left would
    take one core over `max_seconds`, raise `TooLongError`. A `cutoff` rules compression out.
    """
    unit = unit_for(graph.n)
    pays = len(sources) > (THIN_PAYS_SOURCES if is_thin(graph) else COMPRESSION_PAYS_SOURCES)
    with host_threads(settings) as thread_pool:
        searching = functools.partial(
            search, unit=unit, settings=settings, thread_pool=thread_pool, max_seconds=max_seconds, cutoff=cutoff
        )
        query = Query(harmonic, unit, cutoff, method, settings, thread_pool, max_seconds)
        compresses = cutoff == math.inf and (pays if compress is None else compress)
        thorough = compresses and _compresses_further(graph, len(sources), settings, compress)

        # Each step goes around those before it, and so runs before them.
        solve: Solve = searching
        if thorough and graph.directed:
            solve = functools.partial(fold_directed_leaves, search=searching, unit=unit, thread_pool=thread_pool)
        solve = functools.partial(search_or_sweep, search=solve, query=query)
        if compresses:
            merge = merge_directed_twins if graph.directed else merge_twins
            solve = functools.partial(merge, solve=solve, unit=unit, thread_pool=thread_pool)
        if compresses and not graph.directed and (compress or may_split(graph)):
            if not harmonic:
                solve = functools.partial(split_blocks, solve=solve, thread_pool=thread_pool)
            elif thorough and method != "hierarchy":
                solve = functools.partial(
                    fold_hanging_parts, solve=solve, search=searching, unit=unit, thread_pool=thread_pool
                )
        if thorough and not graph.directed:
            solve = functools.partial(drop_dominated_edges, solve=solve, unit=unit)
        return solve(graph, sources)


def _compresses_further(graph: Adjacency, n_sources: int, settings: Settings, compress: bool | None) -> bool:
    """Whether to go beyond blocks and twins. The further steps take one core, whatever device will search."""
    if not compress and n_sources < FURTHER_PAYS_SOURCES * cores_at_hand(settings):
        return False
    copy_bytes = (
        COPY_BYTES_PER_EDGE * len(graph.forward.targets) // (2 - graph.directed) + COPY_BYTES_PER_VERTEX * graph.n
    )
    return FURTHER_COPIES * copy_bytes <= settings.free_memory()


def _check_lengths(g: Graph) -> None:
    lengths = g._weights
    assert lengths is not None
    out_of_range = (lengths != 0) & ((lengths < MIN_LENGTH) | (lengths > MAX_LENGTH))
    if out_of_range.any():
        edge = int(np.argmax(out_of_range))
        u, v = g.labels[[g._source[edge], g._target[edge]]].tolist()
        rule = "not be negative" if lengths[edge] < 0 else f"be 0, or between {MIN_LENGTH:g} and {MAX_LENGTH:g}"
        raise ValueError(f"g has the length {lengths[edge]:g} from {u!r} to {v!r}; a length must {rule}")


class Distances:
    """The distances of a Graph in one direction, and the searches that sum them.

    `graph` is turned so that a vertex's sums are over what it reaches by forward arcs. Lengths that are all 1 count as
    hops. The memory for so many `copies` of the graph is required at the start. Vertices that are further apart
    than `cutoff` count as not connected.
    """

    def __init__(
        self,
        g: Graph,
        direction: Direction,
        settings: Settings,
        copies: int = COMPRESSED_COPIES,
        cutoff: float = math.inf,
    ) -> None:
        self._g = g
        self._inward = is_inward(direction)
        self._settings = settings
        self._contracted: Contracted | None = None
        weights = g._weights
        self.has_lengths = weights is not None and not weights.min(initial=1) == weights.max(initial=1) == 1

        copies = LENGTH_COPIES if self.has_lengths else copies
        copy_bytes = COPY_BYTES_PER_EDGE * g.n_edges + COPY_BYTES_PER_VERTEX * g.n_vertices
        settings.require(copies * copy_bytes + BYTES_PER_VERTEX * g.n_vertices, f"preparing {g}")
        if self.has_lengths:
            _check_lengths(g)
        has_fractions = cutoff < math.inf and weights is not None and not is_whole(weights)
        self._cutoff = cutoff * (1 + CUTOFF_MARGIN) if has_fractions else cutoff
        if g not in _adjacencies:
            with host_threads(settings) as thread_pool:
                _adjacencies[g] = rows.from_edges(g.n_vertices, g._source, g._target, g.directed, thread_pool)
        self.graph = reversed_arcs(_adjacencies[g]) if self._inward else _adjacencies[g]

    def with_lengths(self, new_index: Vertices, backward: bool = False) -> LengthGraph:
        """Return the forward or `backward` arcs with their lengths, and with vertex v renumbered ``new_index[v]``."""
        g = self._g
        lengths = g._weights
        assert lengths is not None
        tails, heads = new_index[g._source], new_index[g._target]
        if self._inward != backward:
            tails, heads = heads, tails
        if not g.directed:
            tails, heads = np.append(tails, heads), np.append(heads, tails)
            lengths = np.append(lengths, lengths)
        by_tail = np.argsort(tails)
        offsets = np.append(0, np.cumsum(np.bincount(tails, minlength=len(new_index)))).view(np.uint64)
        return LengthGraph(MutableCSR(offsets[:-1], offsets[1:], heads[by_tail]), lengths[by_tail])

    @functools.cached_property
    def _new_index(self) -> Vertices:
        """Each vertex's index in `order.locality_order`."""
        return rows.inverse(order.locality_order(self.graph).vertices)

    @functools.cached_property
    def _length_graph(self) -> LengthGraph:
        return self.with_lengths(self._new_index)

    def sums(
        self, sources: Vertices, harmonic: bool = False, compress: bool | None = None, method: Method = "auto"
    ) -> Sums:
        """Return the sums of distinct sources. The options are as in `hop_sums`.

        With lengths, only the last row is sure to be right if `harmonic`, and only the others if not.
        """
        settings, cutoff = self._settings, self._cutoff
        if self._contracted is None and not self.has_lengths:
            return hop_sums(self.graph, sources, settings, harmonic, compress, method=method, cutoff=cutoff)
        with self._query(harmonic, method) as query:
            if self._contracted is not None:
                return self._contracted.sums(sources, query)
            sums = sweep_lengths(self.graph, self._edges(), sources, query, compress is not False)
        if sums is None:
            return search_lengths(self._length_graph, self._new_index, sources, settings, cutoff=cutoff)
        return sums

    def _edges(self) -> COO:
        g = self._g
        assert g._weights is not None
        return COO(g._target, g._source, g._weights) if self._inward else COO(g._source, g._target, g._weights)

    @contextlib.contextmanager
    def _query(self, harmonic: bool = False, method: Method = "auto") -> Iterator[Query]:
        unit = 0 if self.has_lengths else unit_for(self.graph.n)
        with host_threads(self._settings) as thread_pool:
            yield Query(harmonic, unit, self._cutoff, method, self._settings, thread_pool)

    def keep_hierarchy(self) -> bool:
        """Build a hierarchy for all later `sums`, if it would pay for all vertices. Return whether it does."""
        vertices = np.arange(self.graph.n, dtype=np.uint32)
        with self._query() as query:
            self._contracted = contract_for(self.graph, self._edges() if self.has_lengths else None, vertices, query)
        return self._contracted is not None

    def all_sums(self, max_passes: float) -> Sums | float:
        """Return the sums of all vertices, if each thread needs at most so many passes over the graph for them.

        Otherwise, return the passes that it would need: infinitely many for a search with lengths.
        """
        seconds_per_pass = pass_seconds(self.graph) * self._settings.thread_count
        max_seconds = max_passes * seconds_per_pass
        vertices = np.arange(self.graph.n, dtype=np.uint32)
        try:
            if not self.has_lengths:
                return hop_sums(self.graph, vertices, self._settings, False, max_seconds=max_seconds)
            with self._query() as query:
                sums = sweep_lengths(self.graph, self._edges(), vertices, query._replace(max_seconds=max_seconds), True)
            return math.inf if sums is None else sums
        except TooLongError as error:
            return error.seconds / seconds_per_pass

    def sums_over(self, others: Vertices) -> Sums:
        """Return each vertex's sums over some distinct others alone, by searching back from those."""
        if self.has_lengths:
            backward = self.with_lengths(self._new_index, backward=True)
            return search_lengths(backward, self._new_index, others, self._settings, arrivals=True, cutoff=self._cutoff)
        unit = unit_for(self.graph.n)
        with host_threads(self._settings) as thread_pool:
            backward_arcs = reversed_arcs(self.graph)
            return search(backward_arcs, others, unit, self._settings, thread_pool, arrivals=True, cutoff=self._cutoff)

    def components(self, connection: Literal["weak", "strong"]) -> I64Array:
        """Return the number of each vertex's component."""
        if not self.graph.directed:
            return self.forest.tree.astype(np.int64)
        import scipy.sparse.csgraph  # it takes longer to load than most calls to run

        begin, _, targets = self.graph.forward
        n = self.graph.n
        offsets = np.append(begin.view(np.int64), len(targets))
        matrix = scipy.sparse.csr_array((np.ones(len(targets)), targets, offsets), (n, n))
        return scipy.sparse.csgraph.connected_components(matrix, connection=connection)[1].astype(np.int64)

    @functools.cached_property
    def forest(self) -> order.Order:
        """A BFS forest, which shows the components and the depth of the graph."""
        return order.forest(self.graph)
