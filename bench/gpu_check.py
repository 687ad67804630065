"""Everything that needs a GPU: python bench/gpu_check.py [STAGE ...]

It runs offline from a bare checkout, and needs no install. `make gpu-kit` gathers the wheels and the data that such a
host lacks. Stages run in order of value, and each one's result is written as soon as it ends. Later runs keep the
compiled kernels, and add to the results of earlier ones.

A stage passes only if all of it ran: a skipped test, a missing tool or a timeout fails it.
"""

import argparse
import contextlib
import datetime
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
KIT = ROOT / ".gpu-kit"
FOLDERS = {"api": "", "dispatch": "dispatch", "kernels": "kernels"}
FAMILY_TESTS = {
    "bfs": ["test_bfs_contract.py", "test_bfs_epilogues.py"],
    "distance": ["test_distance_contract.py", "test_centres_contract.py", "test_gpu.py", "test_fp16.py"],
    "gain": ["test_gain_contract.py", "test_moments.py"],
    "als": ["test_als_contract.py"],
    "dense": ["test_dense_contract.py"],
    "sgd": ["test_sgd_contract.py"],
    "hierarchy": ["test_hierarchy_contract.py"],
    "fm": ["test_fm_contract.py"],
    "edges": ["test_edges_contract.py", "test_sparse_contract.py"],
}
# racecheck is some hundred times slower than the other tools, and sees only shared memory.
SHARED_MEMORY_TESTS = (
    "weights or dense or greedy_steps or filter or rounds or company or lower_row or deep_paths or best_matches"
    " or stable or steps_of_k_means or each_parameter or numerical_gradient or sums_are_exact"
)
SANITIZER_OPTIONS = {"initcheck": ["--check-api-memory-access", "no"]}  # a download may include unwritten padding
ABSENT_IN_REHEARSAL = ("dask", "distributed", "dask_cuda", "implicit", "polars", "openpyxl")
GRACE_SECONDS = 4  # between Ctrl-C and the kill, for pytest to report the failures so far
SHOWN_LINES = 40  # of a failed command's output; the log has all
PASSED = "passed"


class Step(NamedTuple):
    """Commands that run side by side, each in its own process: a fault on a card breaks its whole CUDA context."""

    seconds: int
    """At most. It allows for compiling everything anew."""
    commands: dict


def stages(data=None, rehearsal=False):
    """Return the steps of each stage, the most valuable stage first.

    A rehearsal has neither sanitizers nor Dask, so it only collects their tests.
    """
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "gpu",
        "--require-gpu",
        "-p",
        "no:cacheprovider",
        "--tb=short",
    ]
    pytest += ["--continue-on-collection-errors", "-o", "faulthandler_timeout=90"]  # a hanging test shows its stack
    collect_only = ["--collect-only"] * rehearsal
    options = [*(["--data", str(data)] if data else []), *["--tiny"] * rehearsal]

    def program(*arguments):
        return [sys.executable, "-m", "bench.gpu", *arguments, *options]

    def timings(seconds, name):
        return [Step(seconds, {name: program(name)})]

    def contract(prefix, *more):
        paths = {family: [f"tests/kernels/{name}" for name in names] for family, names in FAMILY_TESTS.items()}
        return [Step(420, {family: [*prefix, *pytest, *more, *own] for family, own in paths.items()})]

    def sanitized(tool, *more):
        sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
        prefix = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        prefix += ["--launch-timeout", "300"]  # pytest collects for a while before its first CUDA call
        return contract(
            [] if rehearsal else prefix + SANITIZER_OPTIONS.get(tool, []), "--no-pool", *collect_only, *more
        )

    workers = ["-n", str(min(os.cpu_count() or 1, 8)), "-rsfEp"]
    return {
        "first": [
            Step(100, {family: program("verdict", family) for family in FAMILY_TESTS}),
            Step(60, {"main job": program("closeness:main_job")}),
        ],
        "contract": contract([], *["-k", "not busy_stream"] * rehearsal),  # the shim's streams are never busy
        "closeness": timings(420, "closeness"),
        "repeat": [Step(420, {family: program("repeat", family) for family in FAMILY_TESTS})],
        "memcheck": sanitized("memcheck"),
        "api": [Step(420, {"api": [*pytest, *workers, "tests", "--ignore=tests/kernels", "-k", "not workers"]})],
        "racecheck": sanitized("racecheck", "-k", SHARED_MEMORY_TESTS),
        "initcheck": sanitized("initcheck"),
        "synccheck": sanitized("synccheck"),
        "selection": timings(420, "selection"),
        "recommend": timings(240, "recommend"),
        "cluster": timings(180, "cluster"),
        "edges": timings(180, "edges"),
        "dask-cuda": [Step(300, {"workers": [*pytest, *collect_only, "tests", "-k", "workers"]})],
        "nccl": timings(240, "nccl"),
        "doctor": [Step(240, {"doctor": [sys.executable, "-m", "coresift", "doctor", "--require-gpu"]})],
    }


