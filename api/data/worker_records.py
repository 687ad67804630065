"""Edges or ratings that the workers read, from a Dask frame or from files, and that the client never sees.

A first pass checks every row, and finds the distinct ids. The workers merge those in a tree, and the client numbers
them as it would for rows in memory. Each later use reads the rows again, and looks their ids up.
"""

import collections
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import frames, pairs, records, roles
from coresift.data.errors import InputError
from coresift.data.ids import IdIndex, Ids, number_pieces, object_array
from coresift.data.records import Converter, IdOptions, Kind, Plan
from coresift.data.stores import MemoryStore, ids_as_text
from coresift.data.vertices import require_vertices
from coresift.data.worker_parts import (
    OpenPart,
    RowPart,
    map_parts,
    merge_in_tree,
    raise_first_fault,
    reading_executor,
    result_or_fault,
    scan_parts,
)
from coresift.dispatch.parts import Partitions, Recipe, listed
from coresift.dispatch.settings import Settings, current, using
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.kernels.hardware import Hardware
from coresift.kernels.sparse.integers import IntegerMap, distinct_integers
from coresift.kernels.types import U32Array

MIN_IDS_TO_COMPACT = 2**16  # finding the distinct ones among fewer is not worth a call

Columns = dict[str, NDArray[Any]]
IdGroups = list[tuple[str, ...]]

_FIGURE_TYPES: dict[str, np.dtype[Any]] = {
    "weight": np.dtype(np.float64),
    "value": np.dtype(np.float32),
    "time": np.dtype(np.int64),
}


def _are_integers(ids: Ids) -> bool:
    return isinstance(ids, np.ndarray) and ids.dtype != object


def _distinct(pieces: list[Ids], as_text: bool) -> Ids:
    """Return each id once, by first appearance. With `as_text`, all are text if any is."""
    pieces = [piece for piece in pieces if len(piece)]
    are_text = [isinstance(piece, pa.Array) for piece in pieces]
    if any(are_text) and (as_text or all(are_text)):
        texts = [piece if isinstance(piece, pa.Array) else ids_as_text(piece) for piece in pieces]
        return pc.unique(pa.chunked_array([text.cast(pa.large_string()) for text in texts]))
    if all(map(_are_integers, pieces)):
        return distinct_integers(pieces) if pieces else np.empty(0, np.int64)
    return object_array(dict.fromkeys(value for piece in pieces for value in piece.tolist()))


@dataclass
class _Survey:
    """What the first pass found in some consecutive parts."""

    as_text: bool
    sizes: list[int] = field(default_factory=list)
    ids: dict[str, list[Ids]] = field(default_factory=lambda: collections.defaultdict(list))
    """For each role. They may repeat."""
    kinds: dict[str, Kind] = field(default_factory=dict)
    """The first block of each kind."""
    types: dict[str, np.dtype[Any]] = field(default_factory=dict)
    """Of each column that holds no ids."""
    n_skipped: int = 0
    notes: list[str] = field(default_factory=list)

    def add_ids(self, role: str, ids: Ids) -> None:
        """Repeats go once they may be half of what is held, so memory follows the ids, and time the rows."""
        pieces = self.ids[role]
        pieces.append(ids)
        if sum(map(len, pieces[1:])) > max(len(pieces[0]), MIN_IDS_TO_COMPACT):
            self.ids[role] = [_distinct(pieces, self.as_text)]

    def add_kind(self, kind: Kind, types: dict[str, np.dtype[Any]]) -> None:
        self.kinds.setdefault(kind.description, kind)
        records.refuse_other_kind(kind, next(iter(self.kinds.values())))
        self.types |= {role: np.result_type(dtype, self.types.get(role, dtype)) for role, dtype in types.items()}

    def compacted(self) -> "_Survey":
        self.ids = {role: [_distinct(pieces, self.as_text)] for role, pieces in self.ids.items()}
        return self


def _survey_part(convert: Converter, part: OpenPart, as_text: bool) -> _Survey:
    survey = _Survey(as_text, [0], notes=part.notes)
    id_roles, figure_roles = convert.roles[:2], convert.roles[2:]
    for block in map(convert, part()):
        survey.sizes[0] += block.n_rows
        survey.n_skipped += block.n_skipped
        if block.lone_ids is not None:
            survey.add_ids(id_roles[0], block.lone_ids)
        if block.n_rows:
            survey.add_kind(block.kind, {role: block.pieces[role].dtype for role in figure_roles})
            for role in id_roles:
                survey.add_ids(role, block.pieces[role])
    return survey.compacted()


