import json
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.select.diverse import stream as module
from tests import subsets

OBJECTIVES = ["max_min", "max_sum"]


@pytest.fixture
def short_slices(monkeypatch):
    monkeypatch.setattr(module, "MIN_SLICE", 1)
    monkeypatch.setattr(module, "SLICE_PER_KEPT", 2)


def fed(rows, cuts, k=4, objective="max_min", ids=None, **options):
    stream = cs.CoresetStream(k, objective, **{"size": 2 * k} | options)
    for some in np.split(np.arange(len(rows)), cuts):
        stream.update(rows[some], ids=None if ids is None else ids[some])
    return stream


def answer(stream):
    found = stream.result(effort=200)
    return found.indices.tolist(), found.ids.tolist(), found.rows.tolist(), found.value


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("name", ["euclidean", "haversine", "jaccard"])
def test_batches_and_devices_do_not_matter(device, short_slices, objective, name):
    rows, metric, matrix = subsets.points_case(name, 60)
    with cs.config(device=device):
        found = fed(rows, [1, 2, 2, 40], objective=objective, metric=metric).result(effort=200)
    assert found.indices.tolist() == answer(fed(rows, [], objective=objective, metric=metric))[0]
    np.testing.assert_array_equal(found.rows, rows[found.indices])
    assert found.value == pytest.approx(subsets.dispersion(matrix, found.indices, objective))


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.01, 0.1]), st.sampled_from([1, 2, 30]))
def test_the_error_stays_within_twice_the_threshold(seed, drift, columns):
    rows = subsets.rows_for("", 300, columns, seed) * np.exp(drift * np.arange(300))[:, None]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, "MIN_SLICE", 1)
        patch.setattr(module, "SLICE_PER_KEPT", 1)
        stream = fed(rows, [], k=3)
    (kept,), threshold = stream._state.kept, stream._state.summary["threshold"]
    assert (
        subsets.distances(rows, kept.rows[: stream._state.summary["anchors"]], "euclidean").min(axis=1).max()
        <= 2 * threshold
    )
    assert (
        subsets.dispersion(subsets.distances(kept.rows, kept.rows, "euclidean"), [0, 1, 2], "max_min") >= threshold / 4
    )
    assert 34 * stream.result(effort=0).value >= cs.farthest_points(rows, 3).upper_bound


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_long_sorted_stream_comes_close_to_all_rows(objective):
    rows = np.random.default_rng(0).random((60_000, 2))
    rows = rows[np.argsort(rows[:, 0])]
    found = fed(rows, range(1000, 60_000, 1000), 20, objective, size=None).result(effort=3000)
    assert found.value > 0.95 * cs.diversify(rows, 20, objective, effort=0).value


