"""An oracle for `sweep`: serial passes in plain Python, which run the same function that Numba compiles."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(eq=False)
class Stored:
    source: int
    target: int
    weight: float
    cell: Any
    """An array of one value, or None."""
    removed: bool = False


class Edge:
    def __init__(self, vertex, stored, neighbor):
        self._vertex, self._stored, self.neighbor, self.weight = vertex, stored, neighbor, stored.weight

    @property
    def value(self):
        return self._stored.cell[0]

    @value.setter
    def value(self, value):
        self._stored.cell[0] = value

    @property
    def neighbor_value(self):
        return self._vertex.run.values[self.neighbor]

    def schedule(self):
        run = self._vertex.run
        (run.now if self.neighbor > self._vertex.index else run.later).add(self.neighbor)

    def remove(self):
        self._stored.removed = True


class Vertex:
    def __init__(self, run, index, into, out_of):
        self.run, self.index, self.n_vertices, self.pass_number = run, index, len(run.values), run.passes

        def by_neighbor(edges):
            return sorted(edges, key=lambda edge: edge.neighbor)

        self.in_edges = by_neighbor(Edge(self, each, each.source) for each in into)
        self.out_edges = by_neighbor(Edge(self, each, each.target) for each in out_of)
        self.edges = self.in_edges + self.out_edges
        if not run.directed:
            self.edges = self.in_edges = self.out_edges = by_neighbor(self.edges)

    @property
    def value(self):
        return self.run.values[self.index]

    @value.setter
    def value(self, value):
        self.run.values[self.index] = value

    def schedule(self, index=None):
        self.run.later.add(self.index if index is None else int(index))

    def add_edge(self, source, target, value=None, weight=1.0):
        cell = self.run.new_cell()
        if value is not None:
            cell[0] = value
        self.run.added.append(Stored(int(source), int(target), weight, cell))


class SerialSweep:
    """Its attributes are the result. The labels of `g` must ascend."""

    def __init__(self, g, update, values, edge_values=None, max_passes=None, args=()):
        source, target, weights = g.edges()
        ends = [np.searchsorted(g.labels, end).tolist() for end in (source, target)]
        weights = np.ones(g.n_edges) if weights is None else weights
        cells = [None if edge_values is None else edge_values[i : i + 1].copy() for i in range(g.n_edges)]
        self.new_cell = lambda: (
            None if edge_values is None else np.zeros((1, *edge_values.shape[1:]), edge_values.dtype)
        )
        self.edges = list(map(Stored, *ends, weights.tolist(), cells))
        self.directed, self.values, self.passes, self.later = g.directed, values.copy(), 0, set(range(len(values)))
        while self.later and self.passes != max_passes:
            self._one_pass(update, args)

    def _one_pass(self, update, args):
        self.now, self.later, self.added = self.later, set(), []
        into, out_of = ([[] for _ in self.values] for _ in range(2))
        for edge in self.edges:
            into[edge.target].append(edge)
            out_of[edge.source].append(edge)
        for v in range(len(self.values)):
            if v in self.now:
                update(Vertex(self, v, into[v], out_of[v]), *args)
        self.edges = [edge for edge in self.edges if not edge.removed] + self.added
        self.passes += 1
