"""A Graph's distances in one direction, in hops or by its lengths, and the sums over them."""

import functools
import math
import weakref
from typing import Any, Literal

import numpy as np

from coresift.data.graph import BYTES_PER_VERTEX, Graph
from coresift.dispatch import host_threads
from coresift.dispatch.settings import Settings
from coresift.graph.compress import Solve, may_split, merge_twins, split_blocks
from coresift.graph.search import Sums, TooLongError, measure, pass_seconds, search
from coresift.kernels.bfs import BATCH, Adjacency, Weighted
from coresift.kernels.bfs.host import order, rows
from coresift.kernels.sparse import MutableCSR
from coresift.kernels.types import I64Array, Vertices

Direction = Literal["in", "out"]

COMPRESSION_PAYS_SOURCES = 8 * BATCH  # compressing costs about as much as four batches, and often halves the rest
THIN_DEGREE = 3  # a tree's mean degree is just under 2, and that of roads about 2.5
THIN_PAYS_SOURCES = 64  # in a thin graph, scattered sources share no work, and each costs a tenth of compressing
# What one compressed or renumbered copy of the graph takes, with the arrays that lead back from it.
COPY_BYTES_PER_EDGE, COPY_BYTES_PER_VERTEX = 8, 70
LENGTH_COPIES = 8  # as many as sorting the arcs with their lengths takes
SHORTEST, LONGEST = 1e-100, 1e100  # of a length that is not 0, so that no sum of distances or their inverses overflows

_adjacencies: "weakref.WeakKeyDictionary[Graph, Adjacency]" = weakref.WeakKeyDictionary()


def unit_for(n: int) -> int:
    """Return 1 in the fixed point of harmonic sums: the finest in which n - 1 ones fit 63 bits."""
    return 1 << (63 - max(n, 1).bit_length())


def is_inward(direction: Any) -> bool:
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
    most_seconds: float = math.inf,
) -> I64Array:
    """Return the sums of distinct `sources`. Without `harmonic`, the last row may be missing.

    If what is left after compression would take one core over `most_seconds`, raise `TooLongError`.
    """
    unit = unit_for(graph.n)
    pays = len(sources) > (THIN_PAYS_SOURCES if is_thin(graph) else COMPRESSION_PAYS_SOURCES)
    with host_threads(settings) as thread_pool:
        solve: Solve = functools.partial(
            search, unit=unit, settings=settings, thread_pool=thread_pool, most_seconds=most_seconds
        )
        if not graph.directed and (pays if compress is None else compress):
            solve = functools.partial(merge_twins, solve=solve, unit=unit, thread_pool=thread_pool)
            if not harmonic and (compress or may_split(graph)):
                solve = functools.partial(split_blocks, solve=solve, thread_pool=thread_pool)
        return solve(graph, sources)


def _check_lengths(g: Graph) -> None:
    assert g._weights is not None
    if (unfit := (g._weights != 0) & ((g._weights < SHORTEST) | (g._weights > LONGEST))).any():
        edge = int(np.argmax(unfit))
        u, v = g.labels[[g._source[edge], g._target[edge]]].tolist()
        rule = "not be negative" if g._weights[edge] < 0 else f"be 0, or between {SHORTEST:g} and {LONGEST:g}"
        raise ValueError(f"g has the length {g._weights[edge]:g} from {u!r} to {v!r}; a length must {rule}")


class Distances:
    """A vertex's sums are over what it reaches by the forward arcs of `graph`. Lengths that are all 1 are hops."""

    def __init__(self, g: Graph, direction: Any, settings: Settings, copies: int = 4) -> None:
        self._g, self._inward, self._settings = g, is_inward(direction), settings
        weights = g._weights
        self.has_lengths = weights is not None and not weights.min(initial=1) == weights.max(initial=1) == 1
        each = COPY_BYTES_PER_EDGE * g.n_edges + COPY_BYTES_PER_VERTEX * g.n_vertices
        settings.require(
            (LENGTH_COPIES if self.has_lengths else copies) * each + BYTES_PER_VERTEX * g.n_vertices, f"preparing {g}"
        )
        if self.has_lengths:
            _check_lengths(g)
        if g not in _adjacencies:
            with host_threads(settings) as thread_pool:
                _adjacencies[g] = rows.from_edges(g.n_vertices, g._source, g._target, g.directed, thread_pool)
        self.graph = reversed_arcs(_adjacencies[g]) if self._inward else _adjacencies[g]

    def with_lengths(self, place: Vertices, backward: bool = False) -> Weighted:
        """Return the arcs with vertex v as ``place[v]``."""
        g, lengths = self._g, self._g._weights
        assert lengths is not None
        tails, heads = (place[g._source], place[g._target])[:: -1 if self._inward != backward else 1]
        if not g.directed:
            tails, heads, lengths = np.append(tails, heads), np.append(heads, tails), np.append(lengths, lengths)
        turn, offsets = (
            np.argsort(tails),
            np.append(0, np.cumsum(np.bincount(tails, minlength=len(place)))).view(np.uint64),
        )
        return Weighted(MutableCSR(offsets[:-1], offsets[1:], heads[turn]), lengths[turn])

    @functools.cached_property
    def _near(self) -> Vertices:
        return rows.inverse(order.locality_order(self.graph).vertices)

    @functools.cached_property
    def _weighted(self) -> Weighted:
        return self.with_lengths(self._near)

    def sums(self, sources: Vertices, harmonic: bool = False, compress: bool | None = None) -> Sums:
        if self.has_lengths:
            return measure(self._weighted, self._near, sources, self._settings)
        return hop_sums(self.graph, sources, self._settings, harmonic, compress)

    def all_sums(self, most_passes: float) -> Sums | float:
        """Return the sums of all vertices in hops, if each thread needs at most so many passes over the graph for them.

        Otherwise, return the passes that it would need.
        """
        a_pass = pass_seconds(self.graph) * self._settings.thread_count
        try:
            everyone = np.arange(self.graph.n, dtype=np.uint32)
            return hop_sums(self.graph, everyone, self._settings, False, most_seconds=most_passes * a_pass)
        except TooLongError as error:
            return error.seconds / a_pass

    def sums_over(self, others: Vertices) -> Sums:
        """Return each vertex's sums over some distinct others alone, by searching back from those."""
        if self.has_lengths:
            return measure(self.with_lengths(self._near, backward=True), self._near, others, self._settings, True)
        with host_threads(self._settings) as thread_pool:
            return search(reversed_arcs(self.graph), others, unit_for(self.graph.n), self._settings, thread_pool, True)

    def components(self, connection: Literal["weak", "strong"]) -> I64Array:
        """Return the number of each vertex's component."""
        if not self.graph.directed:
            return self.forest.tree.astype(np.int64)
        import scipy.sparse.csgraph  # it takes longer to load than most calls to run

        (begin, _, targets), n = self.graph.forward, self.graph.n
        offsets = np.append(begin.view(np.int64), len(targets))
        matrix = scipy.sparse.csr_array((np.ones(len(targets)), targets, offsets), (n, n))
        return scipy.sparse.csgraph.connected_components(matrix, connection=connection)[1].astype(np.int64)

    @functools.cached_property
    def forest(self) -> order.Order:
        return order.forest(self.graph)
