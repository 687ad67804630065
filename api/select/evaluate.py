"""Evaluating an objective: the gain of each of some given picks, and the gains of candidates after them."""

import contextlib
import dataclasses
from collections.abc import Sized
from typing import NamedTuple, cast

import numpy as np

from coresift import dispatch
from coresift.dispatch.costs import FILTERED
from coresift.dispatch.kept import Kept
from coresift.dispatch.parts import Broadcast, Recipe
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.hardware import Hardware
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array
from coresift.select.prepared import DeviceObjective, PreparedObjective

NO_PICKS = np.empty(0, np.int64)
UNCOUNTED_BYTES = 2**20  # less is not worth reserving: the interpreter takes as much for a call
# Picks are replayed on slices of the demand rows of this size, each by one thread or one GPU.
CPU_SLICE_BYTES = 2**21
GPU_SLICE_BYTES = 2**25


def open_executor(
    objective: PreparedObjective, settings: Settings, passes: float, parts: int = 1, kept: Kept | None = None
) -> contextlib.AbstractContextManager[Executor]:
    """Open an executor for work that takes about as long as `passes` passes over all candidates.

    A device holds one of so many `parts` of the data at a time.
    """
    nbytes = (2 * objective.nbytes + objective.state_bytes(0)) // parts
    profile = FILTERED._replace(traffic=objective.nbytes)  # a kept copy's checksum takes about as long as an upload
    seconds, families = objective.seconds * passes, objective.families
    return dispatch.executor(settings, seconds, nbytes, families, objective.device_id, profile=profile, kept=kept)


def _kept_on_gpu(objective: PreparedObjective, hardware: Hardware) -> DeviceObjective:
    return DeviceObjective(objective, hardware, is_kept=True)


def may_stay(executor: Executor, objective: PreparedObjective) -> bool:
    """Return whether the data may stay on the job's GPU. Rows on a GPU or in Dask have no full checksum."""
    return executor.has_room and objective.device_id is None and not objective.on_dask


def kept_replica(executor: Executor, objective: PreparedObjective, kept: Kept) -> Broadcast | None:
    """Return the `DeviceObjective` that stays on a GPU between calls, or None if this job cannot have one."""
    if may_stay(executor, objective):
        return kept.broadcast(executor, lambda: objective, _kept_on_gpu, objective.size)
    kept.yield_to(executor)
    return None


def resident(executor: Executor, objective: PreparedObjective, replica: Broadcast | None) -> PreparedObjective:
    """Return the objective to `replay`: the one that shares the data of `kept_replica`'s result, if there is any."""
    return objective if replica is None else cast(DeviceObjective, replica.on(executor.device)).resident


def reserve_if_large(settings: Settings, size: int, purpose: str) -> Settings:
    """Check that `size` bytes fit, and return the settings for the work that runs while the caller holds them."""
    if size < UNCOUNTED_BYTES:
        return settings
    settings.require(size + 1, purpose)
    return settings.beside(size)


def limit_threads(settings: Settings, thread_bytes: int, shared_bytes: int = 0) -> Settings:
    """Return settings with only as many threads as fit, if each takes `thread_bytes` and all share `shared_bytes`."""
    if not thread_bytes:
        return settings
    fitting = (settings.free_memory() - shared_bytes) // thread_bytes
    return dataclasses.replace(settings, threads=max(min(settings.thread_count, fitting), 1))


def replay_settings(objective: PreparedObjective, settings: Settings) -> Settings:
    """Return the settings for `replay`, in which each thread holds a slice of the demand."""
    return limit_threads(settings, max(summand.replay_bytes(CPU_SLICE_BYTES) for _, summand in objective.summands()))


def gather(objective: PreparedObjective, settings: Settings) -> PreparedObjective:
    """Return the objective with any rows that are in a Dask array loaded into this process."""
    if not objective.on_dask:
        return objective
    purpose = "gathering the Dask array (methods 'sample' and 'coreset' do not)"
    require(2 * objective.nbytes, settings.free_memory(), purpose)
    gathered: PreparedObjective = dispatch.load(settings, objective.recipe())
    return gathered


