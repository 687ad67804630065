"""Counts, unpacks, filters and sorts runs of arcs, on the host."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.jit import kernel, step
from coresift.kernels.sparse import COO, CSR, CSRBlock, sorts
from coresift.kernels.types import F64Array, I64Array, Vertices

LOW_BITS = 16
"""A shard's sources are sorted, so it stores only this many low bits of each, and where the high bits change."""

HIDDEN = 2**32 - 1
"""The new number of a vertex that a subgraph leaves out."""
MIN_FILL = 7 / 8
"""Arcs that fill more than this share of their buffer are not worth a copy that would free the rest."""


class Degrees(NamedTuple):
    """The degrees of each vertex. Shards store them under these names."""

    out: I64Array
    """The stored edges of which it is the source."""
    into: I64Array
    """The stored edges of which it is the target."""
    strengths: F64Array
    """The total weight of the arcs out of it. An undirected edge leads out of both ends."""


def empty(size: int, weighted: bool) -> Arcs:
    """Allocate a buffer for `size` arcs."""
    return Arcs(np.empty(size, np.uint32), np.empty(size, np.uint32), np.empty(size) if weighted else NO_WEIGHTS)


def trim(arcs: Arcs, size: int) -> Arcs:
    """Return the first `size` arcs of a buffer: as a view if they nearly fill it, and otherwise as a copy."""
    filled = arcs.run(0, size)
    return filled if size > MIN_FILL * arcs.size else filled.mapped(np.copy)


def zero_degrees(n: int) -> Degrees:
    return Degrees(np.zeros(n, np.int64), np.zeros(n, np.int64), np.zeros(n))


def weight_range(weights: F64Array) -> tuple[float, float]:
    """Return the least and the greatest weight, leaving out 0 and counting 1 in."""
    lowest = weights.min(initial=1) or weights.min(initial=1, where=weights != 0)  # a mask is far slower
    return float(lowest), float(weights.max(initial=1))


@kernel
def add_degrees(edges: Arcs, directed: bool, degrees: Degrees) -> None:
    """Add a run of edges to `degrees`. Weights add in the order of the edges, and an undirected loop leads out once."""
    for edge in range(len(edges.tails)):
        u, v = edges.tails[edge], edges.heads[edge]
        weight = edges.weights[edge] if len(edges.weights) else 1.0
        degrees.out[u] += 1
        degrees.into[v] += 1
        degrees.strengths[u] += weight
        if not directed and u != v:
            degrees.strengths[v] += weight


@kernel
def unpack(starts: I64Array, lows: NDArray[np.uint16], out: Vertices) -> None:
    """Restore sorted vertices from their `LOW_BITS`. Those from ``starts[h]`` on have the high bits h."""
    for high in range(len(starts) - 1):
        first, last = starts[high], starts[high + 1]
        packed, restored = lows[first:last], out[first:last]
        base = np.uint32(high << LOW_BITS)
        for edge in range(len(packed)):
            restored[edge] = base | packed[edge]


@kernel
def filter_by_head(arcs: Arcs, first: int, last: int, keep_loops: bool, out: Arcs) -> int:
    """Copy the arcs whose heads are from `first` up to `last`, and return their number. `out` may be `arcs`."""
    size = np.uint64(0)
    for arc in range(len(arcs.tails)):
        tail, head = arcs.tails[arc], arcs.heads[arc]
        out.tails[size], out.heads[size] = tail, head
        if len(arcs.weights):
            out.weights[size] = arcs.weights[arc]
        size += np.uint64((head >= first) & (head < last) & (keep_loops | (tail != head)))
    return int(size)


def split(arcs: Arcs, bounds: I64Array, by_tail: bool) -> list[Arcs]:
    """Return, for each interval between `bounds`, the arcs whose head it holds or, `by_tail`, either end. In order."""
    owners = np.repeat(np.arange(len(bounds) - 1, dtype=np.uint16), np.diff(bounds))
    # Counted two entries on and filled one entry on, the cursors end up as the offsets.
    offsets = np.zeros(len(bounds) + 1, np.int64)
    _count_owners(arcs, owners, by_tail, offsets[2:])
    np.cumsum(offsets, out=offsets)
    out = empty(int(offsets[-1]), len(arcs.weights) > 0)
    _deal_to_owners(arcs, owners, by_tail, offsets[1:], out)
    return [out.run(first, last) for first, last in itertools.pairwise(offsets[:-1].tolist())]


@kernel
def _count_owners(arcs: Arcs, owners: NDArray[np.uint16], by_tail: bool, counts: I64Array) -> None:
    for arc in range(len(arcs.tails)):
        owner = owners[arcs.heads[arc]]
        counts[owner] += 1
        if by_tail:
            other = owners[arcs.tails[arc]]
            counts[other] += other != owner


@step
def _append(arcs: Arcs, arc: int, owner: int, cursors: I64Array, out: Arcs) -> None:
    index = np.uint64(cursors[owner])
    cursors[owner] += 1
    out.tails[index], out.heads[index] = arcs.tails[arc], arcs.heads[arc]
    if len(out.weights):
        out.weights[index] = arcs.weights[arc]


