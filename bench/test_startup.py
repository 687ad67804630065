"""Whole processes: importing, the first call with its compiling, a later call, and a large file."""

import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest

from bench import graphs, ratings, rows

COMMAND = [sys.executable, "-m", "coresift", "closeness", "--device", "cpu"]


def run(command, **environment):
    return subprocess.run(command, env=os.environ | environment, check=True, capture_output=True, text=True).stdout


def test_import(benchmark):
    assert benchmark.pedantic(run, ([sys.executable, "-c", "import coresift; print('done')"],), rounds=5) == "done\n"


def test_first_call(benchmark, tmp_path_factory):
    """A deep graph with twins and blocks, which compiles every CPU kernel of closeness."""
    path = tmp_path_factory.mktemp("graph") / "roads.txt"
    np.savetxt(path, graphs.roads(10_000).T, fmt="%d")

    def setup():
        return ([*COMMAND, path],), {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}

    assert benchmark.pedantic(run, setup=setup, rounds=3) == run([*COMMAND, path])


@pytest.mark.parametrize("subject", ["select", "diversify"])
@pytest.mark.parametrize("cached", [False, True], ids=["first", "later"])
def test_picking_rows(benchmark, tmp_path_factory, subject, cached):
    np.save(path := tmp_path_factory.mktemp("rows") / "rows.npy", rows.clustered(5000, 16))
    command = [sys.executable, "-m", "coresift", subject, path, "-k", "100", "--device", "cpu"]
    expected = run(command)

    def setup():
        return (command,), {} if cached else {"NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}

    assert benchmark.pedantic(run, setup=setup, rounds=3) == expected


@pytest.mark.parametrize("kind", ["implicit", "explicit"])
@pytest.mark.parametrize("cached", [False, True], ids=["first", "later"])
def test_training(benchmark, tmp_path_factory, kind, cached):
    path = tmp_path_factory.mktemp("ratings") / "ratings.txt"
    np.savetxt(path, np.column_stack(ratings.load("generated-100k", None).to_arrays()[:3]), fmt="%d")
    command = [sys.executable, "-m", "coresift", "train", path, "-o", path.with_suffix(".npz"), "--kind", kind]

    def setup():
        return ([*command, "--device", "cpu"],), {} if cached else {
            "NUMBA_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))
        }

    assert "recall" in benchmark.pedantic(run, setup=setup, rounds=1, warmup_rounds=int(cached))


def test_later_call(benchmark, tmp_path):
    nx.write_edgelist(nx.karate_club_graph(), tmp_path / "karate.txt", data=False)
    table = benchmark.pedantic(run, ([*COMMAND, tmp_path / "karate.txt"],), rounds=5, warmup_rounds=1)
    assert table.splitlines()[1].split() == ["1", "0", f"{33 / 58:.6f}"]


def test_from_the_file(request, benchmark, tmp_path):
    if not request.config.option.data:
        pytest.skip("needs --data")
    path = request.config.option.data / "graphs" / graphs.FILES["web-NotreDame"]
    # A child starts with its parent's peak memory, so a small process stands between.
    measured = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    measured += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    options = [
        path,
        "--measure",
        "farness",
        "-o",
        tmp_path / "all.csv",
        "--threads",
        str(request.config.option.threads),
    ]
    output = benchmark.pedantic(run, ([sys.executable, "-c", measured, *COMMAND, *options],), rounds=3, warmup_rounds=1)
    assert np.loadtxt(tmp_path / "all.csv", np.int64, delimiter=",", skiprows=1)[:, 2].sum() == 761_066_915_908
    benchmark.extra_info["peak_megabytes"] = round(int(output.split()[-1]) * 1024 / 1e6)
    print(benchmark.extra_info)
