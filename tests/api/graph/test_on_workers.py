"""Graphs whose edges are in a Dask frame."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed.comm import tcp

import coresift as cs
from coresift.dispatch.remote import DaskExecutor
from coresift.graph import triangles
from tests.api.data.shards.test_same import graph_results
from tests.dispatch.waiting import eventually, leftovers
from tests.graphs import skewed_graph

pytestmark = pytest.mark.filterwarnings("ignore:max_rounds=2 ended pregel")


@pytest.fixture(autouse=True)
def _all_workers(monkeypatch):
    monkeypatch.setattr(DaskExecutor, "count_workers", lambda *_, **__: 2)


def frame(directed=False, weighted=True):
    return skewed_graph(100, 900, directed, weighted).to_edge_frame()


@pytest.mark.parametrize(
    ("directed", "weighted", "n_partitions", "parts"), [(True, True, 5, 3), (False, True, 1, 2), (True, False, 3, 1)]
)
def test_results_are_those_in_memory(client, directed, weighted, n_partitions, parts):
    edges, options = frame(directed, weighted), {"weight": weighted or None, "directed": directed}
    expected = graph_results(in_memory := cs.Graph.from_frame(edges, **options))
    g = cs.Graph.from_frame(dd.from_pandas(edges, npartitions=n_partitions), client=client, **options)
    assert repr(g) == repr(in_memory).replace("Graph", "Graph on workers")
    with cs.config(client=client):
        np.testing.assert_equal(graph_results(g, parts=parts), expected)
    np.testing.assert_equal(g.load(client=client).edges(), in_memory.edges())
    assert eventually(lambda: not any(client.run(leftovers).values()))


def test_a_frame_stands_for_a_graph(client):
    edges = frame().astype({"source": str, "target": str})
    lazy = dd.from_pandas(edges, npartitions=3)
    for call, weight in [(cs.pagerank, "auto"), (cs.pagerank, None), (cs.closeness, "auto"), (cs.harmonic, True)]:
        np.testing.assert_array_equal(call(lazy, weight=weight, client=client), call(edges, weight=weight))
    assert cs.pagerank(lazy[lazy.weight < 0], client=client).shape == (0,)


def test_triangles_whose_lists_do_not_fit_the_workers(client, monkeypatch):
    monkeypatch.setattr(triangles, "free_bytes_of_ranks", lambda *_: 0)
    found = cs.triangles(dd.from_pandas(frame(), npartitions=2), client=client)
    np.testing.assert_array_equal(found, cs.triangles(frame()))


def random_edges(seed, size):
    ends = np.random.default_rng(seed).integers(500, size=(size, 2))
    return pd.DataFrame(ends, columns=["source", "target"])


def random_frame(n_edges, n_partitions=4):
    return dd.from_map(random_edges, range(n_partitions), size=n_edges // n_partitions, meta=random_edges(0, 0))


def test_without_a_client_a_frame_is_loaded_if_it_fits():
    lazy = random_frame(400_000, 100)
    with cs.config(memory_limit="5MB"), pytest.raises(cs.MemoryLimitError, match="400,000 rows of a Dask frame"):
        cs.pagerank(lazy)
    g = cs.Graph.from_frame(dd.from_pandas(frame(), npartitions=3), weight=True)
    np.testing.assert_equal(g.edges(), cs.Graph.from_frame(frame(), weight=True).edges())


def test_what_does_not_fit_is_refused(client):
    g = cs.Graph.from_frame(random_frame(400_000, 16), client=client)
    with cs.config(client=client, memory_limit="5MB"):
        assert not cs.connected_components(g).any()
        with pytest.raises(cs.MemoryLimitError, match=r"unless its frame is sharded first, .* needs 11.2 MB"):
            cs.pagerank(g)
        with pytest.raises(cs.MemoryLimitError, match="takes the whole graph"):
            cs.closeness(g)


def test_the_clients_traffic_and_memory_do_not_grow_with_the_edges(client, monkeypatch):
    """The scheduler is in this process too, so all that passes through it counts."""
    sizes, write, read = [], tcp.TCP.write, tcp.from_frames

    async def counted_write(*given, **options):
        sizes.append(await write(*given, **options))
        return sizes[-1]

    monkeypatch.setattr(tcp.TCP, "write", counted_write)
    monkeypatch.setattr(tcp, "from_frames", lambda frames, **k: sizes.extend(map(len, frames)) or read(frames, **k))

    def cost(n_edges):
        sizes.clear()
        tracemalloc.start()
        with cs.config(client=client):
            g = cs.Graph.from_frame(random_frame(n_edges))
            cs.pagerank(g, tol=0.1), cs.connected_components(g), cs.triangles(g), cs.who_to_follow(g, [1, 2], walks=9)
            cs.pregel(g, g.labels, lambda source, *_: source, "min")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([sum(sizes), peak])

    few, many = cost(60_000), cost(600_000)
    assert few[0] > 8 * 500
    assert (many - few < 540_000).all()  # a byte for each further edge


def test_views_stay_on_the_workers(client, tmp_path):
    edges, options = frame(True), {"weight": True, "directed": True}
    in_memory = cs.Graph.from_frame(edges, **options)
    pairs = tuple(ends[::2] for ends in in_memory.edges()[:2])

    def cut(g):
        return g.subgraph(edges=np.arange(g.n_edges) % 7 > 0).subgraph(g.degree() < 50).largest_component()

    expected = graph_results(cut(in_memory))
    with cs.config(client=client):
        g = cs.Graph.from_frame(dd.from_pandas(edges, npartitions=3), **options)
        np.testing.assert_equal(graph_results(cut(g)), expected)
        np.testing.assert_equal(graph_results(cut(in_memory)), expected)
        np.testing.assert_equal(g.subgraph(edges=pairs).compact().edges(), in_memory.subgraph(edges=pairs).edges())
        stored = cs.shard(cut(g), tmp_path / "part").largest_component()
        np.testing.assert_allclose(cs.pagerank(stored), cs.pagerank(cut(in_memory)))
