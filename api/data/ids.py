"""The user's own ids: numbering them on the way in, and finding them again."""

import itertools
import numbers
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.kernels.sparse.integers import range_of, rank_in_table
from coresift.kernels.types import I64Array, U32Array

Ids = Any
"""An int64 array, an Arrow array of text, or an object array of other hashable ids."""

DENSE_SPAN = 4  # integer ids are numbered through a table when it has at most this many entries for each id given
IDS_AT_ONCE = 2**16  # their 64-bit copies stay in cache


def to_host(values: Any) -> Any:
    """Return a CuPy or PyTorch array as NumPy, and anything else as it is."""
    if isinstance(values, np.ndarray | pa.Array) or not hasattr(values, "__dlpack__"):
        return values
    if hasattr(values, "detach"):  # PyTorch up to 2.8 refuses DLPack's request for a device
        return np.from_dlpack(values.detach().cpu())
    return np.from_dlpack(values, device="cpu")


def object_array(values: Iterable[Any]) -> NDArray[Any]:
    """Unlike ``np.array``, this keeps tuples whole and does not turn 1 into "1"."""
    return np.fromiter(values, object)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def labels_at(labels: NDArray[Any], indices: NDArray[np.int64]) -> NDArray[Any]:
    """Return the ids of `indices`. −1 stays −1, or becomes None where that could be an id, or ids are text."""
    ids = labels[indices]
    if (padding := indices < 0).any():
        plain = labels.dtype == np.int64 and labels.min() >= 0
        ids = ids if plain else ids.astype(object)
        ids[padding] = -1 if plain else None
    return ids


def _with_position(position: int, error: Exception) -> Exception:
    """Give an error the `position` of the id that it is about."""
    vars(error)["position"] = position
    return error


def as_ids(values: Any, name: str) -> Ids:
    """Check one column of ids. Whole numbers of any type are integers."""
    values = to_host(values)
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence of ids, not {type(values).__name__}")
    if getattr(values, "ndim", 1) != 1:
        raise ValueError(f"{name} must have one dimension, but has shape {values.shape}")  # type: ignore[attr-defined]
    if not hasattr(values, "__array__"):
        values = list(values)
    if isinstance(values, np.ndarray) and not np.ma.is_masked(values) and values.dtype.kind in "iuf":
        return _from_numbers(np.asarray(values), name)
    try:
        column = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):  # ids of several types
        return _from_objects(object_array(values), name)
    if column.null_count:
        index = pc.index(column.is_null(), True).as_py()
        raise _with_position(index, ValueError(f"{name} has no id at position {index}"))
    if pa.types.is_dictionary(column.type) and not isinstance(column.type.value_type, pa.BaseExtensionType):
        column = column.cast(column.type.value_type)
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or not len(column):
        return _from_numbers(np.asarray(column), name)
    if column.type in (pa.string(), pa.large_string(), pa.string_view()):
        text = column.cast(pa.large_string())
        return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    return _from_objects(object_array(column.to_pylist() if is_arrow else values), name)


def _from_numbers(values: NDArray[Any], name: str) -> Ids:
    if values.dtype.kind == "f":
        # Past the mantissa, different ids may already have been rounded to one.
        exact = (values == np.trunc(values)) & (np.abs(values) <= 2.0 ** (np.finfo(values.dtype).nmant + 1) - 1)
        if not exact.all():
            index = int(np.argmin(exact))
            problem = f"{name} has {values[index]} at position {index}, which is not an exact integer id"
            raise _with_position(index, ValueError(problem))
    if values.dtype == np.uint64 and values.max(initial=0) >= 2**63:
        return object_array(values.tolist())
    return values.astype(np.int64, copy=False)


def is_missing(value: Any) -> bool:
    is_nan = isinstance(value, numbers.Real) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def _from_objects(values: NDArray[Any], name: str) -> Ids:
    for index, value in enumerate(values):
        if is_missing(value):
            raise _with_position(index, ValueError(f"{name} has no id at position {index}"))
        try:
            hash(value)
        except TypeError as error:
            raise _with_position(
                index, TypeError(f"{name} has {value!r} at position {index}, which cannot be an id")
            ) from error
    return values


def as_objects(values: Any, name: str) -> NDArray[Any]:
    """Check ids that are to stay as they are, fractions included."""
    values = to_host(values)
    return np.asarray(_from_objects(object_array(values.tolist() if hasattr(values, "tolist") else values), name))


def _is_integers(ids: Ids) -> bool:
    return isinstance(ids, np.ndarray) and ids.dtype == np.int64


