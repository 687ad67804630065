"""Random numbers that are keyed, so that no order of the work changes them. ``draws.cuh`` has the same for CUDA.

A *stream* is a 64-bit word, and its draw number i is that of SplitMix64 (Steele, Lea and Flood, OOPSLA 2014) from that
state. Uniform draws have the same bits on every device, and normal ones agree to float32's rounding.
"""

import math

import numpy as np

from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F32Array

GAMMA = 0x9E3779B97F4A7C15  # what SplitMix64 adds to its state for each number

# erfinv(x) / x, as polynomials in w = −log(1 − x²) below TAIL, and in its root above (Giles, GPU Computing Gems 2011).
TAIL = 5.0
CENTRAL_TERMS = (
    *(2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087),
    *(-0.00125372503, -0.00417768164, 0.246640727, 1.50140941),
)
TAIL_TERMS = (
    *(-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773),
    *(-0.0076224613, 0.00943887047, 1.00167406, 2.83297682),
)


def stream_of(*keys: int) -> np.uint64:
    """Return the stream for some non-negative integers, such as a seed and a step."""
    return np.uint64(np.random.SeedSequence([len(keys), *keys]).generate_state(1, np.uint64)[0])


@step
def mix(word: Integer) -> Integer:
    """Return SplitMix64's output for a state."""
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)


@step
def random_bits(stream: Integer, index: Integer) -> Integer:
    """Return a draw of 64 bits. It can serve as a stream of its own."""
    return mix(stream + np.uint64(index) * np.uint64(GAMMA))


@step
def uniform(stream: Integer, index: Integer) -> float:
    """Return a float64 from 0 up to 1."""
    return np.int64(random_bits(stream, index) >> np.uint64(11)) * 2.0**-53


@step
def _polynomial(terms: tuple[float, ...], x: np.float32) -> np.float32:
    total = np.float32(terms[0])
    for i in range(1, len(terms)):
        total = total * x + np.float32(terms[i])
    return total


@step
def normal(stream: Integer, index: Integer) -> np.float32:
    """Return a standard normal float32: one of 2²⁴ evenly spaced quantiles, of which the outermost are ±5.4."""
    odd = np.int64(random_bits(stream, index) >> np.uint64(39) | np.uint64(1)) - 2**24
    x = np.float32(odd) * np.float32(2.0**-24)
    w = -np.log((np.float32(1) - x) * (np.float32(1) + x))
    if w < TAIL:
        ratio = _polynomial(CENTRAL_TERMS, w - np.float32(2.5))
    else:
        ratio = _polynomial(TAIL_TERMS, np.sqrt(w) - np.float32(3))
    return np.float32(math.sqrt(2)) * ratio * x


@kernel
def fill_normal(stream: np.uint64, first: int, out: F32Array) -> None:
    """Fill a flat array with the `normal` draws from number `first` on."""
    for i in range(len(out)):
        out[i] = normal(stream, first + i)
