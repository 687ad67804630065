"""The types of edges. The manifest lists them, and an entry's tag has its type's position there. The first is none."""

from typing import Any

import numpy as np

from coresift.data.ids import as_array, is_missing, number_column
from coresift.data.store.properties import is_one_value
from coresift.kernels.store import ANY_TYPE, MAX_TYPES, Tags

UNKNOWN = MAX_TYPES - 1  # the number of a type that no edge has

Types = list[Any]


def _checked(name: Any) -> str | int | None:
    name = name.item() if isinstance(name, np.generic) else name
    if isinstance(name, bool) or not isinstance(name, str | int | None):
        raise TypeError(f"a type must be text, an integer or None, not {name!r:.60}")
    return None if name == "" else name


def type_filter(types: Types, name: Any) -> int:
    """Return the number of the type that a query asks for. None is any type, and "" is none."""
    if name is None:
        return ANY_TYPE
    name = _checked(name)
    return types.index(name) if name in types else UNKNOWN


def _distinct(given: Any, count: int) -> tuple[list[Any], Any]:
    """Return the distinct types of some edges, and the position among them of each edge's."""
    if is_one_value(given):
        return [given], np.zeros(count, np.intp)
    try:
        names, positions = number_column(as_array(given, "type"), "type")
    except ValueError:  # some edges have no type
        given = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
        names, positions = number_column(["" if is_missing(name) else name for name in given], "type")
    if len(positions) != count:
        raise ValueError(f"type must be one type, or one for each of the {count:,} edges, but has {len(positions):,}")
    return names.tolist(), positions


def as_tags(types: Types, given: Any, count: int, adding: Any) -> tuple[Tags, Types]:
    """Return the tags of some edges, and the types with those that the edges for `adding` bring."""
    names, positions = _distinct(given, count)
    names, numbers = list(map(_checked, names)), {name: number for number, name in enumerate(types)}
    if any(name not in numbers for name in names):
        for position in np.unique(positions[adding]).tolist():
            numbers.setdefault(names[position], len(numbers))
        if len(numbers) > UNKNOWN:
            raise ValueError(f"a store takes at most {UNKNOWN - 1:,} types of edge; keep other values as a property")
    tags = np.array([2 * numbers.get(name, UNKNOWN) for name in names], np.uint16)
    return tags[positions], list(numbers)
