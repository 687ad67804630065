"""A store's folder: who may open it, what damage does, what is left in it, and its format."""

import errno
import json
import os
import shutil
import sqlite3
import struct
import subprocess
import sys
import threading
import time
import zlib

import numpy as np
import pyarrow as pa
import pytest

import coresift as cs
from coresift.data.shards.draft import ColumnWriter
from coresift.data.store import runs, tree, writer

PARTS = [f"{side}.{part}" for side in runs.SIDES for part in runs.DTYPES] + ["properties"]


@pytest.fixture
def folder(tmp_path):
    """One run with every kind of file, and one batch in the log."""
    with cs.GraphStore(tmp_path / "store") as store:
        store.insert([10, 10, 50], [20, 50, 10], [None, "a", None], note=["x", "y", "z"])
        store.compact()
        store.delete(50, 10)
    return store.folder


def flip(path, position=-1):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    with path.open("r+b") as file:
        file.write(content)


def tokens(folder):
    return {path.name.partition(".")[0] for path in folder.iterdir()} - {"store"}


def execute(folder, statement, *values):
    connection = sqlite3.connect(folder / "store.sqlite")
    with connection:
        rows = connection.execute(statement, values).fetchall()
    connection.close()
    return rows


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("damage", [flip, lambda path: path.write_bytes(b""), os.unlink], ids=["bit", "cut", "gone"])
def test_a_damaged_run_is_named_by_file(folder, part, damage):
    (path,) = folder.glob(f"*.{part}")
    damage(path)
    left = sorted(folder.glob("*.*.*"))
    for read_only in (True, False, False):  # a writer that fails gives its lock back
        with pytest.raises(cs.InputError) as caught:
            cs.GraphStore(folder, read_only=read_only)
        assert caught.value.file == path
    assert sorted(folder.glob("*.*.*")) == left


def test_damage_to_a_mapped_file_is_named_by_queries_calls_and_merges(folder, monkeypatch):
    monkeypatch.setattr(runs, "MIN_MAPPED_BYTES", 1)
    (path,) = folder.glob("*.in.neighbors")
    with pytest.raises(cs.InputError, match=path.name), cs.GraphStore(folder) as store:  # noqa: PT012
        snapshot = store.snapshot()
        flip(path)
        time.sleep(2 * tree.RECHECK_SECONDS)
        for call in (lambda: store.neighbors(10), lambda: cs.pagerank(snapshot), store.compact):
            with pytest.raises(cs.InputError, match=path.name):
                call()
        store.insert(1, 2)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE log SET crc32 = 0",
        "UPDATE log SET sequence = sequence + 1",
        "UPDATE labels SET labels = zeroblob(12)",
        "DELETE FROM labels",
        "UPDATE manifest SET json = replace(json, 'note', 'nose')",
        "DELETE FROM manifest",
        "DROP TABLE log",
    ],
)
def test_a_damaged_catalog_is_refused(folder, statement):
    execute(folder, statement)
    with pytest.raises(cs.InputError, match="damaged"):
        cs.GraphStore(folder)
    assert len(tokens(folder)) == 1


@pytest.mark.parametrize("content", [None, b"", b"not a database" * 100])
def test_runs_without_their_catalog_are_left_alone(folder, content):
    (folder / "store.sqlite").unlink() if content is None else (folder / "store.sqlite").write_bytes(content)
    with pytest.raises(cs.InputError, match=r"store\.sqlite"):
        cs.GraphStore(folder)
    assert len(tokens(folder)) == 1


def test_a_newer_format_and_other_folders_are_refused(folder, tmp_path):
    execute(folder, "UPDATE manifest SET json = ?", json.dumps({"coresift_store_format": 2}))
    with pytest.raises(cs.InputError, match="format version 2"):
        cs.GraphStore(folder)
    with pytest.raises(cs.InputError, match="is a file"):
        cs.GraphStore(folder / "store.sqlite")
    with pytest.raises(cs.InputError, match="name a new folder"):
        cs.GraphStore(tmp_path)
    with pytest.raises(FileNotFoundError):
        cs.GraphStore(tmp_path / "absent", read_only=True)
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_a_second_writer_is_refused_by_name_or_waits(folder):
    code = "import sys, coresift as cs; s = cs.GraphStore(sys.argv[1]); s.insert(1, 2); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(cs.InputError, match=f"being written by process {other.pid} on"):
            cs.GraphStore(folder, timeout=0.05)
        with cs.GraphStore(folder, read_only=True) as reader:
            assert reader.edge(1, 2) == {}
            with pytest.raises(cs.InputError, match="read_only=True"):
                reader.insert(3, 4)
            threading.Timer(0.1, other.kill).start()
            with cs.GraphStore(folder, timeout=60) as store:
                store.insert(1, 3)
            assert reader.neighbors(1).tolist() == [2, 3]
    with pytest.raises(ValueError, match="closed"):
        store.neighbors(1)


