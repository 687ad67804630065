import io
import json
import os
import pickle
import subprocess
import sys
import uuid

import numpy as np
import pytest

import coresift as cs
from tests import factors as oracle

PLAYS = oracle.random_ratings(30, 20, 0.3)


def assert_same(a, b):
    for name in ("user_factors", "item_factors", "user_ids", "item_ids", "losses"):
        np.testing.assert_array_equal(getattr(a, name), getattr(b, name), strict=True)
    np.testing.assert_equal(a.recommend([*a.user_ids, "nobody"]), b.recommend([*b.user_ids, "nobody"]))


@pytest.mark.parametrize(
    "ids", [[5, -7, 2**40], ["007", "=é\0", ""], [2**70, "x", 1], [uuid.UUID(int=1), b"x", (1, "a")]]
)
def test_a_model_comes_back_whole(kind, ids, tmp_path):
    r = cs.Ratings.from_arrays([*ids, ids[0]], [*ids, ids[1]], [1, 2, 3, 4])
    m = kind(np.int64(3), 0.2, random_state=np.random.default_rng(0), calculate_training_loss=True).fit(r)
    m.partial_fit_users(ids[:1], cs.Ratings.from_arrays(ids[:1], ids[2:]))
    m.save(tmp_path / "m")
    m.save(held := io.BytesIO())
    for loaded in (
        kind.load(tmp_path / "m"),
        cs.load_model(io.BytesIO(held.getvalue())),
        pickle.loads(pickle.dumps(m)),
    ):
        assert_same(loaded, m)
        np.testing.assert_equal(loaded.recommend_for(ids[:1], [2]), m.recommend_for(ids[:1], [2]))


def test_the_drop_in_adds_the_suffix_and_keeps_its_type(tmp_path):
    m = cs.AlternatingLeastSquares(3, dtype=np.float16, use_cg=False).fit(PLAYS)
    m.save(str(tmp_path / "m"))
    assert_same(loaded := cs.AlternatingLeastSquares.load(tmp_path / "m"), m)
    assert (loaded.dtype, loaded.use_cg, os.listdir(tmp_path)) == (np.float16, False, ["m.npz"])  # noqa: PTH208


def write_format(path, version=1, implicit=False, **changes):
    """The first format, spelled out."""
    options = {
        "factors": 1,
        "regularization": 0.05,
        "iterations": 15,
        "random_state": 0,
        "solver": "cholesky",
        "cg_steps": 3,
    }
    options |= {"calculate_training_loss": False} | (
        {"alpha": 1} if implicit else {"prior_count": 1, "bias_regularization": 3}
    )
    header = {"coresift_model_format": version, "implicit": implicit, "options": options, "numbered": [False, False]}
    header |= {"scale": [] if implicit else [3, 2, 1, 5], "losses": []}
    columns = 1 if implicit else 3
    arrays = {"user_ids": np.array([9]), "user_factors": np.float32([[0.5, 0.25, 1]])[:, :columns], "user_counts": [1]}
    arrays |= {"item_ids": np.frombuffer(b'["a", "b"]', np.uint8), "item_counts": [1, 0], "seen_offsets": [0, 1]}
    arrays |= {"item_factors": np.float32([[0, 1, 0], [1, 1, -0.5]])[:, :columns], "seen_items": np.uint32([0])}
    arrays |= {"disliked_offsets": [0, 0], "disliked_items": np.uint32([])}
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays | changes)
    return path


@pytest.mark.parametrize(("implicit", "score"), [(True, 0.5), (False, 3.5)])
def test_the_first_format_opens(tmp_path, implicit, score):
    ids, scores = cs.load_model(write_format(tmp_path / "m.npz", implicit=implicit)).recommend(9)
    assert (ids.tolist(), scores.tolist()) == (["b"], [score])


def test_other_files_are_refused_by_name(tmp_path):
    whole = write_format(path := tmp_path / "m.npz").read_bytes()
    with pytest.raises(ValueError, match=r"m\.npz: holds the model ExplicitALS, not ImplicitALS"):
        cs.ImplicitALS.load(path)
    with pytest.raises(ValueError, match=r"m\.npz: has format version 3"):
        cs.load_model(write_format(path, 3))
    spoilers = [lambda size=size: path.write_bytes(whole[:size]) for size in (0, 3, 500, len(whole) - 1)]
    spoilers += [lambda: np.savez(path, user_factors=np.eye(2)), lambda: cs.CoresetStream(2).save(path)]
    spoilers += [lambda: path.write_bytes(whole.replace(b'"b"', b'"c"')), lambda: path.write_bytes(pickle.dumps({}))]
    for change in [{"seen_items": np.uint32([2])}, {"seen_offsets": [0, 9]}, {"item_factors": np.ones((2, 4))}]:
        spoilers.append(lambda change=change: write_format(path, **change))
    for spoil in spoilers:
        spoil()
        with pytest.raises(ValueError, match=r"m\.npz: is not a saved coresift model, or is damaged"):
            cs.load_model(path)


