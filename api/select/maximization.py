"""`maximize`."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coresift.data import arrays
from coresift.dispatch.settings import Settings, current, flag, positive_integer
from coresift.dispatch.verbs import Executor
from coresift.kernels.distance import TIE
from coresift.kernels.types import F64Array, I64Array
from coresift.select import coreset, sample
from coresift.select.constraints import ANY_GAIN, Constraints, as_rules
from coresift.select.evaluate import Trace, for_replay, holding, loaded, opened, trace
from coresift.select.facility import Facility
from coresift.select.greedy import PASSES, Greedy, solve
from coresift.select.lazy import Problem
from coresift.select.objective import Objective, SetFunction, as_objective
from coresift.select.prepared import DeviceObjective, PreparedObjective
from coresift.select.result import Selection
from coresift.select.table import SparseFacility

OPTIONS = {
    "greedy": (),
    "stochastic": ("epsilon",),
    "sample": ("samples",),
    "coreset": ("parts", "coreset_size", "replication", "last_round", "samples"),
}
EPSILON = 0.01
# For each candidate, beside the objective's data and its oracles:
RULES_BYTES = 24  # its number, its group, and the objective's own weight and scale
OPTION_BYTES = 64  # while ids, groups, costs or labels are matched and numbered
SEARCH_BYTES = 150  # its gain and its rank in a search
DRAW_BYTES = 56  # its chance in a sample, and its cost under the picks


def _design(problem: Problem, options: dict[str, Any]) -> coreset.Design:
    rules, n = problem.rules, len(problem.candidates)
    last_round = arrays.choice(options.get("last_round", "greedy"), "last_round", coreset.LAST_ROUNDS)
    fewest = 1 if last_round == "greedy" else 2 * rules.k + 6
    size = positive_integer(
        options.get("coreset_size", rules.k if fewest == 1 else max(4 * rules.k, fewest)), "coreset_size"
    )
    replication = positive_integer(options.get("replication", 1), "replication")
    parts = positive_integer(options.get("parts", max(coreset.default_parts(n, size), replication)), "parts")
    if size < fewest:
        raise ValueError(f"coreset_size is {size}, but {last_round} needs at least 2k + 6 = {fewest}")
    if fewest > 1 and not rules.plain:
        raise ValueError(f"{last_round} cannot go with quotas or a budget")
    if replication > coreset.MOST_REPLICATION:
        raise ValueError(f"replication is {replication:,}, but may be at most {coreset.MOST_REPLICATION}")
    if replication > parts:
        raise ValueError(f"replication is {replication}, but there are only {parts} parts")
    if parts > max(n, 1) * replication and "parts" in options:
        raise ValueError(f"parts is {parts:,}, but there are only {n:,} candidates")
    return coreset.Design(parts, min(size, max(n, 1)), replication, last_round)


def _draws(problem: Problem, epsilon: Any) -> int:
    if (epsilon := arrays.number(epsilon, "epsilon", positive=True)) >= 1:
        raise ValueError(f"epsilon must be between 0 and 1, but is {epsilon}")
    return math.ceil(len(problem.candidates) / problem.rules.k * -math.log(epsilon))


def _prefix_bound(before: float, gains: F64Array, rules: Constraints, tie: float) -> float:
    """Each greedy pick had the highest gain of its time, so no k rows could have added more than k times as much."""
    bounds = before + np.cumsum(gains) - gains + rules.k * gains * (1 + 2 * tie)
    return float(bounds.min(initial=math.inf)) if rules.plain else math.inf


def _cost(run: Executor, term: PreparedObjective, picks: I64Array, found: Trace) -> float | None:
    if not len(picks) or not isinstance(term, Facility | SparseFacility):
        return None
    if isinstance(term, SparseFacility):
        return term.cost(picks)
    return float((found if term.unclamped() is term else trace(run, term.unclamped(), picks)).costs[0].sum())


def _all_serve_alike(term: PreparedObjective, problem: Problem) -> bool:
    """With no gain under a D that bounds all distances, every candidate is a best first pick, as among equal rows."""
    unbounded = not len(problem.selected) and problem.rules.budget == math.inf
    return unbounded and isinstance(term, Facility) and term.unclamped() is term


def _by_coresets(
    run: Executor,
    term: PreparedObjective,
    problem: Problem,
    design: coreset.Design,
    samples: int | None,
    settings: Settings,
) -> I64Array:
    if samples is not None:
        term, overrated = sample.thinned(term, samples, np.random.default_rng([problem.seed, 1]), {})
        fair = problem.rules.enough(problem.candidates[~overrated[problem.candidates]], problem.candidates)
        problem = problem._replace(candidates=fair)
    return coreset.two_rounds(run, term, problem, design, settings)


def _completed(
    run: Executor, term: PreparedObjective, problem: Problem, picks: I64Array, pick: Callable[[Problem], I64Array]
) -> I64Array:
    """Go on where a sample, or a union of core-sets, has run out of gains before the whole objective has."""
    more, rules = picks, problem.rules
    if rules.budget < math.inf:
        return picks
    while len(more) and len(picks) < rules.k:
        more = pick(problem.after(picks)._replace(seed=problem.seed + len(picks)))
        picks = np.append(picks, more)
    if len(picks) < rules.k and term.monotone and not rules.plain:  # no sampled row may be near a small group
        rest = problem.after(picks)
        more = pick(rest._replace(rules=dataclasses.replace(rest.rules, least=-math.inf)))
        gains = trace(run, term, np.append(rest.selected, more)).gains[len(rest.selected) :]
        picks = np.append(picks, more[gains >= rules.least])
    return picks


def _within_memory(
    term: PreparedObjective,
    k: int,
    design: coreset.Design | None,
    samples: int | None,
    searches_all: bool,
    settings: Settings,
) -> Settings:
    """Ask for the memory that the host's steps hold, and return the settings that leave the rest to the oracles."""
    held = RULES_BYTES * max(term.n, term.demand_rows) + term.own_bytes + term.among_bytes(k)
    if samples is not None:
        drawn = min(sample.most_candidates(k, samples), term.n)
        held += DRAW_BYTES * max(term.n, term.demand_rows) + sample.thinned_bytes(term, samples)
        held += 0 if design else term.among_bytes(drawn) + SEARCH_BYTES * drawn
    if design:
        held += design.held_bytes(term, k)
    held += SEARCH_BYTES * term.n * searches_all
    settings = holding(settings, held, f"selecting among {term.n:,} candidates")
    if design:  # each thread has an oracle of its own
        shared = 2 * term.nbytes * (not term.lazy)
        room = max(settings.free_memory() - shared, 0) // term.state_bytes(design.size)
        settings = dataclasses.replace(settings, threads=max(min(settings.thread_count, room), 1))
    return for_replay(term, settings)


