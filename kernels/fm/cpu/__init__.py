"""The CPU backend of factorization machines."""

from coresift.kernels.fm.cpu.descent import descend
from coresift.kernels.fm.cpu.sampling import Chain as chain

__all__ = ["chain", "descend"]
