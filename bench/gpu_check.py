"""Everything that needs a GPU, in one run of under eight minutes: python bench/gpu_check.py [--data FOLDER] [STAGE ...]

It runs offline from a bare checkout, with the dependencies and those of the `test` extra importable.
A stage passes only if it ran: a skipped test, a missing tool or a timeout fails it.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTEST = ["-q", "-x", "-m", "gpu", "--require-gpu", "-p", "no:cacheprovider"]
# The memory pool would hide small overruns from the sanitizer.
UNPOOLED = "import sys, cupy, pytest; cupy.cuda.set_allocator(None); sys.exit(pytest.main(sys.argv[1:]))"


def stages(data):
    """Return each stage's seconds at most, and its command."""
    python, pytest = sys.executable, [sys.executable, "-m", "pytest", *PYTEST]
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"

    def sanitized(tool, tests):
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        return [sanitizer, *options, python, "-c", UNPOOLED, *PYTEST, "tests/kernels", "-k", tests]

    def timings(module):
        return [python, "-m", module, *(["--data", str(data.resolve())] if data else [])]

    return {
        "doctor": (25, [python, "-m", "coresift", "doctor"]),
        "contract": (80, [*pytest, "-n", "8", "tests/kernels", "tests/api", "-k", "not workers"]),
        "memcheck": (
            60,
            sanitized(
                "memcheck",
                "awkward or hubs or weights or any_number or moves or definition or rounds or company or in_place",
            ),
        ),
        "racecheck": (
            50,
            sanitized(
                "racecheck",
                "weights or dense or a_run or screened or rounds or company or lower_row or deep_paths or best_matches",
            ),
        ),
        "dask-cuda": (50, [*pytest, "tests", "-k", "workers"]),
        "closeness": (45, timings("bench.gpu_closeness")),
        "selection": (70, timings("bench.gpu_selection")),
        "recommend": (45, timings("bench.gpu_recommend")),
        "cluster": (25, timings("bench.gpu_cluster")),
        "edges": (25, timings("bench.gpu_edges")),
    }


def assemble(folder):
    """Lay the three source folders out as the package, as an install would."""
    for source, target in [("api", ""), ("dispatch", "dispatch"), ("kernels", "kernels")]:
        shutil.copytree(ROOT / source, folder / "coresift" / target, ignore=shutil.ignore_patterns("__pycache__"))


def run(command, seconds, environment):
    try:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True)
    except FileNotFoundError:
        return f"FAILED: {command[0]} is missing"
    try:
        return "FAILED" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "FAILED: out of time"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with graphs/, points/ and sets/")
    parser.add_argument("stage", nargs="*", help=f"any of {', '.join(stages(None))}; by default all")
    options, results = parser.parse_args(), {}
    known = stages(options.data)
    if unknown := set(options.stage) - set(known):
        parser.error(f"no such stage: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        assemble(Path(folder))
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        for name in options.stage or known:
            print(f"\n=== {name}", flush=True)
            start, (seconds, command) = time.monotonic(), known[name]
            result = run(command, seconds, os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1"})
            results[name] = result, time.monotonic() - start
    print()
    for name, (result, seconds) in results.items():
        print(f"{name:<12}{seconds:>5.0f} s  {result}")
    return any(result != "passed" for result, _ in results.values())


if __name__ == "__main__":
    sys.exit(main())
