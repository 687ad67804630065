"""The oracle of facility location on sparse rows. A scan computes a block of distances, and reads it as precomputed."""

import numpy as np

from coresift.kernels.distance import Panels
from coresift.kernels.distance.host.sparse import as_given, as_matrix, block_pairs
from coresift.kernels.distance.sparse_rows import sparse_pairs
from coresift.kernels.gain import BLOCK, SUM_ONLY, DeviceProblem, FilterMode, Marks
from coresift.kernels.gain.host import Oracle, OracleFactory
from coresift.kernels.gain.host.facility import PICKS_AT_ONCE, FacilityOracle, FacilityProblem
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.memory import require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F64Array, I64Array


def sparse_facility_oracles(problem: FacilityProblem, hardware: Hardware) -> OracleFactory:
    n_rows = len(problem.weights)
    shared_bytes = sum(points.nbytes for points in {problem.candidates, problem.demand})
    free_bytes = hardware.free_memory()
    block_bytes = 8 * max(block_pairs(hardware, n_rows * len(problem.candidates)), n_rows)
    require(shared_bytes + block_bytes + problem.oracle_bytes, free_bytes, f"facility location on {n_rows:,} rows")
    candidates, demand, weights = problem.upload(hardware)
    no_filter = Panels(None, None), hardware.zeros(-(-n_rows // BLOCK) * BLOCK, np.float32)
    shared = DeviceProblem(as_given(problem.space), candidates, demand, weights, *no_filter, None)

    def start(n_candidates: int, n_concurrent: int) -> Oracle:
        memory = (free_bytes - shared_bytes) // n_concurrent - block_bytes
        return _SparseOracle(problem, shared, hardware, n_candidates, memory, block_bytes // 8 // n_rows)

    return start


class _SparseOracle(FacilityOracle):
    """A block has the distances of up to `height` candidates. Its `Marks.bits` are those, its problem and its bits."""

    def __init__(
        self,
        problem: FacilityProblem,
        shared: DeviceProblem,
        hardware: Hardware,
        n_candidates: int,
        memory: int,
        height: int,
    ) -> None:
        super().__init__(problem._replace(space=shared.space), shared, hardware, n_candidates, memory)
        self._metric = problem.space.metric
        self._scan_size = self._exact_size = AdaptiveSize(height)
        self._picks_at_once = min(height, PICKS_AT_ONCE)

    def _block(self, candidates: I64Array, thread_pool: ThreadPool) -> DeviceProblem:
        own = self._on_device
        distances = sparse_pairs(self._hardware, self._metric, own.candidates, candidates, own.demand, thread_pool)
        matrix = as_matrix(self._hardware, distances)
        return own._replace(candidates=matrix, demand=matrix)

    def _filter(self, candidates: I64Array, mode: FilterMode, thread_pool: ThreadPool) -> Marks:
        block = self._block(candidates, thread_pool)
        marks = self._backend.filter_gains(self._hardware, block, np.arange(len(candidates)), mode, thread_pool)
        return marks._replace(bits=(candidates, block, marks.bits))

    def _exact_gains(
        self, batch: Marks | I64Array, thread_pool: ThreadPool, starts: I64Array | None = None, add: bool = False
    ) -> F64Array:
        hardware, lists = self._hardware, self._arena.lists
        own: Marks | I64Array
        if isinstance(batch, Marks):
            candidates, block, bits = batch.bits
            own = batch._replace(bits=bits)
        else:
            candidates, block, own = batch, self._block(batch, thread_pool), np.arange(len(batch))
        starts = np.full(len(candidates), SUM_ONLY) if starts is None else starts
        begin, end = (hardware.zeros(len(candidates), np.uint64) for _ in range(2))
        gains = self._backend.exact_gains(
            hardware, block, own, starts, lists._replace(begin=begin, end=end), add, thread_pool
        )
        if len(listed := np.flatnonzero(starts >= 0)):
            for whole, part in [(lists.begin, begin), (lists.end, end)]:
                hardware.put(whole, candidates[listed], hardware.take(part, listed))
        return gains

    def costs_after(self, candidate: int, thread_pool: ThreadPool) -> F64Array:
        (distances,) = self._hardware.download(self._block(np.array([candidate]), thread_pool).candidates.rows)
        return np.asarray(np.minimum(self.costs, self._problem.weights * distances))
