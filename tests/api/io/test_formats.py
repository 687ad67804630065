"""The formats beside delimited text, and what a file declares about itself."""

import datetime
import io
import os
import pickle
import sys
import threading
import zipfile

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest

import coresift as cs
from coresift.io import text
from tests.graphs import edge_set

VECTORS = np.array([[1.5, -2, 0.25], [3, 4.5, 6]], np.float32)


@pytest.mark.parametrize(
    ("content", "directed", "edges"),
    [
        ("# Directed graph (each pair once): a.txt\n# FromNodeId\tToNodeId\n1\t2\n", True, [(1, 2)]),
        ("# Undirected graph: a.txt\n1\t2\n", False, [(1, 2)]),
        ("# Not a directed graph\n1\t2\n", False, [(1, 2)]),
        ("% asym posweighted\n1 2 5\n", True, [(1, 2)]),
        ("Source,Target,Type,Id\na,b,Directed,0\n", True, [("a", "b")]),
        ("Source,Target,Type,Id\na,b,Undirected,0\n", False, [("a", "b")]),
        ("Source,Target,Type\na,b,friend\n", False, [("a", "b")]),
        ("Source,Target,Type\n" + "1,1,Undirected\n" * 200 + "1,2,Directed\n", True, [(1, 1)] * 200 + [(1, 2)]),
        ("Source,Target,Type\na,b,Directed\nb,c,Undirected\n", True, [("a", "b"), ("b", "c"), ("c", "b")]),
        ("*Vertices 3\n*Arcs\n1 2\n*Edges\n2 3\n", True, [(1, 2), (2, 3), (3, 2)]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_declared_direction_counts_unless_the_caller_says_otherwise(write, content, directed, edges):
    g = cs.read_graph(path := write(content))
    assert (g.directed, edge_set(g)) == (directed, edges)
    assert cs.shard(path, path.with_name("shards")).directed == directed
    assert cs.read_graph(path, directed=not directed).directed != directed


def test_files_that_declare_different_directions_are_refused(write):
    paths = [write("% asym\n1 2\n", "a.txt"), write("% sym\n2 3\n", "b.txt")]
    with pytest.raises(cs.InputError, match=r"b\.txt: is undirected.*directed=True"):
        cs.read_graph(paths)
    assert cs.read_graph(paths, directed=True).n_edges == 2


def test_the_sides_of_a_bipartite_graph_stay_apart(write):
    path = write("% bip unweighted\n% 3 2 2\n1 1\n1 2\n2 2\n")
    assert edge_set(cs.read_graph(path)) == [("L1", "R1"), ("L1", "R2"), ("L2", "R2")]
    assert cs.read_ratings(path).user_ids.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "n_edges"),
    [
        ("3 2\n1 2\n2 3\n", 2),
        ("3,2\nana,bo\nbo,cy\n", 2),
        ("2 2\n1 2\n2 3\n", 3),
        ("3 3\n1 2\n2 3\n", 3),
        ("0 1\n1 2\n", 2),
        ("0,1\nana,bo\nbo,cy\n", 2),
        (",0,1\n0,5,6\n1,6,7\n", 2),
        ("0 1 2\n1 2 0.5\n", 2),
        ("50 30000\n" + "".join(f"{i % 50} {i % 7}\n" for i in range(30000)), 30000),
        ("49 30000\n" + "".join(f"{i % 50} {i % 7}\n" for i in range(30000)), 30001),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_first_line_is_an_edge_unless_it_counts_the_rest_or_numbers_the_columns(write, monkeypatch, content, n_edges):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2000)
    assert cs.read_graph(write(content)).n_edges == n_edges
    assert cs.read_graph(write(content), header=False, source=1, target=0, skip_missing=True).n_edges >= n_edges


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_counts_in_a_long_pipe_are_not_taken_for_an_edge(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["9 30000\n" + "1 2\n" * 30000], daemon=True).start()
    with pytest.raises(cs.InputError, match=r"line 1: .*header=True"):
        cs.read_graph(pipe)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "#Interaction ID\tGene A\tGene B\tSymbol A\tSymbol B\n9\t1\t2\tp\tq\n",
            r"\['Interaction ID', 'Gene A'.*pass source and",
        ),
        ("target,weight\nash,2.25\n", "found no column for the source"),
        ("from,to\nAsh Tree,a\nAsh\xa0Tree,b\n", r"line 3: .*'Ash\\xa0Tree'"),
        ("0,ana,bo\n1,bo,cy\n2,cy,ana\n", "or number the rows"),
        ("5 7 8 9 4 3 1\n7 8 9 4 3 1 5\n", "like a matrix"),
    ],
)
def test_columns_that_are_no_ends_are_not_taken_for_them(write, content, message):
    with pytest.raises(cs.InputError, match=message):
        cs.read_graph(write(content))


def test_a_weighted_path_is_not_taken_for_numbered_rows(write):
    assert cs.read_graph(write("".join(f"{v} {v + 1} {v % 5}\n" for v in range(50)))).n_vertices == 51


