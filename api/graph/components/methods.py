"""Chooses among the methods, and runs one on the ranks of a group."""

from typing import NamedTuple

import numpy as np

from coresift.data.parked import Parked
from coresift.data.partitions.edges import Edges
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.components import forests, stars, unions
from coresift.graph.components.buckets import Budget, Shuffler, Table, drained, even_bounds
from coresift.graph.triplets import Counters
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host.links import Links, ends_of
from coresift.kernels.memory import require
from coresift.kernels.types import Vertices

METHODS = ("auto", "union_find", "stars", "stars_table", "async")


def by_memory(n: int, free_bytes: int) -> str:
    """Return what ``"auto"`` stands for."""
    return "union_find" if forests.VERTEX_BYTES * n <= free_bytes else "stars_table"


def _roots_by_forests(shuffler: Shuffler, n: int, contracted: list[Parked[Links]]) -> Table:
    """Grow a whole forest on each rank, and deal out the joined one."""
    comm, executor = shuffler.comm, shuffler.executor
    require(forests.VERTEX_BYTES * n, shuffler.budget.free_bytes, f"method='union_find' on {n:,} vertices")
    runs = (Arcs(*ends_of(batch.load()), NO_WEIGHTS) for batch in drained(contracted))
    joined = forests.join_ranks(forests.roots_of(n, runs, executor), executor, comm)
    roots = Table(shuffler, even_bounds(n, comm.size))
    pieces = [np.empty(0, np.uint32)] * comm.size if joined is None else np.split(joined, roots.bounds[1:-1])
    roots[comm.rank] = comm.all_to_all(pieces)[0]
    return roots


def find_roots(shuffler: Shuffler, n: int, contracted: list[Parked[Links]], method: str) -> tuple[Table, int]:
    """Return each vertex's root, and the number of rounds. `contracted` has this rank's edges, and is emptied."""
    if method == "auto":
        method = by_memory(n, shuffler.budget.free_bytes)
    if method == "union_find":
        return _roots_by_forests(shuffler, n, contracted), 0
    if method == "async":
        return unions.find_roots(shuffler, n, contracted), 0
    return stars.find_roots(shuffler, n, contracted, with_table=method == "stars_table")


def counted(shuffler: Shuffler, rounds: int) -> Counters:
    """Return a rank's counters. The first has the rounds."""
    return Counters(rounds=0 if shuffler.comm.rank else rounds, mirrored=shuffler.n_sent)


class Roots(NamedTuple):
    """What a rank found."""

    intervals: dict[int, Parked[Vertices]]
    """By bucket."""
    counters: Counters


def roots_of_range(edges: Edges, executor: SerialExecutor, comm: Communicator, method: str, budget: Budget) -> Roots:
    """The rank for a range of a numbered graph's edges."""
    shuffler = Shuffler(executor, comm, budget)
    contracted = [budget.park(forests.contract(run.tails, run.heads, executor)) for run in edges.runs(budget.batch)]
    roots, rounds = find_roots(shuffler, edges.n, contracted, method)
    return Roots(roots.parked, counted(shuffler, rounds))
