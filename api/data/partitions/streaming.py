"""Passes over more edges than fit in memory."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware
from coresift.kernels.memory import host_memory
from coresift.kernels.sparse import CSR
from coresift.kernels.types import I64Array

Item = TypeVar("Item")

FEWEST_EDGES, MAX_RUN_EDGES = 2**8, 2**22  # in a run. Longer ones are no faster.
RUN_BYTES = 256  # of room for each edge of a run: three are alive at once, with their weights, beside what is held
VALUES_AT_ONCE = 2**18


def free_bytes_on(hardware: Hardware) -> int:
    """Return the bytes that edges may take. They pass through main memory on their way to a card."""
    return min(hardware.free_memory(), host_memory())


def run_length(room: int) -> int:
    return min(max(room // RUN_BYTES, FEWEST_EDGES), MAX_RUN_EDGES)


def blocks(counts: I64Array, most: int, first: int = 0) -> list[tuple[int, int]]:
    """Cut the vertices from `first` on into runs with at most `most` edges. A vertex that has more stands alone."""
    done, found, begin, most = np.cumsum(counts), [], 0, max(most, FEWEST_EDGES)
    while begin < len(counts):
        end = max(int(done.searchsorted(done[begin] - counts[begin] + most, "right")), begin + 1)
        found.append((first + begin, first + end))
        begin = end
    return found


def prefetched(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, while another thread makes the next one."""
    source = iter(items)
    with ThreadPoolExecutor(1, "coresift") as loader:
        coming = loader.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = loader.submit(next, source, None)
            yield item


def pieces(column: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield a column, in memory or on disk, a little at a time."""
    return (np.asarray(column[first : first + VALUES_AT_ONCE]) for first in range(0, len(column), VALUES_AT_ONCE))


def loaded(rows: CSR) -> CSR:
    """Return rows that may be on disk as arrays."""
    return rows.mapped(np.asarray)


def is_stored(rows: CSR) -> bool:
    return not isinstance(rows.columns, np.ndarray)


def value_range(column: NDArray[Any]) -> tuple[float, float]:
    """Return the least and the greatest value; or inf and −inf."""
    ends = [(float(some.min()), float(some.max())) for some in pieces(column)]
    return min((low for low, _ in ends), default=np.inf), max((high for _, high in ends), default=-np.inf)