def _merged(surveys: list[Any], id_groups: IdGroups | None) -> _Survey:
    """Join consecutive surveys. With `id_groups`, the first role of each group gets the ids of all its roles."""
    total = _Survey(raise_first_fault(surveys)[0].as_text)
    for survey in surveys:
        total.sizes += survey.sizes
        total.n_skipped += survey.n_skipped
        total.notes = list(dict.fromkeys([*total.notes, *survey.notes]))
        for kind in survey.kinds.values():
            total.add_kind(kind, survey.types)
        for role, pieces in survey.ids.items():
            total.ids[role] += pieces
    if id_groups:
        total.ids = {group[0]: [piece for role in group for piece in total.ids[role]] for group in id_groups}
    return total.compacted()


def _merge_task(surveys: list[Any], _: SerialExecutor, id_groups: IdGroups | None = None) -> Any:
    return result_or_fault(_merged, surveys, id_groups)


def _survey(parts: list[tuple[Converter, RowPart]], id_groups: IdGroups, as_text: bool) -> _Survey:
    jobs = [(functools.partial(result_or_fault, _survey_part, convert), part) for convert, part in parts]
    with reading_executor(current()) as executor:
        merged = merge_in_tree(executor, map_parts(executor, jobs, as_text=as_text), _merge_task)
        grouped = executor.map(_merge_task, [Recipe(listed, *merged)], id_groups=id_groups)
        total: _Survey = raise_first_fault(grouped.collect())[0]
        return total


class Numbering(NamedTuple):
    """One group's distinct ids as they are read, and the index of each. ``7`` and ``7.0`` in text have the same."""

    ids: Ids
    indices: U32Array


def changed_error() -> InputError:
    return InputError("the rows are not those that were first read; if a Dask frame's rows are random, persist it")


def _look_up_integers(indices: IntegerMap, ids: Ids) -> U32Array:
    if not _are_integers(ids) or ((found := indices[ids]) == indices.MISSING).any():
        raise changed_error()
    return found


def _look_up_others(index: IdIndex, indices: U32Array, is_text: bool, ids: Ids) -> U32Array:
    own, codes = number_pieces([ids_as_text(ids) if is_text and isinstance(ids, np.ndarray) else ids])
    found = index.find(own)
    if (found < 0).any():
        raise changed_error()
    return np.asarray(indices[found][codes])


class IdFinder:
    """Turns the ids of a block into indices. Each worker makes one for each call."""

    def __init__(self, numberings: dict[tuple[str, ...], Numbering], _: Hardware) -> None:
        self._by_role: dict[str, Callable[[Ids], U32Array]] = {}
        for group, (ids, indices) in numberings.items():
            if _are_integers(ids) and len(ids):
                look_up = functools.partial(_look_up_integers, IntegerMap(ids, indices))
            else:
                is_text = isinstance(ids, pa.Array)
                index = IdIndex(ids.to_numpy(zero_copy_only=False) if is_text else ids)
                look_up = functools.partial(_look_up_others, index, indices, is_text)
            self._by_role |= dict.fromkeys(group, look_up)

    def __call__(self, role: str, ids: Ids) -> U32Array:
        return self._by_role[role](ids)


def _numbered_blocks(
    convert: Converter, size: int, types: dict[str, np.dtype[Any]], part: OpenPart, find: IdFinder
) -> Iterator[Columns]:
    n_rows = 0
    for block in map(convert, part()):
        n_rows += block.n_rows
        if n_rows > size:
            break
        if block.n_rows:
            ids = {role: find(role, block.pieces[role]) for role in convert.roles[:2]}
            yield ids | {role: block.pieces[role].astype(types[role], copy=False) for role in convert.roles[2:]}
    if n_rows != size:
        raise changed_error()


def _use_blocks(
    function: Callable[..., Any], blocks: Callable[..., Iterator[Columns]], number: int, part: OpenPart, **shared: Any
) -> Any:
    return function(blocks(part, shared.pop("find")), number, **shared)


def _whole_columns(blocks: Iterator[Columns], number: int, sizes: NDArray[Any], types: dict[str, Any]) -> Columns:
    size = int(sizes[number])
    current().require(size * sum(dtype.itemsize for dtype in types.values()), f"a partition of {size:,} rows")
    columns = {role: np.empty(size, dtype) for role, dtype in types.items()}
    start = 0
    for block in blocks:
        end = start + len(next(iter(block.values())))
        for role, piece in block.items():
            columns[role][start:end] = piece
        start = end
    return columns


