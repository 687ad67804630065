"""Steps that run on the host, for both backends."""

import numpy as np

from coresift.kernels.edges import UNIT, PageRankInputs
from coresift.kernels.types import F64Array


def inverse_strengths(inputs: PageRankInputs) -> F64Array:
    """Return the factor that turns each vertex's rank into its share, in fixed point. A dangling vertex has 0."""
    return np.asarray(UNIT / np.where(inputs.strengths > 0, inputs.strengths, np.inf))


def initial_dangling_rank(inputs: PageRankInputs) -> int:
    """Return the total rank of the dangling vertices before the first step, in fixed point."""
    is_dangling = inputs.strengths == 0
    start = np.broadcast_to(inputs.start, len(is_dangling))
    return int(np.rint(start[is_dangling] * UNIT).astype(np.int64).sum())
