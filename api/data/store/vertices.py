"""The vertices of a store. Each keeps the number that it first got, even if it is removed and comes back."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import ids
from coresift.data.archive import expect, pack_ids, unpack_ids
from coresift.data.store.properties import is_one_value
from coresift.dispatch.interrupts import uninterrupted
from coresift.kernels.sparse import MAX_VERTICES
from coresift.kernels.sparse.integers import IntegerIndex
from coresift.kernels.types import I64Array

NO_VERTICES: I64Array = np.empty(0, np.int64)
NO_LABELS: NDArray[Any] = NO_VERTICES
LABEL_DTYPES = ("<i4", "<i8", "|u1")  # the last is for JSON


def encode_labels(labels: NDArray[Any]) -> tuple[str, bytes]:
    """Return the dtype and the bytes with which labels are stored."""
    packed = pack_ids(labels)
    if packed.dtype == np.int64 and np.array_equal(narrow := packed.astype(np.int32), packed):
        packed = narrow
    return packed.dtype.str, packed.tobytes()


def decode_labels(dtype: str, record: bytes) -> NDArray[Any]:
    expect(dtype in LABEL_DTYPES)
    packed = np.frombuffer(record, dtype)
    return unpack_ids(packed if packed.dtype == np.uint8 else packed.astype(np.int64))


def _number_new(labels: NDArray[Any], name: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the distinct labels as they will be once the store is opened again, and the position of each label."""
    if labels.dtype == np.int64:  # for a batch, sorting is several times faster than Arrow's hashing
        return np.unique(labels, return_inverse=True)
    new, positions = ids.number_column(labels, name)
    return decode_labels(*encode_labels(new)), positions


class Numbered(NamedTuple):
    """The numbers that some ids have, or will have once a write is committed."""

    numbers: I64Array
    new: NDArray[Any]
    """The labels to append."""
    revived: I64Array
    """The removed vertices among them."""


NOTHING_NEW = Numbered(NO_VERTICES, NO_LABELS, NO_VERTICES)


class VertexIndex:
    """Finds the numbers of labels: by an `IntegerIndex` while all are integers, and by an `IdIndex` after that."""

    def __init__(self) -> None:
        self._index: IntegerIndex | ids.IdIndex = IntegerIndex()
        self.labels = NO_LABELS
        """Later ones are appended beyond its end, so an array that was handed out stays as it is."""
        self.removed = NO_VERTICES
        """Ascending. It is replaced, and never changed."""

    def extend(self, new: NDArray[Any]) -> None:
        if not len(new):
            return
        with uninterrupted():
            if isinstance(self._index, IntegerIndex) and new.dtype != np.int64:
                self._index = ids.IdIndex(self.labels.astype(object))
            if isinstance(self._index, IntegerIndex):
                self._index.add(new)
                self.labels = self._index.keys
            else:
                self._index.extend(new.astype(object))
                self.labels = self._index.labels

    def is_one(self, values: Any) -> bool:
        """Say whether an argument is a single label. A tuple is one only if it is a vertex."""
        if isinstance(values, tuple):
            return self.labels.dtype == object and self._lookup_one(values) >= 0
        return is_one_value(values)

    def as_labels(self, values: Any, name: str) -> NDArray[Any]:
        """Check one label or several."""
        if isinstance(values, np.ndarray) and not values.ndim:
            values = values.item()
        return ids.as_array([values] if self.is_one(values) else values, name)

    def _lookup(self, labels: NDArray[Any]) -> I64Array:
        if isinstance(self._index, IntegerIndex) and labels.dtype != np.int64:
            return np.array([self._lookup_one(label) for label in labels.tolist()], np.int64)
        return self._index.find(labels)

    def _lookup_one(self, label: Any) -> int:
        if isinstance(self._index, ids.IdIndex):
            found = self._index.find_one(label)
            return found if found >= 0 else int(self._index.find(ids.object_array([label]))[0])
        is_whole = isinstance(label, int | np.integer) or (
            isinstance(label, float | np.floating) and label.is_integer()
        )
        return self._index.find_one(int(label)) if is_whole else -1

    def _are_removed(self, numbers: Any) -> Any:
        return self.removed.take(self.removed.searchsorted(numbers), mode="clip") == numbers

    def find_one(self, label: Any) -> int:
        """Return the number of a vertex, or −1."""
        index = self._index
        if type(label) is int and type(index) is IntegerIndex:
            number = index.find_one(label)
        else:
            number = self._lookup_one(label)
        return -1 if len(self.removed) and self._are_removed(number) else number

    def _find_as_spelled(self, labels: NDArray[Any], name: str) -> I64Array:
        """Refuse 7 where "7" is known, or the reverse: one of them was read as the wrong type."""
        numbers = self._lookup(labels)
        if object in (labels.dtype, self.labels.dtype) and len(unknown := labels[numbers < 0].tolist()):
            others = ids.object_array(map(ids.respelled, unknown))
            for i in np.flatnonzero(self._lookup(others) >= 0)[:1]:
                raise TypeError(f"{name} holds {unknown[i]!r}, but that vertex is known as {others[i]!r}")
        return numbers

    def find(self, labels: NDArray[Any], name: str) -> I64Array:
        """Return the number of each vertex, or −1."""
        numbers = self._find_as_spelled(labels, name)
        return np.where(self._are_removed(numbers), -1, numbers) if len(self.removed) else numbers

    def number(self, labels: NDArray[Any], name: str, adding: NDArray[np.bool_] | None = None) -> Numbered:
        """Number labels, and change nothing. A new one gets a number if it is among those for `adding`, or else −1.

        New integers or texts are numbered in sorted order, as those of a Graph are.
        """
        numbers = self._find_as_spelled(labels, name)
        revived, new = NO_VERTICES, NO_LABELS
        if len(self.removed):
            added = numbers if adding is None else numbers[adding]
            revived = np.unique(added[self._are_removed(added)])
        unknown = np.flatnonzero(numbers < 0)
        if len(added := unknown if adding is None else unknown[adding[unknown]]):
            new, ranks = _number_new(labels[added], name)
            if len(self.labels) + len(new) > MAX_VERTICES:
                raise ValueError(f"a store takes at most {MAX_VERTICES:,} vertices")
            if len(added) < len(unknown):
                found = ids.IdIndex(new).find(labels[unknown])
                numbers[unknown] = np.where(found < 0, -1, found + len(self.labels))
            numbers[added] = ranks.astype(np.int64) + len(self.labels)
        return Numbered(numbers, new, revived)
