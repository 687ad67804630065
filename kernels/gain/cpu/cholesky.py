"""For `LogDet`: how much of each candidate's variance the picks explain."""

import math

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance.cpu.exact import ScaledRows, distance
from coresift.kernels.gain import SLAB, KeptRows
from coresift.kernels.gain.host.substitution import squared_length, substitute
from coresift.kernels.jit import kernel
from coresift.kernels.types import F64Array, I64Array


@kernel
def explained_variances(
    metric: int,
    points: ScaledRows,
    decay: float,
    picks: I64Array,
    factor: F64Array,
    kept: KeptRows,
    candidates: I64Array,
    row: F64Array,
    out: F64Array,
) -> None:
    """`Backend.explained_variances`. `row` is scratch, in whole slabs."""
    size = len(picks)
    n_slabs, n = kept.entries.shape[:2]
    to_keep = min(size, n_slabs * SLAB)
    for i, candidate in enumerate(candidates):
        known = v.one(kept.lengths, candidate) if n_slabs else 0
        for column in range(0, known, v.DOUBLES):
            v.store(row, column, v.line(kept.entries, (column // SLAB * n + candidate) * SLAB + column % SLAB))
        for j in range(np.uint64(known), np.uint64(size)):
            value = distance(metric, 0, points, np.uint64(picks[j]), points, np.uint64(candidate))
            row[j] = math.exp(-decay * value) if decay else value
        substitute(factor, row, known, size)
        out[i] = squared_length(row, size)
        for column in range(known - known % v.DOUBLES, to_keep, v.DOUBLES):
            v.store(kept.entries, (column // SLAB * n + candidate) * SLAB + column % SLAB, v.line(row, column))
        if n_slabs:
            kept.lengths[candidate] = to_keep
