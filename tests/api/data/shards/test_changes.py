"""Files that change under open shards, permissions, and the drafts of other writers."""

import os
import shutil
import stat
import subprocess
import sys

import numpy as np
import pytest

import coresift as cs
from coresift.data.shards import column, draft, locks
from tests.api.data.shards.test_same import ratings
from tests.graphs import skewed_graph

SMALL = cs.Graph.from_edges([1, 2], [2, 3])
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and locks")


def overwrite(path):
    state = path.stat()
    with path.open("r+b") as file:
        file.write(b"\xff" * state.st_size)
    return state


def overwrite_and_keep_the_time(path):
    state = overwrite(path)
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))


def replace(path, content):
    path.with_name("new").write_bytes(content)
    path.with_name("new").replace(path)


HARMS = {
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "overwritten": overwrite,
    "overwritten with the old time": overwrite_and_keep_the_time,
    "replaced": lambda path: replace(path, b"\xff" * path.stat().st_size),
    "removed": lambda path: path.unlink(),
}
NAMED = r"\.(targets|columns): (the shard file|shard \d+ was altered)"


def after_the_first_check(monkeypatch, shards, change):
    verify = shards._verify
    monkeypatch.setattr(shards, "_verify", lambda: (verify(), change()))


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
@pytest.mark.parametrize(
    ("data", "call"),
    [
        (skewed_graph(), cs.pagerank),
        (skewed_graph(), cs.triangles),
        (skewed_graph(), cs.closeness),
        (ratings("plain"), lambda r: cs.ImplicitALS(3, iterations=1).fit(r)),
        (ratings("plain"), cs.item_similarity),
        (ratings("plain"), lambda r: r.load()),
    ],
)
def test_a_change_during_a_call_is_named(tmp_path, monkeypatch, harm, data, call):
    shards = cs.shard(data, tmp_path, shards=3)
    files = [*tmp_path.glob("*.targets"), *tmp_path.glob("*.columns")]
    after_the_first_check(monkeypatch, shards, lambda: list(map(harm, files)))
    with pytest.raises(ValueError, match=NAMED):
        call(shards)


@pytest.mark.parametrize("harm", HARMS.values(), ids=HARMS)
def test_what_was_read_does_not_change_with_the_file(tmp_path, harm):
    stored = cs.shard(skewed_graph(), tmp_path)._columns["targets"]
    values, expected = np.asarray(stored), np.fromfile(stored.path, "<u4")
    harm(stored.path)
    np.testing.assert_array_equal(values, expected)


def test_a_change_between_the_check_and_the_read_is_named(tmp_path, monkeypatch):
    stored, opened = cs.shard(skewed_graph(), tmp_path)._columns["targets"], column._open
    monkeypatch.setattr(column, "_open", lambda path: (overwrite(path), opened(path))[1])
    with pytest.raises(ValueError, match=NAMED):
        np.asarray(stored)


def test_an_equal_file_is_checked_once_and_gives_the_answer(tmp_path, monkeypatch):
    shards, checked, real = cs.shard(g := skewed_graph(), tmp_path, shards=3), [], column.checksums
    (path,) = tmp_path.glob("*.targets")
    monkeypatch.setattr(column, "checksums", lambda path, bounds: checked.append(path) or real(path, bounds))
    after_the_first_check(monkeypatch, shards, lambda: replace(path, path.read_bytes()))
    with cs.config(memory_limit="10kB"):
        found = cs.pagerank(shards, tol=0.1)
    np.testing.assert_array_equal(found, cs.pagerank(g, tol=0.1))
    assert checked == [path]


@pytest.mark.parametrize("harm", ["emptied", "overwritten"])
def test_workers_check_what_they_read(tmp_path, monkeypatch, client, harm):
    shards = cs.shard(skewed_graph(), tmp_path, shards=3)
    after_the_first_check(monkeypatch, shards, lambda: HARMS[harm](*tmp_path.glob("*.targets")))
    with pytest.raises(ValueError, match=NAMED):
        cs.pagerank(shards, parts=2, client=client)


@pytest.mark.parametrize("name", ["directed", "weighted", "labels", "n_edges"])
def test_what_kernels_rely_on_cannot_be_assigned(tmp_path, name):
    with pytest.raises(AttributeError):
        setattr(cs.shard(SMALL, tmp_path), name, True)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@posix
def test_modes_stay_and_the_draft_is_private(tmp_path, monkeypatch):
    cs.shard(SMALL, folder := tmp_path / "shards")
    modes, drafts, seal = {".json": 0o644, ".npz": 0o600, ".sources": 0o640, ".targets": 0o440}, [], draft.Draft.seal
    for path in folder.iterdir():
        path.chmod(modes[path.suffix])
    folder.chmod(0o751)
    monkeypatch.setattr(draft.Draft, "seal", lambda self, *more: drafts.append(mode(self.path)) or seal(self, *more))
    cs.shard(skewed_graph(weighted=True), folder)
    assert {path.suffix: mode(path) for path in folder.iterdir()} == modes | {".weights": 0o400}
    assert (mode(folder), drafts) == (0o751, [0o700])


WRITER = """
import socket, sys, coresift as cs
from coresift.data.shards import draft
socket.gethostname = lambda: sys.argv[2] or socket.os.uname().nodename
draft.Draft.seal = lambda *_: (print(flush=True), sys.stdin.read())
cs.shard(cs.Graph.from_edges([7], [8]), sys.argv[1])
"""


@posix
@pytest.mark.parametrize("host", ["", "container"][: 1 + (sys.platform == "linux")])
def test_a_draft_stays_while_its_writer_lives_and_no_longer(tmp_path, monkeypatch, host):
    folder, pipes = tmp_path / "shards", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, folder, host], **pipes) as writer:
        writer.stdout.readline()
        monkeypatch.setattr(locks.psutil, "pid_exists", lambda _: False)  # as from another container
        cs.shard(SMALL, folder)
        assert len(list(tmp_path.glob(".coresift-*/*.targets"))) == 1
        writer.kill()
    monkeypatch.setattr(locks.psutil, "pid_exists", lambda _: True)  # its id is in use again
    cs.shard(SMALL, folder)
    assert len(list(tmp_path.rglob("*"))) == 5


def test_drafts_without_a_lock_go_by_their_process_and_other_machines_keep_theirs(tmp_path):
    token, dead = "0" * 16, 999_999_999
    kept = [f"{locks._host()}-{os.getpid()}-{token}", f"00000000-{dead}-{token}", f"00000000-{dead}-{token}-00000000"]
    for name in [*kept, f"{locks._host()}-{dead}-{token}"]:
        (tmp_path / f".coresift-{name}.partial").mkdir()
    cs.shard(SMALL, tmp_path / "shards")
    shutil.rmtree(tmp_path / "shards")
    assert {path.name for path in tmp_path.iterdir()} == {f".coresift-{name}.partial" for name in kept}
