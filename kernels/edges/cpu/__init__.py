"""The CPU twin of the passes over edges."""

from coresift.kernels.edges.cpu.forest import roots
from coresift.kernels.edges.cpu.matches import Matcher as matcher
from coresift.kernels.edges.cpu.ranks import Surfer as surfer
from coresift.kernels.edges.cpu.segments import reduced
from coresift.kernels.edges.cpu.triangles import Closer as closer
from coresift.kernels.edges.cpu.walks import advance

__all__ = ["advance", "closer", "matcher", "reduced", "roots", "surfer"]

COLUMN_BYTES = 2**18  # a few columns then fit L2
