"""Batches of writes, and the buffer that holds those since the last run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coresift.data.archive import expect
from coresift.data.store import properties
from coresift.data.store.properties import Columns, Schema
from coresift.data.store.runs import Run, side_of
from coresift.kernels.store import DELETED, NO_TAGS, Entries
from coresift.kernels.store.rows import stable_order

ENTRY_BYTES = 10  # in a batch, without properties
MIN_BATCH_WEIGHT = 64  # entries: what even a batch of one costs to hold, and to read from the log
GROWTH = 4  # each sorted part of the buffer is at least so many times as large as the next


class Batch(NamedTuple):
    """Edges and tombstones in the order in which they were written, with sources as rows."""

    entries: Entries
    columns: Columns

    @property
    def size(self) -> int:
        return len(self.entries.rows)

    @property
    def weight(self) -> int:
        """How many entries without properties would fill the buffer as much."""
        return max(self.size + sum(column.nbytes for column in self.columns.values()) // ENTRY_BYTES, MIN_BATCH_WEIGHT)

    def split(self, count: int) -> Iterator["Batch"]:
        """Yield at most `count` pieces of about the same size."""
        step = -(-self.size // count)
        for rows in (slice(first, first + step) for first in range(0, self.size, step)):
            yield Batch(self.entries.take(rows), {name: column[rows] for name, column in self.columns.items()})

    def encode(self) -> bytes:
        """Return the batch as the log holds it."""
        sources, targets, tags = self.entries
        tags = tags if tags.any() else NO_TAGS
        numbers = b"".join([np.array([self.size, len(tags)], "<i8").data, sources.data, targets.data, tags.data])
        return b"".join([numbers, bytes(-len(numbers) % 8), properties.encode(self.columns)])

    @classmethod
    def decode(cls, record: bytes, n_vertices: int, n_types: int) -> "Batch":
        size, n_tags = np.frombuffer(record, "<i8", 2).tolist()
        sources, targets = ends = np.frombuffer(record, "<u4", 2 * size, 16).reshape(2, size)
        end = 16 + 8 * size + 2 * n_tags
        tags = np.frombuffer(record, "<u2", size, 16 + 8 * size) if n_tags else np.zeros(size, np.uint16)
        expect(ends.max() < n_vertices and tags.max() >> 1 < n_types)
        (columns,) = properties.decode(record[end + -end % 8 :]) or [{}]
        return cls(Entries(sources, targets, tags), columns)


def _sorted_pairs(entries: Entries) -> Entries:
    """Sort edges without a tag, and drop repeats. They carry nothing, so it takes one sort and no permutation."""
    halves = np.empty((len(entries.rows), 2), "<u4")
    halves[:, 1], halves[:, 0] = entries.rows, entries.neighbors
    keys = halves.view("<i8").ravel()
    keys.sort()
    if not (differs := keys[1:] != keys[:-1]).all():
        halves = keys[np.append(differs, True)].view("<u4").reshape(-1, 2)
    return Entries(halves[:, 1].copy(), halves[:, 0].copy(), entries.tags[: len(halves)])


def sorted_run(batches: Sequence[Batch], schema: Schema) -> Run:
    """Sort batches into a run in memory. Of the entries for one edge, the last holds."""
    entries = Entries.joined([batch.entries for batch in batches])
    used = {name: kind for name, kind in schema.items() if any(name in batch.columns for batch in batches)}
    if not (used or entries.tags.any()):
        entries = _sorted_pairs(entries)
        return Run((side_of(entries), side_of(_sorted_pairs(entries.reversed()))), [])

    types = entries.tags >> 1
    order = np.arange(len(types))
    for keys in (types, entries.neighbors, entries.rows)[0 if types.any() else 1 :]:
        order = order[stable_order(keys[order])]
    sources, targets, tags = by_source = entries.take(order)
    differs = (sources[1:] != sources[:-1]) | (targets[1:] != targets[:-1]) | ((tags[1:] ^ tags[:-1]) > DELETED)
    if not differs.all():
        is_last = np.append(differs, True)
        by_source, order = by_source.take(is_last), order[is_last]
    by_target = by_source.take(stable_order(by_source.neighbors)).reversed()

    columns = properties.joined([properties.conformed(batch.columns, batch.size, used) for batch in batches], used)
    return Run((side_of(by_source), side_of(by_target)), [properties.taken(columns, order)] if used else [])


class Buffer:
    """The batches that only the log has. They are sorted when a query needs them, into a few runs in memory."""

    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self.weight = 0
        self._sorted: list[tuple[int, int, Run]] = []
        """For each run: the end of its batches, their number of entries, and the run."""

    def append(self, batch: Batch) -> None:
        self.batches.append(batch)
        self.weight += batch.weight

    def runs(self, schema: Schema) -> list[Run]:
        """Return the runs, oldest first. Each entry is sorted a logarithmic number of times."""
        kept = list(self._sorted)
        if unsorted := self.batches[kept[-1][0] if kept else 0 :]:
            size = sum(batch.size for batch in unsorted)
            while kept and kept[-1][1] < GROWTH * size:
                size += kept.pop()[1]
            run = sorted_run(self.batches[kept[-1][0] if kept else 0 :], schema)
            self._sorted = [*kept, (len(self.batches), size, run)]
        return [run for _, _, run in self._sorted]
