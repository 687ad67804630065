"""Greedy on a weighted sample of the demand rows, for millions of them.

A small first round finds rough picks. The second draws half of its rows by their cost under those, so that small far
clusters are not missed (importance sampling as in Bachem, Lucic and Krause, KDD 2018).
"""

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor
from coresift.kernels.distance import Points
from coresift.kernels.types import F64Array, I64Array
from coresift.select.evaluate import loaded, trace
from coresift.select.facility import Facility
from coresift.select.greedy import narrowed, solve
from coresift.select.lazy import Problem
from coresift.select.prepared import DeviceObjective, PreparedObjective, weighted_sum
from coresift.select.ranking import highest

FEWEST_ROWS, ROWS_PER_PICK = 10_000, 50
FEWEST_CANDIDATES, CANDIDATES_PER_PICK = 20_000, 20
FIRST_ROUND = 4  # it has this many times fewer rows and candidates
MOST_INFLATION = 4  # a candidate that stands for more rows than this in the sample would overrate its gain on itself


def default_samples(k: int) -> int:
    return max(FEWEST_ROWS, ROWS_PER_PICK * k)


def most_candidates(k: int, samples: int) -> int:
    return max(FEWEST_CANDIDATES, CANDIDATES_PER_PICK * k, samples // 2)


def draws_rows(term: PreparedObjective, k: int, samples: int) -> bool:
    """Say whether the method "sample" differs from greedy."""
    facilities = _samplable(term).values()
    return any(term.n > most_candidates(k, samples) or len(each.weights) > samples for each in facilities)


def thinned_bytes(term: PreparedObjective, samples: int) -> int:
    """Return the memory of the demand rows that `thinned` copies, and of the converted rows that it draws from."""
    large = [each for each in _samplable(term).values() if len(each.weights) > samples]
    clouds = {rows for each in _samplable(term).values() for rows in (each.demand, each.candidates)}
    converted = sum(rows.nbytes for rows in clouds if isinstance(rows, Points) and rows.converted)
    return converted + sum(each.demand.nbytes * samples // len(each.weights) for each in large)


def _draw(shares: F64Array, size: int, rng: np.random.Generator) -> tuple[I64Array, F64Array]:
    """Return `size` rows and the rows that each stands for, by priority sampling (Duffield, Lund and Thorup 2007)."""
    priorities = shares / (1 - rng.random(len(shares)))
    rows = highest(priorities, size + 1)
    last = rows[priorities[rows].argmin()]
    rows = rows[rows != last]
    return rows, np.maximum(1, priorities[last] / np.where(shares[rows] > 0, shares[rows], np.inf))


def _samplable(term: PreparedObjective) -> dict[int, Facility]:
    return {i: each for i, (_, each) in enumerate(term.summands()) if isinstance(each, Facility) and each.has_rows}


def thinned(
    term: PreparedObjective, size: int, rng: np.random.Generator, shares: dict[int, F64Array]
) -> tuple[PreparedObjective, NDArray[np.bool_]]:
    """Return the term with at most `size` demand rows in each summand, and the candidates that it overrates."""
    summands, overrated = list(term.summands()), np.zeros(term.n, np.bool_)
    for i, facility in _samplable(term).items():
        if len(facility.weights) > size:
            rows, inflation = _draw(shares.get(i, facility.weights), size, rng)
            summands[i] = summands[i][0], facility.serving(rows, facility.weights[rows] * inflation)
            if facility.demand is facility.candidates:
                overrated[rows[inflation > MOST_INFLATION]] = True
    return weighted_sum(summands), overrated


def solve_among(
    run: Executor, term: PreparedObjective, problem: Problem, candidates: I64Array, settings: Settings
) -> I64Array:
    """Run greedy with only these candidates loaded."""
    if not len(candidates):
        return candidates
    rows, narrow = narrowed(problem, candidates)
    part = loaded(term if len(rows) == term.n else term.among(rows), settings)
    return rows[solve(run, run.replicate(part, DeviceObjective), narrow, part.seconds)[0]]


def sample(run: Executor, term: PreparedObjective, problem: Problem, size: int, settings: Settings) -> I64Array:
    rng, rules, facilities = np.random.default_rng(problem.seed), problem.rules, _samplable(term)
    most = most_candidates(rules.k, size)
    if not facilities or (len(problem.candidates) <= most and all(len(f.weights) <= size for f in facilities.values())):
        return solve_among(run, term, problem, problem.candidates, settings)

    kept = problem.candidates[:0]
    if rules.budget < np.inf:  # a draw would miss the cheap rows, and spend its places on those that cannot be bought
        problem = problem._replace(candidates=problem.candidates[rules.costs[problem.candidates] <= rules.budget])
        order = rng.permutation(problem.candidates)
        kept = np.sort(order[highest(-rules.costs[order], most // FIRST_ROUND)])
    if others := [summand for i, summand in enumerate(term.summands()) if i not in facilities]:
        # A draw would miss their best rows too.
        kept = np.union1d(kept, solve_among(run, weighted_sum(others), problem, problem.candidates, settings))
    own = next((i for i, facility in facilities.items() if facility.demand is facility.candidates), None)
    shares: dict[int, F64Array] = {}
    for fewer in (FIRST_ROUND, 1):
        thin, overrated = thinned(term, -(-size // fewer), rng, shares)
        candidates = problem.candidates[~overrated[problem.candidates]]
        if len(candidates) > most // fewer:
            chances = shares[own][candidates] if own in shares else np.ones(len(candidates))
            candidates = candidates[_draw(chances, most // fewer, rng)[0]]
        candidates = rules.enough(np.union1d(candidates, kept), rng.permutation(problem.candidates))
        picks = solve_among(run, thin, problem, candidates, settings)
        if fewer > 1 and len(so_far := np.append(problem.selected, picks)):
            kept = np.union1d(kept, picks)
            for i, facility in facilities.items():
                (costs,) = trace(run, facility, so_far).costs
                shares[i] = facility.weights / (facility.weights.sum() or 1) + costs / (costs.sum() or 1)
    return picks
