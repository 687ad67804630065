"""Measured scaling and growth, and a model of more workers than were measured."""

import math
import re

from bench.jobs import JOBS, SCALED, on_workers
from bench.report.run import NOT_MEASURED, shown, table, text
from coresift.dispatch.costs import CORES_IN_A_GPU
from coresift.dispatch.remote import BYTES_PER_SECOND

FEW, MANY = 8, 512
LARGER = 100  # times a job's full size is the input for GPUs: less would take one a fraction of a second
LINK_BYTES_PER_SECOND = 50e9  # into each GPU: a sixth of NVLink's rate, since the columns of a shuffle cross PCIe too
SLACK = 2  # on a stated growth, for the caches that a tenth of the input fits
NOISE_BYTES = 2**24  # a smaller peak counts as this


def places(run):
    """Return each device and number of workers that was timed."""
    found = (re.fullmatch(r"(\w+), (\d+) worker\(s\): time", name) for _, name in run.figures)
    return sorted({(match[1], int(match[2])) for match in found if match})


def where(device, workers):
    return f"{device}, {workers} worker(s)"


def speedups(run, job, device):
    """Return strong speed-ups and weak efficiencies against one worker, by the number of workers."""
    work, one = on_workers(job), where(device, 1)
    counts = [
        workers
        for own, workers in places(run)
        if (work, f"{where(own, workers)}: time") in run.figures and own == device
    ]
    if 1 not in counts:
        return {}, {}
    strong = {workers: run(work, f"{one}: time") / run(work, f"{where(device, workers)}: time") for workers in counts}
    if (work, f"{one}, a share: time") not in run.figures:
        return strong, {}
    return strong, {
        1: 1,
        counts[-1]: run(work, f"{one}, a share: time") / run(work, f"{where(device, counts[-1])}: time"),
    }


def _measured_jobs(run, jobs):
    return [job for job in jobs if on_workers(job) in run.works("scaling")]


def times(run):
    every = places(run)
    devices = sorted({device for device, workers in every if workers > 1} - {"auto"})
    rows = []
    for job in _measured_jobs(run, JOBS):
        row = [job, shown(lambda job=job: run(on_workers(job), "size"))]
        row += [
            shown(lambda job=job, place=place: run(on_workers(job), f"{where(*place)}: time"), "s") for place in every
        ]
        for device in devices:
            row += [
                text(own[max(own)], unit) if own else ""
                for own, unit in zip(speedups(run, job, device), "×%", strict=True)
            ]
        rows.append(row + [NOT_MEASURED] * all(device == "cpu" for device, _ in every))
    titles = ["job", "size", *(where(*place) for place in every)]
    titles += [f"{kind}, {device}" for device in devices for kind in ("strong", "weak")]
    titles += ["GPUs"] * all(device == "cpu" for device, _ in every)
    return table(titles, rows, range(1, len(titles)))


def growth(run):
    rows = []
    for job in filter(JOBS.__contains__, run.works("growth")):
        seconds = run(job, "cpu, local: time") / run(job, "cpu, local: time of a tenth")
        peak, less = (run(job, f"cpu, local: {name}") for name in ("peak", "peak of a tenth"))
        memory, stated = max(peak, NOISE_BYTES) / max(less, NOISE_BYTES), 10 ** JOBS[job].exponent
        cache = JOBS[job].cache
        verdict = f"with a cache of up to {text(cache, 'bytes')}" * bool(cache)
        if seconds > SLACK * stated or peak > SLACK * 10 * max(less, NOISE_BYTES) + cache:
            verdict = "**more than stated**"
        rows.append([job, text(stated, "×"), text(seconds, "×"), text(peak, "bytes"), text(memory, "×"), verdict])
    return table(["job", "stated time", "time", "peak memory", "its growth", ""], rows, range(1, 5))


