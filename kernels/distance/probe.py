"""A tiny job for the check of first use: exact distances, and each search that the float32 filter leads."""

from typing import Any

import numpy as np

from coresift.kernels.distance import Metric, MetricSpace, Points, Stops, centres
from coresift.kernels.distance.host import DevicePoints
from coresift.kernels.distance.host.farthest import farthest
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD

TOLERANCE = 1e-12


def sample_points(unit: float = 1.0) -> tuple[MetricSpace, Points]:
    """Return more rows than a tile has, and more columns than one of its stages."""
    rows = (np.random.default_rng(0).normal(size=(150, 20)) * unit).astype(np.float32)
    radius = float(np.linalg.norm(rows.astype(np.float64), axis=1).max())
    return MetricSpace(Metric.SQEUCLIDEAN, 20, np.zeros(20), radius * 1.001), Points.unscaled(rows)


def results(hardware: Hardware) -> dict[str, Any]:
    ground, denormal = DevicePoints(sample_points(), hardware), DevicePoints(sample_points(1e-39), hardware)
    some = np.arange(12)
    distances, neighbours = ground.nearest(ground.host.take(some), range(len(ground)), 3, np.inf, ONE_THREAD)
    return {
        "exact distances": ground.between(some, some, ONE_THREAD),
        "distances between denormal rows": denormal.between(some, some, ONE_THREAD),
        "nearest rows": neighbours,
        "distances to the nearest rows": distances,
        "farthest points": farthest(ground, some[:1], Stops(4), None, ONE_THREAD).rows,
        **_assigned(ground, some),
    }


def _assigned(ground: DevicePoints, centre_rows: Any) -> dict[str, Any]:
    hardware, n = ground.hardware, len(ground)
    apart = ground.between(centre_rows, centre_rows, ONE_THREAD)
    points = Points.unscaled(ground.host.rows[centre_rows].astype(np.float64)).on(hardware)
    means = centres.Means(points, hardware.upload(np.sort(apart)), hardware.upload(np.argsort(apart)))
    labels = hardware.upload(np.full(n, centres.NO_LABEL, np.uint32))
    members = centres.Members(hardware.upload(np.ones(n)), labels, hardware.upload(np.zeros(n)))
    scales = np.array([centres.scale_for(n * ground.space.radius), centres.scale_for(n)])
    sums, _ = centres.get_backend(hardware).assign(
        hardware, ground.space, ground.cloud, means, members, scales, ONE_THREAD
    )
    return {"nearest centres": hardware.download(members.labels), "sums of clusters": centres.as_reals(sums)}
