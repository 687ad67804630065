"""A local cluster on a made-up machine with several NUMA nodes."""

import os
import sys

import pytest

import coresift as cs
from coresift.dispatch import numa

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its nodes")


@pytest.fixture
def make_nodes(tmp_path, monkeypatch):
    def make(*lists):
        for number, cores in enumerate(lists):
            (tmp_path / f"node{number}").mkdir()
            (tmp_path / f"node{number}" / "cpulist").write_text(f"{cores}\n", encoding="ascii")
        monkeypatch.setattr(numa, "NODES", tmp_path)

    return make


@pytest.mark.parametrize(
    ("lists", "allowed", "expected"),
    [
        (["0-1,4", "2-3,5", ""], range(6), [[0, 1, 4], [2, 3, 5]]),
        (["0-3", "4-7", "8-11"], [2, 3, 8, 9], [[2, 3], [8, 9]]),
        (["0-3", "4-7"], range(4), []),
        (["0-3", "4-7"], range(5), []),
        (["0-3", "garbage"], range(8), []),
        ([], range(8), []),
    ],
)
def test_nodes_count_within_the_affinity_if_they_are_alike(make_nodes, monkeypatch, lists, allowed, expected):
    make_nodes(*lists)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))
    assert numa.node_cores() == expected


def cores_of_all_threads():
    return sorted(set().union(*(os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task"))))  # noqa: PTH208


def test_each_node_gets_a_worker_that_stays_there(make_nodes):
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < 2:
        pytest.skip("two nodes need two cores")
    make_nodes(*allowed[:2])
    with cs.config(device="cpu", threads=2), cs.local_cluster() as client:
        assert sorted(client.run(cores_of_all_threads).values()) == [allowed[:1], allowed[1:2]]
        assert list(client.nthreads().values()) == [1, 1]
    with cs.config(device="cpu", threads=1), cs.local_cluster() as client:
        assert list(client.run(cores_of_all_threads).values()) == [allowed]
