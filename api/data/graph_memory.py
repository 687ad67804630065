"""What making a Graph takes at its peak, so that it can be refused before it starts. The sizes are measured."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.data.ids import DENSE_SPAN, Ids
from coresift.dispatch.settings import current

COLUMN_BYTES = 56  # for each edge: its ends as int64, joined, shifted and numbered
EDGE_BYTES = 8  # for each edge of a finished graph
WEIGHT_BYTES = 10
CONVERSION_BYTES = 56  # for each edge that is sorted as a key, with its weight
AS_NETWORKX_BYTES = 700  # for each vertex and edge, as dictionaries
HASHED_ID_BYTES = 260  # for each distinct id that is numbered through a hash table, which grows fourfold at once
TABLE_ENTRY_BYTES, LABEL_BYTES = 9, 16  # for integers that lie close together, and are numbered through a plain table
NETWORKX_VERTEX_BYTES, NETWORKX_EDGE_BYTES = 300, 64
MIN_COUNTED_IDS = 2**10  # at a time


def require_columns(source: Any, weighted: bool) -> None:
    if isinstance(source, Sized) and getattr(source, "ndim", 1) != 0:
        needed = (COLUMN_BYTES + WEIGHT_BYTES * weighted) * len(source)
        current().require(needed, f"making a graph of {len(source):,} edges")


def require_numbering(pieces: Sequence[Ids], held: int) -> None:
    """Refuse ids whose hash table would not fit the limit beside the `held` bytes.

    If not every id being new would fit, this counts the distinct ones for as long as they do fit.
    """
    settings, count = current(), sum(map(len, pieces))
    if settings.memory_limit is None or held + HASHED_ID_BYTES * count <= settings.memory_limit:
        return
    pieces = [piece for piece in pieces if len(piece)]
    kinds = {piece.dtype.kind if isinstance(piece, np.ndarray) else "text" for piece in pieces}
    if kinds == {"i"}:
        span = max(int(piece.max()) for piece in pieces) - min(int(piece.min()) for piece in pieces)
        if span < DENSE_SPAN * count:
            settings.require(
                held + TABLE_ENTRY_BYTES * span + LABEL_BYTES * min(span, count // 2), f"numbering {count:,} ids"
            )
            return
    kind = pa.int64() if kinds == {"i"} else pa.large_string()
    seen: Any = pa.array([], kind) if kinds in ({"i"}, {"text"}) else set()
    for piece in pieces:
        first = 0
        while first < len(piece):
            run = piece[first : first + max(len(seen) // 2, MIN_COUNTED_IDS)]
            first += len(run)
            if isinstance(seen, set):
                seen.update(run.tolist())
            else:
                seen = pc.unique(pa.chunked_array([seen, pa.array(run).cast(kind)]))
            settings.require(held + HASHED_ID_BYTES * len(seen), f"numbering {count:,} ids")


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
