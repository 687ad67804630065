"""A fit on three workers, each in a network namespace of its own, one of whose links is cut in mid-run.

It runs under ``unshare --map-root-user --net``, so its bridge and addresses exist nowhere else. It prints what happened
as JSON.
"""

import contextlib
import json
import logging
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
from distributed import Client, LocalCluster

import coresift as cs
from tests.faults.workers import until

BRIDGE = "192.0.2.1"  # of a range that is reserved for examples
# Dask takes no shorter time for a silent connection.
TIMEOUTS = {"distributed.comm.timeouts.tcp": "11s", "distributed.comm.timeouts.connect": "3s"}
WORKER = """
import asyncio, sys, dask, distributed
async def work():
    with dask.config.set({timeouts}):
        options = dict(host="{host}", dashboard_address="{host}:0", nthreads=1, memory_limit=0)
        async with distributed.Worker("{scheduler}", **options) as worker:
            await worker.finished()
sys.stdin.readline()  # until its link is up
asyncio.run(work())
"""


def ip(command, pid=None):
    inside = ["nsenter", f"--net=/proc/{pid}/ns/net"] if pid else []
    subprocess.run([*inside, "ip", *command.split()], check=True)


@contextlib.contextmanager
def worker(number, scheduler):
    host = f"192.0.2.{10 + number}"
    script = WORKER.format(timeouts=TIMEOUTS, host=host, scheduler=scheduler)
    command = ["unshare", "--net", sys.executable, "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
            ip(f"link add link{number} master bridge0 up type veth peer name inner netns {process.pid}")
            for step in (f"address add {host}/24 dev inner", "link set inner up", "link set lo up"):
                ip(step, process.pid)
            process.stdin.close()
            yield
        finally:
            process.kill()


def main():
    for step in ("link set lo up", "link add bridge0 up type bridge", f"address add {BRIDGE}/24 dev bridge0"):
        ip(step)
    users, items = np.random.default_rng(0).integers([3000, 500], size=(30_000, 2)).T
    ratings = cs.Ratings.from_arrays(users, items)
    expected = cs.ImplicitALS(8, iterations=6).fit(ratings, device="cpu").item_factors

    def cut(iteration, *_):
        if iteration == 2:
            ip("link set link1 down")

    options = {"dashboard_address": None, "scheduler_kwargs": {"dashboard": False, "dashboard_address": f"{BRIDGE}:0"}}
    with (
        dask.config.set(TIMEOUTS),
        LocalCluster(n_workers=0, host=BRIDGE, protocol="tcp", silence_logs=logging.CRITICAL, **options) as cluster,
        Client(cluster.scheduler_address, set_as_default=False) as client,
        contextlib.ExitStack() as stack,
    ):
        for number in range(3):
            stack.enter_context(worker(number, cluster.scheduler_address))
        client.wait_for_workers(3)
        with cs.config(client=client, device="cpu"):
            model = cs.ImplicitALS(8, iterations=6).fit(ratings, callback=cut, parts=3)
        print(json.dumps({"same": np.array_equal(model.item_factors, expected), "workers": len(client.nthreads())}))


if __name__ == "__main__":
    main()
