"""The CUDA backend of SGD. A round is a launch for its rows and one for the shared weights, with no wait."""

import functools

from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.program import Program, read_sources
from coresift.kernels.sgd import Shared, Sums

STEP_THREADS = 256


@functools.cache
def _step_program() -> Program:
    return Program(read_sources("sgd/cuda/shared.cu"), THREADS=STEP_THREADS)


def programs() -> list[Program]:
    """Return every program that this backend may compile."""
    return [_step_program()]


def step(gpu: Gpu, shared: Shared, sums: Sums, rate: float, share: float, _: ThreadPool) -> None:
    n_rows, width = shared.values.shape
    size = n_rows * width
    shape = size, width, sums.copies.shape[0] // max(size, 1)
    grid = (-(-size // STEP_THREADS),)
    gpu.launch(_step_program(), "step", grid, STEP_THREADS, *shared, sums.copies, *shape, 1 / sums.scale, rate, share)
