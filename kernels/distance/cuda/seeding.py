"""The rows' costs during k-means++, which stay on the device. ``seeding.cu`` has the kernels."""

import numpy as np

from coresift.kernels.distance.centres import draw_by_weight
from coresift.kernels.distance.cuda.packing import THREADS, warp_grid
from coresift.kernels.gpu import DeviceArray, Gpu
from coresift.kernels.program import Program, read_sources
from coresift.kernels.types import F64Array, I64Array

SEGMENT = 1024  # rows: the host gets one sum for each, and a single thread searches one for a draw

PROGRAM = Program(read_sources("distance/cuda/seeding.cu"), THREADS=THREADS, SEGMENT=SEGMENT)


class SeedCosts:
    """Implements `centres.SeedCosts`. The host draws a segment by its sum, and the device a row within it."""

    def __init__(self, gpu: Gpu, weights: F64Array, squared: bool) -> None:
        self._gpu = gpu
        self._squared = squared
        self._n = len(weights)
        self._weights = gpu.upload(weights)
        self._nearest = gpu.upload(np.broadcast_to(np.inf, self._n))
        self._trial_sums = self._sums = np.empty(0)

    def totals_with(self, distances: DeviceArray) -> F64Array:
        gpu = self._gpu
        n_trials, n_segments = distances.shape[0], -(-self._n // SEGMENT)
        sums = gpu.allocate((n_trials, n_segments), np.float64)
        arguments = distances, int(self._squared), self._nearest, self._weights, self._n, sums
        gpu.launch(PROGRAM, "trial_costs", (*warp_grid(n_segments), n_trials), THREADS, *arguments)
        self._trial_sums = gpu.download(sums)
        return np.asarray(self._trial_sums.sum(axis=1))

    def add(self, distances: DeviceArray, trial: int) -> None:
        self._gpu.put(self._nearest, slice(None), self._gpu.take(distances, slice(trial, trial + 1)).reshape(-1))
        self._sums = self._trial_sums[trial]

    def draw(self, shares: F64Array) -> I64Array:
        gpu = self._gpu
        segments, rests = draw_by_weight(self._sums, shares)
        draws = gpu.upload(segments)
        arguments = self._nearest, self._weights, self._n, gpu.upload(rests), len(rests), draws
        gpu.launch(PROGRAM, "draw_rows", (-(-len(rests) // THREADS),), THREADS, *arguments)
        return gpu.download(draws)
