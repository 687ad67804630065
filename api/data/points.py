"""Turns a user's table into the `Points` that distance kernels take.

`as_points` checks the rows and encodes them for the metric: as floats, as unit vectors for haversine, or as bits for
Hamming and Jaccard. `enclose` then finds a ball around them, from which the kernels derive their error bounds.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from coresift.data import arrays
from coresift.data.chunks import Chunks, equal_slices, fetch
from coresift.data.errors import InputError
from coresift.data.ids import to_host
from coresift.data.roles import coordinate_columns
from coresift.data.sparse_points import encode_sparse, stay_sparse, zero_row_error
from coresift.dispatch import load
from coresift.dispatch.devices import Device
from coresift.dispatch.parts import Partitions, Recipe, listed
from coresift.dispatch.settings import Settings, current
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels import distance
from coresift.kernels.distance import Metric, MetricSpace, Points
from coresift.kernels.distance.sparse_rows import SparsePoints
from coresift.kernels.gpu import as_numpy
from coresift.kernels.hardware import Cpu
from coresift.kernels.memory import repeated, require
from coresift.kernels.types import F64Array, I64Array

METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "haversine", "hamming", "jaccard", "precomputed")
GPU_METRICS = METRICS[:4]  # their rows need no encoding on the host, so they may stay on a GPU
MEASURED = (Metric.EUCLIDEAN, Metric.SQEUCLIDEAN, Metric.MANHATTAN)  # their distances have the unit of the rows
LANDMARKS = 256  # evenly spaced rows, whose median is the centre
MEDIAN_COLUMNS = 128  # at a time, since a median takes a copy in float64
MAX_BATCH_ROWS = 2**20  # in a pass that checks or measures them
BATCH_ROW_BYTES = 32  # that such a pass takes: a row's index, its scale and its distance
BATCHES_IN_LIMIT = 8  # a batch takes at most an eighth of the memory limit


def distances_from(rows: F64Array, metric: Metric, points: Points) -> F64Array:
    """Return the distances from a few rows to all points, on the device that holds those."""
    device = Device(points.device_id)
    among = range(len(points))
    with contextlib.closing(SerialExecutor(device, lambda _: None, current().thread_count)) as thread_pool:
        return distance.distances(device.open(), metric, 0, Points.unscaled(rows), points, among, thread_pool)


def _distances_in_batches(row: F64Array, metric: Metric, points: Points) -> Iterator[tuple[int, F64Array]]:
    """Yield, for each batch of the points, the index of its first point and its distances from `row`."""
    limit = current().memory_limit or arrays.MAX_ROWS
    height = min(MAX_BATCH_ROWS, max(limit // (BATCHES_IN_LIMIT * BATCH_ROW_BYTES), 1))
    for first in range(0, len(points), height):
        yield first, distances_from(row[None], metric, points.take(slice(first, first + height)))[0]


def _convert_in_slabs(table: Any, convert: Callable[[Any, int], Any], purpose: str) -> Any:
    """Return ``convert(rows, first_row)`` of all rows, with no temporary array of their size."""
    sample = convert(table[:1], 0)
    current().require(table.shape[0] * sample.nbytes, purpose)
    out = np.empty((table.shape[0], sample.shape[1]), sample.dtype)
    for rows in arrays.slabs(table):
        out[rows] = convert(table[rows], rows.start)
    return out


def latitude_first(table: Any) -> Any:
    """Swap the two columns of a frame whose names say that longitude comes first. Otherwise return `table` itself."""
    names = arrays.column_names(table)
    if names is None or len(names) != 2:
        return table
    latitudes, longitudes = coordinate_columns(names)
    if (latitudes, longitudes) not in [([1], [0]), ([1], []), ([], [0])]:
        return table
    return table.iloc[:, ::-1] if hasattr(table, "iloc") else table.select(names[::-1])


def refuse_unnamed_beside_swapped(swapped: str, unnamed: str) -> NoReturn:
    """Refuse to compare a frame whose columns were swapped with a table whose order cannot be known."""
    raise ValueError(
        f"{swapped} has longitude first, and {unnamed} has no column names to say whether it has too; "
        "give both names, or put latitude first in both"
    )


def all_latitude_first(**tables: Any) -> dict[str, Any]:
    """Apply `latitude_first` to tables that are compared with each other, given by their arguments' names."""
    ordered = {name: latitude_first(table) for name, table in tables.items()}
    swapped = [name for name, table in tables.items() if ordered[name] is not table]
    unnamed = [name for name, table in tables.items() if arrays.column_names(table) in (None, ["0", "1"])]
    if swapped and unnamed:
        refuse_unnamed_beside_swapped(swapped[0], unnamed[0])
    return ordered


