"""The log-determinant of a kernel matrix."""

from typing import Any

import numpy as np
import scipy.spatial.distance

from coresift.data import arrays, points
from coresift.dispatch.settings import current
from coresift.kernels.distance import Metric, Points
from coresift.kernels.gain.host import Oracles
from coresift.kernels.gain.host.determinant import FACTOR_BYTES, Gram, determinant_oracles
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import I64Array
from coresift.select.fingerprint import Fingerprint
from coresift.select.objective import Objective
from coresift.select.prepared import PreparedObjective
from coresift.select.result import row_index

KERNELS = ("rbf", "linear", "cosine", "precomputed")
LEAST_NOISE = 1e-10  # of the largest diagonal entry: below it, rounding swamps the residuals
TYPICAL_PICKS = 50
ROW_BYTES = 32  # while rows are checked: lengths, scales and the diagonal


class _Determinant(PreparedObjective):
    def __init__(self, gram: Gram) -> None:
        cloud, given = gram.cloud, gram.metric == Metric.GIVEN
        self._gram, self.n, self.nbytes, self.device_id = gram, len(cloud), cloud.nbytes, cloud.device_id
        self.seconds = self.n * TYPICAL_PICKS * (1e-8 + 1e-10 * cloud.width * (not given))

    def state_bytes(self, picks: int) -> int:
        return super().state_bytes(picks) + FACTOR_BYTES * picks**2

    def among_bytes(self, count: int) -> int:
        return 0 if self._gram.metric == Metric.GIVEN else self.nbytes * min(count, self.n) // self.n

    def among(self, candidates: I64Array) -> PreparedObjective:
        gram = self._gram
        if gram.metric == Metric.GIVEN:
            return super().among(candidates)
        return _Determinant(gram._replace(cloud=gram.cloud.take(candidates), diagonal=gram.diagonal[candidates]))

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> Oracles:
        return determinant_oracles(self._gram, hardware)


def _median_distance(cloud: Points) -> float:
    marks = points.values_at(cloud, points.evenly(len(cloud)))
    apart = scipy.spatial.distance.pdist(marks)
    if not apart.any():
        (apart,) = points.distances_from(marks[:1], Metric.EUCLIDEAN, cloud)
    return float(np.median(apart[apart > 0])) if apart.any() else 1.0


class LogDet(Objective):
    """Rewards picks that are unlike each other: ``f(S) = ln det(I + K[S, S] / noise)``.

    This is twice the information that the picks give about a Gaussian process.

    Parameters
    ----------
    X : array or DataFrame
        Rows; or, for ``"precomputed"``, the positive semidefinite matrix K.
    kernel : {"rbf", "linear", "cosine", "precomputed"}
        ``"rbf"`` is ``exp(-d² / (2 * bandwidth²))`` of the Euclidean distance d.
    bandwidth : float, optional
        By default, the median distance between different rows, among 256 that are evenly spaced.
    noise : float

    Attributes
    ----------
    bandwidth : float or None

    Examples
    --------
    >>> import coresift as cs
    >>> cs.maximize(cs.LogDet([[0.0], [0.1], [5.0]]), 2).indices
    array([0, 2])
    """

    def __init__(self, X: Any, kernel: str = "rbf", *, bandwidth: float | None = None, noise: float = 1.0) -> None:
        kernel, noise = arrays.choice(kernel, "kernel", KERNELS), arrays.number(noise, "noise", positive=True)
        if kernel != "rbf" and bandwidth is not None:
            raise ValueError(f"bandwidth is for the kernel 'rbf', not {kernel!r}")
        self.bandwidth = None if bandwidth is None else arrays.number(bandwidth, "bandwidth", positive=True)
        table = arrays.as_table(X, "X", on_card=kernel != "precomputed")
        current().require(ROW_BYTES * table.shape[0], f"an objective on {table.shape[0]:,} rows")
        cloud = points.encode(table, Metric.COSINE if kernel == "cosine" else Metric.EUCLIDEAN, "X")
        gram = Gram(Metric.DOT, cloud, 0.0, np.ones(len(cloud)), noise)
        if kernel == "rbf":
            self.bandwidth = self.bandwidth or _median_distance(cloud)
            gram = gram._replace(metric=Metric.SQEUCLIDEAN, decay=0.5 / max(self.bandwidth**2, 1e-300))
        elif kernel == "linear":
            gram = gram._replace(
                diagonal=points.distances_from(np.zeros((1, cloud.width)), Metric.SQEUCLIDEAN, cloud)[0]
            )
        elif kernel == "precomputed":
            if not arrays.is_symmetric(cloud.rows, arrays.ASYMMETRY):
                raise ValueError(f"X, of shape {cloud.rows.shape}, must be square and symmetric to be a kernel matrix")
            gram = gram._replace(metric=Metric.GIVEN, diagonal=cloud.rows.diagonal().astype(np.float64))
        if noise < LEAST_NOISE * (largest := gram.diagonal.max()):
            raise ValueError(f"noise must be at least {LEAST_NOISE * largest:g} beside a kernel of up to {largest:g}")
        super().__init__(_Determinant(gram), index=row_index(X), kept=[Fingerprint(cloud, "X")])
