"""A tiny ALS job, whose results on a GPU are compared with the CPU's before that GPU is first used.

It computes a Gram matrix, a half-step by each solver on short rows and a longer one, and a top-k.
"""

from typing import Any

import numpy as np

from coresift.kernels.als import Blocks, Catalogue, NormalEquations, get_backend
from coresift.kernels.distance import Points
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import decode_keys
from coresift.kernels.sparse import CSR

TOLERANCE = 1e-3  # conjugate gradient works in float32
FACTORS = 16  # one cache line, so that the rows need no padding


def results(hardware: Hardware) -> dict[str, Any]:
    """Run the job, and return each result under the name that a report of a mismatch gives it."""
    backend = get_backend(hardware)
    rng = np.random.default_rng(0)
    counts = [0, 1, 5, 33, 150]
    columns = np.concatenate([np.sort(rng.permutation(160)[:count]) for count in counts]).astype(np.uint32)
    rows = CSR(np.cumsum([0, *counts]), columns, rng.integers(1, 6, len(columns)).astype(np.float32))
    items = rng.standard_normal((160, FACTORS), np.float32) / np.float32(4)
    users = rng.standard_normal((len(counts), FACTORS), np.float32)
    other, start = hardware.upload(items), hardware.upload(users)

    gram = backend.gram(hardware, other, FACTORS, Blocks.upload(np.array([0, 80, 160]), hardware), ONE_THREAD)
    found = {"the Gram matrix": hardware.download(gram)}
    for name, cg_steps in [("conjugate gradient", 3), ("Cholesky's method", 0)]:
        equations = NormalEquations(FACTORS, True, cg_steps, shift=0.0, scale=2.0, ridge=0.5)
        solver = backend.solver(hardware, rows, equations)
        found[name] = hardware.download(solver.solve(gram, other, start, ONE_THREAD))
    ranker = backend.ranker(Catalogue(Points.unscaled(items), np.arange(len(items))), hardware)
    best, _ = decode_keys(ranker.best(Points.unscaled(users), rows, 3, ONE_THREAD))
    return found | {"the best items": best}
