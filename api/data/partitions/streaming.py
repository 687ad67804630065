"""Reads more edges than fit in memory: how many at a time, one piece ahead, and from arrays or files alike."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware
from coresift.kernels.memory import host_memory
from coresift.kernels.sparse import CSR

Item = TypeVar("Item")

MIN_RUN_EDGES = 2**8  # shorter runs would cost a call for every few edges
MAX_RUN_EDGES = 2**22  # longer runs are no faster
RUN_BYTES = 256  # of free memory for each edge of a run: three are alive at once, with weights, beside what is held
VALUES_AT_ONCE = 2**18  # in a piece of a column: too few to count against a memory limit


def free_bytes_on(hardware: Hardware) -> int:
    """Return the bytes that edges may take. They pass through main memory on their way to a GPU."""
    return min(hardware.free_memory(), host_memory())


def run_length(free_bytes: int) -> int:
    """Return how many edges to read at a time."""
    return min(max(free_bytes // RUN_BYTES, MIN_RUN_EDGES), MAX_RUN_EDGES)


def prefetched(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, of which none is None, while another thread makes the next one."""
    source = iter(items)
    with ThreadPoolExecutor(1, "coresift") as loader:
        coming = loader.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = loader.submit(next, source, None)
            yield item


def pieces(column: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield a column, in memory or on disk, as arrays of at most `VALUES_AT_ONCE`."""
    return (np.asarray(column[first : first + VALUES_AT_ONCE]) for first in range(0, len(column), VALUES_AT_ONCE))


def load_rows(rows: CSR) -> CSR:
    """Read rows into memory, if they are on disk."""
    return rows.mapped(np.asarray)


def is_on_disk(rows: CSR) -> bool:
    """Return whether the entries are on disk. The offsets never are."""
    return not isinstance(rows.columns, np.ndarray)


def value_range(column: NDArray[Any]) -> tuple[float, float]:
    """Return the least and the greatest value of a column, in memory or on disk. An empty one gives inf and −inf."""
    if isinstance(column, np.ndarray) and len(column):
        return float(column.min()), float(column.max())
    ranges = [(float(piece.min()), float(piece.max())) for piece in pieces(column)]
    return min((low for low, _ in ranges), default=np.inf), max((high for _, high in ranges), default=-np.inf)
