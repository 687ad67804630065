"""Gonzalez's greedy within pools of rows: update every score, then take the highest."""

import functools
from collections.abc import Callable

import numpy as np

from coresift.kernels.distance import CLOSED, TIE, Picks, Pools, Stops
from coresift.kernels.distance.cpu.exact import ScaledRows, distance
from coresift.kernels.jit import Integer, variant


@functools.cache
def stepper(metric: int) -> Callable[..., None]:
    def steps(
        columns: int, cloud: ScaledRows, pools: Pools, stops: Stops, summing: bool, first: int, last: int, out: Picks
    ) -> None:
        """A score below the floor can never win, and so is left as it is."""
        bounds, rows, scores, groups, room = pools
        for pool in range(first, last):
            begin: Integer = np.uint64(bounds[pool])
            end, best = np.uint64(bounds[pool + 1]), CLOSED
            for slot in range(begin, end):
                best = max(best, scores[slot])
            for step in range(stops.steps):
                tying, winner, pick = best * (1 - TIE), begin, 2**62
                for slot in range(begin, end):
                    if scores[slot] >= tying and rows[slot] < pick:
                        winner, pick = slot, rows[slot]
                if best < stops.floor or (step and tying <= stops.floor and pick > stops.first_outside):
                    break
                out.rows[pool, step], out.scores[pool, step], scores[winner], best = (
                    pick,
                    scores[winner],
                    CLOSED,
                    CLOSED,
                )
                if len(room):
                    room[groups[winner]] -= 1
                for slot in range(begin, end if step + 1 < stops.steps else begin):
                    if len(room) and not room[groups[slot]]:
                        scores[slot] = CLOSED
                    if scores[slot] >= stops.floor * (1 - TIE):
                        apart = distance(metric, columns, cloud, np.uint64(rows[slot]), cloud, np.uint64(pick))
                        scores[slot] = scores[slot] + apart if summing and step else min(scores[slot], apart)
                        best = max(best, scores[slot])

    return variant(steps, metric)
