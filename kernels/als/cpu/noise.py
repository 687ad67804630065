"""Normal numbers for Gibbs sampling. `als.Noise` defines them."""

from coresift.kernels import draws
from coresift.kernels.jit import Integer, kernel
from coresift.kernels.types import F32Array

NORMAL_SECONDS = 1e-8  # of one core


@kernel
def fill_rows(stream: Integer, first_row: int, columns: int, deviation: float, out: F32Array) -> None:
    """Write the noise of the rows from `first_row` on."""
    for row in range(len(out)):
        for column in range(columns):
            out[row, column] = deviation * draws.normal(stream, (first_row + row) * columns + column)
