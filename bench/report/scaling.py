"""Measured scaling and growth, and a model of more workers than were measured."""

import re

from bench.jobs import JOBS, SCALED
from bench.report.run import NOT_MEASURED, shown, table, text
from coresift.dispatch.remote import CORES_IN_A_GPU

MANY = 512
LARGER = 100  # the input for GPUs: at its own size, a job would take one a fraction of a second
SLACK = 2  # on a stated growth, for the caches that a tenth of the input fits
NOISE_BYTES = 2**24  # a smaller peak counts as this


def places(run):
    """Return each device and number of workers that was timed. 0 workers is a local call."""
    found = (re.fullmatch(r"(\w+), (?:local|(\d+) worker\(s\)): time", name) for _, name in run.figures)
    return sorted({(match[1], int(match[2] or 0)) for match in found if match})


def where(device, workers):
    return f"{device}, {workers} worker(s)" if workers else f"{device}, local"


def speedups(run, job, device):
    """Return strong speed-ups and weak efficiencies against one worker, by the number of workers."""
    strong, weak = {}, {}
    counts = [workers for own, workers in places(run) if own == device and workers]
    for workers in counts if 1 in counts and (job, f"{where(device, 1)}: time") in run.figures else ():
        if (job, f"{where(device, workers)}: time") in run.figures:
            strong[workers] = run(job, f"{where(device, 1)}: time") / run(job, f"{where(device, workers)}: time")
            name = "time" if workers == counts[-1] else "time of its share"
            if job in SCALED and len(counts) > 1:
                weak[workers] = run(job, f"{where(device, 1)}: time of its share") / run(
                    job, f"{where(device, workers)}: {name}"
                )
    return strong, weak


def times(run):
    every = places(run)
    devices = sorted({device for device, workers in every if workers > 1} - {"auto"})
    rows = []
    for job in filter(JOBS.__contains__, run.works("scaling")):
        row = [job, shown(lambda job=job: run(job, "size"))]
        row += [shown(lambda job=job, place=place: run(job, f"{where(*place)}: time"), "s") for place in every]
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
    for job in filter(JOBS.__contains__, run.works("scaling")):
        seconds = run(job, "cpu, local: time") / run(job, "cpu, local: time of a tenth")
        peak, less = (run(job, f"cpu, local: {name}") for name in ("peak", "peak of a tenth"))
        memory, stated = max(peak, NOISE_BYTES) / max(less, NOISE_BYTES), 10 ** JOBS[job].exponent
        cache = JOBS[job].cache
        verdict = f"with a cache of up to {text(cache, 'bytes')}" * bool(cache)
        if seconds > SLACK * stated or peak > SLACK * 10 * max(less, NOISE_BYTES) + cache:
            verdict = "**more than stated**"
        rows.append([job, text(stated, "×"), text(seconds, "×"), text(peak, "bytes"), text(memory, "×"), verdict])
    return table(["job", "stated time", "time", "peak memory", "its growth", ""], rows, range(1, 5))


def terms(run, job, workers, speed, size):
    """Return the modelled seconds of each cost, for workers of `speed` times a core, on `size` times the input."""

    def measured(name, count):
        return run(job, f"{where('cpu', count)}: {name}")

    def grown(name):
        """Tasks and traffic go on growing as they did from one worker to two: by workers, or by their pairs."""
        steps = workers * (workers - 1) / 2 if name == "tasks" and JOBS[job].all_to_all else workers - 1
        return measured(name, 1) + max(measured(name, 2) - measured(name, 1), 0) * steps

    task, rate = (
        run("Dask", f"{where('cpu', 2)}: {name}") for name in ("scheduler time for a task", "traffic a second")
    )
    whole, serial = measured("time", 1), max(measured("serial share", 1), 0) * measured("time", 1)
    parts = JOBS[job].parts or workers
    return {
        "computing": (whole - serial) * size ** JOBS[job].exponent / speed * -(-parts // workers) / parts,
        "serial work": size * max(serial - task * measured("tasks", 1) - measured("traffic", 1) / rate, 0),
        "the scheduler": task * grown("tasks"),
        "the network": size * (measured("traffic", 1) + (grown("traffic") - measured("traffic", 1)) / workers) / rate,
    }


def modelled(run, job, speed, size=1):
    """Return the best number of workers up to `MANY`, its speed-up on one, that of `MANY`, and the bottleneck."""
    costs = {workers: terms(run, job, workers, speed, size) for workers in range(1, MANY + 1)}
    seconds = {workers: sum(own.values()) for workers, own in costs.items()}
    best, cause = min(seconds, key=seconds.get), "none"
    for workers, own in costs.items():
        computing = own.pop("computing")
        if workers > (JOBS[job].parts or MANY) or max(own.values()) > computing:
            cause = max(own, key=own.get) if max(own.values()) > computing else f"its {JOBS[job].parts} parts"
            cause += f", from {workers}"
            break
    return best, seconds[1] / seconds[best], seconds[1] / seconds[MANY], cause


def overheads(run):
    rows = [
        [
            job,
            *(
                shown(lambda job=job, name=name, count=count: run(job, f"{where('cpu', count)}: {name}"), unit)
                for name, unit, count in [
                    ("serial share", "%", 1),
                    ("time in tasks", "s", 1),
                    ("time in tasks", "s", 2),
                    ("tasks", "", 1),
                    ("tasks", "", 2),
                    ("traffic", "bytes", 1),
                    ("traffic", "bytes", 2),
                ]
            ),
        ]
        for job in SCALED
        if job in run.works("scaling")
    ]
    task, rate = (
        shown(lambda name=name: run("Dask", f"{where('cpu', 2)}: {name}"), unit)
        for name, unit in [("scheduler time for a task", "s"), ("traffic a second", "bytes")]
    )
    titles = ["job", "serial share"]
    titles += [title for name in ("time in tasks", "tasks", "traffic") for title in (f"{name}, 1 worker", "2 workers")]
    return f"Scheduler time for a task: {task}. Traffic a second: {rate}.\n\n" + table(titles, rows, range(1, 8))


def model(run):
    rows = []
    for job in SCALED:
        try:
            found = [modelled(run, job, 1), modelled(run, job, CORES_IN_A_GPU, LARGER)]
        except KeyError:
            continue
        rows.append(
            [
                job,
                *(
                    cell
                    for best, gain, many, cause in found
                    for cell in (f"{text(gain, '×')} on {best}", text(many, "×"), cause)
                ),
            ]
        )
    titles = [
        title for kind in ("cores", "GPUs") for title in (f"best on {kind}", f"on {MANY} {kind}", "first bottleneck")
    ]
    return table(["job", *titles], rows, [1, 2, 4, 5])
