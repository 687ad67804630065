"""`maximize`: checks the arguments, and turns the user's ids into positions and back. `methods` does the picking."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.dispatch.parts import is_dask
from coresift.dispatch.settings import current, flag
from coresift.kernels.distance import TIE
from coresift.select.assignment import facility_of
from coresift.select.base import BaseObjective, as_objective
from coresift.select.constraints import ANY_GAIN, as_constraints
from coresift.select.custom import SetFunction
from coresift.select.evaluate import NO_PICKS
from coresift.select.lazy import GreedyProblem
from coresift.select.methods import CANDIDATE_BYTES, automatic_method, run_method
from coresift.select.result import Selection

METHOD_OPTIONS = {
    "greedy": (),
    "auto": (),
    "stochastic": ("epsilon",),
    "sample": ("samples",),
    "neighbors": (),
    "coreset": ("parts", "coreset_size", "replication", "last_round", "samples"),
}
MATCHING_BYTES = 64  # for each candidate, while ids, groups or costs are matched by label and numbered


def _method_options(method: str, **options: Any) -> dict[str, Any]:
    """Return the options that were given, and refuse any that belongs to another method."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in METHOD_OPTIONS[method]:
            owner = next(other for other, names in METHOD_OPTIONS.items() if name in names)
            raise InputError(Option(name), " is for ", Option("method", owner), f", not {method!r}")
    return given


def _min_gain(fill: bool, needs_size: bool, has_budget: bool) -> float:
    """Return the gain below which picking stops. An objective that depends on the number of picks must get all k."""
    if has_budget:  # finite even with `fill`, which tells `Constraints.are_met_by` that fewer than k picks will do
        return float(-np.finfo(np.float64).max) if fill else ANY_GAIN
    return -math.inf if fill or needs_size else ANY_GAIN


def _meeting_minimums(free: Selection, problem: GreedyProblem, run: Callable[[GreedyProblem], Selection]) -> Selection:
    """Keep the `free` picks for as long as the minimums allow, and then pick only from groups that lack some.

    The allowed sets form a matroid, and that is greedy on it (El Halabi et al., NeurIPS 2020).
    """
    constraints = problem.constraints
    first = constraints.within_minimums(free.indices)
    lacking = constraints.for_minimums(first)
    if not lacking.k:
        return free
    rest = run(problem._replace(selected=np.append(problem.selected, first), constraints=lacking))
    picks, gains = np.append(first, rest.indices), np.append(free.gains[: len(first)], rest.gains)
    return Selection(picks, picks.copy(), gains, rest.value, free.upper_bound, rest.cost)


def maximize(
    f: BaseObjective | SetFunction,
    k: int | float | None = None,
    *,
    method: str = "greedy",
    ids: Any = None,
    selected: Any = None,
    groups: Any = None,
    quotas: Any = None,
    min_quotas: Any = None,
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
    k : int or float
        The number of new picks, or below 1 their share of the candidates. With a budget it is optional. There are fewer
        if the budget runs out, or if no candidate would add anything.
    method : {"greedy", "stochastic", "sample", "neighbors", "coreset", "auto"}
        ``"greedy"`` gives plain greedy's picks. ``"stochastic"`` takes the best of a random draw in each step.
        ``"sample"`` runs facility location on a sample of its rows, and ``"neighbors"`` on each row's nearest
        candidates, which suits a large k. ``"coreset"`` runs greedy on random parts, and then on their picks.
        ``"auto"`` is ``"greedy"``, unless facility location would take two cores over about a minute.
    ids : sequence, optional
        One for each candidate. By default a frame's index, a mapping's keys or a graph's labels, if `f` came from one.
        If `f` is the `FacilityLocation` of a frame, this, `groups` and `costs` may each be the name of a column, which
        is then no feature.
    selected : sequence, optional
        Candidates that are already chosen: their ids if `ids` is given or `f` came from a graph or a mapping, else
        their positions. Beside a frame, labels of its index also do. They count against no limit.
    groups, quotas : optional
        Each candidate's group, and the most picks from a group: one number, or a mapping from groups to numbers.
        ``"proportional"`` shares k by the groups' sizes, and ``"equal"`` as evenly as those allow.
    min_quotas : int or mapping, optional
        The fewest picks from a group. One with fewer candidates gives them all.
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
        The demand rows of ``"sample"``, and of ``"coreset"`` on Dask rows or if it is given.
    parts : int, optional
        For ``"coreset"``. By default ``√(n / coreset_size)``, and at most 64; or, if that is more, one for each
        32,768 rows, up to 512.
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
    objective = as_objective(f)
    method = arrays.choice(method, "method", METHOD_OPTIONS)
    settings = current(device=device, client=client)
    options = _method_options(
        method,
        epsilon=epsilon,
        samples=samples,
        parts=parts,
        coreset_size=coreset_size,
        replication=replication,
        last_round=last_round,
    )
    objective, (ids, groups, costs) = objective._split_columns(settings, ids=ids, groups=groups, costs=costs)
    prepared = objective._prepared
    matching_bytes = (
        MATCHING_BYTES if any(column is not None and not is_dask(column) for column in (ids, groups, costs)) else 0
    )
    own_bytes = 0 if prepared.on_dask else CANDIDATE_BYTES
    settings.require((own_bytes + matching_bytes) * prepared.n, f"selecting among {prepared.n:,} candidates")
    objective._check_unchanged()

    labels = objective._labels(ids, settings)
    chosen = labels.selected(selected)
    groups = labels.align(groups, "groups")
    costs = labels.align(costs, "costs")
    constraints = as_constraints(prepared.n, chosen, k, groups, quotas, costs, budget, min_quotas)
    min_gain = _min_gain(flag(fill, "fill"), prepared.needs_size, budget is not None)
    constraints = dataclasses.replace(constraints, min_gain=min_gain)

    sized = prepared.for_size(len(chosen) + constraints.k)
    tie = 0.0 if sized.integral and budget is None else TIE
    problem = GreedyProblem(NO_PICKS, chosen, constraints, tie, seed=arrays.seed_of(random_state))
    bound = None if bound is None else flag(bound, "bound")
    if method == "auto":
        method = "greedy" if bound else automatic_method(sized, constraints.k)
    run = functools.partial(run_method, sized, method=method, options=options, settings=settings, kept=objective._kept)
    result = run(problem, bound=bound)
    if constraints.minimums is not None:
        result = _meeting_minimums(result, problem, functools.partial(run, bound=False))
    if not result._labelling and facility_of(sized):
        result = dataclasses.replace(
            result, _labelling=functools.partial(objective._nearest_picks, result.indices.copy(), chosen)
        )
    if prepared.needs_size and len(result) != constraints.k:  # the budget ran out before the size that was assumed
        result = dataclasses.replace(result, value=objective._value(np.append(chosen, result.indices), settings))
    return labels.attach(dataclasses.replace(result, method=method))
