"""The page of figures."""

from bench.report import scaling, targets
from bench.report.run import shown, table, text
from coresift.dispatch.costs import CORES_IN_A_GPU

FAMILIES = {
    "closeness": "Exact closeness of all vertices",
    "dynamic": "Changing graphs, leaders, lengths and the backend",
    "top": "The best vertices against all scores",
    "paths": "Betweenness and eccentricity",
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
    "host": "The host's share of a call on a GPU",
    "startup": "Whole processes",
    "files": "Reading files",
}
HEADLINES = {
    "email-Enron": "exact closeness, email-Enron (36,692 vertices)",
    "NY roads": "exact closeness, NY roads (264,346 vertices)",
    "equal sizes, letter": "25 clusters of equal size, 20,000 × 16",
    "farthest points, clustered, 100,000 × 128": "farthest points, 100,000 × 128, k = 500",
    "facility location, sqeuclidean": "facility location, 20,000 × 16, k = 500",
    "coverage, k = 1000": "coverage, 88,162 sets, k = 1,000",
    "fit, generated-20m, 64 factors": "implicit ALS, 20 million ratings, 64 factors",
    "PageRank, web-NotreDame, directed": "PageRank, web-NotreDame (1.5 million links)",
}
SCALING = """\
The workers read each job's data from 16 files. CPU workers have one thread each. Strong is the speed-up of the most
workers on one. Weak is one worker's time for its share of the work, over their time for all of it."""
SCALING_PLOT = "![Strong and weak scaling](figures/scaling.svg)"
MODEL = f"""\
**This is a model, not a measurement.** It extends the costs above to GPUs on NVLink, and to {scaling.LARGER} times the
input of the last table. Each GPU is assumed to run kernels as fast as {CORES_IN_A_GPU} cores, and to have one core for
all else. Speed-ups are on one GPU."""


def peer_of(run, work):
    peer = run.fastest_peer(work)
    return f"{text(peer['median'], 's')}, {peer['contender']}" + " (extrapolated)" * peer["extrapolated"]


def ratios(run):
    """Return the headline ratios or, if the run has none, all."""
    found = {}
    for work, contenders in run.timings.items():
        if "coresift" in contenders and not all(name.startswith("coresift") for name in contenders):
            found[work] = run.ratio(work)
    return {HEADLINES[work]: found[work] for work in HEADLINES} if HEADLINES.keys() <= found.keys() else found


def headlines(run):
    rows = [
        [title, text(run.timings[work]["coresift"]["median"], "s"), peer_of(run, work), text(run.ratio(work), "×")]
        for work, title in HEADLINES.items()
    ]
    return table(["work", "coresift", "fastest peer", "ratio"], rows, [1, 3])


def _family(run, family):
    timed, other = [], []
    for work in run.works(family):
        contenders = run.timings.get(work, {})
        for name in filter(lambda name: name.startswith("coresift"), contenders):
            raced = not all(name.startswith("coresift") for name in contenders)
            against = [peer_of(run, work), text(run.ratio(work, name), "×")] if raced else ["", ""]
            timed.append([work + name.removeprefix("coresift"), text(contenders[name]["median"], "s"), *against])
        if facts := [
            f"{name}: {text(own['value'], own['unit'])}" for (of, name), own in run.figures.items() if of == work
        ]:
            other.append([work, "; ".join(facts)])
    tables = [table(["work", "coresift", "fastest peer", "ratio"], timed, [1, 3]), table(["work", "figures"], other)]
    return "\n\n".join(own for own, rows in zip(tables, (timed, other), strict=True) if rows)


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
    opening = f"`bench/gpu_check.py` on one {run.card}, {run.facts['date']}."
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
        f"One {facts['size']} run on {data}, of {facts['seconds'] / 60:.0f} minutes, with {facts['threads']} threads. "
        f"The machine has {machine['cores']} cores ({machine['cpu']}), {text(machine['memory'], 'bytes')} and {gpus}.\n"
        f"`bench.report` writes this page from the run's JSON. [Benchmarks]({method}) has the method.\n\n"
        f"Versions: {', '.join(' '.join(pair) for pair in machine['versions'].items())}.{failed}{later}"
    )


def page(run, method):
    """`method` is the link to the page on the method."""
    sections = {
        "Targets": targets.section(run),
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
