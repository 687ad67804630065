import bz2
import csv
import gzip
import io
import lzma
import zipfile

import networkx as nx
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from tests.graphs import edge_set

NUMBERS = [(1, 2), (2, 3), (3, 10)]
NAMES = [("Ana B", "Bo"), ("Bo", "Cy")]

SAME_NUMBERS = {
    "spaces": "1 2\n2 3\n3 10\n",
    "no last line end": "1 2\n2 3\n3 10",
    "aligned": "  1    2\n  2 \t 3  \n  3   10\n",
    "SNAP": "# Undirected graph: x.txt \r\n# FromNodeId\tToNodeId\r\n1\t2\r\n2\t3\r\n3\t10\r\n",
    "KONECT": "% sym unweighted\n% 3 4 4\n1 2 1 99\n2 3 1 99\n3 10 1 99\n",
    "old Mac": "1 2\r2 3\r3 10\r",
    "tabs and spaces": "1\t2\n2 3\n3\t10\n",
    "comments anywhere": "#top\n1 2 # first\n\n#4 5\n2 3\n  # more\n3 10\n",
    "NetworkX": "1 2 {}\n2 3 {'weight': 4, 'kind': 'a b'}\n3 10 {'w': 1}\n",
    "comma": "1,2\n2,3\n3,10\n",
    "comma and space": "1, 2\n2, 3\n3, 10\n",
    "semicolons, decimal commas": "1;2;0,5\n2;3;1,5\n3;10;2,5\n",
    "spaces, decimal commas": "1 2 0,5\n2 3 1,5\n3 10 2,5\n",
    "bars": "1|2\n2|3\n3|10\n",
    "byte-order mark": "\ufeff1,2\n2,3\n3,10\n",
    "all quoted": '"Source","Target"\n"1","2"\n"2","3"\n"3","10"\n',
    "unusual header": "userID\tfriendID\n1\t2\n2\t3\n3\t10\n",
    "header picks columns": "Weight,TO,From\n9,2,1\n9,3,2\n9,10,3\n",
    "pandas index": ",a,b\n0,1,2\n1,2,3\n2,3,10\n",
    "title": "Roads of the north\n\nsource,target\n1,2\n2,3\n3,10\n",
    "title as a spreadsheet saves it": "Roads,,\n,,\na,b,c\n1,2,x\n,,\n2,3,\n3,10,y\n,,\n",
    "title without a header": "Roads of the north\n1 2\n2 3\n3 10\n",
    "title as wide as the table": "My roads\nfrom to\n1 2\n2 3\n3 10\n",
    "empty first column": ",1,2\n,2,3\n,3,10\n",
    "trailing separators": "a,b\n1,2,\n2,3,,\n3,10\n",
    "Excel's separator line": "sep=;\na;b\n1;2\n2;3\n3;10\n",
    "pandas, no names": ",0,1\n0,1,2\n1,2,3\n2,3,10\n",
    "R": '"from" "to"\n"1" 1 2\n"2" 2 3\n"3" 3 10\n',
    "row numbers": "id,x,y\n0,1,2\n1,2,3\n2,3,10\n",
    "attributes first": "year,weight,user,friend\n1,1,1,2\n1,1,2,3\n1,1,3,10\n",
    "a span of time": "u,v,start,end\n1,2,5,6\n2,3,5,6\n3,10,5,6\n",
    "longer names": "start_time,to_user,from_user,x\n0,2,1,0\n0,3,2,0\n0,10,3,0\n",
    "header in a comment": "# id,source,target\n0,1,2\n1,2,3\n2,3,10\n",
    "a rule under the header": "| a | b |\n|---|---|\n| 1 | 2 |\n| 2 | 3 |\n| 3 | 10 |\n",
    "comments after edges": "1,2 #x\n2,3 # y\n\u3000\n3,10\n",
    "title with the usual names": "Flights from Oslo to Rome\n1 2\n2 3\n3 10\n",
    "a year as title": "2024\nReport,2024\nsource,target\n1,2\n2,3\n3,10\n",
    "two Excel files joined": "\ufeffsource,target\n1,2\n\ufeffSource,Target\n2,3\n3,10\n",
    "notes with empty lines and marks": 'from,to,note\n1,2,"a\n\n# b\n"\n2,3,5" nail\n3,10,x\n',
    "two files joined": "from,to\n1,2\nfrom,to\n2,3\n3,10\n",
    "as pandas prints it": "   source  target\n0  1  2\n1  2  3\n2  3  10\n",
    "ids that were floats": "1,2.0\n2,3.0\n3,10.0\n",
    "two colons": "1::2::5\n2::3::5\n3::10::5\n",
    "totals": "from,to,km\n1,2,5\n2,3,5\n3,10,5\nTotal,,15\n",
    "counts": "4 3\n1 2\n2 3\n3 10\n",
    "counts above weights": "4 3\n1 2 5\n2 3 5\n3 10 5\n",
    "a note over two lines": 'from,to,note\n1,2,"x\n7,8"\n2,3,"say ""hi"""\n3,10,\n',
}


