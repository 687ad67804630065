import contextlib
import errno
import json
import os
import pickle
import subprocess
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import coresift as cs
from coresift.data.partitions.streaming import prefetched
from coresift.data.shards import draft
from coresift.data.shards.column import Column
from coresift.data.shards.folder import with_checksum
from tests.api.data.shards.test_same import ratings
from tests.graphs import edge_set, random_graph, skewed_graph

EARLIER = cs.Graph.from_edges([1, 2], [2, 3])


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "shards"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_files_give_what_the_readers_give(write, folder):
    edges = write("From;To;km\nb;a;1.5\n007;b;2\nb;a;4\n", "roads.csv")
    shards, g = cs.shard(edges, folder, directed=True, weight="km"), cs.read_graph(edges, True, "km")
    assert (shards.labels.tolist(), shards.directed, shards.weighted) == (["007", "a", "b"], True, True)
    np.testing.assert_array_equal(cs.pagerank(cs.open_shards(str(folder))), cs.pagerank(g))
    stars = write("user,item,rating,date\n2,x,4,2024-01-02\n1,y,0,2024-01-01\n2,x,1,2023-05-05\n", "stars.csv")
    shards, r = cs.shard(stars, folder, "ratings"), cs.read_ratings(stars)
    np.testing.assert_equal(shards.load().to_arrays(), r.to_arrays())
    assert cs.ExplicitALS().fit(shards).rating_range == (0, 4)


def test_folders_of_format_version_1_open():
    graph, rated = (
        cs.open_shards(Path(__file__).with_name("version-1") / kind).load() for kind in ("graph", "ratings")
    )
    assert graph.directed
    assert sorted(zip(*graph.edges(), strict=True)) == [("a", "b", 2.5), ("b", "c", 1), ("c", "a", 0)]
    np.testing.assert_equal(rated.to_arrays(), ([1, 1, 1, 5], [9, 7, 9, 7], [4, 0, 2, 3], [30, 20, 10, 40]))


@pytest.mark.parametrize("form", [lambda g: g, nx.to_scipy_sparse_array])
@pytest.mark.parametrize("options", [{}, {"weight": None}])
def test_weights_are_kept_as_pagerank_reads_them(folder, form, options):
    g = nx.karate_club_graph()
    expected = nx.pagerank(g, tol=1e-12, max_iter=999, **options)
    np.testing.assert_allclose(cs.pagerank(cs.shard(form(g), folder, **options)), list(expected.values()), atol=1e-6)


def test_nothing_to_store(write, folder):
    assert cs.pagerank(cs.shard(write(""), folder)).shape == (0,)
    assert cs.connected_components(cs.shard(nx.empty_graph(3), folder)).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="no ratings"):
        cs.ImplicitALS().fit(cs.shard(cs.Ratings.from_arrays([], []), folder))


@pytest.mark.parametrize(
    "g", [random_graph(30_000, 40_000), cs.Graph.from_edges(np.arange(9999), np.arange(1, 10_000))]
)
def test_an_edge_takes_at_most_eight_bytes(folder, g):
    cs.shard(g, folder, shards=16)
    assert sum(map(len, contents(folder).values())) <= 8 * g.n_edges


def test_a_pass_reads_each_shard_in_order_and_one_window_of_each(folder, monkeypatch):
    edges, read, real = cs.shard(random_graph(99, 999), folder, shards=4)._edges, [], Column.read_into
    monkeypatch.setattr(Column, "read_into", lambda self, out: read.append(self) or real(self, out))
    list(edges.arcs_into(*edges.intervals[1:3], "both", 9999))
    stretches = [(column.first, column.last) for column in read if column.path.suffix == ".targets"]
    assert stretches == [tuple(edges.starts[1, [0, -1]]), *map(tuple, edges.windows[:, 1:3])]


def test_the_next_block_loads_while_this_one_is_in_use():
    loaded = threading.Event()

    def blocks():
        yield 1
        loaded.set()
        yield 2

    assert [(block, loaded.wait(10)) for block in prefetched(blocks())] == [(1, True), (2, True)]


@pytest.mark.parametrize("data", [skewed_graph(weighted=True), ratings("repeats")], ids=["graph", "ratings"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path, good: path.unlink(), "missing|has no"),
        (lambda path, good: path.write_bytes(good[:-4]), "cut off|damaged"),
        (lambda path, good: path.write_bytes(good + b"1"), "altered|damaged"),
        (
            lambda path, good: path.write_bytes(good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]),
            r"shard \d was altered|damaged",
        ),
    ],
)
def test_each_damaged_file_is_named(folder, data, damage, message):
    cs.shard(data, folder, shards=3)
    for name, good in contents(folder).items():
        damage(folder / name, good)
        with pytest.raises(ValueError, match=message) as caught:
            cs.open_shards(folder)
        assert name in str(caught.value)
        (folder / name).write_bytes(good)


