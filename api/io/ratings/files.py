"""The files that a path, a pattern or a folder stands for."""

import errno
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from coresift.data.shards.folder import MANIFEST
from coresift.io.text import UNPACKERS

# What people, file managers and Spark leave beside data.
_NO_DATA = re.compile(
    r"\..*|~\$.*|.*~|_(success|temporary|(common_)?metadata|(committed|started)_.*)|__macosx|__pycache__|thumbs\.db"
    r"|(read_?me|licen[cs]e|copying|notice|changelog|citation)\b.*"
    r"|.*\.(crc|md5|sha\d+|md|rst|pdf|html?|ini|log|py|ipynb|sh|pl|png|svg|jpe?g|npz|model)",
    re.IGNORECASE,
)
_PARTITION = re.compile(r"[^=]+=.*|[0-9][0-9_-]*")


class Group(NamedTuple):
    files: list[Path]
    folder: Path | None
    """Where they were found, if the caller did not choose them one by one."""


def _natural(path: Path) -> list[tuple[list[Any], str]]:
    """Sort ``part-2`` before ``part-10``."""
    pieces = [(re.split(r"([0-9]+)", name.casefold()), name) for name in path.parts]
    return [([int(word) if i % 2 else word for i, word in enumerate(words)], name) for words, name in pieces]


def plain_name(path: Path) -> str:
    """Return the name without the suffixes of its format and its packing."""
    return (path.with_suffix("") if path.suffix.lower() in UNPACKERS else path).stem.casefold()


def family(path: Path) -> str:
    """Return what the parts of one data set have in common: the name, without its counter and Spark's id of the job."""
    name = path.name.casefold()
    name = re.sub(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|[0-9]+", "0", name)
    name = re.sub(r"^xa?[a-z]{2}(?=\.|$)|(^|(?<=[-_]))a?[a-z](?=\.|$)", "0", name)  # as split counts
    return name.removesuffix(path.suffix.lower()) if path.suffix.lower() in UNPACKERS else name


def _inside(folder: Path) -> list[Path]:
    files = []
    for path in folder.iterdir():
        if _NO_DATA.fullmatch(path.name):
            continue
        if not path.is_dir():
            files.append(path)
        elif _PARTITION.fullmatch(path.name):
            files += _inside(path)
        elif any(not _NO_DATA.fullmatch(inner.name) for inner in path.iterdir()):
            advice = "give a file, or a pattern such as '*.csv' or '**/*.csv'"
            raise ValueError(f"{folder}: its folder {path.name!r} may or may not hold more of the ratings; {advice}")
    return files


def _folder(folder: Path) -> Group:
    if (folder / MANIFEST).exists():
        raise ValueError(f"{folder}: holds shards, which open_shards opens")
    if not (files := _inside(folder)):
        raise ValueError(f"{folder}: the folder holds no data files")
    return Group(sorted(files, key=_natural), folder)


def _groups(name: str) -> list[Group]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises for a name like "~draft.csv"
    if path.exists():
        return [_folder(path) if path.is_dir() else Group([path], None)]
    if not re.search(r"[*?[]", name):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    found = {Path(match) for match in glob.glob(str(path), recursive=True)}  # noqa: PTH207 - it may be absolute
    found -= {parent for match in found for parent in match.parents}
    if not (kept := sorted((match for match in found if not _NO_DATA.fullmatch(match.name)), key=_natural)):
        raise FileNotFoundError(errno.ENOENT, "No data file matches the pattern", name)
    return [_folder(match) if match.is_dir() else Group([match], None) for match in kept]


def find_files(paths: Any) -> list[Group]:
    """Expand each path, in the order given."""
    several = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    names = list(paths) if several else [paths]
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise TypeError(f"path must be a file, a folder, a pattern or a list of them, not {type(name).__name__}")
    if not names or "" in names:
        raise ValueError("path is empty")
    groups = [group for name in names for group in _groups(os.fspath(name))]
    seen = set()
    for file in (file for group in groups for file in group.files):
        if (real := file.resolve()) in seen:
            raise ValueError(f"{file}: would be read twice")
        seen.add(real)
    return groups
