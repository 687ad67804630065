"""Finds the dialect of delimited text from the top of a file: its separator, its titles and its header.

All tolerance of how people save tables is here, and is the same for graphs, ratings, tables, sets and events. `sniff`
decides in this order, which is also that of the file: the separator; whether the rows are lists; the titles and the
header. Its evidence is the usual names of columns, and the columns that hold figures (see `top`). A row whose words
occur again as cells is never dropped. Where the file cannot settle something, the error names the option that does.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coresift.data import cells, roles
from coresift.data.cells import DELIMITERS, DecimalMark, is_integer, is_numeral
from coresift.data.dates import looks_like_date, looks_like_time
from coresift.data.errors import InputError, Option
from coresift.data.table import SAMPLE_ROWS
from coresift.io.options import FileOptions
from coresift.io.rows import BLANKS, DATE_THEN_CLOCK, Rows, Syntax, split
from coresift.io.text import Block
from coresift.io.top import (
    MAX_COLUMNS,
    MAX_TITLE_ROWS,
    SMALL_FILE_ROWS,
    Top,
    filled,
    form_of,
    has_digit,
    is_figure,
    is_word,
    most_common,
)

MIN_LIST_LENGTHS = 3  # rows of fewer different lengths may be a table with a damaged row
YEARS = range(1800, 2200)

_DOUBTFUL_COMMENT = r"\s*[#%][^\s#%=*-].*"  # as in #love,art
_ROW_NAMES = re.compile(r"(.+ )?(id|name)|index|label|class|sample|unnamed 0|user")
_HEADER_OR_ROW = Option("header", True), " if it holds names, or ", Option("header", False), " if it is a row"

Proof = Literal["names", "figures", "numbers", "codes"]
"""What shows a header: usual names, words over figures, numbers that can only be names, or words over codes."""


@dataclass(frozen=True)
class Dialect:
    """The layout of a delimited file."""

    syntax: Syntax
    width: int | None
    """The number of columns, or None if each row is a list of any length."""
    first_line: int = 1
    """The first line below the titles and the header."""
    header: list[str] | None = None
    proof: Proof | None = None
    """None if there is no header, or only the caller's word for it."""
    decimal: DecimalMark = field(default_factory=DecimalMark)
    titles: tuple[int, ...] = ()
    """The lines that were skipped as titles."""
    doubts_comments: bool = False
    """Whether a line such as ``#love,art`` could be a row, which is then an error."""
    unproved: tuple[str, ...] = ()
    """The words of a first row that only the whole file can tell from a header: it is a row if one occurs again."""
    promised_rows: int | None = None
    """The number of rows that a first line ``n m`` gives."""
    directed: bool | None = None
    bipartite: bool = False


def sniff(block: Block, options: FileOptions) -> tuple[Dialect, Rows]:
    """Return the dialect of the file that starts with `block`, and its first rows of data."""
    if declared := re.match(rb"\s*sep=([^\r\n\x80-\xff\"])[,;\t]*\r?\n", block.data):  # Excel's line
        options = replace(options, separator=options.separator or declared[1].decode())
        block = block.from_line(block.first_line + declared[0].count(b"\n"))
    top = _find_syntax(block, options)
    if not len(top.source):
        return _without_rows(block, top, options), top.source

    may_be_lists = options.format in ("lists", "sets") or (options.format is None and not options.columns)
    if may_be_lists and _has_tab_then_list(top, options):
        top = Top(block, replace(top.syntax, separator=",", head_separator="\t"), top.names)
        options = replace(options, format="lists")
    dialect = _sniff_lists(top, options) if may_be_lists and _holds_lists(top, options) else _sniff_table(top, options)
    directed, bipartite = _declared_graph(top)
    dialect = replace(dialect, decimal=_decimal_mark(top, options), directed=directed, bipartite=bipartite)
    return dialect, top.source[top.source.lines >= dialect.first_line][:SAMPLE_ROWS]


def _without_rows(block: Block, top: Top, options: FileOptions) -> Dialect:
    if not block.is_last and not top.comments:
        raise block.error(0, "a quote is never closed" if b'"' in block.data else "has no rows near its top")
    first_line = int(top.comments.lines[0]) if len(top.comments) else block.first_line + block.n_lines
    return Dialect(top.syntax, max(options.min_columns, 1), first_line, doubts_comments=not options.comments)


