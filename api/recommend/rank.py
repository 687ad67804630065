"""One rank's share of a fit, on its device: its ratings, its factors, and the half-step that renews them.

Between half-steps a rank also holds the side that was solved last as the next one needs it: its mirrors of that side,
and the Gram matrix of all its rows. Neither passes through the host. The exception is a lone rank whose factors are
`spilled`: it holds them on the host's disk, and its device sees a block at a time.

Invariant: only work on the device is repeated when memory runs out, and never a collective.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from coresift.data.partitions.rows import Interval, with_mirror
from coresift.data.partitions.streaming import free_bytes_on, is_on_disk
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.reduction import Span, reduce, spans
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import als, sparse
from coresift.kernels.als import Blocks, Factors, Gram, Noise, NormalEquations, Solver
from coresift.kernels.als.starts import RandomStart, Start
from coresift.kernels.hardware import Cpu
from coresift.kernels.memory import require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.mirrors import Routes
from coresift.recommend.parts import Part, PartSide
from coresift.recommend.sides import ITEMS, NO_GRAM, USERS, padded
from coresift.recommend.spilled import MAX_RESIDENT_SHARE, SpilledBackend, SpilledSolver, spilled_start
from coresift.recommend.streamed import ENTRY_BYTES, StreamedSolver
from coresift.recommend.transposed import is_unsorted, sorted_on_host

Result = TypeVar("Result")
Arrival = Callable[[], list[Any]]
"""Waits for one run's factors from all ranks."""

MAX_RUNS = 4  # only the last run's messages travel while nothing is solved
MIN_RUN_ROWS = 2**13  # fewer rows do not fill a GPU, and travel in less time than a collective takes to start


class Conditional(NamedTuple):
    """What a sampled half-step draws from."""

    penalty: F64Array
    """The prior of its rows, as the G of their equations."""
    stream: int
    deviation: float
    """Of its `Noise`."""