def test_damage_after_opening_is_noticed(folder):
    shards = cs.shard(skewed_graph(), folder)
    (path,) = folder.glob("*.targets")
    path.write_bytes(path.read_bytes()[::-1])
    for call in (cs.pagerank, cs.closeness):
        with pytest.raises(ValueError, match="shard 0 was altered"):
            call(shards)
    cs.shard(EARLIER, folder)
    with pytest.raises(ValueError, match="written again"):
        cs.triangles(shards)


@pytest.mark.parametrize(
    ("data", "name"), [(skewed_graph(), "targets"), (skewed_graph(), "sources"), (ratings("plain"), "given.columns")]
)
def test_a_foreign_writers_wild_numbers_never_reach_a_kernel(folder, data, name):
    cs.shard(data, folder)
    manifest, (path,) = json.loads((folder / "shards.json").read_text()), folder.glob(f"*.{name}")
    path.write_bytes(path.read_bytes()[:-2] + b"\xff\x7f")
    manifest["files"][name]["crc32"] = [zlib.crc32(path.read_bytes())]
    (folder / "shards.json").write_text(json.dumps(with_checksum(manifest)))
    with pytest.raises(ValueError, match="damaged"):
        cs.open_shards(folder)


def test_a_newer_format_is_named_and_kept(folder):
    cs.shard(EARLIER, folder)
    (folder / "shards.json").write_text('{"coresift_shard_format": 2}')
    before = contents(folder)
    for call in (cs.open_shards, lambda folder: cs.shard(EARLIER, folder)):
        with pytest.raises(ValueError, match="has format version 2"):
            call(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("name", ["notes.txt", "shards.json", ".hidden", "0123456789abcdef.targets"])
def test_a_folder_of_someone_else_is_never_overwritten(folder, name):
    folder.mkdir()
    (folder / name).write_text("{}")
    with pytest.raises(ValueError, match="left as it is"):
        cs.shard(EARLIER, folder)
    with pytest.raises(ValueError, match="is a file"):
        cs.shard(EARLIER, folder / name)
    assert [path.name for path in folder.parent.rglob("*")] == ["shards", name]


def test_earlier_shards_are_replaced_and_other_files_stay(folder):
    cs.shard(skewed_graph(weighted=True), folder)
    (folder / "notes.txt").write_text("mine")
    assert edge_set(cs.shard(EARLIER, folder).load()) == edge_set(EARLIER)
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".npz", ".sources", ".targets", ".txt"]


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("function", ["fsync", "replace"])
def test_a_full_disk_at_any_point_harms_nothing(folder, monkeypatch, earlier, function):
    if earlier:
        cs.shard(EARLIER, folder)
    before, real = (
        {path: path.is_file() and path.read_bytes() for path in folder.parent.rglob("*")},
        getattr(os, function),
    )
    for allowed in range(99):
        calls = iter(range(allowed))

        def failing(*arguments, calls=calls):
            if next(calls, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments)

        monkeypatch.setattr(draft.os, function, failing)
        try:
            assert cs.shard(skewed_graph(), folder).n_edges == 2003
            break
        except OSError as error:
            assert error.filename == str(folder)  # noqa: PT017
            assert {path: path.is_file() and path.read_bytes() for path in folder.parent.rglob("*")} == before
    assert 0 < allowed < 98


KILLED = """
import os, sys, coresift as cs
real = os.replace
os.replace = lambda old, new: os.kill(os.getpid(), 9) if str(new).endswith(sys.argv[2]) else real(old, new)
cs.shard(cs.Graph.from_edges([7], [8]), sys.argv[1])
"""


@pytest.mark.parametrize("earlier", [False, True])
def test_a_kill_harms_nothing_and_the_next_run_clears_up(folder, earlier):
    if earlier:
        cs.shard(EARLIER, folder)
    last_step = str(folder / "shards.json") if earlier else "shards.json"
    assert subprocess.run([sys.executable, "-c", KILLED, folder, last_step]).returncode == -9
    if earlier:
        assert edge_set(cs.open_shards(folder).load()) == edge_set(EARLIER)
    else:
        assert not folder.exists()
    cs.shard(EARLIER, folder)
    assert len(list(folder.parent.rglob("*"))) == 5


KILLED_LATER = """
import os, pathlib, sys, coresift as cs
real = pathlib.Path.unlink
pathlib.Path.unlink = lambda path, **more: os.kill(os.getpid(), 9) if path.suffix == ".targets" else real(path, **more)
cs.shard(cs.Graph.from_edges([7], [8]), sys.argv[1])
"""


