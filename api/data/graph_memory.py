"""What making a Graph takes at its peak, so that it can be refused before it starts. The sizes are measured."""

from collections.abc import Sized
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.data.ids import DENSE_SPAN, Ids
from coresift.dispatch.settings import current

COLUMN_BYTES = 56  # for each edge: its ends as int64, joined, shifted and numbered
WEIGHT_BYTES = 10
HASHED_ID_BYTES = 200  # for each distinct id that is numbered through a hash table, which grows fourfold at once
NETWORKX_VERTEX_BYTES, NETWORKX_EDGE_BYTES = 300, 64
FEWEST_COUNTED = 2**10  # ids at a time


def require_columns(source: Any, weighted: bool) -> None:
    if isinstance(source, Sized) and getattr(source, "ndim", 1) != 0:
        needed = (COLUMN_BYTES + WEIGHT_BYTES * weighted) * len(source)
        current().require(needed, f"making a graph of {len(source):,} edges")


def require_numbering(source: Ids, target: Ids) -> None:
    """Under a limit that not every id being new would fit, count the distinct ones for as long as they do fit."""
    settings, edges = current(), len(source)
    columns = COLUMN_BYTES // 2 * edges + source.nbytes + target.nbytes
    if settings.memory_limit is None or columns + 2 * HASHED_ID_BYTES * edges <= settings.memory_limit:
        return
    kinds = {str(column.dtype) if isinstance(column, np.ndarray) else "text" for column in (source, target)}
    if kinds == {"int64"}:
        span = int(max(source.max(), target.max())) - int(min(source.min(), target.min()))
        if span < 2 * DENSE_SPAN * edges:
            return  # they are numbered through a plain table
    seen: Any = pa.array(source[:0]) if kinds in ({"int64"}, {"text"}) else set()
    for column in (source, target):
        first = 0
        while first < edges:
            piece = column[first : first + max(len(seen) // 2, FEWEST_COUNTED)]
            first += len(piece)
            if isinstance(seen, set):
                seen.update(piece.tolist())
            else:
                seen = pc.unique(pa.concat_arrays([seen, pa.array(piece)]))
            settings.require(columns + HASHED_ID_BYTES * len(seen), f"numbering the ids of {edges:,} edges")


def require_matrix(matrix: Any, weighted: bool) -> None:
    """It is copied, sorted, transposed and compared."""
    indices = matrix.row if matrix.format == "coo" else getattr(matrix, "indices", np.empty(0, np.int64))
    each = 4 * (matrix.dtype.itemsize + indices.itemsize) + 8 + WEIGHT_BYTES * weighted
    current().require(each * matrix.nnz + 32 * matrix.shape[0], f"making a graph of {matrix.nnz:,} entries")


def require_networkx(graph: Any) -> None:
    """Without a limit there is nothing to ask: the copy is a small share of what NetworkX holds already."""
    if current().memory_limit is None:
        return
    edges = sum(degree for _, degree in graph.degree) // 2
    needed = NETWORKX_VERTEX_BYTES * len(graph) + NETWORKX_EDGE_BYTES * edges
    current().require(needed, f"converting a NetworkX graph of {edges:,} edges")
