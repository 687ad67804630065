"""The CUDA backend of the passes over edges. `flows` has the kernels that read arcs, and `lists` those for rows."""

from coresift.kernels.edges.cuda import flows, lists
from coresift.kernels.edges.cuda.flows import PageRankState as pagerank_state
from coresift.kernels.edges.cuda.flows import component_roots, reduce_segments, sorted_graph
from coresift.kernels.edges.cuda.lists import Matcher as matcher
from coresift.kernels.edges.cuda.lists import TriangleCounter as triangle_counter
from coresift.kernels.edges.cuda.lists import advance_walks
from coresift.kernels.program import Program

__all__ = [
    "advance_walks",
    "component_roots",
    "matcher",
    "pagerank_state",
    "reduce_segments",
    "sorted_graph",
    "triangle_counter",
]

COLUMN_BYTES = 2**25  # each operation on a column is a launch, so columns must be long


def programs() -> list[Program]:
    return [flows.PROGRAM, lists.PROGRAM]