@kernel
def _deal_to_owners(arcs: Arcs, owners: NDArray[np.uint16], by_tail: bool, cursors: I64Array, out: Arcs) -> None:
    for arc in range(len(arcs.tails)):
        owner = owners[arcs.heads[arc]]
        _append(arcs, arc, owner, cursors, out)
        if by_tail and owners[arcs.tails[arc]] != owner:
            _append(arcs, arc, owners[arcs.tails[arc]], cursors, out)


def take(arcs: Arcs, chosen: NDArray[Any]) -> Arcs:
    """Return the arcs that a mask or an array of indices chooses."""
    kept = np.flatnonzero(chosen) if chosen.dtype == np.bool_ else chosen
    return Arcs(arcs.tails[kept], arcs.heads[kept], arcs.weights[kept] if len(arcs.weights) else NO_WEIGHTS)


@kernel
def mark_visible(arcs: Arcs, new_index: Vertices, kept: NDArray[np.bool_]) -> None:
    """Clear `kept` for the arcs with a `HIDDEN` end."""
    for arc in range(len(kept)):
        kept[arc] &= max(new_index[arcs.tails[arc]], new_index[arcs.heads[arc]]) != HIDDEN


def renumbered(arcs: Arcs, kept: NDArray[np.bool_], new_index: Vertices) -> Arcs:
    """Return the arcs that are `kept`, with vertex v as ``new_index[v]``."""
    count = int(np.count_nonzero(kept))
    out = empty(count + 1, len(arcs.weights) > 0)  # the others are written too, and then overwritten
    _renumber(arcs, kept, new_index, out)
    return out.run(0, count)


@kernel
def _renumber(arcs: Arcs, kept: NDArray[np.bool_], new_index: Vertices, out: Arcs) -> None:
    size = np.uint64(0)
    for arc in range(len(kept)):
        out.tails[size], out.heads[size] = new_index[arcs.tails[arc]], new_index[arcs.heads[arc]]
        if len(arcs.weights):
            out.weights[size] = arcs.weights[arc]
        size += np.uint64(kept[arc])


def keep_downward(arcs: Arcs, degrees: Vertices) -> Arcs:
    """Return, without weights, the arcs whose tail has a higher degree than their head. Vertex numbers break ties."""
    out = empty(arcs.size, weighted=False)
    return trim(out, _keep_downward(arcs, degrees, out))


@kernel
def _keep_downward(arcs: Arcs, degrees: Vertices, out: Arcs) -> int:
    size = np.uint64(0)
    shift = np.uint64(32)
    for arc in range(len(arcs.tails)):
        tail, head = arcs.tails[arc], arcs.heads[arc]
        out.tails[size], out.heads[size] = tail, head
        size += np.uint64(np.uint64(degrees[tail]) << shift | tail > np.uint64(degrees[head]) << shift | head)
    return int(size)


@kernel
def _follows(tails: Vertices, heads: Vertices, first: int, latest: Vertices) -> bool:
    for arc in range(np.uint64(len(tails))):
        head = np.uint64(heads[arc] - first)
        if tails[arc] < latest[head]:
            return False
        latest[head] = tails[arc]
    return True


def _keeps_order(runs: list[COO], first: int, last: int) -> bool:
    """Return whether the tails of each head already ascend. If they do not, that mostly shows at once."""
    latest = np.zeros(last - first, np.uint32)
    return all(_follows(run.rows, run.columns, first, latest) for run in runs)


def chosen_rows(block: CSRBlock, sending: NDArray[np.bool_], receiving: NDArray[np.bool_]) -> CSRBlock:
    """Return those entries of rows from `sort_by_head` whose tail is `sending`, or whose head is `receiving`."""
    out = CSR(*map(np.empty_like, block.rows))
    size = _choose_entries(block.rows, sending, receiving[block.first :], out)
    return CSRBlock(block.first, CSR(out.offsets, out.columns[:size], out.values[:size]))


@kernel
def _choose_entries(rows: CSR, sending: NDArray[np.bool_], receiving: NDArray[np.bool_], out: CSR) -> int:
    size = np.uint64(0)
    out.offsets[0] = 0
    for row in range(len(rows.offsets) - 1):
        takes_all = receiving[row]
        for entry in range(np.uint64(rows.offsets[row]), np.uint64(rows.offsets[row + 1])):
            tail = out.columns[size] = rows.columns[entry]
            if len(rows.values):
                out.values[size] = rows.values[entry]
            size += np.uint64(sending[tail] | takes_all)
        out.offsets[row + 1] = size
    return int(size)


def sort_by_head(runs: Iterable[Arcs], first: int, last: int) -> CSRBlock:
    """Return a row for each head from `first` up to `last`: the tails of its arcs, ascending, with their weights.

    This is a counting sort by tail, and then a transposition. Repeats keep their order. Edges that were listed in
    order mostly need only a counting sort by head.
    """
    entries = [COO(*run) for run in runs if run.size]
    if _keeps_order(entries, first, last):
        by_head = [COO(run.columns, run.rows, run.values) for run in entries]
        entries.clear()
        return CSRBlock(first, sorts.from_coo([by_head], first, last))
    lowest = min((int(run.rows.min()) for run in entries), default=0)
    highest = max((int(run.rows.max()) for run in entries), default=0)
    by_tail = sorts.from_coo([entries], lowest, highest + 1)
    return sorts.transpose_block(CSRBlock(lowest, by_tail), first, last)
