"""The CPU backend of the passes over edges."""

from coresift.kernels.edges.cpu.components import component_roots
from coresift.kernels.edges.cpu.matches import Matcher as matcher
from coresift.kernels.edges.cpu.ranks import PageRankState as pagerank_state
from coresift.kernels.edges.cpu.ranks import sorted_graph
from coresift.kernels.edges.cpu.segments import reduce_segments
from coresift.kernels.edges.cpu.triangles import TriangleCounter as triangle_counter
from coresift.kernels.edges.cpu.walks import advance_walks

__all__ = [
    "advance_walks",
    "component_roots",
    "matcher",
    "pagerank_state",
    "reduce_segments",
    "sorted_graph",
    "triangle_counter",
]

COLUMN_BYTES = 2**18  # a few columns then fit L2
