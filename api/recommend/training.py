"""The ALS loop, on one device or on many workers.

An iteration is two half-steps: solve all users against the items' factors, and then all items against the users'. The
work is cut into `parts`, which stay on their workers. After a half-step, each part sends its new factors straight to
the parts that mirror them, and reports only its share of the Gram matrix and of the loss.

Invariant: every sum over rows follows the same blocks, so no bit of the result depends on the number of parts.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from coresift import dispatch
from coresift.data.partitions import rows as partitioned
from coresift.data.partitions.streaming import free_bytes_on, is_on_disk
from coresift.dispatch.reduction import Span, reduce, spans
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import RoundResult, SerialExecutor
from coresift.kernels import als
from coresift.kernels.als import Factors, NormalEquations, Solver
from coresift.kernels.als.host import row_seconds
from coresift.kernels.hardware import Hardware
from coresift.kernels.memory import require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array
from coresift.kernels.vectors import aligned
from coresift.recommend.parts import Part, bytes_for_parts, cut_into_blocks, cut_into_parts, resident_bytes
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.streamed import ENTRY_BYTES, StreamedSolver

NO_GRAM = np.empty((0, 0))
"""The Gram matrix of explicit ratings, whose equations have none."""


class Traffic(NamedTuple):
    """Bytes of factors in one iteration: those that were `sent` from part to part, and what a `broadcast` of every row
    to every part would take."""

    sent: int
    broadcast: int


class IterationResult(NamedTuple):
    """The outcome of one iteration. The loss and the factors are None unless they were asked for."""

    loss: float | None
    """The whole sum, penalties included."""
    factors: tuple[F32Array, F32Array] | None
    traffic: Traffic


class _Report(NamedTuple):
    """What a part tells the client after a half-step."""

    grams: dict[Span, F64Array]
    """The Gram matrices of its spans of blocks: whole subtrees of the fixed order of addition."""
    block_losses: list[float]
    factors: F32Array | None
    sent_bytes: int


def padded(pieces: Sequence[F32Array], equations: NormalEquations) -> F32Array:
    """Stack rows of factors as the kernels take them: aligned, and padded with zeros to `equations.width`."""
    out = aligned((sum(map(len, pieces)), equations.width), np.float32)
    out[:, equations.columns :] = 0
    begin = 0
    for piece in pieces:
        end = begin + len(piece)
        out[begin:end, : equations.columns] = piece
        begin = end
    return out


class _DevicePart:
    """A `Part` that has arrived on its device. Making one raises `MemoryLimitError` if it cannot fit there."""

    def __init__(self, part: Part, hardware: Hardware) -> None:
        self.part = part
        self.hardware = hardware
        self.backend = als.get_backend(hardware)
        self._ratings_budget = AdaptiveSize(self._bytes_for_ratings())

    def _bytes_for_ratings(self) -> int:
        """Check that the factors fit, and return the memory that a solver may use for its ratings."""
        intervals, hardware = self.part.intervals, self.hardware
        sides = [interval.side for interval in intervals]
        # Beside both sides' factors, a half-step holds one side's new ones, and its mirrors if there are other parts.
        temporary_rows = max(own.side.ratings.n + (0 if own.routes is None else own.n_mirrors) for own in intervals)
        needed = (temporary_rows + sum(side.ratings.n for side in sides)) * 4 * sides[USERS].equations.width
        purpose = f"fitting {len(sides[USERS].ratings.values):,} ratings on one device"
        if is_on_disk(sides[USERS].ratings):  # on shards, the factors come on top of the memory limit
            free_bytes = hardware.free_memory(limited=False)
            require(needed, free_bytes, purpose)
            return min(free_bytes_on(hardware), free_bytes - needed) // self.part.n_concurrent
        needed += sum(self.backend.scratch_bytes(hardware, side.ratings, side.equations) for side in sides)
        require(needed, hardware.free_memory(), purpose)
        return ENTRY_BYTES * max(len(side.ratings.values) for side in sides)  # enough for all of them at once

    @functools.cached_property
    def solvers(self) -> Sequence[Solver]:
        """The solver of the users, and that of the items."""
        return [
            StreamedSolver(
                self.hardware, own.side.ratings, own.side.equations, own.column_map, self._ratings_budget.size
            )
            for own in self.part.intervals
        ]

    def retry_on_oom(self, step: Callable[[], RoundResult]) -> RoundResult:
        """Take a step that is safe to repeat. If memory runs out, stream the ratings in smaller blocks from then on."""
        return self._ratings_budget.retry_on_oom(lambda _: step(), forget=lambda: vars(self).pop("solvers", None))

    def finish_round(
        self, axis: int, factors: list[Factors], losses: F64Array | None, with_factors: bool, executor: SerialExecutor
    ) -> RoundResult:
        """Report on one side's new factors, and send them to the parts that mirror them. Keep both sides' `factors`."""
        interval = self.part.intervals[axis]
        equations = interval.side.equations
        first, bounds = interval.first_block, interval.block_bounds
        gram_blocks = len(bounds) - 1 if equations.implicit else 0
        grams = {
            (begin, end): self.backend.gram(
                self.hardware, factors[axis], equations.columns, bounds[begin - first : end - first + 1], executor
            )
            for begin, end in spans(first, first + gram_blocks)
        }
        block_losses = [] if losses is None else [float(losses[a:b].sum()) for a, b in itertools.pairwise(bounds)]

        rows = None
        outbox: list[F32Array | None] = [None]
        if with_factors or interval.routes:
            rows = self.hardware.download(factors[axis])[:, : equations.columns]
            if interval.routes is not None:
                outbox = [rows if len(route) == len(rows) else rows[route] for route in interval.routes]
        sent = sum(
            message.nbytes for to, message in enumerate(outbox) if message is not None and to != self.part.number
        )
        return RoundResult(_Report(grams, block_losses, rows if with_factors else None, sent), factors, outbox)


def _first_round(own: _DevicePart, executor: SerialExecutor, kept: None, inbox: list[Any]) -> RoundResult:
    """Upload the starting factors, and pass on the items', which the first half-step needs."""
    sides = [interval.side for interval in own.part.intervals]
    factors = [own.hardware.upload(padded([side.start], side.equations)) for side in sides]
    return own.finish_round(ITEMS, factors, losses=None, with_factors=False, executor=executor)


