"""Cuts a fit into parts, one for each worker.

A part owns an interval of the users and one of the items, with their ratings and their factors. To solve its users, it
also needs the factors of the items that they rated, and the other way round: these copies are its *mirrors*.

An interval is a range of *blocks* of rows. The data alone decides the blocks, and every sum over rows follows them.
So the result is the same for any number of parts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coresift.data.partitions.streaming import is_on_disk
from coresift.data.rating_parts import sent
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import positive_integer
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.types import F64Array, I64Array
from coresift.recommend.rating_rows import empty_rows
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.worker_matrix import matrix_of

# Blocks must be many enough to divide evenly, but each costs as much as a few more rows in the Gram matrix.
MIN_BLOCKS = 64
MAX_BLOCKS = 1024
ROWS_PER_BLOCK = 256
ROUTE_BYTES = 512  # for the arrays that lead from one part to another


class PartSide(NamedTuple):
    """One part's rows of one side."""

    side: Side
    """Those rows alone."""
    first_block: int
    block_bounds: I64Array
    """The bounds of its blocks, counted from its own first row."""
    part_bounds: I64Array
    """The bounds of all parts' intervals of this side."""


class Part(NamedTuple):
    """What one rank is given."""

    intervals: tuple[PartSide, PartSide]
    """Of the users, and of the items."""
    n_concurrent: int
    """How many parts may be using the same memory."""

    @property
    def nbytes(self) -> int:
        return sum(resident_bytes(interval.side.ratings) + interval.side.start.nbytes for interval in self.intervals)


def checked_parts(parts: int | None) -> int | None:
    """Check the argument `parts` of a fit."""
    if parts is not None and (parts := positive_integer(parts, "parts")) > MAX_BLOCKS:
        raise ValueError(f"parts must be at most {MAX_BLOCKS:,}, not {parts:,}")
    return parts


def resident_bytes(ratings: CSR) -> int:
    """Return the memory that ratings take: only their offsets, if the entries are on disk."""
    return ratings.offsets.nbytes if is_on_disk(ratings) else ratings.nbytes


def cut_into_blocks(seconds: F64Array) -> I64Array:
    """Return the bounds of blocks of about equal work, given each row's. Their number is a power of two."""
    count = min(max(len(seconds) // ROWS_PER_BLOCK, MIN_BLOCKS), MAX_BLOCKS, len(seconds))
    return even_cuts(seconds, 1 << (count.bit_length() - 1))


def cut_into_parts(sides: Sequence[Side], blocks: Sequence[I64Array], count: int, n_concurrent: int) -> list[Recipe]:
    """Deal each side's `blocks` out to `count` parts. Return the recipe of each `Part`."""
    block_cuts = [np.arange(count + 1) * (len(bounds) - 1) // count for bounds in blocks]
    row_cuts = [bounds[cuts] for bounds, cuts in zip(blocks, block_cuts, strict=True)]

    matrix = matrix_of(sides[USERS].ratings)

    def interval(axis: int, number: int) -> PartSide:
        ratings, equations, start = sides[axis]
        first_row, last_row = row_cuts[axis][number : number + 2]
        first_block, last_block = block_cuts[axis][number : number + 2]
        if matrix:
            ratings = empty_rows(0)  # they join the part on its worker
        elif count > 1:
            ratings = ratings.run(first_row, last_row)
        return PartSide(
            side=Side(ratings, equations, start[first_row:last_row]),
            first_block=int(first_block),
            block_bounds=blocks[axis][first_block : last_block + 1] - first_row,
            part_bounds=row_cuts[axis],
        )

    def part(number: int) -> Part:
        return Part((interval(USERS, number), interval(ITEMS, number)), n_concurrent)

    parts = [Recipe(part, number) for number in range(count)]
    if matrix is None:
        return parts
    return [
        Recipe(_with_ratings, *pair) for pair in zip(sent(matrix.executor, parts), matrix.cut(row_cuts), strict=True)
    ]


def _with_ratings(part: Part, rows: tuple[CSR, CSR]) -> Part:
    users, items = (
        own._replace(side=own.side._replace(ratings=each)) for own, each in zip(part.intervals, rows, strict=True)
    )
    return part._replace(intervals=(users, items))


def bytes_for_parts(sides: Sequence[Side], count: int) -> int:
    """Estimate what one process holds for `count` parts: their entries, their mirrors and their messages."""
    needed = ROUTE_BYTES * count**2
    for side, other in zip(sides, reversed(sides), strict=True):
        entries = len(side.ratings.values)
        mirrors = min(count * other.ratings.n, entries)
        renumbering_bytes = 4 * count * other.ratings.n if is_on_disk(side.ratings) else 12 * entries
        mirror_bytes = 16 + 4 * side.equations.columns + 4 * side.equations.width
        needed += renumbering_bytes + mirrors * mirror_bytes + 4 * other.start.nbytes
    return needed
