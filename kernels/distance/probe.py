"""A tiny job that checks a GPU at its first use: exact distances, and each search that uses the filter."""

from typing import Any

import numpy as np
import scipy.sparse

from coresift.kernels.distance import Metric, MetricSpace, Points, StopCriteria, centres
from coresift.kernels.distance.centres import StepCache
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest
from coresift.kernels.distance.sparse_rows import SparsePoints
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.types import I64Array

TOLERANCE = 1e-12


def sample_points(unit: float = 1.0) -> tuple[MetricSpace, Points]:
    """Return more rows than a tile has, and more columns than one of its stages."""
    rows = (np.random.default_rng(0).normal(size=(150, 20)) * unit).astype(np.float32)
    radius = float(np.linalg.norm(rows.astype(np.float64), axis=1).max())
    return MetricSpace(Metric.SQEUCLIDEAN, 20, np.zeros(20), radius * 1.001), Points.unscaled(rows)


def results(hardware: Hardware) -> dict[str, Any]:
    """Return named results, which must agree between devices to within `TOLERANCE`."""
    normal = DevicePoints(sample_points(), hardware)
    denormal = DevicePoints(sample_points(1e-39), hardware)
    some = np.arange(12)
    distances, neighbours = normal.nearest(normal.host.take(some), range(len(normal)), 3, np.inf, ONE_THREAD)
    return {
        "exact distances": normal.distance_matrix(some, some, ONE_THREAD),
        "distances between denormal rows": denormal.distance_matrix(some, some, ONE_THREAD),
        "nearest rows": neighbours,
        "distances to the nearest rows": distances,
        "farthest points": farthest(normal, some[:1], StopCriteria(4), None, ONE_THREAD).rows,
        **_kmeans_step(normal, some),
        **_on_sparse_rows(normal, some),
    }


def _on_sparse_rows(dense: DevicePoints, some: I64Array) -> dict[str, Any]:
    hardware, values = dense.hardware, np.maximum(dense.host.rows[:40], 0).astype(np.float64)
    rows = SparsePoints(scipy.sparse.csr_array(values), (values**2).sum(axis=1))
    sparse, n = DevicePoints((dense.space, rows), hardware), len(rows)
    labels = hardware.upload(np.full(n, centres.NO_LABEL, np.uint32))
    membership = centres.Membership(hardware.upload(np.ones(n)), labels, hardware.upload(np.zeros(n)))
    step = hardware.upload(values[some]), membership, np.array([2.0**40, 2.0**40]), ONE_THREAD
    sums, _ = centres.get_backend(hardware).assign_sparse(hardware, rows.on(hardware), *step)
    return {
        "distances between sparse rows": sparse.distance_matrix(some, np.arange(n), ONE_THREAD),
        "sums of clusters of sparse rows": centres.from_fixed_point(hardware.download(sums)),
    }


def worst_rounding(hardware: Hardware) -> int:
    """Search among the rows that are worst for the FP16 tile, and count the near rows that the filter ruled out."""
    width, within = 80, 1e-11
    # After a product of 1 come small ones, each just below a power of two, which a short sum would drop.
    small = np.outer(2.0 ** -np.arange(6, 14), [2047 / 2048, 1448 / 1024]).ravel()
    cut = np.column_stack([np.ones(len(small)), np.tile(small[:, None], width - 1)])
    # Two rows that nearly agree, and whose numbers all round apart.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (8, width))
    down, up = (signs * (1 + 2.0**-11 + nudge) for nudge in (-(2.0**-23), 2.0**-23))
    queries, rows = (Points.unscaled(np.vstack([cut, side]).astype(np.float32)) for side in (down, up))
    space = MetricSpace(Metric.SQEUCLIDEAN, width, np.zeros(width), 9.0)
    distances, _ = DevicePoints((space, rows), hardware).nearest(queries, range(len(rows)), 1, within, ONE_THREAD)
    return int((distances >= within).sum())


def _kmeans_step(device_points: DevicePoints, centre_rows: I64Array) -> dict[str, Any]:
    hardware, space = device_points.hardware, device_points.space
    n = len(device_points)
    distances = device_points.distance_matrix(centre_rows, centre_rows, ONE_THREAD)
    points = Points.unscaled(device_points.host.rows[centre_rows].astype(np.float64)).on(hardware)
    means = centres.Means(points, hardware.upload(np.sort(distances)), hardware.upload(np.argsort(distances)))
    labels = hardware.upload(np.full(n, centres.NO_LABEL, np.uint32))
    membership = centres.Membership(hardware.upload(np.ones(n)), labels, hardware.upload(np.zeros(n)))
    scales = np.array([centres.scale_for(n * space.radius), centres.scale_for(n)])
    backend = centres.get_backend(hardware)
    sums, _ = backend.assign(
        hardware, space, device_points.uploaded, means, membership, scales, StepCache(), ONE_THREAD
    )
    moved, shift = backend.move_centres(hardware, space, sums, scales, points.rows) or (points.rows, 0.0)
    return {
        "nearest centres": hardware.download(membership.labels),
        "sums of clusters": centres.from_fixed_point(hardware.download(sums)),
        "means of clusters": hardware.download(moved),
        "moves of centres": np.array([shift]),
    }
