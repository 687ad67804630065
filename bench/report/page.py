"""The page of figures."""

from bench.report import headlines, scaling, targets
from bench.report.run import NOT_MEASURED, shown, table, text
from coresift.dispatch.costs import CORES_IN_A_GPU

MOST_COLUMNS, FEWEST_CELLS = 6, 9  # of figures that get a table of their own
FAMILIES = {
    "closeness": "Exact closeness of all vertices",
    "dynamic": "Changing graphs, leaders, lengths and the backend",
    "top": "The best vertices against all scores",
    "roads": "Closeness on roads",
    "paths": "Betweenness, eccentricity and compression",
    "select": "Selection",
    "neighbors": "Neighbours, duplicates and selection on neighbours",
    "curation": "Accuracy from a subset",
    "sparse": "Sparse rows",
    "streams": "Streams",
    "diverse": "Diversity",
    "rerank": "Reranking",
    "cluster": "Clusters",
    "recommend": "Recommendations",
    "defaults": "Default and tuned recommenders",
    "items": "Item models",
    "stars": "Models of ratings",
    "explicit": "Ten million ratings, at equal RMSE",
    "sgd": "SVD++ and CLiMF",
    "machine": "Factorization machines",
    "one_id": "One list at a time",
    "wide": "Wide rows, large k and many factors",
    "edges": "Passes over edges",
    "shards": "From shards",
    "sweep": "Vertex programs",
    "store": "The graph store",
    "mining": "Components in few rounds, and messages without barriers",
    "follow": "Whom to follow, and public-private graphs",
    "gaps": "Every call beside its fastest peer",
    "host": "The host's share of a call on a GPU",
    "startup": "Whole processes",
    "files": "Reading files",
}
SCALING = """\
The workers read each job's data from 16 files. CPU workers have one thread each. Strong is the speed-up of the most
workers on one. Weak is one worker's time for its share of the work, over their time for all of it."""
SCALING_PLOT = "![Strong and weak scaling](figures/scaling.svg)"
MODEL = f"""\
**This is a model, not a measurement.** It extends the costs above to GPUs on NVLink, and to {scaling.LARGER} times the
input of the last table. Each GPU is assumed to run kernels as fast as {CORES_IN_A_GPU} cores, and to have one core for
all else. Speed-ups are on one GPU."""


def _grid(run, works, names):
    """Return a table of works that have the same figures. The longer of the two lists goes down the page."""
    cells = [[text(run(work, name), run.figures[work, name]["unit"]) for name in names] for work in works]
    if len(works) >= len(names):
        titles, rows = ["work", *names], [[work, *own] for work, own in zip(works, cells, strict=True)]
    else:
        titles, rows = ["figure", *works], [list(row) for row in zip(names, *cells, strict=True)]
    return table(titles, rows, range(1, len(titles)))


def _gaps(run):
    """Return the survey's counts, and its calls that lead by less than 2× at some size, worst first."""
    ratios = {}
    for (work, name), figure in run.figures.items():
        if figure["family"] == "gaps" and name.startswith("against "):
            call, size = work.rsplit(", ", 1)
            ratios.setdefault(call, {})[size] = figure["value"], name.removeprefix("against ")
    if not ratios:
        return ""
    sizes = list(dict.fromkeys(size for own in ratios.values() for size in own))
    rows = [
        [call, *(f"{text(own[size][0], '×')} {own[size][1]}" if size in own else NOT_MEASURED for size in sizes)]
        for call, own in sorted(ratios.items(), key=lambda entry: min(entry[1].values()))
        if min(own.values())[0] < 2
    ]
    counts = _grid(run, [f"every call, {size}" for size in sizes], ["cases", "slower than the peer"])
    return f"{counts}\n\n{table(['call under 2×', *sizes], rows)}"


def _family(run, family):
    if family == "gaps":
        return _gaps(run)
    timed, works_by_names = [], {}
    for work in run.works(family):
        for name, own in run.timings.get(work, {}).items():
            if name.startswith("coresift"):
                race = headlines.timed_race(run, work, name) if run.has_peer(work) else None
                against = [race.peer_text(), text(race.ratio, "×")] if race else ["", ""]
                timed.append([work + name.removeprefix("coresift"), text(own["median"], "s"), *against])
        if names := tuple(name for of, name in run.figures if of == work):
            works_by_names.setdefault(names, []).append(work)
    grids, others = [], []
    for names, works in works_by_names.items():
        if 2 <= min(len(names), len(works)) <= MOST_COLUMNS and len(names) * len(works) >= FEWEST_CELLS:
            grids.append(_grid(run, works, names))
            continue
        for work in works:
            facts = (f"{name}: {text(run(work, name), run.figures[work, name]['unit'])}" for name in names)
            others.append([work, "; ".join(facts)])
    tables = [table(headlines.TITLES, timed, [1, 3])] if timed else []
    return "\n\n".join(tables + grids + ([table(["work", "figures"], others)] if others else []))