def assemble(package):
    """Lay the three source folders out as an install would, and return a digest of them.

    Unchanged files are left alone, since Numba takes a new date for a new version.
    """
    wanted = {
        package / target / path.relative_to(ROOT / source): path.read_bytes()
        for source, target in FOLDERS.items()
        for path in sorted((ROOT / source).rglob("*"))
        if path.suffix in (".py", ".cu", ".cuh")
    }
    for path in set(package.rglob("*.py")) - set(wanted):
        path.unlink()
    for path, content in wanted.items():
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return hashlib.sha256(b"".join(wanted.values())).hexdigest()[:12]


def prepare(work, wheels, rehearsal):
    """Return the environment of the stages, and the digest of the source."""
    site, unpacked, stand_ins = work / "site", work / "wheels", work / "rehearsal"
    digest = assemble(site / "coresift")
    if not unpacked.exists() and (found := sorted(wheels.glob("*.whl"))):
        for wheel in found:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(unpacked)
    # The wheels come after the host's own packages, and their .pth files count.
    start_up = f"import site, sys\nsite.addsitedir({str(unpacked)!r})\n"
    path = [site, ROOT]
    if rehearsal:
        start_up += f"sys.modules.update(dict.fromkeys({ABSENT_IN_REHEARSAL}))\n"
        stand_ins.mkdir(exist_ok=True)
        options = f"name='Shim in a rehearsal', nccl_folder={str(stand_ins)!r}"
        (stand_ins / "cupy.py").write_text(f"import tests.shim\ntests.shim.install({options})\n")
        path.append(stand_ins)
    (site / "sitecustomize.py").write_text(start_up, encoding="utf-8")
    own = {
        "PYTHONPATH": os.pathsep.join(filter(None, [*map(str, path), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8",
        "CUPY_CACHE_DIR": str(work / "cupy"),
        "CORESIFT_CACHE_DIR": str(work / "coresift"),
    }
    return os.environ | own, digest


def stop(processes):
    """End the processes, and all that they started."""
    for number, seconds in [(signal.SIGINT, GRACE_SECONDS), (signal.SIGKILL, 60)]:
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, number)
        deadline = time.monotonic() + seconds
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))


def run_step(step, deadline, environment, scratch):
    """Return the outcome and the output of each command. After Ctrl-C or SIGTERM, the output is still in `scratch`."""
    deadline, processes, outcomes = min(deadline, time.monotonic() + step.seconds), {}, {}
    logs = {label: scratch / f"output-{number}.txt" for number, label in enumerate(step.commands)}
    try:
        for label, command in step.commands.items():
            with logs[label].open("wb") as log:
                try:
                    streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                    processes[label] = subprocess.Popen(
                        command, cwd=ROOT, env=environment, start_new_session=True, **streams
                    )
                except FileNotFoundError:
                    outcomes[label] = f"FAILED: {command[0]} is missing"
        for label, process in processes.items():
            try:
                outcomes[label] = "FAILED" if process.wait(max(deadline - time.monotonic(), 0)) else PASSED
            except subprocess.TimeoutExpired:
                outcomes[label] = "FAILED: out of time"
    finally:
        stop(list(processes.values()))
    return {label: (outcomes[label], logs[label].read_text("utf-8", "replace")) for label in step.commands}