def test_a_header_in_a_comment_names_the_ends(write):
    assert edge_set(cs.read_graph(write("#node1\tnode2\tnode1_id\tnode2_id\tscore\nA\tB\t1.a\t1.b\t0.9\n"))) == [
        ("A", "B")
    ]


@pytest.mark.parametrize("writer", [nx.write_gml, nx.write_graphml, nx.write_gexf, nx.write_pajek, nx.write_adjlist])
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.filterwarnings("ignore")
def test_what_networkx_writes(tmp_path, writer, kind):
    graph = kind(nx.les_miserables_graph())
    graph.add_node("Alone")
    writer(graph, path := tmp_path / ("g.adjlist" if writer is nx.write_adjlist else "g.data"))
    if writer is nx.write_adjlist:
        found = cs.read_graph(path, graph.is_directed()).to_networkx()
        nx.set_edge_attributes(found, nx.get_edge_attributes(graph, "weight"), "weight")
    else:
        found = cs.read_graph(path, weight=True).to_networkx()
    assert type(found) is kind
    assert nx.to_dict_of_dicts(found) == nx.to_dict_of_dicts(graph)


def test_pajek_without_labels_and_with_lists(write):
    g = cs.read_graph(
        write("*Network x\n*Vertices 5\n% note\n*Arcslist\n1 2 3\n*Arcs\n4 3 2.5\n", "g.net"), weight=True
    )
    assert (g.labels.tolist(), edge_set(g), g.edges()[2].tolist()) == (
        [1, 2, 3, 4, 5],
        [(1, 2), (1, 3), (4, 3)],
        [1, 1, 2.5],
    )


@pytest.mark.parametrize(
    ("name", "module", "advice"),
    [("g.gml", "networkx", "GML.*install networkx"), ("t.xlsx", "openpyxl", r"Excel.*coresift\[excel\]")],
)
def test_a_missing_library_is_named(write, monkeypatch, name, module, advice):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=advice):
        cs.read_graph(write("graph [ ]", name))


@pytest.mark.parametrize(
    "content", ["0 3 5 7\n1 5\n2 3 7 8 9\n4\n", "0: 3 5 7\n1: 5\n2: 3 7 8 9\n4:\n", "0,3,5,7\n1,5\n2,3,7,8,9\n4\n"]
)
def test_a_line_may_list_a_users_items_or_a_vertexs_neighbours(write, content):
    r, g = cs.read_ratings(path := write(content)), cs.read_graph(path)
    assert (r.user_ids.tolist(), r.to_sparse().sum(axis=1).ravel().tolist()) == ([0, 1, 2, 4], [[3, 1, 4, 0]])
    assert (g.n_vertices, g.neighbors(5).tolist(), g.n_edges) == (9, [0, 1], 8)
    assert cs.shard(path, path.with_name("shards")).labels.tolist() == g.labels.tolist()


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_an_adjacency_matrix(tmp_path, kind, labelled):
    graph = kind([(0, 1, {"weight": 2.5}), (1, 2, {"weight": 1}), (2, 2, {"weight": 3})])
    graph.add_node(3)
    graph = nx.relabel_nodes(graph, dict(enumerate("abcd"))) if labelled else graph
    nx.to_pandas_adjacency(graph).to_csv(path := tmp_path / "m.csv", index=labelled, header=labelled)
    found = cs.read_graph(path, weight=True, format="matrix").to_networkx()
    assert (type(found), nx.to_dict_of_dicts(found)) == (kind, nx.to_dict_of_dicts(graph))


def test_ratings_with_a_column_for_each_item(write):
    path = write("user,a,b,c,d,e\nana,5,,0,,\nbo,,,,,2\n")
    with pytest.raises(cs.InputError, match="format='matrix'"):
        cs.read_ratings(path)
    found = cs.read_ratings(path, format="matrix").to_arrays()
    assert [column.tolist() for column in found[:3]] == [["ana", "ana", "bo"], ["a", "c", "e"], [5, 0, 2]]


def test_vectors_in_each_format(tmp_path):
    np.savez_compressed(tmp_path / "v.npz", ids=[7, 8], vectors=VECTORS)
    np.c_[np.full(2, 3, np.int32).view(np.float32), VECTORS].tofile(tmp_path / "v.fvecs")
    (tmp_path / "v.emb").write_text('2 3\n" 1.5 -2.0 0.25\n#x 3.0 4.5 6.0\n')
    pd.DataFrame({"n": [900, 5], "embedding": VECTORS.tolist()}).to_csv(tmp_path / "v.csv")
    pd.DataFrame({"n": [900, 5], "embedding": list(VECTORS)}).to_csv(tmp_path / "numpy.csv")
    pd.DataFrame({"n": [900, 5], "embedding": VECTORS.tolist()}).to_json(
        tmp_path / "v.jsonl", orient="records", lines=True
    )
    for path in tmp_path.iterdir():
        assert cs.read_rows(path).tolist() == VECTORS.tolist(), path
    assert cs.read_table(tmp_path / "v.emb")["id"].to_pylist() == ['"', "#x"]


