"""The options that all readers share."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

from coresift.data.records import IdOptions
from coresift.data.roles import Column
from coresift.dispatch.settings import flag

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class FileKeywords(TypedDict, total=False):
    """The keywords that `coresift.read_table` describes."""

    format: str | None
    separator: str | None
    header: bool | None
    comments: bool | None
    decimal: Literal[".", ","] | None
    encoding: str
    member: str | None
    text_ids: bool | None
    skip_missing: bool
    time_format: str | None


@dataclass(frozen=True)
class FileOptions:
    """What the caller says of the files, where None is to find out, and what the reader expects of them."""

    format: str | None = None
    separator: str | None = None
    header: bool | None = None
    comments: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    member: str | None = None
    text_ids: bool | None = None
    skip_missing: bool = False
    time_format: str | None = None

    columns: tuple[Column, ...] = ()
    """Those that the caller chose. Their names tell the header, and a file that has columns holds no lists."""
    min_columns: int = 1
    prefers_lists: bool = False
    wants_weights: bool = False
    known_header: tuple[str, ...] = ()
    """That of an earlier part of the same table. This part repeats it, shows one of its own, or has none."""
    progress: Callable[[Path, int], None] | None = None
    """Hears up to which byte on disk a file has been read."""
    on_workers: bool = False
    """Whether the workers are to read the rows, if they can."""
    row_groups: range | None = None
    """Of a Parquet file, the only ones to read."""

    def report(self, path: Path, position: int) -> None:
        if self.progress:
            self.progress(path, position)

    @property
    def ids(self) -> IdOptions:
        return IdOptions(bool(self.text_ids), self.skip_missing, self.time_format)


def checked_options(
    keywords: Mapping[str, Any], chosen: Iterable[object] = (), progress: Any = None, **expected: Any
) -> FileOptions:
    """Check a reader's keywords. `chosen` are its arguments that may name a column."""
    given: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    for name, value in given.items():
        if name not in FileKeywords.__annotations__:
            raise TypeError(
                f"there is no option {name!r}; those of files are {', '.join(FileKeywords.__annotations__)}"
            )
        if name in ("header", "comments", "text_ids", "skip_missing"):
            given[name] = flag(value, name)
        elif not isinstance(value, str):
            raise TypeError(f"{name} must be text, not {value!r}")
    columns = tuple(column for column in chosen if isinstance(column, str) or type(column) is int)
    options = FileOptions(**given, columns=columns, progress=progress, **expected)
    if options.separator is not None and (not options.separator or set(options.separator) & set('"\r\n')):
        raise ValueError(
            f"separator must be some characters other than a quote or a line end, not {options.separator!r}"
        )
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {options.decimal!r}")
    try:
        "".encode(options.encoding)  # unlike the codecs module, this refuses "hex" and its like
    except LookupError as error:
        raise ValueError(f"encoding {options.encoding!r} is not known") from error
    return options
