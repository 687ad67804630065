"""`IdTable`: a model's users, or its items, with their ids and their counts of ratings."""

from collections.abc import Callable, Iterable, Set, Sized
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from coresift.data.ids import IdIndex, as_array, to_host
from coresift.dispatch.settings import current
from coresift.kernels.types import F64Array, I64Array

ID_BYTES = 64  # for an id that is looked up, with what a call then keeps of it

Value = TypeVar("Value")


class Lookup(NamedTuple):
    """The ids that a call was given, and where they are in an `IdTable`."""

    ids: NDArray[Any]
    indices: I64Array
    """−1 for an unknown id."""
    single: bool
    """Whether the call was given one id, and not a sequence."""

    def first_unknown(self) -> Any:
        """Return the first id that the table lacks. There must be one."""
        return self.ids.tolist()[np.argmax(self.indices < 0)]


class IdTable:
    """One row for each user, or for each item. It also caches what serving derives from a model for these rows.

    Attributes
    ----------
    noun : {"user", "item"}
    numbered : bool
        Whether the ids are a matrix's row or column numbers, which count from 0 without gaps.
    ids_lost : bool
        Whether that matrix came from `Ratings.to_sparse`, so that its numbers stand for other ids.
    fitted_size : int
        The number of rows before any partial fit added more.
    faded_likes : numpy.ndarray or None
        For the items of a fit with a half-life: what tells their popularity, in place of `counts`.
    """

    faded_likes: F64Array | None = None

    def __init__(self, noun: str, ids: NDArray[Any], counts: I64Array, numbered: bool) -> None:
        self.noun = noun
        self.index = IdIndex(ids)
        self.numbered = numbered
        self.ids_lost = False
        self.fitted_size = len(ids)
        self._counts = counts
        self._cache: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    def __len__(self) -> int:
        return len(self.index)

    @property
    def ids(self) -> NDArray[Any]:
        return self.index.labels

    @property
    def counts(self) -> I64Array:
        """The number of ratings in each row. Dislikes of implicit feedback do not count."""
        return self._counts[: len(self.index)]

    def excerpt(self, rows: I64Array | slice) -> "IdTable":
        """Return some rows, with their positions as their ids."""
        counts = self.counts[rows]
        return IdTable(self.noun, np.arange(len(counts)), counts, numbered=True)

    def begin_call(self) -> None:
        """Take note that a public call begins."""

    def cached(self, name: str, compute: Callable[[], Value]) -> Value:
        """Return ``compute()``, which is kept under `name` until the rows change."""
        cache = self._cache  # another thread may replace the dict meanwhile
        value: Value = cache[name] if name in cache else cache.setdefault(name, compute())
        return value

    def forget(self) -> None:
        """Empty the cache."""
        self._cache = {}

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
