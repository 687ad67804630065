"""Which column plays which role: the source of an edge, the user of a rating, a weight, a time.

What the caller chose comes first, then a column with a usual name, then position, but only where that is no guess.
"""

import numbers
import re
from collections.abc import Callable, Iterable, Mapping

from coresift.data import cells
from coresift.data.dates import looks_like_date, looks_like_time
from coresift.data.errors import InputError, Option
from coresift.data.table import Table

Column = str | int
Wanted = Mapping[str, Column | bool | None]
"""The caller's column for each role, the two ids first. None is to find out, True to insist, False to do without."""

MAX_CHANCE_ROWS = 20  # more rows than this do not count up one by one by chance
MAX_LISTED = 40  # names in a message
MIN_MATRIX_COLUMNS = 6

_FROM, _TO = "source|src|from|sender", "target|dst|dest|destination|to|receiver|recipient"
_END = "( ?(node|vertex))?( ?(id|name))?"
_USER = "user|customer|cust|member|visitor|reviewer|rater|listener|viewer|reader|buyer|client|shopper|person|account"
_ITEM = (
    "item|movie|film|product|prod|artist|place|book|song|track|album|article|game|video|anime|show|business|restaurant"
    "|hotel|recipe|joke|beer|wine|app|course|venue|content|post|news"
)
_ID, _NAME = " ?(id|idx|index|no|number|key|code)", "( ?(name|title))?"
_EVENT = "rating|rated|review|event|order|purchase|invoice|transaction|interaction|created|sent|unix|unix ?review"
_COUNT = "((play|listen|view|click|purchase) ?)?counts?|plays|listens|views|clicks|purchases|quantity|qty|confidence"
_UNIT = "( ?(s|ms|us|ns|utc))?"
# For each role, from the names that say so outright to those that only hint at it, as `words_of` spells them.
_USUAL_NAMES = {
    "source": (rf"({_FROM}){_END}|u", rf"({_FROM}|origin)( .+)?|(start|tail) .+"),
    "target": (rf"({_TO}){_END}|v", rf"({_TO})( .+)?|(end|head) .+"),
    "weight": ("weights?", "length|distance|cost"),
    "user": (
        f"user({_ID})?|u ?id",
        f"({_USER}){_ID}|id ?({_USER})",
        f"({_USER}){_NAME}|profile ?name|u",
        "session( ?id)?",
    ),
    "item": (
        f"item({_ID})?|i ?id",
        f"({_ITEM}){_ID}|id ?({_ITEM})|isbn|asin|sku|stock ?code",
        f"({_ITEM}){_NAME}|i",
        "title|parent ?asin",
    ),
    "value": (
        "ratings?",
        "stars?|score|value|weight|overall|r",
        _COUNT,
        f"({_USER}|{_ITEM}|review|star|overall|my) ?(rating|score)",
    ),
    "time": (
        f"((unix ?)?time ?stamp|ts){_UNIT}",
        f"(date ?time|date|time){_UNIT}|t|dt|when",
        f"({_EVENT}) ?(time ?stamp|date ?time|date|time|at|on){_UNIT}",
    ),
    "op": ("op|operation|action|change",),
}
_ID_ROLES = ("source", "target", "user", "item")
_OTHER_NAMES = (
    "(.+ )?(id|name)|text|label|class|category|description|notes?|tags?|type|x|y|lat(itude)?|lon(gitude)?|lng"
)
_ANY_NAME = re.compile("|".join([*(tier for tiers in _USUAL_NAMES.values() for tier in tiers), _OTHER_NAMES]))
_ATTRIBUTE = re.compile(
    r"\b(weights?|w|length|distance|cost|time|timestamp|ts|date|years?|month|week|weekday|day|hour|minutes|count|value"
    r"|score|rating|sign|amount|type|kind|label|relation|note|km|edge|index|unnamed)\b"
)
_ROW_NUMBER = re.compile(r"|unnamed \d+|null dask index|(index )?level \d+|index|row( ?(id|no|number))?|id|no|n|key")
_COORDINATES = (r"(.+ )?lat(itude)?( .+)?", r"(.+ )?(lon|lng|long|longitude)( .+)?")


