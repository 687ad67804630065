"""Reads the rows of files or frames as records: edges or ratings, each with two ids and perhaps some figures.

Blocks of rows are converted on several threads and kept in a `Store`, in memory or on disk. Then the ids are numbered.
"""

import abc
import collections
import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import cells, graph_memory
from coresift.data.errors import Option
from coresift.data.ids import Ids, number_pieces
from coresift.data.spellings import checked_text_ids
from coresift.data.table import Location, Source, Table, is_text, shown
from coresift.dispatch.settings import current
from coresift.kernels.memory import require

MAX_VALUE = 1e30  # a sum of repeated ratings must still fit float32
MAX_READING_THREADS = 8  # more only wait for the one that reads the file
MAX_DESCRIBED = 3  # files whose columns are named in the notes
BYTES_PER_ID = 48  # of a matrix, which may have more ids than entries

Item = TypeVar("Item")
Result = TypeVar("Result")
Stored = TypeVar("Stored")


def reading_threads() -> int:
    return min(current().thread_count, MAX_READING_THREADS)


@contextlib.contextmanager
def lean_pool() -> Iterator[None]:
    """Let Arrow use the system's allocator. Its own keeps what each thread has freed, which would count as used."""
    usual = pa.default_memory_pool()
    if is_swapped := usual.backend_name != "system" and current().memory_limit is not None:
        pa.set_memory_pool(pa.system_memory_pool())
    try:
        yield
    finally:
        if is_swapped:
            pa.set_memory_pool(usual)
        usual.release_unused()


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield the function's results in order, while threads work on the next few items."""
    items, threads = iter(items), reading_threads()
    first = list(itertools.islice(items, 2 if threads > 1 else 0))
    if len(first) < 2:
        yield from map(function, itertools.chain(first, items))
        return
    with ThreadPoolExecutor(threads, "coresift") as pool:
        pending: collections.deque[Future[Result]] = collections.deque(pool.submit(function, item) for item in first)
        first.clear()
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
        except ValueError:
            for future in pending:  # a fault further up in the file is the one to name
                yield future.result()
            raise
        while pending:
            yield pending.popleft().result()


class IdOptions(NamedTuple):
    """What the caller says of ids and times."""

    text_ids: bool = False
    skip_missing: bool = False
    time_format: str | None = None


class Plan(NamedTuple):
    """A source, and the column of each role, the two ids first."""

    source: Source
    columns: dict[str, int]

    def describe(self) -> str | None:
        """Say what was taken for each role. A column without a name is known by its first cell."""
        sample, kind = self.source.sample, self.source.kind
        if kind in ("lists", "matrix"):
            first, second = list(self.columns)[:2]
            if kind == "lists":
                return f"each line is a {first}, and then its {second}s"
            return f"each row is a {first}, each column one {second}, and each cell that is not empty an entry"
        names = {i: repr(sample.name(i)) for i in self.columns.values()}
        for i in names if sample.n_rows and not sample.header else ():
            names[i] += f" (such as {shown(sample.texts(i, 1)[0])})"
        described = ", ".join(f"{role} {names[i]}" for role, i in self.columns.items())
        return f"columns: {described}" if kind == "table" else None


class Store(abc.ABC, Generic[Stored]):
    """Keeps a column for each role while it arrives in pieces. Each of `id_groups` shares one set of ids."""

    def __init__(self, id_groups: list[tuple[str, ...]]) -> None:
        self.id_groups = id_groups
        self.columns: dict[str, Stored] = {}
        """A column of ids is there once it is numbered."""

    @abc.abstractmethod
    def admit(self, origin: str, n_rows: int, n_ids: int) -> None:
        """Refuse now so many more rows and ids, if they could not be kept."""

    @abc.abstractmethod
    def append(self, origin: str, pieces: dict[str, Any]) -> None:
        """Add rows, as a piece of each column."""

    @abc.abstractmethod
    def declare(self, role: str, ids: Ids) -> None:
        """Add ids that exist even if no row has them."""

    @abc.abstractmethod
    def number(self, group: tuple[str, ...], as_text: bool) -> NDArray[Any]:
        """Turn columns of ids into indices, and return the labels. With `as_text`, all ids are text if any is."""

    @abc.abstractmethod
    def renumber(self, role: str, indices: NDArray[np.uint32]) -> None:
        """Replace each index i of a numbered column by ``indices[i]``."""


