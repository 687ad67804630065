"""`SelectionStream`: submodular selection in one pass.

After each slice, greedy's picks among it and the kept rows stay, as a core-set. For an objective that does not depend
on the other rows, so do the `sieves`, which give the guarantee. Facility location does, so it is judged on a
*reservoir*: the rows with the lowest random priorities.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.archive import ArchiveFormat, expect
from coresift.data.errors import InputError, Option
from coresift.data.metric_rows import reserve
from coresift.dispatch.kept import Kept
from coresift.dispatch.settings import Settings, config, positive_integer
from coresift.kernels.types import F64Array, I64Array
from coresift.select import sample
from coresift.select.constraints import ANY_GAIN
from coresift.select.coverage import Coverage
from coresift.select.dense_facility import DenseFacility
from coresift.select.determinant import LogDet
from coresift.select.evaluate import NO_PICKS
from coresift.select.features import CONCAVE, FeatureBased
from coresift.select.methods import run_method
from coresift.select.prepared import PreparedObjective
from coresift.select.result import Selection
from coresift.select.streams import ragged
from coresift.select.streams.base import METRICS, Batch, RowStream
from coresift.select.streams.sieves import Sifted, greedy_problem, sift
from coresift.select.streams.state import StreamRows, StreamState, joined_bytes

OPTIONS: dict[str, dict[str, Any]] = {
    "facility_location": {"samples": None},
    "coverage": {"epsilon": 0.1},
    "feature_based": {"epsilon": 0.1, "concave": "sqrt"},
    "log_det": {"epsilon": 0.1, "bandwidth": None, "noise": 1.0},
}
"""Each objective's own options, with their defaults."""
KERNELS = {"euclidean": "rbf", "cosine": "cosine"}
KEPT_PER_PICK, MIN_KEPT = 2, 256  # the default size of the core-set
SLICE_PER_KEPT, MIN_SLICE = 8, 8192
MIN_EPSILON = 0.01  # which takes some thousand sieves
PRIORITY, IS_CANDIDATE = range(2)
"""The facts of a row. One that is only in the reservoir is no candidate any more."""


