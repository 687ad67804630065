"""A minimum spanning forest by Borůvka's algorithm: in each round, every tree takes the lightest edge that leaves it.

Edges are ordered by weight, then by their lower end, then by their higher end. So the forest is unique, whatever the
order in which the edges are offered. A round at least halves the trees that can still grow.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import Vertices

CHOICE = np.dtype([("weight", np.float64), ("ends", np.uint64)])
"""A tree's lightest edge so far, with its lower end in the high 32 bits. The weight inf stands for none."""


class Forest:
    """Trees that grow round by round: `offer` at least the lightest edge out of each, and then `join` them."""

    def __init__(self, n: int) -> None:
        self.tree_of = np.arange(n, dtype=np.uint32)
        """Each vertex's tree, named by one of its vertices."""
        self._growing = self.tree_of.copy()
        self._choices = np.zeros(n, CHOICE)
        self._choices["weight"] = np.inf
        self._edges, self._size = arcs.empty(n, weighted=True), 0

    def offer(self, edges: Arcs, sign: float, crossing: Arcs | None = None) -> int:
        """Offer edges, with their weights times `sign`. Return how many join two trees; those go to `crossing`.

        That may be `edges` itself.
        """
        return _offer(edges, sign, self.tree_of, self._choices, crossing)

    def join(self) -> bool:
        """End a round, and return whether any trees were joined."""
        before = self._size
        self._size, n_growing = _join(self._growing, self._choices, self.tree_of, self._edges, before)
        self._growing = self._growing[:n_growing]
        return self._size > before

    def edges(self, sign: float, weighted: bool) -> Arcs:
        """Return the forest's edges from their lower ends, in the order of their ends."""
        found = self._edges.run(0, self._size)
        rows = arcs.sort_by_head([found.reversed()], 0, len(self.tree_of)).rows
        tails = np.repeat(np.arange(rows.n, dtype=np.uint32), rows.counts)
        return Arcs(tails, rows.columns, sign * rows.values if weighted else NO_WEIGHTS)


@step
def _improve(choice: Any, weight: float, ends: Integer) -> None:
    if weight < choice.weight or (weight == choice.weight and ends < choice.ends):
        choice.weight, choice.ends = weight, ends


@kernel
def _offer(edges: Arcs, sign: float, tree_of: Vertices, choices: NDArray[Any], crossing: Arcs | None) -> int:
    size = 0
    for edge in range(len(edges.tails)):
        u, v = edges.tails[edge], edges.heads[edge]
        if tree_of[u] == tree_of[v]:
            continue
        weight = edges.weights[edge] if len(edges.weights) else 1.0
        ends = np.uint64(min(u, v)) << np.uint64(32) | np.uint64(max(u, v))
        _improve(choices[tree_of[u]], sign * weight + 0.0, ends)  # adding 0 makes −0.0 equal 0.0 in its bits too
        _improve(choices[tree_of[v]], sign * weight + 0.0, ends)
        if crossing is not None:
            crossing.tails[size], crossing.heads[size] = u, v
            if len(edges.weights):
                crossing.weights[size] = weight
        size += 1
    return size


@step
def _root(parents: Vertices, v: Integer) -> Integer:
    while parents[v] != v:
        parents[v] = parents[parents[v]]
        v = parents[v]
    return v


@kernel
def _join(growing: Vertices, choices: NDArray[Any], tree_of: Vertices, out: Arcs, size: int) -> tuple[int, int]:
    """Add each tree's choice to the `size` edges of `out`. Return the new size, and that of `growing`."""
    for tree in growing:
        choice = choices[tree]
        if choice.weight == np.inf:
            continue
        u, v = np.uint32(choice.ends >> np.uint64(32)), np.uint32(choice.ends)
        a, b = _root(tree_of, u), _root(tree_of, v)
        if a != b:  # or else both trees chose this edge
            tree_of[max(a, b)] = min(a, b)
            out.tails[size], out.heads[size], out.weights[size] = u, v, choice.weight
            size += 1
    n_growing = 0
    for tree in growing:
        if tree_of[tree] == tree and choices[tree].weight < np.inf:
            choices[tree].weight = np.inf
            growing[n_growing] = tree
            n_growing += 1
    for vertex in range(len(tree_of)):  # a parent comes before its child
        tree_of[vertex] = tree_of[tree_of[vertex]]
    return size, n_growing
