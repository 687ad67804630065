"""The programs of the CUDA twin. Each serves a range of widths, so a call compiles only its own."""

import functools
from typing import NamedTuple

from coresift.kernels.distance import Metric
from coresift.kernels.distance.cuda.packing import with_metric
from coresift.kernels.program import Program, text_of

EXPLICIT, IMPLICIT, GRAM = range(3)
RUN = 8  # panels for each block of the tile


class Gradient(NamedTuple):
    TEAM: int
    QUADS: int
    WARPS: int


class Normal(NamedTuple):
    MOST: int
    THREADS: int
    STAGE: int
    IN_SHARED: int


# Narrow teams need few shuffles, until their share of a row outgrows the registers. Each shape fits 48 KiB.
GRADIENTS = [Gradient(*shape) for shape in [(8, 1, 8), (8, 2, 8), (8, 4, 8), (16, 4, 8), (32, 4, 4), (32, 9, 3)]]
# In the first two, all tiles fit one round.
NORMALS = [Normal(*shape) for shape in [(28, 32, 16, 1), (68, 160, 16, 1), (260, 256, 8, 0), (1028, 256, 2, 0)]]


def gradient_for(width: int) -> Gradient:
    return next(shape for shape in GRADIENTS if width <= 4 * shape.TEAM * shape.QUADS)


def normal_for(columns: int) -> Normal:
    return next(shape for shape in NORMALS if columns < shape.MOST)


@functools.cache
def program(shape: Gradient | Normal) -> Program:
    if isinstance(shape, Gradient):
        return Program(text_of("als/cuda/gradient.cu"), **shape._asdict())
    return Program(text_of("als/cuda/normal.cu"), **shape._asdict(), EXPLICIT=EXPLICIT, IMPLICIT=IMPLICIT, GRAM=GRAM)


@functools.cache
def ranking_program() -> Program:
    return with_metric(text_of("rankings.cuh", "als/cuda/ranking.cu"), Metric.COSINE, RUN=RUN)
