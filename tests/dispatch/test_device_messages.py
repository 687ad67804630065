"""Device arrays in the messages between ranks of one process."""

import numpy as np

from coresift import dispatch
from coresift.dispatch.settings import Settings


def add_and_join(part, executor, comm):
    hardware = comm.hardware
    own = hardware.upload(np.full((part, 2), part, np.float32))
    sums, count = comm.all_reduce((hardware.take(own, slice(1)), 1))
    joined = hardware.concatenate(comm.all_gather(own))
    assert type(sums) is type(joined) is type(own)
    return hardware.download(sums).tolist(), count, hardware.download(joined).tolist()


def test_arrays_are_added_and_joined_on_the_device(device):
    with dispatch.executor(Settings(device), 0, 0) as executor:
        found = executor.group(add_and_join, [1, 2, 3]).collect()
    assert found == [([[6, 6]], 3, [[value] * 2 for value in (1, 2, 2, 3, 3, 3)])] * 3
