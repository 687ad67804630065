"""A tiny factorization machine, whose results on a GPU are compared with the CPU's before that GPU is first used."""

from typing import Any

import numpy as np

from coresift.kernels.fm import STRIP, Design, Embeddings, Objective, Priors, get_backend
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.sgd import Batch, Steps, Sums, Users
from coresift.kernels.sparse import CSR

TOLERANCE = 1e-3  # all works in float32
FACTORS, N_RATINGS = 3, 80
BLOCK_ROWS = np.array([0, 4, 8, 10])
BLOCK_FIELDS = np.array([0, 2, 3, 4])
FIELD_FEATURES = np.array([0, 4, 6, 10, 12])
# Each row has an id. The users also have two features in common.
FEATURES = [[0, 4, 5], [1, 4], [2, 5], [3, 4, 5], [6], [7], [8], [9], [10], [11]]


def _sweep(hardware: Hardware, design: Design, start: Embeddings) -> dict[str, Any]:
    chain = get_backend(hardware).chain(hardware, design, start, ONE_THREAD)
    means = np.zeros((BLOCK_FIELDS[-1], STRIP + 1), np.float32)
    chain.draw_targets(np.uint64(1), ONE_THREAD)
    chain.sweep(Priors(means, means + 4, 1.0), np.uint64(2), ONE_THREAD)
    chain.keep()
    return {
        "a sample": np.column_stack(chain.take_sums()[0]),
        "its moments": chain.moments(means, ONE_THREAD),
        "its error": np.array([chain.squared_error(ONE_THREAD)]),
    }


def _descent(hardware: Hardware, design: Design, start: Embeddings) -> dict[str, Any]:
    upload, n_users = hardware.upload, int(BLOCK_ROWS[1])
    masks = np.array([np.arange(STRIP) < FACTORS, np.arange(STRIP) == FACTORS], np.float32)
    pairs, damping = design.rating_rows[:, 1:].copy(), np.ones(len(start.biases), np.float32)
    objective = Objective(design.features, pairs, damping, masks, FACTORS, 0.5, -n_users, 0.0, 1.0, 0.1, True, 4.0)
    ratings = CSR(
        np.arange(n_users + 1) * (N_RATINGS // n_users), np.arange(N_RATINGS, dtype=np.uint32), design.targets
    )
    batch = Batch(ratings.mapped(upload), upload(range(n_users)), upload(range(n_users)), N_RATINGS)
    own, ridge = np.zeros((n_users, 2 * STRIP), np.float32), np.tile(masks.sum(axis=0), (3, 1))
    users = Users(upload(own), hardware.allocate(n_users, np.float32), upload(ridge))
    sums, steps = (
        Sums(hardware.zeros(start.factors.size, np.uint32), 2.0**20),
        Steps(0.1, 50.0, True, np.uint64(0), 0, 1),
    )
    arguments = objective.mapped(upload), batch, users, upload(start.factors), sums, steps
    get_backend(hardware).descend(hardware, *arguments, ONE_THREAD)
    gradients = hardware.download(sums.copies).view(np.int32) / sums.scale
    return {"the users' steps": hardware.download(users.values), "the gradients": gradients}


def results(hardware: Hardware) -> dict[str, Any]:
    """Run the job, and return each result under the name that a report of a mismatch gives it."""
    rng = np.random.default_rng(0)
    columns = np.concatenate(FEATURES).astype(np.uint32)
    features = CSR(np.cumsum([0, *map(len, FEATURES)]), columns, rng.random(len(columns), np.float32))
    rows = rng.integers(BLOCK_ROWS[:-1], BLOCK_ROWS[1:], (N_RATINGS, len(BLOCK_ROWS) - 1)).astype(np.uint32)
    targets = np.sign(rng.standard_normal(N_RATINGS, np.float32))
    design = Design(features, BLOCK_ROWS, BLOCK_FIELDS, FIELD_FEATURES, rows, targets, True, 0.1, FACTORS)
    factors = rng.random((FIELD_FEATURES[-1], STRIP), np.float32) * (np.arange(STRIP) < FACTORS)
    start = Embeddings(factors, rng.random(len(factors), np.float32))
    return _sweep(hardware, design, start) | _descent(hardware, design, start)
