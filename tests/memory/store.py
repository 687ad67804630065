"""The rows of the table of memory for a store. As with shards, what it keeps for each vertex comes on top."""

import coresift as cs
from tests.memory.inputs import GRAPHS
from tests.memory.measure import Call

VERTEX_BYTES = 8 + 64 + 30 + 100  # its label, the hash table, a query's arrays and PageRank's
BATCH = 1000
HELD = {form: GRAPHS[form] for form in ("tall", "wide")}


def _fill(given):
    _, (source, target, _), folder = given
    with cs.GraphStore(folder / "store") as store:
        for first in range(0, len(source), BATCH):
            store.insert(source[first : first + BATCH], target[first : first + BATCH])
        return store.snapshot()


def _edges(graph, folder):
    return graph, graph.edges(), folder


def _snapshot(graph, folder):
    return _fill(_edges(graph, folder))


CALLS = {
    "GraphStore": Call(HELD, _fill, _edges, lambda given: VERTEX_BYTES * given[0].n_vertices),
    "pagerank of a Snapshot": Call(HELD, cs.pagerank, _snapshot, lambda given: VERTEX_BYTES * given.n_vertices),
    "Snapshot.to_ratings": Call(HELD, lambda snapshot: snapshot.to_ratings(), _snapshot),
}
