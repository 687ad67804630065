"""Notices that an array which an objective refers to, and has not copied, was changed."""

import mmap
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import points
from coresift.kernels.distance import Points

SAMPLED_CELLS = 1021
SAMPLED_ROWS = 16  # of rows on a GPU, where a checksum of all would need a kernel
LANES = 4099  # a prime, so that rows that change places fall into other lanes
BYTE_SECONDS = 1e-10  # of the full checksum
UNNOTICED_SECONDS = 1e-4


def _sampled(data: Points | NDArray[Any]) -> tuple[Any, ...]:
    if isinstance(data, Points):
        return data.rows.shape, zlib.crc32(points.values_at(data, points.evenly(len(data), SAMPLED_ROWS)).tobytes())
    cells = np.linspace(0, data.size - 1, min(data.size, SAMPLED_CELLS)).astype(np.int64)
    return data.shape, data.dtype, zlib.crc32(data.flat[cells].tobytes())


def _checksum(array: NDArray[Any]) -> int:
    """Add up 64-bit words in lanes, which runs at the speed of memory and notices any one changed cell."""
    octets = array.ravel().view(np.uint8)
    whole = len(octets) - len(octets) % (8 * LANES)
    lanes = octets[:whole].view(np.uint64).reshape(-1, LANES).sum(axis=0)
    return zlib.crc32(octets[whole:].tobytes(), zlib.crc32(lanes.tobytes()))


def _is_cut_off(array: Any) -> bool:
    """Reading past the end of a mapped file would kill the process."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return isinstance(array, np.memmap) and array.base.size() < array.offset + array.nbytes  # type: ignore[union-attr, operator]


class Fingerprint:
    """Of the contiguous array `data`, which came from the argument `name`."""

    def __init__(self, data: Points | NDArray[Any], name: str) -> None:
        self._data = data.rows if isinstance(data, Points) and data.device_id is None else data
        self._name, self._sampled = name, _sampled(self._data)
        self._checksum = None if isinstance(self._data, Points) else _checksum(self._data)

    def check(self, seconds: float) -> None:
        """Refuse changed data. If reading it all would outlast the call's `seconds`, only a sample is compared."""
        data = self._data
        changed = _is_cut_off(data) or _sampled(data) != self._sampled
        if not changed and not isinstance(data, Points) and data.nbytes * BYTE_SECONDS <= seconds + UNNOTICED_SECONDS:
            changed = _checksum(data) != self._checksum
        if changed:
            raise ValueError(f"{self._name} has changed since the objective was made from it; make the objective again")
