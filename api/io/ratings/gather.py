"""Opens each file by its format, and reads them all into one `Ratings`."""

import itertools
from pathlib import Path
from typing import NamedTuple

from coresift.data.ratings import Ratings
from coresift.io.passages import read_passages
from coresift.io.ratings.files import Group, family
from coresift.io.ratings.folder import choose_parts, places_in_part, undecided
from coresift.io.ratings.layout import COLONS
from coresift.io.ratings.matrix import MatrixFile, banner_line
from coresift.io.ratings.pieces import Collector, Pieces
from coresift.io.ratings.roles import Sample, Wanted
from coresift.io.ratings.text import TextFile
from coresift.io.ratings.typed import ParquetFile, is_parquet
from coresift.io.rows import check_separator
from coresift.io.tables.layout import Layout
from coresift.kernels.memory import MemoryLimitError

Source = TextFile | ParquetFile | MatrixFile


class Gathered(NamedTuple):
    ratings: Ratings
    notes: list[str]
    """What was taken from a folder and what was passed over, for the user to check."""
    value_name: str
    """The name of the column of values, or "" if it has none."""


def _open(path: Path, wanted: Wanted, layout: Layout) -> Source | None:
    """Look at the top of a file. Return None if it is empty."""
    if is_parquet(path):
        return ParquetFile(path)
    passages = read_passages(path, layout.encoding)
    if (top := next(passages, None)) is None:
        return None
    if (above := banner_line(top)) is not None:
        return MatrixFile(path, above, layout.encoding)
    file = TextFile(path, itertools.chain([top], passages), wanted, layout)
    return file if file.sample else None


def _open_group(group: Group, wanted: Wanted, layout: Layout, notes: list[str]) -> list[Source]:
    sources = {}
    for path in group.files:
        try:
            if source := _open(path, wanted, layout):
                sources[path] = source
        except ValueError as error:
            if group.folder and len(set(map(family, group.files))) > 1 and not isinstance(error, MemoryLimitError):
                raise undecided(group.folder, group.files, str(error)) from error
            raise
    if not (group.folder and sources):
        return list(sources.values())
    parts = choose_parts(group.folder, {path: source.sample for path, source in sources.items()}, wanted)
    others = ", ".join(path.name for path in sorted(set(sources) - set(parts)))
    read = ", ".join(path.name for path in parts) if len(parts) <= 3 else f"{len(parts):,} files"
    notes.append(f"{group.folder}: read {read}" + f"; left out {others}, without both users and items" * bool(others))
    return [sources[path] for path in parts]


def gather(groups: list[Group], wanted: Wanted, layout: Layout, text_ids: bool) -> Gathered:
    notes, value_name = read_pieces(groups, wanted, layout, text_ids, pieces := Pieces())
    return Gathered(pieces.joined(), notes, value_name)


def read_pieces(
    groups: list[Group], wanted: Wanted, layout: Layout, text_ids: bool, pieces: Collector
) -> tuple[list[str], str]:
    """Add all files to `pieces`. Return the notes and the name of the values, as `Gathered` has them."""
    if layout.separator != COLONS:
        check_separator(layout.separator)
    notes: list[str] = []
    sources = [source for group in groups for source in _open_group(group, wanted, layout, notes)]
    headed: dict[tuple[str, int], Sample] = {}
    roots = [(group.folder or group.files[0].parent).absolute() for group in groups]
    shared = set.intersection(*({root, *root.parents} for root in roots))
    value_name = ""
    for source in sources:
        if isinstance(source, MatrixFile):
            source.read(wanted, text_ids, pieces)
        elif sample := source.sample:
            shape = family(source.path), len(sample.columns)
            if sample.header:
                headed[shape] = sample
            elif shape in headed:  # a file that was cut into parts has its header in the first
                sample = sample._replace(header=headed[shape].header)
            if sample.columns[0]:
                places = places_in_part(sample, wanted, shared)
                source.read(sample, places, text_ids, pieces)
                if sample.header and places.value is not None:
                    value_name = value_name or sample.header[places.value]
    if pieces.is_empty:
        raise ValueError(f"{groups[0].folder or groups[0].files[0]}: has no ratings")
    return notes, value_name
