"""The keyed random numbers of `coresift.kernels.draws`, in plain NumPy, for oracles that must draw the same."""

import numpy as np
import scipy.special


def random_bits(stream, indices):
    word = np.uint64(stream) + np.atleast_1d(indices).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ word >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> 27) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> 31


def uniforms(stream, indices):
    return (random_bits(stream, indices) >> 11) / 2.0**53


def normals(stream, indices):
    return scipy.special.ndtri(((random_bits(stream, indices) >> 40) + 0.5) / 2**24)
