"""The oracle of facility location on dense rows.

A candidate's gain comes from its list, if it has one, and otherwise from a scan of all demand rows by the filter. If a
scan marks few rows, they become the candidate's list: costs only fall, so no other row can ever gain from it.

A backend may have two shortcuts: for wide rows, it stores the filter's distances; and for rows of few columns, it has
bounds that take no scan.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import distance
from coresift.kernels.distance import EXACT_COST, Array, Metric, MetricSpace, Panels, Points
from coresift.kernels.gain import (
    BLOCK,
    SUM_ONLY,
    CandidatePool,
    DeviceProblem,
    FilterMode,
    Marks,
    StepLimits,
    get_backend,
)
from coresift.kernels.gain.host import MAX_POOLED_LENGTH, Contest, Oracle, OracleFactory
from coresift.kernels.gain.host.arena import Arena
from coresift.kernels.gain.host.moments import cost_lower_bounds
from coresift.kernels.gpu import take
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.pace import PRODUCTS_PER_WAIT
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

SUM_ERROR = 2.0**-17  # the relative error of a block's float32 sum: no term passes through more than about 70 additions
MIN_FILTER_WEIGHT = 2.0**-60  # times the filter's slack, it does not underflow
MIN_FILTERED = 3  # for fewer candidates, all exact distances take less time than the filter and then the marked ones
PICKS_AT_ONCE = 128  # fixed, because the order of a GPU's sums follows from it
# A batch of bounds has 1 / N_BATCHES of the candidates: scanning some too early costs less than many small calls.
N_BATCHES = 64
MAX_BATCH = 384
LIST_SHARES = 4  # a list may take this many times an even share of the arena, since most candidates never get one
# Quick bounds cost a pass over the rows for each pick, and lists a scan for each candidate.
CANDIDATES_PER_QUICK_PICK = 200
SAMPLE_STRIDES = 256, 16  # samples of a batch raise the score to beat, so that few bounds need be tight

CELL_BYTES = BLOCK // 8 + 40  # the marks, sums and counts of one candidate in one block
ROW_BYTES = 32  # of an oracle's state, for each demand row and each candidate
CPU_PADDING = 16  # rows: the widest panel


class Uploaded(NamedTuple):
    """The rows and weights of a `FacilityProblem`, on a device."""

    candidates: Points
    demand: Points
    weights: Array

    def restrict_demand(self, rows: slice | I64Array, weights: F64Array | None) -> "Uploaded":
        """Return the same for some of the demand rows. New `weights` stay on the host until they are needed."""
        if weights is None:
            weights = take(self.weights, rows)
        return Uploaded(self.candidates, self.demand.take(rows), weights)


class FacilityProblem(NamedTuple):
    """The data of a facility location problem, where the caller keeps it."""

    space: MetricSpace
    candidates: Points
    demand: Points
    """It may be the same object as `candidates`. For `Metric.GIVEN`, it always is."""
    weights: F64Array
    max_distance: float
    uploaded: Uploaded | None = None
    """A copy of them that the caller keeps on the device."""

    def upload(self, hardware: Hardware) -> Uploaded:
        """Return the rows and weights on the device. Only what is not there yet is copied, and only once."""
        candidates, demand, weights = self.uploaded or (self.candidates, self.demand, self.weights)
        there = {points: points.on(hardware) for points in dict.fromkeys([candidates, demand])}
        return Uploaded(there[candidates], there[demand], hardware.upload(weights))

    def panel_bytes(self, hardware: Hardware) -> int:
        """Return the size of the filter's copy of the demand rows."""
        rows = len(self.demand) + (CPU_PADDING if hardware.kind == "cpu" else BLOCK)
        return 0 if self.space.metric == Metric.GIVEN else rows * 4 * (self.demand.width + 1)

    @property
    def scan_bytes(self) -> int:
        """The memory that a scan takes for each candidate of its batch."""
        return -(-len(self.weights) // BLOCK) * CELL_BYTES + 4 * len(self.space.centre) + 64

    @property
    def oracle_bytes(self) -> int:
        """The least memory in which one oracle can work."""
        return ROW_BYTES * (len(self.weights) + len(self.candidates)) + PICKS_AT_ONCE * self.scan_bytes


def facility_oracles(problem: FacilityProblem, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
    """Upload and pack the rows, and return a factory of oracles that share them."""
    space, weights = problem.space, problem.weights
    sizes = {points: points.bytes_to_reach(hardware) for points in (problem.candidates, problem.demand)}
    shared_bytes = sum(sizes.values()) + problem.panel_bytes(hardware)
    free_bytes = hardware.free_memory()
    require(shared_bytes + problem.oracle_bytes, free_bytes, f"facility location on {len(weights):,} rows")

    candidates, demand, device_weights = problem.upload(hardware)
    panels = Panels(None, None)
    if space.metric != Metric.GIVEN:
        panels = distance.get_backend(hardware).pack(hardware, space, demand, thread_pool)
    scaled = hardware.zeros(-(-len(weights) // BLOCK) * BLOCK, np.float32)
    relative = hardware.call(lambda: np.maximum(device_weights / (weights.max() or 1), MIN_FILTER_WEIGHT))
    hardware.put(scaled, slice(len(weights)), relative)
    shared = DeviceProblem(space, candidates, demand, device_weights, panels, scaled, None)

    def start(n_candidates: int, n_concurrent: int) -> Oracle:
        return FacilityOracle(problem, shared, hardware, n_candidates, (free_bytes - shared_bytes) // n_concurrent)

    return start


class FacilityOracle(Oracle):
    """Each demand row's cost under the picks so far, and the lists of the candidates that improve few rows.

    `shared` is `problem` on the device, without a state. With an `n_candidates` of 0, no memory goes to lists.
    """

    poolable: NDArray[np.bool_]
    _picks_at_once = PICKS_AT_ONCE

    def __init__(
        self, problem: FacilityProblem, shared: DeviceProblem, hardware: Hardware, n_candidates: int, memory: int
    ) -> None:
        backend = get_backend(hardware)
        self._problem = problem
        self._hardware = hardware
        self._backend = backend
        self._n_picks = 0
        self._on_device = shared._replace(state=hardware.call(np.multiply, shared.weights, problem.max_distance))
        self._gain_per_unit = (problem.weights.max() or 1) / problem.space.filter_scale  # of the filter's sums
        self._initial_cost = problem.max_distance * float(problem.weights.sum()) * (1 + 1e-14)  # rounded up

        # A scan's marks get a quarter of the spare memory, and it must end in time for progress and Ctrl-C.
        spare_bytes = max(memory - problem.oracle_bytes, 0)
        products = len(problem.weights) * (len(problem.space.centre) + 10)
        size = min(min(backend.MARK_BYTES, spare_bytes // 4) // problem.scan_bytes, PRODUCTS_PER_WAIT // products)
        size = PICKS_AT_ONCE * (1 + size // PICKS_AT_ONCE)
        self._scan_size = AdaptiveSize(size, PICKS_AT_ONCE)
        self._exact_size = AdaptiveSize(min(size, PRODUCTS_PER_WAIT // EXACT_COST // products + 1), PICKS_AT_ONCE)

        # Lists get half.
        list_bytes = min(spare_bytes // 2, backend.LIST_BYTES) if n_candidates else 0
        self._arena = Arena(hardware, len(problem.candidates), shared.weights, self._on_device.state, list_bytes)
        even_share = self._arena.max_entries / max(n_candidates, 1)
        self._max_length = int(min(backend.LIST_DENSITY * len(problem.weights) + 16, LIST_SHARES * even_share))

        # The last quarter goes to a shortcut. At most one applies.
        stored = backend.distance_store(hardware, self._on_device, n_candidates, spare_bytes // 4)
        self._on_device = self._on_device._replace(stored=stored)
        self._quick = backend.quick_bounds(self._on_device, n_candidates, spare_bytes // 4)
        self._quick_until = n_candidates // CANDIDATES_PER_QUICK_PICK
        self._quick_for, self._is_quick = -1, False  # the number of picks at its last update, and the outcome

        self.batch = max(backend.MIN_FILTER_BATCH, min(n_candidates // N_BATCHES, MAX_BATCH))
        self.poolable = np.zeros(len(problem.candidates), np.bool_)

    @property
    def costs(self) -> F64Array:
        return self._hardware.download(self._on_device.state)

    @property
    def _is_precomputed(self) -> bool:
        return self._problem.space.metric == Metric.GIVEN

    @property
    def _is_unclamped(self) -> bool:
        """Whether every gain is still `_initial_cost` less the candidate's weighted sum of distances."""
        bounds_all = self._problem.max_distance >= self._problem.space.diameter
        return not self._n_picks and bounds_all and not self._is_precomputed

    def _filter(self, candidates: I64Array, mode: FilterMode, thread_pool: ThreadPool) -> Marks:
        return self._backend.filter_gains(self._hardware, self._on_device, candidates, mode, thread_pool)

    def _scan(
        self, candidates: I64Array, indices: I64Array, size: AdaptiveSize, mode: FilterMode, thread_pool: ThreadPool
    ) -> Iterator[tuple[I64Array, Marks]]:
        """Filter ``candidates[indices]`` in batches, and yield each batch's indices and marks.

        The caller deletes the marks before it asks for the next batch, so that only one batch has to fit in memory.
        """

        def scan_batch(first: int, last: int) -> tuple[I64Array, Marks]:
            marks = self._filter(candidates[indices[first:last]], mode, thread_pool)
            self.scans += last - first
            return indices[first:last], marks

        return size.runs(scan_batch, 0, len(indices))

    def _exact_gains(
        self, batch: Marks | I64Array, thread_pool: ThreadPool, starts: I64Array | None = None, add: bool = False
    ) -> F64Array:
        if starts is None:
            starts = np.full(len(batch.sums if isinstance(batch, Marks) else batch), SUM_ONLY)
        lists = self._arena.lists
        return self._backend.exact_gains(self._hardware, self._on_device, batch, starts, lists, add, thread_pool)

    def _list_gains(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        """Return the gains of those candidates that have a list, and which those are. Other gains are left unset."""
        gains = np.empty(len(candidates))
        has_list = self._arena.has_list[candidates]
        if has_list.any():
            gains[has_list] = self._backend.list_gains(
                self._hardware, self._arena.lists, candidates[has_list], self._max_length / 4, thread_pool
            )
        return gains, has_list

    def loose_bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        if not self._is_unclamped:
            return super().loose_bounds(candidates, thread_pool)
        total_weight = float(self._problem.weights.sum())
        costs = cost_lower_bounds(self._hardware, self._on_device, total_weight, candidates, thread_pool)
        return np.maximum(self._initial_cost - costs, 0)

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        gains, exact = self._list_gains(candidates, thread_pool)
        mode = FilterMode.COST if self._is_unclamped else FilterMode.BOUND
        for batch, marks in self._scan(candidates, np.flatnonzero(~exact), self._scan_size, mode, thread_pool):
            if mode is FilterMode.COST:
                gains[batch] = np.maximum(self._initial_cost + marks.sums * self._gain_per_unit * (1 - SUM_ERROR), 0)
                del marks
                continue
            if self._is_precomputed:
                gains[batch] = marks.sums
                exact[batch] = True
            else:
                gains[batch] = marks.sums * self._gain_per_unit * (1 + SUM_ERROR)

            starts = self._arena.reserve(candidates[batch], marks.counts, self._max_length, self._n_picks, thread_pool)
            gets_list = starts >= 0
            if gets_list.any():
                gains[batch[gets_list]] = self._exact_gains(marks, thread_pool, starts)[gets_list]
                exact[batch[gets_list]] = True
                self.poolable[candidates[batch]] = gets_list & (marks.counts <= MAX_POOLED_LENGTH)
            del marks
        return gains, exact

    def leading_bounds(
        self, candidates: I64Array, contest: Contest, thread_pool: ThreadPool
    ) -> tuple[F64Array, NDArray[np.bool_]]:
        if self._quick and self._quick_for != self._n_picks:
            self._quick_for = self._n_picks
            self._is_quick = self._n_picks < self._quick_until and self._quick.update()
        if not self._quick or not self._is_quick:
            return self.bounds(candidates, thread_pool)
        divisors, to_beat, count = contest
        for stride in SAMPLE_STRIDES:
            if len(sample := candidates[::stride]) > 2 * count:
                own = divisors[::stride]
                scores = self._quick.bounds(sample, to_beat * own, thread_pool) / own
                to_beat = max(to_beat, np.partition(scores, -count)[-count])
        return self._quick.bounds(candidates, to_beat * divisors, thread_pool), np.zeros(len(candidates), np.bool_)

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        gains, has_list = self._list_gains(candidates, thread_pool)
        others = np.flatnonzero(~has_list)
        if len(others) >= MIN_FILTERED:
            for batch, marks in self._scan(candidates, others, self._exact_size, FilterMode.BOUND, thread_pool):
                gains[batch] = marks.sums if self._is_precomputed else self._exact_gains(marks, thread_pool)
                del marks
        elif len(others):
            gains[others] = self._exact_gains(candidates[others], thread_pool)
        return gains

    def estimates(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        # The filter caps a row's distance to the picks at the diameter, which would understate such first gains.
        beyond_diameter = not self._n_picks and self._problem.max_distance > self._problem.space.diameter
        if self._is_precomputed or beyond_diameter:
            return self.gains(candidates, thread_pool)
        gains = np.empty(len(candidates))
        indices = np.arange(len(candidates))
        for batch, marks in self._scan(candidates, indices, self._scan_size, FilterMode.ESTIMATE, thread_pool):
            near = self._exact_gains(marks, thread_pool) if marks.counts.any() else 0
            gains[batch] = marks.sums * self._gain_per_unit + near
            del marks
        return gains

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        if self._arena.has_list[picks].all():
            gains = self._backend.add_picks(self._hardware, self._arena.lists, picks)
        else:
            gains = np.empty(len(picks))
            first = 0
            while first < len(picks):
                # Batches double, because as many picks as came before improve each row about once.
                batch = picks[first : first + min(max(self._n_picks + first, 1), self._picks_at_once)]
                marks = batch if len(batch) < MIN_FILTERED else self._filter(batch, FilterMode.BOUND, thread_pool)
                gains[first : first + len(batch)] = self._exact_gains(marks, thread_pool, add=True)
                first += len(batch)
                del marks
        self._n_picks += len(picks)
        return gains

    def costs_after(self, candidate: int, thread_pool: ThreadPool) -> F64Array:
        space, weights = self._problem.space, self._problem.weights
        row = self._problem.candidates.take(slice(candidate, candidate + 1))
        if self._is_precomputed:
            (distances,) = row.rows
        else:
            demand = self._on_device.demand
            (distances,) = distance.distances(
                self._hardware, space.metric, space.columns, row, demand, range(len(weights)), thread_pool
            )
        return np.asarray(np.minimum(self.costs, weights * distances))

    def greedy_steps(self, pool: CandidatePool, limits: StepLimits) -> I64Array:
        slots = self._backend.greedy_steps(self._hardware, self._arena.lists, pool, limits)
        self._n_picks += len(slots)
        return slots
