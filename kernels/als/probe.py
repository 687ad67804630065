"""A tiny job for the check of first use: a half-step by each solver, on short rows and a longer one, and top-k."""

from typing import Any

import numpy as np

from coresift.kernels.als import Catalogue, NormalEquations, get_backend
from coresift.kernels.distance import Points
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import decoded
from coresift.kernels.sparse import CSR

TOLERANCE = 1e-3  # conjugate gradient works in float32
FACTORS = 16


def results(hardware: Hardware) -> dict[str, Any]:
    backend, rng, lengths = get_backend(hardware), np.random.default_rng(0), [0, 1, 5, 33, 150]
    columns = np.concatenate([np.sort(rng.permutation(160)[:length]) for length in lengths]).astype(np.uint32)
    rows = CSR(np.cumsum([0, *lengths]), columns, rng.integers(1, 6, len(columns)).astype(np.float32))
    items = rng.standard_normal((160, FACTORS), np.float32) / np.float32(4)
    users = rng.standard_normal((len(lengths), FACTORS), np.float32)
    other, start = hardware.upload(items), hardware.upload(users)

    found = {"the Gram matrix": (gram := backend.gram(hardware, other, FACTORS, np.array([0, 80, 160]), ONE_THREAD))}
    for name, steps in [("conjugate gradient", 3), ("Cholesky's method", 0)]:
        solver = backend.solver(hardware, rows, NormalEquations(FACTORS, True, steps, shift=0.0, scale=2.0, ridge=0.5))
        found[name] = hardware.download(solver.solve(gram, other, start, ONE_THREAD))
    ranker = backend.ranker(Catalogue(Points.unscaled(items), np.arange(len(items))), hardware)
    best, _ = decoded(ranker.best(Points.unscaled(users), rows, 3, ONE_THREAD))
    return found | {"the best items": best}
