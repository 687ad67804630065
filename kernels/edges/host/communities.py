"""Label propagation without weights. After each pass, the labels are those of the programs in `graph.communities`.

Votes are whole numbers here, so rows need no order. And a vertex is looked at again only once its *lead* is gone: a
lower bound on the votes for its own label less those for any other, which its neighbours lower as they change.
"""

import numpy as np

from coresift.kernels.draws import random_bits
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import I64Array, Vertices

ARCS_PER_TICK = 2**22
UNKNOWN_LEAD = -(2**62)
TIE_PASSES = 4  # more gain little on roads, and let one label flood a long chain


def propagate(rows: CSR, stream: np.uint64, max_passes: int, thread_pool: ThreadPool) -> Vertices:
    """Return the labels of a graph whose rows have each edge at both of its ends."""
    degrees = rows.counts
    blocks = cut_blocks(degrees, ARCS_PER_TICK)
    labels, seen = np.empty(rows.n, np.uint32), np.empty(rows.n + 1, np.uint32)
    thread_pool.spread(lambda i: _start(rows, degrees, stream, *blocks[i], labels), len(blocks))
    leads, votes = np.full(rows.n, UNKNOWN_LEAD), np.zeros(rows.n, np.int64)
    for number in range(max_passes):
        n_changed = 0
        for first, last in blocks:
            n_changed += _vote(rows, stream, number < TIE_PASSES, first, last, labels, leads, votes, seen)
            thread_pool.tick(0)
        if not n_changed:
            break
    return labels


@kernel
def _start(rows: CSR, degrees: I64Array, stream: np.uint64, first: int, last: int, labels: Vertices) -> None:
    for v in range(first, last):
        neighbors = rows.columns[rows.offsets[v] : rows.offsets[v + 1]]
        highest = 0
        for u in neighbors:
            highest = max(highest, degrees[u] * (u != v))
        labels[v], best_draw = v, np.uint64(0)
        for u in neighbors:
            if degrees[u] == highest and u != v and random_bits(stream, u) >= best_draw:
                labels[v], best_draw = u, random_bits(stream, u)


@kernel
def _vote(
    rows: CSR,
    stream: np.uint64,
    yields_ties: bool,
    first: int,
    last: int,
    labels: Vertices,
    leads: I64Array,
    votes: I64Array,
    seen: Vertices,
) -> int:
    """Update the vertices from `first` up to `last`, and return how many changed. `votes` is 0 before and after."""
    n_changed = 0
    for v in range(np.uint64(first), np.uint64(last)):
        if leads[v] >= yields_ties:
            continue
        own, neighbors = labels[v], rows.columns[rows.offsets[v] : rows.offsets[v + np.uint64(1)]]
        own_votes, n_seen, most = 0, np.uint64(0), 0
        for u in neighbors:
            label = seen[n_seen] = labels[u]
            own_votes += (label == own) & (u != v)
            count = votes[label] + (label != own)
            votes[label] = count
            n_seen += np.uint64(count == 1)
            most = max(most, count)

        best, second, n_heaviest = own, own_votes, 0
        draws = random_bits(stream, v) if most > own_votes else stream
        best_draw = np.uint64(0) if most > own_votes else random_bits(stream, own)
        for label in seen[:n_seen]:
            if votes[label] < most:
                second = max(second, votes[label])
            elif most + yields_ties > own_votes:
                n_heaviest += 1
                if random_bits(draws, label) >= best_draw:
                    best, best_draw = label, random_bits(draws, label)
            votes[label] = 0
        if best == own:
            leads[v] = own_votes - most
            continue

        labels[v] = best
        for u in neighbors:
            leads[u] += 1 if labels[u] == best else -1 - (labels[u] == own)
        leads[v] = most - second if n_heaviest == 1 else 0
        n_changed += 1
    return n_changed
