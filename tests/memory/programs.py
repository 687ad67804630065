"""The rows of the table of memory for vertex programs."""

import coresift as cs
from tests.memory.graphs import ALL, passing

FORMS = {name: ALL[name] for name in ("tall", "wide", "mapped", "weighted")}


def rewire(v):
    for i, edge in enumerate(v.out_edges):
        edge.value += 1
        if edge.neighbor % 4 == 0:
            edge.remove()
        if i < 1000 and edge.neighbor % 3 == 0:
            v.add_edge(edge.neighbor, v.index, edge.value)
    v.schedule()


def two_passes(g):
    cs.sweep(g, rewire, 0, 0.0, 2)


CALLS = {
    "sweep": passing(two_passes, FORMS, largest=2**22),
    **{
        call.__name__: passing(call, FORMS, largest=2**22)
        for call in (cs.label_propagation, cs.core_numbers, cs.spanning_forest)
    },
    "strong_components": passing(
        cs.strong_components,
        {name: FORMS[name] for name in ("tall", "wide")},
        prepare=lambda g, folder: cs.shard(cs.Graph.from_edges(*g.edges(), directed=True), folder / "directed"),
        largest=2**22,
    ),
}
