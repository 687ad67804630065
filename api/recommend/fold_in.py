"""Solves some rows of one side exactly, against the other side's factors. New users and partial fits need that."""

from typing import NamedTuple

import numpy as np

from coresift import dispatch
from coresift.data.partitions import rows as partitioned
from coresift.dispatch.costs import Profile
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import als
from coresift.kernels.als import NormalEquations
from coresift.kernels.als.host import row_seconds
from coresift.kernels.hardware import Cpu, Hardware, ThreadPool
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array
from coresift.recommend.sides import padded


class _FoldIn(NamedTuple):
    ratings: CSR
    equations: NormalEquations
    gram: F64Array
    other: F32Array
    noise: F32Array | None


def _solve(hardware: Hardware, thread_pool: ThreadPool, problem: _FoldIn) -> F32Array:
    other = hardware.upload(padded(problem.other, problem.equations))
    solver = als.get_backend(hardware).solver(hardware, problem.ratings, problem.equations)
    noise = other if problem.noise is None else hardware.upload(padded(problem.noise, problem.equations))
    factors = solver.solve(problem.gram, other, noise, thread_pool)  # only sampled equations read the noise
    return np.ascontiguousarray(hardware.download(factors)[:, : problem.equations.columns])


def _solve_fold_in(_: tuple[()], executor: SerialExecutor, problem: _FoldIn) -> F32Array:
    return _solve(executor.device.open(), executor, problem)


def fold_in(
    ratings: CSR,
    equations: NormalEquations,
    gram: F64Array,
    other: F32Array,
    settings: Settings,
    noise: F32Array | None = None,
) -> F32Array:
    """Return the exact factors for some rows of ratings, given the `other` side's factors and their Gram matrix.

    Sampled equations take their prior as `gram`, and a row of `noise` for each row.
    """
    equations = equations._replace(cg_steps=0)
    size = len(ratings.columns)
    if ratings.n == 1 and not settings.memory_limit and dispatch.runs_inline(settings, row_seconds(size, equations)):
        row = ratings._replace(columns=np.arange(size, dtype=np.uint32))
        return _solve(Cpu(), ONE_THREAD, _FoldIn(row, equations, gram, other.take(ratings.columns, axis=0), noise))
    purpose = f"solving {ratings.n:,} rows"
    settings.require(16 * len(other) + 8 * size, purpose)
    renumbered, mirrors, _ = partitioned.with_mirror(ratings, len(other))  # only the rows of `other` in use will travel
    needed = 4 * equations.width * (2 * len(mirrors) + 2 * ratings.n) + 2 * ratings.nbytes + 64 * ratings.n
    settings.require(needed, purpose)
    seconds = float(row_seconds(ratings.counts, equations).sum())
    with dispatch.executor(settings, seconds, needed, ("als",), profile=Profile(float64_share=1.0)) as executor:
        problem = _FoldIn(renumbered, equations, gram, other[mirrors], noise)
        return np.asarray(
            executor.map(_solve_fold_in, [()], all_threads=True, problem=executor.broadcast(problem)).collect()[0]
        )
