"""Sieve-Streaming++ (Kazemi, Mitrovic, Zadimoghaddam, Lattanzi and Karbasi, ICML 2019), a slice at a time.

A *sieve* holds up to k picks, each of which gained at least its threshold τ = (1 + ε)^level when it joined. Greedy
fills it from a slice, which keeps the two facts that the proof needs: its value is at least τ times its size, and
unless it is full, no row seen would add τ to it. So the sieve whose τ is just below the optimum over 2 k has ½ − ε of
the optimum.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from coresift.dispatch.settings import Settings
from coresift.kernels.distance import TIE
from coresift.kernels.types import I64Array
from coresift.select.constraints import ANY_GAIN, size_constraint
from coresift.select.evaluate import NO_PICKS, gains_after, open_executor, replay
from coresift.select.greedy import PASSES, solve
from coresift.select.lazy import GreedyProblem
from coresift.select.prepared import DeviceObjective, PreparedObjective

Sieves = dict[int, I64Array]
"""Each level's picks."""


class Sifted(NamedTuple):
    coreset: I64Array
    """Plain greedy's picks."""
    sieves: Sieves
    least_optimum: float
    """The value of some k rows seen so far."""


def greedy_problem(n: int, k: int, candidates: I64Array, selected: I64Array, min_gain: float) -> GreedyProblem:
    constraints = dataclasses.replace(size_constraint(n, k), min_gain=min_gain)
    return GreedyProblem(np.setdiff1d(np.sort(candidates), selected, assume_unique=True), selected, constraints, TIE)


def _open_sieves(sieves: Sieves, k: int) -> list[tuple[I64Array, list[int]]]:
    """Return each distinct sieve that is not full, with the levels that hold it."""
    levels: dict[tuple[int, ...], list[int]] = {}
    for level, picks in sieves.items():
        if len(picks) < k:
            levels.setdefault(tuple(picks.tolist()), []).append(level)
    return [(sieves[own[0]], own) for own in levels.values()]


def sift(
    objective: PreparedObjective, before: Sifted, first_new: int, k: int, size: int, epsilon: float, settings: Settings
) -> Sifted:
    """Offer the candidates from `first_new` on to the sieves, and make a core-set of `size` among all."""
    n = objective.n
    with open_executor(objective, settings, 4 * PASSES) as executor:
        replica = executor.broadcast(objective, DeviceObjective)

        def pick(count: int, candidates: I64Array, selected: I64Array, min_gain: float) -> I64Array:
            problem = greedy_problem(n, count, candidates, selected, min_gain)
            return solve(executor, replica, problem, objective.seconds)[0] if len(problem.candidates) else NO_PICKS

        coreset = pick(min(size, n), np.arange(n), NO_PICKS, ANY_GAIN)
        if not len(coreset):
            return Sifted(coreset, {}, before.least_optimum)
        singles = gains_after(executor, replica, objective.seconds, NO_PICKS, np.arange(n), exact=True)
        least_optimum = max(before.least_optimum, math.fsum(replay(executor, objective, coreset[:k]).gains))
        lowest, highest = (math.floor(math.log(each, 1 + epsilon)) for each in (least_optimum / (2 * k), singles.max()))
        sieves = {level: before.sieves.get(level, NO_PICKS) for level in range(lowest, highest + 1)}
        for picks, levels in _open_sieves(sieves, k):
            threshold = (1 + epsilon) ** levels[0]
            candidates = first_new + np.flatnonzero(singles[first_new:] >= threshold)
            sieves[levels[0]] = filled = np.append(picks, pick(k - len(picks), candidates, picks, threshold))
            if len(levels) > 1 and len(filled) > len(picks):
                # Under a higher threshold greedy makes the same picks, and stops at the first that gains too little.
                least_gains = np.minimum.accumulate(replay(executor, objective, filled).gains[len(picks) :])
                for level in levels[1:]:
                    sieves[level] = filled[: len(picks) + np.count_nonzero(least_gains >= (1 + epsilon) ** level)]
    return Sifted(coreset, sieves, least_optimum)
