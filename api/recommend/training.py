"""Alternating least squares over the dispatcher.

Each part keeps an interval of the users and one of the items, with their ratings and their factors. After a half-step
it sends each new row to the parts that use it. Sums over rows follow blocks that the data alone decides, so the result
is the same for any number of parts.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from coresift.data.partitions import rows as partitioned
from coresift.data.partitions.streaming import free_bytes_on, is_stored
from coresift.dispatch import executor
from coresift.dispatch.reduction import Span, reduce, spans
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import RoundResult, SerialExecutor
from coresift.kernels import als
from coresift.kernels.als import Factors, NormalEquations, Solver
from coresift.kernels.als.host import even_cuts, row_seconds as work
from coresift.kernels.hardware import Hardware
from coresift.kernels.memory import require
from coresift.kernels.retry import AdaptiveSize
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array, U32Array
from coresift.kernels.vectors import aligned
from coresift.recommend.streamed import ENTRY_BYTES, StreamedSolver

USERS, ITEMS = 0, 1
NO_GRAM = np.empty((0, 0))

# Blocks are the units of sharing out. Each costs as much as a few rows of a Gram matrix.
FEWEST_BLOCKS, MOST_BLOCKS, ROWS_PER_BLOCK = 64, 1024, 256
ROUTE_BYTES = 512  # for the arrays that lead from one part to another


class Half(NamedTuple):
    """The users, or the items."""

    ratings: CSR
    system: NormalEquations
    start: F32Array


class Traffic(NamedTuple):
    """The bytes of factors that went from part to part in one iteration, and what sending all to all would take."""

    sent: int
    broadcast: int


class Iteration(NamedTuple):
    loss: float | None
    """The whole sum, penalties included."""
    factors: tuple[F32Array, F32Array] | None
    traffic: Traffic


class _Share(NamedTuple):
    """A part's interval of one half."""

    half: Half
    mirrored: int
    first_block: int
    blocks: I64Array
    """Their bounds among the interval's rows."""
    routes: list[I64Array] | None
    """The rows that each part uses. None if this is the only part."""
    places: U32Array | None
    """As in `partitioned.Interval`."""


def _held_bytes(ratings: CSR) -> int:
    return ratings.offsets.nbytes if is_stored(ratings) else ratings.nbytes


class _Part(NamedTuple):
    place: int
    shares: tuple[_Share, ...]
    crowd: int
    """How many parts may share its memory."""

    @property
    def nbytes(self) -> int:
        return sum(_held_bytes(share.half.ratings) + share.half.start.nbytes for share in self.shares)


class _Report(NamedTuple):
    grams: dict[Span, F64Array]
    losses: list[float]
    factors: F32Array | None
    sent: int


def padded(pieces: Sequence[F32Array], system: NormalEquations) -> F32Array:
    """Stack rows of factors as the kernels take them."""
    out, first = aligned((sum(map(len, pieces)), system.width), np.float32), 0
    out[:, system.columns :] = 0
    for piece in pieces:
        out[first : (first := first + len(piece)), : system.columns] = piece
    return out


def _along(rows: F32Array, route: I64Array) -> F32Array:
    return rows if len(route) == len(rows) else rows[route]