def _run_bounds(own: PartSide) -> I64Array:
    """Cut a rank's rows into runs of about equal work. All ranks get the same number of them."""
    n_parts = len(own.part_bounds) - 1
    n_runs = 1 if n_parts == 1 else int(np.clip(own.part_bounds[-1] // (n_parts * MIN_RUN_ROWS), 1, MAX_RUNS))
    return own.block_bounds[np.arange(n_runs + 1) * (len(own.block_bounds) - 1) // n_runs]


class Rank:
    """A `Part` on its device, with the factors `starts`. Making one raises `MemoryLimitError` if it cannot fit there.

    All ranks must call the same methods in the same order.
    """

    def __init__(self, part: Part, starts: Sequence[Start], executor: SerialExecutor, comm: Communicator) -> None:
        self._part, self._executor, self._comm = part, executor, comm
        self._hardware = comm.hardware
        self._backend = als.get_backend(comm.hardware)
        self._equations = [own.side.equations for own in part.intervals]
        self._run_bounds = [_run_bounds(own) for own in part.intervals]
        self._ratings = [self._renumbered(axis) for axis in (USERS, ITEMS)]
        self._routes = [
            Routes(comm, self._ratings[1 - axis].mirror, own.part_bounds, self._run_bounds[axis], own.side.equations)
            for axis, own in enumerate(part.intervals)
            if comm.size > 1
        ]
        self._sorts_on_device = self._spills = False
        self._ratings_budget = AdaptiveSize(self._bytes_for_ratings())
        if self._spills:
            self._hardware = Cpu()  # where the factors are held
        self._factors = list(map(self._first_factors, starts, self._equations))
        self._grams: list[Gram] = [NO_GRAM, NO_GRAM]
        self._mirrors: Factors = None
        self._receive(ITEMS, [self._send(ITEMS, run) for run in range(len(self._run_bounds[ITEMS]) - 1)])

    def _first_factors(self, start: Start, equations: NormalEquations) -> Factors:
        if self._spills:
            return spilled_start(start, equations)
        if isinstance(start, RandomStart):
            return self._backend.random_factors(self._hardware, start, equations.width)
        return self._hardware.upload(padded(start, equations))

    def _renumbered(self, axis: int) -> Interval:
        """Return one side's ratings with their mirrors. A rank that is alone needs none."""
        ratings = self._part.intervals[axis].side.ratings
        if self._comm.size == 1:
            return Interval(ratings, np.empty(0, np.int64))
        return with_mirror(ratings, int(self._part.intervals[1 - axis].part_bounds[-1]))

    def _half_step_bytes(self, axis: int) -> int:
        """Return what a half-step holds beside both sides' factors: a run's new ones, the mirrors and the messages."""
        equations = self._equations[axis]
        rows = int(np.diff(self._run_bounds[axis]).max())
        if not self._routes:
            return 4 * equations.width * rows
        rows += max(routes.n_mirrors for routes in self._routes)
        own = self._routes[axis]
        return 4 * equations.width * rows + 4 * equations.columns * (own.n_sent + own.n_mirrors)

    def _bytes_for_ratings(self) -> int:
        """Check that the factors fit, and return the memory that one side's solvers may use for their ratings.

        Also decide whether to spill the factors, and whether the device has the memory to sort the ratings by item.
        """
        hardware = self._hardware
        sides = [own.side for own in self._part.intervals]
        needed = max(map(self._half_step_bytes, (USERS, ITEMS)))
        needed += sum(4 * side.equations.width * side.ratings.n for side in sides)
        purpose = f"fitting {len(sides[USERS].ratings.values):,} ratings on one device"
        if is_on_disk(sides[USERS].ratings) and self._comm.size == 1:
            free_bytes = free_bytes_on(hardware)
            self._spills = needed > MAX_RESIDENT_SHARE * free_bytes
            return free_bytes // 2 if self._spills else free_bytes - needed
        if is_on_disk(sides[USERS].ratings):  # the factors of several ranks come on top of the memory limit
            free_bytes = hardware.free_memory(limited=False)
            require(needed, free_bytes, purpose)
            return min(free_bytes_on(hardware), free_bytes - needed) // self._part.n_concurrent
        needed += sum(self._backend.scratch_bytes(hardware, side.ratings, side.equations) for side in sides)
        free_bytes = hardware.free_memory()
        require(needed, free_bytes, purpose)
        sorting_bytes = sparse.get_backend(hardware).TRANSPOSING_BYTES * len(sides[USERS].ratings.values)
        self._sorts_on_device = is_unsorted(sides[ITEMS].ratings) and needed + sorting_bytes <= free_bytes
        return ENTRY_BYTES * max(len(side.ratings.values) for side in sides)  # enough for all of them at once

    def _solvers_from_one_upload(self) -> list[list[Solver]]:
        """Return `_solvers` for a lone rank, whose device makes the rows by item from those by user."""
        hardware = self._hardware
        by_user, by_item = (own.edges for own in self._ratings)
        both = sparse.get_backend(hardware).with_transpose(hardware, by_user, by_item.offsets)
        return [[self._backend.solver(hardware, *side)] for side in zip(both, self._equations, strict=True)]

    @functools.cached_property
    def _solvers(self) -> list[list[Solver]]:
        """For each side, the solver of each run. The runs share the budget as they share the entries."""
        if self._spills:
            sides = zip(self._ratings, self._equations, strict=True)
            return [
                [SpilledSolver(self._comm.hardware, own.edges, each, self._ratings_budget.size)] for own, each in sides
            ]
        if self._sorts_on_device:
            self._sorts_on_device = False  # this is reached again only after memory has run out
            with contextlib.suppress(MemoryError):
                return self._solvers_from_one_upload()
        users, items = self._ratings
        self._ratings[ITEMS] = items._replace(edges=sorted_on_host(items.edges, users.edges))

        def solver(axis: int, first: int, last: int) -> Solver:
            ratings, _, column_map = self._ratings[axis]
            rows = ratings if last - first == ratings.n else ratings.run(first, last)
            free_bytes = self._ratings_budget.size * len(rows.values) // max(len(ratings.values), 1)
            return StreamedSolver(self._hardware, rows, self._equations[axis], column_map, free_bytes)

        return [[solver(axis, *run) for run in itertools.pairwise(self._run_bounds[axis])] for axis in (USERS, ITEMS)]

    @functools.cached_property
    def _spans(self) -> list[dict[Span, Blocks]]:
        """For each side, this rank's whole subtrees of the fixed order in which Gram matrices are added."""

        def of_side(own: PartSide) -> dict[Span, Blocks]:
            first, bounds = own.first_block, own.block_bounds
            return {
                (begin, end): Blocks.upload(bounds[begin - first : end - first + 1], self._hardware)
                for begin, end in spans(first, first + len(bounds) - 1)
            }

        return [of_side(own) for own in self._part.intervals]

    def _factor_passes(self) -> als.Backend | SpilledBackend:
        return SpilledBackend(self._comm.hardware, self._ratings_budget.size) if self._spills else self._backend

    def _retry_on_oom(self, step: Callable[[], Result]) -> Result:
        """Take a step that is safe to repeat. If memory runs out, stream the ratings in smaller blocks from then on."""
        return self._ratings_budget.retry_on_oom(lambda _: step(), forget=lambda: vars(self).pop("_solvers", None))

    def _rows_of(self, axis: int, run: int) -> slice:
        return slice(*self._run_bounds[axis][run : run + 2].tolist())

    def _replace_by_noise(self, axis: int, conditional: Conditional) -> None:
        """A sampled half-step does not read the factors that it renews, and takes its noise in their place."""
        first_row = int(self._part.intervals[axis].part_bounds[self._comm.rank])
        noise = Noise(conditional.stream, first_row, self._equations[axis].columns, conditional.deviation)
        factors = self._factors[axis]
        self._retry_on_oom(lambda: self._factor_passes().fill_noise(self._hardware, noise, factors, self._executor))

    def _solve(self, axis: int, run: int, gram: Gram) -> None:
        hardware, rows = self._hardware, self._rows_of(axis, run)
        start = hardware.take(self._factors[axis], rows)
        solved = self._retry_on_oom(lambda: self._solvers[axis][run].solve(gram, self._mirrors, start, self._executor))
        if solved.shape == self._factors[axis].shape:
            self._factors[axis] = solved
        else:
            hardware.put(self._factors[axis], rows, solved)

    def _row_losses(self, axis: int, run: int, with_errors: bool) -> F64Array:
        own = self._hardware.take(self._factors[axis], self._rows_of(axis, run))
        other = self._mirrors if with_errors else None
        return self._retry_on_oom(lambda: self._solvers[axis][run].losses(own, other, self._executor))

    def _block_losses(self, axis: int, by_run: list[F64Array]) -> list[float]:
        by_row = np.concatenate(by_run)
        return [float(by_row[a:b].sum()) for a, b in itertools.pairwise(self._part.intervals[axis].block_bounds)]

    def _send(self, axis: int, run: int) -> Arrival:
        """Start to send a run's factors to the ranks that mirror them."""
        if not self._routes:
            return list
        factors = self._hardware.take(self._factors[axis], self._rows_of(axis, run))
        return self._comm.start_all_to_all(self._retry_on_oom(lambda: self._routes[axis].messages(run, factors)))

    def _receive(self, axis: int, arrivals: list[Arrival]) -> None:
        """Make one side the fixed side: add up its Gram matrix, and take in its mirrors."""
        self._mirrors = None  # freed before the next are allocated
        equations = self._equations[axis]
        own_grams = self._own_grams(axis, equations) if equations.implicit else {}
        arrived = [wait() for wait in arrivals]
        if equations.implicit:
            self._grams[axis] = self._add_up(own_grams)
        if self._routes:
            self._mirrors = self._retry_on_oom(lambda: self._routes[axis].mirrors(arrived))
        else:
            self._mirrors = self._factors[axis]

    def _own_grams(self, axis: int, equations: NormalEquations) -> dict[Span, Gram]:
        def of_span(blocks: Blocks) -> Gram:
            return self._factor_passes().gram(self._hardware, self._factors[axis], equations, blocks, self._executor)

        return self._retry_on_oom(lambda: {span: of_span(blocks) for span, blocks in self._spans[axis].items()})

    def _add_up(self, own_grams: dict[Span, Gram]) -> Gram:
        """Return the sum of all ranks' Gram matrices."""
        grams = {span: gram for of_rank in self._comm.all_gather(own_grams) for span, gram in of_rank.items()}
        return self._retry_on_oom(lambda: self._hardware.call(reduce, grams))

    def gram(self, axis: int) -> F64Array:
        """Return one side's Gram matrix on the host, in float64. The loss needs that, since its terms cancel."""
        equations = self._equations[axis]
        if equations.implicit and not equations.cg_steps:
            return self._hardware.download(self._grams[axis])
        return self._hardware.download(self._add_up(self._own_grams(axis, equations._replace(cg_steps=0))))

    def half_step(self, axis: int, with_loss: bool, conditional: Conditional | None = None) -> list[float]:
        """Solve or sample this rank's rows of one side, and pass them on. If `with_loss`, return each block's loss.

        Both sides have penalties. The errors count once, with the items, when both sides' factors are new.
        """
        if conditional:
            self._replace_by_noise(axis, conditional)
        arrivals, losses = [], []
        for run in range(len(self._run_bounds[axis]) - 1):
            self._solve(axis, run, conditional.penalty if conditional else self._grams[1 - axis])
            arrivals.append(self._send(axis, run))
            if with_loss:
                losses.append(self._row_losses(axis, run, with_errors=axis == ITEMS))
        self._receive(axis, arrivals)
        return self._block_losses(axis, losses) if with_loss else []

    def squared_error(self) -> float:
        """Return that of all ranks' ratings, between two iterations. The equations must have no ridge."""
        by_run = [self._row_losses(USERS, run, with_errors=True) for run in range(len(self._run_bounds[USERS]) - 1)]
        return self.total_loss(self._block_losses(USERS, by_run))

    def total_loss(self, block_losses: list[float]) -> float:
        """Return an iteration's loss, penalties included, given what this rank's two half-steps returned."""
        terms = list(itertools.chain.from_iterable(self._comm.all_gather(block_losses)))
        if self._equations[USERS].implicit:
            terms.append(float((self.gram(USERS) * self.gram(ITEMS)).sum()))  # the sum of every pair's squared score
        return math.fsum(terms)

    def factors(self) -> list[F32Array]:
        """Return both sides' factors on the host. They hold until the next half-step."""
        columns = self._equations[USERS].columns
        return [self._hardware.download(factors)[:, :columns] for factors in self._factors]

    @property
    def sent_bytes(self) -> int:
        """The factors that this rank sends to others in an iteration."""
        return 4 * self._equations[USERS].columns * sum(routes.n_sent for routes in self._routes)
