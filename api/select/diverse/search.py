"""Solves a diversity problem on one device, by `max_min` or `max_sum`, and scores the picks."""

import math
from typing import NamedTuple

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.distance import TIE
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.types import F64Array, I64Array
from coresift.select.diverse.max_min import max_min
from coresift.select.diverse.max_sum import max_sum
from coresift.select.diverse.pool import DiversityProblem
from coresift.select.diverse.scores import gains_in_turn


class DiversitySolution(NamedTuple):
    """The picks of a diversity search, and their scores."""

    picks: I64Array
    gains: F64Array
    """The gains of the selected rows, and then those of the picks."""
    greedy_gap: float
    """For "max_min", the distance of greedy's last pick to those before it. It bounds the optimum."""


def solve(points: DevicePoints, executor: SerialExecutor, problem: DiversityProblem) -> DiversitySolution:
    """Return the picks in the order of their rows; or greedy's in its own order, if "max_min" found nothing better."""
    selected = problem.selected
    if problem.summing:
        picks = np.sort(max_sum(points, executor, problem))
        all_picks = np.append(selected, picks)
        relevance = 0 if problem.relevance is None else problem.relevance[all_picks]
        return DiversitySolution(picks, gains_in_turn(points, executor, all_picks, summing=True) + relevance, math.inf)

    searched, greedy = max_min(points, executor, problem)
    greedy_gains = gains_in_turn(points, executor, np.append(selected, greedy), summing=False)
    greedy_gap = float(greedy_gains[-1])
    if searched is not greedy:
        picks = np.sort(searched)
        gains = gains_in_turn(points, executor, np.append(selected, picks), summing=False)
        if gains[len(selected) :].min() * (1 - TIE) > greedy_gains[len(selected) :].min():
            return DiversitySolution(picks, gains, greedy_gap)
    return DiversitySolution(greedy, greedy_gains, greedy_gap)
