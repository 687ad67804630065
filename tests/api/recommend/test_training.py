"""A fit is the same however it is shared out."""

import collections
import copy
import itertools
import os
import threading

import numpy as np
import pytest

import coresift as cs
from coresift.dispatch.communicator import MessageCommunicator
from coresift.dispatch.groups import LocalGroup, ThreadCommunicator
from coresift.kernels.als import cpu as als_cpu
from coresift.kernels.sparse import sorts
from coresift.recommend import rank, training
from coresift.recommend.mirrors import Routes
from coresift.recommend.streamed import StreamedSolver
from tests import factors as oracle
from tests import shim as fake_cupy

PLAYS = oracle.random_ratings(200, 150, 0.03)
MODELS = {
    "implicit": lambda: cs.ImplicitALS(6, iterations=2, calculate_training_loss=True),
    "explicit": lambda: cs.ExplicitALS(6, iterations=2, calculate_training_loss=True, ranking="rating"),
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
    model = cs.ExplicitALS(20, iterations=1, ranking="rating")
    make_shim(memory=200_000)
    with pytest.raises(cs.MemoryLimitError, match="on one device needs"):
        model.fit(r, device="cuda")
    client.run(fake_cupy.install, memory=400_000)  # both use one GPU, and so have half of it
    try:
        assert model.fit(r, device="cuda", client=client).traffic.broadcast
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


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(rank, "MIN_RUN_ROWS", 8)


def test_runs_change_no_bit(make, device, short_runs):
    assert_same_bits(make().fit(PLAYS, device=device, parts=3), make().fit(PLAYS, device=device))


def test_a_run_travels_while_the_next_is_solved(short_runs, monkeypatch):
    events = collections.defaultdict(str)
    solve, start = StreamedSolver.solve, MessageCommunicator.start_all_to_all

    def note(letter, result):
        events[threading.get_ident()] += letter
        return result

    def noted_start(comm, messages):
        wait = note(">", start(comm, messages))
        return lambda: note("<", wait())

    monkeypatch.setattr(StreamedSolver, "solve", lambda *arguments: note("s", solve(*arguments)))
    monkeypatch.setattr(MessageCommunicator, "start_all_to_all", noted_start)
    cs.ImplicitALS(4, iterations=1).fit(PLAYS, parts=2)
    assert [each.count("s>s>s>s><<<<") for each in events.values()] == [2, 2]


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("solver", ["cg", "cholesky"])
def test_an_iteration_moves_no_byte_through_the_host(kind, solver, parts, make_shim, short_runs):
    def moved(iterations):
        meter = make_shim().meter
        kind(4, iterations=iterations, solver=solver).fit(PLAYS[:60, :50], device="cuda", parts=parts)
        return meter.bytes_up, meter.bytes_down

    assert moved(2) == moved(1)


def test_a_rank_that_runs_out_of_memory_repeats_no_collective(make, short_runs, monkeypatch):
    expected, calls = make().fit(PLAYS), itertools.count()

    def failing_now_and_then(step):
        def attempt(*arguments):
            if next(calls) % 29 == 5:
                raise MemoryError
            return step(*arguments)

        return attempt

    for owner, name in [
        (StreamedSolver, "solve"),
        (Routes, "messages"),
        (Routes, "mirrors"),
        (als_cpu, "gram"),
    ]:
        monkeypatch.setattr(owner, name, failing_now_and_then(getattr(owner, name)))
    assert_same_bits(make().fit(PLAYS, parts=3), expected)


def test_ranks_go_on_from_their_checkpoints_to_the_same_bits(make, monkeypatch):
    expected, saved = make().fit(PLAYS, parts=3), {}
    keep_first = lambda comm, state: saved.setdefault(comm.rank, copy.deepcopy(state()))  # noqa: E731
    monkeypatch.setattr(ThreadCommunicator, "checkpoint", keep_first)
    make().fit(PLAYS, parts=3)
    monkeypatch.setattr(ThreadCommunicator, "resumed", property(lambda comm: saved[comm.rank]))
    other_start = make()
    other_start.random_state = 1
    assert_same_bits(other_start.fit(PLAYS, parts=3), expected)


@pytest.mark.parametrize(
    ("options", "asked"), [({}, [7]), ({"checkpoint_every": 3}, [3, 6, 7]), ({"callback": max}, [1, 2, 3, 4, 5, 6, 7])]
)
def test_the_ranks_stop_only_where_the_client_needs_factors(options, asked, tmp_path, monkeypatch):
    requests, ask = [], LocalGroup.ask
    monkeypatch.setattr(LocalGroup, "ask", lambda group, request: requests.append(request) or ask(group, request))
    file = tmp_path / "fit.npz" if "checkpoint_every" in options else None
    cs.ImplicitALS(2, iterations=7, calculate_training_loss=True).fit(PLAYS, checkpoint=file, **options)
    assert requests == asked


def test_scheduler_tasks_do_not_grow_with_the_iterations(client):
    def tasks(iterations):
        before = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        cs.ImplicitALS(2, iterations=iterations).fit(PLAYS, callback=lambda *_: None, client=client, parts=2)
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) - before

    assert tasks(12) == tasks(1) > 0


def test_a_gpu_sorts_and_merges_ratings_to_the_bits_of_the_host(make, shim, monkeypatch):
    rng = np.random.default_rng(0)
    given = cs.Ratings.from_arrays(*rng.integers(20, size=(2, 300)), rng.integers(-1, 4, 300), rng.permutation(300))
    on_host = make().fit(given, device="cuda", parts=2)
    assert not shim.launches["scatter_digits"]
    monkeypatch.setattr(training, "MIN_DEVICE_SORT", 0)
    monkeypatch.delattr(sorts, "_transpose")
    assert_same_bits(make().fit(given, device="cuda"), on_host)


def test_a_fit_uploads_its_ratings_once_and_no_random_factors(shim):
    plays = oracle.random_ratings(60, 50, 0.9)
    cs.ImplicitALS(32, iterations=1).fit(plays, device="cuda")
    assert shim.meter.bytes_up < 8 * plays.nnz + 4 * 32 * 50


def test_the_host_sorts_by_item_where_a_gpu_s_limit_is_too_small_for_that(shim):
    plays = oracle.random_ratings(60, 50, 0.9)
    expected = cs.ImplicitALS(2, iterations=1).fit(plays, device="cuda")
    shim.launches.clear()
    with cs.config(memory_limit=38 * plays.nnz):
        assert_same_bits(cs.ImplicitALS(2, iterations=1).fit(plays, device="cuda"), expected)
    assert not shim.launches["scatter_digits"]
