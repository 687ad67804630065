import io
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import coresift as cs
from coresift.cli import main
from coresift.data.drafts import replacing

KILLED = """
import os, sys, pathlib
from coresift.data.drafts import replacing
with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(b"half")
    os.kill(os.getpid(), 9)
"""


def through_a_pipe(path, write):
    os.mkfifo(path)
    with ThreadPoolExecutor(1) as reader:
        content = reader.submit(path.read_bytes)
        try:
            write()
        finally:
            if not content.done():  # so that a failure ends the reader too
                os.close(os.open(path, os.O_RDWR))
    assert stat.S_ISFIFO(path.stat().st_mode)
    return content.result()


def test_a_saved_object_goes_through_a_pipe(tmp_path):
    d = cs.DynamicCloseness(cs.Graph.from_edges([0, 1], [1, 2]))
    content = through_a_pipe(tmp_path / "pipe", lambda: d.save(tmp_path / "pipe"))
    assert cs.DynamicCloseness.load(io.BytesIO(content)).farness().total.tolist() == [3, 2, 3]


def test_a_command_s_output_goes_through_a_pipe(tmp_path, write):
    arguments = ["closeness", str(write("1 2\n2 3\n")), "--output", str(tmp_path / "pipe.parquet")]
    content = through_a_pipe(tmp_path / "pipe.parquet", lambda: main(arguments))
    assert pq.read_table(io.BytesIO(content)).num_rows == 3


def test_a_device_stays_a_device(tmp_path):
    controller, terminal = os.openpty()
    (link := tmp_path / "terminal").symlink_to(os.ttyname(terminal))
    with replacing(link) as file:
        file.write(b"ranks")
    assert os.read(controller, 5) == b"ranks"
    assert link.is_char_device()
    os.close(controller)
    os.close(terminal)


def test_the_next_save_removes_the_drafts_of_killed_ones_and_no_other(tmp_path):
    (old := tmp_path / "model").write_bytes(b"old")
    assert subprocess.run([sys.executable, "-c", KILLED, old]).returncode == -9
    (abandoned,) = tmp_path.glob(".*.partial")
    with replacing(tmp_path / "slow") as slow:
        assert not abandoned.exists()
        with replacing(tmp_path / "quick") as quick:
            quick.write(b"quick")
        slow.write(b"slow")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "model": b"old",
        "slow": b"slow",
        "quick": b"quick",
    }


@pytest.mark.parametrize("mode", [0o600, 0o666, 0o400])
def test_a_draft_has_the_old_file_s_mode_from_the_start(tmp_path, mode):
    (path := tmp_path / "model").write_bytes(b"old")
    path.chmod(mode)
    with replacing(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode
    assert stat.S_IMODE(path.stat().st_mode) == mode
