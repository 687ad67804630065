"""Parses delimited text of a known dialect, a block at a time and on several threads.

`pyarrow.csv` parses each block whose lines are all rows of the table's width. A block with anything else, such as a
comment or a short row, is cut by `rows.split`, with the same result.
"""

import contextlib
import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coresift.data import cells
from coresift.data.cells import as_mask, matches
from coresift.data.errors import InputError, Option
from coresift.data.pipeline import in_threads
from coresift.data.table import Source, Table, on_lines
from coresift.dispatch.settings import current
from coresift.io import sniffer
from coresift.io.rows import BLANKS, EMPTY_ROW, ROW_COUNT, Rows
from coresift.io.sniffer import Dialect
from coresift.io.text import UNPACKERS, Block, TextFile, ends_in_quote
from coresift.io.top import is_word
from coresift.kernels.memory import require
from coresift.kernels.types import I64Array

CAUTION = 2  # lines further down a sorted file have longer ids, so it may have this many times fewer rows
CELL_BYTES = 8  # of an empty cell that fills up a short row
TOTAL_TOLERANCE = 1e-3  # a total may be rounded

_LOWER_CASE = 0x20  # the bit that tells it from upper case in ASCII
_UNIT_SEPARATOR = "\x1f"  # stands for a separator of several bytes, which Arrow does not take


def open_delimited(file: TextFile, format: str | None) -> Source:
    """Open a table or, if that is the `format` or what the file looks like, a list on each line."""
    top = file.top
    file.forget_top()
    dialect, rows = sniffer.sniff(top, replace(file.options, format=format))
    sample = table_of(rows, dialect)
    if not len(rows) and top.is_last:  # its comments may be rows
        parse(top.from_line(dialect.first_line), dialect, current().free_memory())
    if top.is_last and sample.n_rows > 1 and _total_column(sample) is not None:
        sample = sample.head(sample.n_rows - 1)
    notes = []
    if dialect.titles:
        what = "title" if dialect.promised_rows is None else "title and counts"
        notes.append(f"skipped {len(dialect.titles)} line(s) of {what}, from line {dialect.titles[0]}")
    reader = _Reader(file, dialect, sample, notes)
    n_rows = 0
    if len(rows) and not top.is_last and file.path.is_file() and file.path.suffix.lower() not in UNPACKERS:
        n_rows = file.path.stat().st_size * len(rows) * top.n_lines // (CAUTION * len(top.data) * int(rows.lines[-1]))
    kind = "lists" if dialect.width is None else "table"
    return Source(sample, reader.read, notes, n_rows, file.can_reread, kind, dialect.directed, dialect.bipartite)


def _table(block: Block | Rows, dialect: Dialect, columns: list[pa.Array], lines: I64Array | range) -> Table:
    header = ["items"] if dialect.width is None else dialect.header
    return Table(
        block.file, header, dict(enumerate(columns)), len(lines), on_lines(block.file, lines), False, dialect.decimal
    )


def table_of(rows: Rows, dialect: Dialect) -> Table:
    columns = [rows.lists()] if dialect.width is None else [rows.column(i) for i in range(dialect.width)]
    return _table(rows, dialect, columns, rows.lines)


def _needs_splitting(data: bytes, dialect: Dialect) -> bool:
    """Say whether a block holds something that Arrow would misread. Each first test is a fast search for one byte."""
    syntax = dialect.syntax
    marks, separator = syntax.comment_marks, syntax.separator.encode()
    if any(mark in data for mark in marks.encode()):
        has_remark = b"#" in data and re.search(rb'#(?<=[0-9"][ \t]#)|#(?<=[ \t]{2}#)', data)
        if has_remark or re.search(rf"\n[ \t]*[{marks}]".encode(), b"\n" + data):
            return True
    if dialect.width in (1, 3) and b" row" in data and re.search(ROW_COUNT.encode(), data):  # it has that many cells
        return True
    if syntax.has_quotes and b'"' in data:
        has_padding = syntax.separator != BLANKS and b" " in data and re.search(rb'"(?<= ")', data)
        if has_padding and re.search(b"(\n|" + re.escape(separator) + b') +"', b"\n" + data):
            return True
        if ends_in_quote(data, len(data), syntax.separator):
            return True
    if syntax.separator == BLANKS:
        return syntax.joins_clocks or any(mark in data for mark in b"{#\v\f") or (b"\t" in data and b'"' in data)
    return _UNIT_SEPARATOR.encode() in data or (len(separator) > 1 and b'"' in data)


