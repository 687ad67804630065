"""Which columns hold the user, the item, the value and the time."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from coresift.io.columns import Column, given_place, places_named, words_of
from coresift.io.ratings.spelling import are_flags
from coresift.io.ratings.times import looks_like_date, looks_like_time
from coresift.io.tables.numerals import NUMBER

INDEX_ROWS = 20  # more rows than this do not count up one by one by chance

_USER = "user|customer|cust|member|visitor|reviewer|rater|listener|viewer|reader|buyer|client|shopper|person|account"
_ITEM = (
    "item|movie|film|product|prod|artist|place|book|song|track|album|article|game|video|anime|show|business|restaurant"
    "|hotel|recipe|joke|beer|wine|app|course|venue|content|post|news"
)
_ID, _NAME = "(id|idx|index|no|number|key|code)", "(name|title)?"
_EVENT = "rating|rated|review|event|order|purchase|invoice|transaction|interaction|created|unix|unixreview"
_COUNT = "(play|listen|view|click|purchase)?counts?|plays|listens|views|clicks|purchases|quantity|qty|confidence"
_PERIOD = r"\b(hour|day|weekday|week|month|year|date|time)$"
# For each role, from the names that say so outright to those that only hint at it. They are in lower case, unspaced.
_NAMES = {
    "user": (f"user{_ID}?|uid", f"({_USER}){_ID}|id({_USER})", f"({_USER}){_NAME}|profilename|u", "session(id)?"),
    "item": (
        f"item{_ID}?|iid",
        f"({_ITEM}){_ID}|id({_ITEM})|isbn|asin|sku|stockcode",
        f"({_ITEM}){_NAME}|i",
        "title|parentasin",
    ),
    "value": (
        "ratings?",
        "stars?|score|value|weight|overall|r",
        _COUNT,
        f"({_USER}|{_ITEM}|review|star|overall|my)(rating|score)",
    ),
    "time": ("(unix)?timestamp(ms)?|ts", "datetime|date|time|t", f"({_EVENT})(timestamp|datetime|date|time|at|on)"),
}
_ROW_NUMBER = re.compile(r"|unnamed\d+|indexlevel\d+|level\d+|index|row(id|no|number)?|id|no")


class Wanted(NamedTuple):
    """The caller's choice of columns. None is to find out, and False is to do without."""

    user: Column | None
    item: Column | None
    value: Column | Literal[False] | None
    time: Column | Literal[False] | None


class Places(NamedTuple):
    user: int
    item: int
    value: int | None
    time: int | None


class Sample(NamedTuple):
    """The top of a table, as text."""

    path: Path
    header: list[str] | None
    columns: list[list[str]]

    def name(self, i: int) -> Column:
        return self.header[i] if self.header and self.header[i] else i

    def holds_numbers(self, i: int) -> bool:
        cells = [cell for cell in self.columns[i] if cell]
        return 2 * sum(bool(re.fullmatch(NUMBER, cell)) for cell in cells) > len(cells)

    def holds_times(self, i: int) -> bool:
        return 2 * sum(map(looks_like_time, self.columns[i])) > len(self.columns[i])

    def holds_dates(self, i: int) -> bool:
        cells = [cell for cell in self.columns[i] if cell]
        return 2 * sum(map(looks_like_date, cells)) > len(cells)

    def counts_rows(self) -> bool:
        first = self.columns[0]
        return any(first == [str(start + row) for row in range(len(first))] for start in (0, 1))

    def error(self, problem: str, advice: str) -> ValueError:
        has = f"the columns are {self.header[:40]}" if self.header else f"it has {len(self.columns)} unnamed column(s)"
        return ValueError(f"{self.path}: {problem}; {has}; {advice}")


def _letters(name: str) -> str:
    return words_of(re.sub(r":(token|float)$", "", name)).replace(" ", "")  # RecBole adds a type


def _in_role(header: list[str], role: str, taken: list[int]) -> list[int]:
    names = {i: _letters(name) for i, name in enumerate(header) if i not in taken}
    tiers = ([i for i, name in names.items() if re.fullmatch(pattern, name)] for pattern in _NAMES[role])
    return next(filter(None, tiers), [])


def named_roles(row: list[str], wanted: Wanted) -> set[str]:
    """Return the roles for which a row holds the name that the caller gave, or else a usual one."""
    return {
        role
        for role, column in wanted._asdict().items()
        if (isinstance(column, str) and places_named(row, column)) or _in_role(row, role, [])
    }


def names_counts(name: str) -> bool | None:
    """Say whether a value column's name speaks of counts or of ratings. None is for one like ``value`` or ``score``."""
    if any(re.fullmatch(f"{_COUNT}|weights?", word) for word in words_of(name).split()):
        return True
    return False if re.search(r"\b(ratings?|stars?)\b", words_of(name)) else None


