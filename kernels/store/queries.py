"""Neighbours, friends of friends and shortest paths, straight from the runs of a store.

All take the runs' `table`, and `work`: `WORK_ROWS` buffers, each as long as the entries of a vertex can be. Arrays with
a number for each vertex are 0 between queries, and a query clears only what it has touched.
"""

import numpy as np

from coresift.kernels.jit import inner, kernel, step
from coresift.kernels.store import BOTH, IN, NEIGHBORS, OUT, TAGS
from coresift.kernels.store.rows import (
    MERGE_BUFFERS,
    NEIGHBOR_SHIFT,
    TAG_MASK,
    is_edge_of,
    merged_keys,
    signed,
    span_of,
    u32_at,
)
from coresift.kernels.types import I64Array, U32Array

UNION = MERGE_BUFFERS + 2  # the buffers before it hold a row of each side
WORK_ROWS = UNION + 1
MAX_COUNT = 2**31 - 1
EXCLUDED = 2**31  # added to the count of a vertex that is not to be listed

HEAD, TAIL, LEVEL_END = range(3)  # of a queue: the columns of a search's state
NO_PATH, UNFINISHED = 0, -1
ARCS_AT_ONCE = 2**24  # so that a search comes back for Ctrl-C


@step
def _address_of(work: I64Array, row: int) -> int:
    return int(signed(work.ctypes.data) + row * work.strides[0])


@inner
def _row(table: I64Array, side: int, vertex: int, edge_type: int, work: I64Array) -> tuple[int, int]:
    """Return the address and the number of a vertex's distinct neighbours on one side, which ascend."""
    sides = table[side]
    address, size, is_plain = 0, 0, edge_type <= 0
    for run in range(len(sides)):
        begin, end = span_of(sides, run, vertex)
        if begin < end:
            is_plain &= not size and not sides[run, TAGS]
            address, size = sides[run, NEIGHBORS] + 4 * begin, end - begin
    if is_plain or not size:  # a row that one run has as it should be is not copied
        return address, size
    held, count = merged_keys(sides, vertex, vertex + 1, work)
    address = _address_of(work, MERGE_BUFFERS + side)
    out, size, previous = u32_at(address), 0, -1
    for key in work[held, :count]:
        neighbor = key >> NEIGHBOR_SHIFT
        if is_edge_of(key & TAG_MASK, edge_type) and neighbor != previous:
            out[size] = previous = neighbor
            size += 1
    return address, size


@inner
def _neighbors(table: I64Array, direction: int, vertex: int, edge_type: int, work: I64Array) -> tuple[int, int]:
    """As `_row`, for `BOTH` too. The next call may overwrite the result."""
    if direction != BOTH:
        return _row(table, direction, vertex, edge_type, work)
    out_address, n_out = _row(table, signed(OUT), vertex, edge_type, work)
    in_address, n_in = _row(table, signed(IN), vertex, edge_type, work)
    targets, sources, union = u32_at(out_address), u32_at(in_address), u32_at(_address_of(work, UNION))
    i = j = size = 0
    while i < n_out or j < n_in:
        target = signed(targets[i]) if i < n_out else EXCLUDED
        source = signed(sources[j]) if j < n_in else EXCLUDED
        union[size] = min(target, source)
        i += target <= source
        j += source <= target
        size += 1
    return _address_of(work, UNION), size


@kernel
def neighbors(table: I64Array, work: I64Array, direction: int, vertex: int, edge_type: int, out: I64Array) -> int:
    """Write a vertex's distinct neighbours, ascending, and return their number."""
    address, size = _neighbors(table, direction, vertex, edge_type, work)
    for i in range(size):
        out[i] = u32_at(address)[i]
    return size


