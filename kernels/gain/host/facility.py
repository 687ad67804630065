"""The oracle of facility location on dense rows, which stores no matrix.

A candidate's gain comes from its list, if it has one, and else from a scan of all demand rows by the screen. A scan
that marks few rows makes them the candidate's list: no other row can ever gain from it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.kernels import distance
from coresift.kernels.distance import EXACT_COST, Metric, MetricSpace, Panels, Points
from coresift.kernels.gain import BLOCK, SUM_ONLY, Field, Limits, Marks, Mode, Pool, get_backend
from coresift.kernels.gain.host import LONGEST_IN_RUN, Oracle, Oracles
from coresift.kernels.gain.host.arena import Arena
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.pace import PRODUCTS_PER_WAIT
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array

SUM_ERROR = 2.0**-17  # of a block's float32 sum, which no term reaches through more than about 70 additions
LEAST_SHARE = 2.0**-60  # times the screen's slack, it does not underflow
FEWEST_SCREENED = 3  # for fewer candidates, all exact distances take less time than the screen and the marked ones
PICKS_AT_ONCE = 128  # fixed, because the order of a GPU's sums follows from it
BATCHES, WIDEST_FIRST_BATCH = 64, 384  # scanning some candidates early costs less than many small calls
CELL_BYTES = BLOCK // 8 + 40
ROW_BYTES = 32
CPU_PADDING = 16  # rows: the widest panel
LIST_SHARES = 4  # a list may take this many times an even share of the arena, since most candidates never get one


class Facilities(NamedTuple):
    space: MetricSpace
    candidates: Points
    demand: Points
    """It may be the same object as `candidates`. For `Metric.GIVEN`, it is."""
    weights: F64Array
    max_distance: float

    def panel_bytes(self, hardware: Hardware) -> int:
        rows = len(self.demand) + (CPU_PADDING if hardware.kind == "cpu" else BLOCK)
        return 0 if self.space.metric == Metric.GIVEN else rows * 4 * (self.demand.width + 1)

    @property
    def scan_bytes(self) -> int:
        """For each candidate in a batch."""
        return -(-len(self.weights) // BLOCK) * CELL_BYTES + 4 * len(self.space.centre) + 64

    @property
    def oracle_bytes(self) -> int:
        return ROW_BYTES * (len(self.weights) + len(self.candidates)) + PICKS_AT_ONCE * self.scan_bytes


def facility_oracles(problem: Facilities, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
    space, weights = problem.space, problem.weights
    clouds = {cloud: cloud.bytes_to_reach(hardware) for cloud in (problem.candidates, problem.demand)}
    shared, free = sum(clouds.values()) + problem.panel_bytes(hardware), hardware.free_memory()
    require(shared + problem.oracle_bytes, free, f"facility location on {len(weights):,} rows")
    here = {cloud: cloud.on(hardware) for cloud in clouds}
    candidates, demand = here[problem.candidates], here[problem.demand]
    panels = Panels(None, None)
    if space.metric != Metric.GIVEN:
        panels = distance.get_backend(hardware).pack(hardware, space, demand, thread_pool)
    shares = np.zeros(-(-len(weights) // BLOCK) * BLOCK, np.float32)
    shares[: len(weights)] = np.maximum(weights / (weights.max() or 1), LEAST_SHARE)
    field = Field(space, candidates, demand, hardware.upload(weights), panels, hardware.upload(shares), None)
    return lambda asked, sharers: FacilityOracle(problem, field, hardware, asked, (free - shared) // sharers)


class FacilityOracle(Oracle):
    runnable: NDArray[np.bool_]

    def __init__(self, problem: Facilities, field: Field, hardware: Hardware, asked: int, memory: int) -> None:
        self._problem, self._hardware, self._twin, self._picks = problem, hardware, get_backend(hardware), 0
        self._field = field._replace(state=hardware.upload(problem.weights * problem.max_distance))
        self._scale = (problem.weights.max() or 1) / problem.space.gauge
        self._whole = problem.max_distance * float(problem.weights.sum()) * (1 + 1e-14)
        spare = max(memory - problem.oracle_bytes, 0)
        products = len(problem.weights) * (len(problem.space.centre) + 10)
        widest = min(min(self._twin.MARK_BYTES, spare // 4) // problem.scan_bytes, PRODUCTS_PER_WAIT // products)
        widest = PICKS_AT_ONCE * (1 + widest // PICKS_AT_ONCE)
        self._widest = AdaptiveSize(widest, PICKS_AT_ONCE)
        self._widest_exact = AdaptiveSize(min(widest, PRODUCTS_PER_WAIT // EXACT_COST // products + 1), PICKS_AT_ONCE)
        room = min(spare // 2, self._twin.LIST_BYTES) if asked else 0
        self._arena = Arena(hardware, len(problem.candidates), field.weights, self._field.state, room)
        even_share = self._arena.most_entries / max(asked, 1)
        self._longest = int(min(self._twin.LIST_DENSITY * len(problem.weights) + 16, LIST_SHARES * even_share))
        self.batch = max(self._twin.NARROWEST, min(asked // BATCHES, WIDEST_FIRST_BATCH))
        self.runnable = np.zeros(len(problem.candidates), np.bool_)

    @property
    def costs(self) -> F64Array:
        return self._hardware.download(self._field.state)

    def _screens(
        self, candidates: I64Array, places: I64Array, width: AdaptiveSize, mode: Mode, thread_pool: ThreadPool
    ) -> Iterator[tuple[I64Array, Marks]]:
        """The caller drops each batch's marks before it asks for the next, so that one batch at a time has to fit."""

        def screen(first: int, last: int) -> tuple[I64Array, Marks]:
            marks = self._twin.screen(self._hardware, self._field, candidates[places[first:last]], mode, thread_pool)
            self.scans += last - first
            return places[first:last], marks

        return width.runs(screen, 0, len(places))

    def _measure(
        self, batch: Marks | I64Array, thread_pool: ThreadPool, starts: I64Array | None = None, add: bool = False
    ) -> F64Array:
        if starts is None:
            starts = np.full(len(batch.sums if isinstance(batch, Marks) else batch), SUM_ONLY)
        return self._twin.measure(self._hardware, self._field, batch, starts, self._arena.lists, add, thread_pool)

    def _from_lists(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        gains, listed = np.empty(len(candidates)), self._arena.listed[candidates]
        if listed.any():
            lists = self._arena.lists
            gains[listed] = self._twin.list_gains(
                self._hardware, lists, candidates[listed], self._longest / 4, thread_pool
            )
        return gains, listed

    @property
    def _unclamped(self) -> bool:
        """Whether every gain is still `_whole` less the candidate's weighted sum of distances."""
        problem = self._problem
        return (
            not self._picks and problem.max_distance >= problem.space.diameter and problem.space.metric != Metric.GIVEN
        )

    def ceilings(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        if not self._unclamped:
            return super().ceilings(candidates, thread_pool)
        return np.maximum(self._whole - self._twin.least_costs(self._hardware, self._field, candidates, thread_pool), 0)

    def bounds(self, candidates: I64Array, thread_pool: ThreadPool) -> tuple[F64Array, NDArray[np.bool_]]:
        gains, exact = self._from_lists(candidates, thread_pool)
        mode = Mode.COST if self._unclamped else Mode.BOUND
        for batch, marks in self._screens(candidates, np.flatnonzero(~exact), self._widest, mode, thread_pool):
            if mode is Mode.COST:
                gains[batch] = np.maximum(self._whole + marks.sums * self._scale * (1 - SUM_ERROR), 0)
                del marks
                continue
            if self._field.space.metric == Metric.GIVEN:
                gains[batch], exact[batch] = marks.sums, True
            else:
                gains[batch] = marks.sums * self._scale * (1 + SUM_ERROR)
            starts = self._arena.reserve(candidates[batch], marks.counts, self._longest, self._picks, thread_pool)
            if (listing := starts >= 0).any():
                gains[batch[listing]], exact[batch[listing]] = self._measure(marks, thread_pool, starts)[listing], True
                self.runnable[candidates[batch]] = listing & (marks.counts <= LONGEST_IN_RUN)
            del marks
        return gains, exact

    def gains(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        gains, listed = self._from_lists(candidates, thread_pool)
        places = np.flatnonzero(~listed)
        if len(places) >= FEWEST_SCREENED:
            for batch, marks in self._screens(candidates, places, self._widest_exact, Mode.BOUND, thread_pool):
                gains[batch] = (
                    marks.sums if self._field.space.metric == Metric.GIVEN else self._measure(marks, thread_pool)
                )
                del marks
        elif len(places):
            gains[places] = self._measure(candidates[places], thread_pool)
        return gains

    def estimates(self, candidates: I64Array, thread_pool: ThreadPool) -> F64Array:
        space = self._field.space
        if space.metric == Metric.GIVEN or (not self._picks and self._problem.max_distance > space.diameter):
            return self.gains(candidates, thread_pool)
        gains = np.empty(len(candidates))
        for batch, marks in self._screens(
            candidates, np.arange(len(candidates)), self._widest, Mode.ESTIMATE, thread_pool
        ):
            gains[batch] = marks.sums * self._scale + (self._measure(marks, thread_pool) if marks.counts.any() else 0)
            del marks
        return gains

    def extend(self, picks: I64Array, thread_pool: ThreadPool) -> F64Array:
        """Picks go in batches that double, since a batch of as many as came before improves a row about once."""
        gains, first = np.empty(len(picks)), 0
        if self._arena.listed[picks].all():
            gains, first = self._twin.take(self._hardware, self._arena.lists, picks), len(picks)
        while first < len(picks):
            batch = picks[first : first + min(max(self._picks + first, 1), PICKS_AT_ONCE)]
            few = len(batch) < FEWEST_SCREENED
            marks = batch if few else self._twin.screen(self._hardware, self._field, batch, Mode.BOUND, thread_pool)
            gains[first : first + len(batch)] = self._measure(marks, thread_pool, add=True)
            first += len(batch)
            del marks
        self._picks += len(picks)
        return gains

    def remainders(self, candidate: int, thread_pool: ThreadPool) -> F64Array:
        space, weights = self._problem.space, self._problem.weights
        row = self._problem.candidates.take(slice(candidate, candidate + 1))
        if space.metric == Metric.GIVEN:
            (apart,) = row.rows
        else:
            demand, everyone = self._field.demand, range(len(weights))
            (apart,) = distance.distances(
                self._hardware, space.metric, space.columns, row, demand, everyone, thread_pool
            )
        return np.asarray(np.minimum(self.costs, weights * apart))

    def run(self, pool: Pool, limits: Limits) -> I64Array:
        places = self._twin.run(self._hardware, self._arena.lists, pool, limits)
        self._picks += len(places)
        return places
