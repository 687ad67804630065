"""Writes a result that is on the workers as a folder of Parquet files, without bringing it to the client."""

import functools
import os
import re
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coresift.data.drafts import replacing
from coresift.data.errors import InputError
from coresift.data.shards.draft import remove_abandoned
from coresift.data.shards.locks import create_draft, draft_name, locked
from coresift.data.worker_parts import raise_first_fault, result_or_fault, unseen_folder
from coresift.dispatch.parts import Recipe, listed, size_of
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.io.output import TABLE_WRITERS

MARKER = ".coresift-output"
"""An empty file, by which a later run knows that it may replace the folder."""

_PART = re.compile(r"part-[0-9]+\.parquet")


def checked_folder(folder: Any) -> Path:
    """Return the absolute path of a folder that `write_parquet` may make or replace."""
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"the output must be the path of a folder, not {type(folder).__name__}")
    path = Path(os.path.expanduser(folder)).resolve()  # noqa: PTH111 - Path.expanduser raises for a name like "~draft"
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path}: the folder above it does not exist")
    if path.exists() and not path.is_dir():
        raise InputError("is a file, not a folder", file=path)
    names = {file.name for file in path.iterdir()} if path.exists() else set()
    if names and not (MARKER in names and all(map(_PART.fullmatch, names - {MARKER}))):
        raise InputError("holds files that coresift did not write, and is left as it is; name a new folder", file=path)
    return path


def _write_part(path: Path, table: Any, folder: Path) -> int:
    if not path.parent.is_dir():
        raise unseen_folder(folder)
    with replacing(path) as file:
        TABLE_WRITERS[".parquet"]([table], file)
    return len(table)


def _write_task(held: list[Any], _: SerialExecutor, folder: Path) -> Any:
    return result_or_fault(_write_part, *held, folder)


def write_parquet(executor: Executor, tables: Sequence[Any], folder: str | os.PathLike[str]) -> int:
    """Write each partition, a ``pyarrow.Table``, to a file from its worker. Return the number of rows.

    The files' names sort in the order of the partitions. The folder appears whole or not at all, and replaces one that
    this function wrote.
    """
    target = checked_folder(folder)
    remove_abandoned(target, None)
    draft = target.parent / draft_name(secrets.token_hex(8))
    new, digits = draft / "new", max(len(str(len(tables))), 5)
    with create_draft(draft, private=False):
        try:
            new.mkdir()
            paths = [new / f"part-{number:0{digits}}.parquet" for number in range(len(tables))]
            parts = [
                Recipe(listed, path, table, size=size_of(table)) for path, table in zip(paths, tables, strict=True)
            ]
            sizes = raise_first_fault(executor.map(functools.partial(_write_task, folder=target), parts).collect())
            (new / MARKER).touch()
            _publish(new, target, draft / "old")
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return sum(sizes)


def _publish(new: Path, target: Path, aside: Path) -> None:
    """Put a finished folder in the target's place. If that fails, the earlier one comes back."""
    with locked(target.parent) as flush:
        try:
            if checked_folder(target).exists():
                shutil.copymode(target, new)
                target.rename(aside)
            new.rename(target)
        finally:
            if aside.exists() and not target.exists():
                aside.rename(target)
        flush()