def _half_step(
    own: _DevicePart,
    executor: SerialExecutor,
    kept: list[Factors],
    inbox: list[Any],
    axis: int,
    gram: F64Array,
    with_loss: bool,
    with_factors: bool,
) -> RoundResult:
    """Solve a part's rows of one side. `kept` has its factors of both sides, and `inbox` its mirrors."""

    def step() -> RoundResult:
        interval = own.part.intervals[axis]
        solver = own.solvers[axis]
        alone = interval.routes is None
        other = kept[1 - axis] if alone else own.hardware.upload(padded(inbox, interval.side.equations))
        factors = list(kept)
        factors[axis] = solver.solve(gram, other, kept[axis], executor)
        # Both sides have penalties. The errors count once, with the items, when both sides' factors are new.
        losses = solver.losses(factors[axis], other if axis == ITEMS else None, executor) if with_loss else None
        return own.finish_round(axis, factors, losses, with_factors, executor)

    return own.retry_on_oom(step)


def _total_gram(reports: Sequence[_Report]) -> F64Array:
    grams = {span: gram for report in reports for span, gram in report.grams.items()}
    return np.asarray(reduce(grams)) if grams else NO_GRAM


def _summarize(reports: list[list[_Report]], grams: list[F64Array], with_loss: bool, broadcast: int) -> IterationResult:
    """Combine all parts' reports on both half-steps."""
    every = [*reports[USERS], *reports[ITEMS]]
    loss = None
    if with_loss:
        all_pairs = float((grams[USERS] * grams[ITEMS]).sum())  # the sum of every pair's squared score
        loss = math.fsum([all_pairs, *(block for report in every for block in report.block_losses)])
    users, items = ([report.factors for report in side if report.factors is not None] for side in reports)
    factors = (np.concatenate(users), np.concatenate(items)) if users else None
    return IterationResult(loss, factors, Traffic(sum(report.sent_bytes for report in every), broadcast))


