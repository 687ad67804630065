"""The CUDA twin of the passes over edges."""

from coresift.kernels.edges.cuda import flows, lists
from coresift.kernels.edges.cuda.flows import Surfer as surfer
from coresift.kernels.edges.cuda.flows import reduced, roots
from coresift.kernels.edges.cuda.lists import Closer as closer
from coresift.kernels.edges.cuda.lists import Matcher as matcher
from coresift.kernels.edges.cuda.lists import advance
from coresift.kernels.program import Program

__all__ = ["advance", "closer", "matcher", "reduced", "roots", "surfer"]

COLUMN_BYTES = 2**25


def programs() -> list[Program]:
    return [flows.PROGRAM, lists.PROGRAM]
