"""Ranks that trade their sums take the very step of a rank that is alone."""

import numpy as np

from coresift import dispatch
from coresift.dispatch.settings import Settings
from coresift.recommend.shared_weights import SharedWeights

START = np.random.default_rng(0).standard_normal((5, 16), np.float32)
GRADIENTS = np.random.default_rng(1).integers(-(2**16), 2**16, (2, 6, START.size))  # of two rounds, from six rows


def two_rounds(rows, executor, comm):
    weights = SharedWeights(comm, (START, None), np.arange(5), np.ones((3, 16)), 1, n_copies=1)
    for gradients in GRADIENTS:
        comm.hardware.put(weights.sums.copies, slice(None), gradients[rows].sum(axis=0).astype(np.uint32))
        weights.step(0.1, 0.5, executor)
    return weights.state()[0]


def test_the_number_of_ranks_changes_no_bit(device):
    with dispatch.executor(Settings(device=device), 1, 0) as executor:
        results = [executor.group(two_rounds, np.array_split(np.arange(6), count)).collect() for count in (1, 2, 6)]
    (alone,) = results[0]
    assert (alone != START).all()
    for values in results[1] + results[2]:
        np.testing.assert_array_equal(values, alone)
