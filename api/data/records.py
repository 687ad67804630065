"""Reads the rows of files or frames as records: edges or ratings, each with two ids and perhaps some figures.

Blocks of rows are converted on several threads and kept in a `Store`, in memory or on disk. Then the ids are numbered.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import cells, dates
from coresift.data.errors import InputError, Option
from coresift.data.ids import Ids, number_pieces
from coresift.data.pipeline import in_threads
from coresift.data.spellings import checked_text_ids
from coresift.data.stores import Store, ids_as_text
from coresift.data.table import Location, Source, Table, is_text, shown
from coresift.data.worker_parts import Blocks

MAX_VALUE = 1e30  # a sum of repeated ratings must still fit float32
MAX_DESCRIBED = 3  # files whose columns are named in the notes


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


@dataclass
class Records:
    """What reading found, beside the columns in the store."""

    labels: list[NDArray[Any]] = field(default_factory=list)
    """The ids of each group."""
    n_rows: int = 0
    notes: list[str] = field(default_factory=list)
    """Which columns were taken for what, and what was passed over, for the user to check."""


class Kind(NamedTuple):
    """Which figures a block has. All blocks must have the same."""

    description: str
    location: Location


class _Block(NamedTuple):
    """A block of rows, converted."""

    location: Location
    pieces: dict[str, Any]
    n_rows: int
    n_skipped: int
    lone_ids: Ids | None
    """Sources that the file lists without a target."""

    @property
    def kind(self) -> Kind:
        values = "values" if "value" in self.pieces else "no values"
        if "time" not in self.pieces:
            return Kind(f"{values} and no times", self.location)
        times = "dates" if self.pieces["time"].dtype.kind == "M" else "numbers for times"
        return Kind(f"{values} and {times}", self.location)


def read_records(plans: list[Plan], options: IdOptions, store: Store[Any]) -> Records:
    """Read the sources into `store`, and number their ids."""
    records, n_skipped = Records(), 0
    first: Kind | None = None
    for plan, convert in zip(plans, converters(plans, options), strict=True):
        source, columns = plan
        origin = str(source.file)
        store.admit(origin, source.n_rows, sum(source.shape or ()), source.column_bytes * len(columns))
        declare_shape(plan, options, store)
        if not columns:  # an empty file
            continue
        with contextlib.closing(in_threads(convert, source.read(list(columns.values())))) as blocks:
            for block in blocks:
                if block.lone_ids is not None:
                    store.declare(next(iter(columns)), block.lone_ids)
                n_skipped += block.n_skipped
                if block.n_rows:
                    first = first or block.kind
                    refuse_other_kind(block.kind, first)
                    store.append(origin, block.pieces)
                    records.n_rows += block.n_rows
    records.labels = [number_ids(group, plans, options, records.n_rows, store) for group in store.id_groups]
    records.notes = notes_on(plans, n_skipped)
    return records


def declare_shape(plan: Plan, options: IdOptions, store: Store[Any]) -> None:
    """Add the ids of a format that says how many there are."""
    for role, count in zip(plan.columns, plan.source.shape or (), strict=False):
        ids = np.arange(1, count + 1)
        store.declare(role, ids_as_text(ids) if options.text_ids else ids)


def notes_on(plans: list[Plan], n_skipped: int, from_workers: Iterable[str] = ()) -> list[str]:
    """Return the notes on sources that have been read."""
    described = [note for plan in plans[:MAX_DESCRIBED] if plan.columns and (note := plan.describe())]
    notes = list(dict.fromkeys([*(note for plan in plans for note in plan.source.notes), *from_workers, *described]))
    return [*notes, f"skipped {n_skipped:,} row(s) without an id"] if n_skipped else notes


def _time_formats(plans: list[Plan], given: str | None) -> list[str | None]:
    """Return the format of each source's dates, or None if it has none in text. Day and month have one order in all."""
    formats = [given] * len(plans)
    unsettled = []
    for number, (source, columns) in enumerate(plans):
        i = columns.get("time")
        if given or i is None or not is_text(source.sample.columns[i].type):
            continue
        if any(map(dates.looks_like_date, source.sample.texts(i))):
            formats[number] = dates.YEAR_FIRST
            if dates.possible_formats([source.sample.columns[i]]) != [dates.YEAR_FIRST]:
                unsettled.append(number)

    def read_all() -> Iterator[pa.Array]:
        for source, columns in (plans[number] for number in unsettled):
            i = columns["time"]
            if source.parts:
                yield pa.concat_arrays(source.scan([i], functools.partial(_date_examples, i)))
            else:
                yield from (table.columns[i] for table in (source.read([i]) if source.can_reread else [source.sample]))

    if unsettled:
        source, columns = plans[unsettled[0]]
        found = dates.find_format(source.sample.columns[columns["time"]], read_all, source.sample.locate(0).error)
        formats = [found if number in unsettled else own for number, own in enumerate(formats)]
    return formats


def _date_examples(i: int, read: Callable[[], Blocks]) -> pa.Array:
    examples = [text for table in read() for text in dates.telling_examples(table.columns[i].cast(pa.large_string()))]
    return pa.array(dates.telling_examples(pa.array(examples, pa.large_string())), pa.large_string())


def converters(plans: list[Plan], options: IdOptions) -> list["Converter"]:
    formats = _time_formats(plans, options.time_format)
    return [Converter(plan, options._replace(time_format=own)) for plan, own in zip(plans, formats, strict=True)]