def iterate(
    sides: tuple[Side, Side],
    iterations: int,
    wants_factors: Callable[[int], bool],
    with_loss: bool,
    parts: int | None,
    settings: Settings,
) -> Generator[IterationResult, None, None]:
    """Run ALS, and yield each iteration. Close the generator to free the workers.

    Iteration i, from 0, has the factors if ``wants_factors(i)``. `parts` is their number, or None to choose one.
    """
    seconds = [row_seconds(side.ratings.counts, side.equations) for side in sides]
    blocks = [cut_into_blocks(each) for each in seconds]
    total_seconds = iterations * sum(map(np.sum, seconds))
    factor_bytes = [4 * side.ratings.n * side.equations.width for side in sides]
    total_bytes = sum(factor_bytes) + max(factor_bytes) + 2 * resident_bytes(sides[USERS].ratings)
    mirror_bytes = 0 if settings.client is None else max(factor_bytes)
    with (
        dispatch.executor(settings, total_seconds, mirror_bytes, ("als",), divisible=total_bytes) as executor,
        executor.progress(2 * iterations) as advance,
    ):
        count = parts or executor.count_workers(
            total_seconds, 2 * iterations, total_bytes, iterations * sum(factor_bytes)
        )
        count = min(count, max(len(bounds) - 1 for bounds in blocks))  # more would be empty
        if count > 1:
            limited = settings.unlimited if is_on_disk(sides[USERS].ratings) else settings
            needed = bytes_for_parts(sides, count, local=settings.client is None)
            limited.require(needed, f"sharing the ratings among {count:,} parts")
        broadcast = (count - 1) * sum(4 * side.ratings.n * side.equations.columns for side in sides)
        n_concurrent = count if parts else 1  # a forced number of parts may all land on one worker
        replicas = [
            executor.broadcast(part, _DevicePart) for part in cut_into_parts(sides, blocks, count, n_concurrent)
        ]
        with contextlib.closing(executor.exchange(replicas)) as exchange:
            del replicas  # the exchange alone decides how long the parts live
            grams = [NO_GRAM, _total_gram(exchange.round(_first_round))]
            for number in range(iterations):
                wanted = {"with_loss": with_loss, "with_factors": wants_factors(number)}
                reports: list[list[_Report]] = []
                for axis in (USERS, ITEMS):
                    reports.append(exchange.round(_half_step, axis=axis, gram=grams[1 - axis], **wanted))
                    grams[axis] = _total_gram(reports[axis])
                    advance(1)
                yield _summarize(reports, grams, with_loss, broadcast)


class _FoldIn(NamedTuple):
    ratings: CSR
    equations: NormalEquations
    gram: F64Array
    other: F32Array


def _solve_fold_in(_: tuple[()], executor: SerialExecutor, problem: _FoldIn) -> F32Array:
    hardware = executor.device.open()
    other = hardware.upload(padded([problem.other], problem.equations))
    solver = als.get_backend(hardware).solver(hardware, problem.ratings, problem.equations)
    factors = solver.solve(problem.gram, other, other, executor)  # Cholesky's method ignores the start
    return np.ascontiguousarray(hardware.download(factors)[:, : problem.equations.columns])


def fold_in(ratings: CSR, equations: NormalEquations, gram: F64Array, other: F32Array, settings: Settings) -> F32Array:
    """Return the exact factors for some rows of ratings, given the `other` side's factors and their Gram matrix."""
    purpose = f"solving {ratings.n:,} rows"
    settings.require(16 * len(other) + 8 * len(ratings.columns), purpose)
    equations = equations._replace(cg_steps=0)
    renumbered, mirrors, _ = partitioned.with_mirror(ratings, len(other))  # only the rows of `other` in use will travel
    needed = 4 * equations.width * (2 * len(mirrors) + 2 * ratings.n) + 2 * ratings.nbytes + 64 * ratings.n
    settings.require(needed, purpose)
    seconds = float(row_seconds(ratings.counts, equations).sum())
    with dispatch.executor(settings, seconds, needed, ("als",)) as executor:
        problem = _FoldIn(renumbered, equations, gram, other[mirrors])
        return np.asarray(
            executor.map(_solve_fold_in, [()], all_threads=True, problem=executor.broadcast(problem)).collect()[0]
        )
