"""Scores given picks, and gives the gains of candidates after them."""

import contextlib
import dataclasses
from collections.abc import Sized
from typing import NamedTuple

import numpy as np

from coresift.dispatch import executor, load
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import DaskPartition, Executor, Replica, SerialExecutor
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array
from coresift.select.prepared import DeviceObjective, PreparedObjective

NONE = np.empty(0, np.int64)
UNCOUNTED_BYTES = 2**20  # the interpreter takes as much for a call
CPU_PIECE_BYTES, GPU_PIECE_BYTES = 2**21, 2**25  # of demand rows: what a thread, or a GPU, replays picks on at once


def opened(term: PreparedObjective, settings: Settings, passes: float) -> contextlib.AbstractContextManager[Executor]:
    """Open the executor for about `passes` over all candidates."""
    return executor(
        settings, term.seconds * passes, 2 * term.nbytes + term.state_bytes(0), term.families, term.device_id
    )


def holding(settings: Settings, size: int, purpose: str) -> Settings:
    """Ask for `size` bytes that the caller will hold, and return the settings for the steps that run meanwhile."""
    if size < UNCOUNTED_BYTES:
        return settings
    settings.require(size + 1, purpose)
    return settings.beside(size)


def with_threads_that_fit(settings: Settings, each: int) -> Settings:
    """Return settings with no more threads than can have `each` bytes."""
    if not each:
        return settings
    return dataclasses.replace(settings, threads=max(min(settings.thread_count, settings.free_memory() // each), 1))


def for_replay(term: PreparedObjective, settings: Settings) -> Settings:
    """Return the settings for `trace`, in which each thread has a piece of the demand."""
    return with_threads_that_fit(settings, max(each.replay_bytes(CPU_PIECE_BYTES) for _, each in term.summands()))


def loaded(term: PreparedObjective, settings: Settings) -> PreparedObjective:
    """Gather the rows that are in a Dask array."""
    if not term.lazy:
        return term
    require(2 * term.nbytes, settings.free_memory(), "gathering the Dask array (methods 'sample' and 'coreset' do not)")
    whole: PreparedObjective = load(settings, term.delayed())
    return whole


class Trace(NamedTuple):
    gains: F64Array
    """Of each pick, after those before it."""
    costs: list[F64Array]
    """`Oracle.costs` for each summand."""


def trace(run: Executor, term: PreparedObjective, picks: I64Array) -> Trace:
    """Replay distinct picks, on pieces of the demand that follow from the data alone, and so with the same rounding."""
    if not len(picks):
        return Trace(np.empty(0), [])
    kept, order = np.unique(picks, return_inverse=True)
    gains, costs = np.zeros(len(picks)), []
    for factor, summand in term.summands():
        whole = summand.among(kept)
        cuts = whole.cuts(CPU_PIECE_BYTES if run.device.gpu is None else GPU_PIECE_BYTES)
        parts: list[Sized]
        if whole.lazy:
            parts = [DaskPartition(whole.serving(cut).delayed(), cut.stop - cut.start) for cut in cuts]
            found = run.map(_replay, parts, picks=order)
        else:
            parts = [range(cut.start, cut.stop) for cut in cuts]
            found = run.map(_replay_rows, parts, whole=run.replicate(whole), picks=order)
        gains += factor * np.cumsum([piece.gains for piece in found], axis=0)[-1]
        costs.append(np.concatenate([piece.costs[0] for piece in found]))
    return Trace(gains, costs)


def _replay(piece: PreparedObjective, run: SerialExecutor, picks: I64Array) -> Trace:
    oracle = piece.oracles(run.device.open(), run)(0, 1)
    return Trace(oracle.extend(picks, run), [oracle.costs])


def _replay_rows(rows: range, run: SerialExecutor, whole: PreparedObjective, picks: I64Array) -> Trace:
    found = _replay(whole.serving(slice(rows.start, rows.stop)), run, picks)
    run.tick(len(rows))
    return found


def gains_after(
    run: Executor, bench: Replica, seconds: float, picks: I64Array, candidates: I64Array, exact: bool
) -> F64Array:
    """`candidates` are distinct, and none is a pick."""
    parts = np.array_split(candidates, run.shards(seconds, 1))
    return np.concatenate(run.each(_gains, parts, bench=bench, picks=picks, exact=exact))


def _gains(candidates: I64Array, run: SerialExecutor, bench: DeviceObjective, picks: I64Array, exact: bool) -> F64Array:
    """An optimiser's calls mostly add a pick to those of the last, so that call's oracle is kept."""
    before, oracle = bench.kept.pop("gains", (NONE, None))
    if oracle is None or not np.isin(before, picks).all():
        before, oracle = NONE, bench.oracle(run)
    oracle.extend(np.setdiff1d(picks, before), run)
    gains: F64Array = oracle.gains(candidates, run) if exact else oracle.estimates(candidates, run)
    bench.kept["gains"] = picks, oracle
    return gains
