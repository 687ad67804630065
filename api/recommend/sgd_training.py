"""The loop of SGD, on one device or on many workers. `kernels.sgd` has the method.

Each rank owns an interval of the users, with their ratings and their factors. Those never travel. The items' factors
are `SharedWeights`, whose blocks the ranks pass on after each round.

Invariant: whatever is added up across users is an integer, so no bit of the result depends on the number of ranks.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data.errors import InputError, Option
from coresift.data.partitions.streaming import free_bytes_on, is_on_disk
from coresift.data.rating_parts import sent
from coresift.data.ratings import Ratings, RatingsBase, WorkerRatings
from coresift.data.shards.ratings import RatingShards
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.costs import Profile
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels import fm, sgd
from coresift.kernels.draws import stream_of
from coresift.kernels.fm.host import descent_seconds
from coresift.kernels.hardware import Hardware
from coresift.kernels.memory import require
from coresift.kernels.sgd import LANES, Objective, Steps, Users
from coresift.kernels.sgd.host import entry_seconds
from coresift.kernels.sgd.host.schedule import Schedule
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.types import F32Array, F64Array
from coresift.recommend.parts import resident_bytes
from coresift.recommend.rating_rows import check_not_empty, empty_rows
from coresift.recommend.sgd_rounds import HELD_BYTES, Rounds
from coresift.recommend.shared_weights import SharedWeights, device_copy, stays_on_disk
from coresift.recommend.sides import ITEMS, USERS
from coresift.recommend.spilled import MAX_RESIDENT_SHARE
from coresift.recommend.transposed import unsorted_by_item
from coresift.recommend.worker_matrix import WorkerMatrix, matrix_of

PROFILE = Profile(host_share=0.2)  # an estimate, for the launches and the wait for a round's longest user
HALF_COUNT = 400.0  # as in `Steps`. A user with many more entries needs no long steps, and would only get their noise
USER_BYTES = 48  # beside its weights: its loss, its count, its offset and its place in a round
LOSS_UNIT = 2.0**-16  # of the integers in which users' losses are added
COPIES = 3, 5  # of the users' weights that a fit holds at once, and of the items', with their squares and sums


def whole_lines(columns: int) -> int:
    """Return the width of a row once it is padded for the kernels."""
    return -(-columns // LANES) * LANES


class Descent(NamedTuple):
    """What a model minimises, and how fast."""

    objective: Objective | fm.Objective
    user_ridge: F64Array
    """As `sgd.Users.ridge`."""
    item_ridge: F64Array
    """As `sgd.Shared.ridge`."""
    rate: float
    """At the start of a fit. The last lines of the two tables scale it."""
    max_gradient: float
    """A bound on an item's mean gradient for each of its entries, in a fit that does not diverge."""
    max_loss: float
    """For each entry. An epoch with a greater loss has diverged."""

    @property
    def width(self) -> int:
        """The number of weights in a shared row."""
        return int(self.item_ridge.shape[1])

    @property
    def entry_seconds(self) -> float:
        """What one entry of an epoch costs one core."""
        if isinstance(self.objective, fm.Objective):
            return descent_seconds(self.objective.features_per_entry, self.width)
        return entry_seconds(self.objective, self.width)

    @property
    def nbytes(self) -> int:
        return self.objective.nbytes if isinstance(self.objective, fm.Objective) else 0

    def pass_on(self, hardware: Hardware) -> Callable[..., None]:
        """Return the backend's `descend`, which lacks its arguments from the batch on."""
        if isinstance(self.objective, fm.Objective):
            return functools.partial(fm.get_backend(hardware).descend, hardware, self.objective.mapped(hardware.upload))
        return functools.partial(sgd.get_backend(hardware).descend, hardware, self.objective)

    def steps(self, decay: float, epoch: int, seed: int, first_key: int, key_stride: int) -> Steps:
        return Steps(self.rate * decay, HALF_COUNT, epoch == 0, stream_of(seed, epoch), first_key, key_stride)


class _Problem(NamedTuple):
    """What all ranks are given."""

    descent: Descent
    schedule: Schedule
    items: F32Array
    item_counts: NDArray[Any]
    n_entries: int


class _Part(NamedTuple):
    """An interval of the users."""

    first: int
    ratings: CSR
    users: F32Array

    @property
    def nbytes(self) -> int:
        return resident_bytes(self.ratings) + self.users.nbytes


class Fit(NamedTuple):
    users: F32Array
    items: F32Array
    losses: list[float]
    """For each entry, in each epoch. If the last is infinite, the fit diverged there."""

    def refuse_if_diverged(self, learning_rate: float) -> None:
        if self.losses[-1] == np.inf:
            problem = f"the fit diverged in iteration {len(self.losses)}; lower "
            raise InputError(problem, Option("learning_rate"), f", which is {learning_rate:g}")


