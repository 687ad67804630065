"""`read_events`: insertions and deletions of edges, one a row, without ever waiting for a later row.

The layout is found from the lines that have arrived with the first event.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
import pyarrow as pa

from coresift.data import roles
from coresift.data.cells import plain_integers
from coresift.data.dates import looks_like_date
from coresift.data.errors import InputError
from coresift.data.event_cells import EventDecoder, Located, integer_id
from coresift.data.events import NUMBER, Event, Insertions
from coresift.data.operations import EventColumns, Fields, by_position
from coresift.data.table import SAMPLE_ROWS, Location, Source, is_text
from coresift.io import sniffer
from coresift.io.delimited import parse_regular, table_of
from coresift.io.files import find_files, open_sources
from coresift.io.formats import FORMATS, find_format, format_by_name, open_file
from coresift.io.live import CHUNK_BYTES, STANDARD_INPUT, live_blocks
from coresift.io.options import FileKeywords, FileOptions, Paths, checked_options
from coresift.io.rows import BLANKS, Rows, split
from coresift.io.sniffer import Dialect
from coresift.io.text import MAX_TOP_BYTES, Block, TextFile
from coresift.io.top import MAX_TITLE_ROWS

MIN_RUN = 64  # events. Fewer are no faster as columns
WIDEST_EVENT = 4  # cells: two ids, an operation and a time


class _Batch(NamedTuple):
    columns: EventColumns
    rows: list[list[str]]
    locations: list[Location]

    def fields(self) -> tuple[Located, InputError | None]:
        """Return the rows up to the first that is no event, and the error for that one."""
        found = []
        for location, row in zip(self.locations, self.rows, strict=True):
            try:
                found.append((location, self.columns.fields(row)))
            except InputError as error:
                return found, location.error(*error.args, f"; found {' '.join(row)[:60]!r}")
        return found, None


def _trimmed(rows: Iterable[Iterable[str]]) -> list[list[str]]:
    """Return rows without the empty cells at their ends."""
    trimmed = list(map(list, rows))
    for row in trimmed:
        while row and not row[-1]:
            row.pop()
    return trimmed


def _cells_of(rows: Rows) -> list[list[str]]:
    return _trimmed(rows.as_lists())


def _batch_of(block: Block, dialect: Dialect, columns: EventColumns) -> _Batch:
    rows = sniffer.data_rows(block.from_line(dialect.first_line), dialect)
    cells = _cells_of(rows)
    (names,) = _trimmed([map(str.lower, dialect.header or [])])  # files that were joined end to end repeat them
    kept = [i for i, row in enumerate(cells) if not names or list(map(str.lower, row)) != names]
    return _Batch(columns, [cells[i] for i in kept], [Location(block.file, int(rows.lines[i])) for i in kept])


def _could_be_event(read: Callable[[list[str]], Fields], row: list[str], needs_integers: bool = False) -> bool:
    try:
        fields = read(row)
    except InputError:
        return False
    has_time = not fields.time or NUMBER.match(fields.time) or looks_like_date(fields.time)
    return bool(has_time) and not (needs_integers and None in map(integer_id, fields[:2]))


class EventStream:
    """An iterable of events, with None before each wait for more and between files.

    Attributes
    ----------
    file : pathlib.Path
        The one that is being read.
    notes : list of str
        Which columns were taken for what, and what was passed over, so far.
    """

    def __init__(self, path: Paths, wanted: roles.Wanted, options: FileOptions, follow: bool, labels: Any) -> None:
        self._wanted, self._options, self._follow = wanted, options, follow
        self._files = [STANDARD_INPUT] if isinstance(path, str) and path == "-" else find_files(path)
        self._tables: dict[Path, Source] = {}
        self.notes: list[str] = []
        if len(self._files) > 1 and all(map(Path.is_file, self._files)):
            self._open_parts(path)
        self.file = self._files[0]
        self._decoder = EventDecoder(options.ids, labels)

    def _open_parts(self, path: Paths) -> None:
        """Choose among several files as all readers do. One that gets its names from another is read as a table."""
        options = replace(self._options, format=self._options.format or "table", min_columns=2)
        if any(FORMATS[format_by_name(file, self._options) or "table"].module for file in self._files):
            options = self._options
        sources = open_sources(path, options, self._wanted)
        last = self._files[-1:] if self._follow else []  # it may be empty so far
        self._files = list(dict.fromkeys([*(source.file for source in sources), *last]))
        self._tables = {
            source.file: source for source in sources if roles.count_usual_names(source.sample.header or []) > 1
        }
        self.notes += [note for source in sources for note in source.notes if "left out" in note]

    def __iter__(self) -> Iterator[Event | None]:
        runs = (found.events() if isinstance(found, Insertions) else [found] for found in self._read())
        return itertools.chain.from_iterable(runs)

    def in_runs(self, every: int) -> Iterator[Event | Insertions | None]:
        """Yield blocks of plain insertions as columns, which is far faster. They end after each `every` events."""
        if every < MIN_RUN:
            yield from self
            return
        count = 0
        for found in self._read():
            if isinstance(found, Insertions):
                cuts = [0, *range(every - count % every, len(found.lines), every), len(found.lines)]
                yield from itertools.starmap(found.run, itertools.pairwise(cuts))
                count += len(found.lines)
            else:
                yield found
                count += found is not None

    def _read(self) -> Iterator[Event | Insertions | None]:
        for number, file in enumerate(self._files):
            if number:
                yield None
            self.file = file
            yield from self._events()
        if self._decoder.n_skipped:
            self._note(f"skipped {self._decoder.n_skipped:,} row(s) without an id")

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    @property
    def _is_live(self) -> bool:
        return self.file is STANDARD_INPUT or not self.file.is_file() or (self._follow and self.file is self._files[-1])

    def _events(self) -> Iterator[Event | Insertions | None]:
        def all_times() -> Iterator[pa.Array]:
            return (
                pa.array([fields.time for _, fields in batch.fields()[0]], pa.string())
                for batch in self._batches()
                if isinstance(batch, _Batch)
            )

        columns = None
        for batch in self._batches():
            if not isinstance(batch, _Batch):
                yield batch
                continue
            if columns is None:
                self._note(f"columns: {batch.columns.describe(batch.rows[0])}")
            columns = batch.columns
            columns.watch(batch.rows, batch.locations.__getitem__)
            found, error = batch.fields()
            yield from self._decoder.decode(found, None if self._is_live else all_times)
            if error:
                raise error
        if columns:
            columns.finish()

    def _batches(self) -> Iterator[_Batch | Insertions | None]:
        if self._is_live:
            return self._text_batches()
        name = find_format(TextFile(self.file, self._options)) or "table"
        if self.file in self._tables or FORMATS[name].module or name == "lists":
            return self._table_batches(self._tables.get(self.file) or open_file(self.file, self._options))
        return self._text_batches()

    def _table_batches(self, source: Source) -> Iterator[_Batch]:
        """Read rows that all have the same columns, as those of Parquet do."""
        if source.kind != "table":
            raise InputError(f"the format {source.kind!r} holds a graph to start from, not events", file=self.file)
        if not source.sample.n_rows:
            return
        columns = EventColumns(source.sample, self._wanted, is_padded=True)
        first_end = source.sample.columns[(columns.columns or {}).get("source", 0)]
        if self._decoder.has_text_ids is None and source.sample.typed and is_text(first_end.type):
            self._decoder.has_text_ids = True
        for table in source.read(list(source.sample.columns)):
            if rows := _trimmed(zip(*(table.texts(i, None) for i in table.columns), strict=True)):
                yield _Batch(columns, rows, list(map(table.locate, range(len(rows)))))

    def _text_batches(self) -> Iterator[_Batch | Insertions | None]:
        file = TextFile(self.file, self._options)
        top, has_rows = Block(self.file, b"", 1, 0), False
        layout = None if self._is_live else self._find_layout(file.top)
        start, separator = (layout[0].first_line, layout[0].syntax.separator) if layout else (1, None)
        blocks = file.blocks(start, separator, size=CHUNK_BYTES)  # the first tells the type of ids, whatever the limit
        for block in live_blocks(self.file, self._options, self._follow) if self._is_live else blocks:
            if block is None:
                yield None
                continue
            if layout is None:
                block = top = Block(self.file, top.data + block.data, 1, top.n_lines + block.n_lines, block.is_last)
                layout = self._find_layout(top)
            if layout and not has_rows and (head := self._plain_head(block, *layout)):
                has_rows, block = True, block.from_line(max(block.first_line, layout[0].first_line) + MIN_RUN)
                yield head
            if layout and has_rows and (insertions := self._insertions(block, *layout)):
                yield insertions
            elif layout and (batch := _batch_of(block, *layout)).rows:
                has_rows = True
                yield batch

    def _plain_head(self, block: Block, dialect: Dialect, columns: EventColumns) -> _Batch | None:
        """Return the first rows of a long first block, if they settle all that the whole block would."""
        block = block.from_line(dialect.first_line)
        table = parse_regular(block, dialect) if block.n_lines >= 2 * MIN_RUN else None
        if not table or any(plain_integers(column) is None for column in table.columns.values()):
            return None
        head = _batch_of(block.head(MIN_RUN), dialect, columns)
        return head if head.rows and columns.are_cleared_by(head.rows) else None

    def _insertions(self, block: Block, dialect: Dialect, columns: EventColumns) -> Insertions | None:
        """Return a long block as columns, if it holds nothing but insertions in plain integers."""
        used = columns.plain_columns(dialect.width or 0) if block.n_lines >= MIN_RUN else None
        table = parse_regular(block, dialect) if used and self._decoder.expects_integers(len(used) == 3) else None
        if not used or not table or table.n_rows != block.n_lines:
            return None
        source, target, *time = (plain_integers(table.columns[i]) for i in used)
        if source is None or target is None or any(column is None for column in time):
            return None
        return Insertions(block.first_line + np.arange(table.n_rows), source, target, time[0] if time else None)

    def _find_layout(self, top: Block) -> tuple[Dialect, EventColumns] | None:
        """Return None if `top` holds no event, and may be no more than the stream's titles and header."""
        if FORMATS["jsonl"].is_marked(top.data):
            raise top.error(0, "this looks like JSON, which is read only from a file whose name ends in .jsonl")
        options = replace(self._options, format="table", min_columns=2)
        dialect, rows = sniffer.sniff(
            top._replace(is_last=top.is_last or (self._is_live and len(top.data) < MAX_TOP_BYTES)), options
        )
        if not len(rows):
            return None
        every = split(top, dialect.syntax, is_cut_off=True)
        every = every[~every.is_comment & (every.lines >= min(dialect.titles or [dialect.first_line - 1]))]
        heading = every[every.lines < dialect.first_line]
        skipped = list(dialect.titles) if dialect.proof == "names" else heading.lines.tolist()
        # In a live stream, the rows that show a header of codes or numbers may not have arrived.
        is_sure = options.header or dialect.proof in (("names",) if self._is_live else ("names", "codes", "numbers"))
        if not is_sure and (first := self._first_event(heading, rows)):
            dialect = replace(dialect, first_line=first, header=None)
            skipped = [line for line in skipped if line < first]
            rows = every[every.lines >= first][:SAMPLE_ROWS]

        width = len(dialect.header) if dialect.header else max(int(rows.widths.max()), 2)
        is_padded = dialect.syntax.separator != BLANKS
        columns = EventColumns(
            table_of(rows, replace(dialect, width=width)), self._wanted, is_padded, dialect.bipartite
        )
        has_event = any(
            _could_be_event(columns.fields, row, self._decoder.has_text_ids is False) for row in _cells_of(rows)
        )
        if not has_event and not top.is_last and len(rows) <= MAX_TITLE_ROWS:
            return None
        if skipped:
            self._note(f"skipped line{'s' * (len(skipped) > 1)} {', '.join(map(str, skipped))} as a title or header")
        return dialect, columns

    def _first_event(self, heading: Rows, rows: Rows) -> int | None:
        """Return the line of the first row that the sniffer took for a title or a header, but that may be an event.

        That is a row with a number where an id belongs. So is one of two words, if ids are text or there are
        two such rows.
        """
        cells, lines = _cells_of(heading), heading.lines.tolist()
        with_number = [
            line
            for line, row in zip(lines, cells, strict=True)
            if len(row) <= WIDEST_EVENT and any(map(NUMBER.fullmatch, row[:2]))
        ]
        with_words = [line for line, row in zip(lines, cells, strict=True) if _could_be_event(by_position, row)]
        has_text_ids = self._decoder.has_text_ids
        if has_text_ids is None:
            has_text_ids = not _could_be_event(by_position, _cells_of(rows[:1])[0], needs_integers=True)
        return min(with_number + (with_words if has_text_ids or len(with_words) > 1 else []), default=None)


