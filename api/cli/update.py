"""``coresift update``: `load_model`, `update` and `save`."""

from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer

import coresift as cs
from coresift.cli import inputs, options, outputs, placement
from coresift.cli.terminal import say


def update(
    file: Annotated[Path, typer.Argument(metavar="MODEL", help="A model that coresift train saved.")],
    files: options.RatingPaths,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="MODEL", help="Where to save the model. It may be the same file.")
    ],
    columns: options.RatingOptions,
    progress: Annotated[bool | None, typer.Option(help="Show a bar. Default: on a terminal.")] = None,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """Add new ratings, users and items to a saved model. It keeps all that it has seen."""
    from coresift.dispatch.settings import unlimited
    from coresift.io.output import check_target

    check_target(output, [output.suffix.lower()])
    outputs.spare(output, inputs.files_in(files))
    with place.taken():
        model = cs.load_model(file)
        n_users, n_items = len(model.user_ids), len(model.item_ids)
        ratings, notes = inputs.ratings_in(files, columns, reading)
        say(*notes)
        start = perf_counter()
        model.update(ratings, progress)
        seconds = perf_counter() - start
        with unlimited():  # a finished update is not to be lost to the limit
            model.save(output)
    new_ids = f"{len(model.user_ids) - n_users:,} new users and {len(model.item_ids) - n_items:,} new items"
    say(f"{output}: saved the model, with {ratings.n_ratings:,} more ratings, {new_ids}; updated in {seconds:.2f} s")
