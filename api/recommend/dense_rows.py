"""Lists from dense rows of scores, whoever computes those: a model's weights, or a function of the user's."""

from collections.abc import Callable

import numpy as np

from coresift.data.partitions.streaming import free_bytes_on
from coresift.kernels import dense
from coresift.kernels.dense import Matrix
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.rankings import NO_ITEM, Keys
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR
from coresift.recommend.scorer import Mask

SCORE_BYTES = 64  # of free memory for each score of a batch: it has temporary copies, and is not alone


def rows_at_once(hardware: Hardware, width: int) -> int:
    """Return how many rows of `width` scores make a batch."""
    return max(min(dense.get_backend(hardware).BATCH_SCORES, free_bytes_on(hardware) // SCORE_BYTES) // width, 1)


def best_of_rows(
    score: Callable[[int, int], Matrix],
    allowed: Mask,
    excluded: CSR,
    size: int,
    hardware: Hardware,
    thread_pool: ThreadPool,
) -> Keys:
    """Return the `size` best `allowed` columns of each row, as keys for `kernels.rankings.decode_keys`.

    ``score(first, last)`` returns a batch of rows as a new C-contiguous float32 array, which is overwritten. It may be
    on the host or the device. `excluded` has a row for each, of the columns that it must not get. Negative scores
    count, and −inf and NaN do not.
    """
    keys = np.full((excluded.n, size), NO_ITEM)
    backend = dense.get_backend(hardware)

    def attempt(first: int, last: int) -> None:
        scores, own = hardware.upload(score(first, last)), excluded.run(first, last)
        keys[first:last] = backend.best_in_rows(hardware, scores, allowed, own, size, thread_pool)

    if size and len(allowed):
        for _ in AdaptiveSize(rows_at_once(hardware, len(allowed))).runs(attempt, 0, excluded.n):
            thread_pool.tick(0)
    return keys
