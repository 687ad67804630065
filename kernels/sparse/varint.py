"""Ascending integers as their differences, at seven bits to a byte. The high bit says that more bytes follow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import kernel

MAX_BYTES = 9  # for one integer


@kernel
def encode_differences(values: NDArray[Any], out: NDArray[np.uint8]) -> int:
    """Write the code of `values`, and return its length; or -1 if they fall, are negative, or do not fit in `out`."""
    length, previous = 0, 0
    for value in values:
        if value < previous or length + MAX_BYTES > len(out):
            return -1
        difference = int(value) - previous
        previous = int(value)
        while difference >= 0x80:
            out[length] = difference & 0x7F | 0x80
            difference >>= 7
            length += 1
        out[length] = difference
        length += 1
    return length


@kernel
def decode_differences(code: NDArray[np.uint8], out: NDArray[Any]) -> None:
    position, value = 0, 0
    for i in range(len(out)):
        shift = 0
        while code[position] >= 0x80:
            value += (int(code[position]) & 0x7F) << shift
            shift += 7
            position += 1
        value += int(code[position]) << shift
        position += 1
        out[i] = value
