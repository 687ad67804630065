"""Keyed random numbers have the right distribution, and depend on their keys alone."""

import numpy as np
import scipy.special

from coresift.kernels import draws
from tests.draws import normals


def drawn(stream, first, count):
    out = np.empty(count, np.float32)
    draws.fill_normal(stream, first, out)
    return out


def test_normal_draws_are_the_quantiles_of_splitmix64():
    stream = draws.stream_of(3, 1)
    found = drawn(stream, 5, 200_000)
    np.testing.assert_allclose(found, normals(stream, 5 + np.arange(len(found))), rtol=2e-6)
    np.testing.assert_allclose(scipy.special.ndtr(np.sort(found)), np.linspace(0, 1, len(found)), atol=0.005)


def test_streams_are_unrelated():
    samples = [drawn(draws.stream_of(*keys), 0, 40_000) for keys in [(0,), (0, 0), (0, 1), (1, 0)]]
    np.testing.assert_allclose(np.corrcoef(samples), np.eye(4), atol=0.02)
