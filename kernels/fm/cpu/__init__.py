"""The CPU backend of factorization machines."""

from coresift.kernels.fm.cpu.chain import Chain as chain

__all__ = ["chain"]
