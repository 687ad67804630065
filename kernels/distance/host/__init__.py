"""Steps on rows under a metric that are the same for both twins."""

from collections.abc import Iterator

import numpy as np

from coresift.kernels.distance import Cloud, Indices, Metric, Nearest, Reals, Side, Space, twin_of
from coresift.kernels.hardware import Crew, Hardware
from coresift.kernels.memory import require

BLOCK_PAIRS = 2**20
ROW_BYTES = 96  # for the state of a search, beside the row itself
FEWEST_SCREENED = 4  # pairs for each row of either side: with fewer, packing it costs more than exact distances


class Ground:
    """A cloud on one device. For `Metric.GIVEN` it is square and symmetric, and its diagonal means nothing."""

    def __init__(self, points: tuple[Space, Cloud], hardware: Hardware) -> None:
        (self.space, self.host), self.hardware, self.twin = points, hardware, twin_of(hardware)
        needed = self.host.bytes_to_reach(hardware) + ROW_BYTES * len(self.host)
        require(needed, hardware.free_memory(), f"searching {len(self.host):,} rows")
        self.cloud = self.host.on(hardware)

    def __len__(self) -> int:
        return len(self.host)

    def part(self, rows: slice) -> Cloud:
        """Return a run of the rows, on the device."""
        return Cloud(*(self.hardware.take(array, rows) for array in (self.cloud.rows, self.cloud.scale)))

    def blocks(self, rows: Indices, others: Indices, crew: Crew) -> Iterator[tuple[slice, slice, Reals]]:
        """Yield the exact distances between two sets of rows, a block at a time. A row is 0 from itself."""
        height = max(min(len(rows), int(BLOCK_PAIRS**0.5), 8 * BLOCK_PAIRS // self.host.width), 1)
        for top in range(0, len(rows), height):
            some = slice(top, top + height)
            own = self.host.take(rows[some]).on(self.hardware)
            for left in range(0, len(others), BLOCK_PAIRS // height):
                those = slice(left, left + BLOCK_PAIRS // height)
                found = self.twin.pairs(
                    self.hardware, self.space.metric, self.space.columns, own, self.cloud, others[those], crew
                )
                block = self.hardware.download(found)
                if self.space.metric == Metric.GIVEN:
                    block[rows[some, None] == others[those]] = 0
                yield some, those, block

    def between(self, rows: Indices, others: Indices, crew: Crew) -> Reals:
        matrix = np.empty((len(rows), len(others)))
        for some, those, block in self.blocks(rows, others, crew):
            matrix[some, those] = block
        return matrix

    def sums(self, rows: Indices, others: Indices, crew: Crew) -> Reals:
        """Return each row's sum of distances to `others`."""
        sums = np.zeros(len(rows))
        for some, _, block in self.blocks(rows, others, crew):
            sums[some] += block.sum(axis=1)
        return sums

    def lists(self, rows: int, size: int, within: float = np.inf) -> Nearest:
        """Return empty lists of the `size` nearest for `rows` rows."""
        filled = [(within, rows * size), (-1, rows * size), (0, rows)]
        distances, places, seen = (self.hardware.upload(np.broadcast_to(*each)) for each in filled)
        return Nearest(distances.reshape(rows, size), places.reshape(rows, size), seen)

    def update(self, a: Side, b: Side, pairs: int, out: Nearest, crew: Crew) -> None:
        """`Twin.nearest`, where `pairs` distances are not yet seen."""
        worth = pairs >= FEWEST_SCREENED * (a.rows.shape[0] + b.rows.shape[0]) and self.space.metric != Metric.GIVEN
        self.twin.nearest(self.hardware, self.space, a, b, worth, out, crew)

    def nearest(
        self, queries: Cloud, among: Indices | range, size: int, within: float, crew: Crew
    ) -> tuple[Reals, Indices]:
        """Return each query's `size` nearest rows of `among` below `within`, as distances and places; else −1."""
        hardware, out = self.hardware, self.lists(len(queries), size, within)
        a = Side(queries.on(hardware), hardware.upload(range(len(queries))))
        self.update(a, Side(self.cloud, hardware.upload(among)), len(queries) * len(among), out, crew)
        return hardware.download(out.distances), hardware.download(out.places)

    def gaps(self, rows: Indices, others: Indices, crew: Crew) -> Reals:
        """Return each row's least distance to `others`."""
        gaps = self.nearest(self.host.take(rows), others, 1, np.inf, crew)[0][:, 0]
        return np.where(np.isin(rows, others), 0.0, gaps)