class _Home:
    """A part on its device."""

    def __init__(self, part: _Part, hardware: Hardware) -> None:
        self.part, self.hardware, self.twin = part, hardware, als.get_backend(hardware)
        halves = [share.half for share in part.shares]
        passing = max(share.half.ratings.n + share.mirrored * (share.routes is not None) for share in part.shares)
        rows = passing + sum(half.ratings.n for half in halves)
        needed, purpose = (
            rows * 4 * halves[0].system.width,
            f"fitting {len(halves[0].ratings.values):,} ratings on one device",
        )
        if is_stored(halves[0].ratings):
            require(needed, free := hardware.free_memory(limited=False), purpose)
            room = min(free_bytes_on(hardware), free - needed) // part.crowd
        else:
            needed += sum(self.twin.scratch_bytes(hardware, *half[:2]) for half in halves)
            require(needed, hardware.free_memory(), purpose)
            room = ENTRY_BYTES * max(len(half.ratings.values) for half in halves)
        self._allowance = AdaptiveSize(room)

    @functools.cached_property
    def solvers(self) -> Sequence[Solver]:
        room = self._allowance.size
        return [StreamedSolver(self.hardware, *share.half[:2], share.places, room) for share in self.part.shares]

    def within_memory(self, step: Callable[[], RoundResult]) -> RoundResult:
        """Take a pure step. If the device runs out of memory, stream the ratings from then on, in smaller blocks."""
        return self._allowance.retry_on_oom(lambda _: step(), forget=lambda: vars(self).pop("solvers", None))

    def turn(
        self, side: int, factors: list[Factors], losses: F64Array | None, publish: bool, run: SerialExecutor
    ) -> RoundResult:
        """Report on one side's new factors, and send them on."""
        share, own = self.part.shares[side], factors[side]
        system, first, bounds = share.half.system, share.first_block, share.blocks
        grams = {
            (a, b): self.twin.gram(self.hardware, own, system.columns, bounds[a - first : b - first + 1], run)
            for a, b in spans(first, first + (len(bounds) - 1) * system.implicit)
        }
        sums = [] if losses is None else [float(losses[a:b].sum()) for a, b in itertools.pairwise(bounds)]
        rows = self.hardware.download(own)[:, : system.columns] if publish or share.routes else None
        outbox = [None] if rows is None or share.routes is None else [_along(rows, route) for route in share.routes]
        sent = sum(message.nbytes for to, message in enumerate(outbox) if message is not None and to != self.part.place)
        return RoundResult(_Report(grams, sums, rows if publish else None, sent), factors, outbox)


def _begin(home: _Home, run: SerialExecutor, kept: None, inbox: list[Any]) -> RoundResult:
    factors = [home.hardware.upload(padded([share.half.start], share.half.system)) for share in home.part.shares]
    return home.turn(ITEMS, factors, None, False, run)


def _half_step(
    home: _Home,
    run: SerialExecutor,
    kept: list[Factors],
    inbox: list[Any],
    side: int,
    gram: F64Array,
    loss: bool,
    publish: bool,
) -> RoundResult:
    def step() -> RoundResult:
        share, solver, factors = home.part.shares[side], home.solvers[side], list(kept)
        other = kept[1 - side] if share.routes is None else home.hardware.upload(padded(inbox, share.half.system))
        factors[side] = solver.solve(gram, other, kept[side], run)
        losses = solver.losses(factors[side], other if side == ITEMS else None, run) if loss else None
        return home.turn(side, factors, losses, publish, run)

    return home.within_memory(step)


