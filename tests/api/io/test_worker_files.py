"""Files mean the same whether the workers or the client read them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import coresift as cs
from coresift.data import worker_parts
from coresift.io.graphs import read_graph_with_notes
from coresift.io.ratings import read_ratings_with_notes

pytest.importorskip("distributed")

MANY = "".join(f"{i},{i + 1}\n" for i in range(150))
GRAPHS = {
    "a title, totals, and a header in the first part only": (
        {"a-1.csv": "My roads\n\nfrom,to,weight\n1,2,3\n2,3,4\nTotal,,7\n", "a-2.csv": "3,4,5\n4,9,1\n"},
        {"weight": True},
    ),
    "text in one part, and other order": ({"a-1.csv": "from,to\n10,2\n", "a-2.csv": "to,from\nbo,2\ncy,di\n"}, {}),
    "whole floats": ({"a-1.csv": "from,to\n10,2\n", "a-2.csv": "from,to\n2.0,10.0\n3.0,2.0\n"}, {}),
    "keys in folders": ({"source=7/a.csv": "target,x\n1,0\n2,0\n", "source=1/a.csv": "target,x\n2,0\n"}, {}),
    "counts": ({"a-1.txt": "3 2\n1 2\n2 3\n", "a-2.txt": "2 1\n5 6\n"}, {}),
    "lists with a lone vertex": ({"a-1.adjlist": "1 2 3\n9\n", "a-2.adjlist": "2 3\n4 1 2\n"}, {}),
    "a symmetric matrix": (
        {"a.mtx": "%%MatrixMarket matrix coordinate pattern symmetric\n5 5 2\n2 1\n3 3\n"},
        {"directed": True},
    ),
}


def folder_of(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def edges(graph):
    return graph.labels.tolist(), graph.directed, graph.to_frame("pyarrow").to_pydict()


@pytest.mark.parametrize("case", GRAPHS)
def test_a_graph_and_its_notes_are_the_same(client, tmp_path, case):
    files, options = GRAPHS[case]
    expected, notes = read_graph_with_notes(folder_of(tmp_path, files), **options)
    with cs.config(client=client):
        found, own_notes = read_graph_with_notes(tmp_path, on_workers=True, **options)
        assert edges(found.load()) == edges(expected)
    assert sorted(own_notes) == sorted(notes)


@pytest.mark.parametrize("last", ["5,NA\n", "5,oops\n", "5,\n", "5,6,7,8\n"])
def test_errors_are_the_same(client, tmp_path, last):
    folder_of(tmp_path, {"a-1.csv": f"from,to\n{MANY}", "a-2.csv": f"from,to\n{MANY}{last}"})
    with pytest.raises(cs.InputError) as expected:
        cs.read_graph(tmp_path)
    with cs.config(client=client), pytest.raises(cs.InputError) as found:
        cs.read_graph(tmp_path, on_workers=True)
    assert (str(found.value), found.value.line) == (str(expected.value), 152)


def test_row_groups_are_read_apart_and_rows_keep_their_numbers(client, tmp_path, monkeypatch):
    monkeypatch.setattr("coresift.io.formats.parquet.MIN_PART_ROWS", 4)
    monkeypatch.chdir(tmp_path)  # which the workers are not in
    table = pa.table({"user": [*range(9), None], "item": np.arange(10) % 3, "rating": np.arange(10.0)})
    pyarrow.parquet.write_table(table, "r.parquet", row_group_size=2)
    expected, notes = read_ratings_with_notes("r.parquet", skip_missing=True)
    with cs.config(client=client):
        found, own_notes = read_ratings_with_notes("r.parquet", skip_missing=True, on_workers=True)
        assert (found._records.sizes, own_notes) == ([4, 4, 1], notes)
        np.testing.assert_equal(found.to_arrays(), expected.to_arrays())
        assert cs.shard(found, "r.shards").n_ratings == 9
        with pytest.raises(cs.InputError, match=r"r\.parquet: row 9: column 'user'"):
            cs.read_ratings("r.parquet", on_workers=True)


def test_the_client_reads_unless_asked_or_if_workers_cannot(client, tmp_path, monkeypatch, caplog):
    folder_of(tmp_path, {"a-1.csv": "from,to\n1,2\n", "a-2.csv": "from,to\n2,3\n"})
    assert type(cs.read_graph(tmp_path, on_workers=True)) is cs.Graph
    with cs.config(client=client):
        assert type(cs.read_graph(tmp_path)) is cs.Graph
        monkeypatch.setattr(worker_parts, "_sizes", lambda paths: [-1] * len(paths))  # only the client's view
        assert type(cs.read_graph(tmp_path, on_workers=True)) is cs.Graph
    assert f"a worker cannot see {tmp_path / 'a-1.csv'}" in caplog.text
