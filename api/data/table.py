"""Columns of a file or a frame, which turn into ids, numbers or times with errors that say where a bad cell is."""

import bisect
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import cells, dates
from coresift.data.cells import DecimalMark, as_mask, matches
from coresift.data.errors import InputError, Option
from coresift.data.ids import Ids, as_ids
from coresift.data.worker_parts import Blocks, RowPart, Step, scan_parts
from coresift.dispatch.settings import current
from coresift.kernels.memory import require

SAMPLE_ROWS = 100  # that show what a table's columns hold
HELD_COPIES = 3  # of a whole table: as read, as numbers, and as a result

Found = TypeVar("Found")


class Location(NamedTuple):
    """Where a row is: its line in a text file, or else its number from 0."""

    file: Path | None
    line: int | None = None
    row: int | None = None
    partition: int | None = None
    """Of a Dask frame. Its rows are numbered from 0."""

    def __str__(self) -> str:
        if self.partition is not None:
            return f"partition {self.partition}, row {self.row}"
        return f"row {self.row}" if self.line is None else f"line {self.line}"

    def error(self, *parts: str | Option) -> InputError:
        where = [f"{self}: "] if self.line is None and self.row is not None else []
        return InputError(*where, *parts, file=self.file, line=self.line, row=self.row)


def on_lines(file: Path, lines: NDArray[Any] | range) -> Callable[[int], Location]:
    """Return the `locate` of a table whose rows stand on these lines."""
    return lambda row: Location(file, int(lines[row]))


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string())


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def decoded(column: pa.Array) -> pa.Array:
    """Undo the encodings that Arrow's functions do not all take."""
    if pa.types.is_dictionary(column.type):
        if column.type.value_type == pa.string_view():  # polars' categories
            column = column.cast(pa.dictionary(column.type.index_type, pa.large_string()))
        if is_text(column.type.value_type):
            chunks = getattr(column, "chunks", [column])
            size = sum(pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0 for chunk in chunks)
            current().require(size, f"spelling out {len(column):,} categories")
        return decoded(column.cast(column.type.value_type))
    if isinstance(column.type, pa.FixedShapeTensorType):
        return column.cast(column.type.storage_type)
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary(), pa.float16(): pa.float32()}
    return column.cast(plain[column.type]) if column.type in plain else column


def arrow_column(values: NDArray[Any]) -> pa.Array:
    """Return a column of values, or of lists if each row has several."""
    flat = pa.array(values.astype(values.dtype.newbyteorder("=")).ravel())
    return pa.FixedSizeListArray.from_arrays(flat, values[0].size) if values.ndim > 1 else flat


def shown(cell: Any) -> str:
    """Return a cell as an error quotes it."""
    if cell in ("", None):
        return "an empty cell"
    return repr(cell[:60] + "..." if len(cell) > 60 else cell) if isinstance(cell, str) else str(cell)[:60]


