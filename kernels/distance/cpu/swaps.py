"""Upper bounds on what each row would gain by replacing one of some picks: an epilogue on the filter's tile."""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance import MARGIN, SLACK, MetricSpace, Points, Swaps
from coresift.kernels.distance.cpu.packing import chunks, filter_seconds, groups_of, panels_of
from coresift.kernels.distance.cpu.tile import GROUP, PANEL, Packed, filter_group
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import variant
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F32Array, F64Array, I64Array


@functools.cache
def _bounds_kernel(metric: int) -> Callable[..., None]:
    def swap_bounds(
        error_bias: float,
        groups: Packed,
        panels: Packed,
        pick_table: F64Array,
        row_groups: F64Array,
        bounds: F32Array,
        partials: F64Array,
        out: F64Array,
    ) -> None:
        """Write each row's sum of distances to the picks, less its cheapest drop: a pick's distance plus its price.

        `pick_table` has three rows, padded to whole panels: 1 for a pick, its scaled price, and its group. `bounds` is
        scratch for one tile. `partials` is ``(GROUP, 2, DOUBLES)``: each row's sums and cheapest drops, by lane.
        """
        width = pick_table.shape[1]
        for group in range(len(groups[0])):
            for i in range(GROUP):
                for lane in range(v.DOUBLES):
                    partials[i, 0, lane], partials[i, 1, lane] = 0.0, np.inf
            for panel in range(len(panels[0])):
                filter_group(metric, error_bias, groups, group, panels, panel, bounds)
                for i in range(GROUP):
                    row_group = row_groups[min(group * GROUP + i, len(out) - 1)]
                    total = v.doubles(partials, 2 * i * v.DOUBLES)
                    cheapest = v.doubles(partials, (2 * i + 1) * v.DOUBLES)
                    for lane in range(0, PANEL, v.DOUBLES):
                        pick = panel * PANEL + lane
                        upper = v.doubles(bounds, i * PANEL + lane) * (1 + MARGIN) + SLACK
                        total = v.add_product(total, upper, v.doubles(pick_table, pick))
                        price = v.doubles(pick_table, width + pick)
                        if row_group >= 0:
                            same_group = v.differ(v.doubles(pick_table, 2 * width + pick), row_group) < 0.5
                            price = v.where(same_group, price, np.inf)
                        cheapest = v.minimum(cheapest, upper + price)
                    v.store(partials, 2 * i * v.DOUBLES, total)
                    v.store(partials, (2 * i + 1) * v.DOUBLES, cheapest)
            for i in range(min(GROUP, len(out) - group * GROUP)):
                least = np.inf
                for lane in range(v.DOUBLES):
                    least = min(least, partials[i, 1, lane])
                out[group * GROUP + i] = v.total(v.doubles(partials, 2 * i * v.DOUBLES)) - least

    return variant(swap_bounds, metric)


def swap_bounds(
    hardware: Hardware, space: MetricSpace, points: Points, picks: I64Array, swaps: Swaps, thread_pool: ThreadPool
) -> F64Array:
    kernel = _bounds_kernel(int(space.metric))
    panels = panels_of(space, points, picks, thread_pool)
    padded = panels[1].size
    pick_table = np.repeat([[0], [np.inf], [-1]], padded, axis=1)
    pick_table[:, : len(picks)] = np.ones(len(picks)), swaps.prices * space.filter_scale, swaps.pick_groups
    out = np.empty(len(points))

    def job(first: int, last: int) -> None:
        bounds = v.aligned((GROUP, PANEL), np.float32)
        partials = np.empty((GROUP, 2, v.DOUBLES))
        for chunk in chunks(first, last, points.width, GROUP):
            groups = groups_of(space, points, np.arange(chunk.start, chunk.stop))
            kernel(
                space.error_bias(1), groups, panels, pick_table, swaps.row_groups[chunk], bounds, partials, out[chunk]
            )

    spread_range(thread_pool, len(points), len(points) * (padded + 100) * filter_seconds(points.width + 30), job)
    return out / space.filter_scale
