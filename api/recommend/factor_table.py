"""`FactorTable`: a model's users, or its items, with their ids and their factors."""

import weakref
from collections.abc import Callable, Iterable, Set, Sized
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.ids import IdIndex, as_array, to_host
from coresift.dispatch.settings import current
from coresift.kernels.als.host.scores import fingerprint
from coresift.kernels.types import F32Array, F64Array, I64Array

MAX_FACTOR_MAGNITUDE = 1e15  # so that a score fits float32
GRAM_BLOCK_BYTES = 2**20  # of rows that are converted to float64 at once
ID_BYTES = 64  # for an id that is looked up, with what a call then keeps of it

Value = TypeVar("Value")


class Lookup(NamedTuple):
    """The ids that a call was given, and where they are in a `FactorTable`."""

    ids: NDArray[Any]
    indices: I64Array
    """−1 for an unknown id."""
    single: bool
    """Whether the call was given one id, and not a sequence."""

    def first_unknown(self) -> Any:
        """Return the first id that the table lacks. There must be one."""
        return self.ids.tolist()[np.argmax(self.indices < 0)]


def are_valid_factors(factors: NDArray[Any]) -> bool:
    """Return whether all are finite, and small enough."""
    limit = MAX_FACTOR_MAGNITUDE
    return not factors.size or -limit <= float(factors.min()) <= float(factors.max()) <= limit


def check_factors(factors: NDArray[Any], name: str) -> None:
    if not are_valid_factors(factors):
        raise ValueError(f"{name} must be finite, and at most {MAX_FACTOR_MAGNITUDE:g} in size")


