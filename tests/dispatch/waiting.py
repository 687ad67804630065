"""Waits for Dask workers to let go of a job."""

import gc
import time

from coresift.dispatch.parts import Broadcast


def eventually(condition):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        if condition():
            return True
        time.sleep(0.05)
    return False


def leftovers(dask_worker):
    from coresift.dispatch import ranks  # it needs Dask, which a GPU host may lack

    gc.collect()
    return (
        len(dask_worker.state.tasks) + len(ranks._hosts) + sum(type(thing) is Broadcast for thing in gc.get_objects())
    )
