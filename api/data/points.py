"""Rows under a metric: checked, put in the form that kernels take, and enclosed in a ball."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coresift.data import arrays
from coresift.data.ids import to_host
from coresift.dispatch import load
from coresift.dispatch.devices import Device
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import distance
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.gpu import downloaded
from coresift.kernels.hardware import Cpu
from coresift.kernels.memory import require
from coresift.kernels.types import F64Array, I64Array

METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "haversine", "hamming", "jaccard", "precomputed")
ON_CARD = METRICS[:4]  # their rows need no encoding on the host
LANDMARKS = 256  # evenly spaced rows, whose median is the centre
MEDIAN_COLUMNS = 128
ROWS_AT_ONCE = 2**20  # in a pass that checks or measures them
RUN_ROW_BYTES = 32  # that such a pass takes: a row's number, its scale and its distance


def distances_from(rows: F64Array, metric: Metric, cloud: Points) -> F64Array:
    """Return the distances from a few rows to a cloud, on the device that holds it."""
    device, among = Device(cloud.device_id), range(len(cloud))
    with contextlib.closing(SerialExecutor(device, lambda _: None, current().thread_count)) as thread_pool:
        return distance.distances(device.open(), metric, 0, Points.unscaled(rows), cloud, among, thread_pool)


def _distances_in_runs(row: F64Array, metric: Metric, cloud: Points) -> Iterator[tuple[int, F64Array]]:
    """Yield the first of a run of the cloud's rows, and the run's distances from `row`."""
    height = min(ROWS_AT_ONCE, max((current().memory_limit or arrays.MAX_ROWS) // (8 * RUN_ROW_BYTES), 1))
    for first in range(0, len(cloud), height):
        yield first, distances_from(row[None], metric, cloud.take(slice(first, first + height)))[0]


def _in_slabs(table: Any, convert: Callable[[Any, int], Any], purpose: str) -> Any:
    """Return ``convert(rows, first_row)`` of all rows, with no temporary array of their size."""
    sample = convert(table[:1], 0)
    current().require(table.shape[0] * sample.nbytes, purpose)
    out = np.empty((table.shape[0], sample.shape[1]), sample.dtype)
    for rows in arrays.slabs(table):
        out[rows] = convert(table[rows], rows.start)
    return out


def latitude_first(table: Any) -> Any:
    """Swap the two columns of a frame whose names say that longitude comes first."""
    if (names := arrays.column_names(table)) is None or len(names) != 2:
        return table
    from coresift.io.tables.features import coordinate_columns

    latitudes, longitudes = coordinate_columns(names)
    if (latitudes, longitudes) not in [([1], [0]), ([1], []), ([], [0])]:
        return table
    return table.iloc[:, ::-1] if hasattr(table, "iloc") else table.select(names[::-1])


def refuse_unnamed_beside_swapped(swapped: str, unnamed: str) -> None:
    raise ValueError(
        f"{swapped} has longitude first, and {unnamed} has no column names to say whether it has too; "
        "give both names, or put latitude first in both"
    )


def all_latitude_first(**tables: Any) -> dict[str, Any]:
    """`latitude_first` for tables that are compared with each other."""
    ordered = {name: latitude_first(table) for name, table in tables.items()}
    swapped = [name for name, table in tables.items() if ordered[name] is not table]
    unnamed = [name for name, table in tables.items() if arrays.column_names(table) in (None, ["0", "1"])]
    if swapped and unnamed:
        refuse_unnamed_beside_swapped(swapped[0], unnamed[0])
    return ordered


def _on_sphere(degrees: Any, name: str, first_row: int) -> F64Array:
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


def encode(table: Any, metric: Metric, name: str, first_row: int = 0) -> Points:
    """`table` comes from `arrays.as_table`, or is a chunk of a Dask array that did."""
    ones = np.broadcast_to(1.0, table.shape[0])
    if arrays.is_sparse(table):
        if metric == Metric.JACCARD:
            return Points(_sparse_bits(arrays.as_sparse(table, name), name, first_row), ones, converted=True)
        table = table.toarray()
    if metric in (Metric.HAVERSINE, Metric.HAMMING, Metric.JACCARD):

        def convert(rows: Any, first: int) -> Any:
            arrays.check_values(rows, name, signed=True, first_row=first_row + first)
            return (
                _on_sphere(rows, name, first_row + first)
                if metric == Metric.HAVERSINE
                else packed_bits(rows, np.uint32)
            )

        purpose = f"preparing {name} for {metric.name.lower()}"
        return Points(_in_slabs(to_host(table), convert, purpose), ones, converted=True)

    rows = arrays.as_floats(table, name)
    cloud = Points(rows, ones, converted=isinstance(rows, np.ndarray) and not np.may_share_memory(rows, table))
    if metric == Metric.COSINE:
        current().require(cloud.rows.nbytes * cloud.converted + ones.nbytes, f"the lengths of the rows of {name}")
    scale = np.empty(len(cloud)) if metric == Metric.COSINE else ones
    for first, lengths in _distances_in_runs(np.zeros(cloud.width), Metric.EUCLIDEAN, cloud):
        for row in (first + np.flatnonzero(~(lengths <= arrays.LARGEST))).tolist():
            arrays.check_values(_rows_of(cloud.take(slice(row, row + 1))), name, signed=True, first_row=first_row + row)
        if metric == Metric.COSINE:
            if not lengths.all():
                row = first_row + first + int(lengths.argmin())
                raise ValueError(f"{name} has only zeros in row {row}, which has no cosine distance")
            scale[first : first + len(lengths)] = 1 / lengths
    return replace(cloud, scale=scale)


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

    def take(self, rows: slice | I64Array) -> "Chunked":
        return replace(self, array=self.array[rows], first_row=rows.start if isinstance(rows, slice) else 0)

    def cuts(self) -> list[slice]:
        bounds = itertools.pairwise(np.cumsum([0, *self.array.chunks[0]]).tolist())
        return [slice(first, last) for first, last in bounds if last > first]

    def delayed(self) -> Any:
        """Return the `Points`."""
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

    def radius(self, centre: F64Array) -> Any:
        import dask

        return dask.delayed(max)([dask.delayed(_radius)(chunk, self.metric, centre) for chunk in self._chunks()])


RowData = Points | Chunked


def as_points(metric_name: str, **tables: Any) -> tuple[Metric, int, list[RowData]]:
    """Check tables that share a metric other than precomputed, and return it, their columns, and their rows."""
    metric = Metric[metric_name.upper()]
    on_card = metric_name in ON_CARD
    if metric == Metric.HAVERSINE:
        tables = all_latitude_first(**tables)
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
    if table.dtype == np.bool_ or arrays.is_dask(table):
        return bool(table.dtype == np.bool_)
    return all(((table[rows] == 0) | (table[rows] == 1)).all() for rows in arrays.slabs(table))


def _rows_of(cloud: Points) -> F64Array:
    rows, scale = downloaded(cloud.rows), downloaded(cloud.scale)
    return np.asarray(rows * scale[:, None], np.float64)


def on_host(cloud: Points) -> Points:
    return cloud.on(Cpu())


def evenly(count: int, most: int = LANDMARKS) -> I64Array:
    return np.unique(np.linspace(0, count - 1, most).astype(np.int64))


def landmarks(cloud: Points) -> Points:
    rows = evenly(len(cloud))
    current().require(len(rows) * cloud.width * cloud.dtype.itemsize, f"the centre of rows of {cloud.width:,} columns")
    return on_host(cloud.take(rows))


def _median_row(cloud: Points) -> F64Array:
    """A few columns at a time, since the median takes two copies in float64."""
    blocks = (cloud.rows[:, first : first + MEDIAN_COLUMNS] for first in range(0, cloud.width, MEDIAN_COLUMNS))
    return np.concatenate([np.median(block * cloud.scale[:, None], axis=0) for block in blocks])


def values_at(cloud: Points, rows: I64Array) -> F64Array:
    """Return what some rows stand for, in float64 on the host."""
    return _rows_of(cloud.take(rows))


def _radius(cloud: Points, metric: Metric, centre: F64Array) -> float:
    if metric > Metric.MANHATTAN:
        return 0.0
    own = metric if metric in (Metric.COSINE, Metric.MANHATTAN) else Metric.EUCLIDEAN  # only cosine heeds the scale
    farthest = max(float(distances.max()) for _, distances in _distances_in_runs(centre, own, cloud))
    return float(np.sqrt(2 * farthest)) if metric == Metric.COSINE else farthest


def enclose(metric: Metric, columns: int, tables: list[RowData], settings: Settings) -> MetricSpace:
    """Return the space of some rows. A Dask array is checked here, and read twice."""
    first = tables[0]
    marks = landmarks(first) if isinstance(first, Points) else Points.unscaled(load(settings, first.landmarks()))
    centre = _median_row(marks) * (metric <= Metric.MANHATTAN)
    radii = [_radius(t, metric, centre) if isinstance(t, Points) else load(settings, t.radius(centre)) for t in tables]
    has_unit = metric in (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN, Metric.MANHATTAN)
    if has_unit and max(radii) < 1 / arrays.LARGEST and np.ptp(marks.rows, axis=0).any():
        raise ValueError(f"X's rows lie within {1 / arrays.LARGEST:g} of each other; scale them up")
    return MetricSpace(metric, columns, centre, max(radii))
