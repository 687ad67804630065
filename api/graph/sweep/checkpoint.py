"""The state of a sweep after its last whole pass, in one file that is replaced after each.

It holds values in the stored order of the edges, not the working copy. So a run can resume under another memory limit.
The edges themselves are in it only once the program has changed them.
"""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.archive import ArchiveFormat, expect
from coresift.data.partitions.edges import MemoryEdges
from coresift.data.partitions.streaming import pieces
from coresift.dispatch.settings import unlimited
from coresift.graph.sweep.digests import digest_of
from coresift.graph.sweep.passes import HostGraph
from coresift.graph.sweep.working_copy import EdgeTable
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.sweep import Flags

FORMAT = ArchiveFormat("coresift_sweep_format", 1, "a checkpoint of coresift.sweep")
EDGE_COLUMNS = ("edge_values", *Arcs._fields)


class State(NamedTuple):
    """A sweep between two passes."""

    passes: int
    vertex_values: NDArray[Any]
    scheduled: Flags
    table: EdgeTable


def _fingerprint(graph: HostGraph, update: Callable[..., None], args: tuple[Any, ...], start: State) -> str:
    """Return a digest of all that a run depends on."""
    of_columns = [hashlib.sha256() for _ in Arcs._fields]  # one each, so that the size of a run does not matter
    for run in graph.runs():
        for of_column, column in zip(of_columns, run, strict=True):
            of_column.update(np.ascontiguousarray(column).data)
    edges = tuple(of_column.hexdigest() for of_column in of_columns)
    return digest_of(update, graph.directed, edges, start.vertex_values, start.scheduled, start.table.values, args)


def _like(saved: NDArray[Any], given: NDArray[Any], size: int) -> NDArray[Any]:
    expect(saved.dtype == given.dtype and saved.shape == (size, *given.shape[1:]))
    return saved.view(given.dtype)


class Checkpoint:
    """The file of one call: of one graph, program and start."""

    def __init__(
        self, path: Any, graph: HostGraph, update: Callable[..., None], args: tuple[Any, ...], start: State
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"checkpoint must be the path of a file, not {path!r:.60}")
        self._path = Path(path)
        if not self._path.resolve().parent.is_dir():
            raise FileNotFoundError(f"{path}: its folder does not exist")
        self._start = start
        self._fingerprint = _fingerprint(graph, update, args, start)

    def save(self, state: State) -> None:
        edges, values = state.table
        arrays = {"vertex_values": state.vertex_values, "scheduled": state.scheduled}
        if values is not None:
            arrays["edge_values"] = values
        if edges is not self._start.table.edges:
            assert isinstance(edges, MemoryEdges)
            arrays |= edges.stored._asdict()
        FORMAT.write(self._path, {"fingerprint": self._fingerprint, "passes": state.passes}, **arrays)

    def resume(self) -> State:
        """Return the saved state, or the start if there is no file yet."""
        if not self._path.exists():
            return self._start
        with unlimited(), FORMAT.reading(self._path, to_disk=EDGE_COLUMNS) as (header, arrays):
            if header["fingerprint"] == self._fingerprint:
                return self._read(int(header["passes"]), arrays)
        raise ValueError(f"{self._path}: is the checkpoint of another graph, program or start; delete it to start anew")

    def _read(self, passes: int, arrays: Any) -> State:
        start, (edges, values) = self._start, self._start.table
        if "tails" in list(arrays):
            tails, heads = arrays["tails"], arrays["heads"]
            for ends in (tails, heads):
                expect(ends.dtype == np.uint32 and ends.shape == (len(tails),))
                expect(all(piece.max() < edges.n for piece in pieces(ends)))
            weights = _like(arrays["weights"], NO_WEIGHTS, len(tails)) if edges.weighted else NO_WEIGHTS
            edges = MemoryEdges(edges.n, Arcs(tails, heads, weights), edges.directed, edges.weighted)
        if values is not None:
            values = _like(arrays["edge_values"], values, len(edges))
        vertex_values = _like(arrays["vertex_values"], start.vertex_values, edges.n)
        return State(
            passes, vertex_values, _like(arrays["scheduled"], start.scheduled, edges.n), EdgeTable(edges, values)
        )
