"""`FactorTable`: a model's users, or its items, with their ids and their factors."""

import weakref
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.archive import expect
from coresift.dispatch.settings import current
from coresift.kernels import disk
from coresift.kernels.als.host.scores import fingerprint
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.id_table import IdTable, Lookup, Value

MAX_FACTOR_MAGNITUDE = 1e15  # so that a score fits float32
GRAM_BLOCK_BYTES = 2**20  # of rows that are converted to float64 at once


def are_valid_factors(factors: NDArray[Any]) -> bool:
    """Return whether all are finite, and small enough."""
    limit = MAX_FACTOR_MAGNITUDE
    return not factors.size or -limit <= float(factors.min()) <= float(factors.max()) <= limit


def check_factors(factors: NDArray[Any], name: str) -> None:
    if not are_valid_factors(factors):
        raise ValueError(f"{name} must be finite, and at most {MAX_FACTOR_MAGNITUDE:g} in size")


class FactorTable(IdTable):
    """An `IdTable` with a row of factors for each id. Its arrays have spare rows, so that adding one id copies nothing.

    The cache holds values that are derived from the factors, such as their Gram matrix. A caller may hold the factors
    and write into them. While one does, each public call takes a checksum of them, and a change empties the cache.
    """

    choices: "FactorTable | None" = None
    """For a model of stars: the same rows' factors in the model of what people choose to rate. See `choices`."""

    def __init__(self, noun: str, ids: NDArray[Any], factors: NDArray[Any], counts: I64Array, numbered: bool) -> None:
        super().__init__(noun, ids, counts, numbered)
        self._factors = factors
        self._loans: list[weakref.ref[NDArray[Any]]] = []
        self._fingerprint: int | None = None
        self._may_have_changed = False

    @classmethod
    def restore(cls, ids: IdTable, factors: NDArray[Any]) -> "FactorTable":
        """Join ids and the factors that a file has for them."""
        expect(factors.ndim == 2 and factors.dtype.kind == "f" and len(factors) == len(ids))
        check_factors(factors, ids.noun)
        native = np.ascontiguousarray(factors, factors.dtype.newbyteorder("="))
        table = cls(ids.noun, ids.ids, native, ids.counts, ids.numbered)
        table.fitted_size, table.ids_lost = ids.fitted_size, ids.ids_lost
        return table

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_loans": []}

    @property
    def factors(self) -> NDArray[Any]:
        """The factors, in the type in which the model holds them."""
        return self._factors[: len(self.index)]

    @property
    def width(self) -> int:
        return int(self._factors.shape[1])

    def excerpt(self, rows: I64Array | slice) -> "FactorTable":
        counts = self.counts[rows]
        excerpt = FactorTable(self.noun, np.arange(len(counts)), self.float32_rows(rows), counts, numbered=True)
        excerpt.choices = None if self.choices is None else self.choices.excerpt(rows)
        return excerpt

    def adopt_choices(self, factors: F32Array) -> None:
        """Take the factors of choice of the first rows. Any others get zeros."""
        missing = len(self) - len(factors)
        factors = np.pad(factors, ((0, missing), (0, 0))) if missing else factors
        self.choices = FactorTable(self.noun, np.arange(len(self)), factors, self.counts, numbered=True)

    def store_choices(self, indices: I64Array, factors: F32Array) -> None:
        """Set the factors of choice of some rows, of which the last may be new."""
        assert self.choices is not None
        known = np.where(indices < len(self.choices), indices, -1)
        self.choices.store(Lookup(indices, known, single=False), factors, pinned=-1)
        self._cache = {}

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
        return super().cached(name, compute)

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
        if self.choices is not None and size > old_size:
            self.store_choices(np.array([size - 1]), np.zeros((1, self.choices.width), np.float32))
        return indices

    def _reallocate(self, size: int) -> None:
        """Move to arrays of `size` rows, and an eighth more to spare."""
        added = size + size // 8 - len(self)
        row_bytes = 16 + (0 if disk.is_mapped(self._factors) else self._factors[:1].nbytes)
        current().require(2 * added * row_bytes, f"holding {size:,} {self.noun}s")
        if size > arrays.MAX_ROWS:
            raise ValueError(f"at most {arrays.MAX_ROWS:,} {self.noun}s are supported")
        self._factors, self._counts = disk.extended(self.factors, len(self) + added), np.pad(self.counts, (0, added))