class FactorTable:
    """One row for each user, or for each item: its id, its factors, and its count of ratings.

    The arrays have spare rows at the end, so that adding one id copies nothing.

    The table caches values that are derived from the factors, such as their Gram matrix. A caller may hold the factors
    and write into them. While one does, each public call takes a checksum of them, and a change empties the cache.

    Attributes
    ----------
    noun : {"user", "item"}
    numbered : bool
        Whether the ids are a matrix's row or column numbers, which count from 0 without gaps.
    ids_lost : bool
        Whether that matrix came from `Ratings.to_sparse`, so that its numbers stand for other ids.
    fitted_size : int
        The number of rows before any partial fit added more.
    """

    def __init__(self, noun: str, ids: NDArray[Any], factors: NDArray[Any], counts: I64Array, numbered: bool) -> None:
        self.noun = noun
        self.index = IdIndex(ids)
        self.numbered = numbered
        self.ids_lost = False
        self.fitted_size = len(ids)
        self._factors = factors
        self._counts = counts
        self._cache: dict[str, Any] = {}
        self._loans: list[weakref.ref[NDArray[Any]]] = []
        self._fingerprint: int | None = None
        self._may_have_changed = False

    @classmethod
    def empty(cls, noun: str) -> "FactorTable":
        nothing = np.empty(0, np.int64)
        return cls(noun, nothing, nothing, nothing, numbered=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}, "_loans": []}

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> NDArray[Any]:
        return self.index.labels

    @property
    def factors(self) -> NDArray[Any]:
        """The factors, in the type in which the model holds them."""
        return self._factors[: len(self)]

    @property
    def counts(self) -> I64Array:
        """The number of ratings in each row. Dislikes of implicit feedback do not count."""
        return self._counts[: len(self)]

    def lend_factors(self) -> NDArray[Any]:
        """Return the factors to a caller, who may write into them for as long as they, or a view of them, are kept."""
        loan = np.asarray(self.factors.data)  # through a buffer, so that its views refer to it, and not to our array
        self._drop_dead_loans()
        self._loans.append(weakref.ref(loan))
        return loan

    def _drop_dead_loans(self) -> None:
        self._loans = [loan for loan in self._loans if loan() is not None]

    def begin_call(self) -> None:
        """Take note that a public call begins. Since the last one, a caller may have written into lent factors."""
        self._may_have_changed = self._may_have_changed or bool(self._loans)

    def _empty_cache_if_changed(self) -> None:
        self._drop_dead_loans()
        checksum = fingerprint(self.factors.reshape(-1).view(f"u{min(self.factors.itemsize, 4)}"))
        if checksum != self._fingerprint:
            self._cache = {}
        self._fingerprint = checksum
        self._may_have_changed = False

    def cached(self, name: str, compute: Callable[[], Value]) -> Value:
        """Return ``compute()``, which is kept under `name` until the factors change."""
        if self._may_have_changed:
            self._empty_cache_if_changed()
        cache = self._cache  # another thread may replace the dict meanwhile
        if name not in cache:
            cache[name] = compute()
        return cast(Value, cache[name])

    def float32_rows(self, indices: I64Array | slice) -> F32Array:
        """Return some rows of factors, checked, and as the kernels take them."""
        rows = self.factors[indices]
        check_factors(rows, f"{self.noun}_factors")
        if rows.dtype != np.float32:
            current().require(4 * rows.size, f"converting {self.noun}_factors to float32")
        return np.require(rows, np.float32, ["C", "W"])

    @property
    def float32(self) -> F32Array:
        """All the factors, checked, and as the kernels take them."""
        return self.cached("float32", lambda: self.float32_rows(slice(None)))

    @property
    def gram(self) -> F64Array:
        """The Gram matrix of the factors, Yᵀ Y."""

        def compute() -> F64Array:
            columns = self.factors.shape[1]
            height = max(GRAM_BLOCK_BYTES // (8 * columns), columns)
            blocks = (self.float32[top : top + height].astype(np.float64) for top in range(0, len(self), height))
            return cast(F64Array, sum(block.T @ block for block in blocks))

        return self.cached("gram", compute)

    def indices_of(self, ids: NDArray[Any], name: str) -> I64Array:
        """Return each id's index, or −1. `name` is the argument that an error blames."""
        return self.index.find_as_spelled(ids, name, self.noun)

    def look_up(self, ids: Any, name: str) -> Lookup:
        """Look up the argument `name` of a public call: one id, or a sequence of them."""
        ids = to_host(ids)
        single = isinstance(ids, str | bytes) or not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) == 0
        if single:
            ids = [ids.item() if isinstance(ids, np.ndarray | np.generic) else ids]
        if isinstance(ids, Sized):
            current().require(ID_BYTES * len(ids), f"looking up {len(ids):,} {self.noun}s")
        ids = as_array(list(ids) if isinstance(ids, Set) else ids, name)
        if len(ids) and isinstance(ids[0], bool | np.bool_):
            raise TypeError(f"{name} must hold ids, not a mask")
        return Lookup(ids, self.indices_of(ids, name), single)

    def look_up_known(self, ids: Any, name: str) -> Lookup:
        """Like `look_up`, but an unknown id is an error."""
        found = self.look_up(ids, name)
        if (found.indices < 0).any():
            raise ValueError(f"{name} holds {found.first_unknown()!r}, which is not one of the model's {self.noun}s")
        return found

    def store(self, lookup: Lookup, factors: F32Array, pinned: int) -> I64Array:
        """Set the factors of distinct ids, adding those that are new, and return their indices.

        A numbered table also adds the numbers that new ones skip. Those get the factors of a row without ratings:
        zeros, but for 1 in the `pinned` column, if there is one.
        """
        new_ids = lookup.ids[lookup.indices < 0]
        old_size = len(self)
        stays_numbered = self.numbered and (not len(new_ids) or (new_ids.dtype == np.int64 and new_ids.min() >= 0))
        size = max(int(new_ids.max()) + 1, old_size) if stays_numbered and len(new_ids) else old_size + len(new_ids)
        if size > len(self._factors) or not self._factors.flags.writeable:
            self._reallocate(size)
        self._factors[old_size:size] = np.arange(factors.shape[1]) == pinned
        self.index.extend(np.arange(old_size, size) if stays_numbered else new_ids)
        indices = self.index.find(lookup.ids)
        self.numbered = stays_numbered
        self._factors[indices] = factors
        self._cache = {}
        self._fingerprint = None
        return indices

    def _reallocate(self, size: int) -> None:
        """Move to arrays of `size` rows, and an eighth more to spare."""
        added = size + size // 8 - len(self)
        current().require(added * (self._factors[:1].nbytes + 16) * 2, f"holding {size:,} {self.noun}s")
        if size > arrays.MAX_ROWS:
            raise ValueError(f"at most {arrays.MAX_ROWS:,} {self.noun}s are supported")
        self._factors, self._counts = np.pad(self.factors, ((0, added), (0, 0))), np.pad(self.counts, (0, added))
