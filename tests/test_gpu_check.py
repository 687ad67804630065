"""The script for a real card is rehearsed here: on the shim, and without Dask, dask-cuda or implicit."""

import itertools
import json
import os
import re
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest

import coresift as cs
from bench import gpu_check
from bench.gpu import repeat
from bench.gpu_check import Step
from bench.null_device import null_device
from coresift.dispatch.devices import require_gpu
from tests.graphs import random_graph
from tests.shim.meter import Meter

WORK = gpu_check.ROOT / "build" / "gpu-check-rehearsal"  # it keeps the compiled kernels from one run to the next


def check(output, *arguments, **environment):
    command = [sys.executable, gpu_check.__file__, "--output", output, "--work", WORK, "--kit", output, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    return done, json.loads((output / "gpu.json").read_text(encoding="utf-8"))


def collected(output):
    """Return the tests that were listed or that passed. Those of PyTorch and implicit may have been skipped."""
    lines = (line.removeprefix("PASSED ") for line in output.splitlines())
    return {
        line for line in lines if line.startswith("tests/") and "::" in line and not re.search("torch|implicits", line)
    }


@pytest.mark.rehearsal
def test_every_stage_runs_to_its_end_and_none_misses_a_test(tmp_path):
    done, results = check(tmp_path, "--rehearse")
    assert done.returncode == 0, done.stdout
    assert list(results["stages"]) == list(gpu_check.stages())
    assert results["card"]["name"] == "Shim in a rehearsal"
    for name in ("first", "closeness", "selection", "recommend", "cluster", "edges"):
        assert results["stages"][name]["figures"]
    everything = [sys.executable, "-m", "pytest", "-q", "--collect-only", "-m", "gpu", "tests"]
    wanted = collected(subprocess.check_output(everything, text=True, cwd=gpu_check.ROOT))
    assert collected((tmp_path / "gpu.log").read_text(encoding="utf-8")) == wanted != set()


@pytest.mark.rehearsal
def test_without_a_gpu_every_stage_fails_and_earlier_results_stay(tmp_path):
    check(tmp_path, "first", CUDA_VISIBLE_DEVICES="")
    done, results = check(tmp_path, "doctor", "dask-cuda", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "no GPU is usable" in done.stdout
    assert list(results["stages"]) == ["first", "dask-cuda", "doctor"]
    assert {outcome for stage in results["stages"].values() for outcome in stage["outcomes"].values()} == {"FAILED"}


def test_the_first_stage_ends_within_three_minutes():
    name, steps = next(iter(gpu_check.stages().items()))
    assert name == "first"
    assert sum(step.seconds for step in steps) < 180


def test_one_failure_hides_no_other(tmp_path):
    python = [sys.executable, "-c"]
    commands = {
        "slow": [*python, "import time\ntry: time.sleep(600)\nexcept KeyboardInterrupt: print('so far')"],
        "missing": ["no-such-tool"],
        "wrong": [*python, "raise SystemExit('why')"],
        "right": [*python, "print('fine')"],
    }
    assert gpu_check.run_step(Step(600, commands), time.monotonic() + 5, None, tmp_path) == {
        "slow": ("FAILED: out of time", "so far\n"),
        "missing": ("FAILED: no-such-tool is missing", ""),
        "wrong": ("FAILED", "why\n"),
        "right": ("passed", "fine\n"),
    }


def test_the_kit_s_wheels_fill_in_for_what_the_host_lacks_and_compiled_kernels_stay(tmp_path):
    with zipfile.ZipFile(tmp_path / "some.whl", "w") as wheel:
        wheel.writestr("absent.py", "")
        wheel.writestr("numpy.py", "raise SystemExit('the kit hides the host')")
    environment, digest = gpu_check.prepare(tmp_path / "work", tmp_path, rehearsal=False)
    code = "import absent, numpy, coresift; print(coresift.__file__)"
    package = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()
    source = tmp_path / "work" / "site" / "coresift" / "__init__.py"
    assert package == str(source)
    written = source.stat().st_mtime_ns
    assert gpu_check.prepare(tmp_path / "work", tmp_path, rehearsal=False)[1] == digest
    assert source.stat().st_mtime_ns == written


def test_changing_bits_and_unlaunched_kernels_are_reported(shim):
    g, count = random_graph(20, 30), itertools.count()
    calls = {"steady": lambda: cs.connected_components(g), "racing": lambda: np.array(next(count))}
    found = repeat.problems("edges", calls, 2)
    assert [line for line in found if "change" in line] == ["the results of racing change from run to run"]
    assert "no call launched flow" in found
    assert "no call launched unite" not in found


def test_the_null_device_gets_what_the_shim_gets(shim):
    g = random_graph(300, 900)
    with null_device() as null:
        cs.connected_components(g, device="cuda")
    assert sys.modules["cupy"] is shim
    require_gpu(0)  # its trial kernel is not the call's
    shim.meter = Meter()
    cs.connected_components(g, device="cuda")
    assert null.meter.totals() == shim.meter.totals()
