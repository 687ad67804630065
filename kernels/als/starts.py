"""Random factors that are drawn on the device that needs them, with the bits that NumPy's generator would give.

NumPy's default generator is PCG64 (O'Neill, 2014), which can jump to any position in its stream. Each 64-bit output
gives two float32 *draws*.
"""

import dataclasses
from typing import Any

import numpy as np

from coresift.kernels.types import F32Array


def _draw(rng: np.random.Generator, shape: tuple[int, int], scale: float) -> F32Array:
    drawn = rng.random(shape, np.float32)
    return np.multiply(drawn, np.float32(scale), out=drawn)


def _skip(generator: np.random.PCG64, draws: int) -> None:
    """Move on by so many draws, from the beginning of an output."""
    generator.advance(draws // 2)
    if draws % 2:
        np.random.Generator(generator).random(dtype=np.float32)


@dataclasses.dataclass(frozen=True)
class RandomStart:
    """Stands for a float32 matrix of numbers from 0 up to `scale`. ``np.asarray`` draws them on the host."""

    state: int
    increment: int
    """PCG64's two numbers of 128 bits."""
    skipped: int
    """The draws from that state on that come before the matrix."""
    shape: tuple[int, int]
    scale: float

    @property
    def nbytes(self) -> int:
        """Once it is drawn."""
        return 4 * self.shape[0] * self.shape[1]

    def __getitem__(self, rows: slice) -> "RandomStart":
        """Return some consecutive rows."""
        first, last, _ = rows.indices(self.shape[0])
        columns = self.shape[1]
        return dataclasses.replace(self, skipped=self.skipped + first * columns, shape=(last - first, columns))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> F32Array:
        generator = np.random.PCG64(0)
        generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": self.state, "inc": self.increment},
            "has_uint32": 0,
            "uinteger": 0,
        }
        _skip(generator, self.skipped)
        return _draw(np.random.Generator(generator), self.shape, self.scale)


Start = F32Array | RandomStart
"""One side's factors before the first iteration."""


def uniform_start(rng: np.random.Generator, shape: tuple[int, int], scale: float) -> Start:
    """Return ``rng.random(shape, float32) * scale``, as a `RandomStart` if `rng` can jump over those draws."""
    generator = rng.bit_generator
    if type(generator) is not np.random.PCG64 or (state := generator.state)["has_uint32"]:
        return _draw(rng, shape, scale)
    _skip(generator, shape[0] * shape[1])
    return RandomStart(state["state"]["state"], state["state"]["inc"], 0, shape, scale)
