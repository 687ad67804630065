"""The CUDA backend of factorization machines."""

from coresift.kernels.fm.cuda import descent, sampling
from coresift.kernels.fm.cuda.descent import descend
from coresift.kernels.fm.cuda.sampling import Chain as chain
from coresift.kernels.program import Program

__all__ = ["chain", "descend", "programs"]


def programs() -> list[Program]:
    """Return every program that this backend may compile."""
    return [*sampling.programs(), *descent.programs()]
