"""Detects that the user has changed an array which an objective refers to, and has not copied."""

import mmap
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.distance import Points
from coresift.kernels.gpu import Gpu, as_numpy

SAMPLED_CELLS = 1021  # evenly spaced, for the quick check
LANES = 4099  # a prime, so that rows that change places fall into other lanes
BYTE_SECONDS = 1e-10  # the time of the full checksum, for each byte
UNNOTICED_SECONDS = 1e-4  # a checksum this quick is always taken


def _sample_digest(data: NDArray[Any]) -> tuple[Any, ...]:
    """Return the shape of the data, and a checksum of a few of its cells."""
    cells = np.linspace(0, data.size - 1, min(data.size, SAMPLED_CELLS)).astype(np.int64)
    return data.shape, data.dtype, zlib.crc32(data.flat[cells].tobytes())


def _checksum(array: NDArray[Any]) -> int:
    """Add up 64-bit words in lanes, which runs at the speed of memory and notices any one changed cell."""
    octets = array.ravel().view(np.uint8)
    whole = len(octets) - len(octets) % (8 * LANES)
    lanes = octets[:whole].view(np.uint64).reshape(-1, LANES).sum(axis=0)
    return zlib.crc32(octets[whole:].tobytes(), zlib.crc32(lanes.tobytes()))


def _is_truncated(array: Any) -> bool:
    """Return whether the array maps a file that has become shorter. Reading past its end would kill the process."""
    while isinstance(array, np.ndarray) and not isinstance(array.base, mmap.mmap):
        array = array.base
    return isinstance(array, np.memmap) and array.base.size() < array.offset + array.nbytes  # type: ignore[union-attr, operator]


def _checksum_on_gpu(points: Points) -> int:
    """As `_checksum`, on 32-bit words. Only the lanes' sums come to the host."""
    assert points.device_id is not None
    gpu = Gpu(points.device_id)

    def in_lanes() -> tuple[Any, Any]:
        words = points.rows.reshape(-1).view(np.uint32)
        whole = words.shape[0] - words.shape[0] % LANES
        return np.sum(words[:whole].reshape(whole // LANES, LANES), axis=0, dtype=np.uint64), words[whole:]

    return zlib.crc32(b"".join(gpu.download(part).tobytes() for part in gpu.call(in_lanes)))


class Fingerprint:
    """Checksums of the contiguous array `data`, which came from the argument `name`."""

    def __init__(self, data: Points | NDArray[Any], name: str) -> None:
        self._data = data.rows if isinstance(data, Points) and data.device_id is None else data
        self._name = name
        if isinstance(self._data, Points):
            self._checksum = _checksum_on_gpu(self._data)
        else:
            self._checksum, self._sample_digest = _checksum(self._data), _sample_digest(self._data)

    def __getstate__(self) -> dict[str, Any]:
        """Rows on a GPU are pickled as a copy on the host."""
        if isinstance(self._data, Points):
            self.check(0)
            return vars(Fingerprint(as_numpy(self._data.rows), self._name))
        return vars(self)

    def check(self, seconds: float) -> None:
        """Refuse changed data. If reading it on the host would outlast the call's `seconds`, a sample is compared."""
        data = self._data
        if isinstance(data, Points):
            changed = _checksum_on_gpu(data) != self._checksum
        else:
            changed = _is_truncated(data) or _sample_digest(data) != self._sample_digest
            if not changed and data.nbytes * BYTE_SECONDS <= seconds + UNNOTICED_SECONDS:
                changed = _checksum(data) != self._checksum
        if changed:
            raise ValueError(f"{self._name} has changed since the objective was made from it; make the objective again")