class ReplayResult(NamedTuple):
    """What adding some picks in turn gives."""

    gains: F64Array
    """The gain of each pick, after those before it."""
    costs: list[F64Array]
    """For each summand of the objective, its `Oracle.costs` after the last pick."""


def replay(executor: Executor, objective: PreparedObjective, picks: I64Array, each_row: bool = False) -> ReplayResult:
    """Add distinct picks in turn, on each slice of the demand rows, and sum the gains.

    The slices do not depend on the threads or the workers, so neither does the rounding. Of rows in Dask, only the
    total cost of each slice comes back, unless the caller needs that of `each_row`.
    """
    if not len(picks):
        return ReplayResult(np.empty(0), [])
    rows, order = np.unique(picks, return_inverse=True)
    gains = np.zeros(len(picks))
    costs = []
    for factor, summand in objective.summands():
        picked = summand.subset(rows)
        slices = picked.demand_slices(CPU_SLICE_BYTES if executor.device.gpu is None else GPU_SLICE_BYTES)
        parts: list[Sized]
        if picked.on_dask:
            parts = [Recipe.of(picked.restrict_demand(part).recipe(), part.stop - part.start) for part in slices]
            results = executor.map(_replay_partition if each_row else _replay_in_total, parts, picks=order).collect()
        else:
            parts = [range(part.start, part.stop) for part in slices]
            results = executor.map(_replay_rows, parts, objective=executor.broadcast(picked), picks=order).collect()
        gains += factor * np.cumsum([result.gains for result in results], axis=0)[-1]  # cumsum adds strictly in order
        costs.append(np.concatenate([result.costs[0] for result in results]))
    return ReplayResult(gains, costs)


def _replay_partition(objective: PreparedObjective, executor: SerialExecutor, picks: I64Array) -> ReplayResult:
    oracle = objective.oracles(executor.device.open(), executor)(0, 1)
    return ReplayResult(oracle.extend(picks, executor), [oracle.costs])


def _replay_in_total(objective: PreparedObjective, executor: SerialExecutor, picks: I64Array) -> ReplayResult:
    gains, (costs,) = _replay_partition(objective, executor, picks)
    return ReplayResult(gains, [costs.sum(keepdims=True)])


def _replay_rows(rows: range, executor: SerialExecutor, objective: PreparedObjective, picks: I64Array) -> ReplayResult:
    result = _replay_partition(objective.restrict_demand(slice(rows.start, rows.stop)), executor, picks)
    executor.tick(len(rows))
    return result


def gains_after(
    executor: Executor, replica: Broadcast, seconds: float, picks: I64Array, candidates: I64Array, exact: bool
) -> F64Array:
    """Return what each candidate would add to `picks`. The candidates are distinct, and none is a pick.

    `replica` is that of a `DeviceObjective`, and `seconds` is one core's time for the call.
    """
    parts = np.array_split(candidates, executor.count_workers(seconds, 1))
    return np.concatenate(
        executor.map(_gains, parts, all_threads=True, device_objective=replica, picks=picks, exact=exact).collect()
    )


def _gains(
    candidates: I64Array, executor: SerialExecutor, device_objective: DeviceObjective, picks: I64Array, exact: bool
) -> F64Array:
    """A task of `gains_after`. It keeps its oracle, since an optimiser's next call mostly adds one pick to these."""
    earlier, oracle = device_objective.cache.pop("gains", (NO_PICKS, None))
    if oracle is None or not np.isin(earlier, picks).all():
        earlier = NO_PICKS
        oracle = device_objective.oracle(executor)
    oracle.extend(np.setdiff1d(picks, earlier), executor)
    gains: F64Array = oracle.gains(candidates, executor) if exact else oracle.estimates(candidates, executor)
    device_objective.cache["gains"] = picks, oracle
    return gains
