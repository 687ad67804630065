"""Decides where the filter runs in FP16, on tensor cores. The header of ``metrics.cuh`` proves its bound.

Either tile gives the same results, so this choice changes only the time.
"""

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.gpu import Gpu
from coresift.kernels.tensor_cores import Fp16Gpu, fault_of

METRICS = (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN, Metric.COSINE)
MIN_COLUMNS = 32  # with fewer, the epilogues take most of the time, and near rows are too near for the bound
MIN_PRODUCTS = 2**34  # less work ends in float32 before the rows could be sampled
SAMPLE_ROWS = 32  # they show up to some 200 tight groups; among more, few pairs lie within a group
MIN_SPACING = 2.0**-7
"""A row's squared distance to the nearest of the sample, over its squared length. FP16 is then off by a few percent."""
EQUAL_SPACING = 2.0**-40  # any less is the rounding of the sample's own sums
MAX_CROWDED = 1 / 8  # the share of the sample that may lie closer

DOT_ERROR = 1.01 * 2.0**-9
"""How far rounding puts the tile's inner product off, for rows of length 1. Its sum adds twice the float32 tile's."""


def pays(gpu: Gpu, space: MetricSpace, points: Points, n_pairs: int) -> bool:
    """Return whether so many pairs, which have `points` on one side, should be filtered in FP16."""
    if space.metric not in METRICS:
        return False
    if isinstance(gpu, Fp16Gpu):
        return True
    is_large = points.width >= MIN_COLUMNS and n_pairs * points.width >= MIN_PRODUCTS
    return is_large and not fault_of(gpu) and _is_well_spaced(gpu, space, points)


def _is_well_spaced(gpu: Gpu, space: MetricSpace, points: Points) -> bool:
    """Return whether a sample's distances are long beside its rounding errors, which grow with the rows' lengths.

    They are not in tight groups that lie far from the centre. Single outliers do no harm, since each row has its own
    scale. Equal rows do not count, because no filter tells those apart.
    """
    sample = slice(None, None, -(-len(points) // SAMPLE_ROWS))
    rows, scale = (gpu.download(gpu.take(array, sample)) for array in (points.rows, points.scale))
    centre = space.centre if isinstance(space.centre, np.ndarray) else gpu.download(space.centre)
    rows = (rows * scale[:, None] - centre) * space.unit
    products = np.einsum("ik,jk->ij", rows, rows)  # BLAS would start its threads
    squares = products.diagonal()[:, None]
    gaps = squares + squares.T - 2 * products
    is_crowded = ((gaps > EQUAL_SPACING * squares) & (gaps < MIN_SPACING * squares)).any(axis=1)
    return bool(is_crowded.mean() <= MAX_CROWDED)
