"""Decides whether a command reads its table whole, or passes it through a stream."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from coresift.data.dataset import Dataset
    from coresift.io.datasets import OpenedDataset
    from coresift.io.streamed_dataset import StreamedDataset

STANDARD_INPUT = Path("-")
METHOD_HELP = "coreset works in parts. Default: direct; stream for - and for rows that do not fit in memory."

Result = TypeVar("Result")


def run(
    work: "Callable[[Dataset | StreamedDataset], Result]",
    files: list[Path],
    opened: "OpenedDataset",
    method: str | None,
    need_all: dict[str, Any],
    streams_sets: bool = False,
) -> "tuple[Dataset | StreamedDataset, Result, list[str]]":
    """Return the table, what `work` makes of it, and a note if a stream was not asked for.

    `method` is None if it was left open. `need_all` has the options that a stream cannot honour, with their values.
    """
    from coresift.io.streamed_dataset import StreamedDataset
    from coresift.kernels.memory import MemoryLimitError

    def on(data: "Dataset | StreamedDataset", *notes: str) -> "tuple[Dataset | StreamedDataset, Result, list[str]]":
        return data, work(data), list(notes)

    obstacles = [option for option, value in need_all.items() if value is not None and value is not False]
    if opened.holds_sets and not streams_sets:
        obstacles.append("the distance between sets")
    if opened.metric == "precomputed":
        obstacles.append("--metric precomputed")
    if opened.on_workers:
        obstacles.append("--on-workers")
    if method == "stream":
        if obstacles:
            raise ValueError(f"{obstacles[0]} needs all rows at once, so it cannot go with --method stream")
        return on(StreamedDataset(opened))
    if method is None and not obstacles and files == [STANDARD_INPUT]:
        return on(StreamedDataset(opened), "took --method stream, for standard input")
    try:
        return on(opened.whole())  # a mapped file always opens, so only the work shows that it is too large
    except MemoryLimitError as error:
        if method is not None or not opened.can_reread:
            raise
        if obstacles:
            raise MemoryLimitError(f"{error}; without {obstacles[0]}, the rows could be streamed") from error
    return on(StreamedDataset(opened), "took --method stream, since the rows do not fit in memory")
