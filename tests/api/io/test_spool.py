"""The spool must give what the whole-file readers give, edge for edge and error for error, at any piece size."""

import gzip
import os
import random
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.data.shards.integers import distinct_integers, ranks_among
from coresift.data.shards.spill import Spill
from coresift.io import text as text_module
from coresift.io.formats import parquet
from coresift.io.shards import spool_graph, spool_ratings
from tests.api.io.test_edge_list import SAME_NUMBERS
from tests.api.io.test_numbered import BANNER, SAME


def rows(pattern, count=200):
    """Enough lines to carry what follows them past the top, from which the layout is found."""
    return "".join(pattern.format(i % 37, i * 7 % 41, i) + "\n" for i in range(count))


def listed(columns):
    return [None if column is None else (column.dtype, column.tolist()) for column in columns]


def collected(spooled, dtypes, size=7):
    runs = list(spooled.runs(size))
    assert all(0 < len(run[0]) <= size for run in runs)
    assert list(map(listed, spooled.runs(size))) == list(map(listed, runs))
    return [
        None if dtype is None else np.concatenate([run[i] for run in runs] or [np.empty(0, dtype)])
        for i, dtype in enumerate(dtypes)
    ]


def outcome(read):
    try:
        return read()
    except (TypeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"


def in_pieces(size, read):
    with mock.patch.object(text_module, "BLOCK_BYTES", size), mock.patch.object(parquet, "MAX_BLOCK_ROWS", 5):
        return outcome(read)


def graph_outcomes(path, size, options):
    def whole():
        g = cs.read_graph(path, **options)
        return listed([g.labels, *g.edges()]), g.directed, g.weighted, g.n_edges

    def spooled():
        g = spool_graph(path.parent, path, **options)
        source, target, weights = collected(g, [np.uint32, np.uint32, np.float64 if g.facts["weighted"] else None])
        assert source.dtype == target.dtype == np.uint32
        return listed([g.ids[0], g.ids[0][source], g.ids[0][target], weights]), *g.facts.values(), g.total

    return in_pieces(size, spooled), outcome(whole)


def same_graph(path, size=60, **options):
    found, expected = graph_outcomes(path, size, options)
    assert found == expected
    return found


def same_ratings(scratch, path, size=90, **options):
    def whole():
        r = cs.read_ratings(path, **options)
        return listed([r.user_ids, r.item_ids, *r.to_arrays()]), r.n_ratings

    def spooled():
        r = spool_ratings(scratch, path, **options)
        columns = collected(r, [np.uint32, np.uint32, np.float32, None if next(r.runs(1))[3] is None else np.int64])
        order = np.argsort(columns[0], kind="stable")
        users, items, values, times = (None if column is None else column[order] for column in columns)
        return listed([*r.ids, r.ids[0][users], r.ids[1][items], values, times]), r.total

    found = in_pieces(size, spooled)
    assert found == outcome(whole)
    return found


def assert_says(found, message):
    assert message in found if message else not isinstance(found, str), found


@pytest.mark.parametrize("form", SAME_NUMBERS)
def test_every_form_of_an_edge_list(write, form):
    assert_says(same_graph(write(SAME_NUMBERS[form]), size=3), None)


INTEGERS, WORDS = rows("{} {}"), rows("u{},u{}")
LATE = {
    "nothing": ("", {}, None),
    "only comments": ("# a b c\n" * 1200, {}, None),
    "a long preamble": ("% note\n" * 1200 + "# from to\n" + INTEGERS, {}, None),
    "a word": (INTEGERS + rows("a{} {}", 30) + INTEGERS, {}, None),
    "a code": (INTEGERS + "007 7\n", {}, None),
    "hexadecimal": (INTEGERS + "0x7 7\n", {"text_ids": True}, None),
    "minus zero": (INTEGERS + "-0 7\n", {}, None),
    "sparse ids": (INTEGERS + f"{-(2**63)} {2**63 - 1}\n" + rows("{2}000000007 -{0}1"), {}, None),
    "beyond 64 bits": (INTEGERS + f"1 {2**63}\n", {}, None),
    "weights": ("w;to;from\n" + rows("{2}.5;{0};{1}"), {"weight": "w", "directed": True}, None),
    "joined files": (("from,to\n" + rows("{},{}")) * 2, {}, None),
    "a note over lines": (rows("{},{},x") + '1,2,"' + "3,4,5\n" * 40 + '"\n' + rows("{},{},x"), {}, None),
    "a header's word": ("from,to\n" + WORDS + "to,u1\n", {}, None),
    "the first row's word": ("ana,bo\n" + rows("x{},y", 9000) + "u1,bo\n", {}, None),
    "no such word": ("ana,bo\n" + rows("x{},y", 200), {}, "line 1: ['ana', 'bo'] could be a header"),
    "a gap": (INTEGERS + "1 NA\n" + INTEGERS, {}, "line 201: a stray value"),
    "a gap among words": (INTEGERS + "1 NA\n" + INTEGERS + rows("a{} {}"), {}, None),
    "a float, then its integer": (rows("a{} b{}") + "a1 2.0\n" + INTEGERS, {}, "line 201: the id '2' is spelled"),
    "accents": ("\u00e9,u1\n" + WORDS + "e\u0301,u2\n", {"header": False}, "line 202: the id"),
    "a tag, then words": (INTEGERS + "#a b\n" + INTEGERS + "a 1\n", {}, "line 402: a stray value"),
    "a short line": (INTEGERS + "1\n" + INTEGERS, {}, "line 201: expected 2 fields"),
    "an empty cell": (rows("{} {} 1") + "1 2 \n" + rows("{} {} 1"), {}, "line 201: expected 3 fields"),
    "an infinite weight": (rows("{} {} 1") + "1 2 inf\n", {"weight": True}, "line 201: column 2: expected a finite"),
    "two signs": (rows("{} {} 1") + "1 2 +-1\n", {"weight": True}, "line 201: column 2: expected a finite"),
    "an open quote": (INTEGERS + '1 "2\n' + INTEGERS, {}, "line 201: a quote is never closed"),
    "UTF-16": (INTEGERS.encode("utf-16"), {}, None),
    "a NUL": (INTEGERS + "1 \0\n", {}, "line 201: holds a NUL"),
    "not UTF-8": (INTEGERS.encode() + b"1 \xe9\n", {}, "line 201: not utf-8"),
    "an adjacency matrix": (("0 1 " * 70 + "\n") * 140, {}, "like a matrix"),
    "a bad option": (INTEGERS, {"directed": "no"}, "directed must be"),
}


@pytest.mark.parametrize("case", LATE)
def test_what_only_a_late_piece_shows(write, case):
    text, options, message = LATE[case]
    assert_says(same_graph(write(text), **options), message)


@given(
    st.sampled_from(["{} {}", "{}\t{}\t{}", "{},{},{}", "n{},n{},{}"]),
    st.sampled_from(["", "from,to,weight\n", "# from to\n", "a b\n"]),
    st.lists(
        st.sampled_from([*'12 ,\t\n\n"#%-a{\u3000\r', "from", "1 2\n", "1,2,3\n", "NA", "2.0", "007"]), max_size=8
    ).map("".join),
    st.sampled_from([{}, {"weight": True}, {"text_ids": True}, {"comments": False}]),
    st.integers(20, 300),
)
def test_any_late_text_gives_the_same_graph_or_is_refused_too(write, pattern, top, late, options, size):
    found, expected = graph_outcomes(write(top + rows(pattern, 130) + late + "\n" + rows(pattern, 9)), size, options)
    assert found == expected or (isinstance(found, str) and isinstance(expected, str))  # of two faults, either


RING = "".join(f"{(v - 1) % 50 + 1} 3 {(v + 1) % 50 + 1} 3\n" for v in range(50))
ARCS = "".join(f"{i % 9 + 1} {i % 7 + 1} {i % 3}\n" for i in range(60))
DIMACS = "".join(f"a {line}\n" for line in ARCS.splitlines())
NUMBERED = {
    **{name: (text, None) for name, text in SAME.items()},
    "ring.graph": (f"50 50 1\n{RING}", None),
    "one-sided.graph": (f"50 50 1\n{RING[:-9]}49 3 2 3\n", "line 2: vertex 1 lists 50"),
    "long.graph": (f"50 50 1\n{RING}1 1\n", "line 52: the METIS header promises only"),
    "symmetric.mtx": (f"{BANNER} real symmetric\n" + "% note\n" * 30 + f"12 12 60\n{ARCS}", None),
    "short.mtx": (f"{BANNER} real general\n9 9 61\n{ARCS}", "line 2: the header promises 61"),
    "outside.mtx": (f"{BANNER} real general\n9 9 61\n{ARCS}1 10 1\n", "line 63: column 1: expected a column"),
    "arcs.txt": ("c note\n" * 30 + f"p sp 9 60\n{DIMACS}", None),
    "tag.gr": (f"p sp 9 61\n{DIMACS}e 1 2 3\n", "line 62: column 0: expected 'a'"),
    "no-edges.gr": ("p sp 9 0", None),
    "empty.graph": ("", "ends before its header"),
    "empty.mtx": ("", "line 1: expected"),
}


@pytest.mark.parametrize("options", [{}, {"directed": True, "weight": True}, {"directed": True}])
@pytest.mark.parametrize("name", NUMBERED)
def test_numbered_formats(write, name, options):
    text, message = NUMBERED[name]
    found = same_graph(write(gzip.compress(text.encode()), f"{name}.gz"), size=5 if name in SAME else 40, **options)
    if not options:
        assert_says(found, message)


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
def test_what_scipy_writes(tmp_path, dense, symmetric):
    matrix = scipy.sparse.random_array((13, 13), density=0.1, rng=0)
    matrix = matrix + matrix.T if symmetric else matrix
    scipy.io.mmwrite(path := tmp_path / "m.mtx", matrix.toarray() if dense else matrix)
    assert_says(same_graph(path, weight=True, directed=True), None)
    assert_says(same_ratings(tmp_path, path), None)


COUNTS = [i * 7 % 11 for i in range(23)]
COLUMNS = {
    "integers": pa.array(COUNTS, pa.int16()),
    "text": pa.array([f"{i:03}" for i in COUNTS]),
    "categories": pa.array([f"c{i}" for i in COUNTS]).dictionary_encode(),
    "floats": pa.array(COUNTS, pa.float64()),
    "late beyond 63 bits": pa.array([*COUNTS[1:], 2**63], pa.uint64()),
    "bytes": pa.array([b"b%d" % i for i in COUNTS]),
    "integers as text": pa.array(map(str, COUNTS)),
    "late null": pa.array([*COUNTS[1:], None]),
    "late fraction": pa.array([*COUNTS[1:], 0.5]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_parquet(tmp_path, name):
    path, column = tmp_path / "t.parquet", COLUMNS[name]
    pq.write_table(pa.table({"a": column, "b": column[::-1], "c": range(23), "d": range(23)}), path, row_group_size=9)
    for source, target, weight in ["abc", "acd", "cad", "cda"]:
        found, expected = graph_outcomes(path, 60, {"source": source, "target": target, "weight": weight})
        assert found == expected or (": row " in found and ": row " in expected)  # of two faults, either
    same_ratings(tmp_path, path, user="a", item="c", value="d")


def test_parquet_without_rows(tmp_path):
    pq.write_table(pa.table({"a": COLUMNS["text"][:0], "b": COLUMNS["text"][:0]}), path := tmp_path / "t.parquet")
    assert_says(same_graph(path), None)


RATED = rows("{},{},3.5,1700000{:03}", 1100)
RATINGS = {
    "plain": ("user,item,rating,time\n" + RATED, {}, None),
    "no values": (rows("{}\t{}"), {}, None),
    "colons": (rows("{}::00{}::4::2024-01-02"), {}, None),
    "as text": (rows("{},{},1"), {"text_ids": True}, None),
    "floats for ids": (rows("{}.0,{}.0,1"), {}, None),
    "a late word": (RATED + "ana,007,1,1700000000\n", {}, "line 1101: a stray value"),
    "a late fraction of a second": (RATED + "1,2,3,1700000000.5\n", {}, None),
    "a gap": (RATED + "NA,2,3,1700000000\n" + rows("{},{},1,5", 9), {}, "line 1101: a stray value"),
    "a gap among words": (RATED + "NA,2,3,5\n" + rows("{},{},1,5", 30) + rows("a{},{},1,5"), {}, None),
    "a short line": (RATED + "1\n", {}, "line 1101: expected 4 fields"),
    "Netflix": ("".join(f"{movie}:\n" + rows("{},3,2005-09-06", 30) for movie in range(1, 6)), {}, None),
    "nothing": ("", {}, "has no ratings"),
    "a bad option": ("1,2\n", {"decimal": ";"}, "decimal must be"),
}


@pytest.mark.parametrize("case", RATINGS)
def test_ratings(write, case):
    text, options, message = RATINGS[case]
    path = write(text, "ratings.txt")
    assert_says(same_ratings(path.parent, path, size=len(text) // 40 + 1, **options), message)


def test_a_folder_of_ratings_keeps_the_order_of_its_lines(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    (folder / "part-2.csv").write_text("user,item,plays\n9,1,5\n3,x,6\n")
    pq.write_table(pa.table({"user": [9, 1], "item": [2, 1], "plays": [7, 8]}), folder / "part-10.csv")
    assert_says(same_ratings(tmp_path, folder), None)
    spooled = spool_ratings(tmp_path, folder)
    assert (spooled.facts["value_name"], next(spooled.runs(9))[2].tolist()) == ("plays", [5, 6, 7, 8])
    assert spooled.notes[0] == f"{folder}: read part-2.csv, part-10.csv"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["from to\n" + INTEGERS], daemon=True).start()
    assert in_pieces(60, lambda: spool_graph(tmp_path, pipe).total) == 200


def test_a_full_disk_is_not_blamed_on_the_file(tmp_path):
    pq.write_table(pa.table({"user": [1], "item": [2]}), path := tmp_path / "t.parquet")
    for spool in (spool_graph, spool_ratings):
        with mock.patch.object(Spill, "append", side_effect=OSError("full")), pytest.raises(OSError, match="full"):
            spool(tmp_path, path)


@given(st.lists(st.lists(st.integers(-40, 40) | st.integers(-(2**63), 2**63 - 1), min_size=1), min_size=1))
def test_integers_are_ranked_as_numpy_ranks_them(lists):
    runs = [np.array(run, np.int64) for run in lists]
    expected, places = np.unique(every := np.concatenate(runs), return_inverse=True)
    ids = distinct_integers(runs, int(every.min()), int(every.max()))
    assert (ids.tolist(), ranks_among(ids)(every).tolist()) == (expected.tolist(), places.tolist())


def test_the_vertices_come_on_top_of_a_small_limit(tmp_path):
    ends = random.Random(0).sample(range(10**6), 20_000)
    (path := tmp_path / "g.txt").write_text("".join(f"{u} {u + 1} 1\n" for u in ends))
    with cs.config(memory_limit="100kB"):
        graph, ratings = spool_graph(tmp_path, path), spool_ratings(tmp_path, path)
    assert graph.ids[0][next(graph.runs(20_000))[0]].tolist() == ends
    assert ratings.ids[0].tolist() == sorted(ends)


PEAK = """
import pathlib, sys
import coresift as cs
from coresift.io.shards import spool_graph
folder = pathlib.Path(sys.argv[1])
with cs.config(memory_limit="8MB"):
    for name in ("short.txt", "long.txt"):
        spool_graph(folder, folder / name)
        print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_with_the_edges(tmp_path):
    (tmp_path / "short.txt").write_text(INTEGERS * 200)
    (tmp_path / "long.txt").write_text(INTEGERS * 15_000)
    run = subprocess.run([sys.executable, "-c", PEAK, tmp_path], capture_output=True, text=True, check=True)
    short, long = map(int, run.stdout.split())
    assert (long - short) * 1024 < 8e6


def test_a_small_limit_reads_without_arrows_own_pool_and_puts_it_back(write):
    usual, pools, append = pa.default_memory_pool().backend_name, set(), Spill.append
    spy = mock.patch.object(
        Spill, "append", lambda *given: pools.add(pa.default_memory_pool().backend_name) or append(*given)
    )
    with cs.config(memory_limit="20MB"), spy:
        cs.shard(path := write(INTEGERS), path.with_name("shards"))
    assert (pools, pa.default_memory_pool().backend_name) == ({"system"}, usual)


def test_a_preamble_that_outgrows_the_limit_is_read_again(write):
    path = write(f"c {'note ' * 40}\n" * 900 + "p tw 3 2\n1 2\n2 3\n")
    with cs.config(memory_limit="100kB"):
        graph = spool_graph(path.parent, path)
    assert (graph.ids[0].tolist(), graph.total) == ([1, 2, 3], 2)


def star(code, hub, n):
    own = "7 " * int(code[0]) + "4 5 6 7 8 9 " * int(code[1])
    lists = [[u for u in range(1, n + 1) if u != hub] if v == hub else [hub] for v in range(1, n + 1)]
    lines = [
        own + " ".join(f"{u}\t{u + v}.5" if code[2] == "1" else f"{u}" for u in some) for v, some in enumerate(lists, 1)
    ]
    return f"% 1 2 3 4 5 6 7 8\n{n} {n - 1} {code} 6\n" + "\n".join(lines)


@pytest.mark.parametrize("size", [7, 50])
@pytest.mark.parametrize("code", ["000", "001", "111"])
@pytest.mark.parametrize("hub", [1, 17, 40])
def test_a_hubs_line_is_read_in_parts(write, hub, code, size):
    assert_says(same_graph(write(star(code, hub, 40), "star.graph"), size, weight=code[2] == "1"), None)


@pytest.mark.parametrize("fault", ["% 20", "x", "41", ""])
def test_a_fault_in_a_part_of_a_line_names_the_line(write, fault):
    found, _ = graph_outcomes(write(star("000", 2, 40).replace(" 20 ", f" {fault} "), "star.graph"), 3, {})
    assert ("line 4: column 'neighbour': expected a vertex" if fault else "line 2: the header promises") in found


def test_a_hubs_line_may_outgrow_the_limit(write):
    path = write(star("000", 1, 9000), "star.txt")
    with cs.config(memory_limit="100kB"):
        assert spool_graph(path.parent, path, format="metis").total == 8999
