"""The ALS loop, on one device or on many workers.

An iteration is two half-steps: solve all users against the items' factors, and then all items against the users'. The
work is cut into `parts`, and each is a `Rank` of one group. The ranks exchange factors and Gram matrices among
themselves, and wait for the client only at the *stops*, where it needs the factors. With a `gibbs.Chain`, the same loop
samples each side instead of solving it.

Invariant: every sum over rows follows the same blocks, so no bit of the result depends on the number of parts.
"""

import contextlib
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coresift import dispatch
from coresift.data.chunks import n_workers
from coresift.data.partitions.streaming import is_on_disk
from coresift.data.ratings import Ratings, RatingsBase, WorkerRatings
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.costs import Profile
from coresift.dispatch.groups import Server
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels import disk, sparse
from coresift.kernels.als import NormalEquations
from coresift.kernels.als.host import row_seconds
from coresift.kernels.als.starts import Start
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.gibbs import Chain, Hyperparameters
from coresift.recommend.parts import Part, bytes_for_parts, cut_into_blocks, cut_into_parts, resident_bytes
from coresift.recommend.rank import Rank
from coresift.recommend.rating_rows import check_not_empty
from coresift.recommend.sides import ITEMS, USERS, Side
from coresift.recommend.transposed import sorted_on_host, unsorted_by_item
from coresift.recommend.worker_matrix import WorkerMatrix, matrix_of

PROFILE = Profile(host_share=0.05, float64_share=0.05)  # estimates: checks of the ratings, and the Gram matrices
RATING_BYTES = 16  # for a rating's two entries: in the rows by user, and in those by item
FACTOR_BYTES = 16  # a fit holds up to four float32 copies of each factor
FACTOR_PADDING = 16  # columns that a row may gain, since the kernels pad it to whole vectors
MIN_DEVICE_SORT = 2**18  # ratings. The host sorts fewer in its cache, in about the time of the copies and the waits


class Traffic(NamedTuple):
    """Bytes of factors in one iteration: those that were `sent` from part to part, and what a `broadcast` of every row
    to every part would take."""

    sent: int
    broadcast: int


class Stop(NamedTuple):
    """A fit after `done` iterations."""

    done: int
    factors: tuple[F32Array, F32Array]
    losses: list[float]
    """That of each iteration, if they were asked for: the whole sum, penalties included."""
    traffic: Traffic
    hyperparameters: Hyperparameters | None
    """Of a chain, drawn given these factors."""


class _Answer(NamedTuple):
    """One rank's share of a `Stop`."""

    factors: list[F32Array]
    losses: list[float]
    sent_bytes: int
    hyperparameters: Hyperparameters | None


_State = tuple[int, Sequence[Start], list[float]]
"""A rank's checkpoint: the iterations done, its factors of both sides, and the losses."""


def _alternate(
    part: Part, executor: SerialExecutor, comm: Communicator, with_loss: bool, chain: Chain | None
) -> Server:
    """A rank of ALS. A request is the number of iterations after which it is to answer."""
    first_state: _State = 0, [own.side.start for own in part.intervals], []
    done, starts, losses = comm.resumed or first_state
    rank = Rank(part, starts, executor, comm)

    def state() -> _State:
        return done, rank.factors(), losses

    drawn = chain.hyperparameters(rank, done) if chain else None
    stop = yield None
    while True:
        while done < stop:
            block_losses = []
            for axis in (USERS, ITEMS):
                conditional = chain.conditional(drawn, axis, done) if chain and drawn else None
                block_losses += rank.half_step(axis, with_loss, conditional)
                executor.tick(1)
            if with_loss:
                losses.append(rank.total_loss(block_losses))
            done += 1
            comm.checkpoint(state)
            drawn = chain.hyperparameters(rank, done) if chain else None
        stop = yield _Answer(rank.factors(), losses, rank.sent_bytes, drawn)


def _join(done: int, answers: list[_Answer], is_last: bool) -> Stop:
    """Copy the ranks' factors, since they go on from them. Those of a lone rank that has finished need no copy."""
    if len(answers) == 1:
        users, items = (own if is_last and own.flags.carray else disk.copy_of(own) for own in answers[0].factors)
    else:
        users, items = (np.concatenate([answer.factors[axis] for answer in answers]) for axis in (USERS, ITEMS))
    sent = sum(answer.sent_bytes for answer in answers)
    traffic = Traffic(sent, (len(answers) - 1) * (users.nbytes + items.nbytes))
    return Stop(done, (users, items), answers[0].losses, traffic, answers[0].hyperparameters)


def _open_executor(
    settings: Settings, seconds: float, factor_bytes: Sequence[int], total_bytes: int
) -> contextlib.AbstractContextManager[Executor]:
    mirror_bytes = 0 if settings.client is None else max(factor_bytes)
    return dispatch.executor(settings, seconds, mirror_bytes, ("als",), divisible=total_bytes, profile=PROFILE)


def _open_early(
    ratings: Ratings, counts: I64Array, equations: NormalEquations, iterations: int, settings: Settings
) -> contextlib.AbstractContextManager[Executor]:
    """Choose where a fit runs before it has its rows. Each user's count of ratings and `equations` tell its cost."""
    seconds = 2 * iterations * float(row_seconds(counts, equations).sum())
    factor_bytes = [4 * n * equations.width for n in (ratings.n_users, ratings.n_items)]
    total_bytes = sum(factor_bytes) + max(factor_bytes) + RATING_BYTES * ratings.n_ratings
    return _open_executor(settings, seconds, factor_bytes, total_bytes)


