"""The step of `pregel` that turns a vertex's value and its messages into its new value."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import IdIndex
from coresift.data.labels import aligned, index_of
from coresift.graph.overflow import GuardState, OverflowGuard, checked_sum, extremes, is_integer
from coresift.kernels.edges import Reduction
from coresift.kernels.types import I64Array

Update = Callable[[NDArray[Any], NDArray[Any]], Any]
Reduce = Reduction | Literal["mode"]


class UpdateRule(NamedTuple):
    """How values are updated."""

    update: Update | None
    """The user's function. Without one, `reduce` combines a value with its message."""
    reduce: Reduce
    dtype: np.dtype[Any]
    """Of the values that the user gave, and gets back. In between, integers are int64."""
    labels: NDArray[Any] | None
    """Of the vertices, if there is an `update`."""

    def for_interval(self, vertices: slice) -> "UpdateRule":
        return self if self.labels is None else self._replace(labels=self.labels[vertices])


def _default_update(reduce: Reduce, values: NDArray[Any], messages: NDArray[Any]) -> Any:
    """Reduce each value with its message."""
    if messages.shape != values.shape:  # broadcasting could mix up vertices and columns
        shapes = f"{messages.shape[1:]} for an edge, but a vertex has {values.shape[1:]}"
        raise ValueError(f"send returns the shape {shapes}; return the same, or give update")
    if reduce == "mode":
        return messages
    if reduce == "sum":
        return checked_sum(values, messages, "the sum of a value and its messages")
    return np.minimum(values, messages) if reduce == "min" else np.maximum(values, messages)


def _goes_by_label(result: Any, labels: NDArray[Any], arguments: tuple[NDArray[Any], ...]) -> bool:
    """Return whether a result of `update` must be matched to the vertices by its labels.

    A Series that `update` made from its arguments, or looked up by them, is in their order whatever its index.
    """
    index = index_of(result)
    if index is None:
        return isinstance(result, Mapping)
    if not result.index.is_unique:
        return False
    if any(np.array_equal(index, positional) for positional in (np.arange(len(labels)), *arguments)):
        return False
    return bool(IdIndex(index).find(labels).min() >= 0)


class Updater:
    """Applies an `UpdateRule`, and checks that what it gives fits the values."""

    def __init__(self, rule: UpdateRule) -> None:
        self._rule = rule
        self._guard = OverflowGuard(rule.update, "update") if rule.update else None

    def history(self) -> GuardState | None:
        """Return what a checkpoint must keep, beside the values."""
        return self._guard.history() if self._guard else None

    def restore(self, history: GuardState | None) -> None:
        if self._guard and history:
            self._guard.restore(history)

    def new_values(self, values: NDArray[Any], indices: I64Array, messages: NDArray[Any]) -> NDArray[Any]:
        """Return the new values of the vertices at some `indices` of a partition, in the type of `values`."""
        old = values[indices]
        if self._guard:
            new = self._call_update(old, indices, messages)
        else:
            new = _default_update(self._rule.reduce, old, messages)
        dtype = self._rule.dtype
        if new.dtype.kind not in ("biuf" if dtype.kind == "f" else "biu"):
            raise TypeError(f"update returns {new.dtype}, but values holds {dtype}; give values as {new.dtype}")
        cast = new.astype(dtype, copy=False)
        if cast.dtype.kind != "f" and cast is not new and (cast != new).any():
            raise ValueError(f"update returns a number that does not fit {dtype}; give values as {new.dtype}")
        return np.asarray(cast, values.dtype)

    def _call_update(self, old: NDArray[Any], indices: I64Array, messages: NDArray[Any]) -> NDArray[Any]:
        """Call the user's function. It may change its arguments, so it gets copies of those that are needed again."""
        update, labels, guard = self._rule.update, self._rule.labels, self._guard
        assert update is not None
        assert labels is not None
        assert guard is not None
        is_guarded = is_integer(old) or is_integer(messages)
        result = update(old.copy(), messages.copy() if is_guarded else messages)
        if not isinstance(result, np.ndarray) and _goes_by_label(result, labels[indices], (old, messages)):
            result = aligned(result, labels[indices], "the result of update", "vertex with messages")
            is_guarded = False
        new = np.asarray(result)
        if new.shape != old.shape:
            raise ValueError(f"update must return the shape of the values that it gets, {old.shape}, not {new.shape}")
        if is_guarded and new.dtype.kind in "bif":
            guard.observe(extremes(old), extremes(messages))
            if guard.may_wrap:
                return guard.correct((old, messages), new.astype(np.float64 if new.dtype.kind == "f" else np.int64))
        return new
