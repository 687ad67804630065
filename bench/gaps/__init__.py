"""Every public call beside its fastest peer, or a few lines of NumPy. `bench/test_gaps.py` runs them.

Each module has a function `cases(size)`. Both sides of a case start from the same input, and each builds its own
structures inside the timer.
"""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SIZES = ("tiny", "usual", "large")
SECONDS_A_SIDE = 0.1  # calls are repeated for about so long
MAX_ROUNDS = 51
TINY_ALLOWANCE = 1e-4  # seconds by which a tiny call may be behind


def of_size(size, tiny, usual):
    return {"tiny": tiny, "usual": usual, "large": 10 * usual}[size]


def same(ours, theirs):
    np.testing.assert_array_equal(ours, theirs)


def close(ours, theirs, tolerance=1e-4):
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance * np.abs(theirs).mean(), equal_nan=False)


def as_good(loss, margin=0.0):
    """Return a check that our result's `loss` exceeds the peer's by at most the share `margin`."""

    def check(ours, theirs):
        our_loss, their_loss = loss(ours), loss(theirs)
        assert our_loss <= their_loss + (margin + 1e-6) * abs(their_loss), (our_loss, their_loss)

    return check


class Case(NamedTuple):
    call: str
    ours: Callable
    peers: dict[str, Callable]
    check: Callable = close
    """Takes our result and a peer's."""


class Gap(NamedTuple):
    seconds: float
    peer: str
    peer_seconds: float


def measure(case, clock=time.perf_counter):
    """Check every peer's result against ours, and return the median times of our call and of the fastest peer."""

    def timed(call):
        start = clock()
        result = call()
        return clock() - start, result

    result = case.ours()  # which also compiles
    case.ours()  # a model's second query may take a faster path, and compile that
    first = {}
    for peer, call in case.peers.items():
        first[peer], theirs = timed(call)
        case.check(result, theirs)
    times = {side: [] for side in ("coresift", *case.peers)}
    for peer, seconds in first.items():
        if seconds > 10 * SECONDS_A_SIDE:  # too long to repeat
            times[peer].append(seconds)
    for _ in range(MAX_ROUNDS):
        for side, call in {"coresift": case.ours, **case.peers}.items():
            if sum(times[side]) < SECONDS_A_SIDE or (len(times[side]) < 3 and sum(times[side]) < 10 * SECONDS_A_SIDE):
                times[side].append(timed(call)[0])
    medians = {side: statistics.median(seconds) for side, seconds in times.items()}
    fastest = min(case.peers, key=medians.get)
    return Gap(medians["coresift"], fastest, medians[fastest])