def _unit_vectors(degrees: Any, name: str, first_row: int) -> F64Array:
    """Check rows of latitude and longitude, and return them as points on the unit sphere."""
    for column, (what, limit) in enumerate([("latitude", 90), ("longitude", 360)]):
        beyond = np.flatnonzero(np.abs(degrees[:, column]) > limit)
        if beyond.size:
            row = first_row + int(beyond[0])
            raise InputError(
                f"{name} has the {what} {degrees[beyond[0], column]:g} in row {row}, beyond ±{limit}; "
                "the columns are latitude then longitude, and may be swapped",
                row=row,
            )
    latitude, longitude = np.radians(degrees.T, dtype=np.float64)
    return np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )


def pack_bits(table: Any, word: type[np.unsignedinteger]) -> Any:
    """Return each row as words with one bit for each cell, which is set if the cell is not 0."""
    packed = np.packbits(table.astype(np.bool_, copy=False), axis=1, bitorder="little")
    return np.ascontiguousarray(np.pad(packed, [(0, 0), (0, -packed.shape[1] % np.dtype(word).itemsize)])).view(word)


def _sparse_bits(rows: Any, name: str, first_row: int) -> Any:
    """Check a CSR array, and return what `pack_bits` would, without making it dense."""
    arrays.check_values(rows, name, signed=True, first_row=first_row)
    shape = rows.shape[0], -(-rows.shape[1] // 32)
    row, column = rows.nonzero()
    require(4 * shape[0] * shape[1], current().free_memory(), f"packing {name} into bits")
    words = np.zeros(shape, np.uint32)
    np.bitwise_or.at(words, (row, column // 32), np.uint32(1) << (column % 32).astype(np.uint32))
    return words


def encode(table: Any, metric: Metric, name: str, first_row: int = 0, check: bool = True) -> Points:
    """Check the values of a table, and return its rows as the kernels of `metric` take them.

    `table` comes from `arrays.as_table`, or is the chunk at `first_row` of a Dask array that did. Without
    `check`, floats under a metric of `MEASURED` are not read.
    """
    ones = repeated(1.0, table.shape[0])
    if arrays.is_sparse(table):
        if metric == Metric.JACCARD:
            return Points(_sparse_bits(arrays.as_sparse(table, name), name, first_row), ones, converted=True)
        table = table.toarray()
    if metric not in (Metric.HAVERSINE, Metric.HAMMING, Metric.JACCARD):
        rows = arrays.as_floats(table, name)
        is_copy = rows is not table and isinstance(rows, np.ndarray) and not np.may_share_memory(rows, table)
        points = Points(rows, ones, is_copy)
        return _checked_floats(points, metric, name, first_row) if check or metric not in MEASURED else points

    def convert(rows: Any, first: int) -> Any:
        arrays.check_values(rows, name, signed=True, first_row=first_row + first)
        if metric == Metric.HAVERSINE:
            return _unit_vectors(rows, name, first_row + first)
        return pack_bits(rows, np.uint32)

    purpose = f"preparing {name} for {metric.name.lower()}"
    return Points(_convert_in_slabs(to_host(table), convert, purpose), ones, converted=True)


def _checked_floats(points: Points, metric: Metric, name: str, first_row: int) -> Points:
    """Check rows of floats, on the device that holds them. For cosine, a row's scale becomes 1 over its length."""
    scale = points.scale
    if metric == Metric.COSINE:
        copied_bytes = points.rows.nbytes if points.converted else 0
        current().require(copied_bytes + scale.nbytes, f"the lengths of the rows of {name}")
        scale = np.empty(len(points))
    for first, lengths in _distances_in_batches(np.zeros(points.width), Metric.EUCLIDEAN, points):
        # Only a row of huge or NaN length can hold a bad value, so no other has to come to the host.
        for row in (first + np.flatnonzero(~(lengths <= arrays.MAX_MAGNITUDE))).tolist():
            values = _scaled_rows(points.take(slice(row, row + 1)))
            arrays.check_values(values, name, signed=True, first_row=first_row + row)
        if metric == Metric.COSINE:
            if not lengths.all():
                row = first_row + first + int(lengths.argmin())
                raise zero_row_error(name, row)
            scale[first : first + len(lengths)] = 1 / lengths
    return Points(points.rows, scale, points.converted)


def _encoded(chunk: Any, first_row: int, metric: Metric, name: str, offset: int) -> Points:
    return chunk if isinstance(chunk, Points) else encode(chunk, metric, name, offset + first_row)


class _KeptPoints(Points):
    def __sizeof__(self) -> int:
        """Dask goes by this when it places a task, and when it spills to disk."""
        return self.nbytes


def _keep(points: Points, *_: Any) -> Points:
    """A task, or a rank, whose result is its rows."""
    return _KeptPoints(points.rows, points.scale, points.converted)


@dataclass(frozen=True, eq=False)
class DaskPoints:
    """Points that are still in Dask. Each chunk is checked and encoded on the worker that loads it.

    Each use reads the user's chunks again, unless the points come from `kept` or `kept_by_ranks`.
    """

    chunks: Chunks
    metric: Metric
    name: str
    dtype: Any
    columns: int
    first_row: int = 0
    """Where the chunks start in the user's table, for error messages."""
    executor: Executor | None = None
    held: Partitions | None = None
    """The `Points` that the workers of `executor` keep."""

    @classmethod
    def of(cls, array: Any, metric: Metric, name: str) -> "DaskPoints":
        return cls(Chunks.of_array(array), metric, name, array.dtype, int(array.shape[1]))

    def __len__(self) -> int:
        return len(self.chunks)

    @property
    def nbytes(self) -> int:
        return len(self) * self.columns * int(self.dtype.itemsize)

    @property
    def encoded_bytes(self) -> int:
        """At least the memory of all rows as `Points`."""
        is_narrow = self.dtype == np.float32 or self.dtype.itemsize < 4
        width = 3 * 8 if self.metric == Metric.HAVERSINE else self.columns * (4 if is_narrow else 8)
        return len(self) * (width + 8)

    @property
    def shares(self) -> list[slice]:
        """After `kept_by_ranks`, the rows that each rank holds."""
        return equal_slices(len(self), len(self.held or ()))

    def take(self, rows: slice | I64Array) -> "DaskPoints":
        first_row = self.first_row + rows.start if isinstance(rows, slice) else 0
        return replace(self, chunks=self.chunks.take(rows), first_row=first_row)

    def cuts(self) -> list[slice]:
        """Return the rows of each chunk that is not empty."""
        return self.chunks.cuts()

    def recipe(self) -> Recipe:
        """Return the recipe for all rows as `Points`. It is always the same one, so that tasks can share its value."""
        return self._recipe

    @functools.cached_property
    def _recipe(self) -> Recipe:
        return Recipe(_encoded, self.chunks.whole(), 0, self.metric, self.name, self.first_row, size=len(self))

    def _encoded_chunks(self) -> Chunks:
        if self.held:
            return self.chunks
        return replace(self.chunks, parts=self.chunks.map(_encoded, self.metric, self.name, self.first_row))

    def kept(self, executor: Executor) -> "DaskPoints":
        """Return the same points, whose chunks the workers of a cluster load once and keep while `executor` is open."""
        held = executor.map(_keep, self._encoded_chunks().parts)
        return replace(self, chunks=replace(self.chunks, parts=list(held)), executor=executor, held=held)

    def kept_by_ranks(self, executor: Executor, n_ranks: int) -> "DaskPoints":
        """As `kept`, for the groups that follow: ``held[i]`` has the rows ``shares[i]``, on the worker of rank i."""
        shares = equal_slices(len(self), n_ranks)
        held = executor.group(_keep, [self.take(share).recipe() for share in shares])
        by_rank = Chunks.of(held, [share.stop - share.start for share in shares])
        parts = [by_rank.take(cut).whole() for cut in self.cuts()]
        return replace(self, chunks=replace(self.chunks, parts=parts), executor=executor, held=held)

    def load(self, recipe: Recipe, settings: Settings) -> Any:
        """Bring the value of a recipe that uses these points to the client."""
        if self.executor is None:
            return load(settings, recipe)
        return fetch(self.executor, recipe)

    def landmarks(self, settings: Settings) -> Points:
        """Return evenly spaced rows. Each chunk that holds one is checked whole, so that an error names its row."""
        chunks = self._encoded_chunks().take(evenly_spaced(len(self)))
        return Points.unscaled(self.load(Recipe(_scaled_rows, chunks.recipe()), settings))

    def radius(self, centre: F64Array, settings: Settings) -> float:
        """Return the `_radius` of all rows."""
        radii = [Recipe(_radius, chunk, self.metric, centre) for chunk in self._encoded_chunks().parts]
        return float(self.load(Recipe(max, Recipe(listed, *radii)), settings))


AnyPoints = Points | DaskPoints
"""Points in memory, or in Dask."""


def as_points(
    metric_name: str, settings: Settings | None = None, sparse: bool = False, check: bool = True, /, **tables: Any
) -> tuple[Metric, int, list[AnyPoints]]:
    """Check tables, given by their arguments' names, that are compared under a metric other than precomputed.

    Return the kernels' metric, the number of columns, and the points of each table. Hamming distance between rows that
    are not all 0 and 1 becomes `Metric.MISMATCH`, since those cannot be packed into bits. If the caller can take
    `sparse` points, SciPy matrices may stay so, and then the other tables become sparse too. `check` is as in `encode`.
    """
    metric = Metric[metric_name.upper()]
    on_gpu = metric_name in GPU_METRICS
    if metric == Metric.HAVERSINE:
        tables = all_latitude_first(**tables)
    names = [arrays.column_names(table) for table in tables.values()]
    arrays.refuse_reordered(names[0], names[-1], " and ".join(tables))
    sparse = sparse and stay_sparse(
        [table for table in tables.values() if len(getattr(table, "shape", ())) == 2], metric
    )
    options = {"lazy": not sparse, "on_gpu": on_gpu and not sparse, "sparse": sparse or metric == Metric.JACCARD}
    tables = {name: arrays.as_table(table, name, settings=settings, **options) for name, table in tables.items()}
    columns = {name: int(table.shape[1]) for name, table in tables.items()}
    if len(set(columns.values())) > 1:
        counts = " and ".join(f"{name} has {count}" for name, count in columns.items())
        raise ValueError(f"the columns must be the same, but {counts}")
    width = max(columns.values())
    if metric == Metric.HAVERSINE and width != 2:
        raise ValueError(f"haversine takes two columns, latitude and longitude in degrees, but X has {width}")
    if sparse:
        return metric, width, [encode_sparse(table, metric, name) for name, table in tables.items()]
    if metric == Metric.HAMMING and not all(map(_is_binary, tables.values())):
        metric = Metric.MISMATCH
    encoded: list[AnyPoints] = [
        DaskPoints.of(table, metric, name) if arrays.is_dask_array(table) else encode(table, metric, name, check=check)
        for name, table in tables.items()
    ]
    return metric, width, encoded


def _is_binary(table: Any) -> bool:
    """Return whether all cells are 0 or 1. A Dask array is not read to find out: only its type counts."""
    if table.dtype == np.bool_ or arrays.is_dask_array(table):
        return bool(table.dtype == np.bool_)
    return all(((table[rows] == 0) | (table[rows] == 1)).all() for rows in arrays.slabs(table))


def _scaled_rows(points: Points) -> F64Array:
    if isinstance(points, SparsePoints):
        return np.asarray(points.rows.toarray())
    rows, scale = as_numpy(points.rows), as_numpy(points.scale)
    return np.asarray(rows * scale[:, None], np.float64)


def on_host(points: Points) -> Points:
    return points.on(Cpu())


def evenly_spaced(count: int, max_size: int = LANDMARKS) -> I64Array:
    """Return up to `max_size` evenly spaced indices below `count`."""
    return np.arange(count) if count <= max_size else np.linspace(0, count - 1, max_size).astype(np.int64)


def _landmarks(points: Points) -> Points:
    """Return evenly spaced points, on the host."""
    rows = evenly_spaced(len(points))
    current().require(
        len(rows) * points.width * points.dtype.itemsize, f"the centre of rows of {points.width:,} columns"
    )
    return on_host(points.take(rows))


@np.errstate(over="ignore", invalid="ignore")  # the rows may not have been checked
def _median_row(points: Points) -> F64Array:
    """Return the median of each column."""
    n, medians = len(points), np.empty(points.width)
    for first in range(0, points.width, MEDIAN_COLUMNS):
        block = slice(first, first + MEDIAN_COLUMNS)
        columns = np.multiply(points.rows[:, block].T, points.scale, order="C")
        columns.sort()  # by vectors, in a quarter of the time of np.median
        medians[block] = (columns[:, (n - 1) // 2] + columns[:, n // 2]) / 2
    return medians


def values_at(points: Points, rows: I64Array) -> F64Array:
    """Return some rows times their scale, in float64 on the host."""
    return _scaled_rows(points.take(rows))


def _largest(values: Iterable[float]) -> float:
    """Unlike `max`, this never drops a NaN."""
    return max(values, key=lambda value: (math.isnan(value), value))


def _radius(points: Points, metric: Metric, centre: F64Array) -> float:
    """Return how far the farthest point lies from `centre`: in L1 for Manhattan, and otherwise in L2.

    Metrics that count columns need no ball, and get 0.
    """
    if metric > Metric.MANHATTAN:
        return 0.0
    measure = metric if metric in (Metric.COSINE, Metric.MANHATTAN) else Metric.EUCLIDEAN  # only cosine uses the scale
    farthest = _largest(float(distances.max()) for _, distances in _distances_in_batches(centre, measure, points))
    return float(np.sqrt(2 * farthest)) if metric == Metric.COSINE else farthest


def enclose(metric: Metric, columns: int, tables: list[AnyPoints], settings: Settings) -> MetricSpace:
    """Return the metric space of some points, with a ball that holds them all.

    The centre is the median of a sample of the first table. A Dask array is checked here, and read twice.
    """
    first = tables[0]
    if isinstance(first, SparsePoints):  # about the origin. The centre's length only tells the work for a row.
        squares = max(float(table.scale.max()) for table in tables if isinstance(table, SparsePoints))
        return MetricSpace(metric, columns, np.zeros(first.width), squares**0.5 * (metric != Metric.JACCARD))
    sample = _landmarks(first) if isinstance(first, Points) else first.landmarks(settings)
    centre = _median_row(sample) if metric <= Metric.MANHATTAN else np.zeros(sample.width)  # the others need no ball
    radius = _largest(
        _radius(table, metric, centre) if isinstance(table, Points) else table.radius(centre, settings)
        for table in tables
    )
    if metric in MEASURED and radius < 1 / arrays.MAX_MAGNITUDE and np.ptp(sample.rows, axis=0).any():
        raise ValueError(f"X's rows lie within {1 / arrays.MAX_MAGNITUDE:g} of each other; scale them up")
    return MetricSpace(metric, columns, centre, radius)


def as_enclosed(
    metric_name: str, settings: Settings, sparse: bool = False, /, **tables: Any
) -> tuple[MetricSpace, list[AnyPoints]]:
    """`as_points`, and then `enclose`. One pass mostly serves both, since no small ball holds a bad value."""
    metric, columns, encoded = as_points(metric_name, settings, sparse, False, **tables)
    space = enclose(metric, columns, encoded, settings)
    if not space.radius + float(np.abs(space.centre).max(initial=0)) <= arrays.MAX_MAGNITUDE:
        del encoded
        _, _, encoded = as_points(metric_name, settings, sparse, **tables)
    return space, encoded
