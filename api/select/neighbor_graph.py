"""``method="neighbors"``: facility location in which a row gains only from its nearest candidates.

With k of n candidates picked, most rows have a pick among their nearest few times n / k. So greedy runs on those lists,
in rounds. In the first, a row counts as served at the distance of its last neighbour. That overlooks a tight group that
is far from every pick. So later rounds start from true distances, and link each row without a listed pick to a sample
of such rows.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data.metric_rows import MetricRows, reserve
from coresift.dispatch.settings import Settings
from coresift.kernels.distance import TIE
from coresift.kernels.gain import Kind
from coresift.kernels.types import F64Array, I64Array
from coresift.neighbors.nearest import Effort, find
from coresift.neighbors.result import Lists
from coresift.select.constraints import ANY_GAIN
from coresift.select.dense_facility import DenseFacility
from coresift.select.evaluate import NO_PICKS, open_executor, replay
from coresift.select.greedy import PASSES, solve
from coresift.select.lazy import GreedyProblem
from coresift.select.lists import ListObjective, Sparse, as_lists
from coresift.select.prepared import DeviceObjective
from coresift.select.result import Selection

PICKS_PER_LIST = 3.2  # expected on a row's list. Shorter lists leave over a tenth of the rows without one.
MIN_NEIGHBORS, MAX_NEIGHBORS = 8, 64  # where lists would be longer, the candidates are sampled
FAR_LINKS = 8  # of a row without a listed pick
SHARES = (0.8, 0.75)  # of the picks that are left, in the first rounds
RECALL, MAX_PROBES = 0.9, 24  # a missed neighbour costs little, since its place goes to the next nearest
ENTRY_BYTES = 80  # for an entry of a row's list, while the candidates' lists are made of them


class NeighborGraph:
    """Each demand row's nearest candidates, and its nearest pick so far."""

    def __init__(self, objective: DenseFacility, problem: GreedyProblem, settings: Settings) -> None:
        self._objective = objective
        self._rng = np.random.default_rng(problem.seed)
        self._effort = Effort(RECALL, problem.seed, MAX_PROBES)
        self._candidates = MetricRows(objective.space, objective.candidates)
        is_same = objective.demand is objective.candidates
        self._demand = self._candidates if is_same else MetricRows(objective.space, objective.demand)
        among, size = self._plan(problem)
        n = self._demand.n
        self.settings = reserve(settings, ENTRY_BYTES * n * (size + 2), f"{size} neighbours for each of {n:,} rows")
        self._lists = self._search(among, None, size)
        self._reach = self._lists.distances[:, -1].copy()
        self.nearest = Lists(np.full(n, -1), np.full(n, np.inf))
        self.picks = NO_PICKS

    def _plan(self, problem: GreedyProblem) -> tuple[I64Array | None, int]:
        """Return the candidates to list, if not all, and the length of a list."""
        constraints, n = problem.constraints, self._candidates.n
        mean_cost = constraints.costs[problem.candidates].mean()
        k = len(problem.selected) + max(min(constraints.k, constraints.budget / mean_cost if mean_cost else n), 1)
        size = math.ceil(PICKS_PER_LIST * n / k)
        if size <= MAX_NEIGHBORS:
            return None, min(max(size, MIN_NEIGHBORS), n)
        drawn = np.sort(self._rng.choice(n, math.ceil(n * MAX_NEIGHBORS / size), replace=False))
        drawn = constraints.top_up(np.setdiff1d(drawn, problem.selected), problem.candidates)
        among = np.union1d(drawn, problem.selected)
        return among, min(MAX_NEIGHBORS, len(among))

    def _search(self, among: I64Array | None, rows: I64Array | None, size: int) -> Lists:
        """Return the `size` nearest of some candidates for some demand rows. None stands for all."""
        settings, candidates, demand = self.settings, self._candidates, self._demand
        if among is not None:
            candidates, settings = candidates.subset(among, settings)
        if rows is not None:
            demand, settings = demand.subset(rows, settings)
        lists, _ = find(candidates, demand, min(size, candidates.n), math.inf, self._effort, settings)
        return lists if among is None else Lists(among[lists.indices], lists.distances)

    def add(self, picks: I64Array) -> None:
        """Bring each row's nearest pick up to date. Only rows without a listed pick are searched."""
        if not len(picks):
            return
        self.picks = np.append(self.picks, picks)
        is_listed = self._is_among(picks)
        rows = np.flatnonzero(is_listed.any(axis=1))
        self._offer(rows, self._lists.take((rows, is_listed[rows].argmax(axis=1))))
        if len(rows := self._unserved()):
            self._offer(rows, self._search(np.sort(picks), rows, 1).first())

    def _is_among(self, picks: I64Array) -> NDArray[np.bool_]:
        is_pick = np.zeros(self._candidates.n, np.bool_)
        is_pick[picks] = True
        return np.asarray(is_pick[self._lists.indices])

    def _offer(self, rows: I64Array, found: Lists) -> None:
        is_nearer = found.distances < self.nearest.distances[rows] * (1 - TIE)
        self.nearest.indices[rows[is_nearer]], self.nearest.distances[rows[is_nearer]] = found.take(is_nearer)

    def _unserved(self) -> I64Array:
        """Return the rows whose nearest pick lies beyond their lists."""
        return np.flatnonzero(self.nearest.distances > self._reach)

    def _far_links(self, count: int) -> tuple[I64Array, I64Array, F64Array]:
        """Link the unserved rows to the candidates at `count` of them. Return the rows, candidates and distances."""
        rows = self._unserved()
        if not len(rows):
            return rows, rows, np.empty(0)
        drawn = np.sort(self._rng.choice(rows, min(count, len(rows)), replace=False))
        among = drawn if self._demand is self._candidates else np.unique(self._search(None, drawn, 1).indices)
        links = self._search(among, rows, FAR_LINKS)
        is_new = links.distances < self.nearest.distances[rows, None]
        for listed in self._lists.indices[rows].T:
            is_new &= links.indices != listed[:, None]
        return rows[is_new.nonzero()[0]], *links.take(is_new)

    def _as_objective(
        self, is_link: NDArray[np.bool_], more: tuple[I64Array, I64Array, F64Array], served_at: F64Array
    ) -> ListObjective:
        """Return facility location on some entries of the lists, and `more` links. No row costs over `served_at`."""
        own = np.repeat(np.arange(len(is_link)), is_link.sum(axis=1)), *self._lists.take(is_link)
        rows, candidates, distances = map(np.concatenate, zip(own, more, strict=True))
        weights, shape = self._objective.weights, (self._candidates.n, self._demand.n)
        by_candidate: Sparse[Any] = Sparse((distances * weights[rows], (candidates, rows)), shape)
        state = weights * np.minimum(served_at, self._objective.max_distance)
        entries = by_candidate.indptr, by_candidate.indices, by_candidate.data
        return ListObjective(as_lists(Kind.NEAREST, *entries, np.empty(0), state))

    def for_round(self, k: int, is_first: bool) -> ListObjective:
        """Return the objective for the next `k` picks."""
        served_at = np.minimum(self.nearest.distances, self._reach) if is_first else self.nearest.distances
        more = (NO_PICKS, NO_PICKS, np.empty(0)) if is_first else self._far_links(k)
        return self._as_objective(self._lists.distances < served_at[:, None], more, served_at)

    def for_scores(self) -> ListObjective:
        """Return the objective that has each row's listed picks and its nearest one."""
        rows = np.flatnonzero((self._lists.indices != self.nearest.indices[:, None]).all(axis=1))
        more = rows, *self.nearest.take(rows)
        return self._as_objective(self._is_among(self.picks), more, np.full(self._demand.n, np.inf))