@dataclass(frozen=True)
class Table:
    """Some rows of a file or a frame, with the columns that were asked for, by their numbers."""

    file: Path | None
    header: list[str] | None
    columns: Mapping[int, pa.Array]
    n_rows: int
    locate: Callable[[int], Location]
    typed: bool = True
    """False for delimited text, where every cell is text that may spell a number."""
    decimal: DecimalMark = field(default_factory=DecimalMark)
    index: tuple[int, ...] = ()
    """The columns that were a pandas index. They are numbered last, but come first where position decides."""

    def take(self, rows: NDArray[Any]) -> "Table":
        """Return some rows, by a mask or by their numbers. They still know where they came from."""
        rows = np.flatnonzero(rows) if rows.dtype == np.bool_ else rows
        columns = {i: column.take(rows) for i, column in self.columns.items()}
        locate = self.locate
        return replace(self, columns=columns, n_rows=len(rows), locate=lambda row: locate(int(rows[row])))

    def head(self, count: int = SAMPLE_ROWS) -> "Table":
        return self.take(np.arange(min(self.n_rows, count)))

    def name(self, i: int) -> str | int:
        return self.header[i] if self.header and self.header[i] else i

    def texts(self, i: int, count: int | None = SAMPLE_ROWS) -> list[str]:
        """Return a column's first cells, or all, as text, whatever its type."""
        column = self.columns[i][:count]
        if is_text(column.type) and not column.null_count:
            return list(column.to_numpy(zero_copy_only=False))
        if pa.types.is_temporal(column.type) and not pa.types.is_interval(column.type):
            column = column.cast(pa.string())  # Python has no nanoseconds
        if pa.types.is_nested(column.type):
            return ["[...]"] * len(column)
        return ["" if value is None else str(value) for value in column.to_pylist()]

    def error(self, row: int, i: int, *problem: str | Option) -> InputError:
        return self.locate(row).error(f"column {self.name(i)!r}: ", *problem)

    def refuse(self, bad: NDArray[np.bool_], i: int, expected: str, *advice: str | Option) -> None:
        """Raise for the first bad cell of a column, if there is one."""
        if bad.any():
            row = int(bad.argmax())
            raise self.error(row, i, f"expected {expected}, but found {shown(self.columns[i][row].as_py())}", *advice)

    def _wrong_type(self, i: int, expected: str) -> InputError:
        problem = f"column {self.name(i)!r} holds values of type {self.columns[i].type}, not {expected}"
        return InputError(problem, file=self.file)

    def lacks_id(self, i: int) -> NDArray[np.bool_]:
        column = self.columns[i]
        if is_text(column.type):
            return ~as_mask(pc.greater(pc.binary_length(column), 0))
        return as_mask(column.is_null(nan_is_null=True))

    def ids(self, i: int, text_ids: bool = False) -> Ids:
        """Return a column of ids. Text that has no type becomes integers if all its cells are plain ones."""
        column = self.columns[i]
        if not (self.typed or text_ids) and (integers := cells.plain_integers(column, narrow=True)) is not None:
            return integers
        if pa.types.is_nested(column.type):
            raise self._wrong_type(i, "ids")
        self.refuse(self.lacks_id(i), i, "an id", "; pass ", Option("skip_missing", True), " to skip such rows")
        if is_text(column.type):
            if not self.typed and isinstance(column, pa.Array):
                return column
            # A copy also gives up the spare half that the buffers of a Parquet reader may have.
            column = column.cast(pa.large_string()) if column.nbytes >= 2**31 else column
            return pa.concat_arrays(getattr(column, "chunks", [column]) or [pa.array([], column.type)])
        try:
            ids = as_ids(column, "ids")
        except ValueError as error:
            self.refuse(np.arange(self.n_rows) == getattr(error, "position", None), i, "an integer or a text as the id")
            raise
        return pa.array(map(str, ids.tolist()), pa.string()) if text_ids else ids

    @functools.cached_property
    def _plain(self) -> dict[int, NDArray[Any] | None]:
        return {}

    def plain_values(self, i: int) -> NDArray[Any] | None:
        """Return `cells.parse_plain` of a text column. The next `values` of that column takes the result over."""
        if i not in self._plain:
            self._plain[i] = cells.parse_plain(self.columns[i], self.decimal)
        return self._plain[i]

    def values(self, i: int) -> NDArray[Any]:
        """Return a column as numbers, with NaN where a cell is none. A column of lists gives a matrix."""
        column = self.columns[i]
        if is_text(column.type):
            plain = self._plain.pop(i, None)
            return plain if plain is not None else cells.parse_numbers(column, self.decimal)[1]
        flat = pc.list_flatten(column) if is_list(column.type) else column
        if not (is_number(flat.type) or flat.type in (pa.bool_(), pa.null())):
            raise self._wrong_type(i, "numbers")
        if flat.null_count or pa.types.is_decimal(flat.type):
            flat = flat.cast(pa.float64(), safe=False)
        if not is_list(column.type):
            return np.asarray(flat)
        lengths = np.asarray(pc.list_value_length(column).fill_null(0))
        usual = int(np.bincount(lengths, minlength=2)[1:].argmax()) + 1
        self.refuse(lengths != usual, i, f"a list of {usual} numbers")
        return np.asarray(flat).reshape(self.n_rows, usual)

    def numbers(self, i: int, *advice: str | Option, lists: bool = False) -> NDArray[Any]:
        """Return `values`, all of which must be finite. The `advice` is for a column without any number."""
        if is_list(self.columns[i].type) and not lists:
            raise self._wrong_type(i, "numbers")
        values = self.values(i)
        finite = np.isfinite(values) if values.ndim == 1 else np.isfinite(values).all(axis=1)
        if finite.all():
            return values
        row = int(finite.argmin())
        if re.fullmatch(cells.DECIMALS_OR_THOUSANDS, cell := str(self.columns[i][row].as_py())):
            options = "pass ", Option("decimal", "."), " or ", Option("decimal", ",")
            remedy = ("convert the column to numbers",) if self.typed else options
            raise self.error(row, i, f"{cell!r} could have decimals or thousands; ", *remedy)
        self.refuse(~finite, i, "a finite number", *(() if finite.any() else advice))
        return values

    def flags(self, i: int) -> NDArray[np.bool_]:
        """Return a column of text such as yes and no as truth values."""
        yes = matches(self.columns[i], cells.YES)
        self.refuse(~(yes | matches(self.columns[i], cells.NO)), i, "true or false, or yes or no")
        return yes

    def times(self, i: int, time_format: str | None) -> NDArray[Any]:
        """Return a column of numbers, or of dates. Text holds dates if there is a `time_format`."""
        column = self.columns[i]
        advice = "; pass ", Option("time", False), " to ignore the column"
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            self.refuse(as_mask(column.is_null()), i, "a time", *advice)
            return np.asarray(column)
        if time_format:
            if pa.types.is_nested(column.type):
                raise self._wrong_type(i, "times")
            times = dates.parse_dates(column.cast(pa.string()), time_format)
            self.refuse(np.isnat(times), i, "a date", *advice, ", or ", Option("time_format"), " to describe it")
            return times
        if is_text(column.type) and (integers := cells.plain_integers(column)) is not None:
            return integers
        numbers = self.numbers(i, *advice, ", or ", Option("time_format"), " if it holds dates")
        are_whole = numbers.dtype.kind in "biu" and numbers.max(initial=0) < 2**63
        return numbers.astype(np.int64 if are_whole else np.float64)


