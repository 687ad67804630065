"""Compiled code is kept on disk, but never once its sources have changed."""

import os
import shutil
import subprocess
import sys

import pytest

from coresift.kernels import jit

CALLEE = "from jit import step\n@step\ndef value():\n    return {}\n"
CALLER = """
from callee import value
from jit import kernel
@kernel
def call():
    return value()
print(call(), sum(call.stats.cache_hits.values()))
"""


def run(folder, value, **environment):
    shutil.copy(jit.__file__, folder)
    (folder / "callee.py").write_text(CALLEE.format(value))
    if not (folder / "caller.py").exists():
        (folder / "caller.py").write_text(CALLER)
    command = [sys.executable, "-B", folder / "caller.py"]
    return subprocess.check_output(command, text=True, env=os.environ | environment).split()


def test_the_cache_is_used_until_a_callee_in_another_file_changes(tmp_path):
    assert [run(tmp_path, value) for value in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.write_text("a file where the folder would be")
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert [run(tmp_path, 1, **nowhere) for _ in range(2)] == [["1", "0"]] * 2


@pytest.mark.parametrize("suffix", ["nbi", "nbc"], ids=["index", "code"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_file_is_compiled_again(tmp_path, suffix, kept):
    run(tmp_path, 1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert [run(tmp_path, 1) for _ in range(2)] == [["1", "0"], ["1", "1"]]
