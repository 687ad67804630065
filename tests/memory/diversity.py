"""The rows of the table of memory for diversity."""

import numpy as np
import pandas as pd
import scipy.sparse

import coresift as cs
from tests.memory.inputs import ROWS
from tests.memory.measure import Call


def _distances(size, folder):
    line = np.random.default_rng(0).random(max(int((size / 4) ** 0.5), 30), np.float32)
    return abs(line - line[:, None])


def _frame(size, folder):
    rows = ROWS["tall"](size, folder)
    return pd.DataFrame(rows, index=np.arange(len(rows))[::-1] * 3)


def _some(*names):
    return {name: FORMS[name] for name in names}


def _as_documents(x, _):
    columns = np.random.default_rng(0).integers(2**14, size=x.shape)
    return scipy.sparse.csr_array((x.ravel(), (np.arange(x.size) // x.shape[1], columns.ravel())), (len(x), 2**14))


def _fed(rows, folder):
    return cs.CoresetStream(5).update(rows[:8000])


def _saved(rows, folder):
    _fed(rows, folder).save(folder / "stream.npz")
    return folder / "stream.npz"


def _with_columns(frame, folder):
    return frame, pd.Series(frame.index % 7, frame.index).sort_index()


FORMS = ROWS | {"frame": _frame, "equal": lambda size, folder: np.ones((max(size // 32, 30), 8), np.float32)}
MOST = 4e6  # bytes, for calls whose time grows with the square of the rows

CALLS = {
    "farthest_points": Call(ROWS, lambda x: cs.farthest_points(x, 5)),
    "farthest_points of all rows": Call(_some("tall"), lambda x: cs.farthest_points(x, len(x)), largest=MOST),
    "farthest_points by a radius": Call(_some("tall"), lambda x: cs.farthest_points(x, radius=0), largest=MOST),
    "farthest_points of a batch": Call(
        _some("uint8"),
        lambda x: cs.farthest_points(x, 5),
        lambda x, folder: list(x[: len(x) // 30 * 30].reshape(-1, 30, x.shape[1])),
    ),
    "farthest_points of a matrix": Call({"square": _distances}, lambda x: cs.farthest_points(x, 5, "precomputed")),
    "diversify": Call(_some("tall", "wide", "float16"), lambda x: cs.diversify(x, 5, effort=20)),
    "diversify by the sum": Call(_some("uint8", "equal"), lambda x: cs.diversify(x, 5, "max_sum", effort=20)),
    "diversify with labelled options": Call(
        _some("frame"),
        lambda given: cs.diversify(given[0], 5, "max_sum", effort=0, groups=given[1], quotas=1, relevance=given[1]),
        _with_columns,
    ),
    "diversify by core-sets": Call(
        _some("tall", "mapped", "uint8"), lambda x: cs.diversify(x, 5, method="coreset", effort=20)
    ),
    "diversify by core-sets for the sum": Call(
        _some("tall"), lambda x: cs.diversify(x, 5, "max_sum", method="coreset", parts=8, effort=0)
    ),
    "diversify by core-sets of mixed parts": Call(
        _some("wide"),
        lambda given: cs.diversify(given[0], 5, method="coreset", parts=given[1], selected=[0], effort=0),
        lambda x, folder: (x, np.arange(len(x)) % 3),
    ),
    "diversify by core-sets of a matrix": Call(
        {"square": _distances}, lambda x: cs.diversify(x, 5, metric="precomputed", method="coreset", parts=2, effort=0)
    ),
    "diversity": Call(_some("wide", "uint8"), lambda x: cs.diversity(x, np.arange(min(len(x), 3000)))),
    "diversity by the sum": Call(_some("tall"), lambda x: cs.diversity(x, range(min(len(x), 1500)), "max_sum")),
    "diverse_neighbors": Call(_some("tall", "float16"), lambda x: cs.diverse_neighbors(x, x[:4], 5)),
    "diverse_neighbors of many queries": Call(_some("mapped", "frame"), lambda x: cs.diverse_neighbors(x[:30], x, 3)),
    "diverse_neighbors among all rows": Call(_some("tall"), lambda x: cs.diverse_neighbors(x, x[:6], 3, among=10**12)),
    "nearest_neighbors": Call(_some("tall", "wide", "frame"), lambda x: cs.nearest_neighbors(x, 3), largest=MOST),
    "nearest_neighbors of many queries": Call(_some("mapped"), lambda x: cs.nearest_neighbors(x[:300], 3, x)),
    "nearest_neighbors, approximate": Call(_some("tall"), lambda x: cs.nearest_neighbors(x, 2, method="approximate")),
    "rerank": Call(
        _some("tall", "wide", "uint8"), lambda x: cs.rerank(x, np.broadcast_to(1.0, len(x)), 5, "dpp", 1, "euclidean")
    ),
    "Targeted": Call(_some("tall", "wide"), lambda x: cs.maximize(cs.Targeted(x, x[:5]), 3)),
    "Selection.labels": Call(
        _some("tall"), lambda picks: picks.counts, lambda x, _: cs.maximize(cs.FacilityLocation(x, candidates=x[:9]), 3)
    ),
    "SelectionStream": Call(
        _some("mapped"), lambda x: cs.SelectionStream(5, size=8, samples=99).update(x).result(), largest=MOST
    ),
    "ClusterStream.update": Call(_some("mapped", "wide"), lambda x: cs.ClusterStream(2, size=16).update(x)),
    "ClusterStream.result": Call(_some("wide"), cs.ClusterStream.result, lambda x, _: cs.ClusterStream(2).update(x)),
    **{
        f"{name} of sparse rows": Call(_some("tall"), call, _as_documents, largest=MOST)
        for name, call in {
            "nearest_neighbors": lambda x: cs.nearest_neighbors(x, 3, metric="cosine"),
            "farthest_points": lambda x: cs.farthest_points(x, 9),
            "FacilityLocation": lambda x: cs.maximize(cs.FacilityLocation(x, "jaccard"), 3),
            "KMeans": lambda x: cs.KMeans(3, max_iter=2).fit(x),
        }.items()
    },
    "deduplicate": Call(_some("tall", "wide"), lambda x: cs.deduplicate(x, 0.01), largest=MOST),
    "deduplicate, approximate": Call(_some("tall"), lambda x: cs.deduplicate(x, 0.01, method="approximate")),
    "deduplicate against": Call(_some("tall"), lambda x: cs.deduplicate(x, 0.01, against=x[:99])),
    "maximize by neighbours": Call(
        _some("tall", "wide"), lambda x: cs.maximize(cs.FacilityLocation(x), 0.2, method="neighbors"), largest=MOST
    ),
    "CoresetStream.update": Call(ROWS, lambda x: cs.CoresetStream(5, size=16).update(x)),
    "CoresetStream.update for the sum": Call(
        _some("mapped"), lambda x: cs.CoresetStream(5, "max_sum").update(x), largest=MOST
    ),
    "CoresetStream.update of a huge size": Call(_some("tall"), lambda x: cs.CoresetStream(5, size=10**12).update(x)),
    "CoresetStream.result": Call(_some("wide", "uint8"), lambda stream: stream.result(effort=20), _fed),
    "CoresetStream.merge": Call(_some("wide"), lambda stream: stream.merge(stream), _fed),
    "CoresetStream.save": Call(
        _some("wide"), lambda given: given[0].save(given[1] / "s.npz"), lambda x, folder: (_fed(x, folder), folder)
    ),
    "CoresetStream.load": Call(_some("wide"), cs.CoresetStream.load, _saved),
}
