"""A store whose writer is killed or interrupted, or whose disk is full, keeps each write whole or not at all."""

import itertools
import subprocess
import sys

import pytest

import coresift as cs
from coresift.data.store import writer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks, and limits the disk")


@pytest.mark.parametrize(("fault", "count"), [("kill", 25), ("disk", 8), ("file-size", 8)])
def test_returned_writes_survive(tmp_path, fault, count):
    from bench import store_faults

    if fault == "disk" and not store_faults.can_make_a_disk(tmp_path):
        pytest.skip("this system lets no user mount a small disk")
    found = store_faults.run(fault, tmp_path, count)
    assert (found["faults"], found["wrong"], found["runs left"]) == (count, 0, 1)
    assert found["writes"] > count


NEVER_CLOSED = """
import atexit, sys
atexit.register(lambda: store.insert(-1, -2))
import coresift as cs
store = cs.GraphStore(sys.argv[1], buffer_size=64)
store.insert(range(20_000), 0, note="which takes a merge through Arrow")
"""


def test_a_program_can_write_at_exit_and_end_in_a_merge(tmp_path):
    ended = subprocess.run([sys.executable, "-c", NEVER_CLOSED, tmp_path], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    with cs.GraphStore(tmp_path, read_only=True) as store:
        assert store.n_edges == 20_001


def interrupt_at(count):
    """Return a trace function that presses Ctrl-C at so many lines into the writer's code."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and frame.f_code.co_name != "ready" and next(lines) == count:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename == writer.__file__ else None

    return trace


def test_a_writer_goes_on_after_ctrl_c_at_any_line(tmp_path):
    """The write flushes the buffer, adds a vertex and brings one back."""
    outer = sys.gettrace()
    for count in itertools.count():
        with cs.GraphStore(tmp_path / str(count), buffer_size=64) as store:
            store.insert([1, 2], [2, 3])
            store.remove_vertices(3)
            sys.settrace(interrupt_at(count))
            try:
                store.insert([3, 4], [4, 1])
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(outer)
            store.insert(1, 5)
            with cs.GraphStore(store.folder, read_only=True) as reader:
                for each in (store, reader):
                    found = each.edges()["source"].to_pylist(), each.labels.tolist()
                    assert found in [([1, 1], [1, 2, 5]), ([1, 1, 3, 4], [1, 2, 3, 4, 5])], count
    assert count > 30
