"""The passes over scores by which lazy greedy keeps its front of leading candidates."""

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.jit import kernel
from coresift.kernels.masks import lowest_bit
from coresift.kernels.types import F64Array, I64Array

LANES = 16


@kernel
def keep_leading(scores: F64Array, front: I64Array, last_score: float, last_slot: int, out: F64Array) -> int:
    """Keep those slots of the `front` that rank no lower than a last one. Write their scores, and count them."""
    size = np.uint64(0)
    for slot in front:
        score = scores[np.uint64(slot)]
        front[size], out[size] = slot, score
        size += np.uint64((score > last_score) | ((score == last_score) & (slot <= last_slot)))
    return int(size)


@kernel
def take_highest(scores: F64Array, values: F64Array, out: I64Array) -> int:
    """List the indices of the highest scores, given their `values` with the least in front. Return their number.

    Of scores that equal the least, the first are taken.
    """
    cut, ties_left, size = values[0], 0, 0
    for value in values:
        ties_left += value == cut
    for first in range(0, len(scores), LANES):
        if first + LANES <= len(scores):
            lanes = v.as_bits(v.sixteen_doubles(scores, first) < cut) ^ (2**LANES - 1)
        else:
            lanes = (1 << len(scores) - first) - 1
        while lanes:
            index = first + lowest_bit(lanes)
            lanes &= lanes - 1
            score = v.one(scores, index)
            if score > cut or (score == cut and ties_left > 0):
                out[np.uint64(size)] = index
                size += 1
            ties_left -= score == cut
    return size