def words_of(name: str) -> str:
    """Spell ``FromNodeId`` and ``from_node_id`` alike: as words in lower case."""
    name = re.sub(r":(token|float)$", "", name)  # RecBole adds a type
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).strip().casefold()


def columns_named(header: list[str], name: str) -> list[int]:
    """Return the columns of exactly this name, or else those that differ from it only in case and punctuation."""
    letters = words_of(name).replace(" ", "")
    exact = [i for i, cell in enumerate(header) if cell == name]
    return exact or [i for i, cell in enumerate(header) if letters and words_of(cell).replace(" ", "") == letters]


def usual_columns(header: list[str], role: str, taken: Iterable[int] = ()) -> list[int]:
    """Return the columns, other than those `taken`, whose names speak most clearly for a role."""
    names = {i: words_of(name) for i, name in enumerate(header) if i not in taken}
    for rank, pattern in enumerate(_USUAL_NAMES[role]):
        found = [i for i, name in names.items() if re.fullmatch(pattern, name)]
        if rank and role in ("source", "target"):  # start_time is no vertex
            found = [i for i in found if not _ATTRIBUTE.search(names[i])]
        if found:
            return found
    return []


def named_roles(header: list[str], wanted: Wanted) -> set[str]:
    """Return the roles for which a header holds the name that the caller gave, or else a usual one."""
    return {
        role
        for role, column in wanted.items()
        if (isinstance(column, str) and columns_named(header, column)) or usual_columns(header, role)
    }


def count_usual_names(row: list[str]) -> int:
    """Count the different cells that are usual names of columns, in any kind of table."""
    return len({name for name in map(words_of, row) if _ANY_NAME.fullmatch(name)})


def numbered_pair(header: list[str]) -> list[int]:
    """Return the one pair of columns with names like ``node1, node2`` or ``gene_a, gene_b``, if there is one."""
    names = {words_of(cell): i for i, cell in enumerate(header)}
    columns = {name: i for name, i in names.items() if name[:1].isalpha() and not _ATTRIBUTE.search(name)}
    pairs = []
    for first in columns:
        second = re.sub(r"\ba$", "b", re.sub(r"(?<=\D)1$", "2", first))
        if second != first and second in columns:
            pairs.append([columns[first], columns[second]])
    return pairs[0] if len(pairs) == 1 else []


def _is_generated(header: list[str]) -> bool:
    """Say whether names are only what libraries make up for a file without any, such as ``_c0, _c1, _c2``."""
    found = [re.fullmatch(r"(?:c|col|column|f|v|x|field|var)? ?([0-9]{1,6})", words_of(name)) for name in header]
    numbers = [int(match[1]) for match in found if match]
    return numbers in (list(range(len(header))), list(range(1, len(header) + 1)))


def names_counts(name: str) -> bool | None:
    """Say whether a value column's name speaks of counts or of ratings. None is for one like ``value`` or ``score``."""
    if any(re.fullmatch(f"{_COUNT}|weights?", word) for word in words_of(name).split()):
        return True
    return False if re.search(r"\b(ratings?|stars?)\b", words_of(name)) else None


def coordinate_columns(names: list[str]) -> tuple[list[int], list[int]]:
    """Return the columns whose names say latitude, and those that say longitude."""
    latitudes, longitudes = (
        [i for i, name in enumerate(names) if re.fullmatch(pattern, words_of(name))] for pattern in _COORDINATES
    )
    return latitudes, longitudes


def describe_columns(table: Table) -> str:
    if not table.header:
        return f"there is no header, and the columns are 0 to {len(table.columns) - 1}"
    return f"the columns are {table.header[:MAX_LISTED]}" + (" and more" if len(table.header) > MAX_LISTED else "")


def checked_choice(column: object, role: str, *flags: bool) -> Column | bool | None:
    """Check the caller's choice of a column: a name, a number, None, or one of `flags`."""
    if column is None or isinstance(column, str) or any(column is flag for flag in flags):
        return column  # type: ignore[return-value]
    if isinstance(column, bool) or not isinstance(column, numbers.Integral):
        raise TypeError(f"{role} must be a column's name, or its number from 0, not {column!r}")
    return int(column)