class MemoryStore(Store[NDArray[Any]]):
    """Holds the pieces, and refuses them once they outgrow memory. The result needs `row_bytes` for each row."""

    def __init__(self, id_groups: list[tuple[str, ...]], row_bytes: int) -> None:
        super().__init__(id_groups)
        self._pieces: dict[str, list[Any]] = collections.defaultdict(list)
        self._declared: dict[str, list[Ids]] = collections.defaultdict(list)
        self._row_bytes, self._needed, self._free = row_bytes, 0, current().free_memory()

    def admit(self, origin: str, n_rows: int, n_ids: int) -> None:
        what = f"at least {n_rows:,} rows" if n_rows >= n_ids else f"{n_ids:,} ids"
        require(self._needed + n_rows * self._row_bytes + n_ids * BYTES_PER_ID, self._free, f"{origin}: reading {what}")

    def append(self, origin: str, pieces: dict[str, Any]) -> None:
        self._needed += len(next(iter(pieces.values()))) * self._row_bytes
        self._needed += sum(piece.nbytes for piece in pieces.values())
        require(self._needed, self._free, f"{origin}: reading this far")
        for role, piece in pieces.items():
            self._pieces[role].append(piece)

    def declare(self, role: str, ids: Ids) -> None:
        self._needed += len(ids) * BYTES_PER_ID
        self._declared[role].append(ids)

    def number(self, group: tuple[str, ...], as_text: bool) -> NDArray[Any]:
        sizes = [sum(map(len, self._pieces[role])) for role in group]
        pieces = [piece for held in (self._pieces, self._declared) for role in group for piece in held.pop(role, [])]
        if as_text and any(isinstance(piece, pa.Array) for piece in pieces):
            pieces = [_as_text(piece) for piece in pieces]
        pa.default_memory_pool().release_unused()
        graph_memory.require_numbering(pieces, self._needed)
        labels, indices = number_pieces(pieces)
        self.columns |= dict(zip(group, np.split(indices, np.cumsum(sizes)), strict=False))
        del pieces
        pa.default_memory_pool().release_unused()
        return labels

    def renumber(self, role: str, indices: NDArray[np.uint32]) -> None:
        self.columns[role] = indices[self.columns[role]]

    def figures(self, role: str) -> NDArray[Any] | None:
        """Return a column that holds no ids, if any row had it, and let go of its pieces."""
        pieces = self._pieces.pop(role, None)
        return np.concatenate(pieces) if pieces else None


def _as_text(ids: Ids) -> Ids:
    return pa.array(ids).cast(pa.string()) if isinstance(ids, np.ndarray) and ids.dtype.kind == "i" else ids


@dataclass
class Records:
    """What reading found, beside the columns in the store."""

    labels: list[NDArray[Any]] = field(default_factory=list)
    """The ids of each group."""
    n_rows: int = 0
    notes: list[str] = field(default_factory=list)
    """Which columns were taken for what, and what was passed over, for the user to check."""


class _Block(NamedTuple):
    """A block of rows, converted."""

    location: Location
    pieces: dict[str, Any]
    n_rows: int
    n_skipped: int
    lone_ids: Ids | None


def read_records(plans: list[Plan], options: IdOptions, store: Store[Any]) -> Records:
    """Read the sources into `store`, and number their ids."""
    records, n_skipped = Records(), 0
    first: tuple[str, _Block] | None = None
    for plan in plans:
        source, origin = plan.source, str(plan.source.sample.file or "frame")
        store.admit(origin, source.n_rows, sum(source.shape or ()))
        for role, count in zip(plan.columns, source.shape or (), strict=False):
            ids = np.arange(1, count + 1)
            store.declare(role, _as_text(ids) if options.text_ids else ids)
        if not plan.columns:  # an empty file
            continue
        for block in in_threads(_converter(plan, options), source.read(list(plan.columns.values()))):
            if block.lone_ids is not None:
                store.declare(next(iter(plan.columns)), block.lone_ids)
            n_skipped += block.n_skipped
            if block.n_rows:
                first = first or (origin, block)
                _refuse_other_kind(block, *first)
                store.append(origin, block.pieces)
                records.n_rows += block.n_rows

    texts = [plan for plan in plans if not plan.source.sample.typed]
    for group in store.id_groups:
        labels = store.number(group, as_text=bool(texts) or len(plans) > 1)
        if (
            texts
            and labels.dtype == object
            and not options.text_ids
            and all(type(label) is str for label in labels[:1])
        ):
            labels = _apply_id_rule(labels, group, plans, records.n_rows * len(group), store)
        records.labels.append(labels)

    described = [note for plan in plans[:MAX_DESCRIBED] if plan.columns and (note := plan.describe())]
    records.notes = list(dict.fromkeys([*(note for plan in plans for note in plan.source.notes), *described]))
    if n_skipped:
        records.notes.append(f"skipped {n_skipped:,} row(s) without an id")
    return records


