"""What the commands that print ranked lists share: finding the ids that the user typed, and showing the lists."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coresift.cli import outputs
from coresift.cli.terminal import print_rows, print_table, say

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from coresift.data.ranked import Ranked
    from coresift.io.titles import Titles

MAX_IDS_IN_NOTE = 10  # so that a note stays one short line


def _integer_or_text(text: str) -> int | str:
    """Return an int64 that is spelled in its usual way as a number, and anything else as it is."""
    is_integer = re.fullmatch("0|-?[1-9][0-9]{0,18}", text) and -(2**63) <= int(text) < 2**63
    return int(text) if is_integer else text


def as_ids(typed: list[str], ids: "NDArray[Any]") -> list[Any]:
    """Convert typed ids to the type that they have among `ids`. ``007`` is not ``7``, and an unknown id stays text."""
    if ids.dtype.kind == "i":
        return list(map(_integer_or_text, typed))
    by_text = {str(known): known for known in ids.tolist()}
    return [by_text.get(text, text) for text in typed]


def indices_of(typed: list[str], ids: "NDArray[Any]", option: str) -> "NDArray[Any]":
    """Return the index of each typed id among `ids`. An unknown one is an error that names the `option`."""
    import numpy as np

    from coresift.data.ids import IdIndex, object_array

    wanted = as_ids(typed, ids)
    all_integers = all(type(value) is int for value in wanted)
    found = IdIndex(ids).find(np.array(wanted) if all_integers else object_array(wanted))
    if (found < 0).any():
        raise ValueError(f"{option} {typed[found.argmin()]!r} is not among the ids, which are like {ids[:3].tolist()}")
    return found


def note_on(ranked: "Ranked", mask: "NDArray[Any]", fact: str) -> list[str]:
    """Return a line that states a `fact` about the lists that `mask` marks, or no line if it marks none."""
    if ranked.queries is None or not mask.any():
        return []
    ids = ranked.queries[mask]
    subject = ranked.names[0] if len(ids) == 1 else f"{ranked.names[0]}s"
    named = ", ".join(repr(str(own)) for own in ids[:MAX_IDS_IN_NOTE])
    if len(ids) > MAX_IDS_IN_NOTE:
        named += f" and {len(ids) - MAX_IDS_IN_NOTE:,} more"
    return [f"{subject} {named}: {fact}"]


def show(
    ranked: "Ranked",
    notes: list[str],
    output: Path | None,
    many: bool,
    titles: "Titles | None" = None,
    **more_columns: Any,
) -> None:
    """Write the lists to `output`, and print the `notes` and the lists: only their first rows, if they are `many`.

    `more_columns` have a value for each list. They go to the file, and to the terminal only if the lists are `many`.
    """
    import numpy as np
    import pyarrow as pa

    lists = ranked.to_frame("pyarrow")
    if titles:
        lists = titles.joined(lists, ranked.names[1])
    table = lists
    for name, values in more_columns.items():
        table = table.append_column(name, pa.array(np.repeat(values, ranked.lengths)))
    outputs.write(output, lambda: table)
    say(*notes)
    if many:
        print_rows(table)
    else:
        print_table(
            {name: ["" if cell is None else cell for cell in cells] for name, cells in lists.to_pydict().items()}, ".6g"
        )
