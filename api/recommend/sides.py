"""The two sides of a ratings matrix: the users, on axis 0, and the items, on axis 1.

Code that serves both takes an `axis`, and the other side is ``1 - axis``.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels.als import NormalEquations
from coresift.kernels.als.starts import Start
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array
from coresift.kernels.vectors import aligned

USERS, ITEMS = 0, 1
NOUNS = ("user", "item")

NO_GRAM = np.empty((0, 0))
"""The Gram matrix of explicit ratings, whose equations have none."""


class Side(NamedTuple):
    """What a fit needs to solve for the users' factors, or for the items'."""

    ratings: CSR
    """A row for each of them, whose columns are indices on the other side. The entries may be on disk or on
    workers, and those of the items may be `UnsortedEntries`."""
    equations: NormalEquations
    start: Start
    """Their factors before the first iteration."""


def padded(factors: F32Array, equations: NormalEquations) -> F32Array:
    """Return a copy of factors as the kernels take them: aligned, and padded with zeros to `equations.width`."""
    out = aligned((len(factors), equations.width), np.float32)
    out[:, : equations.columns] = factors
    out[:, equations.columns :] = 0
    return out
