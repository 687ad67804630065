"""The CPU backend of dense matrices."""

from coresift.kernels.dense.cpu.best import best_in_rows
from coresift.kernels.dense.cpu.gram import gram_inverse
from coresift.kernels.dense.cpu.products import add_sparse_product, dense_product

__all__ = ["add_sparse_product", "best_in_rows", "dense_product", "gram_inverse"]

INVERSE_COPIES = 1
BATCH_SCORES = 2**21  # they then stay in L3 from one kernel to the next