def _converter(plan: Plan, options: IdOptions) -> Callable[[Table], _Block]:
    """Return the function that converts a source's blocks. What must be the same for all of them is settled here."""
    source, columns = plan
    sample, id_columns = source.sample, list(columns.values())[:2]
    time_format = source.time_format(columns["time"], options.time_format) if "time" in columns else None
    value = columns.get("value")
    has_flags = value is not None and is_text(sample.columns[value].type) and cells.are_flags(sample.texts(value))
    # Among text ids, NA may well be Namibia.
    marks_gaps = [i for i in id_columns if not options.text_ids and _holds_numbers(sample, i)]

    def convert(table: Table) -> _Block:
        lone_ids, n_skipped = None, 0
        if source.kind != "table" and (lone := table.lacks_id(id_columns[1])).any():
            lone_ids = table.take(lone).ids(id_columns[0], options.text_ids)
            table = table.take(~lone)
        if options.skip_missing:
            gaps = [cells.matches(table.columns[i], cells.MISSING) for i in marks_gaps]
            lacking = np.logical_or.reduce([*map(table.lacks_id, id_columns), *gaps])
            table, n_skipped = table.take(~lacking), int(lacking.sum())
        pieces: dict[str, Any] = {}
        for role, i in columns.items():
            if role == "time":
                pieces[role] = table.times(i, time_format)
            elif role == "value":
                pieces[role] = table.flags(i).astype(np.float32) if has_flags else _values(table, i)
            elif role == "weight":
                pieces[role] = np.array(table.numbers(i), np.float64)
            else:
                pieces[role] = table.ids(i, options.text_ids)
        return _Block(
            table.locate(0) if table.n_rows else Location(table.file), pieces, table.n_rows, n_skipped, lone_ids
        )

    return convert


def _holds_numbers(sample: Table, i: int) -> bool:
    pattern = f"{cells.NUMBER}|{cells.NO_VALUE}"
    return is_text(sample.columns[i].type) and all(re.fullmatch(pattern, cell) for cell in sample.texts(i))


def _values(table: Table, i: int) -> NDArray[np.float32]:
    values = table.numbers(i, "; if this is not the rating, pass ", Option("value"), ", or ", Option("value", False))
    table.refuse(np.abs(values) > MAX_VALUE, i, f"a number of at most {MAX_VALUE:g} in size")
    return values.astype(np.float32)


def _kind_of(block: _Block) -> str:
    values = "values" if "value" in block.pieces else "no values"
    if "time" not in block.pieces:
        return f"{values} and no times"
    return f"{values} and {'dates' if block.pieces['time'].dtype.kind == 'M' else 'numbers for times'}"


def _refuse_other_kind(block: _Block, origin: str, first: _Block) -> None:
    if _kind_of(block) != _kind_of(first):
        problem = f"has {_kind_of(block)}, but {origin} has {_kind_of(first)}; pass "
        raise block.location.error(problem, Option("value", False), " or ", Option("time", False), " to do without")


def _apply_id_rule(
    labels: NDArray[Any], group: tuple[str, ...], plans: list[Plan], n_cells: int, store: Store[Any]
) -> NDArray[Any]:
    """Return the labels of ids from text, which may turn out to be integers."""

    def search(ids: pa.Array) -> tuple[Location, str | None, int]:
        first, count = None, 0
        for source, columns in plans:
            used = [columns[role] for role in group]
            for table in source.read(used) if source.can_reread else ():
                for i in used:
                    text = table.columns[i].cast(ids.type)
                    rows = np.flatnonzero(cells.as_mask(pc.is_in(text, ids)))
                    count += len(rows)
                    if len(rows) and (first is None or (first[0] is table and rows[0] < first[1])):
                        first = table, int(rows[0]), text[int(rows[0])].as_py()
        if first is None:
            return Location(plans[0].source.sample.file), None, 0
        return first[0].locate(first[1]), first[2], count

    integers = checked_text_ids(labels, n_cells, search)
    declared_text = any(
        source.sample.typed and is_text(source.sample.columns[columns[role]].type)
        for source, columns in plans
        for role in group
    )
    if integers is None or declared_text:
        return labels
    labels, indices = number_pieces([integers])
    for role in group:
        store.renumber(role, indices)
    return labels
