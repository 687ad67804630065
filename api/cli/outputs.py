"""The files that a command writes."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from coresift.cli import plots
from coresift.cli.inputs import files_in

Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write .csv, .json or .parquet.")]


def spare(path: Path, inputs: list[Path]) -> None:
    """Refuse to write over one of the `inputs`."""
    if path.exists() and any(map(path.samefile, inputs)):
        raise ValueError(f"{path}: is the input, and would be overwritten")


def check(inputs: list[Path], output: Path | None, plot: Path | None) -> None:
    """Refuse, before the work, what could not be written after it."""
    from coresift.io.output import TABLE_WRITERS, check_target

    for path, suffixes in [(output, tuple(TABLE_WRITERS)), (plot, plots.SUFFIXES)]:
        if path:
            check_target(path, suffixes)
            spare(path, files_in(inputs))
    if plot:
        plots.require_matplotlib()


def checked_folder(inputs: list[Path], output: Path | None) -> Path | None:
    """Return the output if it is a folder, as a name without a suffix is. Refuse one that could not be written."""
    from coresift.io import worker_output

    if output is None or (output.suffix and not output.is_dir()):
        return None
    spare(output, [file.parent for file in files_in(inputs)])
    worker_output.checked_folder(output)
    return output


def write(
    output: Path | None,
    table: Callable[[], Any],
    plot: Path | None = None,
    draw: Callable[[IO[bytes], Path], None] | None = None,
) -> None:
    """Replace neither file unless both are complete. `table` returns an Arrow table, or an iterator of its blocks."""
    from coresift.data.drafts import replacing
    from coresift.io.output import TABLE_WRITERS

    with contextlib.ExitStack() as files:
        if output:
            rows = table()
            blocks = rows if isinstance(rows, Iterator) else [rows]
            TABLE_WRITERS[output.suffix.lower()](blocks, files.enter_context(replacing(output)))
        if plot and draw:
            draw(files.enter_context(replacing(plot)), plot)