def test_a_stream_ten_times_longer_takes_the_same_memory():
    def peak(batches):
        rng, stream = np.random.default_rng(0), cs.CoresetStream(10)
        tracemalloc.start()
        for _ in range(batches):
            stream.update(rng.normal(size=(2048, 8)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    _, short, long = peak(8), peak(16), peak(160)
    assert long < 1.1 * short


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_merging_numbers_the_other_rows_after_ours(short_slices, objective):
    rows = np.vstack([subsets.rows_for("", 100, 2), subsets.rows_for("", 90, 2) + 99])
    first, second = fed(rows[:100], [], objective=objective), fed(rows[100:], [], objective=objective)
    before, found = answer(second), first.merge(second).merge(cs.CoresetStream(4, objective)).result()
    assert (first.n_seen, answer(second)) == (190, before)
    np.testing.assert_array_equal(found.rows, rows[found.ids])
    assert found.value > 0.7 * cs.diversify(rows, 4, objective).value


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("ids", [None, np.arange(90) * 2**40, np.array([f"é{i:03}" for i in range(90)])])
@pytest.mark.parametrize("cut", [0, 3, 48, 50])
def test_a_saved_stream_goes_on_as_if_it_had_not_stopped(short_slices, tmp_path, objective, ids, cut):
    rows = subsets.rows_for("", 90).astype(np.float32)
    fed(rows[:cut], [], objective=objective, ids=ids).save(tmp_path / "stream")
    stream = pickle.loads(pickle.dumps(cs.CoresetStream.load(tmp_path / "stream")))
    stream.update(rows[cut:], ids=None if ids is None else ids[cut:])
    assert answer(stream) == answer(fed(rows, [], objective=objective, ids=ids))
    assert [path.name for path in tmp_path.iterdir()] == ["stream"]


def write_format(path, version):
    header = {"coreset_stream_format": version, "k": 2, "objective": "max_min", "metric": "manhattan", "size": 4}
    header |= {
        "seen": 50,
        "anchors": 2,
        "threshold": 3.0,
        "kept": 2,
        "columns": 1,
        "names": None,
        "ids": ["a", "b", "c"],
    }
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(path, header=text, rows=[[0.0], [5.0], [9.0]], positions=[4, 8, 49])
    return path


def test_format_1_opens(tmp_path):
    stream = cs.CoresetStream.load(write_format(tmp_path / "a.npz", 1))
    assert (stream.n_seen, answer(stream)) == (50, ([4, 49], ["a", "c"], [[0], [9]], 9))


def test_other_files_are_refused(tmp_path):
    with pytest.raises(ValueError, match="format version 2"):
        cs.CoresetStream.load(write_format(tmp_path / "a.npz", 2))
    whole = write_format(tmp_path / "a.npz", 1).read_bytes()
    for content in (b"", b"text", whole[:-40], whole.replace(np.float64(9).tobytes(), bytes(8))):
        (tmp_path / "b").write_bytes(content)
        with pytest.raises(ValueError, match="not a saved CoresetStream, or is damaged"):
            cs.CoresetStream.load(tmp_path / "b")


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda s: s.update(np.ones((40, 3))), "takes two columns, latitude and longitude in degrees, but X has 3"),
        (lambda s: s.update([*[[1, 1]] * 40, [np.nan, 0]]), "NaN in row 40"),
        (lambda s: s.update([[95, 0]]), "may be swapped"),
        (lambda s: s.update([[1, 1]], ids=["a"]), "has ids, but the stream's rows have none"),
        (lambda s: s.merge(cs.CoresetStream(5)), "same k, but have 4 and 5"),
        (lambda s: cs.CoresetStream(5, size=9), "at least 2 k"),
        (lambda s: cs.CoresetStream(5, metric="precomputed"), "metric must be one of"),
        (lambda s: cs.CoresetStream(5).result(), "no rows yet"),
    ],
)
def test_a_refusal_leaves_the_stream_as_it_was(short_slices, call, problem):
    stream = fed(subsets.rows_for("haversine", 30), [], metric="haversine")
    before = pickle.dumps(stream)
    with pytest.raises(ValueError, match=problem):
        call(stream)
    assert pickle.dumps(stream) == before


def test_a_batch_may_be_reused_and_few_rows_are_all_returned():
    batch, stream = np.array([[1.0], [2.0]]), cs.CoresetStream(5)
    stream.update(batch)
    batch[:] = 7
    assert stream.result().rows.tolist() == [[1], [2]]


def test_reordered_columns_are_refused_also_after_loading(tmp_path):
    frame = pd.DataFrame({"a": [0, 1], "b": [100, 101]})
    cs.CoresetStream(2).update(frame).save(tmp_path / "s")
    for call in (
        lambda s: s.update(frame[["b", "a"]]),
        lambda s: s.merge(cs.CoresetStream(2).update(frame[["b", "a"]])),
    ):
        with pytest.raises(ValueError, match="different orders"):
            call(cs.CoresetStream.load(tmp_path / "s"))


def test_sparse_sets_are_held_as_bits(short_slices):
    member = subsets.rows_for("jaccard", 50, 100)
    stream = cs.CoresetStream(4, metric="jaccard", size=8).update(scipy.sparse.csr_array(member))
    assert answer(stream) == answer(fed(member, [7], metric="jaccard"))
    assert stream._state.kept[0].rows.nbytes == 8 * 100
