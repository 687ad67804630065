"""Lists of the best ids for some ids that the user typed."""

import re
import sys
from pathlib import Path
from typing import Any

from coresift.cli import outputs
from coresift.cli.terminal import print_rows, print_table, printable

MOST_NAMES = 10


def matched(typed: list[str], ids: Any) -> list[Any]:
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


def table_of(names: tuple[str, str], asked: Any, found: Any, scores: Any, kept: Any) -> Any:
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


def about(noun: str, users: Any, which: Any, fact: str) -> list[str]:
    places = which.nonzero()[0]
    names = ", ".join(repr(str(users[place])) for place in places[:MOST_NAMES])
    more = f" and {len(places) - MOST_NAMES:,} more" * (len(places) > MOST_NAMES)
    return [f"{noun}{'s' * (len(places) > 1)} {names}{more}: {fact}"] if len(places) else []


def places(typed: list[str], ids: Any, option: str) -> Any:
    """Return where each typed id stands among the ids."""
    import numpy as np

    from coresift.data.ids import IdIndex, object_array

    own = matched(typed, ids)
    found = IdIndex(ids).find(np.array(own) if all(type(value) is int for value in own) else object_array(own))
    if (found < 0).any():
        raise ValueError(f"{option} {typed[found.argmin()]!r} is not among the ids, which are like {ids[:3].tolist()}")
    return found


def report(
    names: tuple[str, str], asked: Any, found: Any, scores: Any, lack: str, output: Path | None, many: bool
) -> None:
    """Write and print padded lists, and say which are empty."""
    kept = scores > -float("inf")
    table = table_of(names, asked, found, scores, kept)
    outputs.write(output, lambda: table)
    for note in about(names[0], asked, ~kept.any(axis=1), lack):
        print(printable(note), file=sys.stderr)
    if many:
        print_rows(table)
    else:
        print_table(table.to_pydict(), ".6g")
