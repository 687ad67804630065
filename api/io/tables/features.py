"""Which columns of a table a user means, and which are features if the user does not say."""

import re
from collections.abc import Collection

import numpy as np

from coresift.io.columns import places_named, words_of
from coresift.io.tables.table import Table, is_list
from coresift.io.tables.text import TextTable

FEWEST_COUNTED = 10  # fewer rows than this may count up by chance

_ID = r"(.+ )?(id|uuid)|id .+|unnamed 0( [0-9]+)?|(index )?level [0-9]+|row ?(id|no|nr|num|number|names?)"
_ID_IF_WHOLE = r"|index|idx|row|no|nr|column1"
_LABEL = r"label|class|target"
_COORDINATES = {"latitude": r"(.+ )?lat(itude)?( .+)?", "longitude": r"(.+ )?(lon|lng|long|longitude)( .+)?"}


def _listed(table: Table) -> str:
    if not table.header:
        return f"there is no header, and the columns are 0 to {len(table.names) - 1}"
    return f"the columns are {', '.join(table.names[:20])}{', ...' * (len(table.names) > 20)}"


def _indices(table: Table, name: str, by_position: bool = False) -> list[int]:
    named = [] if by_position and name.isdecimal() else places_named(table.header or [], name)
    return named or ([int(name)] if name.isdecimal() and int(name) < len(table.names) else [])


def find_column(table: Table, name: str, option: str, by_position: bool = False) -> int:
    """Find a column by its name or else by its number from 0."""
    if len(places := _indices(table, name.strip(), by_position)) != 1:
        raise ValueError(f"{table.path}: {option} {name!r} names {len(places) or 'no'} columns; {_listed(table)}")
    return places[0]


def find_columns(table: Table, names: str) -> list[int]:
    """Read a list such as ``x,y``, ``0,4-7`` or ``first-last``. Its numbers are names only if all of them are."""
    header, places = table.header or [], list[int]()
    by_position = any(word.isdecimal() and word not in header for word in re.split(r"\s*[,-]\s*", names.strip()))
    for name in [names] if names in header else [name.strip() for name in names.split(",")]:
        sides = [(name[: dash.start()].strip(), name[dash.end() :].strip()) for dash in re.finditer("-", name)]
        ends = next((pair for pair in sides if all(_indices(table, end, by_position) for end in pair)), None)
        if name in header or not ends:
            ends = (name, name)
        first, last = (find_column(table, end, "--columns", by_position) for end in ends)
        if first > last:
            raise ValueError(f"{table.path}: --columns {name!r} runs backwards")
        places += range(first, last + 1)
    if len(set(places)) < len(places):
        raise ValueError(f"{table.path}: --columns {names!r} names a column twice")
    return places


def _is_id(table: Table, i: int) -> bool:
    if table.header:
        name = words_of(table.header[i])
        if re.fullmatch(_ID_IF_WHOLE, name) and (name or not i or table.is_blank(0)):
            return not np.nansum(np.abs(np.modf(table.values(i))[0]))
        return bool(re.fullmatch(_ID, name)) and table.values(i).ndim == 1
    if i or not isinstance(table, TextTable) or len(table) < FEWEST_COUNTED or len(table.names) < 2:
        return False
    return any(np.array_equal(table.values(i), np.arange(len(table)) + first) for first in (0, 1))


def default_features(table: Table, taken: Collection[int]) -> list[int]:
    """Return the columns of numbers, other than those `taken` for another use, ids and labels.

    A column of embeddings stands alone: the numbers beside it describe the rows, and would swamp its distances.
    """
    places = [i for i in range(len(table.names)) if i not in taken and table.is_numeric(i) and not _is_id(table, i)]
    embeddings = [i for i in places if table.header and is_list(table.column(i).type)]
    if len(embeddings) > 1:
        names = ", ".join(table.names[i] for i in embeddings)
        raise ValueError(f"{table.path}: several columns hold lists of numbers ({names}); choose with --columns")
    unlabelled = [i for i in places if not (table.header and re.fullmatch(_LABEL, words_of(table.header[i])))]
    places = embeddings or unlabelled or places
    if not places:
        advice = "give --columns or, if each line is a set, --format sets"
        raise ValueError(f"{table.path}: found no column of numbers to use; {advice}")
    return places


def coordinate_columns(names: list[str]) -> tuple[list[int], list[int]]:
    """Return the columns whose names say latitude, and those that say longitude."""
    latitudes, longitudes = (
        [i for i, name in enumerate(names) if re.fullmatch(pattern, words_of(name))]
        for pattern in _COORDINATES.values()
    )
    return latitudes, longitudes


def coordinates(table: Table, given: list[int] | None, taken: Collection[int]) -> list[int]:
    """Return the places of latitude and longitude."""
    latitudes, longitudes = coordinate_columns(table.header or [])
    if given is None and len(latitudes) == len(longitudes) == 1 and latitudes != longitudes:
        return latitudes + longitudes
    places = given or ([] if table.header else default_features(table, taken))
    if len(places) == 2 and places[0] in longitudes and places[1] in latitudes:
        raise ValueError(f"{table.path}: the columns are swapped; haversine needs latitude and then longitude")
    if len(places) != 2:
        needs = "haversine needs two columns, latitude and then longitude; give them as --columns"
        raise ValueError(f"{table.path}: {needs} ({_listed(table)})")
    return places