def number_pieces(pieces: Sequence[Ids]) -> tuple[NDArray[Any], U32Array]:
    """Return the distinct ids of some columns, and the index among them of each entry, column after column.

    Integers and text are sorted, so the order of the rows does not matter. Other ids go by first appearance. Integer
    pieces may be of any width that int64 holds. No piece is copied whole.
    """
    indices = np.empty(sum(map(len, pieces)), np.uint32)
    if all(isinstance(piece, np.ndarray) and piece.dtype.kind in "iu" for piece in pieces):
        return _number_integers([piece for piece in pieces if len(piece)], indices), indices
    if all(isinstance(piece, pa.Array) for piece in pieces):
        return _number_by_hashing(pieces, indices), indices
    seen: dict[Any, int] = {}
    indices[:] = [seen.setdefault(value, len(seen)) for piece in pieces for value in piece.tolist()]
    _refuse_two_types(seen)
    return object_array(seen), indices


def number_ids(*columns: Ids) -> tuple[NDArray[Any], list[U32Array]]:
    """As `number_pieces`, with the indices of each column apart."""
    labels, indices = number_pieces(columns)
    bounds = itertools.accumulate(map(len, columns), initial=0)
    return labels, [indices[first:last] for first, last in itertools.pairwise(bounds)]


def number_column(values: Any, name: str) -> tuple[NDArray[Any], U32Array]:
    """Check and number one column of ids."""
    is_plain = type(values) in (np.ndarray, np.memmap) and values.ndim == 1 and values.dtype.kind in "iu"
    return number_pieces([values if is_plain and values.dtype != np.uint64 else as_ids(values, name)])


def _number_integers(pieces: list[NDArray[Any]], indices: U32Array) -> I64Array:
    """Fill `indices`, and return the distinct ids."""
    if not pieces:
        return np.empty(0, np.int64)
    lowest, span = range_of(pieces)
    if span > DENSE_SPAN * len(indices):
        kind = np.result_type(*(piece.dtype for piece in pieces))
        arrays = [pa.array(piece.astype(kind.newbyteorder("="), copy=False)) for piece in pieces]
        return _number_by_hashing(arrays, indices).astype(np.int64)
    return rank_in_table(pieces, lowest, span, indices)


def _number_by_hashing(pieces: Sequence[pa.Array], indices: U32Array) -> NDArray[Any]:
    """Fill `indices`, and return the distinct ids."""
    if not len(indices):
        return np.empty(0, object)
    return np.asarray(rank_by_hashing(pieces, indices).to_numpy(zero_copy_only=False))


def rank_by_hashing(pieces: Sequence[pa.Array], indices: U32Array) -> pa.Array:
    """Return the distinct ids, of which there is at least one, ascending. Fill in the index of each entry."""
    if len({piece.type for piece in pieces}) > 1 or sum(piece.nbytes for piece in pieces) >= 2**31:
        pieces = [piece.cast(pa.large_string()) if piece.type == pa.string() else piece for piece in pieces]
    chunks = pa.chunked_array(pieces).dictionary_encode().chunks
    distinct = chunks[-1].dictionary
    order = np.asarray(pc.sort_indices(distinct))
    ranks = np.empty(len(order), np.uint32)
    ranks[order] = np.arange(len(order), dtype=np.uint32)
    codes = [np.asarray(chunk.indices) for chunk in chunks]
    _look_up(ranks, (own[i : i + IDS_AT_ONCE] for own in codes for i in range(0, len(own), IDS_AT_ONCE)), indices)
    del chunks, codes
    return distinct.take(order)


def _look_up(ranks: U32Array, runs: Iterable[NDArray[Any]], out: U32Array) -> None:
    start = 0
    for run in runs:
        ranks.take(run, out=out[start : start + len(run)], mode="clip")
        start += len(run)


def _refuse_two_types(ids: dict[Any, int]) -> None:
    """Refuse 7 beside "7": columns that were read with different types would make two vertices of one.

    `ids` gives the row of each.
    """
    for value in ids:
        if isinstance(value, int | np.integer | bytes) and not isinstance(value, bool):
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            if text in ids:
                problem = f"the ids hold both {value!r} and {text!r}; convert them to one type"
                raise _with_position(max(ids[value], ids[text]), ValueError(problem))


def as_array(values: Any, name: str) -> NDArray[Any]:
    """`as_ids`, as int64 or objects."""
    if type(values) is list and len(values) == 1 and type(values[0]) is int and abs(values[0]) < 2**63:
        return np.array(values, np.int64)  # a single id should not cost a trip through Arrow
    ids = as_ids(values, name)
    return np.asarray(ids.to_numpy(zero_copy_only=False) if isinstance(ids, pa.Array) else ids)


