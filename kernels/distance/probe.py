"""A tiny job that checks a GPU at its first use: exact distances, and each search that uses the float32 filter."""

from typing import Any

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Points, StopCriteria, centres
from coresift.kernels.distance.centres import StepCache
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest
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
    }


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
