"""Refuses rows that can be read as events, but probably as other events than their writer meant."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from coresift.io.cells import Cells, is_integer
from coresift.io.events.fields import CODES, OPERATIONS, ByColumn, Choice, Fields, Reader
from coresift.io.ratings.times import looks_like_time

# Spellings of a whole number. Leading zeros are left alone: codes have them.
_WHOLE = re.compile(r"([-+]?(0|[1-9][0-9]*))(\.0*)?|(-?[0-9](\.[0-9]+)?[eE]\+[0-9]{1,2})")
_ALSO_ORDINARY = ("0", "0.0", "-")  # a first time or id, and the sign of a negative id


def check_positions(cells: Cells, events: list[Fields]) -> None:
    if any(fields.time for fields in events) and all(
        looks_like_time(u) and not (looks_like_time(v) or looks_like_time(t)) for u, v, _, t in events
    ):
        raise cells.error(0, "the first field looks like a time; give source, target and time, as numbers from 0")


@dataclass
class Suspect:
    """A place in the rows that is not read as the operation, and has so far held nothing but codes for one."""

    code: Callable[[list[str]], str | None]
    """What a row has there: empty if nothing, and None if the row clears the suspicion."""
    problem: str
    inserted: bool = False
    deletion: ValueError | None = None
    """The error that names the first deletion."""

    def holds(self, cells: Cells, rows: dict[int, list[str]]) -> bool:
        """Take in more `rows`, by their places in `cells`. Raise once a deletion would clearly be misread."""
        clear = False
        for i, row in rows.items():
            if (code := self.code(row)) == "":
                continue
            if code is None or (inserts := CODES.get(code.lower())) is None:
                return False
            self.inserted |= inserts
            if not inserts:
                self.deletion = self.deletion or cells.error(i, self.problem)
                clear |= self.inserted or code not in _ALSO_ORDINARY
        if clear:
            self.end()
        return True

    def end(self) -> None:
        if self.deletion:
            raise self.deletion


def _unmarked(row: list[str], width: int) -> bool:
    return len(row) == width and not any(cell.lower() in OPERATIONS for cell in row)


def _before_two_ids(row: list[str]) -> str | None:
    if _unmarked(row, 3) and all(map(is_integer, row[1:])) and looks_like_time(row[1]) == looks_like_time(row[2]):
        return row[0]
    return None


def _sign(source: int, target: int) -> Suspect:
    def code(row: list[str]) -> str | None:
        ends = [row[i] for i in (source, target) if i < len(row) and len(row[i]) > (i == source)]
        return ends[0][0] if len(ends) == 2 and ends[0][0] in "+-" and ends[1][0] not in "+-" else None

    problem = "the sign could be an operation or part of the id; make it a field of its own, or give --op none"
    return Suspect(code, problem)


def _column(place: int, problem: str) -> Suspect:
    return Suspect(lambda row: "".join(row[place : place + 1]), problem)


def suspects_of(read: Reader, choice: Choice, header: list[str] | None) -> list[Suspect]:
    """Return the places where operations would be taken for ids or times, or be passed over."""
    if choice.op is not None or (isinstance(read, ByColumn) and read.op is not None):
        return []
    first = Suspect(_before_two_ids, "the first field could be an id or an operation; give --op 0 or --op none")
    if not isinstance(read, ByColumn):
        problem = "the third field could be a time or an operation; give --op 2 or --time 2"
        return [Suspect(lambda row: row[2] if _unmarked(row, 3) else None, problem), first, _sign(0, 1)]
    settled = [read.source, read.target, read.time if header or choice.time is not None else None]
    names = {i: repr(header[i]) if header else i for i in range(read.width) if not header or header[i]}
    return [_sign(read.source, read.target)] + [
        _column(i, f"the column {name} could hold operations; give --op {name} or --op none")
        for i, name in names.items()
        if i not in settled
    ]


class Spellings:
    """Notices text ids, such as 1.0 and 1, that would make two vertices of one number."""

    def __init__(self, labels: Iterable[object]) -> None:
        self._known: dict[int, list[str]] = {}
        for label in labels:
            if isinstance(label, str) and (number := _number(label)) is not None:
                self._known.setdefault(number, []).append(label)

    def check(self, label: str) -> None:
        if (number := _number(label)) is not None and label not in (known := self._known.setdefault(number, [label])):
            raise ValueError(
                f"the vertex {known[0]!r} is spelled {label!r} here (if they are two ids, give --text-ids)"
            )


def _number(label: str) -> int | None:
    if len(label) > 40 or not (whole := _WHOLE.fullmatch(label)):
        return None
    return int(whole[1]) if whole[1] else int(float(label)) if float(label).is_integer() else None
