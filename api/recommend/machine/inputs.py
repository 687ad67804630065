"""Reads what a machine takes beside ratings: frames of features, and the context of each event.

A machine keeps all that as its `Inputs`, since an update fits on it again.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import arrays, frames, pairs, roles
from coresift.data.archive import expect
from coresift.data.errors import InputError, Option
from coresift.data.ids import IdIndex, as_array, to_host
from coresift.data.rating_columns import as_times, as_values
from coresift.data.rating_parts import row_of_each_entry
from coresift.data.ratings import RATING_BYTES, Ratings, RatingsBase, as_ratings
from coresift.data.records import IdOptions, Plan, read_records
from coresift.data.stores import MemoryStore
from coresift.data.table import Source, decoded, no_rows, whole_table
from coresift.dispatch.settings import current
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array, U32Array
from coresift.recommend.machine.columns import Column, Features, Periods, column_for, seconds
from coresift.recommend.model_file import Archive
from coresift.recommend.rating_rows import pair_keys
from coresift.recommend.sides import ITEMS, NOUNS, USERS

ROLES = ("user", "item", "value", "time")
TIME = "(time)"
"""The name of the context's column of times."""
CELL_BYTES = 96  # for a cell that is encoded and stored, with the temporary copies


def as_cells(values: Any, name: str) -> pa.Array:
    """Return a column of any library as Arrow's. NaN is an empty cell."""
    values = values.to_arrow() if hasattr(values, "to_arrow") else to_host(values)
    try:
        cells = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise TypeError(f"{name} must hold values of one type: {error}") from error
    cells = decoded(cells)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


class Cells(NamedTuple):
    """Some columns of a frame, by their names."""

    columns: dict[str, pa.Array]
    categorical: Sequence[str] = ()

    @classmethod
    def read(cls, frame: Any, source: Source, used: Mapping[str, int]) -> "Cells":
        current().require(CELL_BYTES * source.n_rows * len(used), f"encoding {len(used):,} columns")
        table = whole_table([source], list(used.values()))
        declared = frames.categorical_names(frame)
        categorical = [name for name, i in used.items() if str(table.name(i)) in declared]
        return cls({name: as_cells(table.columns[i], name) for name, i in used.items()}, categorical)

    def after(self, earlier: Features, argument: str, time_bins: int = 0) -> Features:
        """Return the `earlier` rows and then these, encoded alike. Without earlier columns, these define them."""
        names = [column.name for column in earlier.columns]
        if names and set(names) != set(self.columns):
            raise ValueError(f"{argument} has the columns {list(self.columns)}, but those of the fit were {names}")
        if names:
            return earlier.followed_by([self.columns[name] for name in names])
        columns = [
            Periods.of(name, cells, time_bins) if name == TIME else column_for(name, cells, name in self.categorical)
            for name, cells in self.columns.items()
        ]
        return Features.of(columns, list(self.columns.values()))


class Described(NamedTuple):
    """The argument `user_features` or `item_features`."""

    ids: NDArray[Any]
    cells: Cells
    allows_new: bool


def read_described(frame: Any, axis: int, allows_new: bool) -> Described | None:
    """Read a frame with a row for each id. Its ids are in a column with a usual name, or in its pandas index."""
    if frame is None:
        return None
    noun, argument = NOUNS[axis], f"{NOUNS[axis]}_features"
    frame = frames.gathered(frame, argument)
    if not frames.is_frame(frame):
        raise TypeError(f"{argument} must be a pandas, polars or Arrow table, not {type(frame).__name__}")
    source = frames.source_of(frame)
    sample = source.sample
    names = [str(sample.name(i)) for i in sample.columns]
    found = roles.usual_columns(names, noun) or roles.columns_named(names, "id") or list(sample.index)
    has_labels = type(getattr(frame, "index", None)).__name__ == "Index"  # and not a mere RangeIndex
    if len(found) == 1 and not (has_labels and roles.words_of(names[found[0]]) == "title"):
        table = whole_table([source], found)
        table.refuse(table.lacks_id(found[0]), found[0], f"an id in {argument}")
        ids = as_array(table.ids(found[0]), argument)
    elif has_labels:
        ids, found = as_array(frame.index, argument), []
    else:
        problem = f"cannot tell which column of {argument} holds the ids; {roles.describe_columns(sample)}"
        raise ValueError(f"{problem}; name it {noun!r}")
    used = {name: i for i, name in enumerate(names) if i not in found}
    if not (used and len(ids)):
        raise ValueError(f"{argument} must have rows, and a column beside the ids")
    return Described(ids, Cells.read(frame, source, used), allows_new)


