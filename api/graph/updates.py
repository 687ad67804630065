"""The step of `pregel` that turns a vertex's value and its messages into its new value."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import IdIndex
from coresift.data.labels import aligned, index_of
from coresift.graph.overflow import Guard, checked_sum, extremes, is_integer
from coresift.kernels.edges import Reduction
from coresift.kernels.types import I64Array

Update = Callable[[NDArray[Any], NDArray[Any]], Any]


class Rule(NamedTuple):
    update: Update | None
    reduce: Reduction
    dtype: np.dtype[Any]
    """Of the values that the user gave, and gets back. In between, integers are int64."""
    labels: NDArray[Any] | None
    """Of a part's vertices, if there is an `update`."""


def _combined(reduce: Reduction, values: NDArray[Any], messages: NDArray[Any]) -> Any:
    """The default update."""
    if messages.shape != values.shape:  # broadcasting could mix up vertices and columns
        shapes = f"{messages.shape[1:]} for an edge, but a vertex has {values.shape[1:]}"
        raise ValueError(f"send returns the shape {shapes}; return the same, or give update")
    if reduce == "sum":
        return checked_sum(values, messages, "the sum of a value and its messages")
    return np.minimum(values, messages) if reduce == "min" else np.maximum(values, messages)


def _goes_by_label(result: Any, labels: NDArray[Any], arguments: tuple[NDArray[Any], ...]) -> bool:
    """A Series that `update` made from its arguments, or looked up by them, is in their order whatever its index."""
    if (index := index_of(result)) is None:
        return isinstance(result, Mapping)
    if not result.index.is_unique or any(np.array_equal(index, own) for own in (np.arange(len(labels)), *arguments)):
        return False
    return bool(IdIndex(index).find(labels).min() >= 0)


class Updater:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._guard = Guard(rule.update, "update") if rule.update else None

    def updated(self, values: NDArray[Any], places: I64Array, messages: NDArray[Any]) -> NDArray[Any]:
        """Return the new values of the vertices at some `places` of a part, in the type of `values`."""
        old, dtype = values[places], self._rule.dtype
        new = self._called(old, places, messages) if self._guard else _combined(self._rule.reduce, old, messages)
        if new.dtype.kind not in ("biuf" if dtype.kind == "f" else "biu"):
            raise TypeError(f"update returns {new.dtype}, but values holds {dtype}; give values as {new.dtype}")
        if (held := new.astype(dtype, copy=False)).dtype.kind != "f" and held is not new and (held != new).any():
            raise ValueError(f"update returns a number that does not fit {dtype}; give values as {new.dtype}")
        return np.asarray(held, values.dtype)

    def _called(self, old: NDArray[Any], places: I64Array, messages: NDArray[Any]) -> NDArray[Any]:
        update, labels, guard = self._rule.update, self._rule.labels, self._guard
        assert update is not None
        assert labels is not None
        assert guard is not None
        integers = is_integer(old) or is_integer(messages)
        result = update(old.copy(), messages.copy() if integers else messages)
        if not isinstance(result, np.ndarray) and _goes_by_label(result, labels[places], (old, messages)):
            result, integers = aligned(result, labels[places], "the result of update", "vertex with messages"), False
        if (new := np.asarray(result)).shape != old.shape:
            raise ValueError(f"update must return the shape of the values that it gets, {old.shape}, not {new.shape}")
        if integers and new.dtype.kind in "bif":
            guard.expect(extremes(old), extremes(messages))
            if guard.doubtful:
                return guard.mended((old, messages), new.astype(np.float64 if new.dtype.kind == "f" else np.int64))
        return new
