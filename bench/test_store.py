"""GraphStore: durable ingest, size on disk, queries against embedded databases, and faults.

Every store is written in batches of 10,000 and is not compacted, so a query meets the runs that merges have left.
"""

import contextlib
import functools
import itertools
import shutil
import threading
import time

import numpy as np
import pytest

import coresift as cs
from bench import databases, graphs, store_faults
from bench.size import sized

EDGES, BATCH, SQLITE_EDGES = sized(100_000_000, 3_000_000), 10_000, sized(2_000_000, 100_000)
REAL = {"email-Enron": "email-Enron.txt.gz", "web-NotreDame": "web-NotreDame.txt.gz"}
REAL["email-Eu-core-temporal"] = "email-Eu-core-temporal.txt.gz"
N_QUERIES = {"neighbours": 1000, "in-neighbours": 1000, "friends of friends": 500, "shortest path": 200}
FIRST_QUERIES = 5
ROUNDS = 5  # a query's time is its median over so many, in which the sides alternate
MAX_SECONDS = sized(3.0, 0.5)  # a side whose rounds have taken so long does no more of them


@functools.cache
def generated(count):
    """Both ends follow a power law, and come in no order. A vertex has ten edges out, on average."""
    rng, n = np.random.default_rng(0), count // 10
    names, edges = rng.permutation(n).astype(np.int32), np.empty((2, count), np.int32)
    for first in range(0, count, 10**6):
        edges[:, first : first + 10**6] = names[(n * rng.random((2, min(10**6, count - first))) ** 3).astype(int)]
    return edges


@functools.cache
def count_distinct(count):
    keys = generated(count)[0].astype(np.int64)
    keys <<= 32
    keys |= generated(count)[1]
    keys.sort()
    return int(np.count_nonzero(keys[1:] != keys[:-1])) + 1


def insert(store, edges):
    for first in range(0, edges.shape[1], BATCH):
        store.insert(*edges[:, first : first + BATCH])


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def warm_up(folder):
    with cs.GraphStore(folder, buffer_size=BATCH) as store:
        insert(store, generated(100_000))
        cs.pagerank(store.snapshot())


def our_queries(store):
    def in_neighbors(v):
        return store.neighbors(v, "in")

    return dict(zip(N_QUERIES, [store.neighbors, in_neighbors, store.two_hop, store.shortest_path], strict=True))


def peer_queries(peer):
    return dict(zip(N_QUERIES, [peer.neighbors, peer.in_neighbors, peer.two_hop, peer.shortest_path], strict=True))