def read_events(
    path: Paths,
    source: roles.Column | None = None,
    target: roles.Column | None = None,
    op: roles.Column | Literal[False] | None = None,
    time: roles.Column | Literal[False] | None = None,
    *,
    follow: bool = False,
    labels: Any = None,
    **options: Unpack[FileKeywords],
) -> EventStream:
    """Read insertions and deletions of edges as they come, for `DynamicCloseness.replay`.

    A line is ``u v``, perhaps with a time, and with an operation such as ``+`` or ``delete`` before or after the ids.
    A table with a header may have its columns in any order.

    Parameters
    ----------
    path : path, or list of paths
        As for `read_table`. ``"-"`` is standard input.
    source, target, op, time : str or int, optional
        Columns, by name or by number from 0. ``op=False`` reads every event as an insertion, and ``time=False``
        reads no times.
    follow : bool, default False
        True waits for the last file to grow, for ever.
    labels : sequence of ids, optional
        Those of the graph that the events are for. Ids are read as these are, or else as the first events' are.
    **options
        Those of `read_table`.

    Returns
    -------
    iterable
        Events with a ``source``, a ``target``, ``inserts``, a ``time`` and a ``line``; and None before each wait for
        more. Its ``notes`` say which columns were taken for what.

    Examples
    --------
    >>> import coresift as cs, pathlib
    >>> _ = pathlib.Path("calls.log").write_text("ana bo\\nbo cy\\n- ana bo\\n")
    >>> [(event.source, event.target, event.inserts) for event in cs.read_events("calls.log")]
    [('ana', 'bo', True), ('bo', 'cy', True), ('ana', 'bo', False)]
    """
    wanted = {"source": roles.checked_choice(source, "source"), "target": roles.checked_choice(target, "target")}
    wanted |= {"op": roles.checked_choice(op, "op", False), "time": roles.checked_choice(time, "time", False)}
    return EventStream(path, wanted, checked_options(options, wanted.values()), follow, labels)