def _select(
    term: PreparedObjective,
    problem: Problem,
    method: str,
    options: dict[str, Any],
    bound: bool | None,
    settings: Settings,
) -> Selection:
    design, k = _design(problem, options) if method == "coreset" else None, problem.rules.k
    samples = positive_integer(options.get("samples", sample.default_samples(k)), "samples")
    samples = min(samples, arrays.MAX_ROWS)
    if method == "stochastic":
        problem = problem._replace(draws=_draws(problem, options.get("epsilon", EPSILON)))
    term = term.surveyed(settings)
    if method in ("greedy", "stochastic"):
        term = loaded(term, settings)
    samples_rows = method == "sample" or (design is not None and (term.lazy or "samples" in options))
    passes = PASSES * (min(samples / term.n, 1) ** (1 + (method == "sample")) if samples_rows else 1)
    bound = term.monotone and (not samples_rows if bound is None else bound)
    size = samples if samples_rows and (design or sample.draws_rows(term, k, samples)) else None
    searches_all = bound or size is None or any(not isinstance(each, Facility) for _, each in term.summands())
    settings = _within_memory(term, k, design, size, searches_all, settings)

    with opened(term, settings, passes + k / term.n) as run:
        greedy = None
        if design:
            picks = _by_coresets(run, term, problem, design, size, settings)
            larger = design._replace(size=max(design.size, k), last_round="greedy")
            again = functools.partial(_by_coresets, run, term, design=larger, samples=size, settings=settings)
            picks = _completed(run, term, problem, picks, again)
        elif method == "sample":
            again = functools.partial(sample.sample, run, term, size=samples, settings=settings)
            picks = _completed(run, term, problem, again(problem), again)
        else:
            picks, greedy = solve(run, run.replicate(term, DeviceObjective), problem, term.seconds)
        if not len(picks) and _all_serve_alike(term, problem):
            picks = problem.rules.enough(picks, problem.candidates)[:1]
        headroom = None
        if bound:
            greedy = greedy or Greedy(
                run, run.replicate(loaded(term, settings), DeviceObjective), problem, term.seconds
            )
            headroom = greedy.headroom(picks)
        del greedy
        together = np.append(problem.selected, picks)
        found = trace(run, term, together)
        cost = _cost(run, term, together, found)

    before, gains, value = *np.split(found.gains, [len(problem.selected)]), math.fsum(found.gains)
    if headroom is None:
        return Selection(picks, picks.copy(), gains, value, None, cost)
    early = _prefix_bound(math.fsum(before), gains, problem.rules, problem.tie) if method == "greedy" else math.inf
    return Selection(picks, picks.copy(), gains, value, max(value, min(value + headroom, early, term.ceiling)), cost)


