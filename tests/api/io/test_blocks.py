"""No result depends on how the rows arrive: in blocks, in parts, through a pipe, or on several threads."""

import datetime
import json
import os
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import coresift as cs
from coresift.io import text

FILLER = "1\t2\t3\n" * 300


@pytest.fixture(params=[200, text.BLOCK_BYTES])
def any_blocks(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", request.param)


@pytest.fixture
def piped(tmp_path):
    """Return a named pipe that a thread fills."""

    def fill(path, content):
        try:
            path.write_bytes(content)
        except BrokenPipeError:
            return

    def make(content, name="pipe.csv"):
        os.mkfifo(path := tmp_path / name)
        threading.Thread(target=fill, args=(path, content.encode()), daemon=True).start()
        return path

    return make


def folder_of(tmp_path, **files):
    (folder := tmp_path / "parts").mkdir()
    for name, content in files.items():
        (folder / f"{name}.csv").write_text(content)
    return folder


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1,234,567", "1,234", [1234567, 1234]),
        ("0,5", "1,234", [0.5, 1.234]),
        ("3", "2,5", [3, 2.5]),
        ("3", "1,234.5", [3, 1234.5]),
        ("3", "1,234", None),
        ("2,5", "2.5", None),
        ("1,234.5", "2,5", None),
    ],
)
def test_the_first_rows_decide_what_a_comma_means(write, early, late, expected):
    path = write(f"source\ttarget\tweight\n1\t2\t{early}\n{FILLER}1\t2\t{late}\n")
    if expected:
        assert cs.read_graph(path, weight=True).edges()[2][[0, -1]].tolist() == expected
    else:
        with pytest.raises(cs.InputError, match="column 'weight'"):
            cs.read_graph(path, weight=True)


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("cells", [("1.234", "2,5"), ("2,5", "1.234")])
def test_two_decimal_marks_far_apart_are_refused(write, cells):
    with pytest.raises(cs.InputError, match="column 2"):
        cs.read_graph(write("".join(f"{FILLER}1\t2\t{cell}\n" for cell in cells)), weight=True)


@pytest.mark.usefixtures("any_blocks")
def test_json_lines_keep_their_values_when_types_widen(write):
    rows = [{"user": 1, "item": 2, "rating": 4, "time": "2024-01-01T10:00:00", "other": 1}] * 1000
    rows += [{"user": 1, "item": 3, "rating": 4.5, "time": "2024-01-01T10:00:00.500", "other": "x"}, {"user": 1}]
    path = write("\n".join(map(json.dumps, rows)), "stars.jsonl")
    _, items, values, times = cs.read_ratings(path, skip_missing=True).to_arrays()
    assert (len(items), values[-1], times[-1].item()) == (1001, 4.5, datetime.datetime(2024, 1, 1, 10, 0, 0, 500_000))
    huge = [2**64 - 1, 2**64 - 2]
    assert cs.read_table(write("".join(f'{{"id": {id}}}\n' for id in huge), "ids.jsonl"))["id"].to_pylist() == huge


def test_the_first_fault_is_named_and_nothing_stays_open(write, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    path = write(f"source\ttarget\tweight\n{FILLER}" + "1\t2\tbad\n" * 900)
    before = set(threading.enumerate())
    with cs.config(threads=2), pytest.raises(cs.InputError) as refusal:
        cs.read_graph(path, weight=True)
    assert refusal.value.line == 302
    assert set(threading.enumerate()) <= before


def test_a_pipe_gives_what_its_file_would_or_says_why_not(piped):
    assert cs.read_graph(piped("".join(f"{i},hub\n" for i in range(9000)))).n_vertices == 9001
    with pytest.raises(cs.InputError, match=r"line 6002.*save the pipe"):
        cs.read_graph(piped("Source,Target,Type\n" + "1,2,Undirected\n" * 6000 + "2,3,Directed\n", "gephi.csv"))


def test_a_binary_format_is_not_awaited_from_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "rows.npy")
    with pytest.raises(cs.InputError, match="cannot be read from a pipe"):
        cs.read_rows(path)


@pytest.mark.parametrize(
    ("parts", "options", "expected"),
    [
        (["1 2 3 4\n2 3\n3 4 5\n4 1 2 3 5\n", "5 1 2\n6 1 2\n"], {}, "12 13 14 23 34 35 41 42 43 45 51 52 61 62"),
        (["3 2\n1 2\n2 3\n", "9 2\n4 5\n5 6\n"], {}, "12 23 45 56"),
        (["x,y\n1,2\n", "y,x\n4,3\n"], {}, "12 34"),
        (["source,target\na,b\n", "c,d\ne,f\n"], {}, "ab cd ef"),
        (["who,whom\na,b\n", "c,d\ne,f\n", "who,whom\ng,h\n"], {"header": True}, "ab cd ef gh"),
    ],
)
def test_the_parts_of_a_folder_are_read_alike(tmp_path, parts, options, expected):
    source, target, _ = cs.read_graph(
        folder_of(tmp_path, **{f"p{i}": p for i, p in enumerate(parts)}), **options
    ).edges()
    assert " ".join(f"{u}{v}" for u, v in zip(source, target, strict=True)) == expected


