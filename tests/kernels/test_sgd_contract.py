"""Both backends of SGD keep the contract, and the schedule depends on the data alone."""

import numpy as np
import pytest

from coresift.kernels import sgd
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sgd import Shared, Sums
from coresift.kernels.sgd.host.schedule import Schedule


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
