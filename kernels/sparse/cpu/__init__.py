"""The CPU's side of `sparse.Backend`. The sorts of the host serve it."""

from coresift.kernels.hardware import Hardware
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import I64Array

TRANSPOSING_BYTES = 0


def with_transpose(hardware: Hardware, rows: CSR, offsets: I64Array) -> tuple[CSR, CSR]:
    return rows, sorts.transposed_at(rows, offsets)


def distinct(hardware: Hardware, rows: CSR, n_columns: int, adding: bool) -> CSR:
    return sorts.distinct(rows, n_columns, adding)
