"""Greedy on a weighted sample of the demand rows, for facility location on millions of them.

A small first round finds rough picks. The second round draws half of its rows by their cost under those picks, so that
small far clusters are not missed (importance sampling as in Bachem, Lucic and Krause, KDD 2018). Candidates are sampled
too. Summands other than facility location on rows are left whole.
"""

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor
from coresift.kernels.distance import Points
from coresift.kernels.types import F64Array, I64Array
from coresift.select.dense_facility import DenseFacility
from coresift.select.evaluate import gather, replay
from coresift.select.greedy import restrict_problem, solve
from coresift.select.lazy import GreedyProblem
from coresift.select.prepared import DeviceObjective, PreparedObjective, weighted_sum
from coresift.select.ranking import highest

# The sizes of the samples grow with k, so that each pick has some rows to represent and some rivals.
MIN_ROWS, ROWS_PER_PICK = 10_000, 50
MIN_CANDIDATES, CANDIDATES_PER_PICK = 20_000, 20
FIRST_ROUND_DIVISOR = 4  # the first round has this many times fewer rows and candidates
MAX_INFLATION = 4  # a sampled row that stands for more rows would overrate its gain on itself, so it is no candidate


def default_samples(k: int) -> int:
    return max(MIN_ROWS, ROWS_PER_PICK * k)


def max_candidates(k: int, samples: int) -> int:
    return max(MIN_CANDIDATES, CANDIDATES_PER_PICK * k, samples // 2)


def _samplable(objective: PreparedObjective) -> dict[int, DenseFacility]:
    """Return the summands whose demand rows can be sampled, by their index among all summands."""
    summands = enumerate(summand for _, summand in objective.summands())
    return {i: summand for i, summand in summands if isinstance(summand, DenseFacility) and summand.has_rows}


def differs_from_greedy(objective: PreparedObjective, k: int, samples: int) -> bool:
    """Return whether there are so many rows or candidates that the method "sample" leaves some out."""
    facilities = _samplable(objective).values()
    return any(objective.n > max_candidates(k, samples) or len(each.weights) > samples for each in facilities)


def sample_bytes(objective: PreparedObjective, samples: int) -> int:
    """Return the memory of the demand rows that `sample_demand` copies, and of the converted rows it draws from."""
    facilities = _samplable(objective).values()
    tables = {rows for each in facilities for rows in (each.demand, each.candidates)}
    converted = sum(rows.nbytes for rows in tables if isinstance(rows, Points) and rows.converted)
    sampled = [each for each in facilities if len(each.weights) > samples]
    return converted + sum(each.demand.nbytes * samples // len(each.weights) for each in sampled)


def coreset_rng(seed: int) -> np.random.Generator:
    """Return the generator for the sample of ``method="coreset"``. Its numbers are not those that deal the parts."""
    return np.random.default_rng([seed, 1])


def draw_priorities(chances: F64Array, rng: np.random.Generator) -> F64Array:
    """Return a priority for each row, from one step of the generator each."""
    return chances / (1 - rng.random(len(chances)))


def _priority_sample(chances: F64Array, size: int, rng: np.random.Generator) -> tuple[I64Array, F64Array]:
    return by_priority(draw_priorities(chances, rng), chances, size)


def by_priority(priorities: F64Array, chances: F64Array, size: int) -> tuple[I64Array, F64Array]:
    """Return `size` rows drawn by their `chances` (Duffield, Lund and Thorup 2007), and how many each stands for."""
    rows = highest(priorities, size + 1)
    first_left_out = rows[priorities[rows].argmin()]
    rows = rows[rows != first_left_out]
    return rows, np.maximum(1, priorities[first_left_out] / np.where(chances[rows] > 0, chances[rows], np.inf))


def sample_demand(
    objective: PreparedObjective, size: int, rng: np.random.Generator, chances: dict[int, F64Array]
) -> tuple[PreparedObjective, NDArray[np.bool_]]:
    """Return the objective with at most `size` demand rows in each summand, and which candidates that overrates.

    Summand i draws its rows by ``chances[i]`` or, if there is no such entry, by their weights.
    """
    summands = list(objective.summands())
    overrated = np.zeros(objective.n, np.bool_)
    for i, facility in _samplable(objective).items():
        if len(facility.weights) > size:
            rows, inflation = _priority_sample(chances.get(i, facility.weights), size, rng)
            factor, _ = summands[i]
            summands[i] = factor, facility.restrict_demand(rows, facility.weights[rows] * inflation)
            if facility.demand is facility.candidates:
                overrated[rows[inflation > MAX_INFLATION]] = True
    return weighted_sum(summands), overrated


def _greedy_among(
    executor: Executor, objective: PreparedObjective, problem: GreedyProblem, candidates: I64Array, settings: Settings
) -> I64Array:
    """Run greedy on some of the problem's candidates, and load no others."""
    if not len(candidates):
        return candidates
    rows, restricted = restrict_problem(problem, candidates)
    part = gather(objective if len(rows) == objective.n else objective.subset(rows), settings)
    picks, _ = solve(executor, executor.broadcast(part, DeviceObjective), restricted, part.seconds)
    return rows[picks]


def greedy_on_sample(
    executor: Executor, objective: PreparedObjective, problem: GreedyProblem, size: int, settings: Settings
) -> I64Array:
    """Return the picks of the second round, which has `size` demand rows."""
    constraints = problem.constraints
    facilities = _samplable(objective)
    n_candidates = max_candidates(constraints.k, size)
    is_small = len(problem.candidates) <= n_candidates and all(len(f.weights) <= size for f in facilities.values())
    if not facilities or is_small:
        return _greedy_among(executor, objective, problem, problem.candidates, settings)

    # Some candidates are always kept, because a draw would miss them: the cheapest, and the other summands' best.
    rng = np.random.default_rng(problem.seed)
    kept = problem.candidates[:0]
    if constraints.budget < np.inf:
        affordable = problem.candidates[constraints.costs[problem.candidates] <= constraints.budget]
        problem = problem._replace(candidates=affordable)
        shuffled = rng.permutation(affordable)
        kept = np.sort(shuffled[highest(-constraints.costs[shuffled], n_candidates // FIRST_ROUND_DIVISOR)])
    others = [summand for i, summand in enumerate(objective.summands()) if i not in facilities]
    if others:
        kept = np.union1d(kept, _greedy_among(executor, weighted_sum(others), problem, problem.candidates, settings))

    # If a summand's demand rows are the candidates, its chances also serve to draw those.
    own_rows = next((i for i, facility in facilities.items() if facility.demand is facility.candidates), None)
    chances: dict[int, F64Array] = {}
    for divisor in (FIRST_ROUND_DIVISOR, 1):
        sampled, overrated = sample_demand(objective, -(-size // divisor), rng, chances)
        candidates = problem.candidates[~overrated[problem.candidates]]
        if len(candidates) > n_candidates // divisor:
            own_chances = chances[own_rows][candidates] if own_rows in chances else np.ones(len(candidates))
            candidates = candidates[_priority_sample(own_chances, n_candidates // divisor, rng)[0]]
        candidates = constraints.top_up(np.union1d(candidates, kept), rng.permutation(problem.candidates))
        picks = _greedy_among(executor, sampled, problem, candidates, settings)

        all_picks = np.append(problem.selected, picks)
        if divisor > 1 and len(all_picks):
            kept = np.union1d(kept, picks)
            for i, facility in facilities.items():
                (costs,) = replay(executor, facility, all_picks, each_row=True).costs
                chances[i] = facility.weights / (facility.weights.sum() or 1) + costs / (costs.sum() or 1)
    return picks
