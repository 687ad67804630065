"""Which cells of a row hold an event's ends, its operation and its time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from coresift.io.cells import SPACES, Cells
from coresift.io.columns import Column, Wanted, given_place, named_columns, pick, words_of
from coresift.io.events.times import parse_time
from coresift.io.ratings.times import looks_like_time

OPERATIONS = dict.fromkeys(["+", "insert", "inserted", "add", "added"], True) | dict.fromkeys(
    ["-", "−", "–", "delete", "deleted", "del", "remove", "removed"], False
)
# These could be ids or times, so they count only in a column that is known to hold operations.
_FLAGS = dict.fromkeys(["1", "1.0", "true", "yes"], True) | dict.fromkeys(["0", "0.0", "false", "no"], False)
CODES = (
    OPERATIONS
    | _FLAGS
    | dict.fromkeys(["+1", "i", "a", "follow", "link", "connect"], True)
    | dict.fromkeys(["-1", "-1.0", "d", "unfollow", "unlink", "disconnect"], False)
)

_NAMES = {
    "op": "op|operation|action|change",
    "time": r"((unix|event) ?)?(time ?stamp|date ?time|time|date|ts)( (s|ms|us|ns|utc))?|t|when|(created|sent) (at|on)",
}
_FLAGS_DELETION = re.compile(r"((is|was) )?(del|deleted?|removed?)")
_HINTS_AT_OP = re.compile(rf"\b(type|kind|event|sign)\b(?! (id|no|number|time|date)\b)|^{_FLAGS_DELETION.pattern}$")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Choice(NamedTuple):
    """The caller's choice of columns. None is to find out, and False is to do without."""

    source: Column | None = None
    target: Column | None = None
    op: Column | Literal[False] | None = None
    time: Column | Literal[False] | None = None

    @property
    def ends(self) -> Wanted:
        return Wanted(self.source, self.target, None)


class Fields(NamedTuple):
    source: str
    target: str
    inserts: bool
    time: str
    """Empty if there is none."""


Reader = Callable[[list[str]], Fields]


def by_position(row: list[str]) -> Fields:
    """Read ``u v`` or ``u v time``, with or without an operation before the ids, after them, or last."""
    marks = [i for i, cell in enumerate(row) if cell.lower() in OPERATIONS]
    if len(marks) > 1 or (marks and len(row) == 2):
        raise ValueError("expected two ids and at most one operation (if an id is such a word, give source and target)")
    rest = [cell for i, cell in enumerate(row) if i not in marks]
    if len(rest) > 3 or marks == [1]:
        raise ValueError("expected two ids, then at most a time (for other layouts, give source, target, op and time)")
    if len(rest) < 2 or not all(rest[:2]):
        raise ValueError("expected a source and a target")
    return Fields(rest[0], rest[1], not marks or OPERATIONS[row[marks[0]].lower()], "".join(rest[2:]))


def rows_of(cells: Cells) -> list[list[str]]:
    """Return the rows without the empty cells at their ends."""
    text = cells.text.to_pylist()
    rows = [text[start:end] for start, end in np.c_[cells.starts, cells.starts + cells.widths].tolist()]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return rows


def attempt(read: Reader, row: list[str]) -> Fields | None:
    try:
        fields = read(row)
        if fields.time:
            parse_time(fields.time)
    except ValueError:
        return None
    return fields


def is_plain_integer(cell: str) -> bool:
    return bool(_PLAIN_INTEGER.fullmatch(cell)) and -(2**63) <= int(cell) < 2**63


def has_integer_ends(fields: Fields) -> bool:
    return is_plain_integer(fields.source) and is_plain_integer(fields.target)


