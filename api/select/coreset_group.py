"""The first round of `coreset` as a group, for facility location on rows that are in Dask.

Each rank holds a run of the rows. The ranks agree on a sample of the demand, and deal their candidates to the parts
from worker to worker. Part i belongs to rank i modulo their number. The core-sets meet on rank 0, and stay there.

Invariant: a row's random numbers are those that one process would draw for it. So the picks are those of
`coreset.two_rounds` on the same sample, on any number of workers.
"""

import contextlib
import dataclasses
import operator
from typing import Any, NamedTuple

import numpy as np

from coresift.data.chunks import Block, block_at, count_ranks, fetch, free_on_workers, piece_of, rows_in
from coresift.data.points import DaskPoints
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.parts import Broadcast, Recipe, listed
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.types import I64Array
from coresift.select import coreset, sample
from coresift.select.coreset import Coreset, CoresetParams, Union
from coresift.select.dense_facility import DenseFacility
from coresift.select.evaluate import NO_PICKS
from coresift.select.lazy import GreedyProblem
from coresift.select.prepared import DeviceObjective, PreparedObjective, weighted_sum
from coresift.select.ranking import highest

INDEX_BYTES = 48  # for each copy of a candidate: its index, group and cost, and its place in the deal


def _on_dask(objective: PreparedObjective) -> dict[int, DenseFacility]:
    """Return the summands that have rows in Dask, by their index among all summands."""
    summands = enumerate(summand for _, summand in objective.summands())
    return {i: summand for i, summand in summands if isinstance(summand, DenseFacility) and summand.on_dask}


def _tables(facility: DenseFacility) -> list[DaskPoints]:
    return [rows for rows in dict.fromkeys([facility.candidates, facility.demand]) if isinstance(rows, DaskPoints)]


def is_all_on_dask(objective: PreparedObjective) -> bool:
    """Return whether some rows are in Dask, and no summand has both such rows and others."""
    tables = [rows for each in _on_dask(objective).values() for rows in (each.candidates, each.demand)]
    return bool(tables) and all(isinstance(rows, DaskPoints) for rows in tables)


def kept_by_ranks(executor: Executor, objective: PreparedObjective, replication: int) -> PreparedObjective | None:
    """Return the objective with its rows kept by the workers, or None if they have no room to deal them."""
    facilities = _on_dask(objective)
    tables = [rows for each in facilities.values() for rows in _tables(each)]
    n_ranks = count_ranks(executor, min(map(len, tables)))
    copies = 1 + 2 * replication  # a rank's own rows, those that it sends, and those that it gets
    needed = copies * (sum(rows.encoded_bytes for rows in tables) + INDEX_BYTES * objective.n) // n_ranks
    if needed > free_on_workers(executor, n_ranks):
        return None
    summands = list(objective.summands())
    for i, facility in facilities.items():
        kept = {rows: rows.kept_by_ranks(executor, n_ranks) for rows in _tables(facility)}
        tables_kept = {name: kept[getattr(facility, name)] for name in ("candidates", "demand")}
        summands[i] = summands[i][0], facility.replace(**tables_kept)
    return weighted_sum(summands)


class _Job(NamedTuple):
    """What all ranks get. The summands in `own_demand` are without rows, and the constraints without columns."""

    summands: list[tuple[float, PreparedObjective]]
    own_demand: dict[int, bool]
    """For each summand on Dask, whether its demand rows are the candidates."""
    problem: GreedyProblem
    params: CoresetParams
    samples: int


def _sample_of_ranks(
    demand: Block, n: int, size: int, rng: np.random.Generator, comm: Communicator
) -> tuple[Block, I64Array]:
    """As `sample.sample_demand`, for `n` rows and their weights, of which this rank has `demand`.

    Return the sample, and the rows that it overrates.
    """
    if n <= size:
        return Block.union(comm.all_gather(demand)), NO_PICKS
    weights = demand.columns[1]
    first, last = int(demand.indices[0]), int(demand.indices[-1]) + 1
    rng.bit_generator.advance(first)  # type: ignore[attr-defined]
    priorities = sample.draw_priorities(weights, rng)
    rng.bit_generator.advance(n - last)  # type: ignore[attr-defined]

    leading = Block.union(
        comm.all_gather(Block(demand.indices, [priorities, weights]).take(highest(priorities, size + 1)))
    )
    drawn, inflation = sample.by_priority(leading.columns[0], leading.columns[1], size)
    rows = leading.indices[drawn]
    found = Block.union(comm.all_gather(demand.take(rows_in(slice(first, last), rows))))
    return Block(rows, [found.columns[0], found.columns[1] * inflation]), rows[inflation > sample.MAX_INFLATION]