def draw_arguments(edges, query):
    """Vertices are drawn uniformly from those that have an edge on the side that the query starts from."""
    rng, count = np.random.default_rng(1), sized(N_QUERIES[query], N_QUERIES[query] // 10)
    sources, targets = (rng.choice(np.flatnonzero(np.bincount(ends)), count).tolist() for ends in edges)
    if query == "shortest path":
        return [(u, v) for u, v in zip(sources, targets, strict=True) if u != v]
    return [(v,) for v in (targets if query == "in-neighbours" else sources)]


def timed_round(call, arguments):
    clock, seconds = time.perf_counter, []
    for each in arguments:
        start = clock()
        call(*each)
        seconds.append(clock() - start)
    return seconds


def percentiles(calls, arguments):
    """Return each side's median and 99th percentile over the arguments."""
    rounds = {side: [] for side in calls}
    for _, (side, call) in itertools.product(range(ROUNDS), calls.items()):
        if np.sum(rounds[side]) < MAX_SECONDS:
            rounds[side].append(timed_round(call, arguments))
    return {side: np.percentile(np.median(seconds, axis=0), [50, 99]) for side, seconds in rounds.items()}


def comparable(query, found):
    if query == "shortest path":
        return None if found is None else len(found)
    if isinstance(found, list):
        return sorted(map(tuple, found))
    return sorted(zip(*(column.tolist() for column in (found if isinstance(found, tuple) else [found])), strict=True))


def report_queries(figure, work, times):
    for i, name in enumerate(("median", "99th percentile")):
        for side, seconds in times.items():
            figure(work, f"{side}, {name}", seconds[i], "s")
        best = min(seconds[i] for side, seconds in times.items() if side != "coresift")
        figure(work, f"times the best peer, {name}", best / times["coresift"][i], "×")


def test_ingest(figure, tmp_path, threads):
    edges, work = generated(EDGES), f"{EDGES:,} generated edges"
    warm_up(tmp_path / "small")
    start = time.perf_counter()
    with cs.GraphStore(folder := tmp_path / "alone") as store:
        insert(store, edges)
    alone = EDGES / (time.perf_counter() - start)
    figure(work, "ingest", alone, "edges/s")
    figure(work, "bytes an edge", size_of(folder) / count_distinct(EDGES))
    with cs.GraphStore(folder) as store:
        assert store.n_edges == count_distinct(EDGES)
        for query, call in our_queries(store).items():
            (times,) = percentiles({"coresift": call}, draw_arguments(edges, query)).values()
            for name, seconds in zip(("median", "99th percentile"), times, strict=True):
                figure(f"{query}, {work}", f"coresift, {name}", seconds, "s")
    shutil.rmtree(folder)

    with cs.GraphStore(folder := tmp_path / "beside") as store:
        insert(store, edges[:, : EDGES // 10])
        first, stop, ranks = store.snapshot(), threading.Event(), []

        def rank():
            with cs.config(device="cpu", threads=threads):
                while not stop.is_set():
                    ranks.append(cs.pagerank(first)[:1000].copy())

        (ranker := threading.Thread(target=rank)).start()
        start = time.perf_counter()
        try:
            insert(store, edges[:, EDGES // 10 :])
            store.close()
            beside = (EDGES - EDGES // 10) / (time.perf_counter() - start)
        finally:
            stop.set()
            ranker.join()
    expected = cs.pagerank(first.load())[:1000]
    assert ranks
    assert all(np.array_equal(found, expected) for found in ranks)
    with cs.GraphStore(folder, read_only=True) as store:
        assert store.n_edges == count_distinct(EDGES)
    figure(work, "ingest beside PageRank", beside, "edges/s")
    figure(work, "share of the rate beside PageRank", beside / alone, "%")
    figure(work, "PageRank calls meanwhile", len(ranks))
    shutil.rmtree(folder)


def test_sqlite_ingest(figure, tmp_path):
    """It slows down as it grows, so this flatters it."""
    edges, start = generated(SQLITE_EDGES), time.perf_counter()
    databases.SQLite(tmp_path, edges, BATCH).close()
    work = f"{SQLITE_EDGES:,} generated edges"
    figure(work, "SQLite ingest", SQLITE_EDGES / (time.perf_counter() - start), "edges/s")
    figure(work, "SQLite bytes an edge", size_of(tmp_path) / count_distinct(SQLITE_EDGES))


@pytest.mark.parametrize("graph", sized(list(REAL), ["email-Eu-core-temporal"]))
def test_queries(figure, tmp_path, folder, threads, graph):
    if folder:
        edges = np.array(cs.read_graph(folder / "graphs" / REAL[graph], directed=True).edges()[:2])
    else:
        name = list(graphs.GENERATED)[list(REAL).index(graph)]
        graph, edges = name, graphs.load(name)[1]
    warm_up(tmp_path / "small")
    start = time.perf_counter()
    with cs.GraphStore(tmp_path / "store") as store:
        insert(store, edges)
    figure(f"a store of {graph}", "ingest", edges.shape[1] / (time.perf_counter() - start), "edges/s")
    size = size_of(tmp_path / "store")
    peers = {"SQLite": databases.SQLite(tmp_path, edges)}
    peers |= {
        "DuckDB": databases.DuckDB(tmp_path, edges, threads),
        "ladybug": databases.Ladybug(tmp_path, edges, threads),
    }
    with cs.GraphStore(tmp_path / "store") as store:
        figure(f"a store of {graph}", "bytes an edge", size / store.n_edges)
        figure(
            f"a store of {graph}", "SQLite bytes an edge", (tmp_path / "edges.sqlite").stat().st_size / store.n_edges
        )
        sides = {"coresift": our_queries(store)} | {name: peer_queries(peer) for name, peer in peers.items()}
        for query in N_QUERIES:
            arguments, calls = draw_arguments(edges, query), {side: own[query] for side, own in sides.items()}
            for side, call in calls.items():
                for each in arguments if side == "SQLite" else arguments[:20]:
                    assert comparable(query, call(*each)) == comparable(query, calls["coresift"](*each)), (side, each)
            report_queries(figure, f"{query}, {graph}", percentiles(calls, arguments))
    for peer in peers.values():
        peer.close()


@pytest.mark.full
def test_queries_among_many_edges(figure, tmp_path, threads):
    """The peers take turns, since together they would not fit in memory. A peer's query may take seconds, so there are
    fewer. A peer is left out where the median of its first queries is above another's 99th percentile.
    """
    edges, graph = generated(EDGES), f"{EDGES:,} generated edges, beside the peers"
    with cs.GraphStore(tmp_path / "store") as store:
        insert(store, edges)
    arguments = {query: draw_arguments(edges, query)[: count // 5] for query, count in N_QUERIES.items()}
    times = {query: {} for query in N_QUERIES}
    makers = {
        "SQLite": databases.SQLite,
        "DuckDB": functools.partial(databases.DuckDB, threads=threads),
        "ladybug": functools.partial(databases.Ladybug, threads=threads),
    }
    with cs.GraphStore(tmp_path / "store") as store:
        for name, make in makers.items():
            (folder := tmp_path / name).mkdir()
            with contextlib.closing(make(folder, edges)) as peer:
                for query, call in peer_queries(peer).items():
                    ours, first = our_queries(store)[query], arguments[query][:FIRST_QUERIES]
                    assert all(comparable(query, call(*each)) == comparable(query, ours(*each)) for each in first)
                    best = min((own[1] for side, own in times[query].items() if side != "coresift"), default=np.inf)
                    if np.median(timed_round(call, first)) <= best:
                        times[query] = percentiles({"coresift": ours, name: call}, arguments[query]) | times[query]
            shutil.rmtree(folder)
    for query, own in times.items():
        report_queries(figure, f"{query}, {graph}", own)


@pytest.mark.parametrize(("fault", "count"), [("kill", sized(500)), ("disk", sized(20, 4))])
def test_faults(figure, tmp_path, fault, count):
    work = "kills" if fault == "kill" else "full disk"
    if fault == "disk" and not store_faults.can_make_a_disk(tmp_path):
        fault = "file-size"
        figure(work, "simulated by a limit on file sizes", 1)
    found = store_faults.run(fault, tmp_path, count)
    figure(work, "faults", found["faults"])
    figure(work, "writes that returned", found["writes"])
    figure(work, "stores with a lost or partial write", found["wrong"])
    assert not found["wrong"]
