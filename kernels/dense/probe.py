"""Runs each kernel on one small matrix, so that a GPU's results can be compared with the CPU's at its first use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.dense import get_backend
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import decode_keys
from coresift.kernels.sparse import CSR

TOLERANCE = 1e-3


def results(hardware: Hardware) -> dict[str, NDArray[Any]]:
    """Return each kernel's result, under the name by which a mismatch is reported."""
    backend = get_backend(hardware)
    rng = np.random.default_rng(0)
    n = 40
    is_stored = rng.random((n, n)) < 0.3
    columns = np.nonzero(is_stored)[1].astype(np.uint32)
    rows = CSR(np.append(0, np.cumsum(is_stored.sum(axis=1))), columns, rng.random(len(columns), np.float32))
    matrix = rng.random((n, n), np.float32)

    sums = hardware.upload(matrix.copy())
    backend.add_sparse_product(hardware, rows, rows, sums, ONE_THREAD)
    product = backend.dense_product(hardware, sums, hardware.upload(matrix), ONE_THREAD)
    inverse = backend.gram_inverse(hardware, rows, n, float(n), ONE_THREAD)
    best = backend.best_in_rows(hardware, hardware.upload(matrix - 0.5), np.arange(n) > 2, rows, 3, ONE_THREAD)
    return {
        "a sparse product": hardware.download(sums),
        "a dense product": hardware.download(product),
        "an inverse": hardware.download(inverse),
        "the best of each row": decode_keys(best)[0],
    }
