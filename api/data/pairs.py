"""Turns a source of any kind into a plan for edges or for ratings.

This is where a source's own word counts: its declared direction, its two sides, and the zeros of a matrix.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import roles
from coresift.data.cells import as_mask
from coresift.data.errors import InputError, Option
from coresift.data.records import Plan
from coresift.data.table import Source, Table, no_rows
from coresift.data.worker_parts import Blocks

EDGE_IDS: list[tuple[str, ...]] = [("source", "target")]
RATING_IDS: list[tuple[str, ...]] = [("user",), ("item",)]
UNREAD_WEIGHTS = "the weights or lengths in the file were not read"

_DIRECTIONS = {"directed", "undirected", "mutual"}  # of Gephi's column Type


def _changed(source: Source, change: Callable[[Table], Table], also: tuple[int, ...] = ()) -> Source:
    """Return the source with each block changed. The change needs the columns `also`."""
    return source.changed(change, lambda used: list(dict.fromkeys([*used, *also])))


def _unrolled(table: Table) -> Table:
    """Turn lists into pairs: the first entry of a list with each of the others, or with null if it is alone."""
    lists = table.columns[0]
    starts, lengths = np.asarray(lists.offsets)[:-1], np.asarray(pc.list_value_length(lists))
    counts = np.maximum(lengths - 1, np.minimum(lengths, 1))
    rows = np.repeat(np.arange(table.n_rows), counts)
    others = starts[rows] + 1 + np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    heads = pc.utf8_rtrim(lists.values.take(starts[rows]), ":")  # as in "1: 2 3"
    columns = {0: heads, 1: lists.values.take(pa.array(others, mask=lengths[rows] == 1))}
    return replace(table, header=None, columns=columns, n_rows=len(rows), locate=lambda row: table.locate(rows[row]))


def _fixed_plan(source: Source, wanted: roles.Wanted) -> Plan:
    """Return the plan for a format whose columns are two ids and perhaps a value."""
    file = source.sample.file
    for role, column in wanted.items():
        if column is not None and not isinstance(column, bool):
            advice = "; if it is a table, pass ", Option("format", "table")
            problem = f" does not apply: a file of the format {source.kind!r} has no columns to choose"
            raise InputError(Option(role), problem, *advice, file=file)
    if source.kind == "lists":
        source = replace(_changed(source, _unrolled), sample=_unrolled(source.sample))
    columns = dict(zip(wanted, range(len(source.sample.columns)), strict=False))
    if wanted.get("weight") and "weight" not in columns:
        raise InputError(Option("weight", True), " was given, but the file has no edge weights", file=file)
    return Plan(source, {role: i for role, i in columns.items() if wanted[role] is not False})


def _with_reverses(plan: Plan, is_undirected: Callable[[Table], NDArray[np.bool_]] | None = None) -> Plan:
    """Return a plan whose rows are followed by the reverses of all, or of the undirected ones. A loop has none."""
    source, columns = plan
    first, second = list(columns.values())[:2]

    def reverses(table: Table) -> Table:
        ends = table.columns[first], table.columns[second]
        alike = ends if ends[0].type == ends[1].type else [end.cast(pa.large_string()) for end in ends]
        chosen = as_mask(pc.not_equal(*alike))
        if is_undirected is not None:
            chosen = chosen & is_undirected(table)
        return replace(table, columns={**table.columns, first: ends[1], second: ends[0]}).take(chosen)

    return Plan(source.then(_changed(source, reverses, (first, second))), columns)


def rating_roles(user: object, item: object, value: object, time: object) -> roles.Wanted:
    """Check the caller's choice of columns for ratings."""
    ids = {role: roles.checked_choice(column, role) for role, column in [("user", user), ("item", item)]}
    return ids | {
        role: roles.checked_choice(column, role, False) for role, column in [("value", value), ("time", time)]
    }


def edge_roles(source: object, target: object, weight: object) -> roles.Wanted:
    """Check the caller's choice of columns for edges. Weights are read only if asked for."""
    ends = {role: roles.checked_choice(column, role) for role, column in [("source", source), ("target", target)]}
    return ends | {"weight": roles.checked_choice(False if weight is None else weight, "weight", True, False)}


def rating_plan(source: Source, wanted: roles.Wanted) -> Plan:
    if not (source.sample.n_rows or source.shape):
        raise no_rows(source, "ratings")
    if source.kind == "table":
        return Plan(source, roles.match_roles(source.sample, wanted))
    plan = _fixed_plan(source, wanted)
    return _with_reverses(plan) if source.kind in ("mtx", "matrix") and not source.directed else plan