def typed_table(
    file: Path | None, header: list[str] | None, columns: Mapping[int, pa.Array], n_rows: int, first_row: int = 0
) -> Table:
    """Return Arrow's columns as a table, whose rows are numbered from `first_row`."""
    plain = {i: decoded(column) for i, column in columns.items()}
    return Table(file, header, plain, n_rows, lambda row: Location(file, row=first_row + row))


@dataclass(frozen=True)
class Source:
    """An opened file, or a frame: its first rows, what it says about itself, and a way to read it all."""

    sample: Table
    """The first rows, with all columns."""
    read: Callable[[list[int]], Iterator[Table]]
    """Yields all rows, a block at a time, with at least the columns of these numbers. Each call starts anew."""
    notes: list[str] = field(default_factory=list)
    """What was passed over, for the user to check. Reading may add to it."""
    n_rows: int = 0
    """At least so many rows are to come."""
    can_reread: bool = True
    kind: str = "table"
    """``"table"``; ``"lists"``, one column with a list on each row; or a format whose columns are a source, a target
    and perhaps a value. There, a row without a target only says that its source exists."""
    directed: bool | None = None
    """What the file declares, if it does."""
    bipartite: bool = False
    """Whether the file declares that sources and targets are numbered apart."""
    shape: tuple[int, int] | None = None
    """For a format that numbers its sources and targets from 1, how many there are."""
    array: NDArray[Any] | None = None
    """The whole table, if it is a matrix in memory or mapped."""
    column_bytes: int = 0
    """What its decoder holds for each column that is being read."""
    parts: Callable[[list[int]], list[RowPart]] | None = None
    """If the workers are to read the rows: their parts, in order, with at least the columns of these numbers."""

    @property
    def file(self) -> Path:
        return self.sample.file or Path("frame")

    def through(self, step: Step, needs: Callable[[list[int]], list[int]] = list) -> "Source":
        """Return the source with the blocks of each part passed through `step`, which may be sent to a worker.

        ``needs(used)`` are the columns that it reads to give those `used`. The sample stays as it is.
        """
        read, parts = self.read, self.parts
        new_parts = None if parts is None else lambda used: [part.through(step) for part in parts(needs(used))]
        return replace(self, read=lambda used: step(read(needs(used))), parts=new_parts)

    def changed(self, change: Callable[[Table], Table], needs: Callable[[list[int]], list[int]] = list) -> "Source":
        """As `through`, for a change to each block."""
        return self.through(functools.partial(map, change), needs)

    def then(self, other: "Source") -> "Source":
        """Return the source with the rows of another after its own."""

        def read(used: list[int]) -> Blocks:
            yield from self.read(used)
            yield from other.read(used)

        first, second = self.parts, other.parts
        return replace(self, read=read, parts=(lambda used: first(used) + second(used)) if first and second else None)

    def scan(self, used: list[int], function: Callable[[Callable[[], Blocks]], Found]) -> list[Found]:
        """Return ``function(read)`` for each part, from where its rows are. Of a pipe, it sees only the first rows."""
        if self.parts:
            return scan_parts(current(), [(function, part) for part in self.parts(used)])
        return [function(lambda: self.read(used) if self.can_reread else iter([self.sample]))]


