"""Random walks. A user's walks take turns, so that many loads are under way at once."""

import numpy as np

from coresift.kernels.edges import ENDED, Walks
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.sparse import CSRBlock
from coresift.kernels.types import Vertices

STEP_SECONDS = 5e-9
AT_ONCE = 1024  # walks, whose state stays in L1


@step
def _mixed(word: Integer) -> Integer:
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)


@step
def _chosen(lists: CSRBlock, first: int, last: int, share: float) -> int:
    """Return the entry at a share of a row's weight, or −1."""
    sums = lists.rows.values
    if first == last or (len(sums) and sums[np.uint64(last - 1)] == 0):
        return -1
    if not len(sums):
        return int(first + np.int64(share * (last - first)))
    mark, size = share * sums[np.uint64(last - 1)], last - first
    while size > 1:
        half = size >> 1
        first, size = first + half * (sums[np.uint64(first + half - 1)] <= mark), size - half
    return first


@kernel
def _advance(walks: Walks, begin: int, end: int, lists: CSRBlock, moving: Vertices) -> None:
    offsets, bounds, width = lists.rows.offsets, walks.bounds, np.uint64(len(lists.rows.offsets) - 1)
    runs, one = -(-walks.at.shape[1] // AT_ONCE), np.uint64(1)
    for run in range(begin, end):
        user, left, count = run // runs, run % runs * AT_ONCE, np.uint64(0)
        at, steps, visits = walks.at[user], walks.steps[user], walks.visits[user]
        stream = _mixed(walks.seed + np.uint64(walks.users[user]))
        for walk in range(np.uint64(left), np.uint64(min(left + AT_ONCE, len(at)))):
            moving[count] = walk
            count += np.uint64(np.uint64(at[walk] - lists.first) < width)
        while count:
            turn, count = moving[:count], np.uint64(0)
            for own in turn:
                row, taken = np.uint64(at[own] - lists.first), np.uint64(steps[own])
                place = np.uint64(bounds[taken] + own)
                share = np.int64(_mixed(stream + place * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(11)) * 2.0**-53
                entry = _chosen(lists, offsets[row], offsets[row + one], share)
                if entry < 0:
                    at[own] = ENDED
                    continue
                vertex = visits[place] = lists.rows.columns[np.uint64(entry)]
                vertex = vertex if own < bounds[taken + one + one] - bounds[taken + one] else np.uint32(ENDED)
                at[own], steps[own], moving[count] = vertex, taken + one, own
                count += np.uint64(np.uint64(vertex - lists.first) < width)


def advance(hardware: Hardware, walks: Walks, lists: CSRBlock, thread_pool: ThreadPool) -> None:
    def job(first: int, last: int) -> None:
        _advance(walks, first, last, lists, np.empty(AT_ONCE + 1, np.uint32))

    spread_range(
        thread_pool, len(walks.users) * -(-walks.at.shape[1] // AT_ONCE), walks.visits.size * STEP_SECONDS, job
    )
