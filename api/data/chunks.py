"""Rows and columns that stay in Dask, as consecutive *chunks*. The client knows only how long each chunk is.

Nothing here reads data until a recipe is loaded, and nothing here grows with the rows.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse on first use
from numpy.typing import NDArray

from coresift.data.ids import to_host
from coresift.dispatch import load
from coresift.dispatch.parts import Recipe, listed
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.distance import Points
from coresift.kernels.distance.sparse_rows import SparsePoints
from coresift.kernels.hardware import Cpu
from coresift.kernels.types import I64Array

GATHERED_ENTRY_BYTES = 16  # for each entry of a column: in its chunk, and in the whole
LONG_JOB_SECONDS = 1e9  # a job of this length gets every worker


def take(values: Any, rows: slice | I64Array) -> Any:
    """Return some rows of an array, a Series or `Points`. None stays None."""
    if values is None:
        return None
    if isinstance(values, Points):
        return values.take(rows)
    return values.iloc[rows] if hasattr(values, "iloc") else to_host(values)[rows]


def join(*pieces: Any) -> Any:
    """Return arrays, or `Points`, end to end. One piece is not copied, and pieces that are None give None."""
    if len(pieces) == 1 or pieces[0] is None:
        return pieces[0]
    if isinstance(pieces[0], SparsePoints):
        rows = scipy.sparse.vstack([piece.rows for piece in pieces], "csr")
        return SparsePoints(rows, np.concatenate([piece.scale for piece in pieces]), True)
    if isinstance(pieces[0], Points):
        on_host = [piece.on(Cpu()) for piece in pieces]
        return Points(join(*(piece.rows for piece in on_host)), join(*(piece.scale for piece in on_host)), True)
    return np.concatenate([to_host(piece) for piece in pieces])


def equal_slices(n: int, count: int) -> list[slice]:
    """Cut `n` rows into `count` runs, whose lengths differ by at most one."""
    return [slice(*cut) for cut in itertools.pairwise(n * i // count for i in range(count + 1))]


def rows_in(run: slice, rows: I64Array) -> I64Array:
    """Return those of `rows` that lie in a run, numbered from its start."""
    return np.asarray(rows[(rows >= run.start) & (rows < run.stop)] - run.start)


def n_workers(executor: Executor) -> int:
    """Return the number of all workers. Data that is on them already is divided among all, however little it is."""
    return executor.count_workers(LONG_JOB_SECONDS, 1)


def count_ranks(executor: Executor, n: int) -> int:
    """Return how many ranks share `n` rows that are in Dask: one on each worker, since the rows are spread already."""
    return min(n_workers(executor), n)


def fetch(executor: Executor, part: Any) -> Any:
    """Bring the value of one partition to the client."""
    return executor.reduce([part], lambda _, value: value, None)


def _free_memory(_: Any, executor: SerialExecutor) -> int:
    return Cpu(executor.device.memory_limit).free_memory()


def free_on_workers(executor: Executor, count: int) -> int:
    """Return the main memory that each of the first `count` workers may take."""
    return int(min(executor.map(_free_memory, [()] * count, all_threads=True).collect()))


@dataclass(frozen=True, eq=False)
class Chunks:
    """Consecutive runs of rows, none of them empty. Each is a Dask value or a partition."""

    parts: list[Any]
    bounds: I64Array
    """Chunk i has the rows from ``bounds[i]`` up to ``bounds[i + 1]``."""

    @classmethod
    def of(cls, parts: Sequence[Any], sizes: Sequence[int]) -> "Chunks":
        filled = [part for part, size in zip(parts, sizes, strict=True) if size]
        return cls(filled, np.cumsum([0, *filter(None, sizes)]))

    @classmethod
    def of_array(cls, array: Any) -> "Chunks":
        """Return the chunks of a Dask array of two dimensions, each with all its columns."""
        array = array.rechunk({1: -1})
        return cls.of(list(array.to_delayed()[:, 0]), array.chunks[0])

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def cuts(self) -> list[slice]:
        """Return the rows of each chunk."""
        return [slice(*cut) for cut in itertools.pairwise(self.bounds.tolist())]

    def map(self, function: Callable[..., Any], *arguments: Any) -> list[Recipe]:
        """Return the recipe ``function(chunk, first_row, *arguments)`` for each chunk."""
        return [
            Recipe(function, part, cut.start, *arguments, size=cut.stop - cut.start)
            for part, cut in zip(self.parts, self.cuts(), strict=True)
        ]

    def take(self, rows: slice | I64Array) -> "Chunks":
        """Return a run of rows, or the rows at some indices. Only the chunks that hold them will be read."""
        if isinstance(rows, slice):
            return self._run(*rows.indices(len(self))[:2])
        if (rows[1:] < rows[:-1]).any():
            ascending, order = np.unique(rows, return_inverse=True)
            return Chunks.of([Recipe(take, self.take(ascending).recipe(), order)], [len(rows)])
        ends = np.searchsorted(rows, self.bounds)
        used = np.flatnonzero(np.diff(ends))
        parts = [Recipe(take, self.parts[i], rows[ends[i] : ends[i + 1]] - self.bounds[i]) for i in used]
        return Chunks.of(parts, np.diff(ends)[used].tolist())

    def _run(self, first: int, last: int) -> "Chunks":
        parts, sizes = [], []
        for i in range(np.searchsorted(self.bounds, first, "right") - 1, np.searchsorted(self.bounds, last)):
            top, bottom = self.bounds[i : i + 2].tolist()
            own = slice(max(first, top) - top, min(last, bottom) - top)
            sizes.append(own.stop - own.start)
            parts.append(self.parts[i] if sizes[-1] == bottom - top else Recipe(take, self.parts[i], own))
        return Chunks.of(parts, sizes)

    def whole(self) -> Any:
        """As `recipe`, for an argument of another recipe. A lone chunk then costs no task of its own."""
        return self.parts[0] if len(self.parts) == 1 else self.recipe()

    def recipe(self) -> Recipe:
        """Return the recipe for all rows in one piece. There must be at least one."""
        return Recipe(join, *self.parts, size=len(self))


@dataclass(frozen=True, eq=False)
class DaskColumn:
    """The argument `name`, with a value for each row, in Dask. It is read by the client of `settings`, if any."""

    chunks: Chunks
    name: str
    dtype: Any
    """That of the user's values."""
    settings: Settings

    def __len__(self) -> int:
        return len(self.chunks)

    def __getitem__(self, rows: I64Array) -> NDArray[Any]:
        """Bring some values to the client."""
        if not len(rows):
            return np.empty(0, np.int64)
        return np.asarray(load(self.settings, self.chunks.take(rows).recipe()))

    def converted(self, function: Callable[..., NDArray[Any]], *arguments: Any) -> "DaskColumn":
        """Return the column whose chunks are ``function(chunk, first_row, *arguments)``."""
        return replace(self, chunks=replace(self.chunks, parts=self.chunks.map(function, *arguments)))

    def summarize(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Bring ``function(chunk, first_row, *arguments)`` of each chunk to the client."""
        return list(load(self.settings, Recipe(listed, *self.chunks.map(function, *arguments))))

    def gather(self) -> NDArray[Any]:
        """Bring all values to the client, if they fit the memory limit."""
        self.settings.require(GATHERED_ENTRY_BYTES * len(self), f"gathering {self.name}")
        return np.asarray(load(self.settings, self.chunks.recipe()))


Column = NDArray[Any] | DaskColumn
"""A value for each row, in memory or in Dask."""


def gathered(values: Any) -> Any:
    """Return the values of a `DaskColumn`, and anything else as it is."""
    return values.gather() if isinstance(values, DaskColumn) else values


def piece_of(column: Column | None, rows: slice | I64Array) -> Any:
    """Return what stands for some of a column's values among the arguments of a `Recipe`.

    A column that is one value, broadcast, is made again on the worker: pickle would write it out in full.
    """
    if isinstance(column, DaskColumn):
        return column.chunks.take(rows).whole()
    piece = take(column, rows)
    is_broadcast = piece is not None and len(piece) and piece.strides == (0,)
    return Recipe(np.broadcast_to, piece[0], len(piece)) if is_broadcast else piece


class Block(NamedTuple):
    """Some rows that travel between workers: their indices among all rows, and what belongs to each.

    Each of the `columns` is an array, `Points` or None.
    """

    indices: I64Array
    columns: list[Any]

    def take(self, rows: slice | I64Array) -> "Block":
        return Block(self.indices[rows], [take(column, rows) for column in self.columns])

    @classmethod
    def union(cls, blocks: Sequence["Block"]) -> "Block":
        """Return each row of the blocks once, in ascending order."""
        blocks = [block for block in blocks if len(block.indices)] or blocks[:1]
        indices = join(*(block.indices for block in blocks))
        joined = cls(indices, [join(*pieces) for pieces in zip(*(block.columns for block in blocks), strict=True)])
        return joined if (indices[1:] > indices[:-1]).all() else joined.take(np.unique(indices, return_index=True)[1])


def block_at(rows: slice | I64Array, *columns: Any) -> Block:
    """For a `Recipe`: the block of a run of rows, or of some indices, whose values are `columns`."""
    return Block(np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows, list(columns))
