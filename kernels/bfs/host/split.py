"""Takes a graph apart into its blocks, and puts the blocks' sums of distances together again.

Within a block, a vertex weighs as much as all that hangs off it. Let ``inner(v)`` be its weighted farness there. What
hangs off a vertex is further from every other member by the same amount, so two members differ in farness as they do
in ``inner``; and a root's farness is the sum of ``inner`` over the tops of its component's blocks.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.bfs import REACHED, TOTAL, Adjacency
from coresift.kernels.bfs.host.blocks import Blocks
from coresift.kernels.bfs.host.rows import ARC_SECONDS, empty_rows
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import spread_range
from coresift.kernels.sparse import COO, MutableCSR
from coresift.kernels.types import F64Array, I64Array, Vertices


class Copies(NamedTuple):
    """Numbers the vertices of a graph in which the blocks lie apart. Bridges are left out.

    An articulation point gets a copy in each of its blocks. The copies of all `members` come first, and then one of the
    top of each block, in the order of `heads`. See `blocks` for these words.
    """

    members: Vertices
    heads: Vertices
    of_member: Vertices
    """For each vertex of the graph that is a member, its copy."""
    of_top: Vertices
    """For each vertex of the graph that is a head, the copy of its block's top."""


def copies_of(blocks: Blocks) -> Copies:
    members = np.flatnonzero(blocks.in_cycle).astype(np.uint32)
    heads = members[blocks.head.take(members) == members]
    of_member, of_top = np.zeros((2, len(blocks.head)), np.uint32)
    of_member[members] = np.arange(len(members), dtype=np.uint32)
    of_top[heads] = np.arange(len(members), len(members) + len(heads), dtype=np.uint32)
    return Copies(members, heads, of_member, of_top)


def block_graph(rows: MutableCSR, blocks: Blocks, copies: Copies, thread_pool: ThreadPool) -> Adjacency:
    """Return the graph of the copies, in which each block is a component."""
    members, heads = copies.members, copies.heads
    # A top has at most one arc for each member, and each of those has an arc of its own to it.
    out = empty_rows(rows, members, len(heads), len(members))
    at_top = np.empty(len(members), np.bool_)

    def copy_members(first: int, last: int) -> None:
        _copy_members(rows, blocks, copies, first, last, at_top, out)

    spread_range(thread_pool, len(members), len(out.targets) * ARC_SECONDS, copy_members)
    _copy_tops(blocks, copies, np.flatnonzero(at_top), out)
    above_heads = blocks.below[blocks.root[heads]] - blocks.below[heads]
    return Adjacency(out, out, np.concatenate([blocks.hanging.take(members), above_heads]))


@kernel
def _copy_members(
    rows: MutableCSR, blocks: Blocks, copies: Copies, first: int, last: int, at_top: NDArray[np.bool_], out: MutableCSR
) -> None:
    """Write some members' rows, with only the arcs inside their block. `at_top` marks those with an arc to its top."""
    for i in range(first, last):
        v = copies.members[i]
        size = out.begin[i]
        meets_top = False
        head = blocks.head[v]
        top, top_copy = blocks.parent[head], copies.of_top[head]
        for arc in range(rows.begin[v], rows.end[v]):
            u = rows.targets[arc]
            member_copy = copies.of_member[u]
            out.targets[size] = top_copy if u == top else member_copy
            size += np.uint64((blocks.head[u] == head) | (u == top))
            meets_top |= u == top
        out.end[i] = size
        at_top[i] = meets_top


@kernel
def _copy_tops(blocks: Blocks, copies: Copies, at_top: I64Array, out: MutableCSR) -> None:
    """Write the tops' rows, as the transpose of the members' arcs to them.

    Filtering a top's own row instead would read it once for each of its blocks.
    """
    begin, end, targets = out
    for top in range(len(copies.members), len(begin)):
        end[top] = 0
    for i in at_top:
        end[copies.of_top[blocks.head[copies.members[i]]]] += np.uint64(1)
    size = np.uint64(len(targets) - len(copies.members))
    for top in range(len(copies.members), len(begin)):
        begin[top] = size
        size += end[top]
        end[top] = begin[top]
    for i in at_top:
        top_copy = copies.of_top[blocks.head[copies.members[i]]]
        targets[end[top_copy]] = i
        end[top_copy] += np.uint64(1)