class Size(NamedTuple):
    """What a fit will take."""

    seconds: float
    """Of one core."""
    user_bytes: int
    item_bytes: int
    """Of one copy of the users' weights, and of the shared ones."""
    other_bytes: int = 0
    """Of what else every rank holds."""
    can_spill: bool = True
    """Whether the weights of a fit from shards may be on disk."""


def _divide_memory(part: _Part, problem: _Problem, executor: SerialExecutor, comm: Communicator) -> tuple[int, int]:
    """Check that the weights fit. Return the number of copies of the sums, and the bytes that ratings may take."""
    hardware, table_bytes = comm.hardware, problem.items.nbytes
    n_tables = 3 if comm.size == 1 else 6  # the values, the squares and the sums; and what is sent and what arrives
    copies = [(part.users, 1), (problem.items, n_tables)]
    weight_bytes = sum(count * own.nbytes for own, count in copies if not stays_on_disk(hardware, own))
    needed = weight_bytes + USER_BYTES * part.ratings.n + problem.descent.nbytes
    on_disk = is_on_disk(part.ratings)
    free_bytes = hardware.free_memory(limited=not on_disk)  # on shards, what could not go to disk is outside the limit
    require(needed, free_bytes, f"fitting {len(part.ratings.values):,} ratings on one device")
    within_limit = free_bytes_on(hardware)
    if on_disk:  # the weights count twice, since their start is held too
        within_limit -= min(2 * weight_bytes, int(MAX_RESIDENT_SHARE * within_limit))
    spare = min(free_bytes - needed, within_limit)
    more_copies = min(executor.concurrent_kernels - 1, spare // (2 * table_bytes))
    return 1 + more_copies, spare - more_copies * table_bytes


def _users_on(hardware: Hardware, values: F32Array, descent: Descent) -> Users:
    ridge = hardware.upload(descent.user_ridge.astype(np.float32))
    return Users(device_copy(hardware, values), hardware.allocate(len(values), np.float32), ridge)


def _mean_loss(losses: F32Array, problem: _Problem, comm: Communicator) -> float:
    """Return the loss for each entry over all ranks, or infinity if it shows that the fit diverges."""
    limit = problem.descent.max_loss * problem.n_entries
    is_sound = bool(losses.sum(dtype=np.float64) <= 2 * limit)  # not so for NaN
    units = int(np.rint(losses / np.float32(LOSS_UNIT)).astype(np.int64).sum()) if is_sound else 2**63
    total = sum(comm.all_gather(units)) * LOSS_UNIT
    return total / problem.n_entries if total <= limit else np.inf


def _descend(part: _Part, executor: SerialExecutor, comm: Communicator, problem: _Problem) -> Fit:
    """A rank of SGD. Only the first returns the items."""
    hardware, descent = comm.hardware, problem.descent
    schedule = problem.schedule.within(part.first, part.first + part.ratings.n)
    losses, user_values, item_state = comm.resumed or ([], part.users, (problem.items, None))
    n_copies, free_bytes = _divide_memory(part, problem, executor, comm)
    largest = descent.max_gradient * int(problem.item_counts.max())
    items = SharedWeights(comm, item_state, problem.item_counts, descent.item_ridge, largest, n_copies)
    users = _users_on(hardware, user_values, descent)
    rounds = Rounds(hardware, part.ratings, schedule, free_bytes)
    pass_over = descent.pass_on(hardware)

    def descend(steps: Steps, batch: sgd.Batch) -> None:
        pass_over(batch, users, items.values, items.sums, steps, executor)

    for epoch in range(len(losses), schedule.epochs):
        for round_, decay in schedule.rounds(epoch):
            steps = descent.steps(decay, epoch, schedule.seed, part.first, key_stride=1)
            rounds.visit(round_, functools.partial(descend, steps))
            items.step(descent.rate * decay, 1 / schedule.n_rounds, executor)
        losses = [*losses, _mean_loss(hardware.download(users.losses), problem, comm)]
        if losses[-1] == np.inf:
            break
        executor.tick(1)
        comm.checkpoint(lambda: (losses, hardware.download(users.values), items.state()))  # noqa: B023
    item_values = problem.items[:0] if comm.rank else hardware.download(items.values)
    return Fit(hardware.download(users.values), item_values, losses)


def require_memory(ratings: RatingsBase, size: Size, factors: int, settings: Settings) -> None:
    needed = COPIES[USERS] * size.user_bytes + COPIES[ITEMS] * size.item_bytes + USER_BYTES * ratings.n_users
    needed, purpose = needed + size.other_bytes, f"fitting {factors:,} factors to {ratings}"
    if not isinstance(ratings, RatingShards):
        settings.require(needed, purpose)
    elif settings.client is not None or not size.can_spill:  # only a lone rank keeps its weights on disk
        settings.unlimited.require(needed, purpose)


@contextlib.contextmanager
def opened(
    ratings: RatingsBase, adding: bool, size: Size, families: tuple[str, ...], settings: Settings
) -> Iterator[tuple[Executor, tuple[CSR, CSR]]]:
    """Choose where a fit runs. Yield that, and the rows by user and by item, whose entries stay where they are."""
    placed = ratings._placed(settings) if isinstance(ratings, WorkerRatings) else settings
    needed, divisible = 3 * size.item_bytes + size.other_bytes, size.user_bytes + HELD_BYTES * ratings.n_ratings
    with dispatch.executor(placed, size.seconds, needed, families, divisible=divisible, profile=PROFILE) as executor:
        if isinstance(ratings, WorkerRatings):
            matrix = WorkerMatrix(executor, ratings, adding)
            rows = matrix.rows(USERS), matrix.rows(ITEMS)
        elif isinstance(ratings, Ratings):
            by_user = ratings._distinct(adding)
            rows = by_user, unsorted_by_item(by_user, ratings.n_items)
        else:
            rows = ratings._sides(adding)
        check_not_empty(rows[USERS], ratings.n_ratings)
        yield executor, rows


def _with_ratings(part: _Part, ratings: CSR) -> _Part:
    return part._replace(ratings=ratings)


def _cut(executor: Executor, ratings: CSR, users: F32Array, count: int) -> list[Recipe]:
    """Return the recipes of `count` parts, or of those that ratings on the workers have already."""
    matrix = matrix_of(ratings)

    def part(first: int, last: int) -> _Part:
        return _Part(first, empty_rows(0) if matrix else ratings.run(first, last), users[first:last])

    bounds = matrix.bounds if matrix else np.unique(even_cuts(ratings.counts, count))
    parts = [Recipe(part, *interval) for interval in itertools.pairwise(bounds.tolist())]
    if matrix is None:
        return parts
    return [Recipe(_with_ratings, *pair) for pair in zip(sent(executor, parts), matrix.parts, strict=True)]


def train(
    executor: Executor, by_user: CSR, counts: NDArray[Any], descent: Descent, start: Fit, epochs: int, seed: int
) -> Fit:
    """Run SGD from the weights of `start`. The shared rows have `counts`, as in `sgd.Shared`."""
    schedule = Schedule.plan(by_user.counts, len(counts), epochs, seed)
    seconds = epochs * len(by_user.values) * descent.entry_seconds
    n_rounds = epochs * schedule.n_rounds
    size = start.users.nbytes + resident_bytes(by_user)
    count = executor.count_workers(seconds, 2 * n_rounds, size, traffic=2 * n_rounds * start.items.nbytes)
    problem = executor.broadcast(_Problem(descent, schedule, start.items, counts, len(by_user.values)))
    with executor.progress(epochs):
        fits = executor.group(_descend, _cut(executor, by_user, start.users, count), problem=problem).collect()
    return Fit(fits[0].users if len(fits) == 1 else np.concatenate([fit.users for fit in fits]), *fits[0][1:])


def _descend_alone(ratings: CSR, executor: SerialExecutor, other: F32Array, descent: Descent, epochs: int) -> F32Array:
    hardware = executor.device.open()
    fixed = hardware.upload(np.pad(other, [(0, 0), (0, descent.width - other.shape[1])]))
    users = _users_on(hardware, np.zeros((ratings.n, descent.width), np.float32), descent)
    rows = hardware.upload(range(ratings.n))
    batch = sgd.Batch(ratings.mapped(hardware.upload), rows, rows, len(ratings.columns))
    no_sums = sgd.Sums(hardware.zeros(0, np.uint32), 1.0)
    for epoch in range(epochs):
        steps = descent.steps(1 - epoch / epochs, epoch, seed=0, first_key=0, key_stride=0)
        descent.pass_on(hardware)(batch, users, fixed, no_sums, steps, executor)
    return np.ascontiguousarray(hardware.download(users.values)[:, : other.shape[1]])


def descend_alone(ratings: CSR, other: F32Array, descent: Descent, epochs: int, settings: Settings) -> F32Array:
    """Return factors for some rows of ratings, while the `other` side's stay fixed. Each depends on its row alone."""
    needed = 4 * descent.width * (len(other) + 3 * ratings.n) + ratings.nbytes + USER_BYTES * ratings.n
    settings.require(needed, f"fitting {ratings.n:,} rows")
    seconds = epochs * len(ratings.columns) * descent.entry_seconds
    with dispatch.executor(settings, seconds, needed, ("sgd",), profile=PROFILE) as executor:
        shared = {"other": executor.broadcast(other), "descent": descent, "epochs": epochs}
        (factors,) = executor.map(_descend_alone, [Recipe.of(ratings, 1)], all_threads=True, **shared).collect()
    return np.asarray(factors)
