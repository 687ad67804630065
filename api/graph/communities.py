"""Communities by label propagation (Raghavan, Albert and Kumara, Physical Review E 2007), as vertex programs.

A vertex takes the label that weighs most among its neighbours, and keeps its own unless another weighs more. So each
change raises the total weight of the edges within communities, and the run ends. Where degrees are low, as on roads,
it would end among tiny communities, whose borders are all ties. So in the first few passes, a vertex also gives up its
label for one that weighs the same and comes earlier in a random order of all labels.

The paper starts from distinct labels, and goes in random order. In vertex order, one label would then flood a graph
that was numbered by a crawl. So each vertex starts from its best-connected neighbour, which no order changes.
"""

from typing import Any

import numpy as np

from coresift import dispatch
from coresift.data.arrays import choice, seed_of
from coresift.data.graph_arguments import Weight
from coresift.dispatch.settings import positive_integer
from coresift.graph.messages import SPARE_ROUNDS
from coresift.graph.sweep.passes import METHODS, HostGraph, sweeper_of
from coresift.kernels.draws import random_bits, stream_of
from coresift.kernels.edges.host.communities import TIE_PASSES, propagate
from coresift.kernels.edges.host.groups import numbered_in_order
from coresift.kernels.sparse import COO, sorts
from coresift.kernels.types import I64Array

VERTEX_BYTES = 32  # of memory for each vertex, beside a sweep's own
ROW_BYTES = 8  # for each edge in the kernel's rows

VOTES = np.dtype([("label", np.int64), ("weight", np.float64)])
"""An entry of a hash table. It holds the label plus 1, so that zeros are empty."""
SCATTER = 0x9E3779B1  # an odd number near 2³² over the golden ratio: it spreads near labels over a table


def start_from_hub(v: Any, degrees: Any, stream: np.uint64) -> None:
    """Take the number of the neighbour with the heaviest edge. The higher degree breaks ties, and then a draw."""
    best = (0.0, np.iinfo(np.int64).max, np.uint64(0))  # it beats any edge of weight 0
    for edge in v.edges:
        if edge.neighbor != v.index and (edge.weight, degrees[edge.neighbor]) >= best[:2]:
            rank = (edge.weight, degrees[edge.neighbor], random_bits(stream, edge.neighbor))
            if rank > best:
                v.value, best = edge.neighbor, rank


def adopt_heaviest_label(v: Any, stream: np.uint64) -> None:
    """Ties with its own label go by a draw for each label. The other draws also depend on the vertex."""
    own, own_weight, other_weight, n_others = v.value, 0.0, 0.0, 0
    for edge in v.edges:  # without a branch, which no processor could predict
        is_other = edge.neighbor_value != own
        own_weight += edge.weight * ((edge.neighbor != v.index) & ~is_other)
        other_weight += edge.weight * is_other
        n_others += is_other
    if other_weight < own_weight or not other_weight:  # as it is for most vertices, after the first pass
        return

    size = 2 * n_others
    table = np.zeros(size, VOTES)
    draws = random_bits(stream, v.index)
    best, best_weight = own, own_weight
    best_draw = random_bits(stream, own) if v.pass_number < TIE_PASSES else ~np.uint64(0)
    for edge in v.edges:
        label = edge.neighbor_value
        if label == own:
            continue
        slot = (label * SCATTER & 0xFFFFFFFF) * size >> 32
        while table[slot].label not in (0, label + 1):
            slot = slot + 1 if slot + 1 < size else 0
        votes = table[slot]
        votes.label = label + 1
        votes.weight += edge.weight
        if votes.weight >= best_weight:
            draw = random_bits(draws if votes.weight > own_weight else stream, label)
            if votes.weight > best_weight or draw > best_draw:
                best, best_weight, best_draw = label, votes.weight, draw

    if best != own:
        v.value = best
        if v.pass_number + 1 < TIE_PASSES and best_weight > own_weight:  # its new label may be in a tie
            v.schedule()
        for edge in v.edges:
            if edge.neighbor_value != best:
                edge.schedule()


def label_propagation(
    g: Any, *, weight: Weight = "auto", max_passes: int | None = None, random_state: Any = 0, method: str = "auto"
) -> I64Array:
    """Return the number of each vertex's community. No other community has more weight among a vertex's edges.

    Communities are numbered from 0, in the order of their first vertices in ``g.labels``. Directions are ignored, a
    loop casts no vote, and repeated edges add up.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    weight : "auto", None, True or str, default "auto"
        As in `pagerank`. Weights must not be negative.
    max_passes : int, optional
        Stop after so many passes, even if labels still change.
    random_state : int, Generator or None, default 0
        Breaks ties between labels.
    method : {"auto", "sweep"}, default "auto"
        ``"auto"`` has a faster kernel for graphs without weights that fit in memory. It gives the programs' result.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.label_propagation(cs.Graph.from_edges([0, 1, 2, 3, 4, 5, 2], [1, 2, 0, 4, 5, 3, 3], [2, 2, 2, 2, 2, 2, 1]))
    array([0, 0, 0, 1, 1, 1])
    """
    choice(method, "method", METHODS)
    stream = stream_of(seed_of(random_state))
    graph = HostGraph(g, VERTEX_BYTES, weight)
    graph.check_strengths()
    limit = 2 * graph.n + SPARE_ROUNDS if max_passes is None else positive_integer(max_passes, "max_passes")
    if method == "auto" and not graph.weighted and (edges := graph.held(ROW_BYTES)) is not None:
        with dispatch.host_threads(graph.settings) as thread_pool:
            rows = sorts.from_coo([[COO(*edges)]], 0, graph.n, symmetric=True)
            return numbered_in_order(propagate(rows, stream, limit, thread_pool))
    labels = np.arange(graph.n, dtype=np.uint32)
    with sweeper_of(graph, directed=False) as sweeper:
        sweeper.run(start_from_hub, labels, args=(graph.degrees(), stream))
        sweeper.run(adopt_heaviest_label, labels, args=(stream,), max_passes=limit)
    return numbered_in_order(labels)