def lengths_apart(edges: COO, blocks: Blocks, copies: Copies) -> tuple[COO, F64Array]:
    """Return the edges of the `block_graph` with their lengths, and the length of the bridge above each vertex."""
    tails, heads, lengths = (column[edges.rows != edges.columns] for column in edges)
    tail_is_top = blocks.parent[blocks.head[heads]] == tails
    member, other = np.where(tail_is_top, heads, tails), np.where(tail_is_top, tails, heads)
    in_cycle = blocks.in_cycle[member]
    bridges = np.full(len(blocks.head), np.inf)
    np.minimum.at(bridges, member[~in_cycle], lengths[~in_cycle])
    member, other = member[in_cycle], other[in_cycle]
    head = blocks.head[member]
    other_copy = np.where(other == blocks.parent[head], copies.of_top[head], copies.of_member[other])
    return COO(copies.of_member[member], other_copy, lengths[in_cycle]), bridges


def needed_copies(blocks: Blocks, copies: Copies, sources: Vertices) -> Vertices:
    """Return, ascending, the copies whose ``inner`` the farness of distinct `sources` depends on."""
    needed = np.ones(len(copies.members) + len(copies.heads), np.bool_)
    if len(sources) < len(blocks.head):
        marked = np.zeros(len(blocks.head), np.bool_)
        marked[sources] = True
        _mark_up(blocks, marked)
        needed[: len(copies.members)] = marked[copies.members]
    return np.flatnonzero(needed).astype(np.uint32)


@kernel
def _mark_up(blocks: Blocks, marked: NDArray[np.bool_]) -> None:
    """Mark the top of each marked vertex's block, and so on up to the root."""
    for v in blocks.preorder[::-1]:
        marked[blocks.parent[blocks.head[v]]] |= marked[v]


def join_sums(
    graph: Adjacency,
    blocks: Blocks,
    copies: Copies,
    inner: NDArray[Any],
    sources: Vertices,
    bridges: F64Array | None = None,
) -> NDArray[Any]:
    """Return the rows `REACHED` and `TOTAL` of `sources`, given ``inner`` of each needed copy.

    Where edges have lengths, `bridges` has those from `lengths_apart`.
    """
    sums = np.empty((2, len(sources)), inner.dtype)
    of_root, beyond_root = np.zeros((2, graph.n), inner.dtype)
    lengths = np.empty(0, np.int64) if bridges is None else bridges
    _join(graph.weight, blocks, copies, lengths, inner, of_root, beyond_root, sources, sums)
    return sums


@kernel
def _join(
    weight: NDArray[np.uint32],
    blocks: Blocks,
    copies: Copies,
    bridges: NDArray[Any],
    inner: NDArray[Any],
    of_root: NDArray[Any],
    beyond_root: NDArray[Any],
    sources: Vertices,
    sums: NDArray[Any],
) -> None:
    """Write the sums of `sources`. Farness is the root's, `of_root`, plus the difference from it, `beyond_root`.

    Both arrays start as zeros.
    """
    preorder, parent, root, head, in_cycle, below, _ = blocks
    for v in preorder:
        if in_cycle[v]:
            top_inner = inner[copies.of_top[head[v]]]
            beyond_root[v] = beyond_root[parent[head[v]]] + (inner[copies.of_member[v]] - top_inner)
            of_root[root[v]] += top_inner * (head[v] == v)
        elif v != root[v]:  # in a bridge, each end's inner is the weight of the other
            length = bridges[v] if len(bridges) else 1
            beyond_root[v] = beyond_root[parent[v]] + length * (np.int64(below[root[v]]) - 2 * np.int64(below[v]))
            of_root[root[v]] += length * below[v]
    for i in range(len(sources)):
        v = sources[i]
        sums[REACHED, i] = below[root[v]] - weight[v]
        sums[TOTAL, i] = of_root[root[v]] + beyond_root[v]
