"""Each target of the project, and how to read its figure from a full run on the real data."""

import operator
import statistics
from collections.abc import Callable
from typing import NamedTuple

from bench.gpu_check import stages
from bench.jobs import JOBS, SCALED, on_workers
from bench.report import scaling
from bench.report.run import NOT_MEASURED, table, text

AT_LEAST, AT_MOST = "at least", "at most"


class Target(NamedTuple):
    work: str
    figure: Callable
    sense: str
    bound: float
    unit: str


def faster(work, bound, title=None, **options):
    against = options.get("among") or "the fastest peer"
    return Target(f"{title or work}: against {against}", lambda run: run.ratio(work, **options), AT_LEAST, bound, "×")


def figure(work, name, sense, bound, unit):
    return Target(f"{work}: {name}", lambda run: run(work, name), sense, bound, unit)


def quotient(title, above, below, sense, bound, unit="×"):
    return Target(title, lambda run: run(*above) / run(*below), sense, bound, unit)


def _values(run, prefix, name):
    values = [entry["value"] for (work, own), entry in run.figures.items() if work.startswith(prefix) and own == name]
    if not values:
        raise KeyError(name)
    return values


def mean_of(title, prefix, name, bound):
    return Target(f"{title}: {name}", lambda run: statistics.fmean(_values(run, prefix, name)), AT_MOST, bound, "%")


def least_of(title, prefix, name, bound, unit="×"):
    return Target(f"{title}: {name}", lambda run: min(_values(run, prefix, name)), AT_LEAST, bound, unit)


def worst_of(title, prefix, name, bound):
    return Target(f"{title}: {name}", lambda run: max(_values(run, prefix, name)), AT_MOST, bound, "×")


CLOSENESS = {"email-Enron": 60, "astro-ph": 40, "facebook_combined": 15, "web-NotreDame": 300, "NY roads": 30}
SAMPLE, SEEDS, EDGES = "sample, 1,000,000 × 128", "k = 100, worst of 5 seeds", "100,000,000 edges"
STREAMED = [f"{name}, {EDGES}" for name in ("PageRank", "implicit ALS", "explicit ALS")]
WIDE = [f"generated, 100,000 × {columns:,}" for columns in (384, 768, 1536)]
RATINGS = ("lastfm", "ml-latest-small", "generated-20m")
STARS = ("ml-latest-small", "movietweetings")
TUNED = [(f"tuning, {data}", call) for data in ("lastfm", *STARS) for call in ("tune", "coresift train")]
GRAPHS = ("email-Enron", "web-NotreDame")
STORED = ("100,000,000 generated edges", *(f"a store of {name}" for name in (*GRAPHS, "email-Eu-core-temporal")))
PRIVATE_QUERIES = ("reach", "distance to 100 targets", "similar by PageRank")
NEIGHBOURS, TENTH = "32 neighbours", "10% by neighbours"

