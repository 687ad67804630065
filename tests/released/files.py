"""Writes a small file of every stored format, with what each gives when it is opened.

Run it once for each release, with that release installed: python -m tests.released.files FOLDER
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import coresift as cs

USERS = ["ana", "ana", "ana", "bo", "bo", "cy", "cy", "cy", "di", "di", "ed", "ed"]
ITEMS = [10, 20, 30, 10, 40, 20, 30, 50, 10, 60, 40, 60]
STARS = [5, 3, 4, 2, 5, 1, 4, 5, 3, 2, 4, 4]
ROWS = np.random.default_rng(0).uniform(-60, 60, (80, 2)).round(3)
EDGES = ["a", "b", "c", "c", "e"], ["b", "c", "a", "d", "f"]


def ratings():
    return cs.Ratings.from_arrays(USERS, ITEMS, STARS, range(len(USERS)))


def als(kind, iterations):
    """Every setting is spelled out, so that a change of a default changes nothing here."""
    settings = {"factors": 3, "regularization": 0.5, "iterations": iterations, "random_state": 1, "solver": "cholesky"}
    own = {"alpha": 2.0} if kind is cs.ImplicitALS else {"prior_count": 1.0, "bias_regularization": 2.0}
    return kind(**settings, **own)


def write(folder):
    for kind in (cs.ImplicitALS, cs.ExplicitALS):
        als(kind, 2).fit(ratings(), checkpoint=folder / f"{kind.__name__}-checkpoint.npz")
        als(kind, 4).fit(ratings()).save(folder / f"{kind.__name__}.npz")
    drop_in = cs.AlternatingLeastSquares(3, 0.5, iterations=3, random_state=1)
    drop_in.fit(ratings().to_sparse(), show_progress=False)
    drop_in.save(folder / "AlternatingLeastSquares.npz")
    for directed in (False, True):
        changing = cs.DynamicCloseness(cs.Graph.from_edges(*EDGES, directed=directed))
        changing.apply(["d", "a"], ["g", "b"], ["insert", "delete"])
        changing.save(folder / f"DynamicCloseness-{directed}.npz")
    for objective, metric in [("max_min", "haversine"), ("max_sum", "euclidean")]:
        stream = cs.CoresetStream(3, objective, metric, size=8)
        stream.update(ROWS[:30], ids=[f"row {i}" for i in range(30)])
        stream.update(ROWS[30:60], ids=[f"row {i}" for i in range(30, 60)])
        stream.save(folder / f"CoresetStream-{objective}.npz")
    cs.shard(cs.Graph.from_edges(*EDGES, [1, 2, 3, 4, 5], directed=True), folder / "graph.shards", shards=2)
    cs.shard(ratings(), folder / "ratings.shards", shards=2)


def _model(path):
    model = cs.load_model(path)
    found = [model.user_ids, model.item_ids, model.user_factors, model.item_factors]
    return [*found, *model.recommend("bo", N=2), *model.recommend_for([10, 50], [5, 4], N=2)]


def _drop_in(path):
    model = cs.AlternatingLeastSquares.load(path)
    return [model.user_factors, model.item_factors, *model.recommend(1, ratings().to_sparse()[[1]], N=2)]


def _resumed(path):
    """The callback shows that the first two iterations are not done again."""
    iterations = []
    with tempfile.TemporaryDirectory() as folder:
        model = als(getattr(cs, path.name.partition("-")[0]), 4)
        model.fit(ratings(), checkpoint=shutil.copy(path, folder), callback=lambda i, *_: iterations.append(i))
    return [iterations, model.user_factors, model.item_factors]


def _changing_graph(path):
    changing = cs.DynamicCloseness.load(path)
    before = [changing.labels.copy(), *changing.farness(), changing.harmonic(), changing.has_edge("a", "b")]
    changing.insert("g", "e")
    return [*before, *changing.farness()]


def _stream(path):
    stream = cs.CoresetStream.load(path)
    before = stream.result()
    after = stream.update(ROWS[60:], ids=[f"row {i}" for i in range(60, 80)]).result()
    return [value for found in (before, after) for value in (found.ids, found.indices, found.rows, found.value)]


def _graph_shards(path):
    shards = cs.open_shards(path)
    return [*shards.load().edges(), cs.pagerank(shards)]


def _rating_shards(path):
    shards = cs.open_shards(path)
    return [*shards.load().to_arrays(), als(cs.ImplicitALS, 2).fit(shards).item_factors]


READERS = {
    "ImplicitALS.npz": _model,
    "ExplicitALS.npz": _model,
    "AlternatingLeastSquares.npz": _drop_in,
    "ImplicitALS-checkpoint.npz": _resumed,
    "ExplicitALS-checkpoint.npz": _resumed,
    "DynamicCloseness-False.npz": _changing_graph,
    "DynamicCloseness-True.npz": _changing_graph,
    "CoresetStream-max_min.npz": _stream,
    "CoresetStream-max_sum.npz": _stream,
    "graph.shards": _graph_shards,
    "ratings.shards": _rating_shards,
}


if __name__ == "__main__":
    write(folder := Path(sys.argv[1]))
    expected = {name: [np.asarray(value).tolist() for value in read(folder / name)] for name, read in READERS.items()}
    (folder / "expected.json").write_text(json.dumps(expected).replace('], "', '],\n "') + "\n", encoding="utf-8")
