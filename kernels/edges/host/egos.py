"""Users' private edges, and the loops that answer from those and from an index of the public graph.

A loop takes the users from `first` up to `last`, and its time follows their edges. `marks` is scratch space with an
entry for each vertex: all `UNMARKED` before and after, so that no user's edges show in another's answer.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F64Array, I64Array, Vertices

UNMARKED = 2**32 - 1

Columns = tuple[I64Array, I64Array, I64Array, I64Array]
"""The fields of `Egos`. Numba takes three times as long to accept a named tuple, which shows in a query of one user."""


class Egos(NamedTuple):
    """User i has the edges from ``offsets[i]`` up to ``offsets[i + 1]``.

    After `orient`, each leads from the user, or from the head of one that does.
    """

    users: I64Array
    offsets: I64Array
    tails: I64Array
    heads: I64Array

    def run(self, first: int, last: int) -> "Egos":
        """Return some users, without copying their edges."""
        own = slice(self.offsets[first], self.offsets[last])
        offsets = self.offsets[first : last + 1] - own.start
        return Egos(self.users[first:last], offsets, self.tails[own], self.heads[own])


@step
def _position(ascending: NDArray[np.integer], value: Integer) -> int:
    """Return the index of a value, or −1. This is a bisection without a branch."""
    first, size = 0, len(ascending)
    while size > 1:
        half = size >> 1
        first += half * (ascending[np.uint64(first + half)] <= value)
        size -= half
    return first if size and ascending[np.uint64(first)] == value else -1


@kernel
def number(labels: I64Array, ids: I64Array) -> bool:
    """Replace each id by its index among ascending labels. Return False at the first that is not there."""
    for i in range(len(ids)):
        guess = np.uint64(ids[i] - labels[0])  # right, if the labels have no gaps
        is_right = guess < np.uint64(len(labels)) and labels[guess] == ids[i]
        ids[i] = np.int64(guess) if is_right else _position(labels, ids[i])
        if ids[i] < 0:
            return False
    return True


@kernel
def orient(columns: Columns, directed: bool, marks: Vertices) -> int:
    """Turn undirected edges away from their users. Return an edge that is beyond two hops, or −1."""
    users, offsets, tails, heads = columns
    for i in range(len(users)):
        stray = -1
        for edge in range(offsets[i], offsets[i + 1]):
            if not directed and heads[edge] == users[i]:
                tails[edge], heads[edge] = heads[edge], tails[edge]
            if tails[edge] == users[i]:
                marks[heads[edge]] = 0
        for edge in range(offsets[i], offsets[i + 1]):
            if tails[edge] == users[i] or marks[tails[edge]] == 0:
                continue
            if not directed and marks[heads[edge]] == 0:
                tails[edge], heads[edge] = heads[edge], tails[edge]
            elif stray < 0:
                stray = edge
        for edge in range(offsets[i], offsets[i + 1]):
            marks[heads[edge]] = UNMARKED
        if stray >= 0:
            return stray
    return -1


@step
def _member(egos: Egos, i: int, edge: int) -> int:
    """Return the head of one of user i's edges or, for the index before its first, the user."""
    return int(egos.heads[edge] if edge >= egos.offsets[i] else egos.users[i])


@step
def _has_arc(rows: CSR, tail: int, head: int) -> bool:
    return _position(rows.columns[rows.offsets[tail] : rows.offsets[tail + 1]], head) >= 0


@kernel
def are_public(rows: CSR, tails: I64Array, heads: I64Array, out: NDArray[np.bool_]) -> None:
    """Write whether each arc is in the rows, whose columns ascend."""
    for i in range(len(out)):
        out[i] = _has_arc(rows, tails[i], heads[i])


@kernel
def list_members(
    columns: Columns, public: CSR, directed: bool, marks: Vertices, bounds: I64Array, members: I64Array, arcs: I64Array
) -> int:
    """List each user and then the other ends of its edges, as `members` between two `bounds`.

    Write the arcs between those that are no loops and not `public`, as ``tail << 32 | head``, and return their number.
    """
    egos = Egos(*columns)
    size = n_arcs = bounds[0] = 0
    for i in range(len(egos.users)):
        for edge in range(egos.offsets[i] - 1, egos.offsets[i + 1]):
            v = _member(egos, i, edge)
            if marks[v] == UNMARKED:
                marks[v], members[size] = size, v
                size += 1
        for edge in range(egos.offsets[i], egos.offsets[i + 1]):
            if egos.tails[edge] != egos.heads[edge] and not _has_arc(public, egos.tails[edge], egos.heads[edge]):
                tail, head = np.int64(marks[egos.tails[edge]]), np.int64(marks[egos.heads[edge]])
                arcs[n_arcs], arcs[n_arcs + 1] = tail << 32 | head, head << 32 | tail
                n_arcs += 1 if directed else 2
        for member in members[bounds[i] : size]:
            marks[member] = UNMARKED
        bounds[i + 1] = size
    return n_arcs


@kernel
def count_arrivals(
    starts: I64Array, tails: I64Array, heads: I64Array, rates: F64Array, n_steps: int, flows: F64Array, out: F64Array
) -> None:
    """Write how often walks from `starts` come to each vertex within some steps. `flows` is scratch, for each arc.

    An arc's rate is the share of the arrivals at its tail that go on along it.
    """
    flows[:] = 0
    for _ in range(n_steps + 1):
        out[:] = 0
        for start in starts:
            out[start] = 1
        for arc in range(len(flows)):
            out[heads[arc]] += flows[arc]
        for arc in range(len(flows)):
            flows[arc] = rates[arc] * out[tails[arc]]


