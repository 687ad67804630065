"""Scores of given pairs in given contexts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from coresift.data import frames, roles
from coresift.data.errors import InputError, Option
from coresift.data.labels import index_of, matched_by_index
from coresift.data.rating_columns import as_times
from coresift.dispatch.settings import Settings
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.factor_scorer import BIAS, LATENT
from coresift.recommend.factor_table import FactorTable
from coresift.recommend.machine.columns import Column
from coresift.recommend.machine.inputs import CELL_BYTES, TIME, Inputs, as_cells, time_cells
from coresift.recommend.machine.problem import Parameters, embed, field_name
from coresift.recommend.serving import PAIR_BYTES
from coresift.recommend.sides import ITEMS, USERS

NUMBERS_AT_ONCE = 2**16  # of the embeddings of contexts that are predicted together


def context_names(option: Any) -> list[str]:
    """Return the columns that a model's option `context` names."""
    names = [option] if isinstance(option, str) else () if option is None else option
    if not isinstance(names, Sequence | np.ndarray) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"context must be a list of the names of columns, not {type(option).__name__}")
    return list(dict.fromkeys(map(str, names)))


def _context_columns(context: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return those of the columns `names` that the argument `context` of a prediction has. It must have one."""
    if not (isinstance(context, Mapping) or frames.is_frame(context)):
        raise TypeError(f"context must be a frame, or a mapping from columns to values, not {type(context).__name__}")
    given = list(context) if isinstance(context, Mapping) else frames.column_names(context)
    found = {name: given[i] for name in names for i in roles.columns_named(list(map(str, given)), name)[:1]}
    if not found or (isinstance(context, Mapping) and len(found) < len(given)):
        raise ValueError(f"context has the columns {given}, but those of the fit were {list(names)}")
    return {name: context[own] for name, own in found.items()}


def _is_single(value: Any) -> bool:
    """Return whether a value of a context is meant for all pairs."""
    is_scalar = isinstance(value, str) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0
    return is_scalar and index_of(value) is None


def given_columns(context: Any, times: Any, names: Sequence[str]) -> dict[str, Any]:
    """Return the arguments of `predict` by the names of their columns, which are among a fit's `names`."""
    given = {} if context is None else _context_columns(context, [name for name in names if name != TIME])
    if times is not None and TIME not in names:
        raise InputError("times needs a model that was fitted with ", Option("time_bins"))
    return given if times is None else given | {TIME: times}


def _encoded(column: Column, values: Any, count: int) -> CSR:
    """Return `count` rows of features."""
    rows = np.arange(count)
    if _is_single(values):
        values, rows = np.ravel(values) if hasattr(values, "ndim") else [values], np.zeros_like(rows)
    cells = time_cells(as_times(values, len(values))) if column.name == TIME else as_cells(values, column.name)
    return sorts.take_rows(column.encode(cells), rows)


def scores_in_context(
    tables: Sequence[F32Array], pairs: Sequence[I64Array], contexts: Mapping[str, CSR], parameters: Parameters
) -> F64Array:
    """Return the standardised score of each pair of indices, given its row of features in some fields."""
    embeddings = [embed(rows, parameters[name]) - parameters[name][-1] for name, rows in contexts.items()]
    blocks = [(own[:, :-1], own[:, -1]) for own in embeddings]
    for axis, indices in enumerate(pairs):
        rows = tables[axis][indices] * (indices >= 0)[:, None]
        blocks.append((rows[:, LATENT], rows[:, BIAS[axis]]))
    total, scores = np.zeros(blocks[-1][0].shape), np.zeros(len(pairs[USERS]))
    for factors, biases in blocks:
        scores += biases + np.einsum("ij,ij->i", total, factors)
        total += factors
    return scores


def score_pairs(
    pairs: tuple[Any, Any],
    given: Mapping[str, Any],
    tables: Sequence[FactorTable],
    inputs: Inputs,
    parameters: Parameters,
    settings: Settings,
) -> tuple[F64Array, bool]:
    """Return the standardised scores of users and items in the `given_columns`, and whether all were single values."""
    named = {f"column {name!r}": values for name, values in given.items()}
    users, items, *columns = matched_by_index("rating", users=pairs[USERS], items=pairs[ITEMS], **named)
    asked = tables[USERS].look_up(users, "users"), tables[ITEMS].look_up(items, "items")
    lengths = {name: len(own.ids) for name, own in zip(["users", "items"], asked, strict=True) if not own.single}
    lengths |= {name: len(own) for name, own in zip(named, columns, strict=True) if not _is_single(own)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the arguments must be equally long, but their lengths are {lengths}")
    count = max(lengths.values(), default=1)
    settings.require((PAIR_BYTES + CELL_BYTES * len(given)) * count, f"predicting {count:,} ratings")
    matched = dict(zip(given, columns, strict=True))
    encoded = {
        field_name("context", column.name): _encoded(column, matched[column.name], count)
        for column in inputs.context_columns
        if column.name in matched
    }
    factors, indices = [table.float32 for table in tables], [np.broadcast_to(own.indices, count) for own in asked]
    scores, at_once = np.empty(count), NUMBERS_AT_ONCE // tables[USERS].width
    for first in range(0, count, at_once):
        last = min(first + at_once, count)
        rows = {name: own.run(first, last) for name, own in encoded.items()}
        scores[first:last] = scores_in_context(factors, [own[first:last] for own in indices], rows, parameters)
    return scores, not lengths
