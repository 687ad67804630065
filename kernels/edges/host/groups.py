"""Numbers the groups of a partition of the vertices."""

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.jit import kernel
from coresift.kernels.types import I64Array, Vertices


def numbered_in_order(names: Vertices) -> I64Array:
    """Given each vertex's group as a number below n, renumber the groups from 0 by their first vertices."""
    out = np.empty(len(names), np.int64)
    _number(np.ascontiguousarray(names), np.full(len(names), -1, np.int32), out)
    return out


@kernel
def _number(names: Vertices, numbers: NDArray[np.int32], out: I64Array) -> None:
    count = 0
    for v, name in enumerate(names):
        if numbers[name] < 0:
            numbers[name] = count
            count += 1
        out[v] = numbers[name]