def find_places(sample: Sample, wanted: Wanted) -> Places:
    """What the caller gave comes first, then a column of a usual name, then position, where that is no guess."""
    choices, width = wanted._asdict(), len(sample.columns)
    chosen = {
        role: given_place(sample.path, role, column, sample.header, width)
        for role, column in choices.items()
        if column is not None and column is not False
    }
    if len(set(chosen.values())) < len(chosen):
        raise ValueError(f"{sample.path}: {', '.join(chosen)} must be different columns")
    header = sample.header or []
    for role in choices:
        if choices[role] is None and (places := _in_role(header, role, list(chosen.values()))):
            if len(places) > 1:
                raise ValueError(
                    f"{sample.path}: the {role} could be any of {[header[i] for i in places]}; give {role}"
                )
            chosen[role] = places[0]

    unused = [i for i in range(width) if i not in chosen.values()]
    if header:
        names = [i for i in unused if not _ROW_NUMBER.fullmatch(_letters(header[i]))]
        spare = [i for i in names if not any(_in_role([header[i]], role, []) for role in _NAMES)]
    else:
        names = spare = [i for i in unused if any(sample.columns[i])]
    by_position = not any(_in_role(header, role, []) for role in _NAMES)
    if ids := [role for role in ("user", "item") if role not in chosen]:
        # Beside a second name for the same id, as in a table of movies, an unknown name is no id of the other kind.
        described = any(_in_role([header[i]], role, []) for i in names if i not in spare for role in ("user", "item"))
        _check_ids(sample, ids, [] if described else spare, by_position, len(chosen))
        chosen |= dict(zip(ids, spare, strict=False))
        spare = spare[len(ids) :]
    for role in ("user", "item"):
        # Long numbers are as often ids as times, so they count only in a column that is the last resort.
        i, left_over = chosen[role], role in ids and not by_position
        timed = left_over and (sample.holds_times(i) or re.search(_PERIOD, words_of(header[i])))
        if choices[role] is None and (timed or sample.holds_dates(i)):
            problem = f"found no column for the {role}, as column {sample.name(i)!r} seems to hold dates or times"
            raise sample.error(problem, f"give {role}")
    chosen |= _value_and_time(sample, [role for role in choices if role not in chosen], wanted, spare, by_position)
    return Places(chosen["user"], chosen["item"], chosen.get("value"), chosen.get("time"))


def _check_ids(sample: Sample, ids: list[str], spare: list[int], by_position: bool, settled: int) -> None:
    """Refuse unless the first of the `spare` columns surely hold `ids`."""
    roles, advice = " and the ".join(ids), f"give {' and '.join(ids)}"
    if len(spare) < len(ids):
        raise sample.error(f"found no column for the {roles}", advice)
    if len(spare) > (len(Places._fields) - settled if by_position else len(ids)):
        raise sample.error(f"cannot tell which column holds the {roles}", advice)
    if sample.header and spare[0] and by_position and not sample.counts_rows() and not sample.holds_numbers(0):
        raise sample.error("the first column could hold the users, or name the rows", advice)
    if not sample.header and len(ids) == 2 < len(spare) and spare[0] == 0 and sample.counts_rows():
        rows = len(sample.columns[0])
        indexed = len(spare) == 4 and rows > 2 and sample.columns[0][0] == "0" and not sample.holds_times(spare[3])
        if indexed or rows > INDEX_ROWS:
            raise sample.error("the first column could hold the users, or number the rows", advice)


def _value_and_time(
    sample: Sample, roles: list[str], wanted: Wanted, spare: list[int], by_position: bool
) -> dict[str, int]:
    """Find the `roles` that are still open among the `spare` columns, by what those hold."""
    if sample.header:
        spare = [i for i in spare if not re.search(r"\bid$", words_of(sample.header[i]))]
    times = [i for i in spare if sample.holds_times(i)]
    others = [i for i in spare if i not in times and (not sample.header or sample.holds_numbers(i))]
    if by_position and not times and "time" in roles and len(spare) == 1 + ("value" in roles):
        last = spare[-1]  # small numbers are times only where they follow the value
        if last in others and ("value" in roles or (not sample.header and last == len(sample.columns) - 1 == 3)):
            times, others = [last], others[:-1]
    if sample.header and not (by_position and others):
        others += [i for i in spare if are_flags(sample.columns[i])]
    found = {}
    if "value" in roles and wanted.value is None and others:
        if len(others) > 1 or not by_position:
            names = " or ".join(repr(sample.name(i)) for i in others[:10])
            raise sample.error(f"column {names} may or may not hold the value", "give value, or value=False")
        found["value"] = others[0]
    if "time" in roles and wanted.time is None and times and by_position:
        if len(times) > 1:
            names = " or ".join(repr(sample.name(i)) for i in times[:10])
            raise sample.error(f"column {names} could hold the time", "give time, or time=False")
        found["time"] = times[0]
    return found
