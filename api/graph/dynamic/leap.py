"""Finds a window's edges after a long batch of insertions, without making a step for each.

The edges that it held count as earlier insertions. Of all insertions of an edge, only the last decides whether it
stays.
"""

from typing import NamedTuple

import numpy as np

from coresift.data.ids import number_ids
from coresift.data.subgraphs import pair_keys
from coresift.kernels.types import I64Array


class Leap(NamedTuple):
    staying: I64Array
    """A source, a target and a time in each row, oldest first."""
    changes: int
    """The edges that came or went on the way."""


def leap(held: I64Array, events: I64Array, span: int, directed: bool) -> Leap:
    """Both tables are as `Leap.staying`."""
    table = np.concatenate([held, events])
    _, (tails, heads) = number_ids(table[:, 0].copy(), table[:, 1].copy())
    keys = pair_keys(tails, heads, directed)
    by_edge = np.argsort(keys, kind="stable")
    is_last = np.append(np.diff(keys[by_edge]) != 0, True)

    # Edges expire after each event. So an insertion lasts until the event before the edge's next one, or to the end.
    until = np.where(is_last, len(table), np.roll(by_edge, -1)) - 1
    expires = (table[until, 2] - table[by_edge, 2] >= span) & (until >= len(held))
    is_new = (np.roll(is_last, 1) | np.roll(expires, 1)) & (by_edge >= len(held))
    is_edge = (tails != heads)[by_edge]
    changes = np.count_nonzero(expires & is_edge) + np.count_nonzero(is_new & is_edge)
    return Leap(table[np.sort(by_edge[is_last & ~expires])], int(changes))