def maximize(
    f: Objective | SetFunction,
    k: int | None = None,
    *,
    method: str = "greedy",
    ids: Any = None,
    selected: Any = None,
    groups: Any = None,
    quotas: Any = None,
    costs: ArrayLike | Mapping[Any, float] | None = None,
    budget: float | None = None,
    fill: bool = False,
    bound: bool | None = None,
    epsilon: float | None = None,
    samples: int | None = None,
    parts: int | None = None,
    coreset_size: int | None = None,
    replication: int | None = None,
    last_round: str | None = None,
    random_state: int | np.random.Generator | None = 0,
    device: str | None = None,
    client: Any = None,
) -> Selection:
    """Pick up to `k` candidates that make a submodular objective large.

    Gains within 1e-9 of the best, relatively, are a tie, and the lowest index wins. In facility location, a gain that
    dwarfs the remaining cost is judged on that cost instead.

    Parameters
    ----------
    f : Objective or SetFunction
    k : int
        The number of new picks. With a budget it is optional. There are fewer if the budget runs out, or if no
        candidate would add anything.
    method : {"greedy", "stochastic", "sample", "coreset"}
        ``"greedy"`` gives plain greedy's picks. ``"stochastic"`` takes the best of a random draw in each step.
        ``"sample"`` runs facility location on a sample of its rows. ``"coreset"`` runs greedy on random parts, and then
        on their picks.
    ids : sequence, optional
        One for each candidate. By default a frame's index, a mapping's keys or a graph's labels, if `f` came from one.
    selected : sequence, optional
        Candidates that are already chosen: their ids if `ids` is given or `f` came from a graph or a mapping, else
        their positions. Beside a frame, labels of its index also do. They count against no limit.
    groups, quotas : optional
        Each candidate's group, and the most picks from a group: one number, or a mapping from groups to numbers.
    costs, budget : optional
        Each candidate's cost, and the most that the picks may cost together. Like `ids` and `groups`, costs in a Series
        or a mapping are matched by label.
    fill : bool
        Go on to `k` picks even where they add nothing, or less.
    bound : bool, optional
        Whether to work out ``upper_bound`` for a monotone `f`. By default, unless rows are sampled.
    epsilon : float, default 0.01
        ``"stochastic"`` draws ``n / k * ln(1 / epsilon)`` candidates in each step.
    samples : int, default max(10,000, 50 k)
        The demand rows of ``"sample"``, and of ``"coreset"`` on a Dask array or if it is given.
    parts : int, optional
        For ``"coreset"``. By default ``√(n / coreset_size)``, and at most 64.
    coreset_size : int, optional
        The picks of each part. By default k, or 4 k for PseudoGreedy.
    replication : int, default 1
        The parts that each candidate goes to.
    last_round : {"greedy", "pseudo_greedy", "full_pseudo_greedy"}
        How ``"coreset"`` picks among the parts' picks.
    random_state : int, Generator or None
    device, client : optional
        As in `config`.

    Returns
    -------
    Selection

    Examples
    --------
    >>> import coresift as cs
    >>> f = cs.Coverage([{1, 2, 3}, {1, 2, 4}, {5}, {6, 7}])
    >>> cs.maximize(f, 2).indices
    array([0, 3])
    >>> cs.maximize(f, 2, groups=["a", "b", "b", "a"], quotas=1).indices
    array([0, 1])
    >>> cs.maximize(f, costs=[9, 3, 1, 1], budget=5).indices
    array([3, 1, 2])
    """
    objective, method = as_objective(f), arrays.choice(method, "method", OPTIONS)
    term, settings = objective._term, current(device=device, client=client)
    given = {"epsilon": epsilon, "samples": samples, "parts": parts, "coreset_size": coreset_size}
    given |= {"replication": replication, "last_round": last_round}  # type: ignore[dict-item]
    options = {name: value for name, value in given.items() if value is not None}
    for name in options.keys() - OPTIONS[method]:
        raise ValueError(f"{name} is for method={next(m for m in OPTIONS if name in OPTIONS[m])!r}, not {method!r}")
    matches = any(option is not None for option in (ids, groups, costs))
    settings.require((RULES_BYTES + OPTION_BYTES * matches) * term.n, f"selecting among {term.n:,} candidates")
    objective._check()
    labels = objective._labels(ids)
    chosen, groups, costs = labels.selected(selected), labels.aligned(groups, "groups"), labels.aligned(costs, "costs")
    available = np.delete(np.arange(term.n), chosen)
    rules = as_rules(term.n, available, k, groups, quotas, costs, budget)
    if flag(fill, "fill") or (term.needs_size and budget is None):
        rules = dataclasses.replace(rules, least=-np.finfo(np.float64).max if budget is not None else -math.inf)
    else:
        rules = dataclasses.replace(rules, least=ANY_GAIN)
    term = term.for_size(len(chosen) + rules.k)
    tie = 0.0 if term.integral and budget is None else TIE
    problem = Problem(available, chosen, rules, tie, seed=arrays.seed_of(random_state))
    found = _select(term, problem, method, options, None if bound is None else flag(bound, "bound"), settings)
    if objective._term.needs_size and len(found.indices) != rules.k:  # a budget ran out before the expected size
        picks = np.append(chosen, found.indices)
        found = dataclasses.replace(found, value=objective.value(picks, device=device, client=client))
    return labels.attach(found)