def test_a_killed_save_leaves_the_earlier_model(tmp_path):
    before = write_format(path := tmp_path / "m.npz").read_bytes()
    code = "import coresift as cs, os, sys; m = cs.load_model(sys.argv[1]); m.iterations = 2; "
    code += "os.fsync = os._exit; m.save(sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", code, path], check=False, capture_output=True).stderr == b""
    assert len(list(tmp_path.iterdir())) == 2
    assert path.read_bytes() == before


def interrupt(iteration, seconds, loss):
    if iteration == 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize(("every", "resumed"), [(1, [3, 4]), (2, [2, 3, 4])])
def test_an_interrupted_fit_resumes_to_the_same_result(kind, tmp_path, every, resumed):
    options, ran = {"factors": 4, "iterations": 5, "calculate_training_loss": True}, []
    with pytest.raises(KeyboardInterrupt):
        kind(**options).fit(PLAYS, callback=interrupt, checkpoint=tmp_path / "c", checkpoint_every=every)
    for _ in range(2):
        m = kind(**options).fit(PLAYS, callback=lambda i, *_: ran.append(i), checkpoint=tmp_path / "c", parts=2)
        assert_same(m, kind(**options).fit(PLAYS))
    assert ran == resumed


def test_the_first_checkpoint_format_resumes(tmp_path):
    r, path = cs.Ratings.from_arrays([1], [2], [3]), tmp_path / "c.npz"
    digest = "4a1fdd23fbf55b32a59dd19413559224b5774407b295450137d668c8337cbc9d"
    header = {"coresift_checkpoint_format": 1, "fit": digest, "seed": 0, "done": 2, "losses": []}
    np.savez(
        path,
        header=np.frombuffer(json.dumps(header).encode(), np.uint8),
        users=np.float32([[7]]),
        items=np.float32([[8]]),
    )
    assert cs.ImplicitALS(1, iterations=2).fit(r, checkpoint=path).user_factors.tolist() == [[7]]


def test_another_fits_file_is_neither_used_nor_overwritten(tmp_path):
    cs.ImplicitALS(2, iterations=2).fit(PLAYS, checkpoint=(path := tmp_path / "c"))
    before = path.read_bytes()
    for m, r in [
        (cs.ImplicitALS(2), 2 * PLAYS),
        (cs.ImplicitALS(2, 0.5), PLAYS),
        (cs.ImplicitALS(2, random_state=1), PLAYS),
    ]:
        with pytest.raises(ValueError, match="a checkpoint of other ratings or settings"):
            m.fit(r, checkpoint=path)
    with pytest.raises(ValueError, match="holds 2 iterations, more than the 1"):
        cs.ImplicitALS(2, iterations=1).fit(PLAYS, checkpoint=path)
    assert path.read_bytes() == before
    with pytest.raises(ValueError, match=r"m\.npz: is not a checkpoint"):
        cs.ImplicitALS(2).fit(PLAYS, checkpoint=write_format(tmp_path / "m.npz"))


def test_a_flipped_bit_in_an_arrays_header_is_noticed():
    cs.ImplicitALS(300, iterations=1).fit(PLAYS).save(held := io.BytesIO())
    spoilt = bytearray(held.getvalue())
    spoilt[spoilt.index(b"NUMPY", spoilt.index(b"item_factors.npy")) + 7] ^= 4
    with pytest.raises(ValueError, match="is damaged"):
        cs.load_model(io.BytesIO(spoilt))


def test_the_drop_in_resumes_its_own_checkpoint(tmp_path):
    m = cs.AlternatingLeastSquares(4, random_state=1)
    with pytest.raises(KeyboardInterrupt):
        m.fit(PLAYS, callback=interrupt, checkpoint=tmp_path / "c")
    assert_same(m.fit(PLAYS, checkpoint=tmp_path / "c"), cs.AlternatingLeastSquares(4, random_state=1).fit(PLAYS))


def test_assigned_factors_keep_their_cold_start_list_until_a_full_fit(tmp_path):
    m, rng = cs.ImplicitALS(3), np.random.default_rng(0)
    m.user_factors, m.item_factors = rng.random((30, 3)), rng.random((20, 3))
    m.partial_fit_users([0], cs.Ratings.from_arrays([0], [4]))
    m.save(tmp_path / "m")
    expected = np.argsort(-m.item_factors @ m.user_factors.mean(axis=0))[:5].tolist()
    assert m.recommend(99, N=5)[0].tolist() == cs.load_model(tmp_path / "m").recommend(99, N=5)[0].tolist() == expected
    np.testing.assert_equal(m.fit(PLAYS).recommend(99), cs.ImplicitALS(3).fit(PLAYS).recommend(99))
