"""Rows under a metric: checked, put in the form that kernels take, and enclosed in a ball."""

import contextlib
import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coresift import arrays
from coresift.dispatch import load
from coresift.dispatch.devices import Device
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import SerialExecutor
from coresift.ids import to_host
from coresift.kernels import distance
from coresift.kernels.distance import Cloud, Indices, Metric, Reals, Space
from coresift.kernels.gpu import downloaded
from coresift.kernels.hardware import Cpu
from coresift.kernels.memory import require

METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "haversine", "hamming", "jaccard", "precomputed")
ON_CARD = METRICS[:4]  # their rows need no encoding on the host
LANDMARKS = 256  # evenly spaced rows, whose median is the centre


def distances_from(rows: Reals, metric: Metric, cloud: Cloud) -> Reals:
    """Return the distances from a few rows to a cloud, on the device that holds it."""
    device, among = Device(cloud.card), range(len(cloud))
    with contextlib.closing(SerialExecutor(device, lambda _: None, current().thread_count)) as crew:
        return distance.distances(device.open(), metric, 0, Cloud.unscaled(rows), cloud, among, crew)


def _on_sphere(degrees: Any, name: str, first_row: int) -> Reals:
    for column, (what, most) in enumerate([("latitude", 90), ("longitude", 360)]):
        if (beyond := np.flatnonzero(np.abs(degrees[:, column]) > most)).size:
            found = f"{name} has the {what} {degrees[beyond[0], column]:g} in row {first_row + beyond[0]}"
            raise ValueError(f"{found}, beyond ±{most}; the columns are latitude then longitude, and may be swapped")
    latitude, longitude = np.radians(degrees.T, dtype=np.float64)
    return np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )


def packed_bits(table: Any, word: type[np.unsignedinteger]) -> Any:
    """Return a bit for each cell that is not 0, in words."""
    packed = np.packbits(table.astype(np.bool_, copy=False), axis=1, bitorder="little")
    return np.ascontiguousarray(np.pad(packed, [(0, 0), (0, -packed.shape[1] % np.dtype(word).itemsize)])).view(word)


