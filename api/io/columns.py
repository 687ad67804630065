"""Which columns of a table hold the ends and the weight of an edge."""

import numbers
import re
from pathlib import Path
from typing import Any, NamedTuple

Column = str | int

_ID = "(node|vertex)?(id|name)?"
_ROLES = {
    "source": rf"(source|src|from|start|origin|tail|sender){_ID}|(node|vertex|id)(1|a)",
    "target": rf"(target|dst|dest|destination|to|end|head|receiver|recipient){_ID}|(node|vertex|id)(2|b)",
    "weight": r"weights?|length|distance|cost",
}
_WEAK = {"start", "end", "head", "tail", "origin"}  # as often the names of an edge's attributes


class Wanted(NamedTuple):
    """The caller's choice of columns. A `weight` of True is the usual one, and None is none."""

    source: Column | None
    target: Column | None
    weight: Column | bool | None

    @property
    def names(self) -> list[str]:
        return [column for column in self if isinstance(column, str)]


def check_column(column: Any, name: str) -> None:
    if isinstance(column, bool) or not isinstance(column, str | numbers.Integral | None):
        raise TypeError(f"{name} must be a column's name, or its number from 0, not {column!r}")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _named(header: list[str], name: str) -> list[int]:
    exact = [i for i, cell in enumerate(header) if cell == name]
    return exact or [i for i, cell in enumerate(header) if _plain(cell) and _plain(cell) == _plain(name)]


def _in_role(header: list[str], role: str) -> list[int]:
    places = [i for i, cell in enumerate(header) if re.fullmatch(_ROLES[role], _plain(cell))]
    return [i for i in places if _plain(header[i]) not in _WEAK] or places


def is_header(row: list[str], wanted: Wanted) -> bool:
    """Say whether a row holds a name that the caller gave, or the usual names of both ends."""
    if any(_named(row, name) for name in wanted.names):
        return True
    return bool(_in_role(row, "source") and _in_role(row, "target"))


def pick(path: Path, wanted: Wanted, header: list[str] | None, usable: list[int], width: int) -> list[int]:
    """Return the places of source, target and, if wanted, weight.

    What the caller gave comes first, then a column of the usual name, then the `usable` columns in order.
    """
    roles = [role for role, column in wanted._asdict().items() if role != "weight" or column is not None]
    chosen = {}
    for role, column in wanted._asdict().items():
        if column is not None and column is not True:
            chosen[role] = _given(path, role, column, header, width)
    for role in roles:
        places = [i for i in _in_role(header or [], role) if i not in chosen.values()]
        if header and role not in chosen and places:
            if len(places) > 1:
                raise ValueError(f"{path}: the {role} could be any of {[header[i] for i in places]}; give {role}")
            chosen[role] = places[0]
    if header and len(usable) > 2 and wanted.source is None and wanted.target is None:
        ends = [chosen[role] for role in ("source", "target") if role in chosen]
        if len(ends) == 1 and ends[0] not in usable[:2]:
            raise ValueError(f"{path}: cannot tell which of {header} are the ends of an edge; give source and target")
    spare = [i for i in usable if i not in chosen.values()]
    for role in roles:
        if role not in chosen:
            if not spare:
                raise ValueError(f"{path}: there is no column left for the {role}")
            chosen[role] = spare.pop(0)
    if len(set(chosen.values())) < len(chosen):
        raise ValueError(f"{path}: {', '.join(roles)} must be different columns")
    return [chosen[role] for role in roles]


def _given(path: Path, role: str, column: Column, header: list[str] | None, width: int) -> int:
    if not isinstance(column, str):
        if not 0 <= column < width:
            raise ValueError(f"{path}: {role} is column {column}, but the columns are 0 to {width - 1}")
        return int(column)
    places = _named(header or [], column)
    if len(places) != 1:
        has = f"the columns are {header}" if header else "the file has no header"
        raise ValueError(f"{path}: {role} is {column!r}, which names {len(places) or 'no'} columns; {has}")
    return places[0]
