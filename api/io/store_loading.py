"""Writes files into a `GraphStore`. Everything is read and checked before the first write."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import pairs, roles
from coresift.data.errors import InputError, Option
from coresift.data.ids import respelled
from coresift.data.pipeline import lean_pool
from coresift.data.records import Converter, IdOptions, Plan, Records, read_records
from coresift.data.roles import Column
from coresift.data.shards.spool import Spool
from coresift.data.store import properties
from coresift.data.store.database import GraphStore
from coresift.data.store.edge_types import as_tags
from coresift.data.store.edits import VERTEX_COLUMN, check_names
from coresift.data.store.properties import Columns, Schema
from coresift.data.table import HELD_COPIES, Table, is_text, whole_table
from coresift.data.text_columns import typed_column
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import current
from coresift.io.files import find_files, open_sources
from coresift.io.graphs import open_edges
from coresift.io.options import Paths, checked_options
from coresift.io.shards import reading_bar
from coresift.kernels.memory import require

EDGES_AT_ONCE = 2**16  # of a file, in one write
EDGE_BYTES = 512  # of the memory limit for each of those


def _with_known_ids(store: GraphStore, options: dict[str, Any]) -> dict[str, Any]:
    """Read ids as text if the store's are, even from a file in which all look like numbers."""
    return options | {"text_ids": options.get("text_ids") or store.labels.dtype == object}


def _held(plan: Plan, others: list[int]) -> Plan:
    """Return a plan whose source has been read into memory, with some other columns."""
    blocks, size, free = [], 0, current().free_memory()
    for block in plan.source.read(list(dict.fromkeys([*plan.columns.values(), *others]))):
        blocks.append(block)
        size += sum(column.nbytes for column in block.columns.values())
        require(HELD_COPIES * size, free, f"{block.file}: holding its rows")
    return plan._replace(source=replace(plan.source, read=lambda _: iter(blocks), can_reread=True))


@contextlib.contextmanager
def _spooled(store: GraphStore, plans: list[Plan], options: IdOptions) -> Iterator[tuple[Records, Spool]]:
    """Read the plans' columns into a scratch folder, and number their ids."""
    with tempfile.TemporaryDirectory(prefix="coresift-") as scratch, lean_pool():
        records = read_records(plans, options, spool := Spool(pairs.EDGE_IDS, Path(scratch)))
        (labels,) = records.labels
        if labels.dtype == object and len(labels) and store.n_vertices and store.labels.dtype != object:
            text = next((label for label in labels if respelled(label) is None), labels[0])
            raise InputError(f"has the id {text!r}, but the store's ids are integers", file=plans[0].source.file)
        yield records, spool


def _other_columns(plans: list[Plan], others: list[int], options: IdOptions) -> Table:
    """Return some more columns, with the rows that `read_records` keeps."""

    def without_gaps(plan: Plan) -> Any:
        lacks_an_id = Converter(plan, options).lacks_an_id
        return plan.source.changed(
            lambda block: block.take(~lacks_an_id(block)), lambda used: list({*used, *plan.columns.values()})
        )

    sources = [without_gaps(plan) if options.skip_missing else plan.source for plan in plans]
    return whole_table(sources, list(dict.fromkeys(others)))


def _as_text(table: Table, i: int) -> pa.ChunkedArray:
    text = table.columns[i].cast(pa.large_string())
    return pc.if_else(pc.equal(text, ""), None, text)


def _as_properties(table: Table, chosen: list[int], known: Schema, time_format: str | None) -> Columns:
    """Give columns the types that `read_table` would. One that the store has as text stays so, whatever it spells."""
    columns = {}
    for i in dict.fromkeys(chosen):
        name, column = str(table.name(i)), table.columns[i]
        if name in columns:
            raise InputError(f"has two columns with the name {name!r}", file=table.file)
        if not table.typed and is_text(column.type):
            column = _as_text(table, i) if known.get(name) == "text" else typed_column(table, i, time_format)
        columns[name] = properties.as_column(column, name, table.n_rows)
    return columns


def _as_types(table: Table, i: int, known: list[Any]) -> pa.Array:
    """Types in delimited text are integers if all spell such, and the store has none that is text."""
    column = table.columns[i]
    if not table.typed:
        column, numbers = _as_text(table, i), typed_column(table, i, None)
        if pa.types.is_integer(numbers.type) and not any(isinstance(name, str) for name in known):
            column = numbers
    as_tags([None, *known], column, table.n_rows, slice(None))  # which checks them
    return column


