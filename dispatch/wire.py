"""A message as it travels over TCP: a pickle, and its arrays as columns, each in the smallest form that pays.

As in GraphX's shuffle (Gonzalez et al., OSDI 2014), ascending ids go as differences in variable-length integers, and
other columns may go through LZ4.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.hardware import Hardware
from coresift.kernels.sparse.varint import decode_differences, encode_differences

MIN_CODED_BYTES = 2**12  # a smaller column fits a packet or two as it is
SAMPLE_BYTES = 2**15  # of a column, which show whether LZ4 shrinks it
MAX_CODED_SHARE = 0.7  # of a column's bytes. A smaller gain does not pay for the time to code it
ID_TYPES = (np.dtype(np.int64), np.dtype(np.uint32), np.dtype(np.int32))


class Column(NamedTuple):
    data: NDArray[Any]
    coding: Literal["plain", "differences", "lz4"]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_on_device: bool


class Packed(NamedTuple):
    skeleton: bytes
    columns: list[Column]


def is_device_array(value: Any, hardware: Hardware) -> bool:
    return hardware.kind == "cuda" and isinstance(value, hardware.library.ndarray)  # type: ignore[attr-defined]


def is_column(value: Any, hardware: Hardware) -> bool:
    """Whether a part of a message is an array that travels apart from the pickle."""
    return (type(value) is np.ndarray and not value.dtype.hasobject) or is_device_array(value, hardware)


def take_apart(message: Any, is_wanted: Callable[[Any], bool]) -> tuple[bytes, list[Any]]:
    """Return the pickle of a message without the objects that are wanted, and those."""
    found: list[Any] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if not is_wanted(value):
                return None
            found.append(value)
            return len(found) - 1

    skeleton = io.BytesIO()
    Pickler(skeleton, pickle.HIGHEST_PROTOCOL).dump(message)
    taken = found.copy()
    found.clear()  # a class is in a cycle, and would keep the arrays until the next collection
    return skeleton.getvalue(), taken


class _Unpickler(pickle.Unpickler):
    def __init__(self, skeleton: bytes, objects: list[Any]) -> None:
        super().__init__(io.BytesIO(skeleton))
        self._objects = objects

    def persistent_load(self, number: int) -> Any:
        return self._objects[number]


def put_together(skeleton: bytes, objects: list[Any]) -> Any:
    """Undo `take_apart`. Like all that a Dask worker receives, the pickle is trusted."""
    return _Unpickler(skeleton, objects).load()


def _lz4(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    import pyarrow

    return np.frombuffer(pyarrow.compress(data, "lz4"), np.uint8)


def _encode(array: NDArray[Any], is_far: bool) -> tuple[NDArray[Any], Any]:
    """Return the data and the coding of a column. Within one machine, copying is faster than LZ4."""
    if array.nbytes < MIN_CODED_BYTES:
        return array, "plain"
    if array.ndim == 1 and array.dtype in ID_TYPES:
        code = np.empty(int(MAX_CODED_SHARE * array.nbytes), np.uint8)
        if (length := encode_differences(np.require(array, requirements=["A", "W"]), code)) >= 0:
            return code[:length], "differences"
    if is_far:
        data = array.reshape(-1).view(np.uint8)
        sample = data[len(data) // 2 :][:SAMPLE_BYTES]
        if len(_lz4(sample)) < MAX_CODED_SHARE * len(sample):
            return _lz4(data), "lz4"
    return array, "plain"


def _decode(column: Column) -> NDArray[Any]:
    if column.coding == "plain":
        return np.require(column.data, requirements=["A", "W"])  # as the kernels are compiled for
    if column.coding == "differences":
        array = np.empty(column.shape, column.dtype)
        decode_differences(np.require(column.data, requirements="W"), array)
        return array
    import pyarrow

    data = pyarrow.decompress(column.data, int(np.prod(column.shape)) * column.dtype.itemsize, "lz4")
    return np.require(np.frombuffer(data, column.dtype).reshape(column.shape), requirements="W")


def pack(message: Any, hardware: Hardware, is_far: bool) -> Packed:
    """Prepare a message for another process, which `is_far` if it is on another machine."""
    skeleton, arrays = take_apart(message, lambda value: is_column(value, hardware))
    columns = []
    for array in arrays:
        is_on_device = not isinstance(array, np.ndarray)
        on_host = np.require(hardware.download(array) if is_on_device else array, requirements="C")
        columns.append(Column(*_encode(on_host, is_far), on_host.dtype, on_host.shape, is_on_device))
    return Packed(skeleton, columns)


def unpack(packed: Packed, hardware: Hardware) -> Any:
    arrays = [hardware.upload(_decode(column)) if column.is_on_device else _decode(column) for column in packed.columns]
    return put_together(packed.skeleton, arrays)
