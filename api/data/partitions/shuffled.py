"""How workers make a graph's partitions, or copies of it, from *ranges*: consecutive edges, one range for each rank.

The ranks count the degrees together, and send each other the edges. Edges keep their order throughout, so every result
has the bits that it has in one process.
"""

import numpy as np

from coresift.data.partitions.edges import Direction, MemoryEdges
from coresift.data.partitions.parts import NO_STRENGTHS, GraphCopy, GraphPartition, cut_intervals
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.edges.host.arcs import weight_range


def _weight_range(own: MemoryEdges, comm: Communicator) -> tuple[float, float]:
    return weight_range(np.ravel(comm.all_gather(own.weight_range))) if own.weighted else own.weight_range


def shuffle_edges(
    own: MemoryEdges,
    _: SerialExecutor,
    comm: Communicator,
    direction: Direction,
    n_concurrent: int,
    with_strengths: bool,
) -> GraphPartition:
    """Trade a range for a partition."""
    degrees = own.count_degrees()
    counts = comm.all_reduce(own.arc_counts(degrees, direction))
    bounds = cut_intervals(counts, comm.size)
    vertices = slice(*bounds[comm.rank : comm.rank + 2])

    # A sum of weights depends on their order, so it needs all the edges out of a vertex. A sum of ones does not.
    adds_weights = with_strengths and own.weighted and comm.size > 1
    edges = own
    if comm.size > 1:
        edges = MemoryEdges.joined(comm.all_to_all(own.split(bounds, "both" if adds_weights else direction)))
    strengths = NO_STRENGTHS
    if with_strengths:
        strengths = edges.count_degrees().strengths if adds_weights else comm.all_reduce(degrees.strengths)

    own_counts, own_strengths = counts[vertices].copy(), strengths[vertices].copy()
    extremes = _weight_range(own, comm)
    return GraphPartition(comm.rank, bounds, edges, direction, own_counts, own_strengths, extremes, n_concurrent)


def share_edges(own: MemoryEdges, _: SerialExecutor, comm: Communicator, direction: Direction) -> GraphCopy:
    """Trade a range for the whole graph."""
    counts = comm.all_reduce(own.arc_counts(own.count_degrees(), direction))
    edges = MemoryEdges.joined(comm.all_gather(own))
    return GraphCopy(comm.rank, comm.size, edges, counts, _weight_range(own, comm))
