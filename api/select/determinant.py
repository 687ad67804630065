"""`LogDet`: the log-determinant of the picks' kernel matrix. `kernels.gain.host.determinant` computes its gains."""

from typing import Any

import numpy as np
import scipy

from coresift.data import arrays, points
from coresift.data.row_index import row_index
from coresift.dispatch.settings import current
from coresift.kernels.distance import Metric, Points
from coresift.kernels.gain.host import OracleFactory
from coresift.kernels.gain.host.determinant import FACTOR_BYTES, Gram, determinant_oracles
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.types import I64Array
from coresift.select.fingerprint import Fingerprint
from coresift.select.objective import Objective
from coresift.select.prepared import PreparedObjective

KERNELS = ("rbf", "linear", "cosine", "precomputed")
MIN_NOISE = 1e-10  # times the largest diagonal entry: with less, rounding swamps the residuals
TYPICAL_PICKS = 50  # a gain takes time in proportion to the picks so far; the estimate of the time assumes this many
ROW_BYTES = 32  # for each row while it is checked: its length, its scale and its diagonal entry


class _Determinant(PreparedObjective):
    def __init__(self, gram: Gram) -> None:
        self._gram = gram
        self.n = len(gram.points)
        self.nbytes = gram.points.nbytes
        self.device_id = gram.points.device_id
        columns = 0 if gram.metric == Metric.GIVEN else gram.points.width
        self.seconds = self.n * TYPICAL_PICKS * (1e-8 + 1e-10 * columns)

    def state_bytes(self, picks: int) -> int:
        return super().state_bytes(picks) + FACTOR_BYTES * picks**2

    def subset_bytes(self, count: int) -> int:
        return 0 if self._gram.metric == Metric.GIVEN else self.nbytes * min(count, self.n) // self.n

    def subset(self, candidates: I64Array) -> PreparedObjective:
        gram = self._gram
        if gram.metric == Metric.GIVEN:
            return super().subset(candidates)
        return _Determinant(gram._replace(points=gram.points.take(candidates), diagonal=gram.diagonal[candidates]))

    def resident(self, hardware: Hardware) -> PreparedObjective:
        """A subset of rows uploads only those."""
        return super().resident(hardware) if self._gram.metric == Metric.GIVEN else self

    def oracles(self, hardware: Hardware, thread_pool: ThreadPool) -> OracleFactory:
        return determinant_oracles(self._gram, hardware)


def _median_distance(rows: Points) -> float:
    """Return the median positive distance among evenly spaced rows; if those are all equal, from them to the rest."""
    landmarks = points.values_at(rows, points.evenly_spaced(len(rows)))
    distances = scipy.spatial.distance.pdist(landmarks)
    if not distances.any():
        (distances,) = points.distances_from(landmarks[:1], Metric.EUCLIDEAN, rows)
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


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
        kernel = arrays.choice(kernel, "kernel", KERNELS)
        noise = arrays.number(noise, "noise", positive=True)
        if kernel != "rbf" and bandwidth is not None:
            raise ValueError(f"bandwidth is for the kernel 'rbf', not {kernel!r}")
        self.bandwidth = None if bandwidth is None else arrays.number(bandwidth, "bandwidth", positive=True)
        table = arrays.as_table(X, "X", on_gpu=kernel != "precomputed")
        current().require(ROW_BYTES * table.shape[0], f"an objective on {table.shape[0]:,} rows")
        encoded = points.encode(table, Metric.COSINE if kernel == "cosine" else Metric.EUCLIDEAN, "X")

        gram = Gram(Metric.DOT, encoded, 0.0, np.ones(len(encoded)), noise)
        if kernel == "rbf":
            self.bandwidth = self.bandwidth or _median_distance(encoded)
            gram = gram._replace(metric=Metric.SQEUCLIDEAN, decay=0.5 / max(self.bandwidth**2, 1e-300))
        elif kernel == "linear":
            (squared_lengths,) = points.distances_from(np.zeros((1, encoded.width)), Metric.SQEUCLIDEAN, encoded)
            gram = gram._replace(diagonal=squared_lengths)
        elif kernel == "precomputed":
            if not arrays.is_symmetric(encoded.rows, arrays.MAX_ASYMMETRY):
                raise ValueError(
                    f"X, of shape {encoded.rows.shape}, must be square and symmetric to be a kernel matrix"
                )
            gram = gram._replace(metric=Metric.GIVEN, diagonal=encoded.rows.diagonal().astype(np.float64))
        largest = gram.diagonal.max()
        if noise < MIN_NOISE * largest:
            raise ValueError(f"noise must be at least {MIN_NOISE * largest:g} beside a kernel of up to {largest:g}")
        super().__init__(_Determinant(gram), index=row_index(X), fingerprints=[Fingerprint(encoded, "X")])