def tagged(tag, output):
    return [json.loads(line.removeprefix(tag)) for line in output.splitlines() if line.startswith(tag)]


def run_stage(name, steps, deadline, environment, work, log):
    """Return the stage's entry in the results."""
    start, outcomes, figures = time.monotonic(), {}, []
    for step in steps:
        for label, (outcome, output) in run_step(step, deadline, environment, work).items():
            heading = f"=== {name}, {label}: {outcome}\n"
            log.write(f"{heading}{output}\n")
            log.flush()
            lines = (output.rstrip() + "\n").splitlines(keepends=True)
            shown = lines[-SHOWN_LINES:] if outcome != PASSED or tagged("figure: ", output) else lines[-1:]
            print(heading + "".join(shown), flush=True)
            outcomes[label] = outcome
            figures += tagged("figure: ", output)
    passed = set(outcomes.values()) == {PASSED}
    return {"passed": passed, "seconds": round(time.monotonic() - start), "outcomes": outcomes, "figures": figures}


def find_card(environment, work):
    """Return the card's name and versions, or None. Each stage then fails in its own words."""
    step = Step(60, {"card": [sys.executable, "-m", "bench.gpu", "verdict:trust"]})
    _, output = run_step(step, float("inf"), environment, work)["card"]
    return next(iter(tagged("card: ", output)), None)


def earlier_results(path, facts):
    """Results for other source code, or another card, say nothing about this one."""
    with contextlib.suppress(OSError, ValueError):
        results = json.loads(path.read_text(encoding="utf-8"))
        if all(results.get(name) == value for name, value in facts.items()):
            return results
    return facts | {"stages": {}}


def summary(results, wanted):
    for name in wanted:
        if not (entry := results["stages"].get(name)):
            yield f"{name:<12}{'':>7}  not run"
            continue
        failures = [f"{label} {outcome}" for label, outcome in entry["outcomes"].items() if outcome != PASSED]
        yield f"{name:<12}{entry['seconds']:>5} s  {'; '.join(failures) or PASSED}"


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stage", nargs="*", help=f"any of {', '.join(stages())}; by default all")
    parser.add_argument("--data", type=Path, help="a folder with graphs/, points/ and sets/; by default the kit's")
    parser.add_argument("--kit", type=Path, default=KIT, help="what `make gpu-kit` gathered")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "bench", help="for gpu.json and gpu.log")
    parser.add_argument("--work", type=Path, default=ROOT / "build" / "gpu-check", help="for the compiled kernels")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after so many, and keep what is done")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU shim, at tiny sizes, without Dask")
    options = parser.parse_args(arguments)
    if unknown := set(options.stage) - set(stages()):
        parser.error(f"no such stage: {', '.join(unknown)}")
    if not options.data and (options.kit / "data").is_dir() and not options.rehearse:
        options.data = options.kit / "data"
    return options


def main(arguments=None):
    options = parse(arguments)
    deadline, work = time.monotonic() + 60 * options.minutes, options.work.resolve()
    known = stages(options.data and options.data.resolve(), options.rehearse)
    wanted = [name for name in known if name in (options.stage or known)]
    environment, digest = prepare(work, options.kit / "wheels", options.rehearse)

    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / "gpu.json"
    facts = {"format": 1, "source": digest, "rehearsal": options.rehearse, "card": find_card(environment, work)}
    results = earlier_results(path, facts)
    results["date"] = datetime.date.today().isoformat()
    for name in wanted:
        results["stages"].pop(name, None)
    with (options.output / "gpu.log").open("a", encoding="utf-8") as log:
        for name in wanted:
            if time.monotonic() < deadline:
                results["stages"][name] = run_stage(name, known[name], deadline, environment, work, log)
            path.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    print(*summary(results, wanted), f"results: {path}", sep="\n")
    return int(not all(results["stages"].get(name, {}).get("passed") for name in wanted))


if __name__ == "__main__":
    # The stages have process groups of their own, so they are stopped from here. A shell may have turned Ctrl-C off.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    sys.exit(main())