def test_one_of_several_members_must_be_chosen(tmp_path):
    np.savez(tmp_path / "v.npz", a=VECTORS, b=2 * VECTORS)
    with zipfile.ZipFile(tmp_path / "v.zip", "w") as archive:
        archive.writestr("a", "1,2\n"), archive.writestr("b", "3,-4,0.5\n6,9,12\n")
    with pd.ExcelWriter(tmp_path / "v.xlsx") as book:
        for name, factor in [("a", 1), ("b", 2)]:
            pd.DataFrame(factor * VECTORS, columns=list("pqr")).to_excel(book, sheet_name=name, index=False)
    for path in tmp_path.iterdir():
        with pytest.raises(cs.InputError, match=r"holds \['a', 'b'\]; pass one of them as member"):
            cs.read_rows(path)
        assert cs.read_rows(path, member="b").tolist() == (2 * VECTORS).tolist()


def test_a_workbook_is_read_as_its_table(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    day = datetime.datetime(2024, 2, 1)
    for row in [
        ["Our ratings"],
        [],
        ["User", "Item", "Stars", "Date"],
        [1, "007", 4.5, day],
        [2, "#1", 3, day],
        ["Total", None, 7.5],
    ]:
        sheet.append(row)
    book.create_sheet("empty")
    book.save(path := tmp_path / "r.xlsx")
    assert [column.tolist() for column in cs.read_ratings(path).to_arrays()] == [
        [1, 2],
        ["007", "#1"],
        [4.5, 3],
        [day, day],
    ]


def test_a_column_of_numbers_with_a_trailing_minus_is_not_left_out(write):
    with pytest.raises(cs.InputError, match=r"line 2: column 'margin'.*'0\.54-'"):
        cs.read_rows(write("name,sales,margin\na,10.5,0.54-\nb,11,0.88-\nc,12,0.31\n"))


def test_rows_without_an_id_are_skipped_on_request_and_counted(write, caplog):
    path = write("InvoiceNo,StockCode,Quantity,CustomerID\n1,10A,6,101.0\n2,11,1,\n3,10A,4,102.0\n4,11,2,NA\n")
    with pytest.raises(cs.InputError) as refusal:
        cs.read_ratings(path)
    assert (refusal.value.line, refusal.value.option) == (3, "skip_missing")
    with caplog.at_level("INFO", "coresift"):
        assert cs.read_ratings(path, skip_missing=True).user_ids.tolist() == [101, 102]
    assert "skipped 2 row(s)" in caplog.text
    assert "user 'CustomerID', item 'StockCode', value 'Quantity'" in caplog.text


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.pkl"])
def test_no_pickle_is_run(tmp_path, name):
    payload = np.array([Trap(sprung := tmp_path / "sprung")])
    np.save(tmp_path / "t.npy", payload), np.savez(tmp_path / "t.npz", payload)
    (tmp_path / "t.pkl").write_bytes(pickle.dumps(payload))
    with pytest.raises(cs.InputError, match=name):
        cs.read_table(tmp_path / name)
    assert not sprung.exists()


def workbook_with(change):
    (book := openpyxl.Workbook()).active.append(["x", "y"])
    book.active.append([1, 2])
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if "sheet1" in name else old.read(name))
    return changed.getvalue()


@pytest.mark.parametrize("definition", ['"7"', 'SYSTEM "{}"'])
def test_no_xml_entity_is_followed(write, definition):
    doctype = f"<!DOCTYPE x [<!ENTITY e {definition.format(write('7', 'secret').as_uri())}>]>"
    graphml = f'{doctype}<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
    graphml += '<graph><node id="a">&e;</node></graph></graphml>'
    book = workbook_with(lambda xml: doctype.encode() + xml.replace(b"<v>1</v>", b"<v>&e;</v>"))
    for path in (write(graphml, "g.graphml"), write(graphml.encode("utf-16"), "h.graphml"), write(book, "t.xlsx")):
        with pytest.raises(cs.InputError, match=path.name):
            cs.read_table(path)


def test_what_expands_past_the_memory_limit_is_refused(write, tmp_path):
    np.savez_compressed(tmp_path / "t.npz", np.zeros((10**6, 4)))
    write(workbook_with(lambda xml: xml + b" " * 10**7), "t.xlsx")
    write(workbook_with(lambda xml: xml.replace(b'r="2"', b'r="1000000"').replace(b'r="B2"', b'r="XFD2"')), "far.xlsx")
    for name, content in [
        ("g.graphml", b"<graphml>" + b"<a/>\n" * 10**6),
        ("t.csv", b"1,2\n" * 10**7),
        ("t.jsonl", b'{"a":1}\n' * 10**6),
    ]:
        with zipfile.ZipFile(tmp_path / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, content)
    for path in tmp_path.iterdir():
        with cs.config(memory_limit="20MB"), pytest.raises(cs.MemoryLimitError, match=path.name):
            cs.read_table(path)
