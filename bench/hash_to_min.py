"""Hash-to-Min (Rastogi et al., ICDE 2013) on coresift's dispatcher: the baseline for the components' other methods.

Each vertex has a cluster, at first itself and its neighbours. In a round it sends the cluster to its least member, and
that member to all the others. A cluster's entries are 64-bit keys, so a step is one of NumPy's vectorised sorts.
Repeats are dropped before they are sent, nothing is spilled or checkpointed, and a round takes one exchange.
"""

import numpy as np

from coresift import dispatch
from coresift.dispatch.settings import current
from coresift.graph.components.buckets import cut_at, even_bounds
from coresift.graph.components.forests import contract
from coresift.graph.passes import EdgeSource
from coresift.kernels.edges.host.links import HALF, ends_of
from coresift.kernels.jit import kernel


def _keys(vertices, members):
    return vertices.astype(np.uint64) << HALF | members


@kernel
def _drop_repeats(keys):
    size = min(len(keys), 1)
    for i in range(1, len(keys)):
        keys[size] = keys[i]
        size += keys[i] != keys[size - 1]
    return size


def _distinct(keys):
    keys.sort()
    return keys[: _drop_repeats(keys)]


@kernel
def _emit(clusters, out):
    size, vertex, least = 0, np.uint64(2**32), np.uint64(0)
    for key in clusters:
        member = np.uint64(np.uint32(key))
        if key >> HALF != vertex:
            vertex, least = key >> HALF, member
        out[size], out[size + 1] = least << HALF | member, member << HALF | least
        size += 1 + (member != least)
    return size


def _rank(edges, executor, comm, contracting):
    bounds = even_bounds(edges.n, comm.size)
    own = np.arange(*bounds[comm.rank : comm.rank + 2], dtype=np.uint32)
    tails, heads, _ = edges.stored
    if contracting:
        tails, heads = ends_of(contract(tails, heads, executor))
    messages = np.concatenate([_keys(tails, heads), _keys(heads, tails), _keys(own, own)])
    clusters, has_changed, rounds = None, True, 0
    while True:
        pieces = cut_at(_distinct(messages), bounds.astype(np.uint64) << HALF)
        changes, arrived = zip(*comm.all_to_all([(has_changed, piece) for piece in pieces]), strict=True)
        if not any(changes):
            return clusters[clusters.searchsorted(own.astype(np.uint64) << HALF)].astype(np.uint32), rounds - 1
        new = _distinct(np.concatenate(arrived))
        del messages, pieces, arrived
        clusters, has_changed, rounds = new, not np.array_equal(new, clusters), rounds + 1
        messages = np.empty(2 * len(clusters), np.uint64)
        messages = messages[: _emit(clusters, messages)]


def components(g, parts, contracting=False):
    """Return the labels of `connected_components`, and the rounds. It may start by `contracting` as the stars do."""
    graph = EdgeSource(g, settings := current(), 12)
    with dispatch.executor(settings, 0, 0) as executor:
        found = executor.group(_rank, graph.ranges(executor, parts), contracting=contracting).collect()
    roots = np.concatenate([own for own, _ in found])
    return (np.cumsum(roots == np.arange(len(roots))) - 1)[roots], found[0][1]