class SelectionStream(RowStream):
    """Picks `k` representative rows or covering sets from a stream, in one pass and bounded memory.

    Parameters
    ----------
    k : int
    objective : {"facility_location", "coverage", "feature_based", "log_det"}
        Batches are what the class of that name takes.
    metric : str
        For facility location, any but ``"precomputed"``. For ``"log_det"``, ``"euclidean"`` or ``"cosine"``.
    size : int, default max(256, 2 k)
        The picks that greedy keeps of each slice of max(8,192, 8 size) rows: at least k.
    samples : int, default max(10,000, 50 k)
        For facility location: the random rows on which picks are judged.
    epsilon : float, default 0.1
        For the other objectives, whose picks have at least ½ − `epsilon` of the optimum.
    concave, bandwidth, noise : optional
        As in `FeatureBased` and `LogDet`. The default bandwidth is that of the first slice.
    random_state : int, Generator or None

    Examples
    --------
    >>> import coresift as cs
    >>> stream = cs.SelectionStream(2, "coverage").update([{"a", "b"}, {"b"}]).update([{"c", "d", "e"}])
    >>> stream.result().indices
    array([2, 0])
    """

    _format = ArchiveFormat("selection_stream_format", 1, "a saved SelectionStream")

    def __init__(
        self,
        k: int,
        objective: str = "facility_location",
        metric: str = "euclidean",
        *,
        size: int | None = None,
        samples: int | None = None,
        epsilon: float | None = None,
        concave: str | None = None,
        bandwidth: float | None = None,
        noise: float | None = None,
        random_state: int | np.random.Generator | None = 0,
    ) -> None:
        self._k = positive_integer(k, "k")
        self._objective = arrays.choice(objective, "objective", OPTIONS)
        metrics = {"facility_location": METRICS, "log_det": KERNELS}.get(objective, ["euclidean"])
        self._metric = arrays.choice(metric, f"the metric of {objective}", metrics)
        self._size = max(MIN_KEPT, KEPT_PER_PICK * self.k) if size is None else positive_integer(size, "size")
        if self.size < self.k:
            raise ValueError(f"size is {size:,}, but must be at least k, {self.k:,}")
        self._seed = arrays.seed_of(random_state)
        given = {"samples": samples, "epsilon": epsilon, "concave": concave, "bandwidth": bandwidth, "noise": noise}
        self._own = self._checked(given)
        self._state = StreamState([], [], summary={"sieves": [], "least_optimum": 0.0, "first_bandwidth": None})

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """Return all options of objectives, with the defaults of this one's."""
        own = given | {name: value for name, value in OPTIONS[self.objective].items() if given[name] is None}
        for name in (name for name in given if given[name] is not None and name not in OPTIONS[self.objective]):
            raise InputError(Option(name), " is not for ", Option("objective", self.objective))
        if self.objective == "facility_location":
            samples = sample.default_samples(self.k) if own["samples"] is None else own["samples"]
            own["samples"] = positive_integer(samples, "samples")
        for name in ("epsilon", "bandwidth", "noise"):
            own[name] = None if own[name] is None else arrays.number(own[name], name, positive=True)
        if own["epsilon"] is not None and not MIN_EPSILON <= own["epsilon"] < 0.5:
            raise InputError(Option("epsilon"), f" must be from {MIN_EPSILON} up to 0.5, but is {own['epsilon']:g}")
        if own["concave"] is not None:
            arrays.choice(own["concave"], "concave", CONCAVE)
        if own["bandwidth"] is not None and self.metric != "euclidean":
            raise InputError(Option("bandwidth"), " is for ", Option("metric", "euclidean"))
        return own

    def __repr__(self) -> str:
        return f"<SelectionStream: {self.objective}, k = {self.k:,}, {self.n_seen:,} rows seen>"

    @property
    def k(self) -> int:
        return self._k

    @property
    def objective(self) -> str:
        return self._objective

    def _options(self) -> dict[str, Any]:
        shared = {"k": self.k, "objective": self.objective, "metric": self.metric, "size": self.size}
        return shared | self._own | {"random_state": self._seed}

    def _slice_rows(self) -> int:
        return max(MIN_SLICE, SLICE_PER_KEPT * self.size)

    def _first_facts(self, position: int, count: int) -> F64Array:
        priorities = np.random.Generator(np.random.PCG64(self._seed).advance(position)).random(count)
        return np.column_stack([priorities, np.ones(count)])

    def _candidates(self, rows: StreamRows) -> I64Array:
        return rows.positions[rows.facts[:, IS_CANDIDATE] > 0]

    def _read(self, X: Any) -> Batch:
        readers = {"coverage": ragged.read_sets, "feature_based": ragged.read_features}
        return readers.get(self.objective, super()._read)(X)

    def _facility(self, held: StreamRows, state: StreamState, settings: Settings) -> tuple[DenseFacility, I64Array]:
        """Return facility location among all rows held, and the reservoir, whose rows stand for all that were seen."""
        rows = self._as_rows(held, state.columns, settings)
        reservoir = np.sort(np.argsort(held.facts[:, PRIORITY], kind="stable")[: self._own["samples"]])
        demand, _ = rows.subset(reservoir, settings)
        weights = np.full(len(reservoir), state.seen / len(reservoir))
        facility = DenseFacility(rows.space.metric, rows.space.columns, rows.points, demand.points, weights, None)
        return facility.prepare(settings), reservoir

    def _fixed(self, held: StreamRows, state: StreamState, settings: Settings) -> tuple[PreparedObjective, Any]:
        """Return one of the other objectives on the rows held, and its bandwidth if it has one."""
        own = self._own
        with config(memory_limit=settings.memory_limit):
            if self.objective == "coverage":
                return Coverage(held.rows.tolist())._prepared, None
            if self.objective == "feature_based":
                return FeatureBased(ragged.as_matrix(held.rows, state.columns), own["concave"])._prepared, None
            bandwidth = own["bandwidth"] or state.summary["first_bandwidth"]
            f = LogDet(held.rows, KERNELS[self.metric], bandwidth=bandwidth, noise=own["noise"])
            return f._prepared, f.bandwidth

    def _greedy(
        self, objective: PreparedObjective, count: int, candidates: I64Array, selected: I64Array, settings: Settings
    ) -> Selection:
        problem = greedy_problem(objective.n, min(count, len(candidates)), candidates, selected, ANY_GAIN)
        return run_method(objective, problem, "greedy", {}, False, settings, Kept())

    def _greedy_on_candidates(
        self, facility: DenseFacility, held: StreamRows, count: int, settings: Settings
    ) -> Selection:
        candidates = np.flatnonzero(held.facts[:, IS_CANDIDATE])
        found = self._greedy(facility.subset(candidates), count, np.arange(len(candidates)), NO_PICKS, settings)
        return dataclasses.replace(found, indices=candidates[found.indices])

    def _sift(self, objective: PreparedObjective, state: StreamState, size: int, settings: Settings) -> Sifted:
        sieves = {level: np.array(picks, np.int64) for level, picks in state.summary["sieves"]}
        before, n_kept = Sifted(NO_PICKS, sieves, state.summary["least_optimum"]), sum(own.n for own in state.kept)
        return sift(objective, before, n_kept, self.k, size, self._own["epsilon"], settings)

    def _shrink(self, held: StreamRows, state: StreamState, settings: Settings) -> tuple[StreamRows, Mapping[str, Any]]:
        settings = reserve(settings, joined_bytes([held]), "the rows that the stream keeps")
        if self.objective == "facility_location":
            facility, reservoir = self._facility(held, state._replace(seen=held.n), settings)
            coreset = self._greedy_on_candidates(facility, held, self.size, settings).indices
            rows = np.union1d(coreset, reservoir)
            kept = held.take(rows)
            kept.facts[:, IS_CANDIDATE] = np.isin(rows, coreset)
            return kept, state.summary

        objective, bandwidth = self._fixed(held, state, settings)
        after = self._sift(objective, state, self.size, settings)
        rows = np.unique(np.concatenate([[0], after.coreset, *after.sieves.values()]))  # a file holds at least one
        renumbered = [[level, np.searchsorted(rows, picks).tolist()] for level, picks in after.sieves.items()]
        return held.take(rows), {
            "sieves": renumbered,
            "least_optimum": after.least_optimum,
            "first_bandwidth": bandwidth,
        }

    def _best_of_fixed(self, held: StreamRows, settings: Settings) -> Selection:
        """Return greedy's picks among the rows held, or those of a sieve if they are worth more."""
        state = self._state
        objective, _ = self._fixed(held, state, settings)
        best = self._greedy(objective, self.k, np.arange(held.n), NO_PICKS, settings)
        tried = [set(best.indices.tolist())]
        sieves = self._sift(objective, state, self.k, settings).sieves.values()
        for picks in sorted(sieves, key=len, reverse=True):
            if not any(own.issuperset(picks.tolist()) for own in tried):  # a subset is worth no more
                tried.append(set(picks.tolist()))
                found = self._greedy(objective, self.k, picks, NO_PICKS, settings)
                best = found if found.value > best.value else best
        return best

    def result(self) -> Selection:
        """Return up to `k` picks of the rows so far. The stream can go on.

        ``indices`` count from the stream's first row, and ``rows`` holds the rows themselves. For facility location,
        ``gains``, ``value`` and ``cost`` are estimates from the sampled rows.
        """
        held, settings = self._held()
        settings = reserve(settings, joined_bytes([held]), "the rows that the stream keeps")
        if self.objective == "facility_location":
            found = self._greedy_on_candidates(self._facility(held, self._state, settings)[0], held, self.k, settings)
        else:
            found = self._best_of_fixed(held, settings)
        picked = held.take(found.indices)
        rows: Any
        rows, ids = self._as_given(picked, settings)
        if self.objective == "feature_based":
            rows = ragged.as_matrix(rows, self._state.columns)
        return Selection(picked.positions, ids, found.gains, found.value, cost=found.cost, rows=rows)

    def _packed_rows(self, rows: NDArray[Any]) -> dict[str, NDArray[Any]]:
        if self.objective in ("coverage", "feature_based"):
            return ragged.packed(rows, self.objective == "coverage")
        return super()._packed_rows(rows)

    def _unpacked_rows(self, archive: Mapping[str, NDArray[Any]], columns: int) -> NDArray[Any]:
        if self.objective in ("coverage", "feature_based"):
            return ragged.unpacked(archive, self.objective == "coverage", columns)
        return super()._unpacked_rows(archive, columns)

    def _check_summary(self, header: Mapping[str, Any], n_kept: int) -> Mapping[str, Any]:
        sieves = [[int(level), list(map(int, picks))] for level, picks in header["sieves"]]
        for _, picks in header["sieves"]:
            expect(len(set(picks)) == len(picks) <= self.k and all(0 <= pick < n_kept for pick in picks))
        least_optimum, bandwidth = float(header["least_optimum"]), header["first_bandwidth"]
        expect(0 <= least_optimum < np.inf and (bandwidth is None or bandwidth > 0))
        return {"sieves": sieves, "least_optimum": least_optimum, "first_bandwidth": bandwidth}