@kernel
def two_hop(
    table: I64Array,
    work: I64Array,
    direction: int,
    vertex: int,
    edge_type: int,
    keep_friends: bool,
    marks: U32Array,
    out: I64Array,
) -> int:
    """Find the neighbours of a vertex's neighbours, its *friends*, and return their number. `out` has a spare entry.

    Each is written as `MAX_COUNT` less the friends that lead to it, times 2³², plus its index. So a sort ranks them.
    """
    counts, friends = marks[0], marks[2]
    address, n_friends = _neighbors(table, direction, vertex, edge_type, work)
    for i in range(n_friends):
        friends[i] = u32_at(address)[i]
        counts[friends[i]] = 0 if keep_friends else EXCLUDED
    counts[vertex] = EXCLUDED
    size = np.uint64(0)
    for friend in friends[:n_friends]:
        address, degree = _neighbors(table, direction, signed(friend), edge_type, work)
        for i in range(degree):
            reached = u32_at(address)[i]
            out[size] = reached
            size += np.uint64(counts[reached] == 0)
            counts[reached] += 1
    for i in range(signed(size)):
        reached = np.uint64(out[i])
        out[i] |= (MAX_COUNT - signed(counts[reached])) << 32
        counts[reached] = 0
    for friend in friends[:n_friends]:
        counts[friend] = 0
    counts[vertex] = 0
    return int(size)


@kernel
def split_ranked(ranked: I64Array, counts: I64Array) -> None:
    """Turn what `two_hop` wrote into vertices, and write their counts."""
    for i in range(len(ranked)):
        counts[i] = MAX_COUNT - (ranked[i] >> 32)
        ranked[i] &= MAX_COUNT


@step
def _write_path(parents: U32Array, meeting: int, out: I64Array) -> int:
    """Write the path through a vertex that both searches have reached, and return its number of vertices."""
    size = 1
    out[0] = meeting
    for end in range(2):
        vertex = meeting
        while parents[end, vertex] != vertex + 1:
            vertex = signed(parents[end, vertex]) - 1
            out[size] = vertex
            size += 1
        for i in range(size // 2 if end == 0 else 0):
            out[i], out[size - 1 - i] = out[size - 1 - i], out[i]
    return size


@step
def _advance(
    table: I64Array, work: I64Array, direction: int, edge_type: int, marks: U32Array, state: I64Array, out: I64Array
) -> int:
    """Expand whole levels, always of the search with the shorter frontier, until the two meet or one ends."""
    parents, queues = marks[:2], marks[2:]
    n_arcs = 0
    while n_arcs < ARCS_AT_ONCE:
        end = 0 if state[0, HEAD] < state[0, LEVEL_END] else 1
        if state[end, HEAD] == state[end, LEVEL_END]:
            end = 0 if state[0, TAIL] - state[0, HEAD] <= state[1, TAIL] - state[1, HEAD] else 1
            if state[end, HEAD] == state[end, TAIL]:
                return NO_PATH
            state[end, LEVEL_END] = state[end, TAIL]
        vertex = signed(queues[end, state[end, HEAD]])
        state[end, HEAD] += 1
        address, degree = _neighbors(table, BOTH if direction == BOTH else direction ^ end, vertex, edge_type, work)
        n_arcs += degree + 1
        for i in range(degree):
            reached = u32_at(address)[i]
            if not parents[end, reached]:
                parents[end, reached] = vertex + 1
                queues[end, state[end, TAIL]] = reached
                state[end, TAIL] += 1
                if parents[1 - end, reached]:
                    return _write_path(parents, signed(reached), out)
    return UNFINISHED


@kernel
def shortest_path(
    table: I64Array,
    work: I64Array,
    direction: int,
    source: int,
    target: int,
    edge_type: int,
    marks: U32Array,
    state: I64Array,
    out: I64Array,
) -> int:
    """Search from two different vertices at once. Return the number of the path's vertices, or `NO_PATH`.

    After `UNFINISHED`, call again. The first two rows of `marks` hold each search's parents plus 1, and the other two
    its queue. `state` is 0 between searches.
    """
    if not state[0, TAIL]:
        for end, vertex in enumerate((source, target)):
            marks[end, vertex], marks[2 + end, 0], state[end, TAIL] = vertex + 1, vertex, 1
    size = _advance(table, work, direction, edge_type, marks, state, out)
    if size != UNFINISHED:
        for end in range(2):
            for visited in marks[2 + end, : state[end, TAIL]]:
                marks[end, visited] = 0
            state[end, HEAD] = state[end, TAIL] = state[end, LEVEL_END] = 0
    return size
