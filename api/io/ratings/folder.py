"""Which of a folder's files are parts of one set of ratings. A file is left out only if it is surely another table."""

import re
from pathlib import Path

from coresift.io.columns import places_named, words_of
from coresift.io.ratings.files import family, plain_name
from coresift.io.ratings.roles import Places, Sample, Wanted, find_places, named_roles
from coresift.io.ratings.times import looks_like_date

_VERSION = re.compile(
    r"(train(ing)?|test|val|valid|validation|dev|copy|backup|bak|old|orig|sample|small|clean(ed)?)\d*"
)
_IDS = {"user", "item"}


def _names(sample: Sample | None) -> list[str]:
    return sorted(words_of(name).replace(" ", "") for name in sample.header or []) if sample else []


def _is_other_table(sample: Sample | None, ratings: Sample, wanted: Wanted) -> bool:
    """A table of items or of friends names one kind of id. So may a part with a misspelt header, but it is alike."""
    if not sample or not sample.header or len((roles := named_roles(sample.header, wanted)) & _IDS) != 1:
        return False
    lacking = named_roles(ratings.header or [], wanted) - roles
    return len(lacking) > 1 or len(sample.columns) != len(ratings.columns)


def _versions(path: Path) -> set[str]:
    marks = {word for word in words_of(path.name).split() if _VERSION.fullmatch(word)}
    return marks | set(re.findall(r" \([0-9]+\)", path.name))


def undecided(folder: Path, files: list[Path], reason: str) -> ValueError:
    names = [str(file.relative_to(folder)) for file in files]
    listed = ", ".join(names[:8]) + ", ..." * (len(names) > 8)
    return ValueError(f"{folder}: cannot tell which of {listed} to read ({reason}); give a file, a pattern or a list")


def places_in_part(sample: Sample, wanted: Wanted, shared: set[Path]) -> Places:
    """`find_places`, unless a role was moved to a ``key=value`` folder. The `shared` folders hold all the data."""
    moved = {}
    for folder in set(sample.path.absolute().parents) - shared:
        key, equals, cell = folder.name.partition("=")
        for role, column in wanted._asdict().items() if equals else ():
            if isinstance(column, str):
                if places_named([key], column) and not places_named(sample.header or [], column):
                    raise _in_folder(folder, role)
            elif column is None and (role in named_roles([key], wanted) or (role == "time" and looks_like_date(cell))):
                moved[role] = folder
    if lost := moved.keys() - named_roles(sample.header or [], wanted) - {"time"}:
        raise _in_folder(moved[min(lost)], min(lost))
    places = find_places(sample, wanted)
    if "time" in moved and places.time is None:  # parts cut by date often hold finer times too
        raise _in_folder(moved["time"], "time")
    return places


def _in_folder(folder: Path, role: str) -> ValueError:
    advice = "save it as a column of the files" + f", or give {role}=False" * (role not in _IDS)
    return ValueError(f"{folder}: the {role} is in the folder's name; {advice}")


def choose_parts(folder: Path, samples: dict[Path, Sample | None], wanted: Wanted) -> list[Path]:
    """Return the files that belong together: those that are numbered alike, or that have the same columns."""
    parts = list(samples)
    rated = [sample for sample in samples.values() if sample and named_roles(sample.header or [], wanted) >= _IDS]
    if rated:
        families = {family(sample.path) for sample in rated}
        parts = [
            file for file in parts if family(file) in families or not _is_other_table(samples[file], rated[0], wanted)
        ]
    if len({file.parent / plain_name(file) for file in parts}) < len(parts) and not all(
        file.suffix[1:].isdecimal() for file in parts
    ):
        raise undecided(folder, parts, "some look like the same data in two forms")
    if any(_versions(file) != _versions(parts[0]) for file in parts):
        raise undecided(folder, parts, "their names suggest copies, or a split")
    if len(set(map(family, parts))) > 1:
        names = _names(samples[parts[0]])
        if not names or any(_names(samples[file]) != names for file in parts):
            raise undecided(folder, parts, "they share neither a numbered name nor a header")
    return parts
