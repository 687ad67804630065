"""Lets the workers read files. The client opens only their tops, and a worker opens its file again."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from coresift.data.table import Source, Table
from coresift.data.worker_parts import RowPart, first_unseen
from coresift.dispatch.settings import current
from coresift.io.formats import format_by_name, open_file
from coresift.io.options import FileOptions

_log = logging.getLogger("coresift")


def are_for_workers(files: list[Path]) -> bool:
    """Say whether there are workers, and they could share these files. One file of text cannot be cut."""
    return current().client is not None and (len(files) > 1 or format_by_name(files[0], FileOptions()) == "parquet")


def workers_can_read(files: list[Path]) -> bool:
    """Say whether every worker sees these files, and log why if not."""
    if current().client is None:
        _log.info("reading in this process: no Dask client is in force")
    elif pipe := next((file for file in files if not file.is_file()), None):
        _log.info("reading on the client: %s is not a regular file", pipe)
    elif unseen := first_unseen(files):
        _log.warning("reading on the client, within its memory limit: a worker cannot see %s", unseen)
    else:
        return True
    return False


def _read_again(
    file: Path, folder: Path, options: FileOptions, used: list[int], _: None, notes: list[str]
) -> Iterator[Table]:
    """`folder` is the client's current one. If it is the worker's too, errors name the file as the caller did."""
    source = open_file(file if folder == Path.cwd() else folder / file, options)
    yield from source.read(used)
    notes += source.notes


def open_in_parts(file: Path, options: FileOptions) -> Source:
    """As `open_file`. With ``options.on_workers``, the source has `parts`: the file, or runs of its row groups."""
    source = open_file(file, options)
    if not options.on_workers:
        return source
    choices = [replace(options, progress=None)]
    if format_by_name(file, options) == "parquet":
        from coresift.io.formats.parquet import row_group_runs

        choices = [replace(choices[0], row_groups=run) for run in row_group_runs(file)]

    def parts(used: list[int]) -> list[RowPart]:
        return [RowPart(functools.partial(_read_again, file, Path.cwd(), own, used)) for own in choices]

    return replace(source, parts=parts)
