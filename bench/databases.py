"""Embedded databases that hold a graph, each with the queries of `GraphStore`, and its own form of result.

The two SQL databases have an index for each direction. Neither has a search from both ends, so Python asks them for
one level at a time, which is far faster than a recursive query.
"""

import json
import sqlite3

import duckdb
import ladybug
import numpy as np
import pyarrow as pa
import pyarrow.parquet

MAX_UNSORTED = 2**21  # edges

TWO_HOP = """
SELECT b.target, count(*) AS paths FROM edges a JOIN edges b ON b.source = a.target
WHERE a.source = $1 AND b.target != $1 AND b.target NOT IN (SELECT target FROM edges WHERE source = $1)
GROUP BY b.target ORDER BY paths DESC
"""


class _Sql:
    def neighbors(self, v):
        return self.db.execute("SELECT target FROM edges WHERE source = ?", (v,)).fetchall()

    def in_neighbors(self, v):
        return self.db.execute("SELECT source FROM edges WHERE target = ?", (v,)).fetchall()

    def two_hop(self, v):
        return self.db.execute(self.two_hop_query, (v,)).fetchall()

    def shortest_path(self, u, v):
        parents, frontiers = ({u: None}, {v: None}), [[u], [v]]
        meeting = u if u == v else None
        while meeting is None and all(frontiers):
            end = len(frontiers[0]) > len(frontiers[1])
            arcs, frontiers[end] = self.arcs_from(frontiers[end], *("source", "target")[:: -1 if end else 1]), []
            for tail, head in arcs:
                if head not in parents[end]:
                    parents[end][head] = tail
                    frontiers[end].append(head)
                    if head in parents[not end]:
                        meeting = head
                        break
        if meeting is None:
            return None
        path = [meeting]
        for own in parents:
            path.reverse()
            while own[path[-1]] is not None:
                path.append(own[path[-1]])
        return path

    def close(self):
        self.db.close()


class SQLite(_Sql):
    """As durable as a store, and as open to readers. All its pages are cached. Many edges are loaded in order."""

    two_hop_query = TWO_HOP.replace("$1", "?1")

    def __init__(self, folder, edges, batch_size=None):
        self.db = sqlite3.connect(folder / "edges.sqlite")
        for setting in ("journal_mode = WAL", "synchronous = FULL", "cache_size = -1000000", "mmap_size = 4000000000"):
            self.db.execute(f"PRAGMA {setting}")
        self.db.execute("CREATE TABLE edges (source INT, target INT, PRIMARY KEY (source, target)) WITHOUT ROWID")
        index = "CREATE INDEX IF NOT EXISTS by_target ON edges (target, source)"
        if batch_size is None and edges.shape[1] > MAX_UNSORTED:
            keys = np.sort(edges[0].astype(np.int64) << 32 | edges[1])
            edges, batch_size = keys.view(np.int32).reshape(-1, 2).T[::-1], MAX_UNSORTED
        else:
            self.db.execute(index)
        for first in range(0, edges.shape[1], batch_size := batch_size or edges.shape[1]):
            with self.db:
                rows = zip(*edges[:, first : first + batch_size].tolist(), strict=True)
                self.db.executemany("INSERT OR REPLACE INTO edges VALUES (?, ?)", rows)
        self.db.execute(index)
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def arcs_from(self, frontier, near, far):
        query = f"SELECT {near}, {far} FROM json_each(?) CROSS JOIN edges ON {near} = value"
        return self.db.execute(query, (json.dumps(frontier),))


class DuckDB(_Sql):
    two_hop_query = TWO_HOP

    def __init__(self, folder, edges, threads):
        self.db = duckdb.connect(folder / "edges.duckdb", config={"threads": threads})
        self.db.register("given", pa.table(list(edges), ["source", "target"]))
        self.db.execute("CREATE TABLE edges AS SELECT DISTINCT * FROM given ORDER BY source, target")
        self.db.execute(
            "CREATE INDEX by_source ON edges (source); CREATE INDEX by_target ON edges (target); CHECKPOINT"
        )

    def arcs_from(self, frontier, near, far):
        listed = f"SELECT unnest('{frontier}'::BIGINT[])"
        return self.db.execute(f"SELECT {near}, {far} FROM edges WHERE {near} IN ({listed})").fetchall()


class Ladybug:
    """The successor of Kùzu."""

    def __init__(self, folder, edges, threads):
        self.database = ladybug.Database(str(folder / "edges.lbug"), buffer_pool_size=2**33, max_num_threads=threads)
        self.db = ladybug.Connection(self.database)
        self.db.execute("CALL var_length_extend_max_depth = 100")
        keys = np.sort(edges[0].astype(np.int64) << 32 | edges[1])
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        distinct = pa.table([keys >> 32, keys & 0xFFFFFFFF], ["source", "target"])
        self.db.execute("CREATE NODE TABLE V(id INT64 PRIMARY KEY); CREATE REL TABLE E(FROM V TO V)")
        for name, table in [("V", pa.table({"id": np.flatnonzero(np.bincount(edges.ravel()))})), ("E", distinct)]:
            pyarrow.parquet.write_table(table, path := folder / f"{name}.parquet")
            self.db.execute(f"COPY {name} FROM '{path}'")
            path.unlink()

    def _rows(self, query, **parameters):
        return self.db.execute(query, parameters).get_all()

    def neighbors(self, v):
        return self._rows("MATCH (a:V {id: $v})-[:E]->(b:V) RETURN b.id", v=v)

    def in_neighbors(self, v):
        return self._rows("MATCH (a:V {id: $v})<-[:E]-(b:V) RETURN b.id", v=v)

    def two_hop(self, v):
        pattern = "MATCH (a:V {id: $v})-[:E]->(:V)-[:E]->(c:V) WHERE c.id <> $v AND NOT EXISTS { MATCH (a)-[:E]->(c) }"
        return self._rows(f"{pattern} RETURN c.id, count(*) AS paths ORDER BY paths DESC", v=v)

    def shortest_path(self, u, v):
        pattern = "MATCH p = (a:V {id: $u})-[:E* SHORTEST 1..100]->(b:V {id: $v})"
        rows = self._rows(f"{pattern} RETURN properties(nodes(p), 'id')", u=u, v=v)
        return rows[0][0] if rows else None

    def close(self):
        self.db.close()
        self.database.close()