def find_column(table: Table, column: Column, option: str) -> int:
    """Return the number of the column that the caller chose for `option`."""
    if isinstance(column, str):
        found = columns_named(table.header or [], column)
    else:
        found = [column] if 0 <= column < len(table.columns) else []
    if len(found) != 1:
        problem = f" is {column!r}, which names {len(found) or 'no'} columns; {describe_columns(table)}"
        raise InputError(Option(option), problem, file=table.file)
    return found[0]


def match_roles(sample: Table, wanted: Wanted, taken: Iterable[int] = ()) -> dict[str, int]:
    """Return the column of each role that the table has, in the order of `wanted`. Columns `taken` play none."""
    matcher = _Matcher(sample, wanted, list(taken))
    matcher.match_given_and_named()
    matcher.match_ids()
    matcher.match_figures()
    return {role: matcher.chosen[role] for role in wanted if role in matcher.chosen}


class _Matcher:
    """Gives out the columns of one table to roles, the surest first."""

    def __init__(self, sample: Table, wanted: Wanted, taken: list[int]) -> None:
        self.sample, self.wanted, self.taken = sample, wanted, taken
        self.header = [] if _is_generated(sample.header or []) else sample.header or []
        self.names = list(map(words_of, self.header))
        self.chosen: dict[str, int] = {}
        self.by_position = not any(usual_columns(self.header, role) for role in wanted)

    def _error(self, problem: str, roles: Iterable[str], *more: str | Option) -> InputError:
        options = [part for role in roles for part in (" and ", Option(role))][1:]
        return InputError(f"{problem}; {describe_columns(self.sample)}; pass ", *options, *more, file=self.sample.file)

    def _spare(self) -> list[int]:
        """Return the columns without a role that have a name or, without a header, a value."""
        in_order = dict.fromkeys([*self.sample.index, *range(len(self.sample.columns))])
        free = [i for i in in_order if i not in self.chosen.values() and i not in self.taken]
        return [i for i in free if (self.header[i] if self.header else any(self.sample.texts(i)))]

    def _mostly(self, i: int, test: Callable[[str], bool]) -> bool:
        filled = [cell for cell in self.sample.texts(i) if cell]
        return 2 * sum(bool(test(cell)) for cell in filled) > len(filled)

    def _counts_rows(self, i: int) -> bool:
        column = self.sample.texts(i)
        return any(column == [str(start + row) for row in range(len(column))] for start in (0, 1))

    def match_given_and_named(self) -> None:
        for role, column in self.wanted.items():
            if column is not None and not isinstance(column, bool):
                self.chosen[role] = find_column(self.sample, column, role)
        if len(set(self.chosen.values())) < len(self.chosen):
            raise self._error("one column was chosen twice", self.chosen, " as different columns")
        for role, column in self.wanted.items():
            if column is None or column is True:
                found = usual_columns(self.header, role, [*self.taken, *self.chosen.values()])
                if len(found) > 1:
                    raise self._error(f"the {role} could be any of {[self.header[i] for i in found]}", [role])
                if found:
                    self.chosen[role] = found[0]

    def match_ids(self) -> None:
        id_roles = list(self.wanted)[:2]
        missing = [role for role in id_roles if role not in self.chosen]
        if len(missing) == 2 or (missing and self.header):
            self._refuse_matrix()
        found = self._ids_by_name(missing) if self.header else self._ids_by_position(missing)
        if len(found) < len(missing):
            raise self._error(f"found no column for the {' and the '.join(missing)}", missing)
        self.chosen |= dict(zip(missing, found, strict=False))
        for role in id_roles:
            # Long numbers are as often ids as times, so they count only in a column that is the last resort.
            is_last_resort = role in missing and not self.by_position and role in ("user", "item")
            test = looks_like_time if is_last_resort else looks_like_date
            if self.wanted[role] is None and self._mostly(self.chosen[role], test):
                name = self.sample.name(self.chosen[role])
                raise self._error(f"found no column for the {role}, as column {name!r} holds dates or times", [role])

    def _ids_by_name(self, missing: list[str]) -> list[int]:
        """Return the columns for the `missing` ids, if the names of all others rule those out."""
        named = {role: usual_columns(self.header, role, self.chosen.values()) for role in _USUAL_NAMES}
        if not missing or (named["user" if "item" in missing else "item"] and missing in (["user"], ["item"])):
            return []  # a second name for the same id, as in a table of movies, leaves none of the other kind
        figures = {i for role in ("weight", "value", "time") for i in named[role] if len(self.names[i]) > 1}
        spare = [i for i in self._spare() if i not in figures]
        numbered = [i for i in spare if not _ROW_NUMBER.fullmatch(self.names[i])]
        plain = [i for i in spare if not _ATTRIBUTE.search(self.names[i])]
        choices = [[i for i in numbered if i in plain]]
        # goals1 and goals2 are no ids if two plain names, such as home and away, come before them.
        if (pair := numbered_pair(self.header)) and sum(i < min(pair) for i in choices[0]) < 2:
            choices.append([i for i in pair if i in spare])
        if self.by_position or len(self.header) == 2:
            choices += [plain, spare]
        for choice in choices:
            if len(choice) == len(missing):
                return choice
        if len(choices[0]) < len(missing):
            return []
        open_roles = [
            role for role in self.wanted if role not in self.chosen and (role != "weight" or self.wanted[role])
        ]
        corner = (self.sample.index or [0])[0]
        has_row_names = not self.names[corner] and not self._mostly(corner, cells.is_numeral)
        if self.by_position and len(numbered) <= len(open_roles) and not has_row_names:
            return numbered
        raise self._error(f"cannot tell which column holds the {' and which the '.join(missing)}", missing)

    def _ids_by_position(self, missing: list[str]) -> list[int]:
        """Return the first columns of a table without a header, unless they look like something else."""
        spare = self._spare()
        if "user" in self.wanted and missing and len(spare) + len(self.chosen) > len(self.wanted):
            raise self._error(f"cannot tell which column holds the {' and which the '.join(missing)}", missing)
        if len(missing) < 2 or len(spare) < 3:
            return spare
        first, second, third = (self.sample.texts(i) for i in spare[:3])
        if self._counts_rows(spare[0]) and self._could_be_ids(spare):
            raise self._error(f"the first column could hold the {missing[0]}, or number the rows", missing)
        if "source" in self.wanted:
            if all(map(looks_like_time, first)) and not any(map(looks_like_time, second)):
                raise self._error("the first column seems to hold times", missing, ", as numbers from 0")
            is_apart = not any(map(cells.is_numeral, second)) and set(first).isdisjoint(second)
            if is_apart and (set(first) & set(third) or not any(map(str.isalnum, "".join(second)))):
                raise self._error(f"{second[0]!r} looks like a relation, not a vertex", missing, ", as 0 and 2")
        return spare

    def _could_be_ids(self, spare: list[int]) -> bool:
        """Say whether the two columns after one that counts the rows could be the ids instead."""
        first, second, third = (self.sample.texts(i) for i in spare[:3])
        if "user" in self.wanted:
            has_index = len(spare) == 4 and first[:3] == ["0", "1", "2"] and not self._mostly(spare[3], looks_like_time)
            return has_index or len(first) > MAX_CHANCE_ROWS
        is_path = first[1:] == second[:-1] or first[:-1] == second[1:]
        if (
            len(first) < 3
            or is_path
            or self._mostly(spare[1], cells.is_integer) != self._mostly(spare[2], cells.is_integer)
        ):
            return False
        if self._mostly(spare[2], cells.is_numeral) and not self._mostly(spare[2], cells.is_integer):
            return False
        shared = len(set(second) & set(third))
        return shared > len(set(first) & set(second)) or (shared > 1 and len(first) > MAX_CHANCE_ROWS)

    def _refuse_matrix(self) -> None:
        """Refuse a table that has a column for each vertex or item."""
        width, n_rows = len(self.sample.columns), self.sample.n_rows
        if width < 3 or not n_rows:
            return
        columns = [self.sample.texts(i) for i in range(min(width, MAX_LISTED))]
        filled = [cell for column in columns[1:] for cell in column if cell]
        if not all(re.fullmatch(f"{cells.NUMBER}|{cells.MISSING}", cell) for cell in filled):
            return
        is_labelled = n_rows > 1 and self.header[1 : n_rows + 1] == columns[0]
        is_labelled &= width > 5 or not self._counts_rows(0) or set(filled) <= {"0", "1"}  # pandas counts both ways
        is_binary = width == n_rows and all(re.fullmatch(r"[01](\.0*)?", cell) for cell in columns[0] + filled)
        is_square = width == n_rows and all(_is_zero(column[i]) for i, column in enumerate(columns))
        is_wide = width >= MIN_MATRIX_COLUMNS and (not self.header or "user" in self.wanted)
        if "source" in self.wanted:
            is_wide &= width >= n_rows
        if is_labelled or is_wide or ("source" in self.wanted and (is_binary or is_square)):
            first, second = map(Option, list(self.wanted)[:2])
            problem = f"this looks like a matrix, with a row for each {first} and a column for each {second}; "
            as_matrix = "pass ", Option("format", "matrix"), " to read each filled cell as an entry, or "
            remedy = as_matrix if self.sample.file else ("melt it into a row for each entry, or pass ",)
            raise InputError(problem, *remedy, first, " and ", second, " if it is a list", file=self.sample.file)

    def match_figures(self) -> None:
        """Find the weight, the value and the time among the columns that are left, by what those hold."""
        spare = self._spare()
        if self.header:
            spare = [i for i in spare if not _ROW_NUMBER.fullmatch(self.names[i])]
            spare = [i for i in spare if not re.fullmatch(f"{'|'.join(_USUAL_NAMES['time'])}|year", self.names[i])]
        if self.wanted.get("weight") and "weight" not in self.chosen:
            if not spare:
                raise self._error("there is no column left for the weight", ["weight"])
            if self.header and len(spare) > 1:
                raise self._error(f"the weight could be any of {[self.header[i] for i in spare]}", ["weight"])
            self.chosen["weight"] = spare[0]
        if "time" in self.wanted:
            self._match_value_and_time(spare)

    def _match_value_and_time(self, spare: list[int]) -> None:
        lacks_value = "value" in self.wanted and "value" not in self.chosen
        if self.header:
            named = [role for role in self.wanted if role in _ID_ROLES or role == "value"]
            spare = [i for i in spare if not any(usual_columns([self.header[i]], role) for role in named)]
            spare = [i for i in spare if not re.search(r"\bid$", self.names[i])]
        times = [i for i in spare if self._mostly(i, looks_like_time)]
        values = [i for i in spare if i not in times and (not self.header or self._mostly(i, cells.is_numeral))]
        # Small numbers are times only in the last column, after the value.
        is_last = values[-1:] == spare[-1:] and len(spare) == 1 + lacks_value and not times
        if "time" not in self.chosen and self.by_position and is_last:
            is_fourth = not self.header and spare[-1] == len(self.sample.columns) - 1 == 3
            if lacks_value or is_fourth or "value" not in self.wanted:
                times = [values.pop()]
        if self.header and not (self.by_position and values):
            values += [i for i in spare if cells.are_flags(self.sample.texts(i))]
        if lacks_value and self.wanted["value"] is None and values:
            self._take_only("value", values, is_sure=self.by_position)
        may_guess_time = self.by_position or "value" not in self.wanted
        if "time" not in self.chosen and self.wanted["time"] is None and times and may_guess_time:
            self._take_only("time", times, is_sure=True)

    def _take_only(self, role: str, columns: list[int], is_sure: bool) -> None:
        if len(columns) > 1 or not is_sure:
            names = " or ".join(repr(self.sample.name(i)) for i in columns[:10])
            raise self._error(f"column {names} may or may not hold the {role}", [role], ", or ", Option(role, False))
        self.chosen[role] = columns[0]


def _is_zero(cell: str) -> bool:
    return bool(re.fullmatch(r"|0([.,]0*)?", cell))
