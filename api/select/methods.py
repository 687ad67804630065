"""Runs one of the methods of `maximize` on a checked problem, then scores the picks and bounds the optimum."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.metric_rows import reserve
from coresift.dispatch.kept import Kept
from coresift.dispatch.parts import Broadcast
from coresift.dispatch.settings import Settings, positive_integer
from coresift.dispatch.verbs import Executor
from coresift.kernels.types import F64Array, I64Array
from coresift.select import coreset, coreset_group, neighbor_graph, sample
from coresift.select.coreset import CoresetParams
from coresift.select.dense_facility import DenseFacility
from coresift.select.evaluate import (
    ReplayResult,
    gather,
    kept_replica,
    limit_threads,
    open_executor,
    replay,
    replay_settings,
    reserve_if_large,
    resident,
)
from coresift.select.greedy import PASSES, max_improvement, solve
from coresift.select.lazy import GreedyProblem
from coresift.select.prepared import DeviceObjective, PreparedObjective
from coresift.select.result import Selection
from coresift.select.sparse_facility import SparseFacility

DEFAULT_EPSILON = 0.01

MAX_EXACT_SECONDS = 120  # of one core, so a minute on two
MIN_PASSES, PICKS_PER_PASS = (
    3,
    250,
)  # exact facility location takes so many passes over all pairs, and more for its picks
MAX_SAMPLED_PICKS = 1000  # the sample grows with k, and its time with the square of that

# The memory for each candidate, beside the objective's data and its oracles:
CANDIDATE_BYTES = 24  # its index, its group, and the objective's own weight and scale
SEARCH_BYTES = 150  # its gain and its rank in a search
DRAW_BYTES = 56  # its chance in a sample, and its cost under the picks


def _coreset_params(problem: GreedyProblem, n: int, options: dict[str, Any]) -> CoresetParams:
    """Check the options of ``method="coreset"``, and fill in the defaults for `n` candidates."""
    k = problem.constraints.k
    last_round = arrays.choice(options.get("last_round", "greedy"), "last_round", coreset.LAST_ROUNDS)
    is_pseudo_greedy = last_round != "greedy"
    min_size = 2 * k + 6 if is_pseudo_greedy else 1
    default_size = max(4 * k, min_size) if is_pseudo_greedy else k
    size = positive_integer(options.get("coreset_size", default_size), "coreset_size")
    replication = positive_integer(options.get("replication", 1), "replication")
    parts = positive_integer(options.get("parts", max(coreset.default_parts(n, size), replication)), "parts")
    if size < min_size:
        raise ValueError(f"coreset_size is {size}, but {last_round} needs at least 2k + 6 = {min_size}")
    if is_pseudo_greedy and not problem.constraints.only_size:
        raise ValueError(f"{last_round} cannot go with quotas or a budget; use last_round='greedy'")
    if replication > coreset.MAX_REPLICATION:
        raise ValueError(f"replication is {replication:,}, but may be at most {coreset.MAX_REPLICATION}")
    if replication > parts:
        raise ValueError(f"replication is {replication}, but there are only {parts} parts")
    if parts > max(n, 1) * replication and "parts" in options:
        raise InputError(Option("parts"), f" is {parts:,}, but there are only {n:,} candidates")
    return CoresetParams(parts, min(size, max(n, 1)), replication, last_round)


def _stochastic_draws(problem: GreedyProblem, epsilon: Any) -> int:
    """Return how many candidates stochastic greedy draws in each step."""
    epsilon = arrays.number(epsilon, "epsilon", positive=True)
    if epsilon >= 1:
        raise ValueError(f"epsilon must be between 0 and 1, but is {epsilon}")
    return math.ceil(len(problem.candidates) / problem.constraints.k * -math.log(epsilon))


def _prefix_bound(selected_value: float, gains: F64Array, problem: GreedyProblem) -> float:
    """Bound the optimum by exact greedy's own gains.

    Each pick had the highest gain of its step, so no k rows could then have added more than k times as much.
    """
    if not problem.constraints.only_size:
        return math.inf
    bounds = selected_value + np.cumsum(gains) - gains + problem.constraints.k * gains * (1 + 2 * problem.tie)
    return float(bounds.min(initial=math.inf))


def _facility_cost(
    executor: Executor, objective: PreparedObjective, picks: I64Array, replayed: ReplayResult
) -> float | None:
    """Return the weighted sum of distances to the nearest pick, if the objective is facility location."""
    if not len(picks) or not isinstance(objective, DenseFacility | SparseFacility):
        return None
    if isinstance(objective, SparseFacility):
        return objective.cost(picks)
    if objective.is_clamped:
        replayed = replay(executor, objective.unclamped(), picks)
    return float(replayed.costs[0].sum())


def _needs_one_pick(objective: PreparedObjective, problem: GreedyProblem) -> bool:
    """Return whether to pick one candidate even though none has a gain.

    That is facility location with all distances equal to the default D, as among equal rows. Any candidate is then a
    best first pick, and the rows need one.
    """
    is_first_pick = not len(problem.selected) and problem.constraints.budget == math.inf
    return is_first_pick and isinstance(objective, DenseFacility) and not objective.is_clamped


def _by_coresets(
    executor: Executor,
    objective: PreparedObjective,
    problem: GreedyProblem,
    params: CoresetParams,
    samples: int | None,
    settings: Settings,
) -> I64Array:
    """Run the two rounds of core-sets, on a sample of the demand rows if `samples` is given."""
    if samples is not None:
        objective, overrated = sample.sample_demand(objective, samples, sample.coreset_rng(problem.seed), {})
        candidates = problem.candidates[~overrated[problem.candidates]]
        problem = problem._replace(candidates=problem.constraints.top_up(candidates, problem.candidates))
    return coreset.two_rounds(executor, objective, problem, params, settings)


def _complete(
    executor: Executor,
    objective: PreparedObjective,
    problem: GreedyProblem,
    picks: I64Array,
    pick_more: Callable[[GreedyProblem], I64Array],
) -> I64Array:
    """Add to `picks` where a sample, or a union of core-sets, has run out of gains before the whole objective has."""
    constraints = problem.constraints
    if constraints.budget < math.inf:
        return picks
    more = picks
    while len(more) and len(picks) < constraints.k:
        more = pick_more(problem.after(picks)._replace(seed=problem.seed + len(picks)))
        picks = np.append(picks, more)

    # No sampled row may be near a small group. So fill its quota regardless, and keep the picks that truly gain.
    if len(picks) < constraints.k and objective.monotone and not constraints.only_size:
        rest = problem.after(picks)
        more = pick_more(rest._replace(constraints=dataclasses.replace(rest.constraints, min_gain=-math.inf)))
        gains = replay(executor, objective, np.append(rest.selected, more)).gains[len(rest.selected) :]
        picks = np.append(picks, more[gains >= constraints.min_gain])
    return picks


def _rounds_of_coresets(
    executor: Executor,
    objective: PreparedObjective,
    problem: GreedyProblem,
    params: CoresetParams,
    pick: Callable[[GreedyProblem, CoresetParams], I64Array],
) -> I64Array:
    """Call `pick`, which runs the two rounds, until the picks are complete."""
    later = params._replace(size=max(params.size, problem.constraints.k), last_round="greedy")
    return _complete(executor, objective, problem, pick(problem, params), lambda rest: pick(rest, later))


def _with_candidates(problem: GreedyProblem, n: int, settings: Settings) -> GreedyProblem:
    """Return the problem with its candidates listed, and its groups and costs in memory."""
    settings.require(CANDIDATE_BYTES * n, f"selecting among {n:,} candidates")
    return problem._replace(
        candidates=np.delete(np.arange(n), problem.selected), constraints=problem.constraints.gather()
    )


def _score(
    executor: Executor,
    objective: PreparedObjective,
    selected: I64Array,
    picks: I64Array,
    replica: Broadcast | None = None,
) -> tuple[Selection, float]:
    """Return the selection without a bound, and the value of `selected` alone."""
    all_picks = np.append(selected, picks)
    on_device = resident(executor, objective, replica)
    replayed = replay(executor, on_device, all_picks)
    cost = _facility_cost(
        executor, on_device if isinstance(on_device, DenseFacility) else objective, all_picks, replayed
    )
    selected_gains, gains = np.split(replayed.gains, [len(selected)])
    return Selection(picks, picks.copy(), gains, math.fsum(replayed.gains), None, cost), math.fsum(selected_gains)


def _coresets_on_workers(
    objective: PreparedObjective, problem: GreedyProblem, params: CoresetParams, samples: int, settings: Settings
) -> Selection | None:
    """Run ``method="coreset"`` on rows that the workers keep. Return None if they cannot hold them all."""
    passes = PASSES * min(samples / objective.n, 1) + problem.constraints.k / objective.n
    with open_executor(objective, settings, passes, params.parts) as executor:
        kept = coreset_group.kept_by_ranks(executor, objective, params.replication)
        if kept is None:
            return None
        kept = kept.prepare(settings)
        pick = functools.partial(coreset_group.two_rounds, executor, kept, samples=samples)
        picks = _rounds_of_coresets(executor, kept, problem, params, pick)
        if not len(picks) and _needs_one_pick(kept, problem):
            problem = _with_candidates(problem, kept.n, settings)
            picks = problem.constraints.top_up(picks, problem.candidates)[:1]
        return _score(executor, kept, problem.selected, picks)[0]


def automatic_method(objective: PreparedObjective, k: int) -> str:
    """Return "greedy", unless facility location would take over about a minute. The machine has no say in it."""
    if not (isinstance(objective, DenseFacility) and objective.has_rows):
        return "greedy"
    seconds = objective.seconds * (MIN_PASSES + k / PICKS_PER_PASS)
    if seconds <= MAX_EXACT_SECONDS:
        return "greedy"
    return "sample" if k <= MAX_SAMPLED_PICKS or objective.on_dask else "neighbors"


def _by_neighbors(
    objective: PreparedObjective, problem: GreedyProblem, bound: bool | None, settings: Settings
) -> Selection:
    method = Option("method", "neighbors")
    if not (isinstance(objective, DenseFacility) and objective.has_rows):
        raise InputError(method, " is for facility location on rows, and not on distances or in a sum")
    if bound:
        raise InputError(Option("bound"), " cannot go with ", method, ", which never compares all pairs")
    gathered = gather(objective, settings)
    assert isinstance(gathered, DenseFacility)
    held = (CANDIDATE_BYTES + SEARCH_BYTES) * objective.n
    return neighbor_graph.select(
        gathered, problem, reserve(settings, held, f"selecting among {objective.n:,} candidates")
    )


def _reserve_memory(
    objective: PreparedObjective,
    k: int,
    params: CoresetParams | None,
    samples: int | None,
    searches_all: bool,
    settings: Settings,
) -> Settings:
    """Check that what the host's steps hold will fit, and return the settings that leave the rest to the oracles."""
    n_rows = max(objective.n, objective.demand_rows)
    held = CANDIDATE_BYTES * n_rows + objective.own_bytes + objective.subset_bytes(k)
    if samples is not None:
        held += DRAW_BYTES * n_rows + sample.sample_bytes(objective, samples)
        if params is None:
            drawn = min(sample.max_candidates(k, samples), objective.n)
            held += objective.subset_bytes(drawn) + SEARCH_BYTES * drawn
    if params is not None:
        held += params.held_bytes(objective, k)
    if searches_all:
        held += SEARCH_BYTES * objective.n
    settings = reserve_if_large(settings, held, f"selecting among {objective.n:,} candidates")
    if params is not None:  # each thread has an oracle of its own
        shared_bytes = 0 if objective.on_dask else 2 * objective.nbytes
        settings = limit_threads(settings, objective.state_bytes(params.size), shared_bytes)
    return replay_settings(objective, settings)