def _blocks(seconds: F64Array) -> I64Array:
    count = min(max(len(seconds) // ROWS_PER_BLOCK, FEWEST_BLOCKS), MOST_BLOCKS, len(seconds))
    return even_cuts(seconds, 1 << count.bit_length() - 1)


def _parts(halves: Sequence[Half], blocks: Sequence[I64Array], count: int, crowd: int) -> list[_Part]:
    firsts = [np.arange(count + 1) * (len(bounds) - 1) // count for bounds in blocks]
    cuts = [bounds[first] for bounds, first in zip(blocks, firsts, strict=True)]
    both = [partitioned.intervals(halves[side].ratings, cuts[side], halves[1 - side].ratings.n) for side in (0, 1)]

    def share(side: int, i: int) -> _Share:
        edges, mirror, places = both[side][i]
        (top, bottom), (first, last) = cuts[side][i : i + 2], firsts[side][i : i + 2]
        routes = partitioned.routes(both[1 - side], top, bottom) if count > 1 else None
        half = Half(edges, halves[side].system, halves[side].start[top:bottom])
        return _Share(half, len(mirror), int(first), blocks[side][first : last + 1] - top, routes, places)

    return [_Part(i, (share(USERS, i), share(ITEMS, i)), crowd) for i in range(count)]


def _sharing_bytes(halves: Sequence[Half], count: int, local: bool) -> int:
    """Estimate what this process holds for `count` parts: their entries and mirrors, and if `local` their messages."""
    needed = ROUTE_BYTES * count**2
    for half, other in zip(halves, reversed(halves), strict=True):
        mirrored = min(count * other.ratings.n, len(half.ratings.values))
        needed += 4 * count * other.ratings.n if is_stored(half.ratings) else 12 * len(half.ratings.values)
        needed += mirrored * (16 + 4 * half.system.columns * local) + 4 * other.start.nbytes
    return needed


def _gram(reports: Sequence[_Report]) -> F64Array:
    sums = {span: gram for report in reports for span, gram in report.grams.items()}
    return np.asarray(reduce(sums)) if sums else NO_GRAM


def iterate(
    halves: tuple[Half, Half],
    iterations: int,
    wanted: Callable[[int], bool],
    with_loss: bool,
    parts: int | None,
    settings: Settings,
) -> Generator[Iteration, None, None]:
    """Yield each iteration, with the factors if its number is `wanted`. Close the generator to free the workers."""
    seconds = [work(half.ratings.counts, half.system) for half in halves]
    blocks = [_blocks(each) for each in seconds]
    factor_bytes = [4 * half.ratings.n * half.system.width for half in halves]
    whole, size = (
        iterations * sum(map(np.sum, seconds)),
        sum(factor_bytes) + max(factor_bytes) + 2 * _held_bytes(halves[0].ratings),
    )
    mirrors = 0 if settings.client is None else max(factor_bytes)
    with executor(settings, whole, mirrors, ("als",), divisible=size) as run, run.progress(2 * iterations) as advance:
        count = parts or run.shards(whole, 2 * iterations, size, iterations * sum(factor_bytes))
        count = min(count, max(len(bounds) - 1 for bounds in blocks))  # more would be empty
        if count > 1:
            stored = is_stored(halves[0].ratings)
            (settings.unlimited if stored else settings).require(
                _sharing_bytes(halves, count, settings.client is None), f"sharing the ratings among {count:,} parts"
            )
        broadcast = (count - 1) * sum(4 * half.ratings.n * half.system.columns for half in halves)
        with contextlib.closing(
            run.exchange([run.replicate(part, _Home) for part in _parts(halves, blocks, count, count if parts else 1)])
        ) as homes:
            grams = [NO_GRAM, _gram(homes.round(_begin))]
            for number in range(iterations):
                reports: list[list[_Report]] = []
                for side in (USERS, ITEMS):
                    orders = {"side": side, "gram": grams[1 - side], "loss": with_loss, "publish": wanted(number)}
                    reports.append(homes.round(_half_step, **orders))
                    grams[side] = _gram(reports[side])
                    advance(1)
                yield _summary(reports, float((grams[USERS] * grams[ITEMS]).sum()) if with_loss else None, broadcast)


def _summary(reports: list[list[_Report]], unrated: float | None, broadcast: int) -> Iteration:
    """`unrated` is the loss of all pairs, as if none had a rating."""
    every = [report for side in reports for report in side]
    loss = None if unrated is None else math.fsum([unrated, *(block for report in every for block in report.losses)])
    users, items = ([report.factors for report in side if report.factors is not None] for side in reports)
    factors = (np.concatenate(users), np.concatenate(items)) if users else None
    return Iteration(loss, factors, Traffic(sum(report.sent for report in every), broadcast))


def fold_in(ratings: CSR, system: NormalEquations, gram: F64Array, other: F32Array, settings: Settings) -> F32Array:
    """Solve some rows exactly against the other side's factors."""
    settings.require(16 * len(other) + 8 * len(ratings.columns), f"solving {ratings.n:,} rows")
    system, (edges, mirror, _) = system._replace(steps=0), partitioned.mirrored(ratings, len(other))
    size = 4 * system.width * (2 * len(mirror) + 2 * ratings.n) + 2 * ratings.nbytes + 64 * ratings.n
    settings.require(size, f"solving {ratings.n:,} rows")
    with executor(settings, float(work(ratings.counts, system).sum()), size, ("als",)) as run:
        return run.each(_solve, [()], problem=run.replicate((edges, system, gram, other[mirror])))[0]


def _solve(_: tuple[()], run: SerialExecutor, problem: tuple[CSR, NormalEquations, F64Array, F32Array]) -> F32Array:
    (edges, system, gram, rows), hardware = problem, run.device.open()
    other = hardware.upload(padded([rows], system))
    found = als.get_backend(hardware).solver(hardware, edges, system).solve(gram, other, other, run)
    return np.ascontiguousarray(hardware.download(found)[:, : system.columns])