TARGETS = [
    *(faster(name, bound, f"closeness, {name}") for name, bound in CLOSENESS.items()),
    figure("coresift closeness, all of web-NotreDame to CSV", "peak", AT_MOST, 1e9, "bytes"),
    figure("closeness on the null device, web-NotreDame", "host's time", AT_MOST, 0.04, "s"),
    figure("closeness on the null device, 1,600,000 vertices", "host's time", AT_MOST, 2, "s"),
    figure("ALS on the null device, 17 million ratings, 128 factors", "host's time", AT_MOST, 0.25, "s"),
    figure("PageRank on the null device, 30 million edges", "host's time", AT_MOST, 0.15, "s"),
    worst_of("10 million rows of CSV, worst of 8", "CSV of", "of the time of pyarrow.csv and the constructor", 1.5),
    worst_of("10 million rows of CSV, worst of 8", "CSV of", "peak over the text", 3),
    figure("import coresift", "later run", AT_MOST, 0.5, "s"),
    figure("coresift closeness", "first run", AT_MOST, 15, "s"),
    figure("coresift closeness", "later run", AT_MOST, 2, "s"),
    figure("existing edges, web-NotreDame", "searches avoided", AT_LEAST, 0.9999, "%"),
    figure("existing edges, email-Enron", "against NetworKit's top 10, by the means", AT_LEAST, 10, "×"),
    figure("random pairs, email-Enron", "against farness anew", AT_LEAST, 20, "×"),
    *(
        faster(work.format(name), 3)
        for work in ("top 10, {}", "group of 10, {}, whole")
        for name in ("email-Enron", "astro-ph")
    ),
    worst_of("top 10 against all scores, worst graph", "top 10 against all scores", "share of the time for all", 1.5),
    faster("weighted, rome99", 2),
    faster("nx.closeness_centrality, facebook_combined", 300),
    faster("facility location, sqeuclidean", 10, "facility location, letter, k = 500"),
    *(faster(f"coverage, k = {k}", 5, f"coverage, retail, k = {k}") for k in (100, 1000)),
    *(
        faster(f"coverage, k = {k}", 5, f"the same from Python sets, k = {k}", contender="coresift, from Python sets")
        for k in (100, 1000)
    ),
    quotient(
        "all gains, 128 columns: share of SGEMM",
        ("facility gains", "rate"),
        ("facility gains", "limit"),
        AT_LEAST,
        0.7,
        "%",
    ),
    figure("exact greedy, 200,000 × 64, k = 100", "peak", AT_MOST, 2e9, "bytes"),
    faster(SAMPLE, 5),
    quotient(
        f"{SAMPLE}: cost against the peer's",
        (SAMPLE, "cost, coresift"),
        (SAMPLE, "cost, kmeans_plusplus"),
        AT_MOST,
        1,
        "%",
    ),
    figure(f"retail, {SEEDS}", "coverage lost by coreset", AT_MOST, 0.005, "%"),
    figure(f"letter, {SEEDS}", "extra cost of coreset", AT_MOST, 0.01, "%"),
    figure(f"letter, {SEEDS}", "extra cost of sample", AT_MOST, 0.03, "%"),
    faster("farthest points, clustered, 100,000 × 128", 25),
    *(faster(f"farthest points, {work}", 1) for work in ("bunny", "uniform, 1,000,000 × 3", "Jaccard")),
    mean_of("max_sum, 500 points", "max_sum", "mean gap to 100 times the effort", 0.001),
    mean_of("max_min, 100 to 250 points", "max_min", "mean gap to the optimum", 0.01),
    *(
        figure(f"max_min, usa115475 in {order} order", f"{method}, against farthest points", AT_LEAST, bound, "%")
        for method, bound in [("coreset", 0.98), ("stream", 0.95)]
        for order in ("file", "random")
    ),
    *(
        target
        for kind in ("like embeddings", "clustered", "Gaussian")
        for target in (
            figure(f"{TENTH}, {kind}, 200,000 × 128", "time", AT_MOST, 7, "s"),
            figure(f"{TENTH}, {kind}, 200,000 × 128", "extra cost on 20,000 rows", AT_MOST, 0.01, "%"),
        )
    ),
    least_of(f"{NEIGHBOURS}, worst of 4 tables", NEIGHBOURS, "exact, against faiss's flat index", 1.5),
    least_of(f"{NEIGHBOURS}, worst of 3 tables", NEIGHBOURS, "approximate, against the faster of IVF and HNSW", 1),
    figure("duplicates, 120,000 × 384", "exact, against semhash", AT_LEAST, 2, "×"),
    figure("rerank, 100 × 384, k = 10", "against NumPy's MMR", AT_LEAST, 2, "×"),
    *(
        figure(f"facility location, Banking77 TF-IDF, k = {k}", "against a SciPy lazy greedy", AT_LEAST, 3, "×")
        for k in ("100", "1,000")
    ),
    figure("k-means, Banking77 TF-IDF, k = 77", "against scikit-learn", AT_LEAST, 2, "×"),
    *(
        figure(f"SelectionStream, {data} in {order} order", name, side, bound, unit)
        for datas, orders, name, side, bound, unit in [
            (("letter", "retail"), ("file", "sorted"), "value against greedy's", AT_LEAST, 0.97, "%"),
            (("letter",), ("file", "sorted"), "extra cost", AT_MOST, 0.1, "%"),
            (("letter", "retail"), ("file",), "against apricot's sieve", AT_LEAST, 10, "×"),
        ]
        for data in datas
        for order in orders
    ),
    figure("ClusterStream, birch1 in file order", "extra cost against KMeans", AT_MOST, 0.05, "%"),
    figure("ClusterStream, birch1 in file order", "peak at ten times the length, against that", AT_MOST, 1.1, "×"),
    faster("k-means, birch1", 2.5, among="scikit-learn"),
    *(faster(f"k-means, {kind}, 1,000,000 × 128", 1.5) for kind in ("clustered", "Gaussian")),
    *(faster(f"k-means, {kind}, k = 1,024", 2) for kind in (*WIDE, "Gaussian, 100,000 × 768", "MNIST", "embeddings")),
    *(faster(f"k-means, {kind}, k = 4,096", 2) for kind in (WIDE[1], "embeddings")),
    *(
        faster(f"facility location, {kind}, 8,000 × {columns}", 0.5, among="one matrix product")
        for kind, columns in [("generated", 768), ("MNIST", 784), ("embeddings", 384)]
    ),
    figure("facility location, birch1, k = 100", "against scans alone", AT_LEAST, 20, "×"),
    *(faster(f"LogDet, {kind}", 2) for kind in ("letter, 10,000 × 16", "embeddings, 10,000 × 384")),
    faster("fit, gowalla, 64 factors", 5, among="implicit"),
    *(faster(f"fit, gowalla, {size} factors", 3) for size in (256, 512)),
    faster("equal sizes, letter", 30),
    figure("equal sizes, letter", "squared error, coresift", AT_MOST, 1.005 * 652_750, ""),
    figure("equal sizes, iris", "squared error", AT_MOST, 81.37, ""),
    figure("equal sizes, s1", "squared error", AT_MOST, 1.091e13, ""),
    *(figure("equal sizes, lognormal against uniform rows", name, AT_MOST, 3, "×") for name in ("time", "memory")),
    figure("exact-fit capacities, 10,000 problems", "slowest", AT_MOST, 1, "s"),
    figure("exact-fit capacities, 10,000 problems", "packed where first-fit decreasing packs", AT_LEAST, 1, "%"),
    figure("kmedian, pmed1–10", "mean gap to the optima", AT_MOST, 0.005, "%"),
    figure("kcenter, pmed1–10", "mean gap to the optima", AT_MOST, 0.05, "%"),
    figure("capacitated kmedian, pmedcap1_1–5", "mean gap to the optima", AT_MOST, 0.02, "%"),
    figure("equal sizes, usa115475, kmeans", "extra cost of coreset", AT_MOST, 0.1, "%"),
    figure("coreset, 10,000,000 × 2, k = 1,000", "peak", AT_MOST, 4e9, "bytes"),
    *(faster(f"fit, {data}, {size} factors", bound) for size, bound in [(64, 4), (128, 2.5)] for data in RATINGS),
    *(faster(f"top 10, {data}, {size} factors", 2) for size in (64, 128) for data in RATINGS),
    *(faster(f"explicit fit, {data}", 5) for data in STARS),
    *(figure(f"explicit fit, {data}", "RMSE below Surprise's", AT_LEAST, 0.03, "%") for data in STARS),
    figure("explicit fit, 480,000 × 17,770, 99 million ratings", "peak", AT_MOST, 4e9, "bytes"),
    *(
        least_of("ImplicitALS(), worst of 5 sets", "NDCG@10, ", name, bound, "%")
        for name, bound in [("against the popular items", 1), ("against the best tuned ALS", 0.93)]
    ),
    *(figure(work, f"{call}, against the best reference", AT_LEAST, 0.97, "%") for work, call in TUNED),
    *(figure(work, f"{call}, longest time", AT_MOST, 10, "s") for work, call in TUNED),
    figure("tuned EASE, gowalla", "Recall@20", AT_LEAST, 0.18, ""),
    figure("tuned EASE, gowalla", "time", AT_MOST, 120, "s"),
    figure("tuned EASE, gowalla", "peak", AT_MOST, 8e9, "bytes"),
    *(figure(f"factorization machine, {data}", "against myfm", AT_LEAST, 5, "×") for data in STARS),
    *(figure(f"factorization machine, {data}", "RMSE above myfm's", AT_MOST, 0.002, "") for data in STARS),
    *(
        figure("explicit fit, 10,000,000 generated ratings", f"{name}, against the faster peer", AT_LEAST, 2, "×")
        for name in ("ExplicitALS", "SGD")
    ),
    *(figure(f"EASE, {data}", "against irspack", AT_LEAST, 2, "×") for data in ("lastfm", *STARS, "generated-10m")),
    *(
        least_of(f"{measure}, worst of 5 sets", f"{measure}, 100 neighbours", "against similaripy", 2)
        for measure in ("cosine", "asymmetric_cosine", "jaccard", "rp3beta")
    ),
    *(
        figure(f"{call} for one id, {data}", "against implicit", AT_LEAST, 2, "×")
        for call in ("recommend", "similar_items")
        for data in (*RATINGS[:2], "gowalla")
    ),
    *(
        faster(f"{call}, web-NotreDame, {way}", 1.5)
        for call in ("PageRank", "components")
        for way in ("directed", "undirected")
    ),
    *(faster(f"triangles, {name}, undirected", 1) for name in ("web-NotreDame", "email-Enron")),
    *(
        faster(f"{measure} similarity, {data}", 1.5)
        for measure in ("cosine", "count", "jaccard")
        for data in RATINGS[:2]
    ),
    figure("who_to_follow, 200 users, wiki-Vote, directed", "mean share of the true top 10's mass", AT_LEAST, 0.9, "%"),
    figure(f"graph, {EDGES}", "bytes an edge", AT_MOST, 8, ""),
    *(
        quotient(
            f"{work}: time from shards against memory", (work, "time from shards"), (work, "time in memory"), AT_MOST, 2
        )
        for work in STREAMED
    ),
    *(
        quotient(
            f"{work}: peak against the limit plus vertex arrays",
            (work, "peak from shards"),
            (work, "limit plus vertex arrays"),
            AT_MOST,
            1,
            "%",
        )
        for work in STREAMED
    ),
    *(
        figure(f"{call}, {name}", "speed over the faster peer", AT_LEAST, 1, "×")
        for call in ("label propagation", "core numbers", "strong components", "spanning forest")
        for name in GRAPHS
    ),
    *(figure(f"label propagation, {name}", "modularity over NetworKit's", AT_LEAST, 1, "×") for name in GRAPHS),
    figure(f"sweep, {EDGES}", "time from shards over time in memory", AT_MOST, 3, "×"),
    figure(STORED[0], "ingest", AT_LEAST, 2e6, ""),
    figure(STORED[0], "share of the rate beside PageRank", AT_LEAST, 0.5, "%"),
    *(figure(name, "bytes an edge", AT_MOST, 12, "") for name in STORED),
    *(
        least_of(f"a store's {query}, worst of 4 graphs", f"{query}, ", f"times the best peer, {rank}", 2)
        for query in ("neighbours", "in-neighbours", "friends of friends", "shortest path")
        for rank in ("median", "99th percentile")
    ),
    *(figure(fault, "stores with a lost or partial write", AT_MOST, 0, "") for fault in ("kills", "full disk")),
    figure("components in rounds, shuffled path", "rounds of stars", AT_MOST, 16, ""),
    figure("components in rounds, shuffled path", "rounds of stars_table", AT_MOST, 5, ""),
    *(
        figure(f"components in rounds, {name}", f"{method} against Hash-to-Min", AT_LEAST, bound, "×")
        for method, bound in [("stars", 10), ("stars_table", 20), ("async", 25)]
        for name in ("web-NotreDame", "NY roads", "shuffled path")
    ),
    figure(f"components under a limit, {EDGES}", "a worker's peak over the limit", AT_MOST, 1, "×"),
    figure("shortest paths on NY roads", "async against rounds", AT_LEAST, 5, "×"),
    figure("shortest paths on NY roads", "time added by a killed worker", AT_MOST, 0.4, "%"),
    *(
        figure(f"PublicPrivate, {graph}, 20 private edges", name, sense, bound, unit)
        for graph in GRAPHS
        for name, sense, bound, unit in [
            *((f"{query}: against the fastest peer", AT_LEAST, 100, "×") for query in PRIVATE_QUERIES),
            ("mean error of reach", AT_MOST, 0.05, "%"),
            ("mean share of the true top 10's mass", AT_LEAST, 0.9, "%"),
        ]
    ),
    *(
        figure(f"who_to_follow, a tenth held out, {name}", "recall@10", AT_LEAST, bound, "")
        for name, bound in [("wiki-Vote", 0.175), ("facebook_combined", 0.58), ("astro-ph", 0.88)]
    ),
    figure("closeness, all of NY with integer lengths", "time on AVX2", AT_MOST, 10, "s"),
    figure("closeness, all of NY with fractional lengths", "time on AVX2", AT_MOST, 20, "s"),
    figure("closeness, all of NY in hops", "against the search", AT_LEAST, 4, "×"),
    *(
        figure(f"farness, web-NotreDame, directed, {way}", "against no compression", AT_LEAST, 2, "×")
        for way in ("in", "out")
    ),
    figure("harmonic, web-NotreDame, undirected", "against blocks and twins alone", AT_LEAST, 2, "×"),
    *(
        figure(f"betweenness, {name}", "against the fastest peer", AT_LEAST, 10, "×")
        for name in ("email-Enron", "astro-ph")
    ),
    *(figure(f"every call, {size}", "slower than the peer", AT_MOST, 0, "") for size in ("tiny", "usual", "large")),
    figure("an empty round", "2 workers", AT_MOST, 0.002, "s"),
    figure("an empty round", "8 workers", AT_MOST, 0.03, "s"),
    figure("a worker lost late in a fit", "iterations done twice", AT_MOST, 0.1, "%"),
    *(
        quotient(
            f"{job}: 2 workers against 1",
            (on_workers(job), "cpu, 1 worker(s): time"),
            (on_workers(job), "cpu, 2 worker(s): time"),
            AT_LEAST,
            1.75,
        )
        for job in JOBS
    ),
    *(
        Target(
            f"{job}: 8 GPUs against 1, by the model",
            lambda run, job=job: scaling.modelled(run, job, scaling.FEW)[0],
            AT_LEAST,
            5 if job in ("ALS", "PageRank") else 7,
            "×",
        )
        for job in SCALED
        if job != "update stream"
    ),
]