def run_method(
    objective: PreparedObjective,
    problem: GreedyProblem,
    method: str,
    options: dict[str, Any],
    bound: bool | None,
    settings: Settings,
    kept: Kept,
) -> Selection:
    """Return the selection, with positions for ids. `options` has those options of `method` that the user gave.

    All rows but the selected are candidates. `problem` does not list them, since they may be too many for the client.
    The objective's data stays on a GPU in `kept`, if there is room.
    """
    k = problem.constraints.k
    params = _coreset_params(problem, objective.n - len(problem.selected), options) if method == "coreset" else None
    samples = min(positive_integer(options.get("samples", sample.default_samples(k)), "samples"), arrays.MAX_ROWS)
    may_stay = params is not None and not bound and settings.client is not None
    if may_stay and coreset_group.is_all_on_dask(objective):
        assert params is not None
        if (found := _coresets_on_workers(objective, problem, params, samples, settings)) is not None:
            return found
    problem = _with_candidates(problem, objective.n, settings)
    if method == "stochastic":
        problem = problem._replace(draws=_stochastic_draws(problem, options.get("epsilon", DEFAULT_EPSILON)))
    objective = objective.prepare(settings)
    if objective.on_dask:  # what is gathered is for this call alone
        kept = Kept()
    if method in ("greedy", "stochastic"):
        objective = gather(objective, settings)
    if method == "neighbors":
        return _by_neighbors(objective, problem, bound, settings)

    may_sample = method == "sample" or (params is not None and (objective.on_dask or "samples" in options))
    does_sample = may_sample and (params is not None or sample.differs_from_greedy(objective, k, samples))
    sample_size = samples if does_sample else None
    bound = objective.monotone and (not may_sample if bound is None else bound)
    only_facilities = all(isinstance(summand, DenseFacility) for _, summand in objective.summands())
    searches_all = bound or not does_sample or not only_facilities
    settings = _reserve_memory(objective, k, params, sample_size, searches_all, settings)

    share = min(samples / objective.n, 1) if may_sample else 1
    passes = PASSES * (share**2 if method == "sample" else share)  # "sample" draws the candidates too
    with open_executor(objective, settings, passes + k / objective.n, kept=kept) as executor:
        staying = kept_replica(executor, objective, kept)
        if only_facilities:  # their samples and subsets are then taken on the GPU
            objective = resident(executor, objective, staying)
        improvement = None
        if params is not None:
            pick = functools.partial(_by_coresets, executor, objective, samples=sample_size, settings=settings)
            picks = _rounds_of_coresets(executor, objective, problem, params, pick)
        elif method == "sample":
            pick = functools.partial(sample.greedy_on_sample, executor, objective, size=samples, settings=settings)
            picks = _complete(executor, objective, problem, pick(problem), pick)
        else:
            replica = staying or executor.broadcast(objective, DeviceObjective)
            picks, improvement = solve(executor, replica, problem, objective.seconds, bound=bound)
            del replica  # unless it stays, its memory is needed for the replay
        if not len(picks) and _needs_one_pick(objective, problem):
            picks = problem.constraints.top_up(picks, problem.candidates)[:1]
            improvement = None
        if bound and improvement is None:
            replica = staying or executor.broadcast(gather(objective, settings), DeviceObjective)
            improvement = max_improvement(executor, replica, problem, objective.seconds, picks)
            del replica

        found, selected_value = _score(executor, objective, problem.selected, picks, staying)

    if improvement is None:
        return found
    by_prefix = _prefix_bound(selected_value, found.gains, problem) if method == "greedy" else math.inf
    upper_bound = max(found.value, min(found.value + improvement, by_prefix, objective.ceiling))
    return dataclasses.replace(found, upper_bound=upper_bound)
