"""Either diversity objective, solved on one device."""

import math
from typing import NamedTuple

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.max_min import max_min
from coresift.select.diverse.max_sum import max_sum
from coresift.select.diverse.pool import (
    Task,
)
from coresift.select.diverse.scores import gains_in_turn


class Found(NamedTuple):
    picks: I64Array
    gains: F64Array
    """Of the selected, and then of the picks."""
    greedy_gap: float
    """The distance of greedy's last pick."""


def solve(ground: DevicePoints, run: SerialExecutor, task: Task) -> Found:
    """The picks come in the order of their rows; or in greedy's, if the search found nothing better."""
    if task.summing:
        picks = np.sort(max_sum(ground, run, task))
        everyone = np.append(task.selected, picks)
        bonus = 0 if task.relevance is None else task.relevance[everyone]
        return Found(picks, gains_in_turn(ground, run, everyone, True) + bonus, math.inf)
    better, plain = max_min(ground, run, task)
    gains = gains_in_turn(ground, run, np.append(task.selected, plain), False)
    if better is not plain:
        others = gains_in_turn(ground, run, np.append(task.selected, better := np.sort(better)), False)
        if others[len(task.selected) :].min() * (1 - TIE) > gains[len(task.selected) :].min():
            return Found(better, others, float(gains[-1]))
    return Found(plain, gains, float(gains[-1]))