def _with_described(ids: NDArray[Any], numbered: bool, given: Described, noun: str) -> tuple[NDArray[Any], I64Array]:
    """Return `ids` followed by those that only `given` has, and the index of each given one."""
    argument, index = f"{noun}_features", IdIndex(ids.copy())
    repeats = IdIndex(given.ids).find(given.ids) != np.arange(len(given.ids))
    if repeats.any():
        raise ValueError(f"{argument} has several rows for {given.ids[repeats].tolist()[0]!r}")
    new = given.ids[index.find_as_spelled(given.ids, argument, noun) < 0]
    if len(new) and not given.allows_new:
        problem = f"{argument} names {new.tolist()[0]!r}, which is not one of the {noun}s of the ratings; pass "
        raise InputError(problem, Option(f"new_{noun}s", True), f" to add such {noun}s")
    if numbered and len(new):  # the numbers of a matrix have no gaps
        if new.dtype != np.int64 or not 0 <= new.min() <= new.max() < arrays.MAX_ROWS:
            raise ValueError(f"{argument} names {new.tolist()[0]!r}, but the {noun}s are numbered, as in a matrix")
        current().require(CELL_BYTES * int(new.max()), f"holding {new.max():,} {noun}s")
        new = np.arange(len(ids), new.max() + 1)
    index.extend(new)
    return index.labels, index.find(given.ids)


def describe(
    ids: NDArray[Any], numbered: bool, earlier: Features, given: Described | None, axis: int
) -> tuple[NDArray[Any], Features]:
    """Return one side's ids with those that have only features, and a row of features for each.

    A `given` row replaces an `earlier` one.
    """
    if given is None:
        return ids, earlier.take(np.arange(len(ids)))
    noun, n_earlier = NOUNS[axis], earlier.matrices[0].n if earlier.columns else 0
    all_ids, indices = _with_described(ids, numbered, given, noun)
    if not earlier.columns and indices.min() >= len(ids):
        raise ValueError(
            f"{noun}_features names none of the {noun}s of the ratings: it has {given.ids.tolist()[0]!r}, "
            f"and they have {ids[:1].tolist()[0]!r}"
        )
    rows = np.arange(len(all_ids))
    rows[n_earlier:] = -1
    rows[indices] = n_earlier + np.arange(len(indices))
    return all_ids, given.cells.after(earlier, f"{noun}_features").take(rows)


class Events(NamedTuple):
    """Ratings with their contexts. A pair of user and item may have several."""

    users: U32Array
    items: U32Array
    values: F32Array
    contexts: Features

    def agreeing_with(self, by_user: CSR) -> "Events":
        """Return the events of the pairs that `by_user` has, and one without context for each rating that is no event.

        Partial fits, and updates from a matrix, change ratings without any event.
        """
        rated = pair_keys(by_user)
        keys = self.users.astype(np.int64) << 32 | self.items
        entries = np.minimum(np.searchsorted(rated, keys), len(rated) - 1)
        kept = np.flatnonzero(rated[entries] == keys)
        lacks_event = np.ones(len(rated), np.bool_)
        lacks_event[entries[kept][by_user.values[entries[kept]] == self.values[kept]]] = False
        added = row_of_each_entry(by_user.offsets), by_user.columns, by_user.values
        users, items, values = (np.append(a[kept], b[lacks_event]) for a, b in zip(self[:3], added, strict=True))
        return Events(users, items, values, self.contexts.take(np.append(kept, np.full(lacks_event.sum(), -1))))


class NewEvents(NamedTuple):
    """The events of a call, before their contexts are encoded. Users and items are indices into those of `ratings`."""

    ratings: Ratings
    users: U32Array
    items: U32Array
    values: F32Array
    cells: Cells

    @classmethod
    def of_ratings(cls, ratings: Ratings) -> "NewEvents":
        offsets, items, values = ratings._rows
        return cls(ratings, row_of_each_entry(offsets), items, values, Cells({})).timed(ratings._times)

    def timed(self, times: NDArray[Any] | None) -> "NewEvents":
        """Add the times to the context."""
        if times is None:
            raise InputError(Option("time_bins"), " needs ratings with times")
        current().require(CELL_BYTES * len(times), f"encoding {len(times):,} times")
        return self._replace(cells=self.cells._replace(columns=self.cells.columns | {TIME: time_cells(times)}))

    def after(self, earlier: Events | None, ids: Sequence[NDArray[Any]], time_bins: int) -> Events:
        """Return the `earlier` events and then these, for a model that has the `ids` of users and of items."""
        users = IdIndex(ids[USERS]).find(self.ratings.user_ids).astype(np.uint32)[self.users]
        items = IdIndex(ids[ITEMS]).find(self.ratings.item_ids).astype(np.uint32)[self.items]
        contexts = self.cells.after(earlier.contexts if earlier else Features(), "the context", time_bins)
        if earlier is None:
            return Events(users, items, self.values.copy(), contexts)
        return Events(
            np.append(earlier.users, users),
            np.append(earlier.items, items),
            np.append(earlier.values, self.values),
            contexts,
        )


def time_cells(times: NDArray[Any]) -> pa.Array:
    """Dates and durations become seconds."""
    return pa.array(seconds(times) if times.dtype.kind in "Mm" else times.astype(np.float64))


