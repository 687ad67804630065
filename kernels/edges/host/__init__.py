"""Steps on edges that are the same for both twins."""

import numpy as np

from coresift.kernels.edges import UNIT, Surfing
from coresift.kernels.types import F64Array


def inverses_of(surfing: Surfing) -> F64Array:
    """Return what turns each vertex's rank into its share: 0 at a dead end."""
    return np.asarray(UNIT / np.where(surfing.strengths > 0, surfing.strengths, np.inf))


def lost_at_start(surfing: Surfing) -> int:
    dead = surfing.strengths == 0
    return int(np.rint(np.broadcast_to(surfing.start, len(dead))[dead] * UNIT).astype(np.int64).sum())
