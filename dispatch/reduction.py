"""Sums over numbered blocks that do not depend on how the blocks are shared out: they are always added in pairs."""

from collections.abc import Iterator, Mapping
from typing import Any

Span = tuple[int, int]


def spans(first: int, last: int) -> Iterator[Span]:
    """Cut a run of blocks into the fewest runs that are whole subtrees. A part sums each of those by itself."""
    while first < last:
        size = 1 << (last - first).bit_length() - 1
        size = min(size, first & -first or size)
        yield first, first + size
        first += size


def reduce(sums: Mapping[Span, Any]) -> Any:
    """Finish the sum from the spans of all parts, which cover a power of two."""

    def total(first: int, last: int) -> Any:
        if (first, last) in sums:
            return sums[first, last]
        return total(first, (first + last) // 2) + total((first + last) // 2, last)

    return total(0, max(last for _, last in sums))
