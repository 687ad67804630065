"""The weights that all rows of SGD share, such as the items' factors, on one rank.

Every rank holds all their values, and owns one block of their rows. At the end of a round it gets the others' sums for
that block, steps it, and passes it on to them all.
"""

import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.dispatch.communicator import Communicator
from coresift.kernels import disk, sgd
from coresift.kernels.hardware import Cpu, Hardware, ThreadPool
from coresift.kernels.memory import repeated
from coresift.kernels.sgd import Array, Shared, Sums
from coresift.kernels.types import F32Array, F64Array

MIN_SUM_RANGE = 2**15  # gradients of about 1 then keep 16 bits, and an outlier has room

SharedState = tuple[F32Array, F32Array | None]
"""All values, and the `Shared.squares` of one rank's block, or None before the first step."""


def _scale_for(largest: float) -> float:
    """Return the power of two by which sums up to `largest` fit 32 bits."""
    return 2.0 ** (31 - math.ceil(math.log2(max(largest, MIN_SUM_RANGE))))


def stays_on_disk(hardware: Hardware, weights: F32Array) -> bool:
    """Return whether the copies of some weights are mapped files. Those of mapped weights are, on the CPU."""
    return isinstance(hardware, Cpu) and disk.is_mapped(weights)


def device_copy(hardware: Hardware, array: F32Array) -> Array:
    """Return a copy that kernels may change. On the CPU, an upload would be the array itself."""
    if stays_on_disk(hardware, array):
        return disk.copy_of(array)
    copy = hardware.allocate(array.shape, np.float32)
    hardware.put(copy, slice(None), array)
    return copy


class SharedWeights:
    """`Shared` weights and their `Sums`, on the device of `comm`. All ranks must call `step` together.

    `largest` bounds a weight's summed gradient in a round. The sums have `n_copies`: one for each thread that adds.
    """

    def __init__(
        self,
        comm: Communicator,
        state: SharedState,
        counts: NDArray[Any],
        ridge: F64Array,
        largest: float,
        n_copies: int,
    ) -> None:
        self._comm, hardware = comm, comm.hardware
        values, squares = state
        self._bounds = (np.arange(comm.size + 1) * len(values) // comm.size).tolist()
        self._own = slice(*self._bounds[comm.rank : comm.rank + 2])
        self.values = device_copy(hardware, values)
        self._on_disk = stays_on_disk(hardware, values)
        if squares is None:
            squares = disk.zeros_beside(values, values[self._own].shape)
        self._squares = device_copy(hardware, squares)
        self._counts = hardware.upload(counts[self._own].astype(np.float32))
        self._ridge = hardware.upload(ridge.astype(np.float32))
        self._size, self._width = values.size, values.shape[1]
        self.sums = Sums(self._zeros(n_copies * values.size), _scale_for(largest))

    def _zeros(self, length: int) -> Array:
        """Unlike `Hardware.zeros`, these begin on a cache line."""
        if self._on_disk:
            return disk.mapped((length,), np.uint32)
        hardware = self._comm.hardware
        zeros = hardware.allocate(length, np.uint32)
        hardware.put(zeros, slice(None), repeated(np.uint32(0), length))
        return zeros

    def _sums_of_own_block(self) -> Sums:
        """Trade sums with the other ranks. Each rank's becomes one copy."""
        hardware, copies = self._comm.hardware, self.sums.copies
        size, width = self._size, self._width
        total = copies if copies.shape[0] == size else copies.reshape(-1, size).sum(axis=0, dtype=np.uint32)
        blocks = [hardware.take(total, slice(a * width, b * width)) for a, b in itertools.pairwise(self._bounds)]
        arrived = hardware.concatenate(self._comm.all_to_all(blocks))
        self.sums = self.sums._replace(copies=self._zeros(copies.shape[0]))  # what was sent must not change
        return self.sums._replace(copies=arrived)

    def step(self, rate: float, share: float, thread_pool: ThreadPool) -> None:
        """End a round, as `sgd.Backend.step` does. Afterwards `values` and `sums` may be other arrays."""
        hardware, is_alone = self._comm.hardware, self._comm.size == 1
        own = Shared(hardware.take(self.values, self._own), self._squares, self._counts, self._ridge)
        sums = self.sums if is_alone else self._sums_of_own_block()
        sgd.get_backend(hardware).step(hardware, own, sums, rate, share, thread_pool)
        if not is_alone:
            self.values = hardware.concatenate(self._comm.all_gather(own.values))

    def state(self) -> SharedState:
        """Return the state on the host. It holds until the next step."""
        return self._comm.hardware.download(self.values), self._comm.hardware.download(self._squares)
