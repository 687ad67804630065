"""Turns the arguments of a write into one batch, and commits it. Nothing changes until all of them are checked."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coresift.data import ids
from coresift.data.errors import InputError
from coresift.data.labels import aligned, is_labelled, is_mapping, is_pandas, matched_by_index
from coresift.data.store import properties
from coresift.data.store.batches import Batch
from coresift.data.store.edge_types import as_tags
from coresift.data.store.properties import Columns
from coresift.data.store.stack import Stack
from coresift.data.store.tree import Tree
from coresift.data.store.vertices import NOTHING_NEW
from coresift.data.store.writer import Writer
from coresift.dispatch.settings import current
from coresift.kernels.store import DELETED, IN, OUT, Entries

EDGE_BYTES = 96  # while a batch is numbered
EDGE_COLUMNS, VERTEX_COLUMN = ("source", "target", "type"), "vertex"


def check_names(of: str, names: Iterable[str]) -> None:
    """Refuse properties of an ``"edge"`` or a ``"vertex"`` that would hide a column of their table."""
    for name in {"", *(EDGE_COLUMNS if of == "edge" else [VERTEX_COLUMN])}.intersection(names):
        raise ValueError(f"{of} properties cannot have the name {name!r}")


def _matched(of: str, named: dict[str, Any], given: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Match pandas Series by their indexes. Return the `named` arguments, and the `given` properties."""
    check_names(of, given)
    columns = named | {f"the property {name!r}": values for name, values in given.items()}
    matched = matched_by_index(of, **columns) if any(map(is_labelled, columns.values())) else list(columns.values())
    return matched[: len(named)], dict(zip(given, matched[len(named) :], strict=True))


def _ends(tree: Tree, source: Any, target: Any) -> tuple[NDArray[Any], int]:
    """Return the labels of the sources and then of the targets, and the number of edges. One label serves for all."""
    sources, targets = tree.vertices.as_labels(source, "source"), tree.vertices.as_labels(target, "target")
    if len(sources) != len(targets):
        if not (tree.vertices.is_one(source) or tree.vertices.is_one(target)):
            raise ValueError(f"source has {len(sources):,} ids, but target has {len(targets):,}")
        sources, targets = np.broadcast_arrays(sources, targets)
    current().require(EDGE_BYTES * len(sources), f"a batch of {len(sources):,} edges")
    return ids.joined(sources, targets), len(sources)


def _columns(given: dict[str, Any], count: int) -> Columns:
    return {name: properties.as_column(values, name, count) for name, values in given.items()}


def _with_values(columns: Columns) -> Columns:
    return {name: column for name, column in columns.items() if column.null_count < len(column)}


def _as_flags(inserts: Any, count: int) -> NDArray[np.bool_]:
    flags = np.asarray(ids.to_host(inserts))
    if (flags.dtype != np.bool_ and flags.size) or flags.shape not in ((), (count,)):
        raise TypeError(f"inserts must be True or False, for all edges or for each of the {count:,}")
    return np.broadcast_to(flags.astype(np.bool_), count)


def apply(writer: Writer, source: Any, target: Any, inserts: Any, edge_type: Any, given: dict[str, Any]) -> None:
    """Insert or delete each edge, in order, without looking at what is there."""
    named = {"source": source, "target": target, "inserts": inserts, "type": edge_type}
    (source, target, inserts, edge_type), given = _matched("edge", named, given)
    with writer.ready():
        labels, count = _ends(writer, source, target)
        flags = None if inserts is True else _as_flags(inserts, count)
        columns = _with_values(_columns(given, count))
        schema = properties.widened(writer.manifest["edge_properties"], columns)
        tags, types = as_tags(writer.manifest["types"], edge_type, count, slice(None) if flags is None else flags)
        added = writer.vertices.number(labels, "an edge", None if flags is None else np.tile(flags, 2))
        ends = added.numbers.reshape(2, count)
        entries = Entries(ends[0].astype(np.uint32), ends[1].astype(np.uint32), tags)
        if flags is not None:  # what has never been known needs no tombstone
            kept = np.flatnonzero((ends.min(axis=0) >= 0) & (tags >> 1 < len(types)))
            entries, columns = entries._replace(tags=tags | ~flags).take(kept), properties.taken(columns, kept)
        if len(entries.rows):
            with writer.commit(Batch(entries, columns), added, types=types, edge_properties=schema):
                pass