def _declared_graph(top: Top) -> tuple[bool | None, bool]:
    """Return the direction that SNAP's or KONECT's first comment declares, and whether the graph is bipartite."""
    for i in np.flatnonzero(top.comments.lines < top.source.lines[0])[:MAX_TITLE_ROWS]:
        if found := re.match(r"\s*(?:#\s*((?:un)?directed) graph\b|%\s*(a?sym|bip)\b)", top.comments.text(i).lower()):
            kind = found[1] or found[2]
            return kind in ("directed", "asym"), kind == "bip"
    return None, False


def _decimal_mark(top: Top, options: FileOptions) -> DecimalMark:
    """Return the mark that the file uses. A column such as ``2,5`` and ``3,17`` may list ids, so only casts doubt."""
    doubts_points = has_semicolons = top.syntax.separator == ";"
    telling = []
    for column in top.columns:
        marked = [cell for cell in column if "," in cell or "." in cell]
        could_be_ids = all(re.fullmatch("[1-9][0-9]*,[1-9][0-9]*", cell) for cell in marked)
        if could_be_ids and not has_semicolons and len({len(cell.partition(",")[2]) for cell in marked}) > 1:
            doubts_points = True
        else:
            telling += marked
    return DecimalMark(options.decimal, cells.decimal_mark(pa.array(telling)) if telling else None, doubts_points)


# The separator


def _find_syntax(block: Block, options: FileOptions) -> Top:
    """Return the first rows under the syntax that fits them."""
    syntax = Syntax(options.separator or BLANKS, "" if options.comments is False else "#%")
    if options.prefers_lists or options.format in ("lists", "sets"):
        in_brackets = re.fullmatch(rb"(\s*+[\[{(].*[\]})])++\s*", block.data)
        in_quotes = b'"' in block.data and re.fullmatch(rb'((?:"[^"\n]*+"|[^"\s,;|]*+)\r?\n)++', block.data)
        syntax = replace(syntax, is_wrapped=bool(in_brackets or in_quotes))
    is_quote_a_word = re.search(rb'(?m)^"( -?[0-9]++\.[0-9e+-]++){2,}+ ?\r?$', block.data)  # in GloVe's vectors
    syntax = replace(syntax, has_quotes=not is_quote_a_word, reads_weights=options.wants_weights)
    names = [column for column in options.columns if isinstance(column, str) and not column.isdecimal()]
    top = Top(block, syntax, names) if options.separator else _find_separator(block, syntax, names)

    if top.is_blank_separated and re.search(DATE_THEN_CLOCK, " ".join(top.data[-1])):
        has_clock_column = any(top.widths[i] == top.width and all(map(is_word, row)) for i, row in enumerate(top.rows))
        if not has_clock_column:
            top = Top(block, replace(top.syntax, joins_clocks=True), names)
    return top


def _find_separator(block: Block, syntax: Syntax, names: list[str]) -> Top:
    """Take the delimiter with the best evidence, of those that cut most rows. Blanks need better evidence still."""
    tops, errors = dict[str, Top](), []
    has_blanks = any(blank in block.data for blank in b" \t\v\f")
    for separator in [*(mark for mark in DELIMITERS if mark.encode() in block.data), BLANKS]:
        if separator == BLANKS and not has_blanks and any(map(_share_cut, tops.values())):
            break
        try:
            tops[separator] = Top(block, replace(syntax, separator=separator), names)
        except InputError as error:  # quotes may make sense under another separator
            errors.append(error)
    most_cut = max(map(_share_cut, tops.values()), default=0)
    blanks = tops.pop(BLANKS, None)
    delimited = [top for top in tops.values() if 2 * _share_cut(top) >= most_cut > 0]
    if not delimited:
        if blanks is None or (errors and not (blanks.is_even and (_has_header_of_names(blanks) or _is_quoted(blanks)))):
            raise errors[0]
        # Single words are one column, in which later cells may hold blanks.
        return blanks if most_cut or blanks.figures else Top(block, replace(syntax, separator=","), names)

    evidence = [_evidence(top, delimited) if len(delimited) > 1 else () for top in delimited]
    best, *tied = [top for top, own in zip(delimited, evidence, strict=True) if own == max(evidence)]
    if blanks and (wins := _blanks_win(blanks, best)) is not False:
        if wins:
            return blanks
        tied.append(blanks)
    if tied and best.syntax.separator != "\t":
        first, second = (Option("separator", top.syntax.separator) for top in (best, tied[0]))
        raise best.source.error(0, "the fields could be separated in two ways; pass ", first, " or ", second)
    return best


