"""Finds the files that a path, a folder, a pattern or a list stands for, and opens them as parts of one table."""

import errno
import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from coresift.data import roles
from coresift.data.errors import InputError
from coresift.data.shards.folder import MANIFEST
from coresift.data.table import Source, Table
from coresift.io.options import FileOptions
from coresift.io.text import unpacked_name
from coresift.io.worker_files import open_in_parts, workers_can_read

# What people, file managers and Spark leave beside data
_NO_DATA = re.compile(
    r"\..*|~\$.*|.*~|_(success|temporary|(common_)?metadata|(committed|started)_.*)|__macosx|__pycache__|thumbs\.db"
    r"|read_?me\b.*|(licen[cs]e|copying|notice|changelog|citation)\b(?!.*\.(csv|tsv|jsonl|parquet|xlsx)\b).*"
    r"|.*\.(crc|md5|sha\d+|md|rst|pdf|html?|ini|py|ipynb|sh|pl|png|svg|jpe?g|npz|model)",
    re.IGNORECASE,
)
_WILDCARD = re.compile(r"[*?[]")
_PARTITION = re.compile(r"[^=]+=.*|[0-9][0-9_-]*")
_VERSION = re.compile(
    r"(train(ing)?|test|val|valid|validation|dev|copy|backup|bak|old|orig|sample|small|clean(ed)?)\d*"
)


class Group(NamedTuple):
    files: list[Path]
    folder: Path | None
    """Where they were found, if the caller did not choose them one by one."""
    root: Path
    """The folders below it may hold columns in their names."""


def _natural(path: Path) -> list[tuple[list[Any], str]]:
    """Sort ``part-2`` before ``part-10``."""
    pieces = [(re.split(r"([0-9]+)", name.casefold()), name) for name in path.parts]
    return [([int(word) if i % 2 else word for i, word in enumerate(words)], name) for words, name in pieces]


