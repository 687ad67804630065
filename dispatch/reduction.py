"""Floating-point sums whose bits do not depend on how the work is divided among workers.

The terms are cut into a power of two of numbered blocks, which are always added pairwise, as the leaves of one binary
tree. A worker adds up the whole subtrees among its blocks, and `reduce` adds up the rest of the tree.
"""

from collections.abc import Iterator, Mapping
from typing import Any

Span = tuple[int, int]
"""The blocks under one node of the tree: the first, and the one after the last."""


def spans(first: int, last: int) -> Iterator[Span]:
    """Cut the blocks of ``range(first, last)`` into the fewest whole subtrees."""
    while first < last:
        size = 1 << ((last - first).bit_length() - 1)  # the largest power of two that fits
        if first:
            size = min(size, first & -first)  # a subtree starts at a multiple of its size
        yield first, first + size
        first += size


def _total(sums: Mapping[Span, Any], first: int, last: int) -> Any:
    if (first, last) in sums:
        return sums[first, last]
    middle = (first + last) // 2
    return _total(sums, first, middle) + _total(sums, middle, last)


def reduce(sums: Mapping[Span, Any]) -> Any:
    """Return the total, given the sums of subtrees that together cover all blocks."""
    return _total(sums, 0, max(last for _, last in sums))
