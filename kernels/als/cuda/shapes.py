"""The CUDA programs of ALS, and the constants that each is compiled with.

A *shape* is one set of constants. It serves a range of factor counts, so a call compiles only the shape that it needs.
"""

import functools
from typing import NamedTuple

from coresift.kernels.distance import Metric
from coresift.kernels.distance.cuda.packing import program_with_metric
from coresift.kernels.program import Program, read_sources

EXPLICIT, IMPLICIT, GRAM = range(3)
"""The kinds of matrix that ``cholesky.cu`` forms."""

START_THREADS = 128
NOISE_THREADS = 256

PANELS_PER_BLOCK = 8  # panels of items that one block of the kernel `mark` scores against its panel of queries


class CgShape(NamedTuple):
    """The constants of ``conjugate_gradient.cu``."""

    TEAM: int
    """The lanes that share one entry."""
    QUADS: int
    """The float4 of a row of factors that each of those lanes holds."""
    WARPS: int
    """The warps in a block."""


class CholeskyShape(NamedTuple):
    """The constants of ``cholesky.cu``."""

    MAX_WIDTH: int
    """A multiple of 4 that is greater than the number of columns."""
    THREADS: int
    STAGE: int
    """The entries in shared memory at once."""
    IN_SHARED: int
    """1 if the matrix is in shared memory too, and 0 if it is in a workspace in global memory."""


# Narrow teams need few shuffles, until their share of a row outgrows the registers. Each shape fits 48 KiB.
CG_SHAPES = [
    CgShape(TEAM=8, QUADS=1, WARPS=8),
    CgShape(TEAM=8, QUADS=2, WARPS=8),
    CgShape(TEAM=8, QUADS=4, WARPS=8),
    CgShape(TEAM=16, QUADS=4, WARPS=8),
    CgShape(TEAM=32, QUADS=4, WARPS=4),
    CgShape(TEAM=32, QUADS=9, WARPS=3),
]
# In the first two, a block has a thread for each 4 x 4 tile of the matrix, and forms it in one round.
CHOLESKY_SHAPES = [
    CholeskyShape(MAX_WIDTH=28, THREADS=32, STAGE=16, IN_SHARED=1),
    CholeskyShape(MAX_WIDTH=68, THREADS=160, STAGE=16, IN_SHARED=1),
    CholeskyShape(MAX_WIDTH=260, THREADS=256, STAGE=8, IN_SHARED=0),
    CholeskyShape(MAX_WIDTH=1028, THREADS=256, STAGE=2, IN_SHARED=0),
]


def cg_shape(width: int) -> CgShape:
    return next(shape for shape in CG_SHAPES if width <= 4 * shape.TEAM * shape.QUADS)


def cholesky_shape(columns: int) -> CholeskyShape:
    return next(shape for shape in CHOLESKY_SHAPES if columns < shape.MAX_WIDTH)


@functools.cache
def program(shape: CgShape | CholeskyShape) -> Program:
    if isinstance(shape, CgShape):
        return Program(read_sources("als/cuda/conjugate_gradient.cu"), **shape._asdict())
    return Program(
        read_sources("als/cuda/cholesky.cu"), **shape._asdict(), EXPLICIT=EXPLICIT, IMPLICIT=IMPLICIT, GRAM=GRAM
    )


@functools.cache
def starts_program() -> Program:
    return Program(read_sources("als/cuda/starts.cu"), THREADS=START_THREADS)


@functools.cache
def noise_program() -> Program:
    return Program(read_sources("draws.cuh", "als/cuda/noise.cu"), THREADS=NOISE_THREADS)


@functools.cache
def ranking_program(fp16: bool) -> Program:
    text = read_sources("rankings.cuh", "als/cuda/ranking.cu")
    return program_with_metric(text, Metric.COSINE, fp16, PANELS_PER_BLOCK=PANELS_PER_BLOCK)
