"""The queries of `GraphStore`. Those for one vertex take microseconds, so they make as few calls as they can."""

from time import monotonic
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.store import edits
from coresift.data.store.changes import Moment
from coresift.data.store.edge_types import type_filter
from coresift.data.store.listing import CELL_BYTES, EdgeListing, table_of
from coresift.data.store.properties import NUMBERS, Columns, row_of
from coresift.data.store.search import DIRECTIONS, Searcher, TwoHop
from coresift.data.store.snapshots import Snapshot, checked_property
from coresift.data.store.tree import Tree
from coresift.dispatch.settings import current, flag, positive_integer
from coresift.kernels.store import ANY_TYPE, OUT, queries
from coresift.kernels.types import I64Array

Direction = Literal["out", "in", "both"]


class StoreQueries:
    """All that `GraphStore` can do without writing."""

    _tree: Tree

    def _prepare(self, v: Any, name: str, direction: str, edge_type: Any) -> tuple[Searcher, int, int, int]:
        """Return the searcher, and the numbers of a query's vertex, direction and type. The caller holds the lock."""
        tree = self._tree
        if monotonic() >= tree.fresh_until:
            tree.current()
        try:
            side = DIRECTIONS[direction]
        except (KeyError, TypeError):
            side = DIRECTIONS[arrays.choice(direction, "direction", DIRECTIONS)]
        vertex = tree.vertices.find_one(v)
        if vertex < 0:
            raise self._unknown(v, name)
        return tree.searcher, vertex, side, ANY_TYPE if edge_type is None else self._type(edge_type)

    def _type(self, name: Any) -> int:
        return type_filter(self._tree.manifest["types"], name)

    def _unknown(self, v: Any, name: str) -> ValueError:
        example = "".join(f"; its labels are like {label!r}" for label in self._tree.vertices.labels[:1].tolist())
        return ValueError(f"{name} is {v!r:.60}, which is not a vertex of the store{example}")

    def __contains__(self, v: Any) -> bool:
        with self._tree.lock:
            self._tree.catch_up()
            return self._tree.vertices.find_one(v) >= 0

    def neighbors(self, v: Any, direction: Direction = "out", type: Any = None) -> NDArray[Any]:
        """Return the labels of the vertices that `v` has an edge to, each once, in the order of `labels`.

        Parameters
        ----------
        v : label
        direction : {"out", "in", "both"}, default "out"
            ``"in"`` gives those with an edge to `v`.
        type : str or int, optional
            Follow only edges of this type, or with ``""`` only those without one. By default, all.
        """
        tree = self._tree
        with tree.lock:
            searcher, vertex, side, edge_type = self._prepare(v, "v", direction, type)
            out = searcher.out
            size = queries.neighbors(searcher.table, searcher.work, side, vertex, edge_type, out)
            return tree.vertices.labels[out[:size]]

    def two_hop(self, v: Any, direction: Direction = "out", type: Any = None, *, keep_friends: bool = False) -> TwoHop:
        """Return the `neighbors` of the `neighbors` of `v`, its *friends*, and how many friends lead to each.

        The result has ``labels`` and ``counts``, with the highest count first. It never holds `v`, and holds its
        friends only with `keep_friends`.
        """
        tree = self._tree
        with tree.lock:
            searcher, vertex, side, edge_type = self._prepare(v, "v", direction, type)
            keep_friends = keep_friends is not False and flag(keep_friends, "keep_friends")
            found, counts = searcher.two_hop(vertex, side, edge_type, keep_friends)
            return TwoHop(tree.vertices.labels[found], counts)

    def shortest_path(self, u: Any, v: Any, direction: Direction = "out", type: Any = None) -> NDArray[Any] | None:
        """Return the labels along a path of fewest edges from `u` to `v`, both included, or None if there is none.

        It searches from both ends. `direction` and `type` are as in `neighbors`.
        """
        tree = self._tree
        with tree.lock:
            searcher, source, side, edge_type = self._prepare(u, "u", direction, type)
            target = tree.vertices.find_one(v)
            if target < 0:
                raise self._unknown(v, "v")
            path = [source] if source == target else searcher.shortest_path(source, target, side, edge_type)
            return tree.vertices.labels[path] if len(path) else None

    def edge(self, u: Any, v: Any, type: Any = None) -> dict[str, Any] | None:
        """Return the properties of the edge with this source, target and type, or None if there is no such edge."""
        tree = self._tree
        with tree.lock:
            stack, source, target = tree.current(), tree.vertices.find_one(u), tree.vertices.find_one(v)
            edge_type = self._type("" if type is None else type)
            if source < 0 or target < 0:
                return None
            return stack.edge(source, target, edge_type, tree.manifest["edge_properties"])

    def _vertex_columns(self, numbers: I64Array) -> Columns:
        schema = self._tree.manifest["vertex_properties"]
        return {name: self._tree.catalog.values(i, kind, numbers) for i, (name, kind) in enumerate(schema.items())}

    def vertex(self, v: Any) -> dict[str, Any] | None:
        """Return the properties of a vertex, or None if there is no such vertex."""
        with self._tree.at_one_moment():
            number = self._tree.vertices.find_one(v)
            schema = self._tree.manifest["vertex_properties"]
            return None if number < 0 else row_of(self._vertex_columns(np.array([number])), 0, schema)

    def vertices(self, labels: Any = None) -> pa.Table:
        """Return a ``pyarrow.Table`` of some vertices, or of all: ``vertex``, and a column for each property."""
        with self._tree.at_one_moment():
            vertices = self._tree.vertices
            if labels is None:
                numbers = np.delete(np.arange(len(vertices.labels)), vertices.removed)
            else:
                numbers = vertices.find(labels := vertices.as_labels(labels, "labels"), "labels")
                for label in labels[numbers < 0][:1].tolist():
                    raise self._unknown(label, "one of labels")
            n_columns = len(self._tree.manifest["vertex_properties"]) + 1
            current().require(2 * CELL_BYTES * n_columns * len(numbers), f"a table of {len(numbers):,} vertices")
            return table_of({edits.VERTEX_COLUMN: vertices.labels[numbers]}, self._vertex_columns(numbers))

    def _listing(self, v: Any, direction: str, edge_type: Any) -> EdgeListing:
        with self._tree.lock:
            tree = self._tree
            if v is None:
                tree.current()
                vertex, side, number = None, OUT, self._type(edge_type)
            else:
                _, vertex, side, number = self._prepare(v, "v", direction, edge_type)
            assert tree.stack
            return EdgeListing(tree.stack, tree.vertices.labels, tree.manifest, vertex, side, number)

    def edges(self, v: Any = None, direction: Direction = "out", type: Any = None) -> pa.Table:
        """Return a ``pyarrow.Table`` of the edges of one vertex, or of all. The arguments are as in `neighbors`.

        It has ``source``, ``target``, ``type`` if the store has any, and a column for each property.
        """
        return self._listing(v, direction, type).table()

    def sample(
        self, n: int, v: Any = None, direction: Direction = "out", type: Any = None, *, random_state: Any = 0
    ) -> pa.Table:
        """Return `n` of the `edges`, or all if they are fewer, drawn uniformly without replacement.

        Without `v`, it counts the store's edges in one pass.
        """
        rng = np.random.default_rng(arrays.seed_of(random_state))
        return self._listing(v, direction, type).sample(positive_integer(n, "n"), rng)

    def snapshot(self, type: Any = None, *, weight: str | None = "auto", directed: bool = True) -> Snapshot:
        """Return the graph as it is now, for any call that takes a `Graph` or `Ratings`. It copies no edge.

        Parameters
        ----------
        type : str or int, optional
            Keep only the edges of this type, as in `neighbors`. All vertices stay.
        weight : str or None, default "auto"
            The property that holds the weights; an edge without it weighs 1. By default ``weight``, if that holds
            numbers.
        directed : bool, default True
        """
        directed = flag(directed, "directed")
        with self._tree.lock:
            tree, stack = self._tree, self._tree.current()
            schema, vertices = tree.manifest["edge_properties"], tree.vertices
            if weight == "auto":
                weight = "weight" if schema.get("weight") in NUMBERS else None
            weights = {} if weight is None else checked_property(schema, weight, "weight", NUMBERS)
            edge_type = self._type(type)
            moment = Moment(tree.manifest["store"], stack, vertices.labels, vertices.removed, edge_type, type, directed)
        return Snapshot(moment, schema, weights)
