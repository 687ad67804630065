"""A fit from shards keeps factors that do not fit the memory limit on disk, and gives the bits of one in memory."""

import errno
import os

import numpy as np
import pytest

import coresift as cs
from tests.api.recommend.test_training import assert_same_bits
from tests.memory.measure import peak_of

LIMIT = 3_000_000  # bytes. The users' factors take 4 MB, and so do the items'
MODELS = {
    "ImplicitALS": lambda: cs.ImplicitALS(128, iterations=1, calculate_training_loss=True),
    "ExplicitALS": lambda: cs.ExplicitALS(126, iterations=1, calculate_training_loss=True),
    "BayesianMF": lambda: cs.BayesianMF(66, 2),
    "SVDpp": lambda: cs.SVDpp(126, iterations=1),
    "CLiMF": lambda: cs.CLiMF(128, iterations=1),
}


def ratings_and_shards(n_ids, folder):
    rng, count = np.random.default_rng(0), 4 * n_ids
    ratings = cs.Ratings.from_arrays(*rng.integers(n_ids, size=(2, count)), rng.integers(1, 6, count))
    return ratings, cs.shard(ratings, folder / "shards", shards=8)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return ratings_and_shards(8000, tmp_path_factory.mktemp("spilled"))


def within_the_limit(call):
    """Return what a call gives. Its kernels must have been compiled."""
    results = []
    with cs.config(device="cpu", threads=2, memory_limit=LIMIT):
        peak, _ = peak_of(lambda: results.append(call()))
    assert results, "it was refused"
    assert peak < LIMIT
    return results[0]


def answers(m):
    return *m.recommend([1, 2]), *m.similar_items([3, 4]), m.predict([1, 2], [3, 4])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_fits_serves_and_saves_within_the_limit(name, large, tmp_path):
    ratings, shards = large
    whole = MODELS[name]().fit(ratings)
    expected = answers(whole)
    with cs.config(memory_limit=LIMIT):
        answers(MODELS[name]().fit(shards))
    spilled = within_the_limit(lambda: MODELS[name]().fit(shards))
    np.testing.assert_equal(within_the_limit(lambda: answers(spilled)), expected)
    within_the_limit(lambda: spilled.save(tmp_path / "m.npz"))
    assert min(whole.user_factors.nbytes, whole.item_factors.nbytes) > LIMIT
    assert_same_bits(spilled, whole)
    assert_same_bits(cs.load_model(tmp_path / "m.npz"), whole)


@pytest.mark.parametrize("name", ["ExplicitALS", "BayesianMF"])
def test_a_new_user_joins_the_factors_on_disk(name, large):
    ratings, shards = large
    whole, new = MODELS[name]().fit(ratings), cs.Ratings.from_arrays([-1, -1], [1, 2], [5, 1])
    whole.partial_fit_users([-1], new)
    with cs.config(memory_limit=LIMIT):
        spilled = MODELS[name]().fit(shards)
    within_the_limit(lambda: spilled.partial_fit_users([-1], new))
    assert_same_bits(spilled, whole)


@pytest.mark.parametrize("name", ["ImplicitALS", "ExplicitALS"])
def test_a_checkpoint_is_written_and_resumed_within_the_limit(name, large, tmp_path):
    (ratings, shards), file = large, tmp_path / "fit.npz"
    whole = MODELS[name]().set_params(iterations=2).fit(ratings)
    with cs.config(memory_limit=LIMIT):
        MODELS[name]().fit(shards, checkpoint=file)
    assert_same_bits(within_the_limit(lambda: whole.clone().fit(shards, checkpoint=file)), whole)
    content = bytearray(file.read_bytes())
    content[len(content) // 4] ^= 1
    file.write_bytes(content)
    with cs.config(memory_limit=LIMIT), pytest.raises(ValueError, match="or is damaged"):
        whole.clone().fit(shards, checkpoint=file)


@pytest.mark.parametrize("kind", [cs.ImplicitALS, cs.ExplicitALS, cs.BayesianMF])
def test_a_gpu_too_small_for_the_factors_sees_a_block_at_a_time(kind, make_shim, tmp_path):
    ratings, shards = ratings_and_shards(160, tmp_path)
    make_shim()
    whole = kind(3, iterations=1).fit(ratings, device="cuda")
    make_shim(memory=32_000)
    with pytest.raises(cs.MemoryLimitError):
        whole.clone().fit(ratings, device="cuda")
    assert_same_bits(whole.clone().fit(shards, device="cuda"), whole)


def test_a_full_disk_names_the_way_out(large, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model, file = MODELS["ImplicitALS"](), tmp_path / "fit.npz"
    model.fit(large[1], checkpoint=file)
    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    for checkpoint in (None, file):
        with cs.config(memory_limit=LIMIT), pytest.raises(OSError, match="set TMPDIR to another folder"):
            model.fit(large[1], checkpoint=checkpoint)