def _locate(
    tree: Tree, stack: Stack, source: Any, target: Any, edge_type: Any
) -> tuple[Entries, NDArray[np.int64], Any]:
    """Return some edges, their places in the stack or −1, and the labels of their ends in two rows."""
    labels, count = _ends(tree, source, target)
    ends = tree.vertices.find(labels, "an edge").reshape(2, count)
    tags, _ = as_tags(tree.manifest["types"], edge_type, count, slice(0))
    edges = Entries(ends[0].clip(0).astype(np.uint32), ends[1].clip(0).astype(np.uint32), tags)
    return edges, np.where(ends.min(axis=0) < 0, -1, stack.locate(edges)), labels.reshape(2, count)


def _tombstones(edges: Entries) -> Batch:
    return Batch(edges._replace(tags=edges.tags | np.uint16(DELETED)), {})


def delete(writer: Writer, source: Any, target: Any, edge_type: Any) -> int:
    (source, target, edge_type), _ = _matched("edge", {"source": source, "target": target, "type": edge_type}, {})
    with writer.ready():
        edges, places, _ = _locate(writer, writer.current(), source, target, edge_type)
        distinct, firsts = np.unique(places, return_index=True)
        if len(found := firsts[distinct >= 0]):
            with writer.commit(_tombstones(edges.take(found)), NOTHING_NEW):
                pass
        return len(found)


def update(writer: Writer, source: Any, target: Any, edge_type: Any, given: dict[str, Any]) -> None:
    """Read the edges' other properties, and insert the edges again."""
    (source, target, edge_type), given = _matched(
        "edge", {"source": source, "target": target, "type": edge_type}, given
    )
    with writer.ready():
        stack, known = writer.current(), writer.manifest["edge_properties"]
        edges, places, labels = _locate(writer, stack, source, target, edge_type)
        for row in np.flatnonzero(places < 0)[:1]:
            u, v = labels[:, row].tolist()
            kind = "without a type" if edge_type is None else "of that type"
            raise InputError(f"there is no edge from {u!r} to {v!r} {kind} to update", row=row)
        columns = _columns(given, len(places))
        schema = properties.widened(known, columns)
        others = stack.properties_at(places, {name: kind for name, kind in known.items() if name not in columns})
        if len(places) and columns:
            with writer.commit(Batch(edges, _with_values(others | columns)), NOTHING_NEW, edge_properties=schema):
                pass


def set_vertices(writer: Writer, labels: Any, given: dict[str, Any]) -> None:
    """A mapping goes by the vertices' labels. So does a Series, unless the labels are one too: then by their index."""
    check_names("vertex", given)
    if has_index := is_pandas(labels):
        series = {name: values for name, values in given.items() if is_pandas(values)}
        given = given | _matched("vertex", {"labels": labels}, series)[1]
    with writer.ready():
        labels = writer.vertices.as_labels(labels, "labels")
        by_label = [name for name, values in given.items() if is_mapping(values) or not has_index]
        given = given | {name: aligned(given[name], labels, name, "vertex") for name in by_label}
        columns = _columns(given, len(labels))
        schema = properties.widened(writer.manifest["vertex_properties"], columns)
        added = writer.vertices.number(labels, "labels")
        with writer.commit(None, added, vertex_properties=schema):
            for number, (name, kind) in enumerate(schema.items()):
                if name in columns:
                    (column,) = properties.conformed(columns, len(labels), {name: kind}).values()
                    writer.catalog.put_values(number, kind, added.numbers, column)


def remove_vertices(writer: Writer, labels: Any) -> int:
    with writer.ready():
        stack = writer.current()
        found = np.unique(writer.vertices.find(writer.vertices.as_labels(labels, "labels"), "labels"))
        if len(found := found[found >= 0]):
            edges = Entries.joined([stack.rows_at(OUT, found), stack.rows_at(IN, found).reversed()])
            with writer.commit(_tombstones(edges), NOTHING_NEW, found):
                pass
        return len(found)
