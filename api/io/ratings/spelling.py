"""Integers and truth values, as other programs write them."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.io.cells import plain_integers
from coresift.io.rows import MISSING
from coresift.io.tables.numerals import NO_VALUE, matches

GAP = rf"{MISSING}|(?i:totals?|sum)"
FLOATED = r"-?(0|[1-9][0-9]*)(\.0*|,0)|-?[0-9]\.[0-9]{18}e\+[0-9]+"
"""An integer that was held as a float, as pandas and ``numpy.savetxt`` write it."""
STRAY_ADVICE = "it would make all ids text (if it is an id, give text_ids)"
YES, NO = "(?i:true|yes|t|y)", "(?i:false|no|f|n)"
_MOST = 0.9  # a bare majority would take a column of M and F for truth values


def strays(distinct: pa.Array) -> NDArray[np.bool_]:
    """Say which ids, where all the others are integers, mark a gap or a total, or are spelled unlike the others."""
    gaps, floated = matches(distinct, GAP), matches(distinct, FLOATED)
    if not (odd := gaps | floated).any() or plain_integers(rest := distinct.filter(~odd)) is None:
        return np.zeros_like(odd)
    return odd if len(rest) else gaps & floated.any()


def are_flags(cells: list[str]) -> bool:
    if not any(map(str.isalpha, cells)):  # the usual case, at a fraction of the cost
        return False
    cells = [cell for cell in cells if not re.fullmatch(NO_VALUE, cell)]
    return sum(bool(re.fullmatch(f"{YES}|{NO}", cell)) for cell in cells) > _MOST * len(cells)
