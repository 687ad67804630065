"""A sweep that is killed at any moment goes on from its last whole pass, and one that is interrupted stops at once."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import coresift as cs
from tests.api.graph.test_sweep import churn
from tests.graphs import random_graph
from tests.test_package import ROOT

PASSES = 30
RUN = """
import sys, coresift as cs
from tests.api.graph.test_sweep import churn
with cs.config(memory_limit="300kB"):
    cs.sweep(cs.open_shards(sys.argv[1]), churn, 1, 2, int(sys.argv[3]), args=[True], checkpoint=sys.argv[2])
"""


def test_a_killed_run_resumes(tmp_path):
    shards, state, scratch = cs.shard(random_graph(5000, 20_000), tmp_path / "g"), tmp_path / "state", tmp_path / "tmp"
    scratch.mkdir()
    for delay in (0.0, 0.013, 0.031):
        before = state.stat().st_mtime_ns if state.exists() else None
        command = [sys.executable, "-c", RUN, shards.folder, state, str(PASSES)]
        with subprocess.Popen(command, cwd=ROOT, env=os.environ | {"TMPDIR": str(scratch)}) as child:
            while child.poll() is None and (not state.exists() or state.stat().st_mtime_ns == before):
                time.sleep(0.001)
            time.sleep(delay)
            child.kill()
        assert child.returncode == -signal.SIGKILL
        assert not list(scratch.iterdir())

    resumed, whole = (cs.sweep(shards, churn, 1, 2, PASSES, args=[True], checkpoint=path) for path in (state, None))
    assert np.array_equal(resumed.vertex_values, whole.vertex_values)
    assert np.array_equal(resumed.edge_values, whole.edge_values)
    assert np.array_equal(resumed.graph.edges()[:2], whole.graph.edges()[:2])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g", "state", "tmp"]


def slow(v, steps):
    for step in range(steps):
        v.value = np.sin(v.value + step)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_pass_of_slow_updates(threads):
    """The pass would take many minutes."""
    g = random_graph(500_000, 500_000)
    cs.sweep(g, slow, 0.0, args=[1])
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    with cs.config(threads=threads), pytest.raises(KeyboardInterrupt):
        cs.sweep(g, slow, 0.0, args=[100_000])
