"""``coresift recommend``."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import coresift as cs
from coresift.cli import lists, outputs, placement
from coresift.cli.terminal import print_rows, print_table, printable


def _for_users(model: Any, users: Any, n: int) -> tuple[Any, list[str]]:
    import numpy as np
    import pyarrow as pa

    known = model.knows(users)
    found, scores = model.recommend(users, N=n)
    kept = scores > -np.inf
    table = lists.table_of(("user", "item"), users, found, scores, kept)
    notes = lists.about("user", users, ~known, "unknown to the model; these are the popular items")
    notes += lists.about("user", users, ~kept.any(axis=1), "no unseen item is left")
    return table.append_column("known_user", pa.array(np.repeat(known, kept.sum(axis=1)))), notes


def _for_items(model: Any, items: list[Any], n: int) -> Any:
    import numpy as np

    known = set(model.item_ids.tolist())
    if unknown := [item for item in items if item not in known]:
        raise ValueError(f"item {unknown[0]!r} is not in the model, whose ids are like {model.item_ids[:3].tolist()}")
    found, scores = model.similar_items(items, N=n + 1)
    # An earlier item wins a tie, so the item itself may stand anywhere in its list, or beyond the end.
    others = (scores > -np.inf) & (found != np.fromiter(items, found.dtype)[:, None])
    return lists.table_of(("item", "similar"), items, found, scores, others & (others.cumsum(axis=1) <= n))


def recommend(
    file: Annotated[Path, typer.Argument(metavar="MODEL", help="A model that coresift train saved.")],
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="Recommend to this user. May repeat.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Recommend to every user of the model.")] = False,
    item: Annotated[list[str] | None, typer.Option(metavar="ID", help="List items like this one. May repeat.")] = None,
    n: Annotated[int, typer.Option("-n", min=1, help="How many items for each.")] = 10,
    output: outputs.Output = None,
    *,
    place: placement.Place,
) -> None:
    """List the best items that a user has not seen, or the items most like another."""
    if bool(user) + everyone + bool(item) != 1:
        raise ValueError("give one of --user, --all and --item")
    outputs.check(file, output, None)
    with place.taken():
        model = cs.load_model(file)
        n = max(1, min(n, len(model.item_ids)))
        notes: list[str] = []
        if item:
            table = _for_items(model, lists.matched(item, model.item_ids), n)
        else:
            table, notes = _for_users(model, lists.matched(user, model.user_ids) if user else model.user_ids, n)

    outputs.write(output, lambda: table)
    for note in notes:
        print(printable(note), file=sys.stderr)
    if everyone:
        print_rows(table)
    else:
        print_table(table.select(range(4)).to_pydict(), ".6g")