@pytest.mark.parametrize("form", SAME_NUMBERS)
def test_forms_of_one_graph(write, form):
    g = cs.read_graph(write(SAME_NUMBERS[form]))
    assert (edge_set(g), g.directed, g.weighted) == (NUMBERS, False, False)


@pytest.mark.parametrize(
    "text",
    [
        "Ana B,Bo\nBo,Cy\n",
        "Ana B\tBo\nBo\tCy\n",
        '"Ana B" Bo\nBo Cy\n',
        "Source ID;Target ID\nAna B ; Bo\nBo;Cy\n",
        "person,friend,years\nAna B,Bo,3\nBo,Cy,4\n",
        "gene_a,gene_b\nAna B,Bo\nBo,Cy\n",
        "Friends of mine\nby me\ntoday\nfrom,to\nAna B,Bo\nBo,Cy\n",
        "Friends\nsource,target\nAna B,Bo\nBo,Cy\n",
    ],
)
def test_forms_of_text_ids(write, text):
    assert edge_set(cs.read_graph(write(text))) == NAMES


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("007 7\n7 8\n", ["007", "7", "8"]),
        ("0x10 16\n", ["0x10", "16"]),
        ("a 1\n1 2\n", ["1", "2", "a"]),
        ("a b\nc d\n", ["a", "b", "c", "d"]),
        ("U5,U2\nU3,U4\n", ["U2", "U3", "U4", "U5"]),
        ("NA,ZA\nZA,null\n", ["NA", "ZA", "null"]),
        ("node0 node1\nnode1 node2\n", ["node0", "node1", "node2"]),
        ("id1,id2\nid2,id3\n", ["id1", "id2", "id3"]),
        ("go,from\nfrom,to\nto,be\n", ["be", "from", "go", "to"]),
        ("a,b\nfrom,to\nb,c\n", ["a", "b", "c", "from", "to"]),
        ("1.5 2.5\n", ["1.5", "2.5"]),
        ("-5 1000000000000000\n", [-5, 10**15]),
        ("1 99999999999999999999\n", ["1", "99999999999999999999"]),
        ("", []),
        ("# nothing\n", []),
        ("source,target\n", []),
    ],
)
def test_ids_are_integers_only_if_all_are_plain(write, text, labels):
    assert cs.read_graph(write(text)).labels.tolist() == labels


