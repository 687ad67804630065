"""Both backends of SGD keep the contract, and the schedule depends on the data alone."""

import numpy as np
import pytest

from coresift.kernels import sgd
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sgd import Batch, ReciprocalRank, Shared, SquaredError, Steps, Sums, Users
from coresift.kernels.sgd.host.schedule import Schedule
from coresift.kernels.sparse import CSR
from tests import descents as oracle

N_ITEMS = 90
COUNTS = 5, 0, 1, 8, 9, 16, 17, 32, 33, 70, 3  # on both sides of a run, a group and a warp
ROWS, USERS = np.arange(10), np.arange(10)[::-1] + 1  # the last row and the first user take no part
STEPS = Steps(0.05, 30.0, False, np.uint64(2**63 + 11), first_key=7, key_stride=3)
SUM_SCALE = 2.0**20


def check_a_pass(hardware, objective, width, steps=STEPS, n_copies=1, ridge=1.0):
    rng = np.random.default_rng(0)
    stride = width * (2 if getattr(objective, "histories", False) else 1)
    columns = np.concatenate([np.sort(rng.choice(N_ITEMS, count, replace=False)) for count in COUNTS])
    values = rng.choice(np.float32([-1, 1, 2, 5]), len(columns))
    ratings = CSR(np.cumsum([0, *COUNTS]), columns.astype(np.uint32), values)
    own, items = (rng.normal(0, width**-0.5, (n, stride)).astype(np.float32) for n in (len(COUNTS), N_ITEMS))
    table = rng.random((3, width), np.float32)
    table[:2] *= ridge
    table[:, 3] = 0

    users = Users(*map(hardware.upload, (own.copy(), np.full(len(own), 9, np.float32), table)))
    batch = Batch(ratings.mapped(hardware.upload), hardware.upload(ROWS), hardware.upload(USERS), sum(COUNTS[:-1]))
    sums = Sums(hardware.zeros(n_copies * items.size, np.uint32), SUM_SCALE)
    backend = sgd.get_backend(hardware)
    backend.descend(hardware, objective, batch, users, hardware.upload(items), sums, steps, ONE_THREAD)

    expected, gradients, losses = own.astype(float), np.zeros(items.shape), np.zeros(len(own))
    losses[0] = 9
    for row, user in zip(ROWS, USERS, strict=True):
        entries = slice(*ratings.offsets[row : row + 2])
        arguments = objective, expected[user], columns[entries], values[entries], items, gradients, table, steps
        if COUNTS[row] and isinstance(objective, SquaredError):
            losses[user] = oracle.pass_over_errors(*arguments)
        elif COUNTS[row]:
            losses[user] = oracle.pass_over_ranks(*arguments, user)
    np.testing.assert_allclose(hardware.download(users.values), expected, atol=1e-5)
    np.testing.assert_allclose(hardware.download(users.losses), losses, rtol=1e-4)
    if n_copies:
        found = hardware.download(sums.copies).view(np.int32).reshape(items.shape) / SUM_SCALE
        np.testing.assert_allclose(found, gradients, atol=1e-4)


@pytest.mark.parametrize("width", [16, 48])
@pytest.mark.parametrize(("histories", "is_first"), [(False, False), (True, False), (True, True)])
def test_a_pass_follows_the_numerical_gradient_of_squared_errors(hardware, width, histories, is_first):
    check_a_pass(hardware, SquaredError(2.0, 0.5, histories), width, STEPS._replace(is_first=is_first))


def test_a_step_that_would_overshoot_is_shortened(hardware):
    check_a_pass(hardware, SquaredError(2.0, 0.5, True), 48, STEPS._replace(rate=50.0), ridge=0.01)


@pytest.mark.parametrize("width", [16, 48])
@pytest.mark.parametrize("negatives", [0, 5, sgd.GROUP])
def test_a_pass_follows_the_numerical_gradient_of_reciprocal_ranks(hardware, width, negatives):
    check_a_pass(hardware, ReciprocalRank(negatives), width)


@pytest.mark.parametrize("objective", [SquaredError(2.0, 0.5, True), ReciprocalRank(4)])
def test_without_sums_only_the_users_move(hardware, objective):
    check_a_pass(hardware, objective, 16, n_copies=0)


@pytest.mark.parametrize("n_copies", [1, 3])
def test_a_step_is_adagrad_on_the_sum_of_all_copies(hardware, n_copies):
    rng = np.random.default_rng(0)
    values, squares = rng.standard_normal((11, 32), np.float32), rng.random((11, 32), np.float32)
    counts, ridge = rng.integers(9, size=11).astype(np.float32), rng.random((3, 32), np.float32)
    ridge[2] = np.arange(32) != 5
    integers = rng.integers(-3000, 3000, (n_copies, 11, 32))
    integers[0] += 2**31  # the copies wrap, but their total does not
    integers[-1] -= 2**31
    shared = Shared(*(hardware.upload(array.copy()) for array in (values, squares, counts, ridge)))
    sums = Sums(hardware.upload(integers.astype(np.uint32).ravel()), 1024.0)
    sgd.get_backend(hardware).step(hardware, shared, sums, 0.3, 0.25, ONE_THREAD)

    gradient = integers.sum(axis=0) / 1024
    length = ridge[2] * 0.3 / np.sqrt(1 + squares + gradient**2)
    expected = (values + length * gradient) / (1 + length * 0.25 * (ridge[0] + counts[:, None] * ridge[1]))
    np.testing.assert_allclose(hardware.download(shared.values), expected, atol=1e-5)
    np.testing.assert_array_equal(hardware.download(shared.values)[:, 5], values[:, 5])
    np.testing.assert_allclose(hardware.download(shared.squares), squares + gradient**2, rtol=1e-5)
    assert not hardware.download(sums.copies).any()


@pytest.mark.parametrize("n_rows", [1, 7, 5000])
def test_every_row_is_in_one_round_however_the_rows_are_divided(n_rows):
    schedule = Schedule.plan(np.random.default_rng(0).integers(200, size=n_rows), 100, epochs=3, seed=1)
    rounds = [schedule.rows(number) for number in range(schedule.n_rounds)]
    assert sorted(np.concatenate(rounds)) == list(range(n_rows))
    cut = n_rows // 3
    for number, rows in enumerate(rounds):
        halves = schedule.within(0, cut).rows(number), cut + schedule.within(cut, n_rows).rows(number)
        np.testing.assert_array_equal(np.concatenate(halves), rows)


def test_an_epoch_has_each_round_once_and_the_rate_falls():
    schedule = Schedule.plan(np.full(5000, 100), 100, epochs=3, seed=1)
    orders, rates = zip(*(zip(*schedule.rounds(epoch), strict=True) for epoch in range(3)), strict=True)
    assert all(sorted(order) == list(range(schedule.n_rounds)) for order in orders)
    assert len(set(orders)) == 3
    np.testing.assert_allclose(np.ravel(rates), np.linspace(1, 0, 3 * schedule.n_rounds, endpoint=False))
