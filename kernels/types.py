"""Type aliases for the arrays that kernels take."""

import numpy as np
from numpy.typing import NDArray

F32Array = NDArray[np.float32]
F64Array = NDArray[np.float64]
I64Array = NDArray[np.int64]
U32Array = NDArray[np.uint32]

Vertices = U32Array
"""Indices of a graph's vertices."""
