"""Counts, for each of the 512 sources of a batch, the total weight of the vertices that it reached in one level.

The counts are bit-sliced: plane ``p`` holds bit ``p`` of all 512. A mask of weight ``w`` waits in the queue of each
plane where ``w`` has a bit. A queue is summed by carry-save adders (Harley and Seal's method), at about two vector
operations a mask.
"""

from typing import NamedTuple

import numpy as np

from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.masks import LANES, WORDS, Mask, Masks, any_lane, empty, load, lowest_bit, store, zero_masks
from coresift.kernels.types import I64Array

PLANES = 31 + 7  # a count has 31 bits, and a queue adds to 7 planes from its own up
DRAIN_AT = 60  # long enough that the branch to `_drain` is rare, short enough to stay in the L1 cache
QUEUE = 128  # holds 64 more masks on top of DRAIN_AT; the sum of a queue has 7 bits


class LaneCounters(NamedTuple):
    """One count for each lane: what the planes hold, plus the masks still in the queues."""

    planes: Masks
    queues: Masks
    waiting: I64Array
    """The number of masks in each plane's queue."""


def new_counters() -> LaneCounters:
    return LaneCounters(zero_masks(PLANES), zero_masks(PLANES * QUEUE), np.zeros(PLANES, np.int64))


@step
def _add3(a: Mask, b: Mask, c: Mask) -> tuple[Mask, Mask]:
    """Sum and carry of three bits."""
    return a ^ b ^ c, (a & b) | ((a ^ b) & c)


@step
def _ripple(planes: Masks, plane: int, carry: Mask) -> None:
    """Add a carry to a plane, and pass what overflows on to the higher ones."""
    while any_lane(carry):
        bits = load(planes, plane)
        store(planes, plane, bits ^ carry)
        carry = bits & carry
        plane += 1


@kernel
def _drain(planes: Masks, queues: Masks, plane: Integer, waiting: Integer) -> None:
    """Add a plane's queue to the counts."""
    first = plane * QUEUE
    for row in range(first + waiting, first + ((waiting + 3) & ~3)):
        store(queues, row, empty())
    ones = twos = fours = eights = sixteens = thirty_twos = sixty_fours = empty()
    for row in range(first, first + waiting, 4):
        ones, left = _add3(ones, load(queues, row), load(queues, row + 1))
        ones, right = _add3(ones, load(queues, row + 2), load(queues, row + 3))
        twos, carry = _add3(twos, left, right)
        fours, carry = fours ^ carry, fours & carry
        eights, carry = eights ^ carry, eights & carry
        sixteens, carry = sixteens ^ carry, sixteens & carry
        thirty_twos, sixty_fours = thirty_twos ^ carry, sixty_fours ^ (thirty_twos & carry)
    carry = empty()
    for bits in (ones, twos, fours, eights, sixteens, thirty_twos, sixty_fours):
        total, carry = _add3(load(planes, plane), bits, carry)
        store(planes, plane, total)
        plane += 1
    _ripple(planes, plane, carry)


@step
def drain_if_long(counters: LaneCounters, plane: Integer) -> None:
    """Drain a plane's queue if it is long, so that 64 more masks always fit."""
    if counters.waiting[plane] >= DRAIN_AT:
        _drain(counters.planes, counters.queues, np.int64(plane), counters.waiting[plane])
        counters.waiting[plane] = 0


@step
def count(counters: LaneCounters, mask: Mask, weight: int) -> None:
    """Add `weight` to the count of each lane in `mask`."""
    while weight:
        plane = np.uint32(lowest_bit(weight))
        weight &= weight - 1
        store(counters.queues, plane * QUEUE + counters.waiting[plane], mask)
        counters.waiting[plane] += 1
        drain_if_long(counters, plane)


@step
def take_counts(counters: LaneCounters, counts: I64Array) -> Mask:
    """Move the counts out into `counts`, and return the lanes whose count is not 0."""
    planes = counters.planes
    for lane in range(LANES):
        counts[lane] = 0
    counted = empty()
    for plane in range(PLANES):
        if counters.waiting[plane]:
            _drain(planes, counters.queues, plane, counters.waiting[plane])
            counters.waiting[plane] = 0
        if any_lane(load(planes, plane)):
            counted = counted | load(planes, plane)
            for word in range(WORDS):
                bits = planes[plane, word]
                for bit in range(64):
                    counts[64 * word + bit] += (bits >> bit & 1) << plane
            store(planes, plane, empty())
    return counted
