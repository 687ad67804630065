"""The two sides of a ratings matrix: the users, on axis 0, and the items, on axis 1.

Code that serves both takes an `axis`, and the other side is ``1 - axis``.
"""

from typing import NamedTuple

from coresift.kernels.als import NormalEquations
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array

USERS, ITEMS = 0, 1
NOUNS = ("user", "item")


class Side(NamedTuple):
    """What a fit needs to solve for the users' factors, or for the items'."""

    ratings: CSR
    """A row for each of them, whose columns are indices on the other side. The entries may be on disk."""
    equations: NormalEquations
    start: F32Array
    """Their factors before the first iteration."""