def _share_cut(top: Top) -> float:
    lower = top.widths[len(top.widths) // 2 :]
    return sum(width > 1 for width in lower) / len(lower)


def _best_names(top: Top) -> tuple[int, int]:
    """Return the most usual names in a row that could be the header, and its row negated; or zeros if there is none."""
    upper = range(min(len(top.rows), MAX_TITLE_ROWS + 1))
    named = [i for i in upper if top.widths[i] > 1 and top.has_names(i) and top.fits(i)]
    return max(((top.count_names(top.rows[i]), -i) for i in named), default=(0, 0))


def _has_header_of_names(top: Top) -> bool:
    return _best_names(top)[0] > 0


def _is_quoted(top: Top) -> bool:
    """Say whether each row of data has several cells, and one of them in quotes."""
    texts = map(top.source.text, range(len(top.source))[-len(top.data) :])
    return (
        top.width > 1
        and all(re.search(r'(^|\s)"', text) for text in texts)
        and not any('"' in row[0] for row in top.data)
    )


def _has_ids_alike(top: Top) -> bool:
    """Say whether the first two cells of each row hold bars or colons alike, as in ``Gene::1,Gene::2``."""
    marks = [[re.findall(r"\||::", cell) for cell in row[:2]] for row in top.data[:MAX_TITLE_ROWS]]
    return all(len(pair) == 2 and pair[0] == pair[1] != [] for pair in marks)


def _figure_digits(top: Top) -> int:
    return sum(len(cell) for row in top.data[:MAX_TITLE_ROWS] for cell in row if is_figure(cell))


class _Evidence(NamedTuple):
    """What speaks for a delimiter, the weightiest first. All but the first and the last two need rows of one length."""

    names: tuple[int, int]
    is_tab: bool
    """Hardly any cell holds a tab."""
    explains_rivals: bool
    """The other delimiters stand only in numbers, as in ``1;2;4,5``, or in prose, as in ``Lee, A.;Roy, B.``."""
    has_ids_alike: bool
    has_lists_last: bool
    """Another stands between the numbers of the last cell, and not in the first, as in ``ann,bo,5;6;7``."""
    is_even: bool
    figure_digits: int
    n_even_rows: int


def _evidence(top: Top, candidates: list[Top]) -> _Evidence:
    rivals = [other.syntax.separator for other in candidates if other is not top]
    mark = re.compile("|".join(map(re.escape, rivals)) or "(?!)")
    rows = top.data[:MAX_TITLE_ROWS]
    marked = [cell for row in rows for cell in row if mark.search(cell)]
    is_even = top.is_even and top.width > 1 and not any(cell.endswith(tuple(rivals)) for cell in marked)
    lists = [mark.split(row[-1]) for row in rows]
    are_lists = all(len(items) > 1 and all(map(is_numeral, items)) for items in lists)
    return _Evidence(
        names=_best_names(top),
        is_tab=is_even and top.syntax.separator == "\t",
        explains_rivals=is_even
        and all(is_figure(cell) or not mark.search(re.sub("[,;] ", "", cell)) for cell in marked),
        has_ids_alike=is_even and _has_ids_alike(top),
        has_lists_last=is_even and are_lists and not any(mark.search(row[0]) for row in rows),
        is_even=is_even and top.syntax.separator != "::",  # which names hold more often than files
        figure_digits=_figure_digits(top),
        n_even_rows=top.n_even_rows,
    )


def _blanks_win(blanks: Top, delimited: Top) -> bool | None:
    """Say whether blanks separate the cells of rows that a delimiter cuts too. None if either could."""
    mark = delimited.syntax.separator
    is_as_even = blanks.is_even or blanks.n_even_rows >= delimited.n_even_rows
    if blanks.width < 2 or not is_as_even or _has_header_of_names(delimited):
        return False
    starts_with_numbers = all(is_numeral(cell) for row in blanks.data for cell in row[:2])
    if starts_with_numbers and any(" " in row[0] and not is_numeral(row[0]) for row in delimited.data):
        return True  # as in 1 2<tab>3
    is_quoted = _is_quoted(blanks) and any(' "' in cell for cell in delimited.data[-1])
    if mark != "\t" and blanks.is_even and (is_quoted or _has_header_of_names(blanks) or _has_ids_alike(blanks)):
        return True
    ends_in_list = blanks.is_even and all(mark in row[-1] and mark not in "".join(row[:-1]) for row in blanks.data)
    if ends_in_list and blanks.width > 3 and blanks.figures[-1:] == [2] and not delimited.starts_with_figures:
        return True if starts_with_numbers else None  # as in ann bo 3 red|blue
    if _figure_digits(blanks) <= _figure_digits(delimited):
        return False
    if mark == "\t":
        return delimited.n_even_rows < blanks.n_even_rows or delimited.width < 2  # tabs and spaces, mixed
    if starts_with_numbers:
        return True

    # Among words and numbers, the delimiter must be no more than a decimal comma, a word, or a part of quoted text.
    has_quotes = any('"' in blanks.source.text(i) for i in range(len(blanks.source)))
    marked = [cell for row in blanks.data for cell in row if mark in cell]
    if not all(
        is_numeral(cell) or (has_quotes and " " in cell) or (cell == mark and blanks.figures) for cell in marked
    ):
        return False
    has_header = blanks.fits(0) and len(blanks.words_over_figures(0)) > 0 and delimited.widths[0] == 1
    if has_quotes or has_header or delimited.width != 2 or not delimited.is_even:
        return True
    return None  # as in Room 101,5


def _refuse_doubtful_cuts(top: Top, first: int, may_be_one_column: bool) -> None:
    """Refuse a separator that was found, but may well have cut cells in two. The data start at row `first`."""
    texts = [top.source.text(i) for i in range(first, len(top.source))]
    if top.is_blank_separated and 1 not in top.figures and not top.syntax.joins_clocks:
        n_aligned = {len(re.split(r"\s{2,}|\t", text.strip())) for text in texts}  # as in "New York   Los Angeles"
        if len(n_aligned) == 1 and 2 <= min(n_aligned) < top.width:
            problem = "the cells may hold blanks; put them in quotes, or pass "
            raise top.source.error(first, problem, Option("separator"))
    has_one_name = first and re.fullmatch(r"[^\s,]+", top.source.text(first - 1))
    is_suspect = may_be_one_column and (has_one_name or any(re.search("^-0,|,0[0-9]", text) for text in texts))
    if is_suspect and all(re.fullmatch("-?[0-9]+,[0-9]+", text) for text in texts):
        advice = Option("separator", ","), " or ", Option("separator", ";")
        raise top.source.error(first, "this could be two integers, or one number with a decimal comma; pass ", *advice)


# A list on each line


def _has_tab_then_list(top: Top, options: FileOptions) -> bool:
    """Say whether each line is an id, a tab, and ids between commas, as MapReduce jobs write adjacency lists."""
    if options.min_columns < 2 or options.separator or options.text_ids or top.syntax.separator != "\t":
        return False
    lines = ["\t".join(row) for row in top.rows]
    return any("," in line for line in lines) and all(re.fullmatch(r"\d+(\t(\d+(, ?\d+)*)?)?", line) for line in lines)


def _titles_over_integers(top: Top, options: FileOptions) -> tuple[int, bool]:
    """Return the number of titles, which can be told from lists only above integers, and whether the rest are such."""
    has_words = [not all(is_integer(cell.rstrip(":")) for cell in filled(row)) for row in top.rows]
    count = sum(has_words)
    are_on_top = not any(has_words[count:]) and count <= min(MAX_TITLE_ROWS, len(top.rows) // 2)
    have_letters = all(any(map(str.isalpha, "".join(row))) for row in top.rows[:count])
    if are_on_top and have_letters and options.header is not False:
        return count, True
    return 0, not count


def _holds_lists(top: Top, options: FileOptions) -> bool:
    """Say whether each line is a list: by the caller's word, or as rows of many lengths, of only integers or words."""
    if options.format in ("lists", "sets"):
        return True
    if len(set(top.widths)) < MIN_LIST_LENGTHS and not options.prefers_lists:
        return False
    n_titles, are_integers = _titles_over_integers(top, options)
    rows, lengths = top.rows[n_titles:], Counter(top.widths[n_titles:])
    is_ragged = len(lengths) >= MIN_LIST_LENGTHS and 2 * max(lengths.values()) <= len(rows)
    has_repeats = any(len(set(row[1:])) < len(row[1:]) for row in rows)
    has_header = n_titles > 0 and top.widths[n_titles - 1] == max(lengths)
    may_be_prose = top.is_blank_separated and len(top.rows) < SMALL_FILE_ROWS
    are_words = not may_be_prose and not any(is_figure(cell) for row in top.rows for cell in row)
    if is_ragged and not has_repeats and not has_header and (are_integers or are_words):
        if are_integers and options.min_columns > 1:
            _refuse_metis(top)
        return True
    if options.prefers_lists:
        _refuse_table(top)
    return options.prefers_lists


def _refuse_metis(top: Top) -> None:
    """METIS lists the neighbours of vertex i on line i, below a line that counts the vertices."""
    first, *rows = map(filled, top.rows)
    numbers = [int(cell.rstrip(":")[:18]) for row in rows for cell in row if is_integer(cell.rstrip(":"))]
    n = int(first[0][:18]) if 2 <= len(first) <= 4 and is_integer(first[0]) else 0
    if n >= len(rows) and min(numbers) > 0 and (len(first) > 2 or max(numbers) <= n):
        advice = Option("format", "metis"), " or ", Option("format", "lists")
        raise top.source.error(0, "this could be the header of a METIS file, or a list; pass ", *advice)


def _refuse_table(top: Top) -> None:
    """Refuse what would parse as sets, but is more likely a table: it has a header, measures, or only 0 and 1."""
    if top.width < 2 or len(top.rows) < 2 or not top.is_even:
        return
    figures = [cell for j in top.figures for cell in top.columns[j]]
    if figures:
        has_header = any(top.fits(i) and top.words_over_figures(i) for i in range(min(len(top.rows), MAX_TITLE_ROWS)))
        is_binary = top.width > 2 and set(figures) <= {"0", "1"}
        is_table = has_header or is_binary or top.figures != top.used or not all(map(is_integer, filled(figures)))
    else:
        below = [cell for row in top.rows[1:] for cell in row]
        is_table = len(set(below)) < len(below) and not top.recurs(top.rows[0], 0)
    if is_table:
        advice = Option("format", "table"), " or ", Option("format", "sets")
        raise top.source.error(0, "this could be a table or one set a line; pass ", *advice)


def _sniff_lists(top: Top, options: FileOptions) -> Dialect:
    n_titles, are_integers = _titles_over_integers(top, options)
    # Above words, only the file's one empty line hints at a title.
    gaps = [i + 1 for i in range(len(top.rows)) if top.is_set_apart(i)]
    n_apart = gaps[0] if len(gaps) == 1 and gaps[0] <= min(MAX_TITLE_ROWS, len(top.rows) // 2) else 0
    if options.header:
        n_titles = n_titles or max(n_apart, 1)
    elif options.header is None and n_apart and not are_integers:
        words = [cell for row in top.rows[:n_apart] for cell in row]
        if not top.recurs(words, n_apart - 1):
            raise top.source.error(0, "this could be a title or a list; pass ", *_HEADER_OR_ROW)

    is_badly_cut = re.compile(r"\S+[,;|]|[0-9]+[\s,;|]+[0-9][0-9\s,;|]*").fullmatch
    for i in range(n_titles, len(top.rows)) if not options.separator else ():
        if any(map(is_badly_cut, top.rows[i])) and '"' not in top.source.text(i):
            raise top.source.error(i, "the items could be separated in two ways; pass ", Option("separator"))
    titles = tuple(top.source.lines[:n_titles].tolist())
    doubts = options.comments is None and not are_integers
    return Dialect(top.syntax, None, _first_line_below(titles, top), titles=titles, doubts_comments=doubts)


def _first_line_below(titles: tuple[int, ...], top: Top) -> int:
    """Return the first line that may be a row: below the titles, and the last comment on top that surely is one."""
    above = top.comments[top.comments.lines < top.source.lines[0]]
    sure = above.lines[~cells.matches(above.texts, _DOUBTFUL_COMMENT)] if len(above) else above.lines
    first = int(sure[-1]) + 1 if len(sure) else int(min([top.source.lines[0], *above.lines]))
    return max(first, max(titles, default=0) + 1)


# Titles and the header


def _sniff_table(top: Top, options: FileOptions) -> Dialect:
    first = _count_titles(top)
    found = None if options.header is False else _find_header(top, first, options)
    in_comment = None if options.header is False or first else _header_in_comment(top)
    if found and (found[1] or not in_comment):
        dialect = _under_header(top, *found)
    else:
        dialect = _without_header(top, first, in_comment, options)
    first = int(np.searchsorted(top.source.lines, dialect.first_line))
    if not options.separator and first < len(top.rows):
        _refuse_doubtful_cuts(top, first, may_be_one_column=options.min_columns == 1 and not dialect.header)
    return replace(dialect, doubts_comments=options.comments is None and 0 not in top.figures)


def _under_header(top: Top, i: int, proof: Proof | None) -> Dialect:
    header = [""] * top.lacks_row_names(i) + top.source.row(i)
    first_line = int(top.source.lines[i]) + 1 + sum(name.count("\n") for name in header)
    if top.figures and _is_underline(top, i + 1):
        first_line = int(top.source.lines[i + 1]) + 1
    titles = tuple(top.source.lines[:i].tolist())
    unproved = tuple(filled(header)) if proof == "codes" else ()
    return Dialect(top.syntax, len(header), first_line, header, proof, titles=titles, unproved=unproved)


def _without_header(top: Top, first: int, in_comment: list[str] | None, options: FileOptions) -> Dialect:
    """Return the dialect of a table whose first row after the titles is data, or ``n m`` above wider rows."""
    row, below = filled(top.rows[first]), top.rows[first + 1 :]
    is_counts = len(row) == 2 < top.width and all(re.fullmatch("[0-9]{1,18}", cell) for cell in top.rows[first][:2])
    promised_rows = None
    if is_counts and below and all(len(filled(other)) > 2 for other in below):
        promised_rows, first, in_comment = int(row[1]), first + 1, None
    if in_comment:
        proof: Proof = "names" if top.count_names(in_comment[:MAX_COLUMNS]) > 1 else "figures"
        return Dialect(top.syntax, len(in_comment), int(top.source.lines[first]), in_comment, proof)
    titles = tuple(top.source.lines[:first].tolist())
    return Dialect(
        top.syntax,
        most_common(top.widths[first:][::-1]),
        _first_line_below(titles, top),
        titles=titles,
        unproved=_unproved_words(top, first) if options.header is None and not options.known_header else (),
        promised_rows=promised_rows,
    )


def _count_titles(top: Top) -> int:
    """Count the first rows that are mostly words, are not of the table's shape, and are no broken rows."""
    last = min(MAX_TITLE_ROWS, len(top.rows) - 1)
    for i, row in enumerate(map(filled, top.rows[:last])):
        has_letters = any(map(str.isalpha, "".join(row)))
        if top.fits(i) or not has_letters or not is_word(row[0]) or 2 * sum(map(is_word, row)) < len(row):
            return i
        is_sure = top.starts_with_figures or top.is_set_apart(i) or top.is_sentence(i)
        if not is_sure and (" " not in top.source.text(i).strip() or top.recurs(row, i)):
            return i
    return last


def _is_underline(top: Top, i: int) -> bool:
    """Say whether a row holds only dashes, or units such as ``(kg)``."""
    row = filled(top.rows[i]) if i < len(top.rows) else []
    return bool(row) and all(re.fullmatch(r"-+|[(\[]\D.*[)\]]", cell) for cell in row)


def _find_header(top: Top, first: int, options: FileOptions) -> tuple[int, Proof | None] | None:
    """Return the row that names the columns, and what shows that it does. `first` is the first that is no title."""
    last = min(MAX_TITLE_ROWS, len(top.rows) - 1)
    corner, *labels = top.rows[first][:4]
    if len(labels) > 1 and labels == top.below(first, 0)[: len(labels)] and not is_figure(corner):
        return first, "names" if top.has_names(first) else "figures"  # a matrix, with its columns' names on its rows

    first_data = next((i for i in range(last) if top.is_data(i)), last)
    candidates = [i for i in range(first_data + 1) if top.fits(i) and not _is_underline(top, i)]
    if (i := _header_by_names(top, candidates, first, options)) is not None:
        return i, "names"
    widest = next((i for i in candidates if top.widths[i] >= top.width), first)
    is_matrix = options.format == "matrix"
    if (i := _header_over_figures(top, candidates, options)) is not None:
        is_title = i < widest and _names_are_numbers(top, widest, is_matrix)
        return (widest, "numbers") if is_title else (i, "figures")
    if options.known_header:
        same = (i for i in candidates if sorted(top.rows[i]) == sorted(options.known_header[:MAX_COLUMNS]))
        return next(((i, None) for i in same), None)
    if options.header:
        over_codes = [i for i in candidates[:2] if _is_over_codes(top, i)]
        return (over_codes or [widest if top.is_set_apart(first) else first])[-1], None
    if (i := next((i for i in reversed(candidates[:2]) if _is_over_codes(top, i)), None)) is not None:
        return i, "codes"
    return (widest, "numbers") if _names_are_numbers(top, widest, is_matrix) else None


def _header_by_names(top: Top, candidates: list[int], first: int, options: FileOptions) -> int | None:
    """Return the row with the most usual names, unless it or a row above it has words that occur again as cells."""

    def is_unique(i: int) -> bool:
        is_vouched_for = options.header or top.names
        own = [] if is_vouched_for else top.words_over_figures(i) or top.rows[i]
        return not top.recurs([*own, *(cell for above in candidates if above < i for cell in top.rows[above])], i)

    named = [i for i in candidates if top.has_names(i) and (top.names or not top.is_data(i))]
    # A title may share a word with the data, if names over figures show that the header is further down.
    named = [i for i in named if is_unique(i) or (i > first and top.words_over_figures(i))]
    return min(named, key=lambda i: (top.widths[i] != top.width, -top.count_names(top.rows[i])), default=None)


def _header_over_figures(top: Top, candidates: list[int], options: FileOptions) -> int | None:
    """Return the last and fullest row that has mostly words above the columns of figures."""
    worded = [i for i in candidates if len(top.words_over_figures(i)) > sum(map(is_figure, top.over_figures(i)))]
    worded = [i for i in worded if options.header or not top.recurs(top.words_over_figures(i), i, top.figures)]
    worded.sort(key=lambda i: (top.widths[i] == top.width, len(filled(top.rows[i]))))
    if len(worded) > 1 and not top.is_blank_separated:  # between blanks, a title may have as many words as the header
        upper, lower = worded[-2:]
        is_alike = upper + 1 == lower and len(filled(top.rows[upper])) == len(filled(top.rows[lower]))
        if is_alike and not top.is_set_apart(upper) and top.width > 1:
            raise top.source.error(upper, "this line or the next could be the header; start the other with '# '")
    return worded[-1] if worded else None


def _is_over_codes(top: Top, i: int) -> bool:
    """Say whether a row has no digit, although all cells below have, as U17, hashes and addresses do.

    Capitals are codes themselves, as the gene KRAS is beside TP53.
    """
    own = "".join(top.rows[i])
    if top.figures or len(top.rows) <= i + 2 or has_digit(own) or own.isupper():
        return False
    return all(has_digit(cell) for row in top.rows[i + 1 :] for cell in filled(row))


def _names_are_numbers(top: Top, i: int, is_matrix: bool) -> bool:
    """Say whether figures name the columns: dates, years, the ids of a matrix, or pandas' 0, 1, 2."""
    row = top.rows[i]
    figures = [j for j, cell in enumerate(row) if is_figure(cell)]
    if not figures or i + 1 == len(top.rows):
        return False
    under = [cell for j in figures for cell in top.below(i, j)[:1]]
    if len(figures) > 1 and all(looks_like_date(row[j]) for j in figures):
        return bool(under) and all(map(is_numeral, under))
    if not all(re.fullmatch("[0-9]{1,9}", row[j]) for j in figures):
        return False
    numbers = [int(row[j]) for j in figures]
    if len(numbers) > 1 and numbers == sorted(set(numbers)) and all(number in YEARS for number in numbers):
        could_be_ids = figures == [0, 1] and all(map(is_integer, under))
        return not could_be_ids and not any(is_integer(cell) and int(cell[:9]) in YEARS for cell in under)

    first_column = [other[0] for other in top.rows[i + 1 :]]
    names_rows = bool(_ROW_NAMES.fullmatch(roles.words_of(row[0]))) and row[0] not in first_column  # id,1,2
    has_corner = not row[0] and all(first_column) and len(numbers) > 1  # ,0,1
    counts_up = numbers[0] < 2 and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    if (names_rows and (counts_up or is_matrix)) or (has_corner and (is_matrix or (counts_up and numbers[0] == 0))):
        return True
    is_header: bool | None = None if names_rows else False
    if counts_up and numbers[0] == 0 and len(numbers) > 1:
        is_header = _is_pandas_header(top, i, [top.below(i, j) for j in figures])
    if is_header is None:
        raise header_doubt(top.source.file, int(top.source.lines[i]), row)
    return is_header


def _is_pandas_header(top: Top, i: int, columns: list[list[str]]) -> bool | None:
    """Say whether 0, 1, 2, ... above these columns is a header and no row. None if it could be either."""

    def has_fraction(cell: str) -> bool:
        return bool(re.search("[0-9][.,][0-9]", cell))

    if any(column and all(map(is_word, column)) for column in columns):
        return True
    # As an edge, 0 1 2 has integers in its first two columns, and perhaps fractions in its third.
    if any(has_fraction(cell) for column in (columns if len(columns) > 3 else columns[:2]) for cell in column):
        return True if len(filled(top.rows[i])) > 2 else None
    is_large = len(top.rows) > SMALL_FILE_ROWS
    if len(columns) > 2 and not top.is_blank_separated:
        # pandas writes each float with a point, and a sorted list that starts at 0, 1 goes on with a small id.
        is_unlike = all(has_fraction(cell) or looks_like_time(cell) for cell in columns[-1])
        if is_unlike and is_large:
            return True
        if columns[0][:1] not in (["0"], ["1"], ["2"], ["3"]):
            return None
    return None if len(columns) > 4 and is_large else False


def _header_in_comment(top: Top) -> list[str] | None:
    """SNAP and ``numpy.savetxt`` name the columns in the last comment above the rows. Most comments are sentences."""
    above = top.comments[top.comments.lines < top.source.lines[0]][-1:]
    if not len(above):
        return None
    row, text = above.row(0), above.text(0).lstrip()
    if not row[0].startswith(("# of ", "% of ")):
        row[0] = row[0].lstrip("#% \t")
    if top.is_blank_separated and not row[0]:
        del row[0]
    if len(row) != top.widths[0] or not all(map(is_word, row[1:MAX_COLUMNS])):
        return None
    if top.count_names(row[:MAX_COLUMNS]) > 1 or (top.figures and _ROW_NAMES.fullmatch(roles.words_of(row[0]))):
        return row
    is_sentence = top.is_blank_separated or f"{top.syntax.separator} " in text
    return row if top.figures and not is_sentence else None


def _unproved_words(top: Top, i: int) -> tuple[str, ...]:
    """Return the words of row i if only their occurring again can tell it from a header."""
    row = filled(top.rows[i])
    if i + 1 == len(top.rows) or any(map(is_figure, row)) or top.recurs(row, i):
        return ()
    own, following = ("".join(filled(other)[:1]) for other in top.rows[i : i + 2])
    is_like_others = form_of(own) == form_of(following) or all(map(has_digit, row))
    is_typed_by_hand = top.is_blank_separated and len(top.rows) <= SMALL_FILE_ROWS
    is_pair_of_names = roles.numbered_pair(row) and len(row[0]) > 1
    return () if (is_like_others or is_typed_by_hand) and not is_pair_of_names else tuple(filter(is_word, row))


# Doubts that come up while the file is read


def header_doubt(file: Path, line: int, row: list[str]) -> InputError:
    return InputError(f"{row[:4]} could be a header or a row; pass ", *_HEADER_OR_ROW, file=file, line=line)


def has_unproved_word(columns: Iterable[pa.Array], dialect: Dialect) -> bool:
    """Say whether a row holds one of the dialect's `unproved` words. A row with all of them repeats the header."""
    words = pa.array(dialect.unproved)
    counts = np.sum([cells.as_mask(pc.is_in(column, words)) for column in columns], axis=0)
    return bool(((counts > 0) & (counts < max(len(words), 2))).any())


def data_rows(block: Block, dialect: Dialect) -> Rows:
    """Return a block's rows without its comments. One that could be a row, such as ``#love,art``, is an error."""
    rows = split(block, dialect.syntax)
    comments = rows[rows.is_comment]
    if dialect.doubts_comments and len(comments):
        doubtful = cells.matches(comments.texts, rf"{_DOUBTFUL_COMMENT}|[#%]( -?[0-9]+\.[0-9e+-]+){{2,}} ?")
        if dialect.width is not None and dialect.syntax.separator == BLANKS:
            doubtful &= comments.widths == dialect.width
        elif dialect.width is not None:
            doubtful &= comments.widths >= min(dialect.width, 2)
        if doubtful.any():
            i = int(doubtful.argmax())
            advice = Option("comments", True), " or ", Option("comments", False)
            raise comments.error(i, f"{comments.text(i)[:60]!r} could be a comment or a row; pass ", *advice)
    return rows[~rows.is_comment]