def joined(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return two arrays of ids as one. An empty one has no type."""
    return np.concatenate([first, second]) if len(first) and len(second) else first if len(first) else second


def distinct(ids: NDArray[Any]) -> NDArray[Any]:
    """Return each id once, by first appearance."""
    if _is_integers(ids):
        return ids[np.sort(np.unique(ids, return_index=True)[1])]
    seen: dict[Any, int] = {}
    for index, value in enumerate(ids.tolist()):
        seen.setdefault(value, index)
    _refuse_two_types(seen)
    whole = all(type(value) is int and abs(value) < 2**63 for value in seen)
    return np.fromiter(seen, np.int64) if whole else object_array(seen)


def respelled(value: Any) -> Any:
    if isinstance(value, str):
        return int(value) if re.fullmatch("0|-?[1-9][0-9]{0,18}", value) else None
    return str(value)


class IdIndex:
    """Finds ids among distinct labels, to which more can be appended in time that follows their number."""

    def __init__(self, labels: NDArray[Any]) -> None:
        self._buffer, self._size = labels, len(labels)
        self._sorted = len(labels) if _is_integers(labels) and bool(np.all(labels[1:] > labels[:-1])) else 0
        """How many of the first labels are found by bisection."""
        self._indices: dict[Any, int] | None = None
        """Of the others."""

    @property
    def labels(self) -> NDArray[Any]:
        return self._buffer[: self._size]

    def __len__(self) -> int:
        return self._size

    def _others(self) -> dict[Any, int]:
        if self._indices is None:
            self._indices = {
                label: index for index, label in enumerate(self.labels[self._sorted :].tolist(), self._sorted)
            }
        return self._indices

    def find(self, ids: Ids) -> NDArray[np.int64]:
        """Return the index of each id, or -1."""
        if self._sorted and not (_is_integers(ids) and _is_integers(self._buffer)):
            self._sorted, self._indices = 0, None
        if not self._sorted:
            others = self._others()
            return np.array([others.get(v, -1) if isinstance(v, Hashable) else -1 for v in ids.tolist()], np.int64)
        are_positions = self._buffer[0] == 0 and self._buffer[self._sorted - 1] == self._sorted - 1  # as in a matrix
        indices = np.maximum(ids, 0) if are_positions else np.searchsorted(self._buffer[: self._sorted], ids)
        indices = np.minimum(indices, self._sorted - 1)
        indices = np.where(self._buffer[indices] == ids, indices, -1)
        if self._size > self._sorted and (unknown := indices < 0).any():
            indices[unknown] = [self._others().get(v, -1) for v in ids[unknown].tolist()]
        return indices

    def find_one(self, value: Any) -> int:
        """Like `find` for one integer or text, and far sooner. Anything else gives −1."""
        if type(value) not in (int, str, np.int64, np.int32, np.str_):
            return -1
        if self._sorted and not isinstance(value, str):
            if 0 <= value < self._sorted and self._buffer[value] == value:  # as in a matrix
                return int(value)
            if abs(int(value)) < 2**63:
                index = int(self._buffer[: self._sorted].searchsorted(value))
                if index < self._sorted and self._buffer[index] == value:
                    return index
        return self._others().get(value, -1)

    def find_as_spelled(self, ids: NDArray[Any], name: str, noun: str) -> NDArray[np.int64]:
        """Like `find`. An id that is known in the other spelling, 7 or "7", was read as another type: an error."""
        indices = self.find(ids)
        if object in (ids.dtype, self._buffer.dtype) and len(unknown := ids[indices < 0].tolist()):
            others = object_array(map(respelled, unknown))
            if (known := self.find(others) >= 0).any():
                given, own = unknown[np.argmax(known)], others[np.argmax(known)]
                index = int(np.flatnonzero(indices < 0)[np.argmax(known)])
                raise _with_position(index, TypeError(f"{name} holds {given!r}, but that {noun} is known as {own!r}"))
        return indices

    def extend(self, new: NDArray[Any]) -> None:
        """Append distinct ids that are not among the labels."""
        size, kind = self._size + len(new), joined(self.labels[:1], new[:1]).dtype
        if not len(new):
            return
        if size > len(self._buffer) or kind != self._buffer.dtype:
            self._buffer = np.concatenate(
                [self.labels, np.zeros(len(new) + size // 4, kind)], dtype=kind, casting="unsafe"
            )
        self._buffer[self._size : size] = new
        indices, self._indices = self._indices, None  # so that an interrupt leaves no half of them
        first, self._size = self._size, size
        if indices is not None:
            indices.update(zip(new.tolist(), range(first, size), strict=True))
        self._indices = indices

    def truncate(self, size: int) -> None:
        """Forget the labels that were appended after the first `size`."""
        if size < self._size:
            labels = self._buffer[:size]
            whole = labels.dtype == object and all(type(value) is int and abs(value) < 2**63 for value in labels)
            self._buffer, self._size, self._indices = labels.astype(np.int64) if whole else labels, size, None