def test_without_locks_the_earlier_writer_stops(folder, monkeypatch):
    monkeypatch.setattr(writer, "try_lock", lambda *_, **__: None)
    with cs.GraphStore(folder) as first, cs.GraphStore(folder) as second:
        second.insert(1, 2)
        for _ in range(2):
            with pytest.raises(cs.InputError, match="another writer"):
                first.insert(3, 4)
        assert second.n_edges == 3


def test_a_snapshot_keeps_its_files_and_the_space_comes_back_after_it(folder):
    with cs.GraphStore(folder) as store:
        snapshot = store.snapshot()
        store.remove_vertices(10)
        store.compact()
        assert (len(tokens(folder)), snapshot.load().n_edges) == (1, 2)
        del snapshot
    assert not tokens(folder)


def test_runs_stay_few_and_an_edge_takes_under_twelve_bytes(tmp_path):
    source, target = np.random.default_rng(0).integers(0, 10_000, (2, 130, 1000))
    with cs.GraphStore(tmp_path, buffer_size=2000) as store:
        for ends in zip(source, target, strict=True):
            store.insert(*ends)
        count = store.n_edges
    assert count == len(np.unique(source * 10_000 + target))
    assert len(tokens(tmp_path)) <= 9
    assert store.nbytes < 12 * count


def test_a_merge_that_finds_no_space_loses_nothing_and_is_tried_again(folder, monkeypatch):
    append = ColumnWriter.append

    def failing(self, name, values):
        if threading.current_thread() is not threading.main_thread() and name == "in.neighbors":
            raise OSError(errno.ENOSPC, "No space left on device")
        append(self, name, values)

    with cs.GraphStore(folder) as store:
        with monkeypatch.context() as patch:
            patch.setattr(ColumnWriter, "append", failing)
            with pytest.raises(OSError, match=folder.name):
                store.compact()
            assert (len(tokens(folder)), store.n_edges) == (2, 2)
        store.compact()
        assert (len(tokens(folder)), store.n_edges) == (1, 2)


def test_a_copy_of_a_closed_store_opens(folder, tmp_path):
    with cs.GraphStore(shutil.copytree(folder, tmp_path / "a ?#% copy")) as store:
        assert store.edge(10, 50, "a") == {"note": "y"}


def test_the_files_are_as_the_manual_says(folder):
    """Reads them without coresift. If this must change, so must the version."""
    manifest = json.loads(execute(folder, "SELECT json FROM manifest")[0][0])
    assert manifest.pop("crc32") == zlib.crc32(json.dumps(manifest, sort_keys=True).encode())
    assert (manifest["coresift_store_format"], manifest["types"], manifest["flushed"]) == (1, [None, "a"], 1)
    labels = struct.pack("<3i", 10, 20, 50)
    assert execute(folder, "SELECT * FROM labels") == [(0, "<i4", zlib.crc32(labels), labels)]
    batch = struct.pack("<qqIIH6x", 1, 1, 2, 0, 1)
    assert execute(folder, "SELECT * FROM log") == [(2, zlib.crc32(batch), batch)]

    (run,) = manifest["runs"]
    files = {
        name: np.fromfile(folder / f"{run['token']}.{name}", entry["dtype"]) for name, entry in run["files"].items()
    }
    assert all(run["files"][name]["crc32"] == [zlib.crc32(array)] for name, array in files.items())
    assert pa.ipc.open_stream(files.pop("properties").tobytes()).read_all().to_pydict() == {"note": ["x", "y", "z"]}
    assert {name: array.tolist() for name, array in files.items()} == {
        **{"out.words": [0b101, 2 << 32], "out.offsets": [0, 2, 3], "out.neighbors": [1, 2, 0], "out.tags": [0, 2, 0]},
        **{"in.words": [0b111, 3 << 32], "in.offsets": [0, 1, 2, 3], "in.neighbors": [2, 0, 0], "in.tags": [0, 0, 2]},
    }
