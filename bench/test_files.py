"""Reading: the public graph files, and large CSV files against Arrow's parser alone."""

import statistics
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest

import coresift as cs
from bench.graphs import simple
from bench.processes import apart, measured
from bench.size import sized

SIZES = {
    "web-NotreDame.txt.gz": (325_729, 1_090_108),
    "email-Enron.txt.gz": (36_692, 183_831),
    "astro-ph.graph": (16_706, 121_251),
    "facebook_combined.txt": (4_039, 88_234),
    "wiki-Vote.txt": (7_115, 100_762),
    "power.graph": (4_941, 6_594),
    "NY.gr.xz": (264_346, 365_050),
    "rome99.gr": (3_353, 4_831),
    "netscience.mtx": (1_589, 2_742),
    "CollegeMsg.txt.gz": (1_899, 13_838),
}


@pytest.mark.parametrize("file", SIZES)
def test_read(request, benchmark, figure, file):
    if not request.config.option.data:
        pytest.skip("needs --data")
    g = benchmark.pedantic(cs.read_graph, (request.config.option.data / "graphs" / file,), rounds=3)
    n, edges = simple(g.n_vertices, np.searchsorted(g.labels, g.edges()[:2]))
    assert (n, edges.shape[1]) == SIZES[file]
    figure("read_graph", file, benchmark.stats["median"], "s")


READERS = {"edges": (cs.read_graph, cs.Graph.from_edges), "ratings": (cs.read_ratings, cs.Ratings.from_arrays)}


def generated(kind, ids, n_rows):
    """Rows in no order, with a tenth as many vertices or users, and a two-hundredth as many items."""
    rng = np.random.default_rng(0)

    def column(prefix, count):
        numbers = pa.array(rng.integers(count, size=n_rows)).cast(pa.string())
        return pc.binary_join_element_wise(prefix if ids == "text" else "", numbers, "")

    if kind == "edges":
        return pa.table({"source": column("user", n_rows // 10), "target": column("user", n_rows // 10)})
    stars = rng.integers(1, 11, n_rows) / 2
    return pa.table({"user": column("user", n_rows // 10), "item": column("item", n_rows // 200), "rating": stars})


def added_memory(kind, path, threads):
    read = READERS[kind][0]
    (small := path.with_name("small.csv")).write_bytes(b"".join(path.open("rb").readlines(1000)))
    with cs.config(threads=threads):
        read(small)  # loads the modules and the kernels
        return measured(lambda: read(path))[2]


@pytest.mark.parametrize("quoting", ["plain", "quoted"])
@pytest.mark.parametrize("ids", ["integer", "text"])
@pytest.mark.parametrize("kind", READERS)
def test_large_csv(figure, tmp_path, threads, kind, ids, quoting):
    n_rows, (read, from_columns) = sized(10_000_000), READERS[kind]
    options = pyarrow.csv.WriteOptions(quoting_style="all_valid" if quoting == "quoted" else "none")
    pyarrow.csv.write_csv(generated(kind, ids, n_rows), path := tmp_path / "rows.csv", options)
    pa.set_cpu_count(threads)
    sides = {"ours": lambda: read(path), "arrow": lambda: from_columns(*pyarrow.csv.read_csv(path).columns)}
    seconds, results = {side: [] for side in sides}, {}
    for _ in range(5):
        for side, call in sides.items():
            start = time.perf_counter()
            results[side] = call()
            seconds[side].append(time.perf_counter() - start)
    columns = [result.edges() if kind == "edges" else result.to_arrays() for result in results.values()]
    assert all(map(np.array_equal, *columns))
    work, (ours, arrow) = f"CSV of {n_rows:,} {kind}, {ids} ids, {quoting}", map(statistics.median, seconds.values())
    figure(work, "reading", ours, "s")
    figure(work, "of the time of pyarrow.csv and the constructor", ours / arrow, "×")
    figure(work, "peak over the text", apart(added_memory, kind, path, threads) / path.stat().st_size, "×")
    path.unlink()
