"""The readers against pandas and Arrow, and each command against a whole script. Both write a CSV file."""

import contextlib
import csv
import functools
import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import igraph
import numpy as np
import pandas as pd
import pyarrow.csv

import coresift as cs
from bench import rows
from bench.gaps import Case, close, of_size, same
from bench.gaps.of_graphs import edges_of, numbered
from bench.gaps.of_ratings import stars_of

IGRAPH = """import igraph, pandas as pd
g = igraph.Graph.DataFrame(pd.read_csv("{}.csv"), directed=False)
pd.Series(g.{}).to_csv("theirs.csv")"""
ROWS = """import pandas as pd
x = pd.read_csv("rows.csv")
{}.to_csv("theirs.csv")"""
RATINGS = """import pandas as pd, scipy.sparse
r = pd.read_csv("ratings.csv")
matrix = scipy.sparse.csr_matrix((r.rating, (pd.factorize(r.user)[0], pd.factorize(r.item)[0])))
{}.to_csv("theirs.csv")"""


def _n_items(path):
    with np.load(path) as archive:
        return len(archive["item_factors"])


def _n_stored(path):
    with cs.GraphStore(path, read_only=True) as store:
        return store.n_edges


def _n_in_database(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM e").fetchone()[0]


ALS = """import implicit.cpu.als, threadpoolctl
threadpoolctl.threadpool_limits(1, "blas")
model = implicit.cpu.als.AlternatingLeastSquares(24, iterations=8)
"""
COMMANDS = {
    "closeness few.csv": IGRAPH.format("few", "closeness()"),
    "betweenness few.csv": IGRAPH.format("few", "betweenness()"),
    "eccentricity few.csv": IGRAPH.format("few", "eccentricity()"),
    "pagerank edges.csv": IGRAPH.format("edges", "pagerank()"),
    "components edges.csv": IGRAPH.format("edges", "components().membership"),
    "triangles edges.csv": IGRAPH.format("edges", "transitivity_local_undirected()"),
    "cores edges.csv": IGRAPH.format("edges", "coreness()"),
    "communities edges.csv": IGRAPH.format("edges", "community_label_propagation().membership"),
    "forest few.csv": IGRAPH.format("few", "spanning_tree().get_edgelist()"),
    "strong-components edges.csv --directed": IGRAPH.format("edges", "components().membership").replace(
        "False", "True"
    ),
    "follow edges.csv --user 3 --method common_neighbors": IGRAPH.format("edges", "cocitation(3)[0]").replace(
        ".to_csv", ".drop([3, *g.neighbors(3)]).nlargest(10).to_csv"
    ),
    "stream few.csv events.csv --every 1": """import igraph, pandas as pd
g, leaders = igraph.Graph.DataFrame(pd.read_csv("few.csv"), directed=False), []
for source, target in pd.read_csv("events.csv").values.tolist():
    g.add_edge(source, target)
    leaders.append((scores := pd.Series(g.closeness())).nlargest(3))
scores.to_csv("theirs.csv")""",
    "recommend model.npz --all": ALS
    + RATINGS.format(
        "items, scores = model.load('peer.npz').recommend(list(range(matrix.shape[0])), matrix)\n"
        "pd.DataFrame(dict(item=items.ravel(), score=scores.ravel()))"
    ),
    "select rows.csv -k 20 --method sample": ROWS.format(
        "from sklearn import cluster, metrics; centres = cluster.KMeans(20).fit(x.values).cluster_centers_\n"
        "pd.Series(metrics.pairwise_distances_argmin(centres, x.values))"
    ),
    "dedup rows.csv --radius 0.5": ROWS.format(
        "import scipy.spatial; x.drop({row for _, row in scipy.spatial.KDTree(x).query_pairs(0.5)})"
    ),
    "diversify rows.csv -k 20": ROWS.format("import fpsample; pd.Series(fpsample.fps_sampling(x.values, 20))"),
    "cluster rows.csv -k 10 --unbalanced": ROWS.format(
        "import sklearn.cluster; pd.Series(sklearn.cluster.KMeans(10).fit_predict(x))"
    ),
    "similar ratings.csv -k 2": RATINGS.format(
        "import similaripy; s = similaripy.jaccard(matrix.T, k=3, binary=True, verbose=False).tocoo()\n"
        "pd.DataFrame(dict(item=s.row, other=s.col, score=s.data)).groupby('item').head(2)"
    ),
}
FITTED = RATINGS.rpartition("\n")[0] + "\n" + ALS + "model.fit(matrix, show_progress=False); model.save('theirs.npz')"
SQLITE = """import pandas as pd, sqlite3
with sqlite3.connect("theirs.db") as database:
    database.execute("CREATE TABLE e (u, v, PRIMARY KEY (u, v)) WITHOUT ROWID")
    database.executemany("INSERT INTO e VALUES (?, ?)", pd.read_csv("edges.csv").values.tolist())
    database.execute("CREATE INDEX backward ON e (v, u)")"""
SORTED = """import pandas as pd
pd.read_csv("edges.csv").sort_values(["target", "source"]).to_parquet("theirs.parquet")"""
TRAIN = "train ratings.csv --kind implicit --no-tune --holdout 0 --factors 24 --iterations 8 -o"
MAKERS = {
    f"{TRAIN} ours.npz": (FITTED, "theirs.npz", lambda path: len(cs.load_model(path).item_ids), _n_items),
    "update model.npz later.csv -o ours.npz": (
        FITTED,
        "theirs.npz",
        lambda path: len(cs.load_model(path).item_ids),
        _n_items,
    ),
    "shard edges.csv ours.shards": (
        SORTED,
        "theirs.parquet",
        lambda path: cs.open_shards(path).n_edges,
        lambda path: len(pd.read_parquet(path)),
    ),
    "store load ours.store edges.csv": (SQLITE, "theirs.db", _n_stored, _n_in_database),
}
"""Commands that write no table: the script, its output, and how to count what is in ours and in theirs."""


def write_inputs(folder, size):
    for name, n in {"edges": of_size(size, 40, 30_000), "few": of_size(size, 40, 600)}.items():
        pd.DataFrame(edges_of(n).T, columns=["source", "target"]).to_csv(folder / f"{name}.csv", index=False)
    pd.DataFrame(rows.clustered(of_size(size, 100, 10_000), 12)).add_prefix("x").to_csv(
        folder / "rows.csv", index=False
    )
    stars = stars_of(size)
    pd.DataFrame({"user": stars.row, "item": stars.col, "rating": stars.data}).to_csv(
        folder / "ratings.csv", index=False
    )
    pd.read_csv(folder / "ratings.csv")[-20:].to_csv(folder / "later.csv", index=False)
    events = np.random.default_rng(0).choice(40, (20, 2), replace=False)
    pd.DataFrame(events, columns=["source", "target"]).to_csv(folder / "events.csv", index=False)


def readers(folder):
    edges, table, ratings = (folder / f"{name}.csv" for name in ("edges", "rows", "ratings"))

    def beside(call, ours, path, count):
        peers = {
            "pandas": lambda: count(pd.read_csv(path)),
            "Arrow": lambda: count(pyarrow.csv.read_csv(path).to_pandas()),
        }
        return Case(call, functools.partial(ours, path), peers)

    def n_vertices(frame):
        return len(numbered(frame.source, frame.target)[0])

    def n_ids(frame):
        return [len(pd.factorize(ids, sort=True)[1]) for ids in (frame.user, frame.item)]

    def our_ids(path):
        r = cs.read_ratings(path)
        return r.n_users, r.n_items

    def events():
        with edges.open(newline="") as file:
            return len([(int(u), int(v)) for u, v in itertools.islice(csv.reader(file), 1, None)])

    yield Case("read_events", lambda: len(list(cs.read_events(edges))), {"csv": events})
    yield beside("read_graph", lambda path: cs.read_graph(path).n_vertices, edges, n_vertices)
    yield beside("read_ratings", our_ids, ratings, n_ids)
    yield beside("read_table", lambda path: cs.read_table(path).to_pandas().shape, table, lambda frame: frame.shape)
    yield beside("read_rows", lambda path: cs.read_rows(path).shape, table, lambda frame: frame.to_numpy().shape)


def stores(folder):
    """Each call makes a new folder or file, since a store would add to an old one."""
    source, target = pd.read_csv(folder / "edges.csv").to_numpy().T
    paths = (folder / f"store {number}" for number in itertools.count())
    hub = int(source[0])

    def our_store(path):
        store = cs.GraphStore(path)
        store.insert(source, target)
        return store

    def their_store(path):
        database = sqlite3.connect(path)
        with database:
            database.execute("CREATE TABLE e (u, v, PRIMARY KEY (u, v)) WITHOUT ROWID")
            database.executemany("INSERT INTO e VALUES (?, ?)", zip(source.tolist(), target.tolist(), strict=True))
            database.execute("CREATE INDEX backward ON e (v, u)")
        return contextlib.closing(database)

    def our_count():
        with our_store(next(paths)) as store:
            return store.n_edges

    def their_count():
        with their_store(next(paths)) as database:
            return database.execute("SELECT count(*) FROM e").fetchone()[0]

    yield Case("GraphStore.insert", our_count, {"SQLite": their_count})
    with our_store(next(paths)) as store, their_store(next(paths)) as database:

        def asked(query):
            return {"SQLite": lambda: [v for (v,) in database.execute(query, {"u": hub})]}

        near = "SELECT v FROM e WHERE u = :u"
        far = f"SELECT v FROM e WHERE u IN ({near}) AND v NOT IN ({near}) GROUP BY v ORDER BY count(*) DESC"
        yield Case("GraphStore.neighbors", lambda: store.neighbors(hub), asked(near), same_members)
        yield Case("GraphStore.two_hop", lambda: store.two_hop(hub).labels, asked(far), same_members)

    def through_shards():
        return cs.pagerank(cs.shard(folder / "edges.csv", next(paths))).max()

    def in_memory():
        return max(igraph.Graph(pd.read_csv(folder / "edges.csv").to_numpy().tolist()).pagerank())

    yield Case("shard, pagerank", through_shards, {"igraph": in_memory}, functools.partial(close, tolerance=1e-3))


def same_members(ours, theirs):
    assert sorted(ours) == sorted(theirs)


def run(folder, *arguments):
    installed = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # pip leaves bytecode, as it has for the peers
    subprocess.run([sys.executable, *arguments], cwd=folder, env=installed, check=True, capture_output=True)


def lines_written(folder, output, *arguments):
    run(folder, *arguments)
    return (folder / output).read_bytes().count(b"\n")


def made_anew(folder, output, *arguments):
    path = folder / output
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    run(folder, *arguments)
    return path


def makers(folder):
    for command, (script, their_output, our_count, their_count) in MAKERS.items():
        words = command.split()
        yield Case(
            f"coresift {words[0]}",
            functools.partial(made_anew, folder, next(w for w in words if "ours." in w), "-m", "coresift", *words),
            {"a script": functools.partial(made_anew, folder, their_output, "-c", script)},
            lambda ours, theirs, counts=(our_count, their_count): same(counts[0](ours), counts[1](theirs)),
        )


def cases(size):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(folder, size)
        yield from readers(folder)
        yield from stores(folder)
        run(folder, "-m", "coresift", *TRAIN.split(), "model.npz")
        run(folder, "-c", FITTED.replace("theirs", "peer"))
        yield from makers(folder)
        for command, script in COMMANDS.items():
            arguments = "-m", "coresift", *command.split(), "-o", "ours.csv"
            yield Case(
                f"coresift {command.split()[0]}",
                functools.partial(lines_written, folder, "ours.csv", *arguments),
                {"a script": functools.partial(lines_written, folder, "theirs.csv", "-c", script)},
                functools.partial(close, tolerance=0.05),
            )