def _sparse_bits(rows: Any, name: str, first_row: int) -> Any:
    arrays.check_values(rows, name, signed=True, first_row=first_row)
    shape, (row, column) = (rows.shape[0], -(-rows.shape[1] // 32)), rows.nonzero()
    require(4 * shape[0] * shape[1], current().free_memory(), f"packing {name} into bits")
    words = np.zeros(shape, np.uint32)
    np.bitwise_or.at(words, (row, column // 32), np.uint32(1) << (column % 32).astype(np.uint32))
    return words


def encode(table: Any, metric: Metric, name: str, first_row: int = 0) -> Cloud:
    """`table` comes from `arrays.as_table`, or is a chunk of a Dask array that did."""
    ones = np.broadcast_to(1.0, table.shape[0])
    if arrays.is_sparse(table):
        if metric == Metric.JACCARD:
            return Cloud(_sparse_bits(arrays.as_sparse(table, name), name, first_row), ones)
        table = table.toarray()
    if metric in (Metric.HAVERSINE, Metric.HAMMING, Metric.JACCARD):
        table = to_host(table)
        arrays.check_values(table, name, signed=True, first_row=first_row)
        is_sphere = metric == Metric.HAVERSINE
        return Cloud(_on_sphere(table, name, first_row) if is_sphere else packed_bits(table, np.uint32), ones)
    cloud = Cloud(arrays.as_floats(table), ones)
    (lengths,) = distances_from(np.zeros((1, cloud.width)), Metric.EUCLIDEAN, cloud)
    for row in np.flatnonzero(~(lengths <= arrays.LARGEST)).tolist():
        arrays.check_values(_rows_of(cloud.take(slice(row, row + 1))), name, signed=True, first_row=first_row + row)
    if metric != Metric.COSINE:
        return cloud
    if not lengths.all():
        raise ValueError(f"{name} has only zeros in row {first_row + lengths.argmin()}, which has no cosine distance")
    return Cloud(cloud.rows, 1 / lengths)


@dataclass(frozen=True, eq=False)
class Chunked:
    """The rows of a Dask array, which are encoded when they are loaded. Its methods return Dask values."""

    array: Any
    metric: Metric
    name: str
    first_row: int = 0

    def __len__(self) -> int:
        return int(self.array.shape[0])

    @property
    def nbytes(self) -> int:
        return int(self.array.nbytes)

    @property
    def dtype(self) -> Any:
        return self.array.dtype

    def take(self, rows: slice | Indices) -> "Chunked":
        return replace(self, array=self.array[rows], first_row=rows.start if isinstance(rows, slice) else 0)

    def cuts(self) -> list[slice]:
        bounds = itertools.pairwise(np.cumsum([0, *self.array.chunks[0]]).tolist())
        return [slice(first, last) for first, last in bounds if last > first]

    def delayed(self) -> Any:
        """Return the `Cloud`."""
        import dask

        return dask.delayed(encode)(self.array, self.metric, self.name, self.first_row)

    def _chunks(self) -> list[Any]:
        import dask

        blocks = [
            block for block, size in zip(self.array.to_delayed()[:, 0], self.array.chunks[0], strict=True) if size
        ]
        return [
            dask.delayed(encode)(b, self.metric, self.name, c.start) for b, c in zip(blocks, self.cuts(), strict=True)
        ]

    def landmarks(self) -> Any:
        import dask

        rows = evenly(len(self))
        own = [rows[(rows >= cut.start) & (rows < cut.stop)] - cut.start for cut in self.cuts()]
        return dask.delayed(np.vstack)(list(map(dask.delayed(values_at), self._chunks(), own)))

    def radius(self, centre: Reals) -> Any:
        import dask

        return dask.delayed(max)([dask.delayed(_radius)(chunk, self.metric, centre) for chunk in self._chunks()])


Points = Cloud | Chunked


def as_points(metric_name: str, **tables: Any) -> tuple[Metric, int, list[Points]]:
    """Check tables that share a metric other than precomputed, and return it, their columns, and their rows."""
    metric = Metric[metric_name.upper()]
    on_card = metric_name in ON_CARD
    names = [arrays.column_names(table) for table in tables.values()]
    arrays.refuse_reordered(names[0], names[-1], " and ".join(tables))
    tables = {
        name: arrays.as_table(table, name, lazy=True, on_card=on_card, sparse=metric == Metric.JACCARD)
        for name, table in tables.items()
    }
    columns = {name: int(table.shape[1]) for name, table in tables.items()}
    if len(set(columns.values())) > 1:
        raise ValueError(
            f"the columns must be the same, but {' and '.join(f'{k} has {v}' for k, v in columns.items())}"
        )
    width = max(columns.values())
    if metric == Metric.HAVERSINE and width != 2:
        raise ValueError(f"haversine takes two columns, latitude and longitude in degrees, but X has {width}")
    if metric == Metric.HAMMING and not all(map(_is_binary, tables.values())):
        metric = Metric.MISMATCH
    return (
        metric,
        width,
        [
            Chunked(table.rechunk({1: -1}), metric, name) if arrays.is_dask(table) else encode(table, metric, name)
            for name, table in tables.items()
        ],
    )


def _is_binary(table: Any) -> bool:
    return table.dtype == np.bool_ or (not arrays.is_dask(table) and bool(((table == 0) | (table == 1)).all()))


def _rows_of(cloud: Cloud) -> Reals:
    rows, scale = downloaded(cloud.rows), downloaded(cloud.scale)
    return np.asarray(rows * scale[:, None], np.float64)


def on_host(cloud: Cloud) -> Cloud:
    return cloud.on(Cpu())


def evenly(count: int, most: int = LANDMARKS) -> Indices:
    return np.unique(np.linspace(0, count - 1, most).astype(np.int64))


def landmarks(cloud: Cloud) -> Reals:
    return values_at(cloud, evenly(len(cloud)))


def values_at(cloud: Cloud, rows: Indices) -> Reals:
    """Return what some rows stand for, in float64 on the host."""
    return _rows_of(cloud.take(rows))


def _radius(cloud: Cloud, metric: Metric, centre: Reals) -> float:
    if metric > Metric.MANHATTAN:
        return 0.0
    if metric == Metric.COSINE:  # the one metric that heeds the scale
        return float(np.sqrt(2 * distances_from(centre[None], metric, cloud).max()))
    return float(distances_from(centre[None], metric if metric == Metric.MANHATTAN else Metric.EUCLIDEAN, cloud).max())


def enclose(metric: Metric, columns: int, tables: list[Points], settings: Settings) -> Space:
    """Return the space of some rows. A Dask array is checked here, and read twice."""
    first = tables[0]
    marks = landmarks(first) if isinstance(first, Cloud) else load(settings, first.landmarks())
    centre = np.median(marks, axis=0) * (metric <= Metric.MANHATTAN)
    radii = [_radius(t, metric, centre) if isinstance(t, Cloud) else load(settings, t.radius(centre)) for t in tables]
    has_unit = metric in (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN, Metric.MANHATTAN)
    if has_unit and max(radii) < 1 / arrays.LARGEST and np.ptp(marks, axis=0).any():
        raise ValueError(f"X's rows lie within {1 / arrays.LARGEST:g} of each other; scale them up")
    return Space(metric, columns, centre, max(radii))
