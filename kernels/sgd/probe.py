"""A tiny SGD job, whose results on a GPU are compared with the CPU's before that GPU is first used."""

from typing import Any

import numpy as np

from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sgd import (
    GROUP,
    LANES,
    Batch,
    Objective,
    ReciprocalRank,
    Shared,
    SquaredError,
    Steps,
    Sums,
    Users,
    get_backend,
)
from coresift.kernels.sparse import CSR

TOLERANCE = 1e-3  # all works in float32
N_USERS, N_ITEMS = 6, 60


def _after_a_pass(hardware: Hardware, objective: Objective, stride: int) -> Any:
    """Return the users' weights and losses and the items' gradients, end to end."""
    rng = np.random.default_rng(0)
    is_rated = rng.random((N_USERS, N_ITEMS)) < np.linspace(0, 0.8, N_USERS)[:, None]
    columns = np.nonzero(is_rated)[1].astype(np.uint32)
    ratings = CSR(np.append(0, is_rated.sum(axis=1).cumsum()), columns, rng.random(len(columns), np.float32))
    rows = hardware.upload(range(N_USERS))
    batch = Batch(ratings.mapped(hardware.upload), rows, rows, len(columns))
    shapes = (N_ITEMS, stride), (N_USERS, stride), (N_USERS,), (3, LANES)
    items, *own = (hardware.upload(rng.random(shape, np.float32) / 4) for shape in shapes)
    users, sums = Users(*own), Sums(hardware.zeros(N_ITEMS * stride, np.uint32), 2.0**20)
    steps = Steps(0.1, 100.0, is_first=False, stream=np.uint64(1), first_key=0, key_stride=1)
    get_backend(hardware).descend(hardware, objective, batch, users, items, sums, steps, ONE_THREAD)
    gradients = hardware.download(sums.copies).view(np.int32) / sums.scale
    return np.concatenate(
        [hardware.download(users.values).ravel(), np.log1p(hardware.download(users.losses)), gradients]
    )


def results(hardware: Hardware) -> dict[str, Any]:
    """Run the job, and return each result under the name that a report of a mismatch gives it."""
    rng = np.random.default_rng(0)
    shapes = (20, LANES), (20, LANES), (20,), (3, LANES)
    shared = Shared(*(hardware.upload(rng.random(shape, np.float32)) for shape in shapes))
    sums = Sums(hardware.upload(rng.integers(-500, 500, 20 * LANES).astype(np.uint32)), 256.0)
    get_backend(hardware).step(hardware, shared, sums, 0.1, 0.5, ONE_THREAD)
    return {
        "a step": hardware.download(shared.values),
        "a pass of SVD++": _after_a_pass(hardware, SquaredError(0.5, 2.0, histories=True), 2 * LANES),
        "a pass of CLiMF": _after_a_pass(hardware, ReciprocalRank(GROUP), LANES),
    }
