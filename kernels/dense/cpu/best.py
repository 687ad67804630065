"""The best columns in each row of scores. A vectorised comparison with a row's worst key rules most of them out."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel
from coresift.kernels.jobs import spread_range
from coresift.kernels.rankings import NO_ITEM, Keys, key_of, score_of, sink
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array

SCORE_SECONDS = 2e-10  # of one core
KEY_SECONDS = 1e-7  # for each slot of a list, which several keys pass through
STRIDE = 32  # scores that are compared with the worst at once


@kernel
def _best(scores: F32Array, begin: int, end: int, allowed: NDArray[np.bool_], excluded: CSR, best: Keys) -> None:
    """Columns come in ascending order, so one whose score only equals the worst loses."""
    for row in range(begin, end):
        own, heap = scores[row], best[row]
        for column in excluded.columns[excluded.offsets[row] : excluded.offsets[row + 1]]:
            own[column] = -np.inf
        worst = np.float32(-np.inf)
        for start in range(0, len(own), STRIDE):
            if start + STRIDE <= len(own):
                n_above = np.int32(0)
                for i in range(STRIDE):
                    n_above = np.int32(n_above + (own[np.uint64(start + i)] > worst))
                if not n_above:
                    continue
            for column in range(start, min(start + STRIDE, len(own))):
                if own[np.uint64(column)] > worst and allowed[np.uint64(column)]:
                    sink(heap, key_of(own[np.uint64(column)], column))
                    worst = np.float32(score_of(heap[0]))


def best_in_rows(
    hardware: Hardware, scores: F32Array, allowed: NDArray[np.bool_], excluded: CSR, size: int, thread_pool: ThreadPool
) -> Keys:
    best = np.full((len(scores), size), NO_ITEM)
    excluded = excluded._replace(values=np.empty(0, np.float32))  # so that one compiled kernel serves all
    seconds = scores.size * SCORE_SECONDS + best.size * KEY_SECONDS
    spread_range(thread_pool, len(best), seconds, lambda begin, end: _best(scores, begin, end, allowed, excluded, best))
    return best
