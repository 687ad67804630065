"""The lengths of a user's steps, as `Steps` defines them."""

import numpy as np

from coresift.kernels.jit import Count, step
from coresift.kernels.sgd import Steps
from coresift.kernels.types import F32Array
from coresift.kernels.vectors import Vector, lines


@step
def lengths_and_ridge(
    n_lines: Count, ridge: F32Array, steps: Steps, count: int, per_step: int
) -> tuple[Vector, Vector]:
    """Return each column's η for a user with `count` entries, and its share of the ridge for one entry."""
    width = ridge.shape[1]
    per_entry = lines(ridge, 0, n_lines) * np.float32(1 / count) + lines(ridge, width, n_lines)
    lengths = lines(ridge, 2 * width, n_lines) * np.float32(steps.rate / (1 + count / steps.half_count))
    return lengths / (lengths * per_entry * min(count, per_step) + 1), per_entry
