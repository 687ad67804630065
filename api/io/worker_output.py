"""Writes a result that is on the workers as a folder of Parquet files, without bringing it to the client."""

import contextlib
import functools
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from coresift.data.drafts import replacing
from coresift.data.errors import InputError
from coresift.data.shards.draft import remove_abandoned
from coresift.data.shards.locks import create_draft, draft_name, locked
from coresift.data.worker_parts import raise_first_fault, result_or_fault, unseen_folder
from coresift.dispatch.parts import Recipe, listed, size_of
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.io.output import write_parquet_file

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


class PartWriter(NamedTuple):
    """Writes the files of a folder that is not published yet. Any worker may use it."""

    draft: Path
    target: Path

    def write(self, table: Any, number: int, count: int, use_dictionary: bool = True) -> int:
        """Write a ``pyarrow.Table`` as one of `count` files, whose names sort by their numbers. Return its length."""
        if not self.draft.is_dir():
            raise unseen_folder(self.target)
        with replacing(self.draft / f"part-{number:0{max(len(str(count)), 5)}}.parquet") as file:
            write_parquet_file([table], file, use_dictionary)
        return len(table)


@contextlib.contextmanager
def parquet_folder(folder: str | os.PathLike[str]) -> Iterator[PartWriter]:
    """Make a folder of the files that the block writes. It appears whole or not at all, and replaces an earlier one."""
    target = checked_folder(folder)
    remove_abandoned(target, None)
    draft = target.parent / draft_name(secrets.token_hex(8))
    new = draft / "new"
    with create_draft(draft, private=False):
        try:
            new.mkdir()
            yield PartWriter(new, target)
            (new / MARKER).touch()
            _publish(new, target, draft / "old")
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _write_task(held: list[Any], _: SerialExecutor, writer: PartWriter) -> Any:
    return result_or_fault(writer.write, *held)


def write_parquet(executor: Executor, tables: Sequence[Any], folder: str | os.PathLike[str]) -> int:
    """Write each partition, a ``pyarrow.Table``, from its worker into a `parquet_folder`. Return the number of rows."""
    with parquet_folder(folder) as writer:
        parts = [Recipe(listed, table, i, len(tables), size=size_of(table)) for i, table in enumerate(tables)]
        return sum(raise_first_fault(executor.map(functools.partial(_write_task, writer=writer), parts).collect()))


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