def value_name(plans: list[Plan]) -> str:
    """Return the name of the column of values, which tells counts from stars; or "" if it has none."""
    names = [
        source.sample.name(columns["value"])
        for source, columns in plans
        if source.kind == "table" and "value" in columns
    ]
    return next((name for name in names if isinstance(name, str)), "")


def edge_plans(sources: list[Source], wanted: roles.Wanted, directed: bool | None) -> tuple[list[Plan], bool]:
    """Return the plans, and whether the graph is directed: as the caller says, or else as the sources declare."""
    plans, declared = zip(*(_edge_plan(source, wanted, directed) for source in sources), strict=True)
    if directed is None and {True, False} <= set(declared):
        problem = f"is undirected, but {sources[declared.index(True)].sample.file} is directed; pass "
        advice = Option("directed", True), " or ", Option("directed", False)
        raise InputError(problem, *advice, file=sources[declared.index(False)].sample.file)
    for source, columns in plans:
        has_weights = source.sample.header and roles.usual_columns(source.sample.header, "weight", columns.values())
        if has_weights and "weight" not in columns and source.kind in ("table", "dimacs", "metis", "mtx"):
            source.notes.append(UNREAD_WEIGHTS)
    return list(plans), any(declared) if directed is None else directed


def _edge_plan(source: Source, wanted: roles.Wanted, directed: bool | None) -> tuple[Plan, bool | None]:
    """Return the plan, and the direction that the source declares."""
    if source.kind in ("mtx", "matrix") and len(source.sample.columns) > 2:
        source = _changed(source, _without_zeros, (0, 1, 2))
    if source.kind in ("mtx", "matrix") and source.bipartite:
        raise InputError(
            "the matrix must be square, with the same vertices in its rows and columns", file=source.sample.file
        )
    if source.kind != "table":
        plan = _fixed_plan(source, wanted)
        return _with_reverses(plan) if directed and source.directed is False else plan, source.directed

    sample = source.sample
    if not sample.n_rows and not sample.header:
        return Plan(source, {}), source.directed
    types = roles.columns_named(sample.header or [], "type")[:1]
    if types and not (sample.n_rows and _DIRECTIONS.issuperset(map(str.lower, sample.texts(types[0])))):
        types = []
    plan = Plan(source, roles.match_roles(sample, wanted, taken=types))
    if source.bipartite:
        plan = _with_sides_apart(plan)
    if not types or directed is not None:
        return plan, source.directed
    return _by_type_column(plan, types[0])


def _by_type_column(plan: Plan, i: int) -> tuple[Plan, bool]:
    """Return the plan, and whether the graph is directed, as Gephi's column Type says row by row."""
    source = plan.source

    def is_undirected(table: Table) -> NDArray[np.bool_]:
        return as_mask(pc.not_equal(pc.ascii_lower(table.columns[i]), "directed"))

    def find_kinds(read: Callable[[], Blocks]) -> set[bool]:
        return {kind for table in read() for kind in np.unique(is_undirected(table)).tolist()}

    kinds = set[bool]().union(*source.scan([i], find_kinds))

    def checked(table: Table) -> Table:
        """Only the first rows of a pipe were seen."""
        advice = "; save the pipe as a file, or pass ", Option("directed")
        table.refuse(~np.isin(is_undirected(table), list(kinds)), i, "the direction of the first rows", *advice)
        return table

    plan = plan._replace(source=_changed(source, checked, (i,)))
    return _with_reverses(plan, is_undirected) if len(kinds) == 2 else plan, False in kinds


def _without_zeros(table: Table) -> Table:
    """An entry of 0 is no edge. Its row stays, without a target, so that its vertex does."""
    zero = table.values(2) == 0
    return (
        replace(table, columns={**table.columns, 1: pc.if_else(zero, None, table.columns[1])}) if zero.any() else table
    )


def _with_sides_apart(plan: Plan) -> Plan:
    """Name the vertices of the two sides L1, L2, ... and R1, R2, ..., since each side counts from 1."""
    ends = list(plan.columns.values())[:2]

    def prefixed(table: Table) -> Table:
        sides = {i: pc.utf8_replace_slice(table.columns[i], 0, 0, side) for i, side in zip(ends, "LR", strict=True)}
        return replace(table, columns={**table.columns, **sides})

    plan.source.notes.append("the graph is bipartite: its sources are named L1, L2, ..., and its targets R1, R2, ...")
    return plan._replace(source=_changed(plan.source, prefixed, (*ends,)))
