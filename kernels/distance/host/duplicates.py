"""Deduplication of rows whose neighbours within the radius are all listed."""

from coresift.kernels.jit import kernel
from coresift.kernels.types import F64Array, I64Array


@kernel
def match_by_links(links: I64Array, lengths: F64Array, matches: I64Array, distances: F64Array) -> None:
    """Match each row with the first of its `links` that is earlier and kept. Links are nearest first, and end at −1."""
    for row in range(len(links)):
        for slot, other in enumerate(links[row]):
            if other < 0:
                break
            if other < row and matches[other] < 0:
                matches[row], distances[row] = other, lengths[row, slot]
                break
