"""The rows of the table of memory for graphs."""

import warnings

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse

import coresift as cs
from tests.graphs import grid_edges
from tests.memory.inputs import GRAPHS
from tests.memory.measure import Call

SHARDED_VERTEX_BYTES = 100  # the manual puts what grows with the vertices of shards on top of the limit
SEARCHABLE = 2**18  # bytes of a graph whose vertices are all searched from


def forms(*names):
    return {name: GRAPHS[name] for name in names}


def _weighted(size, folder):
    source, target, _ = GRAPHS["wide"](size // 2, folder).edges()
    return cs.Graph.from_edges(source, target, (source + target) % 7 + 1)


def _directed(size, folder):
    return cs.Graph.from_edges(*np.sort(GRAPHS["tall"](size, folder).edges()[:2], axis=0), directed=True)


def _streets(size, folder):
    edges = grid_edges(20, max(size // 640, 2))
    return cs.Graph.from_edges(*edges, edges.sum(axis=0) % 7 + 0.5)


def _networkx(size, folder):
    """A tenth of the edges, each of which takes NetworkX some 200 bytes."""
    source, target, _ = GRAPHS["tall"](size // 10, folder).edges()
    graph = nx.Graph()
    graph.add_weighted_edges_from(zip(source.tolist(), target.tolist(), (source % 7 + 1).tolist(), strict=True))
    return graph


def _columns(convert, form="wide"):
    return lambda size, folder: [convert(ids) for ids in GRAPHS[form](size, folder).edges()[:2]]


def _floats(size, folder):
    matrix = GRAPHS["uint8"](size // 3, folder)
    return scipy.sparse.coo_array(matrix + matrix.T, dtype=np.float64)


ALL = GRAPHS | {"weighted": _weighted}
TALL = forms("tall")
HELD = forms("tall", "wide")
STORED = forms("tall", "wide", "mapped")
COLUMNS = {
    "tall": _columns(np.asarray, "tall"),
    "int32": _columns(np.int32),
    "scattered": _columns(lambda ids: ids * 10**9, "tall"),
    "text": lambda size, folder: _columns(lambda ids: pd.Series(ids).astype(str), "tall")(size // 4, folder),
}


def n_of(g):
    return g.shape[0] if scipy.sparse.issparse(g) else g.n_vertices


def first(g, count=1):
    return getattr(g, "labels", np.arange(count))[:count]


def vertices_of_shards(given):
    g = given[0] if isinstance(given, tuple) else given
    return SHARDED_VERTEX_BYTES * g.n_vertices if isinstance(g, cs.Shards) else 0


def passing(run, graphs=ALL, **options):
    return Call(graphs, run, outside=vertices_of_shards, **options)


def with_values(columns, dtype):
    return lambda g, folder: (g, (np.arange(n_of(g) * columns) % 100).astype(dtype).reshape(-1, columns))


def two_rounds(given):
    with warnings.catch_warnings(action="ignore"):
        cs.pregel(*given, lambda source, *_: source, "max", max_rounds=2)


def private_batch(g, folder):
    users = np.resize(g.labels, g.n_edges // 20)
    return cs.PublicPrivate(g, damping=0.2), users, [(np.full(9, user), first(g, 9)) for user in users]


def dynamic(g, folder):
    return cs.DynamicCloseness(g)


def saved(g, folder):
    cs.DynamicCloseness(g).save(folder / "state.npz")
    return folder / "state.npz"


def changed(d):
    ends = np.random.default_rng(0).choice(d.labels, (2, 200))
    d.apply(*ends, "insert")


def saving(given):
    given[0].save(given[1] / "state.npz")


def counted(size, pairs):
    cs.reduce_by_key(range(8), lambda part: pairs(part, size // 8), "sum")


SIZE = {"size": lambda size, folder: size}
CALLS = {
    "Graph.from_edges": Call(COLUMNS, lambda ends: cs.Graph.from_edges(*ends)),
    "Graph.from_sparse": Call(forms("uint8") | {"floats": _floats}, lambda m: cs.Graph.from_sparse(m, weighted=True)),
    "Graph.from_networkx": Call(
        {"networkx": _networkx}, lambda g: cs.Graph.from_networkx(g, weight=True), largest=2**22
    ),
    "NetworkX's pagerank": Call(
        {"networkx": _networkx}, lambda g: nx.pagerank(g, tol=1, backend="coresift"), largest=2**22
    ),
    "Graph.edges": Call({"weighted": _weighted}, lambda g: g.edges()),
    "farness": Call(TALL, cs.farness, largest=SEARCHABLE),
    "betweenness": Call(ALL, lambda g: cs.betweenness(g, 3, edges=True)),
    "eccentricity": Call(ALL, lambda g: cs.eccentricity(g, first(g))),
    "closeness by a hierarchy": Call(
        {"streets": _streets, **TALL}, lambda g: cs.closeness(g, method="hierarchy"), largest=SEARCHABLE
    ),
    "closeness": Call(ALL, lambda g: cs.closeness(g, first(g))),
    "closeness by samples": Call(TALL | {"weighted": _weighted}, lambda g: cs.closeness(g, samples=8)),
    "harmonic": Call(TALL, lambda g: cs.harmonic(g, sources=first(g, 600))),
    "top_closeness": Call(TALL, lambda g: cs.top_closeness(g, 3), largest=SEARCHABLE),
    "group_closeness": Call(TALL, lambda g: cs.group_closeness(g, 2), largest=SEARCHABLE),
    "pagerank": passing(lambda g: cs.pagerank(g, tol=0.5)),
    "pagerank in parts": passing(lambda g: cs.pagerank(g, tol=0.5, parts=10), HELD),
    "connected_components": passing(cs.connected_components, STORED),
    "connected_components by stars": passing(lambda g: cs.connected_components(g, "stars"), STORED),
    "connected_components with a table": passing(lambda g: cs.connected_components(g, "stars_table", parts=3), HELD),
    "connected_components without barriers": passing(lambda g: cs.connected_components(g, "async", parts=2), HELD),
    "pregel without barriers": passing(
        lambda given: cs.pregel(*given, lambda source, *_: source, "max", mode="async"),
        HELD,
        prepare=with_values(1, np.float32),
        largest=2**22,
    ),
    "triangles": passing(cs.triangles, STORED, largest=2**22),
    "who_to_follow": passing(
        lambda g: cs.who_to_follow(g, first(g, 20), damping=0.2), TALL | {"weighted": _weighted}, largest=2**22
    ),
    "who_to_follow by auto": passing(
        lambda g: cs.who_to_follow(g, [*first(g, 20), -1]), STORED | {"weighted": _weighted}, largest=2**22
    ),
    "PublicPrivate": Call(HELD | {"directed": _directed}, cs.PublicPrivate, largest=2**21),
    "PublicPrivate of a low stretch": Call(TALL, lambda g: cs.PublicPrivate(g, stretch=3), largest=2**20),
    "PublicPrivate.similar": Call(
        forms("wide"), lambda given: given[0].similar(*given[1:], exclude_neighbors=True), private_batch, largest=2**22
    ),
    "split of a graph": Call(HELD | {"weighted": _weighted}, cs.split),
    "evaluate of lists": Call(
        HELD,
        lambda given: cs.evaluate(*given[:2], train=given[2]),
        lambda g, folder: (cs.who_to_follow((parts := cs.split(g))[0], first(g, 999)), *parts[::-1]),
        largest=2**22,
    ),
    "aggregate_messages": passing(
        lambda given: cs.aggregate_messages(*given, lambda s, t, w: s - t, "sum"),
        STORED,
        prepare=with_values(1, np.uint8),
        largest=2**23,
    ),
    "pregel": passing(two_rounds, HELD, prepare=with_values(4, np.float32), largest=2**22),
    "DynamicCloseness": Call(TALL, cs.DynamicCloseness, largest=SEARCHABLE),
    "DynamicCloseness.insert": Call(TALL, lambda d: d.insert(*d.labels[[5, -1]]), dynamic, largest=SEARCHABLE),
    "DynamicCloseness.delete": Call(
        TALL, lambda d: d.delete(*d.labels[:2], missing="ignore"), dynamic, largest=SEARCHABLE
    ),
    "DynamicCloseness.apply": Call(TALL, changed, dynamic, largest=SEARCHABLE),
    "DynamicCloseness.apply of many events": Call(
        {"int32": _columns(np.int32)},
        lambda ends: cs.DynamicCloseness(cs.Graph.from_edges([], [])).apply(*ends, "insert"),
        largest=2**22,
    ),
    "DynamicCloseness.remove_vertices": Call(
        TALL, lambda d: d.remove_vertices(d.labels[-2:]), dynamic, largest=SEARCHABLE
    ),
    "DynamicCloseness.graph": Call(forms("wide"), lambda d: d.graph, dynamic, largest=2**22),
    "DynamicCloseness.save": Call(forms("wide"), saving, lambda g, folder: (dynamic(g, folder), folder), largest=2**22),
    "DynamicCloseness.load": Call(forms("wide"), cs.DynamicCloseness.load, saved, largest=2**22),
    "reduce_by_key of words": Call(
        SIZE, lambda size: counted(size, lambda part, size: ((f"{part} {i}", 1) for i in range(size // 50)))
    ),
    "reduce_by_key of arrays": Call(
        SIZE, lambda size: counted(size, lambda part, size: ((i, np.ones(1000)) for i in range(size // 1000)))
    ),
}
