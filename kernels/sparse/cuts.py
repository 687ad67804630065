"""Cuts a sequence of rows into consecutive blocks, by the work that is counted for each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.types import I64Array

MIN_BLOCK_ENTRIES = 2**8  # with smaller blocks, a tiny memory limit would cost a call for nearly every row


def cut_blocks(counts: I64Array, max_entries: int, first: int = 0) -> list[tuple[int, int]]:
    """Cut rows that have `counts` entries into the fewest blocks of at most `max_entries`, or `MIN_BLOCK_ENTRIES`.

    Return each block's first row and its end, with the rows numbered from `first`. A larger row is a block by itself.
    """
    max_entries = max(max_entries, MIN_BLOCK_ENTRIES)
    row_ends = np.cumsum(counts)
    blocks = []
    begin = 0
    while begin < len(counts):
        limit = row_ends[begin] - counts[begin] + max_entries
        end = max(int(row_ends.searchsorted(limit, "right")), begin + 1)
        blocks.append((first + begin, first + end))
        begin = end
    return blocks


def even_cuts(work: NDArray[Any], n_blocks: int) -> I64Array:
    """Return the bounds of `n_blocks` blocks of about equal work, given that of each row. Some may be empty.

    A row goes to the block in which the middle of its work falls.
    """
    done = np.concatenate([[0], np.cumsum(work)])
    inner = np.searchsorted(done[:-1] + work / 2, done[-1] * np.arange(1, n_blocks) / n_blocks)
    return np.concatenate([[0], inner, [len(work)]]).astype(np.int64)
