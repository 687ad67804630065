"""``coresift recommend``: lists from a saved model."""

from pathlib import Path
from typing import Annotated

import typer

import coresift as cs
from coresift.cli import lists, options, outputs, placement
from coresift.cli.terminal import MAX_ROWS, print_table, say


def _write_folder(file: Path, n: int, folder: Path, place: placement.Place) -> None:
    """Have every user's list written where it is made, and print the first few."""
    with place.taken():
        model = cs.load_model(file)
        n = max(1, min(n, len(model.item_ids)))
        model.recommend(model.user_ids, N=n, output=folder)
    first = model.recommend(model.user_ids[:MAX_ROWS], N=n, device="cpu")
    say(f"{folder}: wrote the lists of {len(model.user_ids):,} users")
    print_table(first.to_frame("pyarrow")[:MAX_ROWS].to_pydict(), ".10g")


def recommend(
    file: Annotated[Path, typer.Argument(metavar="MODEL", help="A model that coresift train saved.")],
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="Recommend to this user. May repeat.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Recommend to every user of the model.")] = False,
    item: Annotated[list[str] | None, typer.Option(metavar="ID", help="List items like this one. May repeat.")] = None,
    n: Annotated[int, typer.Option("-n", min=1, help="How many items for each.")] = 10,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write .csv, .json or .parquet; or with --all, a folder of Parquet files."),
    ] = None,
    titles: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add its columns to the lists, by the items' ids.")
    ] = None,
    *,
    reading: options.FileOptions,
    place: placement.Place,
) -> None:
    """List the best items that a user has not seen, or the items most like another."""
    from coresift.io.titles import Titles

    if bool(user) + everyone + bool(item) != 1:
        raise ValueError("give one of --user, --all and --item")
    if everyone and (folder := outputs.checked_folder([file], output)):
        if titles:
            raise ValueError("--titles needs a file as --output, such as lists.parquet, and not a folder")
        _write_folder(file, n, folder, place)
        return
    outputs.check([file, titles] if titles else [file], output, None)
    with place.taken():
        model = cs.load_model(file)
        named = Titles(titles, model.item_ids, **reading.arguments()) if titles else None
        n = max(1, min(n, len(model.item_ids)))  # a longer list would only be padding
        if item:
            items = model.item_ids[lists.indices_of(item, model.item_ids, "--item")]
            ranked = model.similar_items(items, N=n, include_self=False)
        else:
            users = lists.as_ids(user, model.user_ids) if user else model.user_ids
            known = model.knows(users)
            ranked = model.recommend(users, N=n)

    if item:
        lists.show(ranked, [], output, many=False, titles=named)
    else:
        notes = lists.note_on(ranked, ~known, "unknown to the model; these are the popular items")
        notes += lists.note_on(ranked, ranked.lengths == 0, "no unseen item is left")
        lists.show(ranked, notes, output, many=everyone, titles=named, known_user=known)
