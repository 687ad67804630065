"""A store's graph at one moment. It shares the runs, which never change, and keeps them from being deleted."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import roles
from coresift.data.errors import InputError, Option
from coresift.data.partitions.edges import Direction, Edges
from coresift.data.partitions.masks import MaskedEdges, Masks
from coresift.data.ratings import RATING_BYTES, Ratings
from coresift.data.store.changes import Changes, Moment, changes_between
from coresift.data.store.properties import NUMBERS, Schema
from coresift.data.store.runs import StoredRun
from coresift.data.store.stack import Stack
from coresift.data.stored_graph import StoredGraph
from coresift.dispatch.settings import current
from coresift.kernels.edges import NO_WEIGHTS, Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.store import IN, OUT, Entries
from coresift.kernels.types import F64Array

TIMES = ("integer", "large integer", "float", "date", "time", "time in UTC")


class RunEdges(Edges):
    """The edges of one type, or of any, in a stack of runs: by source, by target and by type."""

    def __init__(self, stack: Stack, edge_type: int, weights: Schema, directed: bool) -> None:
        """`weights` has the property that holds them, if any. Making the edges reads all once, to count."""
        self.n, self.directed, self.weighted = stack.n, directed, bool(weights)
        self._stack, self._type, self._weights = stack, edge_type, weights
        blocks = [(block.rows[0], len(block.rows)) for block in stack.blocks(OUT, edge_type=edge_type)]
        self._first_rows = [*(int(row) for row, _ in blocks), stack.n]
        self._starts = np.cumsum([0, *(size for _, size in blocks)])
        """The number of edges before each of `_first_rows`."""
        self._span = range(self._starts[-1])

    def __len__(self) -> int:
        return len(self._span)

    @property
    def nbytes(self) -> int:
        buffered = [run for run in self._stack.runs if not isinstance(run, StoredRun)]
        return sum(array.nbytes for run in buffered for side in run.sides for array in side)

    def _weights_of(self, edges: Entries) -> F64Array:
        """An edge without the property weighs 1."""
        for name, column in self._stack.properties_of(edges, self._weights).items():
            weights = np.array(column.cast(pa.float64(), safe=False).fill_null(1.0))
            if not np.isfinite(weights).all():
                raise InputError(f"the property {name!r} is infinite on some edge; pass ", Option("weight", None))
            return weights
        return NO_WEIGHTS

    def entries(self) -> Iterator[Entries]:
        """Yield the edges, in blocks."""
        begin, end = self._span.start, self._span.stop
        first, last = self._starts.searchsorted(begin, "right") - 1, self._starts.searchsorted(end)
        position = int(self._starts[first])
        for block in self._stack.blocks(OUT, self._first_rows[first], self._first_rows[last], self._type):
            if len((wanted := block.take(slice(max(begin - position, 0), max(end - position, 0)))).rows):
                yield wanted
            position += len(block.rows)

    def entries_at(self, positions: NDArray[np.int64]) -> Entries:
        """Return the edges at some ascending positions. Only their blocks are read."""
        owners = self._starts.searchsorted(positions, "right") - 1
        found = []
        for owner, first, count in zip(*np.unique(owners, return_index=True, return_counts=True), strict=True):
            blocks = self._stack.blocks(OUT, self._first_rows[owner], self._first_rows[owner + 1], self._type)
            found.append(Entries.joined(list(blocks)).take(positions[first : first + count] - self._starts[owner]))
        return Entries.joined(found)

    def runs(self, size: int) -> Iterator[Arcs]:
        blocks = (Arcs(block.rows, block.neighbors, self._weights_of(block)) for block in self.entries())
        return _in_runs(blocks, size)

    def _blocks_into(self, first: int, last: int, direction: Direction) -> Iterator[Arcs]:
        for reverse, keep_loops in self.orientations(direction):
            for block in self._stack.blocks(OUT if reverse else IN, first, last, self._type):
                found = Arcs(block.neighbors, block.rows, self._weights_of(block if reverse else block.reversed()))
                yield found if keep_loops else arcs.take(found, found.tails != found.heads)

    def arcs_into(self, first: int, last: int, direction: Direction, size: int) -> Iterator[Arcs]:
        return _in_runs(self._blocks_into(first, last, direction), size)

    def subrange(self, begin: int, end: int) -> "RunEdges":
        part = copy.copy(self)
        part._span = self._span[begin:end]
        return part


def _in_runs(blocks: Iterator[Arcs], size: int) -> Iterator[Arcs]:
    """Join or cut blocks into runs of at most `size` arcs, none of them empty."""
    waiting: list[Arcs] = []
    n_waiting = 0
    for piece in (block.run(first, first + size) for block in blocks for first in range(0, block.size, size)):
        if n_waiting + piece.size > size:
            run = Arcs._make(map(np.concatenate, zip(*waiting, strict=True)))
            waiting, n_waiting = [], 0
            yield run
        waiting.append(piece)
        n_waiting += piece.size
    if waiting:
        yield Arcs._make(map(np.concatenate, zip(*waiting, strict=True)))


def checked_property(schema: Schema, name: Any, option: str, kinds: tuple[str, ...]) -> Schema:
    """Return the schema of the one edge property that an option names."""
    if not isinstance(name, str) or schema.get(name) not in kinds:
        fitting = [known for known, kind in schema.items() if kind in kinds]
        raise InputError(Option(option), f" is {name!r}, but the edge properties that it can name are {fitting}")
    return {name: schema[name]}


class Snapshot(StoredGraph):
    """What `GraphStore.snapshot` gives. It stands for a `Graph` or for `Ratings` in any call, and never changes.

    Calls stream its edges from the store's files, as they do from shards. It stays usable after the store is closed.
    The files that it reads are not deleted for as long as it lives.

    Attributes
    ----------
    labels : numpy.ndarray
        In the order in which the store first saw them. Result arrays follow this order.
    n_vertices, n_edges, directed, weighted
        As in `Graph`. Edges of several types between two vertices are repeats.

    Examples
    --------
    >>> import coresift as cs
    >>> with cs.GraphStore("links.store") as s:
    ...     s.insert([1, 2], [2, 3])
    ...     before = s.snapshot()
    ...     s.insert(3, 1)
    >>> before
    <Snapshot: 3 vertices, 2 edges, directed>
    >>> before.degree("in")
    array([0, 1, 1])
    """

    def __init__(self, moment: Moment, schema: Schema, weights: Schema) -> None:
        self._moment, self._schema, self._weights = moment, schema, weights
        self._labels = moment.labels[moment.present] if len(moment.removed) else moment.labels

    @functools.cached_property
    def _stored(self) -> RunEdges:
        """The edges, among the vertices that were removed too."""
        moment = self._moment
        return RunEdges(moment.stack, moment.edge_type, self._weights, moment.directed)

    @functools.cached_property
    def _edges(self) -> Edges:  # type: ignore[override]
        moment = self._moment
        return MaskedEdges(self._stored, Masks.of(moment.present, None)) if len(moment.removed) else self._stored

    def _verify(self) -> None:
        self._moment.stack.verify()

    def __repr__(self) -> str:
        return f"<Snapshot: {self._summary}>"

    def changes_since(self, earlier: "Snapshot") -> Changes:
        """Return what turns another snapshot of the same store into this one. Properties are not compared.

        It reads only the runs that the two do not share.

        Examples
        --------
        >>> import coresift as cs
        >>> with cs.GraphStore("calls.store") as s:
        ...     s.insert(["ana", "bo"], ["bo", "cy"])
        ...     before = s.snapshot()
        ...     s.apply(["ana", "cy"], ["bo", "di"], [False, True])
        ...     changes = s.snapshot().changes_since(before)
        >>> changes.source, changes.target, changes.inserts
        (array(['ana', 'cy'], dtype=object), array(['bo', 'di'], dtype=object), array([False,  True]))
        """
        if not isinstance(earlier, Snapshot):
            raise TypeError(f"earlier must be a snapshot of the same store, not {type(earlier).__name__}")
        for snapshot in (earlier, self):
            snapshot._verify()
        return changes_between(earlier._moment, self._moment)

    @property
    def _has_ratings(self) -> bool:
        """Whether a property has a usual name for ratings. A weight does not count, since graphs have those too."""
        names = [name for name, kind in self._schema.items() if kind in NUMBERS and name != "weight"]
        return bool(roles.usual_columns(names, "value"))

    def _role(self, role: str, given: Any, kinds: tuple[str, ...]) -> Schema:
        """Return the property that an option names, or else the one with a usual name, if there is one."""
        if given is not None:
            return {} if given is False else checked_property(self._schema, given, role, kinds)
        names = [name for name, kind in self._schema.items() if kind in kinds]
        found = [names[i] for i in roles.usual_columns(names, role)]
        if len(found) > 1:
            raise InputError(f"the {role} could be any of {found}; call to_ratings with ", Option(role))
        return {name: self._schema[name] for name in found}

    def _column(self, places: NDArray[np.int64], wanted: Schema, role: str) -> NDArray[Any] | None:
        for name, column in self._moment.stack.properties_at(places, wanted).items():
            if 0 < column.null_count < len(column):
                advice = "; take a snapshot of one ", Option("type"), ", or call to_ratings with ", Option(role, False)
                raise InputError(f"{column.null_count:,} of {len(column):,} edges have no {name!r}", *advice)
            return None if column.null_count else np.asarray(column.to_numpy(zero_copy_only=False))
        return None

    def to_ratings(self, value: Any = None, time: Any = None) -> Ratings:
        """Return the edges as `Ratings` in memory: sources are users, and targets are items. Calls do this themselves.

        Parameters
        ----------
        value, time : str or False, optional
            Edge properties, or False for none. By default the value is the snapshot's weight; or else each is the
            property with a usual name, such as ``rating`` or ``timestamp``.

        Examples
        --------
        >>> import coresift as cs
        >>> with cs.GraphStore("films.store") as s:
        ...     s.insert(["ana", "ana", "bo"], ["Up", "Jaws", "Up"], rating=[5, 3, 4])
        ...     s.snapshot().to_ratings()
        <Ratings: 3 ratings, 2 users, 2 items>
        """
        values = self._weights if value is None and self._weights else self._role("value", value, NUMBERS)
        times = self._role("time", time, TIMES)
        current().require((2 * RATING_BYTES + 8 * len(times)) * self.n_edges, f"making ratings of {self}")
        self._verify()
        edges, labels = Entries.joined(list(self._stored.entries())), self._moment.labels
        places = self._moment.stack.locate(edges) if values or times else np.empty(0, np.int64)
        figures = self._column(places, values, "value"), self._column(places, times, "time")
        ratings = Ratings.from_arrays(labels[edges.rows], labels[edges.neighbors], *figures)
        ratings._value_name = next(iter(values), "") if figures[0] is not None else ""
        return ratings