def _pick(objective: ListObjective, problem: GreedyProblem, settings: Settings) -> I64Array:
    with open_executor(objective, settings, PASSES) as executor:
        return solve(executor, executor.broadcast(objective, DeviceObjective), problem, objective.seconds)[0]


def _share_of(problem: GreedyProblem, share: float) -> GreedyProblem:
    """Return the problem of a share of the picks and of the budget, each of which must gain."""
    own = problem.constraints
    part = dataclasses.replace(own, k=math.ceil(share * own.k), budget=share * own.budget, min_gain=ANY_GAIN)
    return problem._replace(constraints=part)


def select(objective: DenseFacility, problem: GreedyProblem, settings: Settings) -> Selection:
    """Return the picks. Their gains, value and cost go by the nearest picks that were found."""
    graph = NeighborGraph(objective, problem, settings)
    settings = graph.settings
    graph.add(problem.selected)
    rest, n_rounds = problem, 0
    while rest.constraints.k:
        part = _share_of(rest, SHARES[n_rounds] if n_rounds < len(SHARES) else 1)
        picks = _pick(graph.for_round(part.constraints.k, not n_rounds), part, settings)
        n_rounds += 1
        if not len(picks) and n_rounds > len(SHARES):
            break
        graph.add(picks)
        rest = rest.after(picks)
    if rest.constraints.k and rest.constraints.min_gain < ANY_GAIN:
        graph.add(_pick(graph.for_round(rest.constraints.k, False), rest, settings))
    if not len(graph.picks) and not objective.is_clamped and rest.constraints.budget == math.inf:  # all rows are equal
        graph.add(rest.constraints.top_up(NO_PICKS, rest.candidates)[:1])

    picks = graph.picks[len(problem.selected) :]
    if not len(graph.picks):
        return Selection(picks, picks.copy(), np.empty(0), 0.0)
    scored = graph.for_scores()
    with open_executor(scored, settings, 1) as executor:
        gains = replay(executor, scored, graph.picks).gains
    cost = float((objective.weights * graph.nearest.distances).sum())
    positions = np.full(objective.n, -1)
    positions[picks] = np.arange(len(picks))
    labelling = positions[graph.nearest.indices].copy
    own_gains = gains[len(problem.selected) :]
    return Selection(picks, picks.copy(), own_gains, math.fsum(gains), None, cost, _labelling=labelling)
