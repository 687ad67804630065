"""The rows of the table of memory for submodular selection."""

import numpy as np
import scipy.sparse

import coresift as cs
from tests.memory.inputs import GRAPHS, ROWS
from tests.memory.measure import Call

ALL_PAIRS = 2**19  # bytes of narrow rows, of which a pass over all pairs takes about a second
WIDER = {form: make for form, make in ROWS.items() if form != "tall"}


def _square(size, dtype):
    line = np.random.default_rng(0).integers(0, 200, max(int((size / np.dtype(dtype).itemsize) ** 0.5), 30))
    return np.abs(line[:, None] - line).astype(dtype)


def _symmetric(matrix):
    return scipy.sparse.csr_array(matrix + matrix.T)


def _one_a_row(size):
    columns = np.arange(max(size // 9, 30), dtype=np.int32)[::-1]
    return scipy.sparse.csr_array((np.ones(len(columns), np.uint8), (columns[::-1], columns)))


def _sets(size, length):
    return np.random.default_rng(0).integers(0, size, (max(size // (56 + 40 * length), 30), length)).tolist()


MATRICES = {
    "float32": lambda size, folder: _square(size, np.float32),
    "uint8": lambda size, folder: _square(size, np.uint8),
    "oblong": ROWS["wide"],
    "sparse": lambda size, folder: _symmetric(GRAPHS["uint8"](size // 2, folder)),
    "one a row": lambda size, folder: _one_a_row(size),
}
SETS = {
    "tall": lambda size, folder: ROWS["tall"](4 * size, folder) < 50,
    "wide": lambda size, folder: ROWS["uint8"](size, folder) // 100,
    "sparse": MATRICES["sparse"],
    "one a row": MATRICES["one a row"],
    "short lists": lambda size, folder: _sets(size, 2),
    "long lists": lambda size, folder: _sets(size, 100),
    "words": lambda size, folder: [list(map(str, items)) for items in _sets(size, 100)],
}
SCORES = {"uint8": lambda size, folder: ROWS["uint8"](size, folder).ravel()}


def _made(objective):
    return lambda given, folder: objective(given)


def _constrained(scores):
    limits = {"groups": scores, "quotas": 2, "costs": scores, "budget": 3}
    return cs.maximize(cs.Modular(scores), 3, ids=range(len(scores)), selected=[1], **limits)


def _few_candidates(rows):
    return cs.FacilityLocation(rows, "cosine" if rows.shape[1] > 4 else "manhattan", candidates=rows[:20])


def _sum(rows):
    return cs.FeatureBased(rows) + 2 * cs.LogDet(rows) + cs.Modular(rows[:, 0])


def _picks(objective, **options):
    return lambda given: cs.maximize(objective(given), 3, **options)


def _forms(forms, *names):
    return {name: forms[name] for name in names}


CALLS = {
    "FacilityLocation": Call(WIDER, _picks(cs.FacilityLocation), largest=2**22),
    "FacilityLocation of narrow rows": Call(_forms(ROWS, "tall"), _picks(cs.FacilityLocation), largest=ALL_PAIRS),
    "FacilityLocation with few candidates": Call(_forms(ROWS, "tall", "mapped"), _picks(_few_candidates)),
    "FacilityLocation on a matrix": Call(MATRICES, _picks(lambda x: cs.FacilityLocation(x, "precomputed"))),
    "FacilityLocation.cost": Call(
        _forms(ROWS, "tall", "wide"), lambda f: f.cost(range(20)), _made(cs.FacilityLocation)
    ),
    "Objective.value": Call(_forms(ROWS, "tall"), lambda f: f.value(range(20)), _made(_sum)),
    "Objective.gains": Call(_forms(ROWS, "tall"), lambda f: f.gains([0]), _made(_few_candidates)),
    "Objective.normalized": Call(SCORES, lambda f: f.normalized(3), _made(cs.Modular)),
    "Coverage": Call(SETS, _picks(cs.Coverage)),
    "FeatureBased": Call(_forms(ROWS, "tall", "float16"), _picks(cs.FeatureBased)),
    "GraphCut": Call(_forms(ROWS, "wide", "uint8"), _picks(cs.GraphCut), largest=2**22),
    "GraphCut on similarities": Call(_forms(MATRICES, "sparse"), _picks(cs.GraphCut)),
    "GraphCut on distances": Call(_forms(MATRICES, "uint8", "sparse"), _picks(lambda x: cs.GraphCut(x, "precomputed"))),
    "GraphCut on a graph": Call(_forms(GRAPHS, "tall", "mapped"), _picks(cs.GraphCut)),
    "LogDet": Call(_forms(ROWS, "tall", "wide", "float16"), _picks(cs.LogDet)),
    "Modular": Call(SCORES, _picks(cs.Modular)),
    "maximize a sum": Call(_forms(ROWS, "tall"), _picks(_sum)),
    "maximize with constraints": Call(SCORES, _constrained),
    "maximize by stochastic greedy": Call(_forms(SETS, "one a row"), _picks(cs.Coverage, method="stochastic")),
    "maximize by a sample": Call(ROWS, _picks(cs.FacilityLocation, method="sample", samples=2000)),
    "maximize by core-sets": Call(_forms(ROWS, "mapped"), _picks(cs.FacilityLocation, method="coreset"), largest=2**22),
    "maximize by core-sets on a sample": Call(
        _forms(ROWS, "tall", "wide", "uint8"), _picks(cs.FacilityLocation, method="coreset", samples=200)
    ),
    "maximize by replicated core-sets": Call(
        _forms(SETS, "sparse"), _picks(cs.Coverage, method="coreset", replication=4, last_round="pseudo_greedy")
    ),
}
