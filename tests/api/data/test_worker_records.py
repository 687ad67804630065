"""A Dask frame gives the ids and the rows that its computed frame gives in memory."""

import numpy as np
import pandas as pd
import pytest

import coresift as cs
from coresift.data import frames, pairs, worker_records
from coresift.data.records import IdOptions, read_records
from coresift.data.stores import MemoryStore
from coresift.data.worker_parts import reading_executor
from coresift.dispatch.settings import current

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

EDGES, RATINGS = pairs.edge_roles(None, None, None), pairs.rating_roles(None, None, None, None)


def frame_of(*partitions):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([dask.delayed(part) for part in partitions], partitions[0][:0], verify_meta=False)


def cut(frame, *bounds):
    return [frame.iloc[first:last] for first, last in zip((0, *bounds), (*bounds, None), strict=True)]


def assert_same(found, plans, groups, options, settings):
    expected = read_records(plans, options, store := MemoryStore(groups, 0))
    for labels, own in zip(expected.labels, found.labels, strict=True):
        assert (own.dtype, own.tolist()) == (labels.dtype, labels.tolist())
    assert (found.notes, found.roles) == (expected.notes, tuple(plans[0].columns))
    with reading_executor(settings) as executor:
        parts = found.numbered(executor).collect()
    assert [len(part[found.roles[0]]) for part in parts] == found.sizes
    for role in found.roles:
        column = store.columns[role] if role in store.columns else store.figures(role)
        assert {part[role].dtype for part in parts} == {column.dtype}
        np.testing.assert_array_equal(np.concatenate([part[role] for part in parts]), column)


def categories(*cells):
    return pd.DataFrame({"from": pd.Categorical(cells), "to": pd.Categorical(cells[::-1])})


NUMBERS = pd.DataFrame({"note": list("abcdef"), "src": [9, 2, 2, 10**12, -4, 9], "dst": [2, 7, 2, 9, 7, 11]})
GEPHI = pd.DataFrame({"Source": list("abcd"), "Target": list("bcca"), "Type": ["Directed"] * 2 + ["Undirected"] * 2})
GAPS = pd.DataFrame({"source": [1, None, 3, 4], "target": [2, 2, 1, None]})
HUGE = pd.DataFrame({"source": np.uint64([5, 3, 2**63 + 1, 4]), "target": np.uint64([8, 5, 1, 3])})
EDGE_CASES = {
    "empty partitions, and a tree of two levels": (cut(NUMBERS, 0, 0, 1, 1, 2, 3, 3, 4, 6), {}),
    "as text": (cut(NUMBERS, 3), {"text_ids": True}),
    "other categories in each": ([categories("b", "z"), categories("a", "b", "c")], {}),
    "a named index": (cut(NUMBERS.set_index("src"), 2), {}),
    "both directions": (cut(GEPHI, 2), {}),
    "gaps": (cut(GAPS, 1, 2), {"skip_missing": True}),
    "ids that go by first appearance": (cut(HUGE, 2), {}),
}


@pytest.mark.parametrize("case", EDGE_CASES)
def test_edges_are_those_of_the_computed_frame(client, case):
    partitions, options = EDGE_CASES[case]
    options, settings = IdOptions(**options), current(client=client)
    found, directed = worker_records.edge_records(frame_of(*partitions), EDGES, None, options, settings)
    plans, expected = pairs.edge_plans([frames.source_of(pd.concat(partitions))], EDGES, None)
    assert directed == expected
    assert_same(found, plans, pairs.EDGE_IDS, options, settings)


@pytest.mark.parametrize("on_cluster", [True, False])
@pytest.mark.parametrize(
    "times",
    [["01/02/2020"] * 149 + ["01/31/2020"], pd.date_range("2020-01-01", periods=150), np.arange(150)],
    ids=["only the last date tells day from month", "dates", "numbers"],
)
def test_ratings_are_those_of_the_computed_frame(client, times, on_cluster):
    users = [f"u{i % 7}" for i in range(150)]
    whole = pd.DataFrame({"item": np.arange(150) % 11, "user": users, "plays": np.arange(150), "time": times})
    settings = current(client=client if on_cluster else None)
    found, name = worker_records.rating_records(frame_of(*cut(whole, 0, 40, 120)), RATINGS, IdOptions(), settings)
    assert name == "plays"
    assert_same(found, [pairs.rating_plan(frames.source_of(whole), RATINGS)], pairs.RATING_IDS, IdOptions(), settings)


def test_an_error_names_the_first_bad_partition_and_row(client):
    with pytest.raises(cs.InputError, match="partition 1, row 1: column 'source': expected an id") as caught:
        worker_records.edge_records(frame_of(*cut(GAPS, 0, 3)), EDGES, None, IdOptions(), current(client=client))
    assert caught.value.option == "skip_missing"


def test_parquet_keeps_its_partitions_and_only_the_columns_in_use_are_loaded(client, tmp_path):
    dd.from_pandas(NUMBERS, npartitions=6).to_parquet(tmp_path)
    frame, settings = dd.read_parquet(tmp_path), current(client=client)
    found, _ = worker_records.edge_records(frame, EDGES, None, IdOptions(), settings)
    assert found.sizes == [1] * 6
    graph = dict(found._parts[0][1].data.dask)
    assert all("note" not in getattr(value, "columns", ()) for value in client.get(graph, list(graph)))


def test_rows_that_change_between_passes_are_refused(client, tmp_path):
    NUMBERS.to_csv(tmp_path / "a.csv", index=False)
    frame, settings = dd.from_map(pd.read_csv, [tmp_path / "a.csv"]), current(client=client)
    found, _ = worker_records.edge_records(frame, EDGES, None, IdOptions(), settings)
    NUMBERS.assign(src=1).to_csv(tmp_path / "a.csv", index=False)
    with reading_executor(settings) as executor, pytest.raises(cs.InputError, match="not those that were first read"):
        found.numbered(executor).collect()


def test_only_a_dask_dataframe_is_one():
    frame = frame_of(NUMBERS)
    assert [frames.is_dask_frame(value) for value in (frame, frame.src, frame.values, NUMBERS)] == [1, 0, 0, 0]
