"""Finds this machine's NUMA nodes, on Linux. A worker that stays on one keeps its copy of the data in local memory."""

import contextlib
import os
from pathlib import Path

NODES = Path("/sys/devices/system/node")
MIN_CORE_SHARE = 0.75  # of the largest node's cores. Workers get equal parts, so all would wait for a much smaller node


def _cores_in(text: str) -> set[int]:
    """Read a list such as "0-3,8,10-11"."""
    spans = [span.split("-") for span in text.strip().split(",") if span]
    return {core for span in spans for core in range(int(span[0]), int(span[-1]) + 1)}


def node_cores() -> list[list[int]]:
    """Return the cores that this process may use on each node, or nothing unless several nodes have about as many."""
    try:
        listed = [_cores_in(path.read_text(encoding="ascii")) for path in NODES.glob("node*/cpulist")]
    except (OSError, ValueError):
        return []
    nodes = sorted(sorted(usable) for cores in listed if (usable := cores & os.sched_getaffinity(0)))
    sizes = [len(cores) for cores in nodes]
    return nodes if len(nodes) > 1 and min(sizes) >= MIN_CORE_SHARE * max(sizes) else []


def pin(cores: list[int]) -> None:
    """Keep this process's threads on these cores. Later threads inherit that."""
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):  # it has just ended
            os.sched_setaffinity(int(thread.name), cores)
