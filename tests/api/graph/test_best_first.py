"""`pregel` without rounds, and the end of a barrier-free loop."""

import random

import networkx as nx
import numpy as np
import pytest
import scipy.sparse.csgraph
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.dispatch.groups import ThreadCommunicator
from tests.graphs import any_graphs, random_graph, skewed_graph


def farther(source, _, weight):
    return source + weight


def from_first(n, far=np.inf, dtype=np.float64):
    return np.array([0] + [far] * (n - 1), dtype)


def lengths(n=400, m=900):
    rng = np.random.default_rng(0)
    return cs.Graph.from_edges(*rng.integers(n, size=(2, m)), rng.uniform(1, 9, m), directed=True).simple()


def dijkstra_s(g):
    return scipy.sparse.csgraph.dijkstra(g.to_sparse(), indices=0)


@pytest.mark.parametrize("parts", [1, 3])
def test_shortest_paths_are_dijkstra_s(device, parts):
    g = lengths()
    options = {"active": g.labels[0], "parts": parts, "device": device}
    np.testing.assert_array_equal(
        cs.pregel(g, from_first(g.n_vertices), farther, "min", mode="async", **options), dijkstra_s(g)
    )


@given(any_graphs(), st.data())
def test_any_monotone_program_ends_as_in_rounds(graph, data):
    choose, rng = lambda *options: data.draw(st.sampled_from(options)), np.random.default_rng(len(graph))
    reduce, dtype = choose("min", "max"), choose(np.int16, np.int64, np.float32, np.float64)
    values = rng.integers(-20, 20, (len(graph), *choose((), (1,), (3,)))).astype(dtype)
    step = choose(0, 1) * (1 if reduce == "min" else -1) * (1 if values.dtype.kind == "i" else 0.1)
    options = {"active": choose(None, list(graph)[::3]), "direction": choose("in", "out", "both")}
    program = graph, values, lambda source, *_: source + step, reduce
    found = cs.pregel(*program, mode="async", parts=choose(1, 2, 4), **options)
    np.testing.assert_array_equal(found, cs.pregel(*program, **options), strict=True)


def test_widest_paths_flags_and_integers_that_stand_for_infinity():
    g = skewed_graph(directed=True, weighted=True)
    n = g.n_vertices
    for program in [
        (np.r_[np.inf, np.zeros(n - 1)], lambda source, _, weight: np.minimum(source, weight), "max"),
        (np.arange(n) == 1, lambda source, *_: source, "max"),
        (from_first(n, 2**63 - 1, np.int64), lambda source, *_: source + 1, "min"),
    ]:
        np.testing.assert_array_equal(
            cs.pregel(g, *program, mode="async", parts=2), cs.pregel(g, *program), strict=True
        )


def test_the_best_messages_go_first():
    grid = nx.grid_2d_graph(80, 80)
    nx.set_edge_attributes(
        grid, dict(zip(grid.edges, np.random.default_rng(0).exponential(size=2**14), strict=False)), "weight"
    )
    scanned = {}
    for mode in "rounds", "async":
        cs.pregel(
            grid, from_first(6400), farther, "min", active=(0, 0), mode=mode, counters=(counters := cs.Counters())
        )
        scanned[mode] = counters.scanned
    assert scanned["async"] < 0.7 * scanned["rounds"]


def test_the_end_is_found_although_messages_are_late_and_overtake_each_other(monkeypatch):
    poll, rng = ThreadCommunicator.poll, random.Random(0)

    def unreliable(comm, seconds=0):
        held = vars(comm).setdefault("held", [])
        held += poll(comm, 0.001)
        rng.shuffle(held)
        return [held.pop() for _ in range(len(held)) if rng.random() < 0.2]

    monkeypatch.setattr(ThreadCommunicator, "poll", unreliable)
    g, sparse = lengths(), random_graph(500, 400)
    for parts in 2, 5:
        found = cs.pregel(g, from_first(g.n_vertices), farther, "min", mode="async", parts=parts)
        np.testing.assert_array_equal(found, dijkstra_s(g))
        np.testing.assert_array_equal(
            cs.connected_components(sparse, "async", parts=parts), cs.connected_components(sparse)
        )


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"reduce": "sum"}, "reduce is 'sum'"),
        ({"reduce": "mode"}, "reduce is 'mode'"),
        ({"update": np.minimum}, "update"),
        ({"when": "always"}, "when is"),
        ({"max_rounds": 3}, "max_rounds"),
        ({"send": lambda source, target, _: source - target}, "target"),
        ({"send": lambda source, *_: 9 - source}, "send gives 9.0 for 0.0, but only"),
        ({"send": lambda source, *_: (source + 1) % 3, "values": [0, 7, 7, 7], "active": 0}, "send gives"),
        ({"send": lambda source, *_: source * np.nan}, "NaN"),
        ({"values": [0, 1, np.nan, 2]}, "NaN"),
    ],
)
def test_a_program_that_could_depend_on_the_order_is_refused(change, reason):
    program = {"values": np.arange(4.0), "send": farther, "reduce": "min"} | change
    with pytest.raises(ValueError, match=f"could depend on the order.*{reason}"):
        cs.pregel(nx.path_graph(4), mode="async", **program)


def test_other_errors():
    ring = cs.Graph.from_edges([0, 1], [1, 0], [1.0, -2.0], directed=True)
    with pytest.raises(ValueError, match="negative cycle"):
        cs.pregel(ring, [0.0, 0.0], farther, "min", mode="async")
    with pytest.raises(TypeError, match="give values as float64"):
        cs.pregel(ring, [0, 0], farther, "min", mode="async")
    with pytest.raises(ValueError, match="does not fit uint8"):
        cs.pregel(ring, np.uint8([3, 3]), lambda source, *_: source - 1, "min", mode="async")
    with pytest.raises(ValueError, match="mode must be"):
        cs.pregel(ring, [0.0, 0.0], farther, "min", mode="sync")
    dense = random_graph(100, 50_000)
    with cs.config(memory_limit="1MB"), pytest.raises(cs.MemoryLimitError, match="mode='async'"):
        cs.pregel(dense, np.zeros(100), farther, "min", mode="async")
