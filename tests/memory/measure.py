"""A row of the table of calls, and the memory that it takes."""

import tracemalloc
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

import coresift as cs

SHARES = (1 / 256, 1 / 32, 1 / 8, 1 / 2, 2.5)
"""The sizes of the inputs, as shares of the limit: from one that every call can take, to one that few can."""
MARGIN = 1.2

_arrow_pools = []  # a buffer may outlive its measurement, and must not outlive its pool


class Call(NamedTuple):
    forms: dict
    """From `inputs`."""
    run: Callable
    """It gets what `prepare` returns."""
    prepare: Callable = lambda given, folder: given
    """Makes the call's own input, such as a fitted model or a file. It runs without a limit."""
    outside: Callable = lambda given: 0
    """The bytes that the manual says come on top of the limit, for what `prepare` returned."""
    largest: float = float("inf")
    """In bytes, the largest input of a call whose time grows too fast."""


def peak_of(function):
    """Return the most bytes that Python, NumPy and Arrow held for a call, and whether it was refused."""
    outer = pa.default_memory_pool()
    _arrow_pools.extend([outer, arrow := pa.proxy_memory_pool(outer)])
    pa.set_memory_pool(arrow)
    tracemalloc.start()
    try:
        function()
        refused = False
    except cs.MemoryLimitError:
        refused = True
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        pa.set_memory_pool(outer)
    return peak + arrow.max_memory(), refused


def peaks(call, form, limit, folder):
    """Yield, for each size of input: that size, the peak less what is outside the limit, and whether it was refused."""
    sizes = sorted({int(min(share * limit, call.largest)) for share in SHARES})
    (warm := folder / "warm").mkdir()
    with cs.config(device="cpu", threads=2):  # Numba compiles several times as slowly under tracemalloc
        call.run(call.prepare(call.forms[form](sizes[0], warm), warm))
    for size in sizes:
        for attempt in range(2):  # the first may have compiled kernels or imported modules
            (own := folder / f"{size}-{attempt}").mkdir()
            given = call.prepare(call.forms[form](size, own), own)
            with cs.config(device="cpu", threads=2, memory_limit=limit):
                peak, refused = peak_of(lambda given=given: call.run(given))
            if (peak := peak - call.outside(given)) <= MARGIN * limit:
                break
        yield size, peak, refused