def test_one_part_settles_the_order_of_day_and_month_for_all(tmp_path):
    folder = folder_of(tmp_path, p0="user,item,date\n1,1,02/03/2024\n", p1="user,item,date\n1,2,13/01/2024\n")
    assert cs.read_ratings(folder).to_arrays()[3][0] == np.datetime64("2024-03-02")
    (folder / "p2.csv").write_text("user,item,date\n1,3,01/13/2024\n")
    with pytest.raises(cs.InputError, match="expected a date"):
        cs.read_ratings(folder)


def test_events_follow_the_rules_of_folders(tmp_path):
    folder = folder_of(tmp_path, edges0="time,target,source\n5,2,1\n", edges1="6,4,3\n", nodes="id,label\n1,x\n")
    assert [(event.source, event.target) for event in cs.read_events(folder) if event] == [(1, 2), (3, 4)]


@pytest.mark.parametrize(("name", "content"), [("a.gr", "p sp 2 1\na 1 2 3\n"), ("a.graph", "2 1\n2\n1\n")])
def test_a_graphs_own_format_holds_no_events(write, name, content):
    with pytest.raises(cs.InputError, match="holds a graph to start from"):
        list(cs.read_events(write(content, name)))


@pytest.mark.parametrize(
    ("content", "first"),
    [("caller,callee\nU1,U2\nU2,U3\n", ("U1", "U2")), ("0,1\na,b\nb,c\n", ("a", "b")), ("% bip\n1 1\n", ("L1", "R1"))],
)
def test_events_have_the_header_and_the_sides_of_a_graph(write, content, first):
    assert next(iter(cs.read_events(write(content))))[1:3] == first


def test_data_is_not_left_out_for_its_name(tmp_path):
    for name in ("calls.log", "calls.log.1", "citation-1.csv", "citation-2.csv"):
        (tmp_path / name).write_text("1 2\n")
    assert cs.read_graph(tmp_path / "calls.log*").n_edges == cs.read_graph(tmp_path / "cit*").n_edges == 2


def test_a_pattern_keeps_the_key_of_its_only_partition(tmp_path):
    (tmp_path / "user=7").mkdir()
    (tmp_path / "user=7" / "part.csv").write_text("item,rating\n1,2\n")
    assert cs.read_ratings(tmp_path / "*" / "*.csv").user_ids.tolist() == [7]


def test_a_pandas_index_comes_first_where_position_decides(tmp_path):
    frame = pd.DataFrame({"caller": [1, 1], "callee": [3, 4]}).set_index("caller")
    frame.to_parquet(path := tmp_path / "calls.parquet")
    for graph in (cs.Graph.from_frame(frame, directed=True), cs.read_graph(path, directed=True)):
        assert graph.edges()[0].tolist() == [1, 1]
    stars = pd.DataFrame(np.eye(3, 4), index=["ann", "bo", "cy"], columns=["Up", "Heat", "Jaws", "Big"])
    with pytest.raises(cs.InputError, match="cannot tell which column"):
        cs.Ratings.from_frame(stars)


@pytest.mark.parametrize(
    ("cell", "time_format"), [("2020-01-13 10-30", "%Y-%m-%d %H-%M"), ("20200113 10:30:00.0", "%Y%m%d %H:%M:%S.%f")]
)
def test_a_time_format_is_followed(write, cell, time_format):
    ratings = cs.read_ratings(write(f"user,item,time\n1,2,{cell}\n"), time_format=time_format)
    assert ratings.to_arrays()[3][0] == np.datetime64("2020-01-13T10:30")


@pytest.mark.parametrize("cells", [("(41.8, -87.6)", "(40, -80)"), ("[1]", "see above"), ("[18, 80]", "[5]")])
def test_brackets_alone_make_no_embedding(write, cells):
    assert cs.read_rows(write(f'x,y,z\n5,1,"{cells[0]}"\n6,2,"{cells[1]}"\n')).tolist() == [[5, 1], [6, 2]]


def test_a_damaged_embedding_is_named(write):
    with pytest.raises(cs.InputError, match="line 4: column 'e': expected a list"):
        cs.read_rows(write('x,e\n5,"[0.1, 0.2]"\n6,"[0.3, 0.4]"\n7,failed\n'))


def test_what_would_expand_past_the_limit_is_refused_first(write, tmp_path):
    names = pa.DictionaryArray.from_arrays(np.repeat([0, 1], [100, 50_000]), ["a", "b" * 10_000])
    table = pa.table({"source": names, "target": names})
    pyarrow.parquet.write_table(table, coded := tmp_path / "coded.parquet", store_schema=False)
    wide = write(",".join(["source", "target", *map("c{}".format, range(2000))]) + "\n" + "1,2\n" * 50_000)
    with cs.config(memory_limit="50 MB"):
        for read in (lambda: cs.read_graph(coded), lambda: cs.Graph.from_frame(table), lambda: cs.read_graph(wide)):
            with pytest.raises(cs.MemoryLimitError, match=r"categories|cells"):
                read()
