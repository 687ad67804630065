"""Random walks. A batch of one user's walks takes its steps in turns, so that many loads are under way at once."""

import numpy as np

from coresift.kernels import draws
from coresift.kernels.edges import ENDED, Walks
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jit import kernel, step
from coresift.kernels.jobs import spread_range
from coresift.kernels.sparse import CSRBlock
from coresift.kernels.types import Vertices

STEP_SECONDS = 5e-9  # of one core
BATCH = 1024  # walks, whose state stays in L1


@step
def _choose_entry(block: CSRBlock, first: int, last: int, uniform: float) -> int:
    """Draw one of the entries from `first` up to `last` by weight, given a number in [0, 1). If none has any, −1."""
    sums = block.rows.values
    if first == last or (len(sums) and sums[np.uint64(last - 1)] == 0):
        return -1
    if not len(sums):
        return int(first + np.int64(uniform * (last - first)))
    drawn = uniform * sums[np.uint64(last - 1)]
    size = last - first
    while size > 1:  # a bisection without a branch
        half = size >> 1
        first += half * (sums[np.uint64(first + half - 1)] <= drawn)
        size -= half
    return first


@kernel
def _advance(walks: Walks, begin: int, end: int, block: CSRBlock, moving: Vertices) -> None:
    """Advance the batches from `begin` up to `end`. `moving` lists a batch's walks that are still inside the block."""
    offsets, bounds = block.rows.offsets, walks.bounds
    n_rows = np.uint64(len(offsets) - 1)
    batches_per_user = -(-walks.at.shape[1] // BATCH)
    one = np.uint64(1)
    for batch in range(begin, end):
        user = batch // batches_per_user
        first_walk = batch % batches_per_user * BATCH
        at, steps, visits = walks.at[user], walks.steps[user], walks.visits[user]
        stream = draws.mix(walks.seed + np.uint64(walks.users[user]))
        n_moving = np.uint64(0)
        for i in range(np.uint64(first_walk), np.uint64(min(first_walk + BATCH, len(at)))):
            moving[n_moving] = i
            n_moving += np.uint64(np.uint64(at[i] - block.first) < n_rows)
        while n_moving:
            turn = moving[:n_moving]
            n_moving = np.uint64(0)
            for walk in turn:
                row = np.uint64(at[walk] - block.first)
                taken = np.uint64(steps[walk])
                visit = np.uint64(bounds[taken] + walk)
                uniform = draws.uniform(stream, visit)
                entry = _choose_entry(block, offsets[row], offsets[row + one], uniform)
                if entry < 0:
                    at[walk] = ENDED
                    continue
                vertex = visits[visit] = block.rows.columns[np.uint64(entry)]
                goes_on = walk < bounds[taken + one + one] - bounds[taken + one]
                vertex = vertex if goes_on else np.uint32(ENDED)
                at[walk] = vertex
                steps[walk] = taken + one
                moving[n_moving] = walk
                n_moving += np.uint64(np.uint64(vertex - block.first) < n_rows)


def advance_walks(hardware: Hardware, walks: Walks, block: CSRBlock, thread_pool: ThreadPool) -> None:
    def job(first: int, last: int) -> None:
        _advance(walks, first, last, block, np.empty(BATCH + 1, np.uint32))

    n_batches = len(walks.users) * -(-walks.at.shape[1] // BATCH)
    spread_range(thread_pool, n_batches, walks.visits.size * STEP_SECONDS, job)
