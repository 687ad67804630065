"""A store behaves as a dict of edges does, through flushes, merges and reopenings."""

import collections
import shutil
import tempfile
from pathlib import Path

import networkx as nx
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import coresift as cs

VERTEX = st.integers(0, 7)
TYPE = st.sampled_from([None, "a", 7])
KEY = st.tuples(VERTEX, VERTEX, TYPE)
VALUES = {"n": st.integers(-5, 5), "x": st.sampled_from([1, 2.5]), "note": st.text("aé\0", max_size=2)}
NAMES = st.sets(st.sampled_from(sorted(VALUES)))
FILTER = st.sampled_from([None, "", "a", 7, "never"])
DIRECTION = st.sampled_from(["out", "in", "both"])
SPELLINGS = {"dense": int, "scattered": lambda v: (v - 3) * 10**15, "text": "v{}".format}
SPELLINGS["mixed"] = lambda v: f"v{v}" if v % 2 else v


def without_none(values):
    return {name: value for name, value in values.items() if value is not None}


def pairs_of(edges, wanted):
    return collections.Counter((u, v) for u, v, kind in edges if wanted in (None, kind or ""))


class StoreAgainstDict(RuleBasedStateMachine):
    @initialize(spelling=st.sampled_from(sorted(SPELLINGS)), buffer_size=st.sampled_from([64, 200, 10**4]))
    def open(self, spelling, buffer_size):
        self.folder, self.buffer_size, self.label = Path(tempfile.mkdtemp()), buffer_size, SPELLINGS[spelling]
        self.store = cs.GraphStore(self.folder, buffer_size=buffer_size)
        self.reader = cs.GraphStore(self.folder, read_only=True)
        self.edges, self.vertices, self.snapshots = {}, {}, []

    def teardown(self):
        if hasattr(self, "store"):
            self.store.close()
            self.reader.close()
            shutil.rmtree(self.folder)

    def labelled(self, keys):
        return [(self.label(u), self.label(v), kind) for u, v, kind in keys]

    @staticmethod
    def draw_properties(data, count):
        """Return columns, and the same as a dict for each row."""
        names = sorted(data.draw(NAMES))
        columns = {
            name: data.draw(st.lists(st.none() | VALUES[name], min_size=count, max_size=count)) for name in names
        }
        return columns, [{name: columns[name][row] for name in names} for row in range(count)]

    def put(self, key, values):
        self.edges[key] = without_none(values)
        for end in key[:2]:
            self.vertices.setdefault(end, {})

    @rule(keys=st.lists(KEY, min_size=1, max_size=8), data=st.data())
    def insert(self, keys, data):
        keys = self.labelled(keys)
        columns, rows = self.draw_properties(data, len(keys))
        self.store.insert(*map(list, zip(*keys, strict=True)), **columns)
        for key, values in zip(keys, rows, strict=True):
            self.put(key, values)

    @rule(rng=st.randoms(use_true_random=True), count=st.sampled_from([5, 40, 300]))
    def apply(self, rng, count):
        keys = self.labelled((rng.randrange(8), rng.randrange(8), rng.choice([None, None, "a"])) for _ in range(count))
        inserts = [rng.random() < 0.3 for _ in keys]
        source, target, types = map(list, zip(*keys, strict=True))
        self.store.apply(source, target, inserts, types, n=list(range(count)))
        for number, (key, is_insertion) in enumerate(zip(keys, inserts, strict=True)):
            if is_insertion:
                self.put(key, {"n": number})
            else:
                self.edges.pop(key, None)

    @rule(u=VERTEX, v=VERTEX)
    def insert_one(self, u, v):
        self.store.insert(self.label(u), self.label(v))
        self.put((self.label(u), self.label(v), None), {})

    @rule(keys=st.lists(KEY, min_size=1, max_size=4), data=st.data())
    def delete(self, keys, data):
        keys = self.labelled(keys) + ([data.draw(st.sampled_from(list(self.edges)))] if self.edges else [])
        assert self.store.delete(*map(list, zip(*keys, strict=True))) == len(self.edges.keys() & set(keys))
        for key in keys:
            self.edges.pop(key, None)

    @precondition(lambda self: self.edges)
    @rule(data=st.data())
    def update(self, data):
        keys = data.draw(st.lists(st.sampled_from(list(self.edges)), min_size=1, max_size=3))
        columns, rows = self.draw_properties(data, len(keys))
        self.store.update(*map(list, zip(*keys, strict=True)), **columns)
        for key, values in zip(keys, rows, strict=True):
            self.put(key, self.edges[key] | values)

    @rule(chosen=st.lists(VERTEX, min_size=1, max_size=3), data=st.data())
    def set_vertices(self, chosen, data):
        labels = list(map(self.label, chosen))
        columns, rows = self.draw_properties(data, len(labels))
        self.store.set_vertices(labels, **columns)
        for label, values in zip(labels, rows, strict=True):
            self.vertices[label] = without_none(self.vertices.get(label, {}) | values)

    @rule(chosen=st.lists(VERTEX, max_size=2))
    def remove_vertices(self, chosen):
        labels = list(map(self.label, chosen))
        assert self.store.remove_vertices(labels) == len(self.vertices.keys() & set(labels))
        self.vertices = {label: values for label, values in self.vertices.items() if label not in labels}
        self.edges = {key: values for key, values in self.edges.items() if not set(key[:2]) & set(labels)}

    @rule()
    def compact(self):
        self.store.compact()

    @rule()
    def reopen(self):
        self.store.close()
        self.store = cs.GraphStore(self.folder, buffer_size=self.buffer_size)

    @rule(wanted=FILTER, direction=DIRECTION, by_reader=st.booleans())
    def query(self, wanted, direction, by_reader):
        store = self.reader if by_reader else self.store
        graph = nx.DiGraph(list(pairs_of(self.edges, wanted)))
        graph.add_nodes_from(self.vertices)
        graph = {"out": graph, "in": graph.reverse(), "both": graph.to_undirected()}[direction]
        order = store.labels.tolist().index
        for v in graph:
            assert store.neighbors(v, direction, wanted).tolist() == sorted(graph[v], key=order)
            counts = collections.Counter(
                w for friend in graph[v] for w in graph[friend] if w != v and w not in graph[v]
            )
            found = store.two_hop(v, direction, wanted)
            expected = sorted(counts.items(), key=lambda pair: (-pair[1], order(pair[0])))
            assert list(zip(found.labels.tolist(), found.counts.tolist(), strict=True)) == expected
            lengths = nx.single_source_shortest_path_length(graph, v)
            for w in graph:
                path = store.shortest_path(v, w, direction, wanted)
                assert (path is not None) == (w in lengths)
                if path is not None:
                    assert (path[0], path[-1], len(path)) == (v, w, lengths[w] + 1)
                    assert nx.is_path(graph, path.tolist())

    @rule(wanted=FILTER, directed=st.booleans())
    def take_snapshot(self, wanted, directed):
        snapshot = self.reader.snapshot(wanted, directed=directed)
        self.snapshots.append((snapshot, wanted, pairs_of(self.edges, wanted), set(self.vertices)))

    @precondition(lambda self: self.snapshots)
    @rule(data=st.data())
    def look_back(self, data):
        snapshot, wanted, pairs, vertices = data.draw(st.sampled_from(self.snapshots))
        source, target, _ = snapshot.load().edges()
        assert collections.Counter(zip(source.tolist(), target.tolist(), strict=True)) == pairs
        assert set(snapshot.labels.tolist()) == vertices

        link = tuple if snapshot.directed else frozenset
        before, after = set(map(link, pairs)), set(map(link, pairs_of(self.edges, wanted)))
        changes = self.store.snapshot(wanted, directed=snapshot.directed).changes_since(snapshot)
        found = list(map(link, zip(changes.source.tolist(), changes.target.tolist(), strict=True)))
        assert len(found) == len(before ^ after)
        assert dict(zip(found, changes.inserts, strict=True)) == {pair: pair in after for pair in before ^ after}
        assert set(changes.added_vertices.tolist()) == self.vertices.keys() - vertices
        assert set(changes.removed_vertices.tolist()) == vertices - self.vertices.keys()

    @rule(key=KEY, by_reader=st.booleans())
    def read_properties(self, key, by_reader):
        store = self.reader if by_reader else self.store
        for each in [*self.labelled([key]), *list(self.edges)[-8:]]:
            assert store.edge(*each) == self.edges.get(each)
        assert [store.vertex(self.label(v)) for v in range(8)] == [self.vertices.get(self.label(v)) for v in range(8)]

    @invariant()
    def holds_the_same(self):
        assert (self.store.n_vertices, self.store.n_edges) == (len(self.vertices), len(self.edges))
        rows = self.store.edges().to_pylist()  # a column of mixed ids or types is text
        found = {(str(row.pop("source")), str(row.pop("target")), str(row.pop("type", None))): row for row in rows}
        expected = {tuple(map(str, key)): values for key, values in self.edges.items()}
        assert {key: without_none(row) for key, row in found.items()} == expected


TestStoreAgainstDict = StoreAgainstDict.TestCase
TestStoreAgainstDict.settings = settings(max_examples=30, stateful_step_count=40)