def terms(run, job, workers):
    """Return the modelled seconds of each cost, on so many GPUs and `LARGER` times the job's full size."""
    work = on_workers(job)
    size, share = run(work, "size"), run(work, "size of a share")
    wanted = LARGER * JOBS[job].n

    def measured(name, count=2, part=""):
        return run(work, f"{where('cpu', count)}{part}: {name}")

    def extended(cost):
        """A cost goes on growing as it did from the smaller input to the larger."""
        small, large = cost(", a share"), cost("")
        return large + max(large - small, 0) * (wanted - size) / (size - share)

    def on_one(part, in_kernels):
        found = run(work, f"cpu: share in kernels{part}")
        return measured("workers' processor time", 1, part) * (found if in_kernels else 1 - found)

    def client(part):
        moved = measured("client's traffic", part=part) - measured("checkpoints' traffic", part=part)
        return measured("caller's processor time", part=part) + moved / BYTES_PER_SECOND

    def idle(part):
        """While one of two workers computes alone, a core is idle. So is one while the caller does."""
        busy = sum(measured(f"{whose} processor time", part=part) for whose in ("workers'", "client's", "caller's"))
        return max(2 * measured("time", part=part) - busy, 0)

    kernels = on_one("", True) * (wanted / size) ** JOBS[job].exponent_on_workers / CORES_IN_A_GPU
    host = extended(lambda part: on_one(part, False))
    in_kernels = run(work, "cpu: share in kernels")
    alone = min(extended(idle) * (1 - in_kernels + in_kernels / CORES_IN_A_GPU), kernels + host)
    traffic = extended(lambda part: measured("workers' traffic", part=part))
    return {
        "kernels": kernels * (1 - alone / (kernels + host)) / workers,
        "the workers' hosts": host * (1 - alone / (kernels + host)) / workers,
        "one worker alone": alone,
        "the client": extended(client),
        "rounds": measured("rounds") * run("an empty round", "2 workers") * math.log2(workers),
        "the links": traffic * (workers - 1) / workers / LINK_BYTES_PER_SECOND,
    }


def modelled(run, job, workers):
    """Return the speed-up of so many GPUs on one, and the largest cost that they do not share."""
    costs = terms(run, job, workers)
    return sum(terms(run, job, 1).values()) / sum(costs.values()), max(list(costs)[2:], key=costs.get)


COSTS = {
    "tasks": "",
    "rounds": "",
    "workers' processor time": "s",
    "client's processor time": "s",
    "workers' traffic": "bytes",
    "client's traffic": "bytes",
}


def overheads(run):
    rows = [
        [
            job,
            *(
                shown(lambda job=job, name=name: run(on_workers(job), f"{where('cpu', 2)}: {name}"), unit)
                for name, unit in COSTS.items()
            ),
        ]
        for job in _measured_jobs(run, JOBS)
    ]
    return "On two CPU workers:\n\n" + table(["job", *COSTS], rows, range(1, len(COSTS) + 1))


def clients_share(run):
    names = [f"{size}: client's {kind}" for kind in ("traffic", "peak") for size in ("once", "ten times")]
    works = [work for work in run.works("scaling") if work.startswith("the client's share")]
    rows = [[work.partition(", ")[2], *(text(run(work, name), "bytes") for name in names)] for work in works]
    titles = ["job", "client's traffic", "at ten times the rows", "client's added memory", "at ten times the rows"]
    return "With a result of the same size:\n\n" + table(titles, rows, range(1, 5))


def model(run):
    rows = []
    for job in SCALED:
        try:
            one, found = terms(run, job, 1), [modelled(run, job, workers) for workers in (FEW, MANY)]
        except KeyError:
            continue
        seconds = sum(one.values())
        cells = (cell for gain, cause in found for cell in (text(gain, "×"), cause))
        rows.append([job, text(seconds, "s"), text(one["kernels"] / seconds, "%"), *cells])
    titles = [title for workers in (FEW, MANY) for title in (f"on {workers} GPUs", "largest serial cost")]
    return table(["job", "on one GPU", "of it in kernels", *titles], rows, [1, 2, 3, 5])
