"""A fit is the same however it is shared out."""

import os

import numpy as np
import pytest

import coresift as cs
from tests import factors as oracle
from tests import shim as fake_cupy

PLAYS = oracle.random_ratings(200, 150, 0.03)
MODELS = {
    "implicit": lambda: cs.ImplicitALS(6, iterations=2, calculate_training_loss=True),
    "explicit": lambda: cs.ExplicitALS(6, iterations=2, calculate_training_loss=True),
}


@pytest.fixture(params=MODELS)
def make(request):
    return MODELS[request.param]


def assert_same_bits(a, b):
    np.testing.assert_equal([a.user_factors, a.item_factors, a.losses], [b.user_factors, b.item_factors, b.losses])


def test_parts_change_no_bit_and_devices_agree(make, device):
    whole = make().fit(PLAYS, device=device)
    assert_same_bits(make().fit(PLAYS, device=device, parts=3), whole)
    assert whole.losses == pytest.approx(make().fit(PLAYS, device="cpu").losses, 1e-5)


def test_threads_and_empty_parts_change_no_bit(make):
    plays = oracle.random_ratings(9000, 40, 0.5)
    with cs.config(threads=1):
        alone = make().fit(plays)
    with cs.config(threads=5):
        assert_same_bits(make().fit(plays), alone)
        assert_same_bits(make().fit(plays, parts=50), alone)


def test_more_parts_than_blocks_are_not_made(make):
    assert_same_bits(make().fit(PLAYS[:5, :40], parts=1024), make().fit(PLAYS[:5, :40]))
    with pytest.raises(ValueError, match="parts must be at most 1,024"):
        make().fit(PLAYS, parts=10**8)


def test_endless_conjugate_gradient_is_the_exact_solve(kind):
    plays = oracle.random_ratings(9000, 20, 0.9)
    stepped, exact = (kind(4, iterations=2, solver=solver, cg_steps=10**30).fit(plays) for solver in ("cg", "cholesky"))
    np.testing.assert_allclose(stepped.item_factors, exact.item_factors, atol=1e-3 * np.abs(exact.item_factors).max())


def test_a_row_goes_only_to_the_parts_that_use_it():
    users = np.arange(64)
    apart = cs.ImplicitALS(5, iterations=1).fit(cs.Ratings.from_arrays(users, users), parts=4)
    assert apart.traffic == (0, 3 * 128 * 5 * 4)
    items = np.where(np.isin(users, [3, 60]), 63 - users, users)
    assert cs.ImplicitALS(5, iterations=1).fit(cs.Ratings.from_arrays(users, items), parts=4).traffic.sent == 4 * 5 * 4


def test_workers_give_the_local_bits_and_keep_nothing(make, client):
    local, remote = make().fit(PLAYS), make().fit(PLAYS, client=client, parts=3)
    assert_same_bits(remote, local)
    assert 0 < remote.traffic.sent < remote.traffic.broadcast
    with cs.config(client=client):
        found = remote.recommend(range(200)), remote.recommend_for([1, 2], [5, 3])
    np.testing.assert_equal(found, (local.recommend(range(200)), local.recommend_for([1, 2], [5, 3])))


def test_workers_run_the_cuda_path(make, client, shim):
    client.run(fake_cupy.install)
    try:
        remote = make().fit(PLAYS, client=client, parts=2, device="cuda")
    finally:
        launches = client.run(fake_cupy.uninstall)
    assert all(each["losses"] for each in launches.values())
    assert_same_bits(remote, make().fit(PLAYS, device="cuda"))


@pytest.mark.gpu
def test_real_gpu_workers_give_one_gpus_bits(make, real_gpu):
    alone = make().fit(PLAYS, device="cuda")
    with cs.local_cluster():
        assert_same_bits(make().fit(PLAYS, device="cuda", parts=3), alone)


def test_lost_workers_cost_only_time(client):
    def kill(iteration, seconds, loss):
        if iteration == 0:
            os.kill(min(client.run(os.getpid).values()), 9)

    assert_same_bits(
        MODELS["implicit"]().fit(PLAYS, callback=kill, client=client, parts=2), MODELS["implicit"]().fit(PLAYS)
    )
    client.wait_for_workers(2, timeout=60)


def test_workers_share_what_one_device_cannot_hold(client, make_shim):
    r = cs.Ratings.from_arrays(np.arange(400), np.arange(400))
    make_shim(memory=200_000)
    with pytest.raises(cs.MemoryLimitError, match="on one device needs"):
        cs.ExplicitALS(20, iterations=1).fit(r, device="cuda")
    client.run(fake_cupy.install, memory=400_000)  # both use one GPU, and so have half of it
    try:
        assert cs.ExplicitALS(20, iterations=1).fit(r, device="cuda", client=client).traffic.broadcast
    finally:
        client.run(fake_cupy.uninstall)


def test_a_fit_that_fails_leaves_the_model_and_the_input(make):
    m, given = make().fit(PLAYS), PLAYS[:, ::-1].copy()
    before = given.indices.copy(), given.data.copy()
    with cs.config(memory_limit="20kB"), pytest.raises(cs.MemoryLimitError):
        m.fit(given)
    with pytest.raises(ValueError, match="r has no ratings"):
        m.fit(cs.Ratings.from_arrays([], []))
    assert_same_bits(m, make().fit(PLAYS))
    seen = m.fit(given).recommend(range(200))
    np.testing.assert_equal((given.indices, given.data), before)
    given.indices[:] = 0
    np.testing.assert_equal(m.recommend(range(200)), seen)


def test_errors_about_the_commands_options_carry_their_names(tmp_path):
    r, file = cs.Ratings.from_arrays([1, 2], [1, 2], [1, 1e9]), tmp_path / "fit.npz"
    cs.ImplicitALS(2, iterations=2).fit(r, checkpoint=file)
    for option, at, call in [
        ("factors", None, lambda: cs.ImplicitALS(2000)),
        ("regularization", None, lambda: cs.ExplicitALS(regularization=1e13)),
        ("alpha", None, lambda: cs.ImplicitALS(alpha=1e6).fit(r)),
        ("iterations", file, lambda: cs.ImplicitALS(2, iterations=1).fit(r, checkpoint=file)),
        ("checkpoint", file, lambda: cs.ImplicitALS(3).fit(r, checkpoint=file)),
    ]:
        with pytest.raises(cs.InputError) as caught:
            call()
        assert (caught.value.option, caught.value.file) == (option, at)