STEP_ON_A_GPU = "a k-means step, 10,000,000 × 128, k = 1,024"
ALS_ON_A_GPU = "implicit ALS, 17,000,000 ratings, 128 factors", "an iteration"

ON_AN_H100 = [
    Target("gpu_check.py: stages that pass", lambda run: run.share_passed(stages()), AT_LEAST, 1, "%"),
    figure("closeness, web-NotreDame", "whole call", AT_MOST, 0.05, "s"),
    figure("closeness, large social", "vertices × edges a second", AT_LEAST, 3e12, ""),
    figure("all gains, 300,000 × 128", "share of cuBLAS's float32 rate", AT_LEAST, 0.7, "%"),
    figure("greedy, 1,000,000 × 128 clustered, k = 1,000", "whole call", AT_MOST, 5, "s"),
    figure("farthest points, 1,000,000 × 128 clustered, k = 1,000", "data on the card", AT_MOST, 0.1, "s"),
    quotient(
        f"{STEP_ON_A_GPU}: against flash-kmeans",
        (STEP_ON_A_GPU, "flash-kmeans"),
        (STEP_ON_A_GPU, "coresift"),
        AT_LEAST,
        1,
    ),
    figure(ALS_ON_A_GPU[0], "whole fit", AT_MOST, 0.7, "s"),
    figure(*ALS_ON_A_GPU, AT_MOST, 0.06, "s"),
    quotient(
        "the same: against implicit", ("the library implicit on this card", "an iteration"), ALS_ON_A_GPU, AT_LEAST, 3
    ),
]
"""Their figures come from the results of bench/gpu_check.py."""


def _judged(targets, run, comparable):
    for target in targets:
        try:
            value = target.figure(run) if comparable else None
        except KeyError:
            value = None
        compare = operator.ge if target.sense == AT_LEAST else operator.le
        yield target, value, value is not None and compare(value, target.bound)


def verdicts(run):
    """Yield each target with its figure and whether that meets it. The figure is None if it was not measured."""
    return _judged(TARGETS, run, run.facts["size"] == "full" and run.facts["real data"])


def section(run):
    on_a_gpu = [target._replace(work=f"on an H100: {target.work}") for target in ON_AN_H100]
    found = [*verdicts(run), *_judged(on_a_gpu, run.gpu, "H100" in run.gpu.card)]
    rows = [
        [
            own.work,
            f"{own.sense} {text(own.bound, own.unit)}",
            NOT_MEASURED if value is None else text(value, own.unit),
            "" if met or value is None else "**missed**",
        ]
        for own, value, met in found
    ]
    measured, met = sum(value is not None for _, value, _ in found), sum(met for *_, met in found)
    if not measured:
        return "The targets are for a full run on the real data."
    return f"{met} of the {measured} that were measured are met.\n\n" + table(
        ["work", "target", "figure", ""], rows, [2]
    )