def test_earlier_files_that_a_kill_spared_go_in_the_next_run(folder):
    cs.shard(EARLIER, folder)
    assert subprocess.run([sys.executable, "-c", KILLED_LATER, folder]).returncode == -9
    assert cs.open_shards(folder).labels.tolist() == [7, 8]
    cs.shard(EARLIER, folder)
    assert len(list(folder.parent.rglob("*"))) == 5


@pytest.mark.skipif(sys.platform == "win32", reason="needs locks on folders")
def test_writers_of_one_folder_take_turns_and_each_gets_its_own(tmp_path):
    graphs = [cs.Graph.from_edges(range(m), range(1, m + 1)) for m in (3, 4, 5)]
    with ThreadPoolExecutor(3) as pool:
        for folder in [tmp_path / name for name in "aabbccdd"]:
            assert [shards.n_edges for shards in pool.map(cs.shard, graphs, [folder] * 3)] == [3, 4, 5]
            assert len(list(folder.iterdir())) == 4
    assert len(list(tmp_path.iterdir())) == 4


def test_calls_that_need_everything_load_it_or_say_how_much(tmp_path):
    g, r = cs.shard(skewed_graph(), tmp_path / "g"), cs.shard(ratings("repeats"), tmp_path / "r")
    model = cs.ExplicitALS().fit(r)
    calls = [lambda: cs.harmonic(g), lambda: cs.DynamicCloseness(g), lambda: cs.split(r), lambda: cs.evaluate(model, r)]
    for call in [*calls, lambda: model.recommend("u1", r)]:
        call()
        with cs.config(memory_limit="10kB"), pytest.raises(cs.MemoryLimitError, match=r"loading .* needs [\d.]+ kB"):
            call()
    for call, wrong in [(cs.pagerank, r), (cs.item_similarity, g)]:
        with pytest.raises(TypeError, match="shards"):
            call(wrong)


def test_a_model_from_shards_saves_resumes_and_outlives_them(folder, tmp_path):
    r = ratings("repeats")
    shards, expected = cs.shard(r, folder), cs.ImplicitALS(4, iterations=2).fit(r)
    cs.ImplicitALS(4, iterations=1).fit(r, checkpoint=tmp_path / "state")
    model = cs.ImplicitALS(4, iterations=2).fit(shards, checkpoint=tmp_path / "state")
    cs.shard(EARLIER, folder)
    model.save(tmp_path / "model.npz")
    for own in (model, cs.load_model(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(own.recommend(r.user_ids), expected.recommend(r.user_ids))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda folder: cs.shard(EARLIER, folder, "table"), ValueError, "kind must be one of"),
        (lambda folder: cs.shard(EARLIER, folder, shards=10**6), ValueError, "at most 4,096"),
        (lambda folder: cs.shard(EARLIER, folder, directed=True), TypeError, "directed applies only to a file"),
        (lambda folder: cs.shard(EARLIER, folder / "a" / "b"), FileNotFoundError, "above it"),
        (lambda folder: cs.shard("a.csv", folder, user=0), TypeError, "pass kind='ratings'"),
        (lambda folder: cs.shard("a.csv", folder, direct=True), TypeError, "no option 'direct'"),
        (lambda folder: cs.shard(folder.parent, folder), ValueError, "holds no data files"),
        (lambda folder: cs.shard(EARLIER, 7), TypeError, "folder must be a path"),
        (lambda folder: cs.shard(folder.parent / "absent.csv", folder), FileNotFoundError, "absent.csv"),
        (cs.open_shards, FileNotFoundError, "no such folder"),
        (lambda folder: cs.open_shards(folder.parent), ValueError, "no folder of shards"),
    ],
)
def test_bad_input_leaves_nothing(folder, call, error, message):
    with pytest.raises(error, match=message):
        call(folder)
    assert not list(folder.parent.iterdir())


@pytest.mark.parametrize("kind", ["graph", "ratings"])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_reading_sorting_and_checking_each_move_a_bar(tmp_path, folder, monkeypatch, name, kind):
    table, bars = pd.DataFrame({"user": [1, 1, 2], "item": [4, 3, 3]}), []
    (table.to_parquet if name.endswith("parquet") else table.to_csv)(tmp_path / name, index=False)

    def bar(total, wanted):
        bars.append((total, steps := []))
        return contextlib.nullcontext(steps.append)

    for module in ("io.shards", "data.shards.folder"):
        monkeypatch.setattr(f"coresift.{module}.progress_bar", bar)
    cs.shard(tmp_path / name, folder, kind)
    assert [total / 2 < sum(steps) <= total for total, steps in bars] == [True] * 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_recommending_by_similarity_keeps_no_page_of_the_shards(folder):
    model = cs.item_similarity(cs.shard(r := ratings("plain"), folder))
    for _ in range(2):
        np.testing.assert_equal(model.recommend(r.user_ids), cs.item_similarity(r).recommend(r.user_ids))
    assert str(folder) not in Path("/proc/self/smaps").read_text()
