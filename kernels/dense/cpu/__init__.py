"""The CPU backend of dense matrices."""

from coresift.kernels.dense.cpu.best import best_in_rows
from coresift.kernels.dense.cpu.inverse import invert
from coresift.kernels.dense.cpu.products import add_sparse_product, dense_product

__all__ = ["add_sparse_product", "best_in_rows", "dense_product", "invert"]

INVERSE_COPIES = 1
BATCH_SCORES = 2**21  # they then stay in L3 from one kernel to the next
