"""Which cells of a row hold an event's ends, its operation and its time.

A row is ``u v`` or ``u v time``, with or without an operation such as ``+`` or ``delete``, unless a header or the
caller fixes the columns. Codes such as 1 and -1 could be ids or times, so they count only in a column of operations.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from coresift.data import roles
from coresift.data.cells import is_integer
from coresift.data.dates import looks_like_time
from coresift.data.errors import InputError, Option
from coresift.data.table import Location, Table

OPERATIONS = dict.fromkeys(["+", "insert", "inserted", "add", "added"], True) | dict.fromkeys(
    ["-", "−", "–", "delete", "deleted", "del", "remove", "removed"], False
)
_FLAGS = dict.fromkeys(["1", "1.0", "true", "yes"], True) | dict.fromkeys(["0", "0.0", "false", "no"], False)
_CODES = OPERATIONS | _FLAGS | dict.fromkeys(["+1", "i", "a", "follow", "link", "connect"], True)
_CODES |= dict.fromkeys(["-1", "-1.0", "d", "unfollow", "unlink", "disconnect"], False)
_ALSO_ORDINARY = ("0", "0.0", "-")  # a first time or id, and the sign of a negative id

_MARKS_DELETION = re.compile(r"((is|was) )?(del|deleted?|removed?)")
_HINTS_AT_OP = re.compile(rf"\b(type|kind|event|sign)\b(?! (id|no|number|time|date)\b)|^{_MARKS_DELETION.pattern}$")
_NO_OP = " or ", Option("op", False)


class Fields(NamedTuple):
    source: str
    target: str
    inserts: bool
    time: str
    """Empty if there is none."""


def by_position(row: list[str]) -> Fields:
    """Read ``u v`` or ``u v time``, with or without an operation before the ids, after them, or last."""
    marks = [i for i, cell in enumerate(row) if cell.lower() in OPERATIONS]
    ends = Option("source"), " and ", Option("target")
    if len(marks) > 1 or (marks and len(row) == 2):
        raise InputError("expected two ids and at most one operation (if an id is such a word, pass ", *ends, ")")
    rest = [cell for i, cell in enumerate(row) if i not in marks]
    if len(rest) > 3 or marks == [1]:
        raise InputError("expected two ids, then at most a time (for other layouts, pass ", *ends, ")")
    if len(rest) < 2:
        raise InputError("expected a source and a target")
    return Fields(rest[0], rest[1], not marks or OPERATIONS[row[marks[0]].lower()], "".join(rest[2:]))


def _is_no_code(cell: str | None) -> bool:
    return cell is None or (cell != "" and cell.lower() not in _CODES)


@dataclass
class _Suspect:
    """A place in the rows that is not read as the operation, and has so far held nothing but codes for one."""

    code: Callable[[list[str]], str | None]
    """What a row has there: empty if nothing, and None if the row clears the suspicion."""
    problem: tuple[str | Option, ...]
    has_insertion: bool = False
    first_deletion: Location | None = None

    def holds(self, rows: list[list[str]], locate: Callable[[int], Location]) -> bool:
        """Take in more rows. Raise once a deletion would clearly be misread."""
        is_clear = False
        for i, row in enumerate(rows):
            if (code := self.code(row)) == "":
                continue
            if code is None or (inserts := _CODES.get(code.lower())) is None:
                return False
            self.has_insertion |= inserts
            if not inserts:
                self.first_deletion = self.first_deletion or locate(i)
                is_clear |= self.has_insertion or code not in _ALSO_ORDINARY
        if is_clear:
            self.refuse_deletion()
        return True

    def refuse_deletion(self) -> None:
        if self.first_deletion:
            raise self.first_deletion.error(*self.problem)


def _is_unmarked_triple(row: list[str]) -> bool:
    return len(row) == 3 and not any(cell.lower() in OPERATIONS for cell in row)


def _before_two_ids(row: list[str]) -> str | None:
    are_ids = _is_unmarked_triple(row) and all(map(is_integer, row[1:]))
    return row[0] if are_ids and looks_like_time(row[1]) == looks_like_time(row[2]) else None


class EventColumns:
    """Reads the rows of one stream, whose first rows are the `sample`."""

    def __init__(self, sample: Table, wanted: roles.Wanted, is_padded: bool, is_bipartite: bool = False) -> None:
        """In a table that `is_padded`, a short row lacks only its last cells. Between blanks, it may lack any."""
        self._sample, self._is_padded, self._is_bipartite = sample, is_padded, is_bipartite
        names = list(map(roles.words_of, sample.header or []))
        hinted = [i for i, name in enumerate(names) if _HINTS_AT_OP.search(name)]
        is_named = hinted or roles.named_roles(sample.header or [], wanted) - {"source"} or "" in names[:1]
        is_chosen = any(column is not None for column in wanted.values())
        self.columns = self._match(wanted, hinted) if is_named or is_chosen or not any(sample.texts(0)) else None
        """The column of each role, or None if each row is read by position."""
        if self.columns is None:
            self._refuse_leading_times()
        op = (self.columns or {}).get("op")
        self._marks_deletion = bool(names and op is not None and _MARKS_DELETION.fullmatch(names[op]))
        self._suspects = [] if wanted["op"] is not None or op is not None else self._find_suspects(wanted)

    def _refuse_leading_times(self) -> None:
        if len(self._sample.columns) == 3 and all(map(looks_like_time, self._sample.texts(0))):
            others = [*self._sample.texts(1), *self._sample.texts(2)]
            if not any(looks_like_time(cell) or cell.lower() in OPERATIONS for cell in others):
                advice = Option("source"), ", ", Option("target"), " and ", Option("time"), ", as numbers from 0"
                raise self._sample.locate(0).error("the first field looks like a time; pass ", *advice)

    def _match(self, wanted: roles.Wanted, hinted: list[int]) -> dict[str, int]:
        sample = self._sample
        if wanted["op"] is None and not roles.usual_columns(sample.header or [], "op"):
            ends = [
                roles.find_column(sample, column, role) for role, column in wanted.items() if column and role != "op"
            ]
            shares = {
                i: sum(cell.lower() in OPERATIONS for cell in sample.texts(i)) for i in sample.columns if i not in ends
            }
            marked = [i for i, count in shares.items() if count > (0 if i in hinted else len(sample.texts(i)) / 2)]
            wanted = {**wanted, "op": marked[0]} if marked else wanted
        columns = roles.match_roles(sample, wanted)
        if wanted["op"] is None and "op" not in columns and (left := [i for i in hinted if i not in columns.values()]):
            name = sample.name(left[0])
            raise InputError(
                f"the column {name!r} could hold operations; pass ", Option("op", name), *_NO_OP, file=sample.file
            )
        return columns

    def _find_suspects(self, wanted: roles.Wanted) -> list[_Suspect]:
        """Return the places where operations would be taken for ids or times, or be passed over."""
        source, target = (self.columns["source"], self.columns["target"]) if self.columns else (0, 1)

        def sign(row: list[str]) -> str | None:
            ends = [row[i] for i in (source, target) if i < len(row) and len(row[i]) > (i == source)]
            return ends[0][0] if len(ends) == 2 and ends[0][0] in "+-" and ends[1][0] not in "+-" else None

        problem = "the sign could be an operation or part of the id; make it a field of its own, or pass "
        suspects = [_Suspect(sign, (problem, Option("op", False)))]
        if self.columns is None:
            third = "the third field could be a time or an operation; pass ", Option("op", 2), " or ", Option("time", 2)
            first = "the first field could be an id or an operation; pass ", Option("op", 0), *_NO_OP
            return [
                _Suspect(lambda row: row[2] if _is_unmarked_triple(row) else None, third),
                _Suspect(_before_two_ids, first),
                *suspects,
            ]
        settled = (
            source,
            target,
            self.columns.get("time") if self._sample.header or wanted["time"] is not None else None,
        )
        for i in self._sample.columns:
            if i not in settled and (not self._sample.header or self._sample.header[i]):
                advice = (
                    f"the column {self._sample.name(i)!r} could hold operations; pass ",
                    Option("op", self._sample.name(i)),
                )
                suspects.append(_Suspect(lambda row, i=i: "".join(row[i : i + 1]), (*advice, *_NO_OP)))  # type: ignore[misc]
        return suspects

    def watch(self, rows: list[list[str]], locate: Callable[[int], Location]) -> None:
        """Refuse rows whose deletions would be read as insertions."""
        self._suspects = [suspect for suspect in self._suspects if suspect.holds(rows, locate)]

    def are_cleared_by(self, rows: list[list[str]]) -> bool:
        """Say whether some rows show that no place but the column of operations holds any."""
        return all(any(_is_no_code(suspect.code(row)) for row in rows) for suspect in self._suspects)

    def plain_columns(self, width: int) -> list[int] | None:
        """Return the columns of the source, the target and any time, if rows of so many integers can only insert."""
        if self._suspects or self._is_bipartite:
            return None
        if self.columns is None:
            return list(range(width)) if width in (2, 3) else None
        is_plain = "op" not in self.columns and width == len(self._sample.columns)
        return (
            [self.columns[role] for role in ("source", "target", "time") if role in self.columns] if is_plain else None
        )

    def finish(self) -> None:
        for suspect in self._suspects:
            suspect.refuse_deletion()

    def fields(self, row: list[str]) -> Fields:
        """Read a row that has no empty cells at its end."""
        fields = by_position(row) if self.columns is None else self._by_column(row, self.columns)
        if self._is_bipartite:  # the two sides are named as in `pairs`
            return fields._replace(source=f"L{fields.source}", target=f"R{fields.target}")
        return fields

    def _by_column(self, row: list[str], columns: dict[str, int]) -> Fields:
        width = len(self._sample.columns)
        if len(row) > width or (len(row) < width and not self._is_padded):
            raise InputError(f"expected {width} fields")
        cells = {role: row[i] if i < len(row) else "" for role, i in columns.items()}
        code = cells.get("op", "+").lower().removeprefix("'")
        inserts = not _FLAGS[code] if self._marks_deletion and code in _FLAGS else _CODES.get(code)
        if inserts is None:
            raise InputError(
                "expected +, -, insert, delete, add or remove as the operation (or pass ", Option("op"), ")"
            )
        if cells.get("time") == "":
            raise InputError("expected a time")
        return Fields(cells["source"], cells["target"], inserts, cells.get("time", ""))

    def describe(self, row: list[str]) -> str:
        """Name the column of each role. Without fixed columns, `row` is the example."""
        if self.columns:
            return ", ".join(f"{role} {self._sample.name(i)!r}" for role, i in self.columns.items())
        marks = [i for i, cell in enumerate(row) if cell.lower() in OPERATIONS]
        others = [i for i in range(len(row)) if i not in marks]
        columns = [*zip(("source", "target", "time"), others, strict=False), *zip(["op"], marks, strict=False)]
        is_headed = len(self._sample.header or []) == len(row)
        return ", ".join(f"{role} {self._sample.name(i) if is_headed else i!r}" for role, i in columns)
