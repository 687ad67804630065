"""Keeps launches short. Windows resets a card after one of 2 s, and Ctrl-C is seen only between waits.

A launch that reads each of its arrays about once is bounded by the card's memory. Any other is cut by a `Pace`. Work is
counted in products: float32 multiply-adds.
"""

from collections.abc import Iterator

from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import ThreadPool

PRODUCTS_PER_WAIT = 2**39  # a small GPU takes 0.2 s
FLOAT64_COST = 128  # in products, for a column of an exact distance: about 16 on an H100, and 256 on a GeForce card
ONE_BLOCK_COST = 16  # a single thread block has about this share of a small GPU


def fitting(products_each: int, granule: int = 1) -> int:
    """Return how many items one launch may take: a multiple of `granule`, and at least that."""
    return max(PRODUCTS_PER_WAIT // max(products_each, 1) // granule, 1) * granule


class Pace:
    """Counts the work that a loop has queued, and comes back to the host about every 0.2 s."""

    def __init__(self, gpu: Gpu, thread_pool: ThreadPool) -> None:
        self._gpu, self._thread_pool, self._queued = gpu, thread_pool, 0

    def add(self, products: int) -> None:
        self._queued += products
        if 2 * self._queued > PRODUCTS_PER_WAIT:
            self._queued = 0
            self._gpu.wait()
            self._thread_pool.tick(0)

    def runs(self, count: int, products_each: int, granule: int = 1) -> Iterator[tuple[int, int]]:
        """Yield the first and the last item of each launch."""
        size = fitting(products_each, granule)
        for first in range(0, count, size):
            last = min(first + size, count)
            yield first, last
            self.add((last - first) * products_each)