@contextlib.contextmanager
def _open_matrix(
    ratings: WorkerRatings, equations: NormalEquations, iterations: int, settings: Settings
) -> Iterator[WorkerMatrix]:
    """Choose where a fit on ratings on the workers runs, and make its matrix there. `equations` tell its cost."""
    with _open_early(ratings, ratings._counts, equations, iterations, ratings._placed(settings)) as executor:
        yield WorkerMatrix(executor, ratings, adding=equations.implicit)


def _rows_in_memory(
    ratings: Ratings, equations: NormalEquations, iterations: int, settings: Settings
) -> tuple[CSR, CSR]:
    """Return the rows by user, and those by item with `UnsortedEntries`. `equations` tell the cost of the fit.

    If many ratings are out of order or repeat, the device that suits the fit sorts them.
    """

    def sort(rows: CSR, n_items: int, adding: bool) -> CSR:
        if settings.client is not None or ratings.n_ratings < MIN_DEVICE_SORT:
            return sorts.distinct(rows, n_items, adding)
        with _open_early(ratings, rows.counts, equations, iterations, settings) as executor:
            hardware = executor.device.open()
            return sparse.get_backend(hardware).distinct(hardware, rows, n_items, adding)

    by_user = ratings._distinct(equations.implicit, sort)
    return by_user, unsorted_by_item(by_user, ratings.n_items)


def _factor_bytes(n_rows: int, equations: NormalEquations) -> int:
    return FACTOR_BYTES * n_rows * (equations.columns + FACTOR_PADDING)


@contextlib.contextmanager
def open_rows(
    ratings: RatingsBase,
    equations: NormalEquations,
    iterations: int,
    settings: Settings,
    bytes_each: int = RATING_BYTES,
) -> Iterator[tuple[CSR, CSR]]:
    """Check that a fit has the memory that it needs, and yield its rows by user and by item for the block.

    `equations` tell its cost, and their columns are its factors. Those of a fit from shards can go to disk.
    A rating in memory takes `bytes_each`.
    """
    factor_bytes = _factor_bytes(ratings.n_users + ratings.n_items, equations)
    purpose = f"fitting {equations.columns:,} factors to {ratings}"
    with contextlib.ExitStack() as stack:
        if isinstance(ratings, WorkerRatings):
            settings.require(factor_bytes, purpose)
            matrix = stack.enter_context(_open_matrix(ratings, equations, iterations, settings))
            rows = matrix.rows(USERS), matrix.rows(ITEMS)
        elif isinstance(ratings, Ratings):
            settings.require(bytes_each * ratings.n_ratings + factor_bytes, purpose)
            rows = _rows_in_memory(ratings, equations, iterations, settings)
        else:
            rows = ratings._sides(equations.implicit)
        check_not_empty(rows[USERS], ratings.n_ratings)
        yield rows


def iterate(
    sides: tuple[Side, Side],
    iterations: int,
    stops: Iterable[int],
    with_loss: bool,
    parts: int | None,
    settings: Settings,
    chain: Chain | None = None,
) -> Generator[Stop, None, None]:
    """Run ALS, and yield it at each of `stops`, which ascend to `iterations`. Closing this frees the workers.

    `parts` is their number, or None to choose one.
    """
    seconds = [row_seconds(side.ratings.counts, side.equations) for side in sides]
    blocks = [cut_into_blocks(each) for each in seconds]
    total_seconds = iterations * sum(map(np.sum, seconds))
    factor_bytes = [4 * side.ratings.n * side.equations.width for side in sides]
    total_bytes = sum(factor_bytes) + max(factor_bytes) + 2 * resident_bytes(sides[USERS].ratings)
    matrix = matrix_of(sides[USERS].ratings)
    with contextlib.ExitStack() as stack:
        if matrix:
            executor = matrix.executor
            count = parts or n_workers(executor)
        else:
            executor = stack.enter_context(_open_executor(settings, total_seconds, factor_bytes, total_bytes))
            traffic = iterations * sum(factor_bytes)
            count = parts or executor.count_workers(total_seconds, 2 * iterations, total_bytes, traffic)
        count = min(count, max(len(bounds) - 1 for bounds in blocks))  # more would be empty
        if count > 1:  # each part needs only some of the rows by item
            by_item = sorted_on_host(sides[ITEMS].ratings, sides[USERS].ratings)
            sides = sides[USERS], sides[ITEMS]._replace(ratings=by_item)
        if count > 1 and is_on_disk(sides[USERS].ratings):  # only a lone rank spills
            needed = sum(_factor_bytes(side.ratings.n, side.equations) for side in sides)
            settings.unlimited.require(needed, f"holding the factors of {count:,} parts")
        if count > 1 and settings.client is None and not matrix:
            limited = settings.unlimited if is_on_disk(sides[USERS].ratings) else settings
            limited.require(bytes_for_parts(sides, count), f"sharing the ratings among {count:,} parts")
        n_concurrent = count if parts else 1  # a forced number of parts may all land on one worker
        recipes = cut_into_parts(sides, blocks, count, n_concurrent)
        with (
            executor.progress(2 * iterations),
            executor.open_group(_alternate, recipes, with_loss=with_loss, chain=chain) as group,
        ):
            for done in stops:
                yield _join(done, group.ask(done), is_last=done == iterations)