def parse_regular(block: Block, dialect: Dialect) -> Table | None:
    """Return a block's rows, if Arrow's parser reads them right."""
    data, separator = block.data, dialect.syntax.separator
    if dialect.width is None or not data or _needs_splitting(data, dialect):
        return None
    is_ascii = data.isascii()
    if not is_ascii or b"\0" in data:
        block.text()  # refuses what is not text
    if separator == BLANKS and b"\t" in data:
        data, separator = (data.replace(b"\t", b" "), BLANKS) if b" " in data else (data, "\t")
    elif len(separator.encode()) > 1:
        data, separator = data.replace(separator.encode(), _UNIT_SEPARATOR.encode()), _UNIT_SEPARATOR
    names = list(map(str, range(dialect.width)))
    try:
        parsed = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=dialect.syntax.has_quotes and '"'),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in parsed.columns]
    lines: I64Array | range = range(block.first_line, block.first_line + block.n_lines)
    if len(parsed) != block.n_lines:  # there are empty lines, or line ends within quotes
        array = np.frombuffer(b"\n" + data, np.uint8)
        lines = block.first_line + np.flatnonzero(~np.isin(array[np.flatnonzero(array == 10)[:-1] + 1], (10, 13)))
        if len(parsed) != len(lines) or (b'"' in data and any(matches(c, "(?s:.*\n.*)").any() for c in columns)):
            return None
    if dialect.syntax.separator == BLANKS and any(pc.min(pc.binary_length(column)).as_py() == 0 for column in columns):
        return None  # there is a run of blanks
    if not is_ascii or any(blank in data for blank in b" \t" if chr(blank) != separator or b'"' in data):
        columns = list(map(pc.utf8_trim_whitespace, columns))
    return _table(block, dialect, columns, lines)


def _parse_any(block: Block, dialect: Dialect, free_bytes: int) -> Table:
    rows = sniffer.data_rows(block, dialect)
    if dialect.width is not None:
        # Under a header, a delimited row may leave out the empty cells at its end.
        least = min(dialect.width, 2) if dialect.header and dialect.syntax.separator != BLANKS else dialect.width
        bad = (rows.widths < least) | rows.filled_beyond(dialect.width)
        if block.is_last and len(rows) and re.fullmatch(cells.TOTAL, rows.row(-1)[0]):
            bad[-1] = rows.widths[-1] > dialect.width
        has_lists = not dialect.header and dialect.syntax.comment_marks in ("", "#%")
        advice = ("; if each line is a list, pass ", Option("format", "lists")) if has_lists else ()
        rows.refuse(bad, f"expected {dialect.width} fields", *advice)
        n_cells = len(rows) * dialect.width
        require(CELL_BYTES * n_cells, free_bytes, f"{block.file}, line {block.first_line}: reading {n_cells:,} cells")
    return table_of(rows, dialect)


def _without_fillers(table: Table, dialect: Dialect) -> Table:
    """Drop empty rows, rules and repeats of the header. The first bytes of one column rule most rows out."""
    header = table.header or [""]
    i = next((i for i, name in enumerate(header) if name), 0)
    name = header[i].encode()
    # A header that only the caller vouches for could also be a row, in other letter case or as a single word.
    is_unlike_rows = dialect.proof in ("names", "figures")
    may_repeat = bool(name) and not name.isdigit() and (is_unlike_rows or len(header) > 1)

    data, bounds = cells.raw_bytes(table.columns[i])
    lengths, initials = np.diff(bounds), data.take(bounds[:-1], mode="clip")
    is_suspect = (lengths == 0) | (initials == ord("-")) | (initials == ord("=")) | (initials == ord(":"))
    if may_repeat:
        is_suspect |= (lengths == len(name)) & (initials | _LOWER_CASE == name[0] | _LOWER_CASE)
    if not is_suspect.any():
        return table
    suspects = np.flatnonzero(is_suspect)
    firsts = table.columns[i].take(suspects)
    suspects = suspects[matches(firsts, "[-=+:]*") | as_mask(pc.equal(pc.utf8_lower(firsts), header[i].lower()))]
    if not len(suspects):
        return table

    texts = pc.binary_join_element_wise(*table.take(suspects).columns.values(), ",")
    is_filler = matches(texts, EMPTY_ROW)
    if may_repeat and is_unlike_rows:
        is_filler |= as_mask(pc.equal(pc.utf8_lower(texts), ",".join(header).lower()))
    elif may_repeat:
        is_filler |= as_mask(pc.equal(texts, ",".join(header)))
    return table.take(np.delete(np.arange(table.n_rows), suspects[is_filler]))


