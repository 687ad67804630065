"""A tiny ALS job, whose results on a GPU are compared with the CPU's before that GPU is first used.

It computes a Gram matrix, a half-step by each solver on short rows and a longer one, a sampled and a sparse one, and a
top-k. It also draws factors and sorts ratings, as the beginning of a fit does.
"""

from typing import Any

import numpy as np

from coresift.kernels import sparse
from coresift.kernels.als import Blocks, Catalogue, Factors, Noise, NormalEquations, get_backend
from coresift.kernels.als.starts import RandomStart
from coresift.kernels.distance import Points
from coresift.kernels.distance.probe import worst_rounding as worst_rounding
from coresift.kernels.hardware import Hardware
from coresift.kernels.jobs import ONE_THREAD
from coresift.kernels.rankings import decode_keys
from coresift.kernels.sparse import CSR, sorts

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

    exact = NormalEquations(FACTORS, True, 0, shift=0.0, scale=2.0, ridge=0.5)
    gram = backend.gram(hardware, other, exact, Blocks.upload(np.array([0, 80, 160]), hardware), ONE_THREAD)
    found = {"the Gram matrix": hardware.download(gram)}
    for name, cg_steps in [("conjugate gradient", 3), ("Cholesky's method", 0)]:
        solver = backend.solver(hardware, rows, exact._replace(cg_steps=cg_steps))
        found[name] = hardware.download(solver.solve(gram, other, start, ONE_THREAD))
    found |= _variants(hardware, rows, other)
    ranker = backend.ranker(Catalogue(Points.unscaled(items), np.arange(len(items))), hardware)
    best, _ = decode_keys(ranker.best(Points.unscaled(users), rows, 3, ONE_THREAD))
    return found | {"the best items": best} | _beginning(hardware, rows, len(items))


def _variants(hardware: Hardware, rows: CSR, other: Factors) -> dict[str, Any]:
    backend = get_backend(hardware)
    plain = NormalEquations(FACTORS, False, 0, 3.0, 1.0, 0.5, pinned=FACTORS - 1, bias=FACTORS - 2, bias_ridge=0.5)
    noise = hardware.allocate((rows.n, FACTORS), np.float32)
    backend.fill_noise(hardware, Noise(stream=3**40, first_row=7, columns=FACTORS, deviation=0.5), noise, ONE_THREAD)
    variants = {
        "a sample of factors": (plain._replace(sampled=True), np.eye(FACTORS) + 0.1),
        "sparse factors": (plain._replace(zeros=5), np.empty((0, 0))),
    }
    return {
        name: hardware.download(backend.solver(hardware, rows, equations).solve(gram, other, noise, ONE_THREAD))
        for name, (equations, gram) in variants.items()
    }


def _beginning(hardware: Hardware, rows: CSR, n_items: int) -> dict[str, Any]:
    """The factors are compared as integers, since they must have the same bits."""
    start = RandomStart(state=3**80, increment=5**55, skipped=7, shape=(5, FACTORS - 1), scale=0.01)
    drawn = hardware.download(get_backend(hardware).random_factors(hardware, start, FACTORS))
    backend = sparse.get_backend(hardware)
    _, by_item = backend.with_transpose(hardware, rows, sorts.offsets_of(rows.columns, n_items))
    merged = backend.distinct(hardware, rows._replace(columns=rows.columns % np.uint32(100)), n_items, adding=True)
    return {
        "random factors": drawn.view(np.uint32),
        "the ratings by item": hardware.download(by_item.columns),
        "merged ratings": merged.values,
    }