class Converter:
    """Converts the blocks of one source. What must be the same for all of them is settled from its first rows."""

    def __init__(self, plan: Plan, options: IdOptions) -> None:
        self.roles = list(plan.columns)
        self._columns = plan.columns
        self._options = options
        self._is_table = plan.source.kind == "table"
        sample = plan.source.sample
        self._id_columns = list(plan.columns.values())[:2]
        # Among text ids, NA may well be Namibia.
        self._marks_gaps = [i for i in self._id_columns if not options.text_ids and _holds_numbers(sample, i)]
        texts = [i for i in list(plan.columns.values())[2:] if is_text(sample.columns[i].type)]
        self._has_flags = plan.columns.get("value") in texts and cells.are_flags(sample.texts(plan.columns["value"]))
        self._decimals = {i: sample.decimal.settled(sample.columns[i]) for i in texts}

    def __call__(self, table: Table) -> _Block:
        lone_ids, n_skipped = None, 0
        first, second = self._id_columns
        if not self._is_table and (lone := table.lacks_id(second)).any():
            lone_ids = table.take(lone).ids(first, self._options.text_ids)
            table = table.take(~lone)
        if self._options.skip_missing:
            lacking = self.lacks_an_id(table)
            table, n_skipped = table.take(~lacking), int(lacking.sum())
        pieces = {role: self._column(table, role, i) for role, i in self._columns.items()}
        location = table.locate(0) if table.n_rows else Location(table.file)
        return _Block(location, pieces, table.n_rows, n_skipped, lone_ids)

    def lacks_an_id(self, table: Table) -> NDArray[np.bool_]:
        """Return the rows that `skip_missing` skips."""
        gaps = [cells.matches(table.columns[i].cast(pa.large_string()), cells.MISSING) for i in self._marks_gaps]
        return np.asarray(np.logical_or.reduce([*map(table.lacks_id, self._id_columns), *gaps]))

    def _column(self, table: Table, role: str, i: int) -> Any:
        if i in self._id_columns:
            return table.ids(i, self._options.text_ids)
        table = replace(table, decimal=self._decimals.get(i, table.decimal))
        if role == "time":
            return table.times(i, self._options.time_format)
        if role == "weight":
            return np.array(table.numbers(i), np.float64)
        return table.flags(i).astype(np.float32) if self._has_flags else _values(table, i)


def _holds_numbers(sample: Table, i: int) -> bool:
    pattern = f"{cells.NUMBER}|{cells.NO_VALUE}"
    return is_text(sample.columns[i].type) and all(re.fullmatch(pattern, cell) for cell in sample.texts(i))


def _values(table: Table, i: int) -> NDArray[np.float32]:
    values = table.numbers(i, "; if this is not the rating, pass ", Option("value"), ", or ", Option("value", False))
    table.refuse(np.abs(values) > MAX_VALUE, i, f"a number of at most {MAX_VALUE:g} in size")
    return values.astype(np.float32)


def refuse_other_kind(kind: Kind, first: Kind) -> None:
    if kind.description != first.description:
        problem = f"has {kind.description}, but {first.location.file or 'the frame'} has {first.description}; pass "
        raise kind.location.error(problem, Option("value", False), " or ", Option("time", False), " to do without")


def _is_from_text(plans: list[Plan]) -> bool:
    return not all(plan.source.sample.typed for plan in plans)


def mixes_as_text(plans: list[Plan]) -> bool:
    """Say whether integer ids become text if others are."""
    return _is_from_text(plans) or len(plans) > 1


def number_ids(
    group: tuple[str, ...],
    plans: list[Plan],
    options: IdOptions,
    n_rows: int,
    store: Store[Any],
    count_elsewhere: Callable[[tuple[str, ...], pa.Array], int] | None = None,
) -> NDArray[Any]:
    """Number the columns of some roles, and return their ids. Those from text follow the rule of `spellings`.

    If the store does not have every row, `count_elsewhere` counts the group's cells that hold one of some ids.
    """
    try:
        labels = store.number(group, as_text=mixes_as_text(plans))
    except ValueError as error:
        if not hasattr(error, "position"):  # it is not about one id
            raise
        raise InputError(f"{error}, or pass ", Option("text_ids", True), file=plans[0].source.sample.file) from error
    if not _is_from_text(plans) or options.text_ids or not (len(labels) and type(labels[0]) is str):
        return labels

    def count(ids: pa.Array) -> int:
        if count_elsewhere:
            return count_elsewhere(group, ids)
        is_counted = cells.as_mask(pc.is_in(pa.array(labels, ids.type), ids))
        return sum(int(is_counted[run].sum()) for role in group for run in store.indices(role))

    integers = checked_text_ids(labels, n_rows * len(group), lambda ids: _find_first(ids, group, plans), count)
    samples = [(source.sample, columns[role]) for source, columns in plans for role in group if columns]
    if integers is None or any(sample.typed and is_text(sample.columns[i].type) for sample, i in samples):
        return labels
    labels, indices = number_pieces([integers])
    for role in group:
        store.renumber(role, indices)
    return labels


def _find_first(ids: pa.Array, group: tuple[str, ...], plans: list[Plan]) -> tuple[Location, str]:
    """Return the first cell that holds one of the ids, and that id. Of a pipe, only the first rows can be searched."""
    for source, columns in plans:
        used = [columns[role] for role in group]
        for found in filter(None, source.scan(used, functools.partial(_search, ids, used))):
            return found
    return Location(plans[0].source.sample.file), ids[0].as_py()


def _search(ids: pa.Array, used: list[int], read: Callable[[], Blocks]) -> tuple[Location, str] | None:
    for table in read():
        texts = [table.columns[i].cast(ids.type) for i in used]
        is_found = np.column_stack([cells.as_mask(pc.is_in(text, ids)) for text in texts])
        for row, j in np.argwhere(is_found)[:1].tolist():
            return table.locate(row), texts[j][row].as_py()
    return None
