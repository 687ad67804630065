"""The vectors of nearest-neighbour benchmarks: each is its length as int32, and then its numbers. They are mapped."""

import numpy as np

from coresift.data.errors import InputError
from coresift.data.table import Source
from coresift.io.formats.arrays import source_of_array
from coresift.io.text import TextFile

_TYPES = {".ivecs": "<i4", ".bvecs": "u1"}


def open_source(file: TextFile, _: str) -> Source:
    path, kind = file.path, np.dtype(_TYPES.get(file.suffix, "<f4"))
    with path.open("rb") as opened:
        length = int.from_bytes(opened.read(4), "little", signed=True)
    if not 0 < length < 2**24 or path.stat().st_size % (4 + length * kind.itemsize):
        raise InputError(f"is truncated, or holds no vectors of the length {length:,} that it starts with", file=path)
    records = np.memmap(path, [("length", "<i4"), ("vector", kind, (length,))], "r")
    if (other := records["length"] != length).any():
        raise InputError(f"row {other.argmax()} has another length than {length:,}", file=path, row=int(other.argmax()))
    return source_of_array(path, records["vector"])