def parse(block: Block, dialect: Dialect, free_bytes: int) -> Table:
    """Return the rows of a block, with all columns as text."""
    table = parse_regular(block, dialect) or _parse_any(block, dialect, free_bytes)
    return table if dialect.width is None else _without_fillers(table, dialect)


def read_tables(
    file: TextFile, dialect: Dialect, blocks: Iterator[Block] | None = None
) -> Generator[Table, None, None]:
    """Parse a file's blocks, or other `blocks` that were made of them."""
    separator = dialect.syntax.separator if dialect.syntax.has_quotes else None
    free_bytes = current().free_memory()
    return in_threads(
        lambda block: parse(block, dialect, free_bytes), blocks or file.blocks(dialect.first_line, separator)
    )


def _total_column(table: Table) -> int | None:
    """Return the column of the last row's first filled cell, if that says Total."""
    last = {i: cell for i, column in table.columns.items() if (cell := column[-1].as_py())}
    i = next(iter(last), None)
    return i if i is not None and isinstance(last[i], str) and re.fullmatch(cells.TOTAL, last[i]) else None


@dataclass(frozen=True)
class _Reader:
    """Reads a file, and settles what only its end shows: a last row of totals, and doubts about its first row."""

    file: TextFile
    dialect: Dialect
    sample: Table
    notes: list[str]

    def read(self, used: list[int]) -> Iterator[Table]:
        dialect, words_recur = self.dialect, False
        held, n_rows = None, 0  # each block waits for the next, so that the last one is known
        with contextlib.closing(read_tables(self.file, dialect)) as tables:
            for table in (table for table in tables if table.n_rows):
                if held:
                    yield held
                if dialect.unproved and not words_recur:
                    start = int(not n_rows and not dialect.header)  # they come from that row
                    words_recur = sniffer.has_unproved_word([c[start:] for c in table.columns.values()], dialect)
                held, n_rows = table, n_rows + table.n_rows
        if held and n_rows > 1 and self._ends_in_totals(held):
            self.notes.append(f"skipped the totals on {held.locate(held.n_rows - 1)}")
            held, n_rows = held.head(held.n_rows - 1), n_rows - 1
        if dialect.unproved and words_recur == bool(dialect.header):
            line = dialect.first_line - 1 if dialect.header else self.sample.locate(0).line
            raise sniffer.header_doubt(self.file.path, line or 1, list(dialect.unproved))
        if dialect.promised_rows not in (None, n_rows):
            problem = f"expected {dialect.width} fields, or counts that end in the number of rows, {n_rows:,}"
            raise InputError(problem, file=self.file.path, line=dialect.titles[-1])
        if held and held.n_rows:
            yield held

    def _ends_in_totals(self, last: Table) -> bool:
        """Say whether the last row is one of totals, and not that of a firm or a word named Total."""
        if (label := _total_column(last)) is None:
            return False
        totals = last.take(np.array([last.n_rows - 1]))
        own = {i: totals.texts(i)[0] for i in last.columns}
        above = {i: [cell for cell in self.sample.texts(i) if not re.fullmatch(cells.TOTAL, cell)] for i in own}
        words = {cell for column in above.values() for cell in column if is_word(cell)}
        if not words.isdisjoint(own.values()):  # as in Total,Shell
            return False
        if all(map(cells.is_numeral, above[label])) or any(all(above[i]) and not own[i] for i in own):
            return True
        figures = {i: figure for i in own if np.isfinite(figure := totals.values(i)[0]) and figure}
        sums = {i: -figure for i, figure in figures.items()}  # the row itself is read again too
        for table in read_tables(self.file, self.dialect) if figures else ():
            sums = {i: total + np.nansum(table.values(i)) for i, total in sums.items()}
        return any(np.isclose(sums[i], figure, TOTAL_TOLERANCE, 0) for i, figure in figures.items())
