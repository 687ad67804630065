"""Kills the writer of a store, or fills its disk, and compares what is left with a dict.

``python -m bench.store_faults FAULT FOLDER COUNT`` prints what happened as JSON. It is a program of its own because it
forks, which spares each writer the imports. The fault ``disk`` fills the file system that FOLDER is on, so it refuses
any but a small one; ``file-size`` has the system refuse to let files grow instead.
"""

import collections
import contextlib
import itertools
import json
import logging
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import coresift as cs

BUFFER_SIZE = 400  # so that a good part of the time goes to flushes and merges
MAX_DISK_BYTES = 2**24
_MOUNT = f'mount -t tmpfs -o size={MAX_DISK_BYTES} tmpfs "$0" && exec "$@"'
ON_A_SMALL_DISK = ["unshare", "--map-root-user", "--mount", "sh", "-c", _MOUNT]


class Model:
    """The edges and vertices that the first `done` writes leave. Each write follows from its number."""

    def __init__(self):
        self.edges, self.vertices, self.done = {}, {}, 0

    @staticmethod
    def write(number):
        rng = np.random.default_rng(number)
        size = rng.choice([1, 30, 150, 900], p=[0.2, 0.4, 0.3, 0.1])  # the last is larger than the buffer
        source, target = rng.integers(0, 60, (2, size))
        target[0] = 60 + number % 2000  # a vertex that is new, or comes back
        return rng.choice(["apply", "set", "remove"], p=[0.8, 0.1, 0.1]), source, target, rng.random(size) < 0.7

    @classmethod
    def send(cls, store, number):
        kind, source, target, inserts = cls.write(number)
        if kind == "apply":
            store.apply(source, target, inserts, write=number)
        elif kind == "set":
            store.set_vertices(target, write=number)
        else:
            store.remove_vertices(source[:2])

    def step(self):
        kind, *columns = self.write(self.done)
        source, target, inserts = (column.tolist() for column in columns)
        if kind == "apply":
            for edge, is_insertion in zip(zip(source, target, strict=True), inserts, strict=True):
                self.edges.pop(edge, None)
                if is_insertion:
                    self.edges[edge] = self.done
                    self.vertices.update({end: None for end in edge if end not in self.vertices})
        elif kind == "set":
            self.vertices.update(dict.fromkeys(target, self.done))
        else:
            gone = set(source[:2])
            self.edges = {edge: value for edge, value in self.edges.items() if gone.isdisjoint(edge)}
            self.vertices = {vertex: value for vertex, value in self.vertices.items() if vertex not in gone}
        self.done += 1

    def matches(self, store):
        edges = {(row["source"], row["target"]): row["write"] for row in store.edges().to_pylist()}
        vertices = {row["vertex"]: row.get("write") for row in store.vertices().to_pylist()}
        into = collections.Counter(v for _, v in edges)
        assert all(len(store.neighbors(v, "in")) == into[v] for v in itertools.islice(vertices, 100))
        return (edges, vertices, store.n_edges) == (self.edges, self.vertices, len(self.edges))


def write_until_killed(folder, first, pipe):
    try:
        with cs.GraphStore(folder, buffer_size=BUFFER_SIZE) as store:
            for number in itertools.count(first):
                Model.send(store, number)
                os.write(pipe, b".")
    finally:
        os._exit(1)


def kill(folder, count):
    """A write that had not returned may be there or not, but only as a whole."""
    rng, model, found = np.random.default_rng(0), Model(), collections.Counter()
    with cs.GraphStore(folder, buffer_size=BUFFER_SIZE) as store:  # this loads the kernels for all writers
        for _ in range(60):
            Model.send(store, model.done)
            model.step()
    for _ in range(count):
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            write_until_killed(folder, model.done, writing)
        os.close(writing)
        with os.fdopen(reading, "rb", buffering=0) as pipe:
            returned = len(pipe.read(1)) if rng.random() < 0.9 else 0  # the others die while they open it
            time.sleep(rng.uniform(0, 0.06 if returned else 0.01))
            os.kill(pid, signal.SIGKILL)
            assert os.waitpid(pid, 0)[1] == signal.SIGKILL, "the writer ended by itself"
            returned += len(pipe.read())
        for _ in range(returned):
            model.step()
        with cs.GraphStore(folder, read_only=True) as store:
            if not model.matches(store):
                model.step()
                found["unreturned writes kept" if model.matches(store) else "wrong"] += 1
        found.update(faults=1, writes=returned)
    return found


@contextlib.contextmanager
def short_of_space(folder, fault, room):
    if fault == "disk":
        assert shutil.disk_usage(folder).total <= MAX_DISK_BYTES, "this would fill a real disk"
        ballast = folder.with_name("ballast")
        ballast.write_bytes(bytes(max(shutil.disk_usage(folder).free - room, 0)))
        yield
        ballast.unlink()
    else:
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
        yield
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def fill(folder, count, fault):
    """A write that raises has not happened, and the same object goes on once there is room."""
    rng, model, found = np.random.default_rng(0), Model(), collections.Counter()
    logging.getLogger("coresift").setLevel(logging.ERROR)
    store = cs.GraphStore(folder, buffer_size=BUFFER_SIZE)
    for round in range(count):
        for _ in range(20):
            Model.send(store, model.done)
            model.step()
        assert model.matches(store)
        store.compact()
        with short_of_space(folder, fault, int(2 ** rng.uniform(12, 19))):
            try:
                while True:
                    Model.send(store, model.done)
                    model.step()
                    found["writes"] += 1
            except OSError as error:
                message = str(error)
            assert str(folder) in message
            found.update(faults=1, wrong=not model.matches(store))
            if round % 2:
                store.close()
        if round % 2:
            store = cs.GraphStore(folder, buffer_size=BUFFER_SIZE)
        with cs.GraphStore(folder, read_only=True) as reader:
            found["wrong"] += not model.matches(reader)
    store.close()
    return found


def main(fault, folder, count):
    folder = Path(folder).resolve()
    found = kill(folder, int(count)) if fault == "kill" else fill(folder, int(count), fault)
    with cs.GraphStore(folder) as store:
        store.compact()
    found["runs left"] = len({path.name.partition(".")[0] for path in folder.iterdir()} - {"store"})
    print(json.dumps({"wrong": 0, **found}))


def run(fault, folder, count):
    """Run this program. For ``disk`` it gets a small file system in memory, which no other process sees."""
    command = [sys.executable, "-m", "bench.store_faults", fault, str(folder / "store"), str(count)]
    if fault == "disk":
        command = [*ON_A_SMALL_DISK, str(folder), *command]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent, timeout=600))


def can_make_a_disk(folder):
    command = [*ON_A_SMALL_DISK, str(folder), "true"]
    return bool(shutil.which("unshare")) and not subprocess.run(command, capture_output=True).returncode


if __name__ == "__main__":
    main(*sys.argv[1:])