@given(
    st.lists(st.tuples(*[st.text('ab ,;"é|\t', max_size=4).map("x{}y".format)] * 2), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_is_read_back(write, pairs, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("source", "target"), *pairs])
    assert edge_set(cs.read_graph(write(text.getvalue()))) == sorted(pairs)


@pytest.mark.parametrize(
    ("text", "message", "option", "edges"),
    [
        ("person,friend\nana,bo\n", "line 1: .* header or a row", {"header": True}, [("ana", "bo")]),
        ("al,di\nana,bo\n", "line 1: .* header or a row", {"header": False}, [("al", "di"), ("ana", "bo")]),
        ("#a b\nb c\n", "line 1: .* comment or a row", {"comments": False}, [("#a", "b"), ("b", "c")]),
        ("b c\n#a b\n", "line 2: .* comment or a row", {"comments": True}, [("b", "c")]),
        ("a,b;c\nc;a,b\n", "separator=',' or separator=';'", {"separator": ";"}, [("a,b", "c"), ("c", "a,b")]),
        ("u1,u2\nu3,u4\n", "header or a row", {"header": False}, [("u1", "u2"), ("u3", "u4")]),
        ("a,b,NA\nc,d,5\n", "header or a row", {"header": False}, [("a", "b"), ("c", "d")]),
        ("a b 0,5\n", "separator=',' or separator=' '", {"separator": " "}, [("a", "b")]),
        ("a b  c d\n", "cells may hold blanks", {"separator": " "}, [("a", "b")]),
        ("1,2\n2,NA\n", "line 2: a stray value", {"text_ids": True}, [("1", "2"), ("2", "NA")]),
        (",a,b\na,0,1\nb,1,0\n", "like a matrix", {"format": "matrix"}, [("a", "b")]),
        ("0,7,8\n1,8,9\n2,9,7\n", "or number the rows", {"source": 1, "target": 2}, [(7, 8), (8, 9), (9, 7)]),
        ("1700000000 7 8\n", "seems to hold times", {"source": 1, "target": 2}, [(7, 8)]),
        ("from,to\n1,2\n,3\n", "line 3: .* skip_missing=True", {"skip_missing": True}, [(1, 2)]),
        ("1 2\n2 3 4\n3 4\n", "line 2: .* format='lists'", {"format": "lists"}, [(1, 2), (2, 3), (2, 4), (3, 4)]),
        ("3 2\n2\n1 3 2\n2\n", "METIS file, or a list", {"format": "lists"}, [(1, 2), (1, 3), (3, 2)]),
        ("1 -> 2\n", "'->' looks like a relation", {"source": 0, "target": 2}, [(1, 2)]),
        ("a pp b\nb pd c\n", "'pp' looks like a relation", {"source": 0, "target": 2}, [("a", "b"), ("b", "c")]),
        ("0 1 1\n1 0 1\n1 1 0\n", "like a matrix", {"source": 0}, [(0, 1), (1, 0), (1, 1)]),
        ("src_ip,src_port,dst_ip\na,1,b\n", "source could be any of", {"source": 0}, [("a", "b")]),
        ("why,who,to\n5,1,2\n", "pass source", {"source": "WHO", "target": 2}, [(1, 2)]),
        (
            "é b\n".encode("cp1252"),
            "line 1: not utf-8 text; pass encoding",
            {"encoding": "cp1252"},
            [("é", "b")],
        ),
        (
            "1 2\n".encode("utf-16-le"),
            "line 1: holds a NUL; pass encoding",
            {"encoding": "utf-16-le"},
            [(1, 2)],
        ),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(write, text, message, option, edges):
    with pytest.raises(ValueError, match=message):
        cs.read_graph(write(text))
    assert edge_set(cs.read_graph(write(text), **option)) == edges


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("# c\n\n1 2\n3\n4 5\n", 4),
        ("1\n2 3\n4 5\n", 1),
        ("1 2\n3 4 5\n6 7\n", 2),
        ("a b\nNew York c\nc d\n", 2),
        ("ana\nbo cy\ncy di\n", 1),
        ("a,b\r\n1,2\r\n3,\r\n", 3),
        ("a,b\n1,2\n3\n", 3),
        ("a,b\n1,2\n3,4,5\n", 3),
        ("1\t2\t9\n1\t\t9\n3\t4\t9\n", 2),
        ('from,to\n1,2\n"3,4\n5,6\n', 3),
        ("1 2\n" * 5000 + "oops\n", 5001),
        ("from,to\n1,2,9\n2,3,9\n", 2),
        ("Exported:,today\nuser,friend\n1,2\n2,3\n", 1),
        ("[[1,2],[2,3]]", 1),
        ("2,3\n3E+00,4\n", 2),
        ("a,e\u0301\n\u00e9,a\n", 1),
        (",2\n2,3\n3,4\n", 1),
        ("from,to\n1,2\n#N/A,3\n", 3),
        ("from,to\n1,2\nTotal,2\n3,4\n", 3),
        ("1 2\n" * 50 + "1 2x\n", 51),
        ("(1, 2)\n(2, 3)\n", 1),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_malformed_line_is_named(write, text, line):
    with pytest.raises(ValueError, match=rf"graph\.txt, line {line}: "):
        cs.read_graph(write(text))


@pytest.mark.parametrize(("weight", "expected"), [(True, [0.5, 2e3]), ("time", [7, 8]), (2, [7, 8]), (False, None)])
def test_weights_are_read_only_if_asked_for(write, weight, expected):
    g = cs.read_graph(write("from,to,time,Weight\n1,2,7,.5\n2,3,8,2e3\n"), directed=True, weight=weight)
    assert g.directed
    assert (g.edges()[2].tolist() if g.weighted else None) == expected


@pytest.mark.parametrize(
    ("columns", "message"), [("time,a,b,date", "no column left for the weight"), ("u,v,calls,texts", "pass weight")]
)
def test_a_weight_column_is_not_guessed(write, columns, message):
    with pytest.raises(ValueError, match=message):
        cs.read_graph(write(f"{columns}\n1,2,3,4\n"), weight=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weight": True}, ValueError, "line 3: column 'c': expected a finite number"),
        (
            {"source": "nope"},
            ValueError,
            r"source is 'nope', which names no columns; the columns are \['a', 'b', 'c'\]",
        ),
        ({"target": 3}, ValueError, "target is 3, which names no columns"),
        ({"source": 0, "target": "a"}, ValueError, "as different columns"),
        ({"source": 1.5}, TypeError, "source must be a column"),
        ({"separator": '"'}, ValueError, "separator must be"),
        ({"format": "yaml"}, ValueError, "format must be"),
        ({"encoding": "runes"}, ValueError, "encoding 'runes'"),
        ({"directed": "no"}, TypeError, "directed must be"),
    ],
)
def test_bad_options_are_named(write, options, error, message):
    with pytest.raises(error, match=message):
        cs.read_graph(write("a,b,c\n1,2,3\n4,5,nan\n"), **options)


def zipped(data):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("edges.txt", data)
    return archive.getvalue()


PACKERS = {"gz": gzip.compress, "BZ2": bz2.compress, "xz": lzma.compress, "zip": zipped}
PACKERS["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)


@pytest.mark.parametrize("suffix", PACKERS)
def test_archives_are_read_and_damaged_ones_refused(write, suffix):
    packed = PACKERS[suffix]("".join(f"{i} {i * i}\n" for i in range(3000)).encode())
    assert cs.read_graph(write(packed, f"g.txt.{suffix}")).n_edges == 3000
    for damaged in (packed[: len(packed) // 2], packed[:-2], b"1 2\n", b""):
        with pytest.raises(ValueError, match=rf"g\.txt\.{suffix}: the archive is truncated or damaged"):
            cs.read_graph(write(damaged, f"g.txt.{suffix}"))


def test_an_archive_too_large_for_memory_is_refused_early(write):
    path = write(gzip.compress(b"1 2\n" * 2**22) * 1000, "g.gz")
    with cs.config(memory_limit="200MB"), pytest.raises(cs.MemoryLimitError, match=r"g\.gz: reading this far"):
        cs.read_graph(path)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        cs.read_graph(tmp_path / "none.txt.gz")


def test_what_networkx_writes(tmp_path):
    graph = nx.les_miserables_graph()
    nx.write_edgelist(graph, tmp_path / "g.txt")
    assert edge_set(cs.read_graph(tmp_path / "g.txt")) == sorted(graph.edges)


def test_parquet(tmp_path):
    path = tmp_path / "g.parquet"
    pd.DataFrame({"km": [1.5, 2], "dst": ["7", "8"], "src": pd.Categorical(["007", "7"]), "n": [1, None]}).to_parquet(
        path
    )
    g = cs.read_graph(path, weight="km")
    assert (edge_set(g), g.edges()[2].tolist()) == ([("007", "7"), ("7", "8")], [1.5, 2])
    with pytest.raises(ValueError, match=r"g\.parquet: row 1: column 'n': expected an id"):
        cs.read_graph(path, source="n")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"g\.parquet: not a Parquet file, or a truncated"):
        cs.read_graph(path)


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*'12 ,;\t\n\n"#%-a{\u3000\x1c', "from", "to", "1 2\n", "NA", "p tw 2 1\n"]), max_size=14),
    st.sampled_from(["txt", "graph", "gr"]),
    st.sampled_from([{}, {"weight": True}, {"header": True}, {"source": "to"}, {"comments": False}]),
)
def test_any_text_gives_a_graph_or_an_error_that_names_the_file(write, pieces, suffix, options):
    path = write("".join(pieces), f"g.{suffix}")
    try:
        outcome = cs.farness(cs.Graph.from_edges(*cs.read_graph(path, **options).edges()[:2]))
    except ValueError as error:
        outcome = str(error)
    assert isinstance(outcome, cs.Farness) or outcome.startswith(str(path))