def shares(run):
    """Return each kernel's share of its limit, on each device."""
    return {
        work + device: (
            run(work, f"rate{device}"),
            run(work, f"limit{device}"),
            run.figures[work, f"rate{device}"]["unit"],
        )
        for work in run.works("limits")
        for device in ("", ", cuda")
        if (work, f"rate{device}") in run.figures
    }


def _limits(run):
    rows = [
        [work, unit, text(rate / 1e9), text(most / 1e9), shown(lambda share=rate / most: share, "%")]
        for work, (rate, most, unit) in shares(run).items()
    ]
    return table(["kernel", "bound by", "10⁹ a second", "limit", "share"], rows, [2, 3, 4])


def _on_a_gpu(run):
    if not run.stages:
        return "Not measured: `bench/gpu_check.py` has not run on a card."
    stages = [[name, "passed" if own["passed"] else "**failed**"] for name, own in run.stages.items()]
    figures = [[*key, text(own["value"], own["unit"])] for key, own in run.figures.items()]
    opening = f"`bench/gpu_check.py` on one {run.card}, {run.facts['date']}. The page on devices has the conditions."
    return "\n\n".join([opening, table(["stage", "result"], stages), table(["work", "what", "figure"], figures, [2])])


def _later(run):
    """Say which works are from later runs, by their family's title where all of a family are."""
    works = {}
    for own in run.facts.get("later", []):
        works.setdefault(f"with coresift {own['version']} on {own['cpu']}", []).extend(own["works"])
    paragraphs = []
    for where, own in works.items():
        whole = [family for family in FAMILIES if set() < set(run.works(family)) <= set(own)]
        others = [work for work in own if not any(work in run.works(family) for family in whole)]
        names = [*(FAMILIES[family] for family in whole), *others]
        paragraphs.append(f"\n\nMeasured apart, {where}: {', '.join(f'*{name}*' for name in names)}.")
    return "".join(paragraphs)


def _opening(run, method):
    facts, machine = run.facts, run.facts["machine"]
    gpus = ", ".join(machine["gpus"]) or "no GPU"
    data = "the real data" if facts["real data"] else "generated data"
    failed = f"\n\nThese benchmarks failed, and have no figures: {', '.join(facts['failed'])}." * bool(facts["failed"])
    later = _later(run)
    return (
        f"A run at the {facts['size']} size on {data}, of {facts['seconds'] / 60:.0f} minutes, "
        f"with {facts['threads']} threads. "
        f"The machine has {machine['cores']} cores ({machine['cpu']}), {text(machine['memory'], 'bytes')} and {gpus}.\n"
        f"`bench.report` writes this page from the run's JSON. [Benchmarks]({method}) has the method.\n\n"
        f"Versions: {', '.join(' '.join(pair) for pair in machine['versions'].items())}.{failed}{later}"
    )


def report(run, method):
    """Return the page with the project's targets, which the manual leaves out."""
    return f"{page(run, method)}\n## Targets\n\n{targets.section(run)}\n"


def page(run, method):
    """Return the manual's page. `method` is the link to the page on the method."""
    sections = {
        **{title: own for family, title in FAMILIES.items() if (own := _family(run, family))},
        "On a GPU": _on_a_gpu(run.gpu),
        "Kernels against their limits": _limits(run) + "\n\n![Each kernel's share of its limit](figures/limits.svg)",
        "Scaling": "\n\n".join(
            [SCALING, scaling.times(run), SCALING_PLOT, scaling.overheads(run), scaling.clients_share(run)]
        ),
        "A model of many GPUs": f"{MODEL}\n\n{scaling.model(run)}",
        "Ten times the input": scaling.growth(run),
    }
    body = "".join(f"\n## {title}\n\n{own}\n" for title, own in sections.items())
    return f"# Figures\n\n{_opening(run, method)}\n\n![Speed against the fastest peer](figures/speed.svg)\n{body}"