def read_events(frame: Any, wanted: roles.Wanted, context: Iterable[str], with_times: bool) -> NewEvents:
    """Read ratings from a frame, with the columns `context`. Those play no other role."""
    frame = frames.gathered(frame, "ratings with their contexts")
    if not frames.is_frame(frame):
        problem = f" names columns, so the ratings must be a pandas, polars or Arrow table, not {type(frame).__name__}"
        raise InputError(Option("context"), problem)
    source = frames.source_of(frame)
    if not source.sample.n_rows:
        raise no_rows(source, "ratings")
    used = {name: roles.find_column(source.sample, name, "context") for name in context}
    row_bytes = RATING_BYTES + CELL_BYTES * (len(used) + with_times)
    current().require(row_bytes * source.n_rows, f"reading {source.n_rows:,} ratings with their contexts")
    plan = Plan(source, roles.match_roles(source.sample, wanted, used.values()))
    if leaked := [name for name, i in used.items() if i == plan.columns.get("value")]:
        raise InputError(Option("context"), f" names {leaked[0]!r}, which holds the values that are to be predicted")
    store = MemoryStore(pairs.RATING_IDS, RATING_BYTES)
    user_ids, item_ids = read_records([plan], IdOptions(), store).labels
    users, items, times = store.columns["user"], store.columns["item"], store.figures("time")
    values = as_values(store.figures("value"), "values", len(users))
    ratings = Ratings(user_ids, item_ids, users, items, values, times)
    events = NewEvents(ratings, users, items, values, Cells.read(frame, source, used))
    return events.timed(None if times is None else as_times(times, len(users))) if with_times else events


class Arrivals(NamedTuple):
    """What a call of `fit` or `update` brings beside its ratings."""

    described: tuple[Described | None, Described | None] = None, None
    events: NewEvents | None = None
    roles: Mapping[str, Any] = {}


def read_ratings(
    r: Any, chosen: Mapping[str, Any], context: Sequence[str], timed: bool
) -> tuple[Any, NewEvents | None]:
    """Return a call's ratings, and its events if a model needs those. `chosen` has the columns of some roles."""
    events = None
    if context:
        events = read_events(r, pairs.rating_roles(*map(chosen.get, ROLES)), context, timed)
    elif frames.is_frame(r) or frames.is_dask_frame(r):
        r = Ratings.from_frame(r, **chosen)
    if timed and not events:
        events = NewEvents.of_ratings(as_ratings(r, "r"))
    return events.ratings if events else r, events


class Inputs(NamedTuple):
    """What a machine was fitted on, beside its history."""

    features: tuple[Features, Features] = Features(), Features()
    events: Events | None = None
    roles: Mapping[str, Any] = {}
    """The caller's choice of a frame's columns."""

    @property
    def tables(self) -> list[Features]:
        return [*self.features, *([self.events.contexts] if self.events else [])]

    @property
    def context_columns(self) -> tuple[Column, ...]:
        return self.events.contexts.columns if self.events else ()

    @property
    def context_names(self) -> list[str]:
        return [column.name for column in self.context_columns]

    def joined_by(
        self, arrivals: Arrivals, ratings: RatingsBase, time_bins: int
    ) -> tuple["Inputs", list[NDArray[Any]]]:
        """Return these and the `arrivals`, for a fit on `ratings`; and its ids, with those that have only features."""
        (user_ids, users), (item_ids, items) = (
            describe(ids, ratings._numbered, self.features[axis], arrivals.described[axis], axis)
            for axis, ids in [(USERS, ratings.user_ids), (ITEMS, ratings.item_ids)]
        )
        ids = [user_ids, item_ids]
        events = arrivals.events.after(self.events, ids, time_bins) if arrivals.events else self.events
        return Inputs((users, items), events, arrivals.roles), ids

    def packed(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return fields for a file's header, and arrays."""
        tables = {f"{noun}_features": own for noun, own in zip(NOUNS, self.features, strict=True)}
        fields: dict[str, Any] = {"roles": dict(self.roles)}
        packed: dict[str, NDArray[Any]] = {}
        if self.events:
            tables["contexts"] = self.events.contexts
            packed = {f"event_{part}": getattr(self.events, part) for part in Events._fields[:3]}
        for name, table in tables.items():
            fields[name], own = table.packed(name)
            packed |= own
        return fields, packed

    @classmethod
    def unpacked(cls, header: Mapping[str, Any], archive: Archive, sizes: Sequence[int]) -> "Inputs":
        """Undo `packed`, for a model with so many users and items."""
        users, items = (Features.unpacked(header, archive, f"{noun}_features") for noun in NOUNS)
        events = None
        if "contexts" in header:
            raters, rated, values = (archive[f"event_{part}"] for part in Events._fields[:3])
            events = Events(raters, rated, values, Features.unpacked(header, archive, "contexts"))
            expect(raters.dtype == rated.dtype == np.uint32 and values.dtype == np.float32)
            expect(raters.shape == rated.shape == values.shape == (events.contexts.matrices[0].n,))
            expect(raters.max() < sizes[USERS] and rated.max() < sizes[ITEMS] and np.isfinite(values).all())
        return cls((users, items), events, dict(header["roles"]))
