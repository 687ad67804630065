"""``coresift dedup``."""

import enum
import time
from pathlib import Path
from typing import Annotated

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement
from coresift.cli.terminal import print_rows, say

Method = enum.StrEnum("Method", "auto exact approximate")


def dedup(
    files: options.TablePaths,
    radius: Annotated[float, typer.Option(min=0, help="The largest distance between duplicates.")] = 0.0,
    columns: options.Columns = None,
    id: options.Id = None,
    output: outputs.Output = None,
    metric: options.Metric = None,
    against: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare with its rows alone, such as a test set's.")
    ] = None,
    duplicates: Annotated[
        bool, typer.Option("--duplicates", help="List the duplicates, and not the rows to keep.")
    ] = False,
    method: Annotated[
        Method, typer.Option(case_sensitive=False, help="auto is exact if that takes up to about a minute.")
    ] = Method.auto,
    seed: Annotated[int, typer.Option(min=0, help="For the approximate method.")] = 0,
    *,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Keep the first of each set of near or equal rows."""
    import numpy as np

    from coresift.io.datasets import open_dataset

    outputs.check([*files, against] if against else files, output, None)
    with place.taken():
        start = time.perf_counter()
        data = open_dataset(files, columns, {"id": id}, metric, **reading.arguments()).whole()
        ids = data.labels("id")
        reference = None
        if against:
            reference = open_dataset([against], columns, {}, metric, **reading.arguments()).matrix_like(data)
        distance = str(metric or ("jaccard" if data.holds_sets else "euclidean"))
        with inputs.naming_lines(data):
            found = cs.deduplicate(data.matrix, radius, distance, reference, method.value, random_state=seed)
        seconds = time.perf_counter() - start

        dropped = np.flatnonzero(found.duplicate_of >= 0)
        if duplicates:
            originals = found.duplicate_of[dropped]
            named = {"duplicate_of_id": ids.take(originals)} if ids is not None and not against else {}
            facts = {"row": dropped, "duplicate_of": originals, **named, "distance": found.distances[dropped]}
            rows = data.rows(dropped, facts)
        else:
            rows = data.rows(found.kept, {"row": found.kept})

    outputs.write(output, lambda: rows)
    how = "exact" if found.method == "exact" else f"approximate, with a recall of {found.recall:.1%} on a sample"
    summary = f"kept {len(found.kept):,}, and found {len(dropped):,} within {radius:g} ({how}); {seconds:.2f} s"
    say(*data.notes, f"{inputs.title_of(files)}: {data.size}; {summary}")
    print_rows(rows)
