"""Distances between rows: the metrics, and the contract that `cpu` and `cuda` both keep.

A distance is computed in one of two ways. *Exactly*: in float64, from the differences of the rows as they were given.
Or by the *screen*: a float32 tile on a centred and scaled copy, made to err on the low side. Other families put their
epilogues on that tile, and decide by exact distances.
"""

import enum
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from coresift.kernels.gpu import Gpu
from coresift.kernels.hardware import Crew, Hardware, twin

Array = Any
"""An array on the device of a twin."""
Indices = NDArray[np.int64]
Reals = NDArray[np.float64]

EARTH_RADIUS = 6371.0088  # the mean, in kilometres
SAME_DIRECTION = 1e-28  # a smaller squared distance between unit vectors is the rounding of their lengths
ROUNDING = 2.0**-24


class Metric(enum.IntEnum):
    """The first four are functions of the squared Euclidean distance."""

    EUCLIDEAN = 0
    SQEUCLIDEAN = 1
    COSINE = 2
    """Between rows that `Cloud.scale` makes unit vectors."""
    HAVERSINE = 3
    """Between unit vectors in space."""
    MANHATTAN = 4
    MISMATCH = 5
    """The share of columns whose numbers differ."""
    HAMMING = 6
    """As `MISMATCH`, on packed bits."""
    JACCARD = 7
    """On packed bits."""
    DOT = 8
    """The inner product. It has no screen."""
    GIVEN = 9
    """From row i to row j is ``rows[i, j]`` of the first cloud. It has no screen."""


@dataclass(frozen=True, eq=False)
class Cloud:
    """Contiguous rows of float32, float64 or packed bits (uint32). Row i stands for ``rows[i] * scale[i]``."""

    rows: Array
    scale: Array

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return Cloud, (self.rows if self.card is None else self.rows.get(), self.scale)

    @property
    def width(self) -> int:
        return int(self.rows.shape[1])

    @property
    def dtype(self) -> Any:
        return self.rows.dtype

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes + self.scale.nbytes)

    @property
    def card(self) -> int | None:
        """The GPU that holds the rows."""
        return None if isinstance(self.rows, np.ndarray) else int(self.rows.device.id)

    def take(self, rows: slice | Indices) -> "Cloud":
        return Cloud(self.rows[rows] if self.card is None else Gpu(self.card).take(self.rows, rows), self.scale[rows])

    def on(self, hardware: Hardware) -> "Cloud":
        return Cloud(hardware.upload(self.rows), hardware.upload(self.scale))

    def bytes_to_reach(self, hardware: Hardware) -> int:
        """Return the memory that `on` takes."""
        return 0 if (self.card is None) == (hardware.kind == "cpu") else self.nbytes


class Space(NamedTuple):
    """A metric, and a ball that holds all rows."""

    metric: Metric
    columns: int
    """As the user counts them."""
    centre: Reals
    radius: float
    """Euclidean for the first four metrics, and Manhattan for that one. For `GIVEN`, the largest entry."""

    @property
    def diameter(self) -> float:
        """A bound on every distance."""
        across = 2 * self.radius
        return {
            Metric.EUCLIDEAN: across,
            Metric.SQEUCLIDEAN: across**2,
            Metric.COSINE: min(across**2 / 2, 2.0),
            Metric.HAVERSINE: 2 * EARTH_RADIUS * math.asin(min(self.radius, 1.0)),
            Metric.MANHATTAN: across,
            Metric.GIVEN: self.radius,
        }.get(self.metric, 1.0)

    @property
    def unit(self) -> float:
        """The power of two by which the screen scales centred rows, so that no unit overflows float32."""
        if self.metric in (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN, Metric.MANHATTAN):
            return 2.0 ** -max(math.frexp(self.radius)[1], -500)
        return 1.0

    @property
    def gauge(self) -> float:
        """What the screen gives for a distance of 1. Its tile sums half the squared distance."""
        return {
            Metric.EUCLIDEAN: self.unit * math.sqrt(0.5),
            Metric.SQEUCLIDEAN: self.unit**2 / 2,
            Metric.HAVERSINE: 0.5 / EARTH_RADIUS,
            Metric.MISMATCH: float(self.columns),
            Metric.HAMMING: float(self.columns),
        }.get(self.metric, self.unit)

    def lean(self, low: bool) -> float:
        """Return the multiple of two rows' norms from which the tile starts its sum.

        With `low`, it is lowered by the worst rounding error of the packing and of the sum, so that the screen never
        overstates a distance by more than the few roundings of its last step.
        """
        error = 2 * (len(self.centre) + 8) * ROUNDING * low
        if self.metric <= Metric.HAVERSINE:
            return 1 - error
        return -error if self.metric == Metric.MANHATTAN else 0.0


class Panels(NamedTuple):
    """The screen's copy of some rows, in panels of a twin's own layout, padded with rows of zeros."""

    values: Array
    norms: Array
    """Half the squared length; or the Manhattan length; or the number of bits."""


class Twin(Protocol):
    """The functions of `cpu` and of `cuda`. Clouds and results are on the device, and indices on the host."""

    def pairs(
        self, hardware: Hardware, metric: Metric, columns: int, a: Cloud, b: Cloud, among: Indices, crew: Crew
    ) -> Array:
        """Return the exact distances from each row of `a` to the rows `among` of `b`, as ``(len(a), len(among))``."""
        ...

    def pack(self, hardware: Hardware, space: Space, cloud: Cloud, crew: Crew) -> Panels:
        """Return all rows, for the long side of the tile."""
        ...


def distances(
    hardware: Hardware, metric: Metric, columns: int, a: Cloud, b: Cloud, among: Indices, crew: Crew
) -> Reals:
    """Return `Twin.pairs` on the host."""
    found = twin_of(hardware).pairs(hardware, metric, columns, a.on(hardware), b.on(hardware), among, crew)
    return hardware.download(found)


def twin_of(hardware: Hardware) -> Twin:
    return cast(Twin, twin(__name__, hardware))