def _family(path: Path) -> str:
    """Return what the parts of one data set have in common: the name, without its counter and Spark's id of the job."""
    name = re.sub(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|[0-9]+", "0", unpacked_name(path).name.casefold())
    return re.sub(r"^xa?[a-z]{2}(?=\.|$)|(^|(?<=[-_]))a?[a-z](?=\.|$)", "0", name)  # as split counts


def _inside(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if _NO_DATA.fullmatch(path.name):
            continue
        if not path.is_dir():
            yield path
        elif _PARTITION.fullmatch(path.name):
            yield from _inside(path)
        elif any(not _NO_DATA.fullmatch(inner.name) for inner in path.iterdir()):
            advice = "pass a file, or a pattern such as '*.csv' or '**/*.csv'"
            raise InputError(f"its folder {path.name!r} may or may not hold more of the data; {advice}", file=folder)


def _without_logs(files: list[Path]) -> list[Path]:
    """A ``.log`` beside other files is that of the job that wrote them. Among its like, it is data."""
    return (
        files if all(".log" in file.suffixes for file in files) else [file for file in files if file.suffix != ".log"]
    )


def _group(path: Path, root: Path | None) -> Group:
    if not path.is_dir():
        return Group([path], None, root or path.parent)
    if (path / MANIFEST).exists():
        raise InputError("holds shards, which open_shards opens", file=path)
    if not (files := _without_logs(sorted(_inside(path), key=_natural))):
        raise InputError("the folder holds no data files", file=path)
    return Group(files, path, root or path)


def _expand(name: str) -> list[Group]:
    path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path.expanduser raises for a name like "~draft.csv"
    if path.exists():
        return [_group(path, None)]
    if name == "-":
        return [_group(Path("/dev/stdin"), None)]
    if not _WILDCARD.search(name):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    found = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 - Path.glob takes no absolute pattern
    kept = [match for match in found if not _NO_DATA.fullmatch(match.name) or match.suffix == path.suffix != ""]
    if not kept:
        raise FileNotFoundError(errno.ENOENT, "No data file matches the pattern", name)
    root = next(folder for folder in path.parents if not _WILDCARD.search(str(folder)))
    return [_group(match, root) for match in sorted(_without_logs(kept), key=_natural)]


def find_groups(paths: Any) -> list[Group]:
    """Expand each path, in the order given."""
    names = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str | bytes) else [paths]
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise TypeError(f"path must be a file, a folder, a pattern or a list of them, not {type(name).__name__}")
    if not names or "" in names:
        raise ValueError("path is empty")
    groups = [group for name in names for group in _expand(os.fspath(name))]
    seen = set()
    for file in (file for group in groups for file in group.files):
        if file.resolve() in seen:
            raise InputError("would be read twice", file=file)
        seen.add(file.resolve())
    return groups


def find_files(paths: Any) -> list[Path]:
    return [file for group in find_groups(paths) for file in group.files]


def _undecided(folder: Path, files: list[Path], reason: str) -> InputError:
    names = [str(file.relative_to(folder)) for file in files]
    listed = ", ".join([*names[:8], "..."] if len(names) > 8 else names)
    return InputError(
        f"cannot tell which of {listed} to read ({reason}); pass a file, a pattern or a list", file=folder
    )


def _versions(path: Path) -> set[str]:
    marks = {word for word in roles.words_of(path.name).split() if _VERSION.fullmatch(word)}
    return marks | set(re.findall(r" \([0-9]+\)", path.name))


def _choose_parts(folder: Path, samples: dict[Path, Table], wanted: roles.Wanted) -> list[Path]:
    """Return the files that are numbered alike, or have the same columns. One is left out only if surely another table.

    A table of items, or of vertices, lacks one of the two ids. So may a part with a misspelt header, but it is alike.
    """
    parts, ids = list(samples), set(list(wanted)[:2])
    named = {file: roles.named_roles(sample.header or [], wanted) for file, sample in samples.items()}
    if whole := [file for file in parts if ids and named[file] >= ids]:
        model, families = whole[0], set(map(_family, whole))

        def is_other_table(file: Path) -> bool:
            differs = len(named[model] - named[file]) > 1 or len(samples[file].columns) != len(samples[model].columns)
            return bool(samples[file].header) and _family(file) not in families and differs

        parts = [file for file in parts if not is_other_table(file)]
    stems = {file.parent / unpacked_name(file).stem.casefold() for file in parts}
    if len(stems) < len(parts) and not all(file.suffix[1:].isdecimal() for file in parts):
        raise _undecided(folder, parts, "some look like the same data in two forms")
    if any(_versions(file) != _versions(parts[0]) for file in parts):
        raise _undecided(folder, parts, "their names suggest copies, or a split")
    headers = {tuple(sorted(map(roles.words_of, samples[file].header or []))) for file in parts}
    if len(set(map(_family, parts))) > 1 and (len(headers) > 1 or () in headers):
        raise _undecided(folder, parts, "they share neither a numbered name nor a header")
    return parts


def _open_part(file: Path, options: FileOptions, headers: dict[str, list[str]]) -> Source:
    """Open a file, given each family's last header. A file that was cut up has its header only in the first part."""
    known = headers.get(_family(file), [])
    source = open_in_parts(file, replace(options, known_header=tuple(known)))
    if not source.sample.header and len(known) == len(source.sample.columns) > 0:
        return _with_header(source, known, [])
    if source.sample.header and source.kind == "table":
        headers[_family(file)] = source.sample.header
    return source


def _open_group(
    group: Group, options: FileOptions, wanted: roles.Wanted, headers: dict[str, list[str]]
) -> list[Source]:
    sources = {}
    for file in group.files:
        try:
            sources[file] = _open_part(file, options, headers)
        except InputError as error:
            if group.folder and len(set(map(_family, group.files))) > 1:
                raise _undecided(group.folder, group.files, str(error)) from error
            raise
    samples = {file: source.sample for file, source in sources.items() if source.sample.n_rows or source.shape}
    if not (group.folder and samples):
        return list(sources.values())
    parts = _choose_parts(group.folder, samples, wanted)
    note = (
        f"{group.folder}: read {', '.join(file.name for file in parts) if len(parts) <= 3 else f'{len(parts):,} files'}"
    )
    if others := sorted(file.name for file in samples.keys() - set(parts)):
        note += f"; left out {', '.join(others)}, without both a {' and a '.join(list(wanted)[:2])} column"
    sources[parts[0]].notes.insert(0, note)
    return [sources[file] for file in parts]


def _with_header(source: Source, header: list[str], constants: list[str]) -> Source:
    """Return a source under another header, and with a column more for each of the `constants`."""
    width = len(source.sample.columns)

    def changed(table: Table) -> Table:
        more = {width + i: pa.repeat(constant, table.n_rows) for i, constant in enumerate(constants)}
        for i, column in more.items():
            if table.typed and re.fullmatch("0|-?[1-9][0-9]{0,17}", constants[i - width]):
                more[i] = column.cast(pa.int64())
        return replace(table, header=header, columns={**table.columns, **more})

    widened = source.changed(changed, lambda used: [i for i in used if i < width] or [0])
    return replace(widened, sample=changed(source.sample), array=None)


def _with_partition_keys(source: Source, folders: list[Path], wanted: roles.Wanted) -> Source:
    """Restore the columns that Hive and Spark move into ``key=value`` folders: all, or those that fill a role."""
    header = source.sample.header
    keys = dict(folder.name.split("=", 1) for folder in folders if "=" in folder.name)
    if wanted:
        own = roles.named_roles(header or [], {role: None for role in wanted if not isinstance(wanted[role], str)})
        open_roles = {role: column for role, column in wanted.items() if role not in own and column is not False}
        keys = {key: value for key, value in keys.items() if roles.named_roles([key], open_roles)}
    keys = {key: value for key, value in keys.items() if key not in (header or [])}
    if wanted and keys and not header:
        problem = f"the column {next(iter(keys))!r} is in the name of its folder, but the file names no columns"
        raise InputError(problem, file=source.sample.file)
    values = ["" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for value in keys.values()]
    return _with_header(source, [*header, *keys], values) if header and keys and source.kind == "table" else source


def _in_order(source: Source, header: list[str] | None) -> Source:
    """Return a source with its columns in the order of `header`, if it has the same names in another."""
    own, wanted = ([name.casefold() for name in names or []] for names in (source.sample.header, header))
    if own == wanted or sorted(own) != sorted(wanted) or len(set(own)) < len(own):
        return source
    old = [own.index(name) for name in wanted]

    def reordered(table: Table) -> Table:
        columns = {i: table.columns[j] for i, j in enumerate(old) if j in table.columns}
        return replace(table, header=header, columns=columns, index=tuple(map(old.index, table.index)))

    return replace(source.changed(reordered, lambda used: [old[i] for i in used]), sample=reordered(source.sample))


def open_sources(paths: Any, options: FileOptions, wanted: roles.Wanted) -> list[Source]:
    """Open the files of one table. Empty ones are left out, unless all are. `wanted` are the roles of its columns."""
    groups = find_groups(paths)
    if options.on_workers and not workers_can_read([file for group in groups for file in group.files]):
        options = replace(options, on_workers=False)
    headers: dict[str, list[str]] = {}
    sources = [source for group in groups for source in _open_group(group, options, wanted, headers)]
    sources = [source for source in sources if source.sample.n_rows or source.shape] or sources[:1]
    of_lists = {_family(source.file) for source in sources if source.kind == "lists"}
    roots = [group.root.absolute() for group in groups]
    shared = set.intersection(*({root, *root.parents} for root in roots))
    for i, source in enumerate(sources):
        if source.kind == "table" and _family(source.file) in of_lists:  # its lists happen to be of one length
            source = open_in_parts(source.file, replace(options, format="lists"))
        folders = [folder for folder in reversed(source.file.absolute().parents) if folder not in shared]
        sources[i] = _with_partition_keys(source, folders, wanted)
    return [_in_order(source, sources[0].sample.header) for source in sources]
