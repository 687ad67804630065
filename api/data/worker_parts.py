"""Rows that a worker reads by itself: a partition of a Dask frame, a file, or some row groups of one."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coresift import dispatch
from coresift.data.chunks import n_workers
from coresift.data.errors import InputError
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.parts import Partitions, Recipe, listed
from coresift.dispatch.settings import Settings, config, current
from coresift.dispatch.verbs import Executor, SerialExecutor

Blocks = Iterator[Any]
"""Of `coresift.data.table.Table`."""
Step = Callable[[Blocks], Blocks]

MERGED_AT_ONCE = 8  # results, all of which one worker then holds

INPUT_FAULTS = (ValueError, TypeError, OSError)
"""What reading raises for bad input. A task returns these, so that the first in the input is the one reported."""


@dataclass(frozen=True)
class RowPart:
    """``read(data, notes)`` yields the rows, a block at a time, and adds to `notes` what it passed over."""

    read: Callable[[Any, list[str]], Blocks]
    data: Any = None
    """A Dask value, or None if `read` knows where the rows are."""

    def through(self, step: Step) -> "RowPart":
        """Return the part with its blocks passed through `step`."""
        return RowPart(functools.partial(_read_through, self.read, step), self.data)


def _read_through(read: Callable[[Any, list[str]], Blocks], step: Step, data: Any, notes: list[str]) -> Blocks:
    return step(read(data, notes))


@dataclass(frozen=True)
class OpenPart:
    """A part on its worker. Each call reads it anew."""

    part: RowPart
    notes: list[str]

    def __call__(self) -> Blocks:
        return self.part.read(self.part.data, self.notes)


def reading_executor(settings: Settings) -> contextlib.AbstractContextManager[Executor]:
    """Open an executor for tasks that only read and write, and so need no GPU."""
    return dispatch.executor(dataclasses.replace(settings, device="cpu"), 0, 0)


def _run_reader(held: list[Any], executor: SerialExecutor, **shared: Any) -> Any:
    function, read, data = held

    def ticking(blocks: Blocks) -> Blocks:
        for block in blocks:
            executor.tick(0)
            yield block

    with config(threads=executor.threads, memory_limit=executor.device.memory_limit):
        return function(OpenPart(RowPart(read, data).through(ticking), []), **shared)


def map_parts(
    executor: Executor,
    jobs: Sequence[tuple[Callable[..., Any], RowPart]],
    sizes: Sequence[int] | None = None,
    /,
    **shared: Any,
) -> Partitions:
    """Return ``function(open_part, **shared)`` for each function and its part, under the executor's memory limit."""
    recipes = [
        Recipe(listed, function, part.read, part.data, size=1 if sizes is None else sizes[i])
        for i, (function, part) in enumerate(jobs)
    ]
    return executor.map(_run_reader, recipes, **shared)


def result_or_fault(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Call a function, and return a fault of the input rather than raise it."""
    try:
        return function(*arguments, **keywords)
    except INPUT_FAULTS as fault:
        return fault.with_traceback(None)


def raise_first_fault(results: list[Any]) -> list[Any]:
    """Return results of `result_or_fault`, if none is a fault."""
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def scan_parts(settings: Settings, jobs: Sequence[tuple[Callable[..., Any], RowPart]], /, **shared: Any) -> list[Any]:
    """As `map_parts`, for small results, which come to the client."""
    guarded = [(functools.partial(result_or_fault, function), part) for function, part in jobs]
    with reading_executor(settings) as executor:
        return raise_first_fault(map_parts(executor, guarded, **shared).collect())


def unseen_folder(folder: Path) -> InputError:
    """Return the error for a worker that was to write into a folder which is not on its machine."""
    return InputError("a worker cannot see this folder; each must see it at the same path as the client", file=folder)


def merge_in_tree(executor: Executor, results: Partitions, merge: Callable[..., Any]) -> Partitions:
    """Merge results into one, on the workers. The task `merge` gets a list of consecutive ones."""
    while len(results) > 1:
        starts = range(0, len(results), MERGED_AT_ONCE)
        results = executor.map(merge, [Recipe(listed, *results[first : first + MERGED_AT_ONCE]) for first in starts])
    return results


def _sizes(paths: list[Path]) -> list[int | None]:
    """Return each file's size, 0 for a folder, and None for what is not there."""
    return [path.stat().st_size if os.path.isfile(path) else 0 if os.path.isdir(path) else None for path in paths]  # noqa: PTH112, PTH113 - Path's tests raise where access is denied


def _first_other(_: int, __: SerialExecutor, ___: Communicator, expected: list[tuple[Path, int | None]]) -> Path | None:
    found = _sizes([path for path, _ in expected])
    return next((path for (path, size), own in zip(expected, found, strict=True) if own != size), None)


def first_unseen(paths: list[Path]) -> Path | None:
    """Return a file or a folder that some worker does not see as the client does, if there is one."""
    absolute = [path.absolute() for path in paths]
    with reading_executor(current()) as executor:
        ranks = range(n_workers(executor))
        expected = executor.broadcast(list(zip(absolute, _sizes(absolute), strict=True)))
        return next(filter(None, executor.group(_first_other, ranks, expected=expected).collect()), None)
