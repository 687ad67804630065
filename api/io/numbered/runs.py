"""What the readers give: edges in runs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.graph import Graph
from coresift.io.cells import plain_integers, plain_reals
from coresift.kernels.types import Vertices

Admit = Callable[[int, str], None]
"""Sees the number of vertices and where it is stated, before anything is allocated for them, and may refuse."""


class Run(NamedTuple):
    """Edges, or the entries of a matrix. Vertices count from 0."""

    source: Vertices
    target: Vertices
    weights: NDArray[np.float64] | None


def _joined(parts: list[Any], dtype: type) -> NDArray[Any]:
    return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts])


class Numbered(NamedTuple):
    n: int
    directed: bool
    runs: Iterator[Run]

    def graph(self, directed: bool | None, weighted: bool) -> Graph:
        """Make the graph. An edge of an undirected format, read as directed, goes both ways."""
        runs = list(self.runs)
        source, target = (_joined([run[end] for run in runs], np.uint32) for end in range(2))
        weights = _joined([run.weights for run in runs], np.float64) if weighted else None
        if directed and not self.directed:
            back = source != target
            source, target = np.append(source, target[back]), np.append(target, source[back])
            weights = None if weights is None else np.append(weights, weights[back])
        return Graph(np.arange(1, self.n + 1), source, target, weights, self.directed if directed is None else directed)


def _plain_vertices(text: pa.Array, n: int) -> Vertices | None:
    if (values := plain_integers(text)) is None or values.min() < 1 or values.max() > n:
        return None
    return (values - 1).astype(np.uint32)


def plain_run(columns: list[pa.Array] | None, n: int, m: int, largest: float = np.inf) -> Run | None:
    """Read two columns of vertices, and perhaps one of weights, if nothing is wrong with them."""
    if columns is None:
        return None
    source, target = _plain_vertices(columns[0], n), _plain_vertices(columns[1], m)
    weights = plain_reals(columns[2]) if columns[2:] else None
    if source is None or target is None or (columns[2:] and (weights is None or np.abs(weights).max() > largest)):
        return None
    return Run(source, target, weights)
