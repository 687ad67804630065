"""Parses delimited text of a known dialect, a block at a time and on several threads.

`pyarrow.csv` parses each block whose lines are all rows of the table's width. A block with anything else, such as a
comment or a short row, is cut by `rows.split`, with the same result.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from coresift.data import cells
from coresift.data.cells import as_mask, matches
from coresift.data.errors import InputError, Option
from coresift.data.records import in_threads
from coresift.data.table import Source, Table, on_lines
from coresift.io import sniffer
from coresift.io.rows import BLANKS, EMPTY_ROW, REMARK, Rows, split
from coresift.io.sniffer import Dialect
from coresift.io.text import UNPACKERS, Block, TextFile, open_quote
from coresift.kernels.types import I64Array

CAUTION = 2  # lines further down a sorted file have longer ids, so it may have this many times fewer rows
TOTAL_TOLERANCE = 1e-3  # a total may be rounded

_UNIT_SEPARATOR = "\x1f"  # stands for a separator of several bytes, which Arrow does not take


def open_delimited(file: TextFile, format: str | None) -> Source:
    """Open a table or, if that is the `format` or what the file looks like, a list on each line."""
    top = file.top
    file.forget_top()
    dialect, rows = sniffer.sniff(top, replace(file.options, format=format))
    sample = table_of(rows, dialect)
    if not len(rows) and top.is_last:  # its comments may be rows
        parse(top.from_line(dialect.first_line), dialect)
    if top.is_last and sample.n_rows > 1 and _total_labels(sample):
        sample = sample.take(np.arange(sample.n_rows - 1))
    notes = []
    if dialect.titles:
        what = "title" if dialect.promised_rows is None else "title and counts"
        notes.append(f"skipped {len(dialect.titles)} line(s) of {what}, from line {dialect.titles[0]}")
    reader = _Reader(file, dialect, sample, notes, sniffer.header_doubt(dialect, rows) if dialect.unproved else None)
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
    if any(mark in data for mark in marks.encode()) and re.search(rf"\n[ \t]*[{marks}]".encode(), b"\n" + data):
        return True
    if syntax.has_quotes and b'"' in data:
        is_padded = syntax.separator != BLANKS and b" " in data and re.search(re.escape(separator) + b' +"', data)
        if is_padded or open_quote(data, len(data), syntax.separator) >= 0:
            return True
    if syntax.separator == BLANKS:
        return syntax.joins_clocks or any(mark in data for mark in b"{#\v\f") or (b"\t" in data and b'"' in data)
    return _UNIT_SEPARATOR.encode() in data or (len(separator) > 1 and b'"' in data)


def _parse_regular(block: Block, dialect: Dialect) -> Table | None:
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
    may_have_remarks = b"#" in data and dialect.syntax.comment_marks and re.search(rb"[0-9]\"?[ \t]+#", data)
    if may_have_remarks and as_mask(pc.match_substring_regex(pc.binary_join_element_wise(*columns, ","), REMARK)).any():
        return None
    if not is_ascii or any(blank in data for blank in b" \t" if chr(blank) != separator or b'"' in data):
        columns = list(map(pc.utf8_trim_whitespace, columns))
    return _table(block, dialect, columns, lines)


def _parse_any(block: Block, dialect: Dialect) -> Table:
    rows = split(block, dialect.syntax)
    sniffer.refuse_doubtful_comments(rows[rows.is_comment], dialect)
    rows = rows[~rows.is_comment]
    if dialect.width is not None:
        # Under a header, a delimited row may leave out the empty cells at its end.
        least = min(dialect.width, 2) if dialect.header and dialect.syntax.separator != BLANKS else dialect.width
        bad = (rows.widths < least) | rows.filled_beyond(dialect.width)
        if block.is_last and len(rows) and re.fullmatch(cells.TOTAL, rows.row(-1)[0]):
            bad[-1] = rows.widths[-1] > dialect.width
        has_lists = not dialect.header and dialect.syntax.comment_marks in ("", "#%")
        advice = ("; if each line is a list, pass ", Option("format", "lists")) if has_lists else ()
        rows.refuse(bad, f"expected {dialect.width} fields", *advice)
    return table_of(rows, dialect)


def _without_fillers(table: Table) -> Table:
    """Drop empty rows, rules and repeats of the header. The first bytes of one column rule most rows out."""
    header = table.header or [""]
    i = next((i for i, name in enumerate(header) if name), 0)
    data, bounds = cells.raw_bytes(table.columns[i])
    lengths, initials = np.diff(bounds), data.take(bounds[:-1], mode="clip")
    is_suspect = (lengths == 0) | (initials == ord("-")) | (initials == ord("=")) | (initials == ord(":"))
    name = header[i].encode()
    if has_names := bool(name) and not name.isdigit():
        is_suspect |= (lengths == len(name)) & (initials | 0x20 == name[0] | 0x20)
    if not is_suspect.any():
        return table
    suspects = np.flatnonzero(is_suspect)
    firsts = table.columns[i].take(suspects)
    suspects = suspects[matches(firsts, "[-=+:]*") | as_mask(pc.equal(pc.utf8_lower(firsts), header[i].lower()))]
    if not len(suspects):
        return table
    texts = pc.binary_join_element_wise(*table.take(suspects).columns.values(), ",")
    is_filler = matches(texts, EMPTY_ROW) | (
        has_names & as_mask(pc.equal(pc.utf8_lower(texts), ",".join(header).lower()))
    )
    return table.take(np.delete(np.arange(table.n_rows), suspects[is_filler]))


def parse(block: Block, dialect: Dialect) -> Table:
    """Return the rows of a block, with all columns as text."""
    if dialect.width is None:
        return _parse_any(block, dialect)
    return _without_fillers(_parse_regular(block, dialect) or _parse_any(block, dialect))


def read_tables(file: TextFile, dialect: Dialect) -> Iterator[Table]:
    separator = dialect.syntax.separator if dialect.syntax.has_quotes else None
    return in_threads(lambda block: parse(block, dialect), file.blocks(dialect.first_line, separator))


def _total_labels(table: Table) -> list[int]:
    """Return the columns whose last cell says Total."""
    last = {i: column[-1].as_py() for i, column in table.columns.items()}
    return [i for i, cell in last.items() if isinstance(cell, str) and re.fullmatch(cells.TOTAL, cell)]


class _Reader:
    """Reads a file, and settles what only its end shows: a last row of totals, and doubts about its first row."""

    def __init__(
        self, file: TextFile, dialect: Dialect, sample: Table, notes: list[str], header_doubt: InputError | None
    ) -> None:
        self._file, self._dialect, self._sample, self._notes = file, dialect, sample, notes
        self._header_doubt = header_doubt

    def read(self, used: list[int]) -> Iterator[Table]:
        held, n_rows = None, 0  # each block waits for the next, so that the last one is known
        for table in read_tables(self._file, self._dialect):
            if table.n_rows:
                if held:
                    yield held
                self._look_for_unproved(table, skipped=int(n_rows == 0))
                held, n_rows = table, n_rows + table.n_rows
        if held and n_rows > 1 and _total_labels(held) and self._ends_in_totals(held):
            self._notes.append(f"skipped the totals on {held.locate(held.n_rows - 1)}")
            held, n_rows = held.take(np.arange(held.n_rows - 1)), n_rows - 1
        if self._header_doubt:
            raise self._header_doubt
        if self._dialect.promised_rows not in (None, n_rows):
            problem = f"expected {self._dialect.width} fields, or counts that end in the number of rows, {n_rows:,}"
            raise InputError(problem, file=self._file.path, line=self._dialect.titles[-1])
        if held and held.n_rows:
            yield held

    def _look_for_unproved(self, table: Table, skipped: int) -> None:
        if self._header_doubt:
            words = pa.array(self._dialect.unproved)
            found = np.array([as_mask(pc.is_in(column[skipped:], words)) for column in table.columns.values()])
            counts = found.sum(axis=0)
            if ((counts > 0) & (counts < max(len(words), 2))).any():  # a row with all of them repeats the header
                self._header_doubt = None

    def _ends_in_totals(self, last: Table) -> bool:
        """Say whether a last row that says Total is one of totals, and not that of a firm or a word of this name."""
        above = {
            i: [cell for cell in self._sample.texts(i) if not re.fullmatch(cells.TOTAL, cell)] for i in last.columns
        }
        totals = last.take(np.array([last.n_rows - 1]))
        if any(all(re.fullmatch(cells.NUMBER, cell) for cell in above[i]) for i in _total_labels(last)):
            return True
        if any(all(above[i]) and not totals.texts(i)[0] for i in last.columns):
            return True
        figures = {i: totals.values(i)[0] for i in last.columns if np.isfinite(totals.values(i)[0])}
        sums = {i: -figure for i, figure in figures.items()}
        for table in read_tables(self._file, replace(self._dialect, unproved=())) if figures else ():
            sums = {i: total + np.nansum(table.values(i)) for i, total in sums.items()}
        return any(figure and np.isclose(sums[i], figure, TOTAL_TOLERANCE, 0) for i, figure in figures.items())
