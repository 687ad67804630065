"""A problem of clustering under bounds, and the types of its answer: centres, an assignment, and both together."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.cluster.bounds import Bounds
from coresift.cluster.sample import sample_size
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.types import F64Array, I64Array

# The host's memory that a search takes:
ROW_BYTES = 240  # for each row
ARC_BYTES = 100  # for each further centre that a row may go to, beside its best
PAIR_BYTES = 16  # for each pair of centres
CENTRE_BYTES = 64  # for each column of each centre


def search_bytes(n: int, k: int, columns: int, data_bytes: int, arcs: int = 0) -> int:
    """Return the host's memory for a search on `n` rows of `data_bytes` in all, with `arcs` beside the rows' best."""
    sample_bytes = data_bytes // 4 if sample_size(n, k) else 0
    return ROW_BYTES * n + sample_bytes + k * (PAIR_BYTES * k + CENTRE_BYTES * columns) + ARC_BYTES * arcs


class Assignment(NamedTuple):
    """Rows in clusters. Entry i puts a share of ``rows[i]`` in ``clusters[i]``; a row that is split has several."""

    rows: I64Array
    clusters: I64Array
    shares: F64Array
    costs: F64Array
    """The cost at that centre, for each unit of the row's weight."""

    def labels(self, n: int) -> I64Array:
        """Return the cluster that has the largest share of each row."""
        labels = np.empty(n, np.int64)
        labels[self.rows] = self.clusters
        split = np.flatnonzero(self.shares < 1)
        ascending = split[np.argsort(self.shares[split], kind="stable")]  # so that the largest share is written last
        labels[self.rows[ascending]] = self.clusters[ascending]
        return labels


class Start(NamedTuple):
    """The user's first centres: `points` or, for a matrix of distances, the `indices` of its columns."""

    points: Points | None
    indices: I64Array | None
    is_fixed: NDArray[np.bool_]
    """For each of all clusters."""

    @property
    def n_given(self) -> int:
        return len(np.asarray(self.indices) if self.points is None else self.points)


class Instance(NamedTuple):
    """Weighted rows on the host, with the objective and the bounds under which to cluster them."""

    space: MetricSpace
    points: Points
    objective: str
    weights: F64Array
    bounds: Bounds
    counts: F64Array | None = None
    """In a sample or a core-set: how many rows each stands for. Such a row may be split among clusters."""
    memory_limit: int | None = None
    """For one search, on the host."""
    start: Start | None = None
    has_sites: bool = False
    """Whether `points` is a matrix of distances whose columns are *sites* for centres, and not the rows again."""

    @property
    def is_fixed(self) -> NDArray[np.bool_]:
        return np.zeros(self.k, np.bool_) if self.start is None else self.start.is_fixed

    def centres_at(self, medoids: I64Array) -> "Centres":
        """Return the centres at some rows or sites. A fixed centre that is neither has the medoid −1."""
        if medoids.min() >= 0:
            return Centres(self.points, medoids, medoids)
        assert self.start is not None
        given, own = self.start.points, self.points.take(medoids[medoids >= 0])
        assert given is not None
        both = Points(np.concatenate([given.rows, own.rows]), np.concatenate([given.scale, own.scale]))
        indices = np.where(medoids < 0, np.arange(self.k), len(given) - 1 + (medoids >= 0).cumsum())
        return Centres(both, indices, medoids)

    @property
    def nbytes(self) -> int:
        return self.points.nbytes

    @property
    def squared(self) -> bool:
        """Whether a cost is the square of the space's distance. k-means's other metrics are squares already."""
        return self.objective == "kmeans" and self.space.metric == Metric.HAVERSINE

    @property
    def k(self) -> int:
        return len(self.bounds.max_sizes)

    @property
    def needs_packing(self) -> bool:
        """Whether the rows have demands and must stay whole, which the transportation problem does not ensure."""
        return self.bounds.demands is not None and self.counts is None

    def search_bytes(self, arcs: int = 0) -> int:
        return search_bytes(len(self.points), self.k, len(self.space.centre), self.nbytes, arcs)

    def cost_of(self, assignment: Assignment) -> float:
        """Return the value of the objective."""
        if self.objective == "kcenter":
            return float(assignment.costs.max())
        return float((assignment.costs * assignment.shares * self.weights[assignment.rows]).sum())


class Centres(NamedTuple):
    """The rows `indices` of some points on the host. For medoids, those are mostly the instance's own points."""

    points: Points
    indices: I64Array
    medoids: I64Array | None = None
    """As `Instance.centres_at` takes them."""

    @classmethod
    def from_means(cls, means: F64Array) -> "Centres":
        return cls(Points.unscaled(means), np.arange(len(means)))

    def compact(self) -> "Centres":
        """Return a copy without the other rows of `points`."""
        return Centres(self.points.take(self.indices), np.arange(len(self.indices)))


class Solution(NamedTuple):
    """The result of a search. It has `means` under k-means, and `medoids` under the other objectives."""

    cost: float
    means: F64Array | None
    """In the space of the instance's points: for cosine and haversine, unit vectors."""
    medoids: I64Array | None
    assignment: Assignment
    prices: F64Array
    """The centres' prices, and last the sink's: a warm start for assigning other rows to these centres."""
    steps: int

    def centres(self, instance: Instance) -> Centres:
        if self.means is not None:
            return Centres.from_means(self.means)
        return instance.centres_at(np.asarray(self.medoids))
