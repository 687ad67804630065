"""Which columns of a table hold the ends and the weight of an edge."""

import numbers
import re
from pathlib import Path
from typing import Any, NamedTuple

Column = str | int

_ID = "( ?(node|vertex))?( ?(id|name))?"
_FROM, _TO = "source|src|from|sender", "target|dst|dest|destination|to|receiver|recipient"
# For each role, the names that say so outright, and then those that only hint at it.
_ROLES = {
    "source": (rf"({_FROM}){_ID}|u", rf"({_FROM}|origin)( .+)?|(start|tail) .+"),
    "target": (rf"({_TO}){_ID}|v", rf"({_TO})( .+)?|(end|head) .+"),
    "weight": ("weights?", "length|distance|cost"),
}
_ATTRIBUTE = re.compile(
    r"\b(weights?|w|length|distance|cost|time|timestamp|ts|date|years?|minutes|count|value|score|rating|sign|amount"
    r"|type|kind|label|relation|note|km|edge|index|unnamed)\b"
)
_ROW_NUMBER = re.compile(r"id|row|no|n|key")
_NO_WEIGHT = re.compile(rf"{_ROW_NUMBER.pattern}|time ?stamp|time|ts|date|year")


class Wanted(NamedTuple):
    """The caller's choice of columns. A `weight` of True is the usual one, and None is none."""

    source: Column | None
    target: Column | None
    weight: Column | bool | None

    @property
    def names(self) -> list[str]:
        return [column for column in self if isinstance(column, str)]

    @property
    def leaves_ends_open(self) -> bool:
        return self.source is None and self.target is None


def check_column(column: Any, name: str) -> None:
    if isinstance(column, bool) or not isinstance(column, str | numbers.Integral | None):
        raise TypeError(f"{name} must be a column's name, or its number from 0, not {column!r}")


def words_of(name: str) -> str:
    """Spell ``FromNodeId`` and ``from_node_id`` alike."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().casefold()


def places_named(header: list[str], name: str) -> list[int]:
    exact, letters = [i for i, cell in enumerate(header) if cell == name], words_of(name).replace(" ", "")
    return exact or [i for i, cell in enumerate(header) if letters and words_of(cell).replace(" ", "") == letters]


def _in_role(header: list[str], role: str) -> list[int]:
    outright, hinting = ([i for i, cell in enumerate(header) if re.fullmatch(p, words_of(cell))] for p in _ROLES[role])
    return outright or [i for i in hinting if role == "weight" or not _ATTRIBUTE.search(words_of(header[i]))]


def named_columns(row: list[str], wanted: Wanted) -> list[int]:
    """Return where a row holds names that the caller gave, or else the usual names of both ends."""
    given = [i for name in wanted.names for i in places_named(row, name)]
    source, target = _in_role(row, "source"), _in_role(row, "target")
    return given or (source + target if source and target else [])


def numbered_pair(header: list[str]) -> list[int]:
    """Return the places of the one pair of names like ``node1, node2`` or ``gene_a, gene_b``, if there is one."""
    places = {words_of(cell): i for i, cell in enumerate(header) if not _ATTRIBUTE.search(words_of(cell))}
    seconds = {name: re.sub(r"\ba$", "b", re.sub(r"(?<=\D)1$", "2", name)) for name in places}
    pairs = [[places[first], places[second]] for first, second in seconds.items() if first != second in places]
    return pairs[0] if len(pairs) == 1 else []


def pick(path: Path, wanted: Wanted, header: list[str] | None, usable: list[int], width: int) -> list[int]:
    """Return the places of source, target and, if wanted, weight.

    What the caller gave comes first, then a column of the usual name, then the `usable` columns in order.
    """
    roles = [role for role, column in wanted._asdict().items() if role != "weight" or column is not None]
    chosen = {
        role: given_place(path, role, column, header, width)
        for role, column in wanted._asdict().items()
        if column is not None and column is not True
    }
    for role in roles:
        if header and role not in chosen:
            places = [i for i in _in_role(header, role) if i not in chosen.values()]
            if len(places) > 1:
                raise ValueError(f"{path}: the {role} could be any of {[header[i] for i in places]}; give {role}")
            if places:
                chosen[role] = places[0]
    spare = [i for i in usable if i not in chosen.values()]
    if header and (open_ends := [role for role in roles[:2] if role not in chosen]):
        ends = _likely_ends(path, header, spare, len(open_ends))
        chosen |= dict(zip(open_ends, ends, strict=False))
    if header:  # the weight is taken by position only where that is no guess
        spare = [i for i in spare if i not in chosen.values() and not _NO_WEIGHT.fullmatch(words_of(header[i]))]
        if "weight" in roles and "weight" not in chosen and len(spare) > 1:
            raise ValueError(f"{path}: the weight could be any of {[header[i] for i in spare]}; give weight")
    for role in roles:
        if role not in chosen:
            if not spare:
                raise ValueError(f"{path}: there is no column left for the {role}")
            chosen[role] = spare.pop(0)
    if len(set(chosen.values())) < len(chosen):
        raise ValueError(f"{path}: {', '.join(roles)} must be different columns")
    return [chosen[role] for role in roles]


def _likely_ends(path: Path, header: list[str], spare: list[int], count: int) -> list[int]:
    """Choose `count` of the spare columns, if the names of the others rule them out."""
    others = [i for i in spare if not _ATTRIBUTE.search(words_of(header[i]))]
    unnumbered = [i for i in others if not _ROW_NUMBER.fullmatch(words_of(header[i]))]
    for ends in (others, [i for i in numbered_pair(header) if i in spare], unnumbered, spare):
        if len(ends) == count:
            return ends
    if len(spare) < count:
        return spare
    raise ValueError(f"{path}: cannot tell which of {header[:12]} are the ends of an edge; give source and target")


def given_place(path: Path, role: str, column: Column, header: list[str] | None, width: int) -> int:
    if not isinstance(column, str):
        if not 0 <= column < width:
            raise ValueError(f"{path}: {role} is column {column}, but the columns are 0 to {width - 1}")
        return int(column)
    places = places_named(header or [], column)
    if len(places) != 1:
        has = f"the columns are {header}" if header else "the file has no header"
        raise ValueError(f"{path}: {role} is {column!r}, which names {len(places) or 'no'} columns; {has}")
    return places[0]
