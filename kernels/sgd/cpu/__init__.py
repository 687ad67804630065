"""The CPU backend of SGD. Its kernels are compiled for each width, and keep a user's factors in registers."""

import numpy as np

from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jobs import spread_range
from coresift.kernels.sgd import GROUP, LANES, Batch, Objective, SquaredError, Steps, Sums, Users
from coresift.kernels.sgd.cpu.reciprocal_rank import Slots, descend_ranks
from coresift.kernels.sgd.cpu.shared import spread_with_sums
from coresift.kernels.sgd.cpu.shared import step as step
from coresift.kernels.sgd.cpu.squared_error import descend_errors
from coresift.kernels.sgd.host import entry_seconds
from coresift.kernels.types import F32Array, U32Array


def descend(
    _: Hardware,
    objective: Objective,
    batch: Batch,
    users: Users,
    items: F32Array,
    sums: Sums,
    steps: Steps,
    thread_pool: ThreadPool,
) -> None:
    n_lines = users.ridge.shape[1] // LANES

    def job(first: int, last: int, copy: U32Array) -> None:
        some = batch._replace(rows=batch.rows[first:last], users=batch.users[first:last])
        arguments = some, users, items, copy, np.float32(sums.scale), steps
        if isinstance(objective, SquaredError):
            descend_errors((n_lines,), objective, *arguments)
        else:
            slots = Slots(np.empty(2 * GROUP, np.int64), *np.empty((4, 2 * GROUP)))
            descend_ranks((n_lines,), objective, slots, *arguments)

    seconds = batch.n_entries * entry_seconds(objective, items.shape[1])
    if len(sums.copies):
        spread_with_sums(thread_pool, sums, items.size, len(batch.rows), seconds, job)
    else:
        spread_range(thread_pool, len(batch.rows), seconds, lambda first, last: job(first, last, sums.copies))