def no_rows(source: Source, what: str = "rows") -> InputError:
    return InputError(f"has no {what}" if source.sample.file else f"the frame has no {what}", file=source.sample.file)


def refuse_other_columns(first: Table, other: Table) -> None:
    names, own = ([name.casefold() for name in table.header or [""] * len(table.columns)] for table in (first, other))
    if names != own:
        columns = [table.header or f"{len(table.columns)} columns without names" for table in (other, first)]
        raise InputError(f"has {columns[0]}, but {first.file} has {columns[1]}", file=other.file)


def _joined(pieces: list[pa.Array], name: str | int, file: Path | None) -> pa.ChunkedArray:
    """Return the pieces of a column as one. Beside text, numbers become text."""
    try:
        if len({piece.type for piece in pieces}) == 1:
            return pa.chunked_array(pieces)
        if any(is_text(piece.type) for piece in pieces):
            return pa.chunked_array([piece.cast(pa.large_string()) for piece in pieces])
        return pa.concat_tables([pa.table({"": piece}) for piece in pieces], promote_options="permissive")[0]
    except pa.ArrowException as error:
        raise InputError(f"column {name!r} changes its type from part to part ({error})", file=file) from error


def whole_table(sources: list[Source], used: list[int] | None = None) -> Table:
    """Read all rows of some sources, which have the same columns, into one table. It has those `used`, or all."""
    first, free = sources[0].sample, current().free_memory()
    used = list(first.columns) if used is None else used
    pieces: dict[int, list[pa.Array]] = {i: [] for i in used}
    starts = [0]  # the first row of each block, and the end
    locators, size = [], 0
    for source in sources:
        refuse_other_columns(first, source.sample)
        for table in source.read(used):
            for i in used:
                pieces[i].append(table.columns[i])
                size += pieces[i][-1].nbytes
            starts.append(starts[-1] + table.n_rows)
            locators.append(table.locate)
            require(HELD_COPIES * size, free, f"{table.file}: reading its first {starts[-1]:,} rows")

    def locate(row: int) -> Location:
        block = bisect.bisect_right(starts, row) - 1
        return locators[block](row - starts[block])

    columns = {i: _joined(pieces[i] or [first.columns[i][:0]], first.name(i), first.file) for i in used}
    typed = all(source.sample.typed for source in sources)
    marks = [source.sample.decimal for source in sources]
    usual = first.decimal.usual if len({mark.usual for mark in marks}) == 1 else None
    decimal = first.decimal._replace(usual=usual, doubts_points=any(mark.doubts_points for mark in marks))
    return replace(first, columns=columns, n_rows=starts[-1], locate=locate, typed=typed, decimal=decimal)
