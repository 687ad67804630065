"""A tiny SGD job, whose results on a GPU are compared with the CPU's before that GPU is first used."""

from typing import Any

import numpy as np

from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sgd import LANES, Shared, Sums, get_backend

TOLERANCE = 1e-3  # all works in float32


def results(hardware: Hardware) -> dict[str, Any]:
    """Run the job, and return each result under the name that a report of a mismatch gives it."""
    rng = np.random.default_rng(0)
    shapes = (20, LANES), (20, LANES), (20,), (3, LANES)
    shared = Shared(*(hardware.upload(rng.random(shape, np.float32)) for shape in shapes))
    sums = Sums(hardware.upload(rng.integers(-500, 500, 20 * LANES).astype(np.uint32)), 256.0)
    get_backend(hardware).step(hardware, shared, sums, 0.1, 0.5, ONE_THREAD)
    return {"a step": hardware.download(shared.values)}
