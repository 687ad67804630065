"""Keeps CUDA launches short: Windows resets a GPU after a launch of 2 s, and Ctrl-C is seen only between waits.

A launch that reads each of its arrays about once is short anyway, because the GPU's memory bounds its work. Any other
is cut into several by a `Pace`. Work is counted in *products*: float32 multiply-adds.
"""

from collections.abc import Iterator

from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import ThreadPool

PRODUCTS_PER_WAIT = 2**39  # a small GPU takes 0.2 s
FLOAT64_COST = 128  # in products, for a column of an exact distance: about 16 on an H100, and 256 on a GeForce
ONE_BLOCK_COST = 16  # a launch of a single thread block is about this many times slower than one that fills a small GPU


def items_per_launch(products_each: int, multiple: int = 1) -> int:
    """Return how many items one launch may take: rounded down to a `multiple`, but at least one multiple."""
    return max(PRODUCTS_PER_WAIT // max(products_each, 1) // multiple, 1) * multiple


class Pace:
    """Counts the work that a loop has queued, and waits for the GPU and ticks about every 0.2 s."""

    def __init__(self, gpu: Gpu, thread_pool: ThreadPool) -> None:
        self._gpu = gpu
        self._thread_pool = thread_pool
        self._queued = 0

    def add(self, products: int) -> None:
        """Count a launch, and wait if enough is queued."""
        self._queued += products
        if 2 * self._queued > PRODUCTS_PER_WAIT:
            self._queued = 0
            self._gpu.wait()
            self._thread_pool.tick(0)

    def runs(self, count: int, products_each: int, multiple: int = 1) -> Iterator[tuple[int, int]]:
        """Cut ``range(count)`` into launches: yield ``first, last`` for each, and count it when the loop goes on."""
        size = items_per_launch(products_each, multiple)
        for first in range(0, count, size):
            last = min(first + size, count)
            yield first, last
            self.add((last - first) * products_each)
