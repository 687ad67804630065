"""``coresift recommend``."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import coresift as cs
from coresift.cli import outputs, placement
from coresift.cli.terminal import print_rows, print_table, printable

MOST_NAMES = 10


def _matched(typed: list[str], ids: Any) -> list[Any]:
    """Return the model's own form of each typed id. ``007`` is not ``7``, and what matches none stays as it is."""
    if ids.dtype.kind == "i":
        plain = [bool(re.fullmatch("0|-?[1-9][0-9]{0,18}", text)) and -(2**63) <= int(text) < 2**63 for text in typed]
        return [int(text) if is_plain else text for text, is_plain in zip(typed, plain, strict=True)]
    by_text = {str(known): known for known in ids.tolist()}
    return [by_text.get(text, text) for text in typed]


def _column(ids: Any) -> Any:
    """Ids of several types, and integers too large for Arrow, become text."""
    import pyarrow as pa

    try:
        return pa.array(ids, None if len(ids) else pa.string() if ids.dtype == object else pa.int64())
    except (pa.ArrowException, OverflowError):
        return pa.array(map(str, ids), pa.string())


def _ranking(names: tuple[str, str], asked: Any, found: Any, scores: Any, kept: Any) -> Any:
    """Return a table with a row for each of the `kept` answers."""
    import pyarrow as pa

    return pa.table(
        {
            names[0]: _column(asked).take(kept.nonzero()[0]),
            "rank": kept.cumsum(axis=1)[kept],
            names[1]: _column(found[kept]),
            "score": scores[kept],
        }
    )


def _about(users: Any, which: Any, fact: str) -> list[str]:
    places = which.nonzero()[0]
    names = ", ".join(repr(str(users[place])) for place in places[:MOST_NAMES])
    more = f" and {len(places) - MOST_NAMES:,} more" * (len(places) > MOST_NAMES)
    return [f"user{'s' * (len(places) > 1)} {names}{more}: {fact}"] if len(places) else []


def _for_users(model: Any, users: Any, n: int) -> tuple[Any, list[str]]:
    import numpy as np
    import pyarrow as pa

    known = model.knows(users)
    found, scores = model.recommend(users, N=n)
    kept = scores > -np.inf
    table = _ranking(("user", "item"), users, found, scores, kept)
    notes = _about(users, ~known, "unknown to the model; these are the popular items")
    notes += _about(users, ~kept.any(axis=1), "no unseen item is left")
    return table.append_column("known_user", pa.array(np.repeat(known, kept.sum(axis=1)))), notes


def _for_items(model: Any, items: list[Any], n: int) -> Any:
    import numpy as np

    known = set(model.item_ids.tolist())
    if unknown := [item for item in items if item not in known]:
        raise ValueError(f"item {unknown[0]!r} is not in the model, whose ids are like {model.item_ids[:3].tolist()}")
    found, scores = model.similar_items(items, N=n + 1)
    # An earlier item wins a tie, so the item itself may stand anywhere in its list, or beyond the end.
    others = (scores > -np.inf) & (found != np.fromiter(items, found.dtype)[:, None])
    return _ranking(("item", "similar"), items, found, scores, others & (others.cumsum(axis=1) <= n))


def recommend(
    file: Annotated[Path, typer.Argument(metavar="MODEL", help="A model that coresift train saved.")],
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="Recommend to this user. May repeat.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Recommend to every user of the model.")] = False,
    item: Annotated[list[str] | None, typer.Option(metavar="ID", help="List items like this one. May repeat.")] = None,
    n: Annotated[int, typer.Option("-n", min=1, help="How many items for each.")] = 10,
    output: outputs.Output = None,
    device: placement.Device = "auto",
    threads: placement.Threads = None,
    workers: placement.Workers = None,
    scheduler: placement.Scheduler = None,
    memory_limit: placement.MemoryLimit = None,
) -> None:
    """List the best items that a user has not seen, or the items most like another."""
    if bool(user) + everyone + bool(item) != 1:
        raise ValueError("give one of --user, --all and --item")
    outputs.check(file, output, None)
    with placement.placed(device, threads, workers, scheduler, memory_limit):
        model = cs.load_model(file)
        n = max(1, min(n, len(model.item_ids)))
        notes: list[str] = []
        if item:
            table = _for_items(model, _matched(item, model.item_ids), n)
        else:
            table, notes = _for_users(model, _matched(user, model.user_ids) if user else model.user_ids, n)

    outputs.write(output, lambda: table, None, lambda picture, path: None)
    for note in notes:
        print(printable(note), file=sys.stderr)
    if everyone:
        print_rows(table)
    else:
        print_table(table.select(range(4)).to_pydict(), ".6g")
