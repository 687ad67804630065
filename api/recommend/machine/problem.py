"""What both solvers are given, and what they return.

Invariant: row 0 of the users' block is the *unknown* user, who has no ratings and empty cells, and so is the items'.
The id of the user with the index u is the feature u + 1 of its field, and so is that user's row.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array
from coresift.recommend.factor_scorer import RatingScale
from coresift.recommend.machine.columns import Features, Numbers, one_each
from coresift.recommend.machine.inputs import Events, Inputs
from coresift.recommend.machine.links import LINKS, are_binary, refuse_unless_binary, share_of_yes
from coresift.recommend.rating_model import mean_and_deviation
from coresift.recommend.sides import NOUNS, USERS
from coresift.recommend.worker_matrix import range_of, scan

ID_FIELDS = ("user id", "item id")
HISTORY_FIELDS = ("user history", "item history")
"""A user's has a feature for each item, and an item's one for each user."""

Parameters = dict[str, F32Array]
"""Those of each field, by its name."""


class Field(NamedTuple):
    name: str
    size: int
    rows: CSR
    """The features of each row of its block, numbered from 0."""
    is_number: bool = False
    """Whether it is the one feature of a column of numbers."""


class Options(NamedTuple):
    """Those of the model, once they are checked."""

    solver: str
    factors: int
    iterations: int
    histories: bool
    binary: bool
    regularization: float
    learning_rate: float
    seed: int


class Task(NamedTuple):
    """All that is known of a fit before its ratings are read. The fields are as in `Problem`."""

    inputs: Inputs
    sizes: tuple[int, int]
    options: Options
    start: Parameters

    @property
    def n_features(self) -> int:
        """Those of all columns."""
        return sum(column.size for table in self.inputs.tables for column in table.columns)

    @property
    def n_entries(self) -> int:
        """How many features all columns' cells have."""
        return sum(table.n_entries for table in self.inputs.tables)


class Problem(NamedTuple):
    """A fit's data and options."""

    rows: tuple[CSR, CSR]
    """The latest rating of each pair, by user and by item. Ids that came with features alone have no row."""
    sizes: tuple[int, int]
    """The numbers of users and of items, with those."""
    features: tuple[Features, Features]
    events: Events | None
    """What is fitted in place of `rows`, if there are contexts."""
    contexts: tuple[list[Field], I64Array]
    """The `distinct_contexts` of those."""
    scale: RatingScale
    """Of the values. Unless they are binary, it standardises them."""
    intercept: float
    options: Options
    start: Parameters
    """The `Solution.state` of an earlier fit, or nothing. Fields may have grown since."""

    @property
    def n_cases(self) -> int:
        return len(self.events.values if self.events else self.rows[0].values)

    def own_fields(self, axis: int) -> list[Field]:
        """Return the fields of the users or of the items, but for their history."""
        indices = np.arange(-1, self.sizes[axis])
        ids = Field(ID_FIELDS[axis], len(indices), one_each(indices + 1))
        return [ids, *fields_of(self.features[axis].take(indices), NOUNS[axis])]


class Solution(NamedTuple):
    embeddings: tuple[F32Array, F32Array]
    """Of the users' rows, and of the items'."""
    parameters: Parameters
    """As wide as those. Only the histories' and the contexts' are read."""
    ridges: list[list[float]]
    """For each side, the penalties on a new id's factors and on its weight, and on its factors for each rating."""
    state: Parameters
    losses: list[float]


def field_name(owner: str, column: str) -> str:
    return f"{owner}: {column}"


def fields_of(features: Features, owner: str) -> list[Field]:
    pairs = zip(features.columns, features.matrices, strict=True)
    return [Field(field_name(owner, own.name), own.size, matrix, isinstance(own, Numbers)) for own, matrix in pairs]


def as_scipy(rows: CSR, n_columns: int) -> Any:
    return scipy.sparse.csr_array((rows.values, rows.columns.view(np.int32), rows.offsets), (rows.n, n_columns))


def side_by_side(fields: Sequence[Field], n_rows: int, first: int = 0) -> CSR:
    """Return each row's features of all fields, which are numbered together from `first`."""
    if not fields:
        return CSR(np.zeros(n_rows + 1, np.int64), np.empty(0, np.uint32), np.empty(0, np.float32))
    joined = scipy.sparse.hstack([as_scipy(field.rows, field.size) for field in fields], "csr")
    return CSR(joined.indptr.astype(np.int64), joined.indices.astype(np.uint32) + np.uint32(first), joined.data)


def bounds_of(fields: Sequence[Field]) -> I64Array:
    """Return where each field's features begin once they are numbered together, and where the last one's end."""
    return np.cumsum([0, *(field.size for field in fields)], dtype=np.int64)


def are_numbers(fields: Sequence[Field]) -> NDArray[np.bool_]:
    """Return whether each feature of the fields is a column of numbers."""
    return np.repeat([field.is_number for field in fields], [field.size for field in fields])


def by_field(parameters: F32Array, fields: Sequence[Field]) -> Parameters:
    return dict(zip((field.name for field in fields), np.split(parameters, bounds_of(fields)[1:-1]), strict=True))


def write_start(parameters: F32Array, fields: Sequence[Field], start: Mapping[str, F32Array]) -> None:
    """Write an earlier fit's parameters over the first of each field."""
    for name, own in by_field(parameters, fields).items():
        if name in start:
            own[: len(start[name])] = start[name][: len(own)]


def embed(rows: CSR, parameters: F32Array) -> F32Array:
    """Return the embeddings of some rows of features."""
    embedded = as_scipy(rows, len(parameters)) @ parameters
    own_squares = np.einsum("ij,ij->i", parameters[:, :-1], parameters[:, :-1])
    diagonal = as_scipy(rows._replace(values=rows.values**2), len(parameters)) @ own_squares
    embedded[:, -1] += (np.einsum("ij,ij->i", embedded[:, :-1], embedded[:, :-1]) - diagonal) / 2
    return np.asarray(embedded)


def distinct_contexts(events: Events | None) -> tuple[list[Field], I64Array]:
    """Return the fields of the contexts' block, which has each context once, and the row of each event."""
    if events is None:
        return [], np.empty(0, np.int64)
    rows = np.zeros(len(events.values), np.int64)
    for matrix in events.contexts.matrices:
        if len(matrix.columns) > len(rows):  # lists are seldom equal
            return fields_of(events.contexts, "context"), np.arange(len(rows))
        cells = matrix.columns.astype(np.int64) << 32 | matrix.values.view(np.uint32)
        codes = np.unique(cells, return_inverse=True)[1]
        _, firsts, rows = np.unique(rows << 32 | codes, return_index=True, return_inverse=True)
    return fields_of(events.contexts.take(firsts), "context"), rows


def pose(rows: tuple[CSR, CSR], task: Task) -> Problem:
    """Return the problem on `rows`, which are not empty. Unless there are events, their entries may be anywhere."""
    inputs, sizes, options, start = task
    events = inputs.events and inputs.events.agreeing_with(rows[USERS])
    cases = rows[USERS]._replace(values=events.values) if events else rows[USERS]
    if options.binary:
        refuse_unless_binary(scan(cases, are_binary))
        scale = RatingScale(scan(cases, share_of_yes), 1.0, 0.0, 1.0)
        intercept = LINKS[options.solver].score_of(scale.mean)
    else:
        scale, intercept = RatingScale(*scan(cases, mean_and_deviation), *range_of(cases)), 0.0
    return Problem(rows, sizes, inputs.features, events, distinct_contexts(events), scale, intercept, options, start)
