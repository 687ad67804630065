"""PageRank and ALS from shards, under a limit of a quarter of their size, against the same call in memory.

The shards have just been written, so the page cache is warm, unless a row says that they were dropped from it.
"""

import hashlib
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import coresift as cs
from bench.processes import apart, measured
from bench.size import sized

EDGES, AT_ONCE = sized(100_000_000, 2_000_000), 2_000_000
# As the manual states them. For ALS, three copies of the padded factors, and the ids with their offsets.
VERTEX_BYTES = {"PageRank": 100, "implicit ALS": 3 * 4 * 64 + 100, "explicit ALS": 3 * 4 * 32 + 100}
CALLS = {
    "graph": {"PageRank": cs.pagerank},
    "ratings": {
        "implicit ALS": lambda r: cs.ImplicitALS(64, iterations=3).fit(r),
        "explicit ALS": lambda r: cs.ExplicitALS(iterations=3, ranking="rating").fit(r),
    },
}


def write(path, kind, edges):
    """Ends follow a power law, in no order. A vertex has 20 edges on average; a user has 200 ratings, all distinct."""
    rng, n = np.random.default_rng(0), edges // (10 if kind == "graph" else 200)
    names, writer = rng.permutation(n), None
    for first in range(0, edges, AT_ONCE):
        size = min(AT_ONCE, edges - first)
        if kind == "graph":
            table = pa.table(list(names[(n * rng.random((2, size)) ** 3).astype(int)]), ["source", "target"])
        else:
            users, ranks = np.divmod(np.arange(first, first + size), 200)
            steps = 1 + (rng.random(size) * (ranks / 200) ** 2 * 800).astype(int)
            items = np.cumsum(steps.reshape(-1, 200), axis=1).ravel()
            table = pa.table([names[users], items, rng.integers(1, 6, size)], ["user", "item", "rating"])
        writer = writer or pyarrow.parquet.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()


def sharded(path, folder, kind, limit):
    cs.shard(path.with_name("small.parquet"), path.with_name("small"), kind)
    with cs.config(memory_limit=limit):
        shards, seconds, peak = measured(lambda: cs.shard(path, folder, kind))
    return shards.nbytes, shards.n_shards, seconds, peak


def timed(folder, kind, name, limit, threads, cold=False):
    """Without a limit, the data is in memory first. With one, opening the shards is part of the call."""
    call = CALLS[kind][name]
    with cs.config(device="cpu", threads=threads, memory_limit="100kB" if limit else None):
        small = cs.open_shards(folder.with_name("small"))
        call(small if limit else small.load())
    data = None if limit else (cs.read_graph if kind == "graph" else cs.read_ratings)(folder.with_name("data.parquet"))
    for path in folder.iterdir() if cold else ():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    with cs.config(device="cpu", threads=threads, memory_limit=limit):
        found, seconds, peak = measured(lambda: call(data or cs.open_shards(folder)))
    found = found.item_factors if kind == "ratings" else found
    return hashlib.sha256(np.ascontiguousarray(found)).hexdigest(), seconds, peak, len(found)


@pytest.mark.parametrize("kind", CALLS)
def test_out_of_core(figure, tmp_path, threads, kind):
    folder, work = tmp_path / "shards", f"{kind}, {EDGES:,} edges"
    write(tmp_path / "data.parquet", kind, EDGES)
    write(tmp_path / "small.parquet", kind, 20_000)
    size, count, seconds, peak = apart(sharded, tmp_path / "data.parquet", folder, kind, EDGES * 3 // 2)
    for entry in [
        ("bytes an edge", size / EDGES),
        ("shards", count),
        ("time to shard", seconds, "s"),
        ("its peak", peak, "bytes"),
    ]:
        figure(work, *entry)
    figure(work, "memory limit", size // 4, "bytes")
    for name in list(CALLS[kind])[: sized(2, 1)]:
        runs = {"in memory": [None, threads], "from shards": [size // 4, threads]}
        runs |= sized({"with the page cache dropped": [size // 4, threads, True]} if kind == "graph" else {}, {})
        results = {how: apart(timed, folder, kind, name, *options) for how, options in runs.items()}
        assert len({digest for digest, *_ in results.values()}) == 1
        for how, (_, seconds, *_) in results.items():
            figure(f"{name}, {EDGES:,} edges", f"time {how}", seconds, "s")
        _, _, peak, rows = results["from shards"]
        vertex_bytes = (rows + (kind == "ratings") * EDGES // 200) * VERTEX_BYTES[name]
        figure(f"{name}, {EDGES:,} edges", "peak from shards", peak, "bytes")
        figure(f"{name}, {EDGES:,} edges", "limit plus vertex arrays", size // 4 + vertex_bytes, "bytes")
    shutil.rmtree(tmp_path)
