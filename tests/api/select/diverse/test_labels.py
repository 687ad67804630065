"""Frames, Series and mappings count by their labels."""

import pickle

import numpy as np
import pandas as pd
import pytest

import coresift as cs
from coresift.select.diverse import stream as module

INDEX = [3, 1, 0, 5, 2, 4]
FRAME = pd.DataFrame({"x": [5.0, 0, 1, 4, 7, 10], "y": [0.0, 1, 0, 3, 0, 2]}, index=INDEX)
CITIES = pd.DataFrame({"longitude": [13.405, 2.3522], "latitude": [52.52, 48.8566]}, index=["Berlin", "Paris"])
CALLS = {
    "farthest_points": cs.farthest_points,
    "diversify": cs.diversify,
    "coreset": lambda x, k, **more: cs.diversify(x, k, method="coreset", parts=2, coreset_size=2, **more),
    "stream": lambda x, k, **more: cs.CoresetStream(k).update(x, **more).result(),
    "batch": lambda x, k: cs.farthest_points([x.to_numpy(), x], k)[1],
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "index",
    [INDEX, list("fedcba"), pd.date_range("2024-01-01", periods=6), pd.MultiIndex.from_product([[1, 2], [*"xyz"]])],
)
def test_the_ids_are_the_index(name, index):
    frame = FRAME.set_axis(index)
    picks = CALLS[name](frame, 3)
    assert frame.loc[picks.ids].to_numpy().tolist() == frame.iloc[picks.indices].to_numpy().tolist()
    assert picks.indices.tolist() == CALLS[name](FRAME.reset_index(drop=True), 3).ids.tolist()


@pytest.mark.parametrize("name", ["farthest_points", "diversify", "stream"])
@pytest.mark.parametrize("form", [pd.Series, dict])
def test_ids_are_matched_by_label(name, form):
    picks = CALLS[name](FRAME, 3, ids=form({label: f"row {label}" for label in range(6)}))
    assert picks.ids.tolist() == [f"row {INDEX[i]}" for i in picks.indices]


@pytest.mark.parametrize("form", [lambda column: column.sort_index(), lambda column: dict(sorted(column.items()))])
def test_values_for_rows_are_matched_by_label(form):
    plain = {"relevance": [90, 0, 0, 50, 0, 0], "groups": list("abbacc"), "parts": [0, 0, 0, 1, 1, 1]}
    labelled = {name: form(pd.Series(values, INDEX)) for name, values in plain.items()}
    expected, found = (
        cs.diversify(x, 2, "max_sum", quotas=1, method="coreset", coreset_size=1, **options)
        for x, options in [(FRAME.to_numpy(), plain), (FRAME, labelled)]
    )
    assert (found.indices.tolist(), found.value) == (expected.indices.tolist(), expected.value)
    assert cs.diversity(FRAME, [0], "max_sum", relevance=labelled["relevance"]) == 90


@pytest.mark.parametrize("call", [cs.farthest_points, cs.diversify])
def test_selected_never_changes_its_meaning_silently(call):
    expected, named = call(FRAME.to_numpy(), 2, selected=[0]).indices.tolist(), FRAME.set_axis(list("abcdef"))
    for frame, selected in [(named, [0]), (named, ["a"]), (FRAME, FRAME.index[:1])]:
        assert call(frame, 2, selected=selected).indices.tolist() == expected
    with pytest.raises(ValueError, match="positions or labels"):
        call(FRAME, 2, selected=[0])


def test_start_is_a_position():
    assert cs.farthest_points(FRAME, 1, start=3).ids.tolist() == [5]


def test_neighbours_have_the_labels_of_a_frame():
    found = pickle.loads(pickle.dumps(cs.diverse_neighbors(FRAME, FRAME.iloc[:2], 3, radius=2.1)))
    indices, _ = found
    assert (indices.tolist(), found.ids.tolist()) == ([[0, 4, -1], [1, 2, -1]], [[3, 2, -1], [1, 0, -1]])
    for index, ids in [(list("abcdef"), ["a", "e", None]), ([0, -1, 2, 3, 4, 5], [0, 4, None])]:
        assert cs.diverse_neighbors(FRAME.set_axis(index), [5, 0], 3, radius=2.1).ids.tolist() == [ids]
    assert cs.diverse_neighbors(FRAME.to_numpy(), [7, 0], 1).ids.tolist() == [[4]]


@pytest.mark.parametrize("query", [FRAME.loc[5], FRAME.loc[5][::-1], {"y": 3, "x": 4}, pd.Series([4, 3])])
def test_one_query_is_matched_to_the_columns(query):
    found = cs.diverse_neighbors(FRAME, query, 1)
    assert (found.ids.tolist(), found.distances.tolist()) == ([[5]], [[0]])


def test_a_flat_query_among_a_column_of_embeddings():
    frame = pd.DataFrame({"embedding": list(FRAME.to_numpy())}, index=INDEX)
    assert cs.diverse_neighbors(frame, [4, 3], 1).ids.tolist() == [[5]]


def test_longitude_may_come_first(tmp_path):
    berlin, paris = CITIES[:1], CITIES[1:].iloc[:, ::-1]
    cs.CoresetStream(2, metric="haversine").update(berlin).save(tmp_path / "s")
    other = cs.CoresetStream(2, metric="haversine").update(paris)
    for stream in (
        cs.CoresetStream.load(tmp_path / "s").update(paris),
        cs.CoresetStream.load(tmp_path / "s").merge(other),
    ):
        found = stream.result()
        assert (found.ids.tolist(), found.rows[0].tolist()) == (["Berlin", "Paris"], [52.52, 13.405])
        assert found.value == pytest.approx(877, abs=1)
    batch = cs.farthest_points([CITIES, CITIES.iloc[:, ::-1]], 2, "haversine")
    assert [picks.value for picks in batch] == [found.value] * 2
    near = cs.diverse_neighbors(CITIES, CITIES.loc["Paris"], 2, metric="haversine")
    assert near.distances[0] == pytest.approx([0, found.value])


def test_a_stream_that_was_saved_with_longitude_first_is_put_right(tmp_path):
    header = {"k": 2, "objective": "max_min", "metric": "haversine", "size": 4, "seen": 2, "anchors": 0, "kept": 0}
    header |= {"threshold": 0.0, "columns": 2, "names": list(CITIES), "ids": None}
    module.FORMAT.write(tmp_path / "s", header, rows=CITIES.to_numpy(), positions=np.arange(2))
    assert cs.CoresetStream.load(tmp_path / "s").update(CITIES).result().value == pytest.approx(877, abs=1)


def test_clouds_with_reordered_columns_are_refused():
    with pytest.raises(ValueError, match="different orders"):
        cs.farthest_points([FRAME, FRAME[["y", "x"]]], 2)


@pytest.mark.parametrize("labels", [[70, 80], ["a", "b"], list(pd.date_range("2024-01-01", periods=2))])
def test_a_stream_keeps_labels_and_shifts_positions(tmp_path, monkeypatch, labels):
    monkeypatch.setattr(module, "MIN_SLICE", 1)
    other = cs.CoresetStream(4, size=8).update(pd.DataFrame([100, 200], labels)).update([[300]] + [[100]] * 99)
    other.save(tmp_path / "s")
    found = cs.CoresetStream(4).update([[0]] * 5).merge(cs.CoresetStream.load(tmp_path / "s")).result()
    assert dict(zip(found.indices.tolist(), found.ids.tolist(), strict=True)) == {
        0: 0,
        5: labels[0],
        6: labels[1],
        7: 7,
    }