def _insert(store: GraphStore, ends: NDArray[Any], types: Any, values: Columns, both_ways: bool) -> None:
    """`ends` has a row for each edge. With `both_ways` its reverse follows at once, so a repeat replaces both."""
    if both_ways:
        twice = np.arange(2 * len(ends)) // 2
        ends, values = np.column_stack([ends, ends[:, ::-1]]).reshape(-1, 2), properties.taken(values, twice)
        types = types if properties.is_one_value(types) else types.take(twice)
    store.insert(ends[:, 0], ends[:, 1], types, **values)


def load_edges(
    store: GraphStore,
    path: Paths,
    edge_type: str | None,
    type_column: Column | None,
    kept: list[Column],
    both_ways: bool,
    **options: Any,
) -> tuple[int, list[str]]:
    """Insert what `read_graph` would read, with its options. Return the number of edges, and the notes.

    The ends and weights wait on disk until all is checked. The columns that are `kept` as properties wait in memory.
    """
    with contextlib.ExitStack() as stack:
        with reading_bar(find_files(path)) as progress:
            files = open_edges(path, directed=True, progress=progress, **_with_known_ids(store, options))
            plans, first, ids = files.plans, files.plans[0].source, files.options.ids
            if (kept or type_column is not None) and any(plan.source.kind != "table" for plan in plans):
                advice = Option("property"), " or ", Option("type_column")
                raise InputError("is no table, so it has no column for ", *advice, file=first.file)
            chosen = [roles.find_column(first.sample, column, "property") for column in kept]
            typed = [] if type_column is None else [roles.find_column(first.sample, type_column, "type_column")]
            check_names("edge", [str(first.sample.name(i)) for i in chosen])
            if others := chosen + typed:
                plans = [plan if plan.source.can_reread else _held(plan, others) for plan in plans]
            records, spool = stack.enter_context(_spooled(store, plans, ids))

        known, columns, types = store.edge_properties, {}, None
        if others:
            table = _other_columns(plans, others, ids)
            if table.n_rows != records.n_rows:
                raise InputError("has changed while it was read", file=first.file)
            columns = _as_properties(table, chosen, known, ids.time_format)
            types = _as_types(table, typed[0], store.types) if typed else None
        properties.widened(known, columns | ({"weight": pa.array([1.0])} if files.weighted else {}))  # a check

        (labels,), done = records.labels, 0
        store.set_vertices(labels)
        advance = stack.enter_context(progress_bar(records.n_rows, current().progress))
        size = min(max(current().free_memory() // EDGE_BYTES, 1), EDGES_AT_ONCE)
        for sources, targets, weights in spool.runs(("source", "target", "weight"), size):
            rows = slice(done, done + len(sources))
            values = {name: column[rows] for name, column in columns.items()}
            values |= {} if weights is None else {"weight": pa.array(weights)}
            ends = labels[np.column_stack([sources, targets])]
            _insert(store, ends, edge_type if types is None else types[rows], values, both_ways)
            done = rows.stop
            advance(len(sources))
    return records.n_rows, records.notes


def load_vertices(store: GraphStore, path: Paths, id_column: Column | None, **options: Any) -> tuple[int, list[str]]:
    """Set the vertices of a table in one write, with its other columns as properties. Return the rows, and notes."""
    checked = checked_options(_with_known_ids(store, options), [id_column])
    sources = open_sources(path, checked, {})
    sample = sources[0].sample
    if sources[0].kind != "table" or not sample.columns:
        raise InputError("is no table with a row for each vertex", file=sample.file)
    i = 0 if id_column is None else roles.find_column(sample, id_column, "id")
    others = [j for j in sample.columns if j != i]
    for name in {str(sample.name(j)) for j in others} & {VERTEX_COLUMN, "labels"}:
        raise InputError(f"a property cannot have the name {name!r}; rename that column, or pass ", Option("id", name))

    # Each row is read as a loop, so that its id follows the same rule as those of edges.
    plans = [_held(Plan(source, {"source": i, "target": i}), others) for source in sources]
    with _spooled(store, plans, checked.ids) as (records, spool):
        numbers = np.concatenate([np.empty(0, np.uint32), *spool.indices("source")])
    table = _other_columns(plans, [i, *others], checked.ids)
    columns = _as_properties(table, others, store.vertex_properties, checked.time_format)
    store.set_vertices(records.labels[0][numbers], **columns)
    described = {plan.describe() for plan in plans}
    return records.n_rows, [note for note in records.notes if note not in described]