class _Rank:
    """One rank's view of the job. Its blocks have the columns: group, cost, and the rows of each summand on Dask."""

    def __init__(self, own: Block, executor: SerialExecutor, comm: Communicator, job: _Job) -> None:
        self._own, self._executor, self._comm, self._job = own, executor, comm, job
        self._share = slice(int(own.indices[0]), int(own.indices[-1]) + 1)
        self._selected = Block.union(comm.all_gather(own.take(rows_in(self._share, job.problem.selected))))
        self._summands = list(job.summands)
        self._samples: dict[int, Block] = {}

    def sample_demand(self, demands: list[Block]) -> I64Array:
        """Sample the demand of every summand, and return the candidates that this overrates."""
        job = self._job
        rng = sample.coreset_rng(job.problem.seed)
        by_summand = dict(zip(job.own_demand, demands, strict=True))
        overrated = [NO_PICKS]
        for i, (factor, summand) in enumerate(job.summands):
            if i in by_summand:
                self._samples[i], rows = _sample_of_ranks(
                    by_summand[i], summand.demand_rows, job.samples, rng, self._comm
                )
                overrated.append(rows if job.own_demand[i] else NO_PICKS)
            else:
                sampled, is_overrated = sample.sample_demand(summand, job.samples, rng, {})
                self._summands[i] = factor, sampled
                overrated.append(np.flatnonzero(is_overrated))
        return np.setdiff1d(np.concatenate(overrated), job.problem.selected)

    def candidates(self, overrated: I64Array) -> I64Array:
        """Return this rank's candidates, as positions in its share. Overrated ones count only as in `top_up`."""
        constraints, groups = self._job.problem.constraints, self._own.columns[0]
        is_open = np.ones(len(groups), np.bool_)
        is_open[rows_in(self._share, np.append(overrated, self._job.problem.selected))] = False
        counts = self._comm.all_reduce(np.bincount(groups[is_open], minlength=len(constraints.quotas)))
        if constraints.shortfall(counts) > 0:
            their_groups = np.concatenate(self._comm.all_gather(groups[rows_in(self._share, overrated)]))
            is_open[rows_in(self._share, overrated[constraints.fillers(counts, their_groups)])] = True
        return np.flatnonzero(is_open)

    def deal(self, candidates: I64Array) -> list[list[Block]]:
        """Send the candidates to their parts. Return each of this rank's parts, as its pieces from all ranks."""
        comm, params = self._comm, self._job.params
        counts = comm.all_gather(len(candidates))
        rng = np.random.default_rng(self._job.problem.seed)
        around = sum(counts[: comm.rank]), sum(counts[comm.rank + 1 :])
        parts = coreset.random_parts(candidates, params.parts, params.replication, rng, *around)
        arrived = comm.all_to_all([list(map(self._own.take, parts[rank :: comm.size])) for rank in range(comm.size)])
        return [list(pieces) for pieces in zip(*arrived, strict=True)]

    def restricted(self, pieces: list[Block]) -> tuple[Block, PreparedObjective, GreedyProblem]:
        """Return some candidates with the selected rows, and the objective and the problem on those."""
        block = Block.union([*pieces, self._selected])
        groups, costs, *tables = block.columns
        summands = list(self._summands)
        rows = dict(zip(self._samples, tables, strict=True))
        for i, (factor, summand) in enumerate(summands):
            if i in rows:
                assert isinstance(summand, DenseFacility)
                demand, weights = self._samples[i].columns
                summands[i] = factor, summand.replace(candidates=rows[i], demand=demand, weights=np.array(weights))
            else:
                summands[i] = factor, summand.subset(block.indices)
        problem = self._job.problem
        selected = np.searchsorted(block.indices, problem.selected)
        constraints = dataclasses.replace(problem.constraints, groups=groups, costs=costs)
        candidates = np.delete(np.arange(len(groups)), selected)
        restricted = problem._replace(candidates=candidates, selected=selected, constraints=constraints)
        return block, weighted_sum(summands), restricted

    def _coreset(self, pieces: list[Block], n_concurrent: int) -> Coreset | None:
        """Return a part's core-set, as indices among all rows; or None if the part is empty."""
        if not any(len(piece.indices) for piece in pieces):
            return None
        block, objective, problem = self.restricted(pieces)
        k, outer = problem.constraints.k, self._executor
        problem = problem._replace(constraints=problem.constraints.resized(self._job.params.size))
        inner = SerialExecutor(outer.device, lambda _: outer.tick(0), outer.threads // n_concurrent)
        with contextlib.closing(inner):
            picks, value = coreset.coreset_of_partition((objective, problem), inner, k, n_concurrent)
        return Coreset(block.indices[picks], value)

    def _side_by_side(self, parts: list[list[Block]]) -> list[Coreset | None]:
        found: dict[int, Coreset | None] = {}
        self._executor.spread(lambda i: found.update({i: self._coreset(parts[i], len(parts))}), len(parts))
        return [found[i] for i in range(len(parts))]

    def coresets(self, parts: list[list[Block]]) -> list[Coreset | None]:
        """Return the core-set of each of this rank's parts. A checkpoint follows each wave of them."""
        comm = self._comm
        wave = comm.all_reduce(self._executor.concurrent_kernels, min)
        done, found = comm.resumed or (0, [])
        while done * comm.size < self._job.params.parts:
            found = found + self._side_by_side(parts[done : done + wave])
            self._executor.tick(max(len(found) - done, 0))
            done += wave
            comm.checkpoint(lambda: (done, found))  # noqa: B023
        return list(found)


def _first_round(
    share: list[Block], executor: SerialExecutor, comm: Communicator, job: _Job
) -> tuple[Union, PreparedObjective] | None:
    """A rank, with its candidates and then its demand rows. Rank 0 returns the union, and the objective on it."""
    rank = _Rank(share[0], executor, comm, job)
    parts = rank.deal(rank.candidates(rank.sample_demand(share[1:])))
    found = rank.coresets(parts)
    picked = [
        piece.take(np.flatnonzero(np.isin(piece.indices, each.picks)))
        for pieces, each in zip(parts, found, strict=True)
        for piece in pieces
        if each is not None
    ]
    arrived = comm.all_to_all([(found, picked), *[([], [])] * (comm.size - 1)])
    if comm.rank:
        return None
    in_order = [arrived[i % comm.size][0][i // comm.size] for i in range(job.params.parts)]
    block, objective, problem = rank.restricted(
        [share[0].take(NO_PICKS), *(each for _, own in arrived for each in own)]
    )
    return Union(block.indices, problem, list(filter(None, in_order)), objective.seconds), objective


def _replica(merged: tuple[Union, PreparedObjective], _: SerialExecutor) -> Broadcast:
    return Broadcast(merged[1], DeviceObjective)


def _share(facilities: list[DenseFacility], problem: GreedyProblem, rank: int) -> Recipe:
    """Return the recipe for a rank's blocks: its candidates, and its demand rows of each facility."""

    def own(rows: Any) -> tuple[slice, Any]:
        return rows.shares[rank], rows.held[rank]

    cuts, tables = zip(*(own(facility.candidates) for facility in facilities), strict=True)
    columns = (piece_of(column, cuts[0]) for column in (problem.constraints.groups, problem.constraints.costs))
    blocks = [Recipe(block_at, cuts[0], *columns, *tables)]
    for facility in facilities:
        cut, demand = own(facility.demand)
        blocks.append(Recipe(block_at, cut, demand, piece_of(facility.weights, cut)))
    return Recipe(listed, *blocks)


def two_rounds(
    executor: Executor, objective: PreparedObjective, problem: GreedyProblem, params: CoresetParams, samples: int
) -> I64Array:
    """As `coreset.two_rounds` on a sample of the demand, for an objective from `kept_by_ranks`.

    All rows but the selected are candidates, so `problem` need not list them.
    """
    facilities = _on_dask(objective)
    summands = [
        (factor, facilities[i].without_rows() if i in facilities else summand)
        for i, (factor, summand) in enumerate(objective.summands())
    ]
    own_demand = {i: facility.demand is facility.candidates for i, facility in facilities.items()}
    bare = problem._replace(constraints=problem.constraints.subset(NO_PICKS))
    job = executor.broadcast(_Job(summands, own_demand, bare, params, samples))
    n_ranks = len(_tables(next(iter(facilities.values())))[0].shares)
    shares = [_share(list(facilities.values()), problem, rank) for rank in range(n_ranks)]
    with executor.progress(-(-params.parts // n_ranks)):
        results = executor.group(_first_round, shares, job=job)
        union = fetch(executor, Recipe(operator.getitem, results[0], 0))
    replica = executor.map(_replica, results[:1], all_threads=True)
    return coreset.last_round(executor, union, replica[0], params)
