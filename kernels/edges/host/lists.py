"""Former names of functions that are now in `coresift.kernels.sparse`."""

from coresift.kernels.sparse import rows, sorts

joined = rows.stack_blocks
normalize = rows.normalize_rows
turned = sorts.transpose_block