@kernel
def component_reach(
    columns: Columns, first: int, last: int, components: Vertices, sizes: I64Array, marks: Vertices, out: I64Array
) -> None:
    """Write the size of the components that each user's edges join, without the user."""
    egos = Egos(*columns)
    for i in range(first, last):
        out[i] = -1
        for edge in range(egos.offsets[i] - 1, egos.offsets[i + 1]):
            component = components[_member(egos, i, edge)]
            out[i] += sizes[component] * (marks[component] == UNMARKED)
            marks[component] = 0
        for edge in range(egos.offsets[i] - 1, egos.offsets[i + 1]):
            marks[components[_member(egos, i, edge)]] = UNMARKED


@step
def _union_size(egos: Egos, i: int, components: Vertices, sketches: CSR, k: int, n: int, marks: Vertices) -> float:
    """Estimate how many of `n` vertices user i reaches, from the `k` lowest ranks that each component does.

    Below the lowest last rank of a full sketch, the sketches hold all that is reached. If none is full, that is exact.
    """
    offsets, ranks, _ = sketches
    limit, count = n, 0
    for edge in range(egos.offsets[i] - 1, egos.offsets[i + 1]):
        row = np.int64(components[_member(egos, i, edge)])
        if offsets[row + 1] - offsets[row] == k:
            limit = min(limit, ranks[offsets[row + 1] - 1])
    for mark in (0, UNMARKED):
        for edge in range(egos.offsets[i] - 1, egos.offsets[i + 1]):
            row = np.int64(components[_member(egos, i, edge)])
            for rank in ranks[offsets[row] : offsets[row + 1]]:
                if rank >= limit:
                    break
                count += mark == 0 and marks[rank] == UNMARKED
                marks[rank] = mark
    return count * n / limit if limit else 0.0


class Sketches(NamedTuple):
    """What each strong component reaches, apart for the vertices *inside* and *outside* the reach of the largest."""

    components: Vertices
    """Of each vertex."""
    reaches_all_inside: NDArray[np.bool_]
    """For each component: whether it reaches the largest. It then needs no sketch of the inside."""
    inside: CSR
    outside: CSR
    """A row for each component: the `k` lowest random ranks that it reaches, ascending. Each side counts from 0."""
    n_inside: int
    k: int


@kernel
def sketch_reach(columns: Columns, first: int, last: int, sketches: Sketches, marks: Vertices, out: I64Array) -> None:
    """Write an estimate of how many others each user reaches."""
    components, reaches_all_inside, inside, outside, n_inside, k = sketches
    egos = Egos(*columns)
    for i in range(first, last):
        has_all = False
        for edge in range(egos.offsets[i] - 1, egos.offsets[i + 1]):
            has_all |= reaches_all_inside[components[_member(egos, i, edge)]]
        total = n_inside if has_all else _union_size(egos, i, components, inside, k, n_inside, marks)
        out[i] = round(total + _union_size(egos, i, components, outside, k, len(components) - n_inside, marks)) - 1


@kernel
def distances(
    columns: Columns, first: int, last: int, bunches: CSR, targets: I64Array, marks: Vertices, out: F64Array
) -> None:
    """Write the shortest way from each user to each target, by its private edges and then through a landmark.

    `bunches` has each vertex's landmarks, with their distances. `marks` gets the user's distance to each landmark.
    """
    offsets, landmarks, lengths = bunches
    egos = Egos(*columns)
    for i in range(first, last):
        for edge in range(egos.offsets[i] - 1, egos.offsets[i + 1]):
            v = _member(egos, i, edge)
            hops = 0 if v == egos.users[i] else 1 if egos.tails[edge] == egos.users[i] else 2
            for entry in range(np.uint64(offsets[v]), np.uint64(offsets[v + 1])):
                marks[landmarks[entry]] = min(marks[landmarks[entry]], np.uint32(lengths[entry] + hops))
        for j in range(len(targets)):
            best = np.uint64(UNMARKED)
            for entry in range(np.uint64(offsets[targets[j]]), np.uint64(offsets[targets[j] + 1])):
                best = min(best, np.uint64(marks[landmarks[entry]]) + np.uint64(lengths[entry]))
            out[i, j] = best if best < UNMARKED else np.inf
        for edge in range(egos.offsets[i] - 1, egos.offsets[i + 1]):
            v = _member(egos, i, edge)
            for landmark in landmarks[offsets[v] : offsets[v + 1]]:
                marks[landmark] = UNMARKED


@kernel
def join_pivots(
    columns: Columns, first: int, last: int, ranks: Vertices, pivots: Vertices, _: Vertices, out: I64Array
) -> None:
    """Write the earliest pivot that each user has an edge to, if that comes before the user; and else the user."""
    egos = Egos(*columns)
    for i in range(first, last):
        out[i] = pivots[egos.users[i]]
        for edge in range(egos.offsets[i], egos.offsets[i + 1]):
            v = egos.heads[edge]
            if egos.tails[edge] == egos.users[i] and pivots[v] == v and ranks[v] < ranks[out[i]]:
                out[i] = v
