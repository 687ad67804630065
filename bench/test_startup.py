"""Whole processes: importing, each command's first run with its compiling, a later run, and a large file."""

import os
import subprocess
import sys

import numpy as np
import pytest

from bench import graphs, ratings, rows

COMMAND = [sys.executable, "-m", "coresift"]
COMMANDS = {
    "closeness": "closeness roads.txt",  # deep, with twins and blocks, so that every kernel of closeness compiles
    "select": "select rows.npy -k 100",
    "diversify": "diversify rows.npy -k 100",
    "cluster": "cluster rows.npy -k 10",
    "train": "train ratings.txt -o model.npz --kind implicit",
    "pagerank": "pagerank roads.txt",
    "similar": "similar ratings.txt --to 7",
}
QUICK = ("closeness", "pagerank")


def run(command, folder=None, **environment):
    options = {"cwd": folder, "env": os.environ | environment, "check": True, "capture_output": True, "text": True}
    return subprocess.run(command, **options).stdout


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    np.savetxt(folder / "roads.txt", graphs.roads(10_000).T, fmt="%d")
    np.save(folder / "rows.npy", rows.clustered(5000, 16))
    np.savetxt(folder / "ratings.txt", np.column_stack(ratings.load("generated-100k", None).to_arrays()[:3]), fmt="%d")
    return folder


def test_import(benchmark, figure):
    assert benchmark.pedantic(run, ([sys.executable, "-c", "import coresift; print('done')"],), rounds=5) == "done\n"
    figure("import coresift", "later run", benchmark.stats["median"], "s")


@pytest.mark.parametrize(
    "subject", [pytest.param(name, marks=() if name in QUICK else pytest.mark.full) for name in COMMANDS]
)
def test_first_and_later(benchmark, figure, inputs, tmp_path, subject):
    command, outputs = [*COMMAND, *COMMANDS[subject].split(), "--device", "cpu"], []
    benchmark.pedantic(lambda: outputs.append(run(command, inputs, NUMBA_CACHE_DIR=str(tmp_path))), rounds=3)
    assert outputs[0] == outputs[1] != ""
    figure(f"coresift {subject}", "first run", benchmark.stats["data"][0], "s")
    figure(f"coresift {subject}", "later run", min(benchmark.stats["data"][1:]), "s")


@pytest.mark.full
def test_from_the_file(benchmark, figure, folder, threads, tmp_path):
    if not folder:
        pytest.skip("needs --data")
    # A child starts with its parent's peak memory, so a small process stands between.
    measured = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    measured += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    options = [
        folder / "graphs" / graphs.FILES["web-NotreDame"],
        "--undirected",
        "--measure",
        "farness",
        "-o",
        tmp_path / "all.csv",
    ]
    command = [sys.executable, "-c", measured, *COMMAND, "closeness", *options, f"--threads={threads}", "--device=cpu"]
    output = benchmark.pedantic(run, (command,), rounds=3)
    assert np.loadtxt(tmp_path / "all.csv", np.int64, delimiter=",", skiprows=1)[:, 2].sum() == 761_066_915_908
    figure("coresift closeness, all of web-NotreDame to CSV", "later run", benchmark.stats["median"], "s")
    figure("coresift closeness, all of web-NotreDame to CSV", "peak", int(output.split()[-1]) * 1024, "bytes")
