"""A model that was fitted on shards reads its users' ratings from their files."""

import io
import os
import pickle
import shutil

import numpy as np
import pytest

import coresift as cs
from tests import factors as oracle

PLAYS = cs.Ratings.from_sparse(oracle.random_ratings(60, 45, 0.3, values=(1, 2, 5, -1)))
USERS = [59, 3, -1, 3, 20, 0, 21]


@pytest.fixture(params=[lambda r: cs.ImplicitALS(3).fit(r), lambda r: cs.ExplicitALS(3).fit(r), cs.item_similarity])
def fit(request):
    return request.param


def overwrite(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("spoil", [lambda path: path.write_bytes(b""), overwrite])
def test_changed_files_fail_their_checksum(fit, spoil, tmp_path):
    m = fit(cs.shard(PLAYS, tmp_path / "r"))
    m.recommend(USERS)
    whole = {path: path.read_bytes() for path in (tmp_path / "r").iterdir()}
    for path in whole:
        spoil(path)
    calls = [lambda: m.recommend(3), lambda: cs.evaluate(m, PLAYS), lambda: pickle.dumps(m)]
    calls.append(lambda: m.save(tmp_path / "m"))
    if hasattr(m, "partial_fit_users"):
        calls.append(lambda: m.partial_fit_users([3], PLAYS))
    for call in calls:
        with pytest.raises(ValueError, match="fails its checksum"):
            call()
    assert not (tmp_path / "m").exists()
    for path, content in whole.items():
        path.write_bytes(content)
    np.testing.assert_equal(m.recommend(USERS), fit(PLAYS).recommend(USERS))


def test_a_model_outlives_its_folder(fit, tmp_path, monkeypatch):
    monkeypatch.setattr("coresift.recommend.shard_rows.WINDOW", 50)
    m = fit(cs.shard(PLAYS, tmp_path / "r", shards=3))
    shutil.rmtree(tmp_path / "r")
    for own in (m, pickle.loads(pickle.dumps(m))):
        np.testing.assert_equal(own.recommend(USERS), fit(PLAYS).recommend(USERS))
        np.testing.assert_equal(own.recommend(-1), fit(PLAYS).recommend(-1))


def test_a_history_that_does_not_fit_is_saved_whole(kind, tmp_path):
    models, files = [kind(3).fit(r) for r in (PLAYS, cs.shard(PLAYS, tmp_path / "r"))], [io.BytesIO(), io.BytesIO()]
    for m, file, limit in zip(models, files, [None, "20kB"], strict=True):
        m.partial_fit_items([4, 50], cs.Ratings.from_arrays([1, 2], [4, 50], [2, 1]))
        with cs.config(memory_limit=limit):
            m.save(file)
    np.testing.assert_equal(*(dict(np.load(io.BytesIO(file.getvalue()))) for file in files))
