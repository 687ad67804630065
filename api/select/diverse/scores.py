"""How diverse some rows are."""

import math

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.types import F64Array, I64Array

RUN = 256  # picks whose distances among themselves are computed twice


def gains_in_turn(ground: DevicePoints, run: SerialExecutor, picks: I64Array, summing: bool) -> F64Array:
    """Return each pick's least, or total, distance to those before it."""
    gains = np.full(len(picks), 0.0 if summing else np.inf)
    for first in range(0, len(picks), RUN):
        own, these = gains[first : first + RUN], picks[first : first + RUN]
        earlier = np.tri(len(these), k=-1, dtype=np.bool_)
        block = ground.between(these, these, run)
        own[:] = block.sum(axis=1, where=earlier) if summing else block.min(axis=1, where=earlier, initial=np.inf)
        if first:
            own[:] = (
                own + ground.sums(these, picks[:first], run)
                if summing
                else np.minimum(own, ground.gaps(these, picks[:first], run))
            )
    return gains


def separation(ground: DevicePoints, run: SerialExecutor, picks: I64Array) -> float:
    return float(gains_in_turn(ground, run, picks, False).min(initial=math.inf))