@dataclass(frozen=True)
class ByColumn:
    source: int
    target: int
    op: int | None
    time: int | None
    width: int
    padded: bool
    """Whether a short row lacks only its last cells. Between blanks, any cell may be the missing one."""
    flags_deletion: bool
    """Whether the operation's column has a name like ``deleted``, under which 1 and true delete."""

    def __call__(self, row: list[str]) -> Fields:
        if len(row) > self.width or (len(row) < self.width and not self.padded):
            raise ValueError(f"expected {self.width} fields")
        row = row + [""] * (self.width - len(row))
        if not (row[self.source] and row[self.target]):
            raise ValueError("expected a source and a target")
        code = "+" if self.op is None else row[self.op].lower().removeprefix("'")
        inserts = not _FLAGS[code] if self.flags_deletion and code in _FLAGS else CODES.get(code)
        if inserts is None:
            raise ValueError("expected +, -, insert, delete, add or remove as the operation (or give op)")
        if self.time is not None and not row[self.time]:
            raise ValueError("expected a time")
        return Fields(row[self.source], row[self.target], inserts, "" if self.time is None else row[self.time])


def find_reader(path: Path, choice: Choice, header: list[str] | None, rows: list[list[str]], separator: str) -> Reader:
    """What the caller gave comes first, then a column of a usual name, then what the first `rows` hold."""
    names = list(map(words_of, header or []))
    named = {role: [i for i, name in enumerate(names) if re.fullmatch(usual, name)] for role, usual in _NAMES.items()}
    width = len(header) if header else max(map(len, rows))
    columns = [[row[i] if i < len(row) else "" for row in rows] for i in range(width)]
    usable = [i for i in range(width) if (header[i] if header else any(columns[i]))]
    hinted = [i for i, name in enumerate(names) if _HINTS_AT_OP.search(name)]
    is_named = any(named.values()) or hinted or named_columns(header or [], choice.ends)
    if all(column is None for column in choice) and not is_named and usable[:1] in ([], [0]):
        return by_position

    places = {
        role: given_place(path, role, column, header, width)
        for role, column in choice._asdict().items()
        if column is not None and column is not False
    }
    if len(set(places.values())) < len(places):
        raise ValueError(f"{path}: {', '.join(places)} must be different columns")

    def spare() -> list[int]:
        return [i for i in usable if i not in places.values()]

    def settle(role: str, candidates: list[int]) -> None:
        if getattr(choice, role) is None and role not in places and (free := [i for i in candidates if i in spare()]):
            if len(free) > 1:
                either = [header[i] if header else i for i in free]
                raise ValueError(f"{path}: the {role} could be any of {either}; give {role}")
            places[role] = free[0]

    def holds_operations(i: int) -> bool:
        marks = [cell.lower() in OPERATIONS for cell in columns[i]]
        return any(marks) if i in hinted else 2 * sum(marks) > len(marks)

    settle("op", named["op"])
    settle("time", named["time"])
    ends = named_columns(header or [], choice.ends)
    settle("op", [i for i in usable if i not in ends and holds_operations(i)])
    places["source"], places["target"] = pick(path, choice.ends, header, spare(), width)
    settle("time", [i for i in usable if not header or all(map(looks_like_time, columns[i]))])
    op = places.get("op")
    if header and op is None and choice.op is None and (left := [header[i] for i in hinted if i in spare()]):
        raise ValueError(f"{path}: the column {left[0]!r} could hold operations; give --op {left[0]!r} or --op none")
    flags_deletion = bool(names and op is not None and _FLAGS_DELETION.fullmatch(names[op]))
    return ByColumn(
        places["source"], places["target"], op, places.get("time"), width, separator != SPACES, flags_deletion
    )


def columns_used(read: Reader, header: list[str] | None, row: list[str]) -> str:
    """Name the column of each role, by its header or its number. Without fixed columns, `row` is the example."""
    if isinstance(read, ByColumn):
        places = {role: place for role in Choice._fields if (place := getattr(read, role)) is not None}
    else:
        marks = [i for i, cell in enumerate(row) if cell.lower() in OPERATIONS]
        others = (i for i in range(len(row)) if i not in marks)
        places = dict(zip(("source", "target", "time"), others, strict=False)) | dict(zip(["op"], marks, strict=False))
    names = header if header and (isinstance(read, ByColumn) or len(header) == len(row)) else None
    return ", ".join(f"{role} {repr(names[i]) if names else i}" for role, i in places.items())