@dataclass(frozen=True, eq=False)
class WorkerRecords:
    """Edges or ratings that stay on the workers, as recipes. The client has only their ids."""

    labels: list[NDArray[Any]]
    """The ids of each group, numbered as they would be in memory."""
    sizes: list[int]
    """The rows in each partition. There is at least one partition, and any may be empty."""
    types: dict[str, np.dtype[Any]]
    """Of each role's column, the two ids first."""
    notes: list[str]
    """Which columns were taken for what, and what was passed over."""
    _parts: list[tuple[Converter, RowPart]] = field(repr=False)
    _numberings: dict[tuple[str, ...], Numbering] = field(repr=False)

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(self.types)

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    def numbered(self, executor: Executor) -> Partitions:
        """Return each partition as an array for each role. Ids are uint32 indices, and rows keep their order."""
        whole = functools.partial(_whole_columns, sizes=np.array(self.sizes), types=self.types)
        return self.map_blocks(executor, whole)

    def map_blocks(self, executor: Executor, function: Callable[..., Any], /, **shared: Any) -> Partitions:
        """Return ``function(blocks, number, **shared)`` for each partition. It gets `numbered` a block at a time."""
        jobs = []
        for number, (convert, part) in enumerate(self._parts):
            blocks = functools.partial(_numbered_blocks, convert, self.sizes[number], self.types)
            jobs.append((functools.partial(_use_blocks, function, blocks, number), part))
        return map_parts(executor, jobs, self.sizes, find=executor.broadcast(self._numberings, IdFinder), **shared)


def _count_cells(convert: Converter, group: tuple[str, ...], ids: pa.Array, part: OpenPart) -> int:
    """Count the cells that hold one of some ids, none of which is an integer."""
    pieces = (block.pieces[role] for block in map(convert, part()) for role in group)
    return sum(pc.is_in(piece, ids).true_count for piece in pieces if isinstance(piece, pa.Array))


def have_parts(plans: list[Plan]) -> bool:
    """Say whether the workers are to read these sources. An empty file has no columns for them to read."""
    return all(source.parts and columns for source, columns in plans)


def read_on_workers(plans: list[Plan], id_groups: IdGroups, options: IdOptions) -> WorkerRecords:
    """Check all rows of some sources that have `parts`, and number their ids."""
    store = MemoryStore(id_groups, 0)
    parts: list[tuple[Converter, RowPart]] = []
    for plan, convert in zip(plans, records.converters(plans, options), strict=True):
        assert plan.source.parts
        store.admit(str(plan.source.file), 0, sum(plan.source.shape or ()), 0)
        records.declare_shape(plan, options, store)
        parts += [(convert, part) for part in plan.source.parts(list(plan.columns.values()))]
    survey = _survey(parts, id_groups, records.mixes_as_text(plans))

    def count(group: tuple[str, ...], ids: pa.Array) -> int:
        jobs = [(functools.partial(_count_cells, convert, group, ids), part) for convert, part in parts]
        return sum(scan_parts(current(), jobs))

    labels, numberings = [], {}
    for group in id_groups:
        (ids,) = survey.ids[group[0]]
        if len(ids):
            store.append(str(plans[0].source.file), {group[0]: ids})
        labels.append(records.number_ids(group, plans, options, sum(survey.sizes), store, count))
        numberings[group] = Numbering(ids, store.columns[group[0]])

    id_types: dict[str, np.dtype[Any]] = dict.fromkeys(
        (role for group in id_groups for role in group), np.dtype(np.uint32)
    )
    figure_types = survey.types if survey.kinds else {role: _FIGURE_TYPES[role] for role in parts[0][0].roles[2:]}
    notes = records.notes_on(plans, survey.n_skipped, survey.notes)
    return WorkerRecords(labels, survey.sizes, id_types | figure_types, notes, parts, numberings)


def edges_on_workers(plans: list[Plan], options: IdOptions) -> WorkerRecords:
    edges = read_on_workers(plans, pairs.EDGE_IDS, options)
    require_vertices(len(edges.labels[0]), str(plans[0].source.file))
    return edges


def edge_records(
    frame: Any, wanted: roles.Wanted, directed: bool | None, options: IdOptions, settings: Settings
) -> tuple[WorkerRecords, bool]:
    """Return the edges of a Dask frame, and whether they are directed."""
    with using(settings):
        plans, directed = pairs.edge_plans([frames.source_of_dask(frame)], wanted, directed)
        return edges_on_workers(plans, options), directed


def rating_records(
    frame: Any, wanted: roles.Wanted, options: IdOptions, settings: Settings
) -> tuple[WorkerRecords, str]:
    """Return the ratings of a Dask frame, and the name of their column of values."""
    with using(settings):
        plans = [pairs.rating_plan(frames.source_of_dask(frame), wanted)]
        return read_on_workers(plans, pairs.RATING_IDS, options), pairs.value_name(plans)
