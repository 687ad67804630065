"""`Ranked`: lists of the best ids with their scores, as `recommend` and `similar_items` return them."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from coresift.data import frames
from coresift.dispatch.settings import current
from coresift.kernels.types import F32Array, I64Array

ENTRY_BYTES = 128  # for a row of the frame, with the copies on its way


class Ranked(tuple[NDArray[Any], F32Array]):
    """The tuple ``(ids, scores)``, which also knows whose lists these are, and so can make a table of them.

    The arrays hold one list, or one row for each list, best first. Entries with the score −inf are padding, and come
    last. As for any tuple, ``Ranked((ids, scores))`` alone is a valid call, on which `pickle` and `copy` rely.

    Attributes
    ----------
    queries : numpy.ndarray or None
        The id that each list is for. None for a new user, who has no id.
    names : tuple of str
        The names of the columns of `queries` and of the listed ids.
    """

    queries: NDArray[Any] | None
    names: tuple[str, str]

    def __new__(
        cls,
        arrays: Iterable[NDArray[Any]],
        queries: NDArray[Any] | None = None,
        names: tuple[str, str] = ("user", "item"),
    ) -> Self:
        ranked = super().__new__(cls, arrays)
        ranked.queries = queries
        ranked.names = names
        return ranked

    @property
    def lengths(self) -> I64Array:
        """The number of entries in each list, without the padding."""
        return np.asarray(np.count_nonzero(np.atleast_2d(self[1]) > -np.inf, axis=1))

    def to_frame(self, library: frames.FrameLibrary = "pandas") -> Any:
        """Return a table with one row for each entry, and none for the padding.

        Recommendations have the columns ``user``, ``rank``, ``item`` and ``score``; those for a new user lack ``user``.
        Similar items have ``item``, ``rank``, ``similar`` and ``score``, and similar users have ``user`` first.
        Ranks count from 1.

        Parameters
        ----------
        library : {"pandas", "polars", "pyarrow"}, default "pandas"
            In polars and Arrow, a column of ids of several types, or of integers beyond 64 bits, becomes text.
        """
        ids, scores = np.atleast_2d(*self)
        listed = scores > -np.inf
        entries = int(np.count_nonzero(listed))
        current().require(ENTRY_BYTES * entries, f"making a frame of {entries:,} rows")
        rows, positions = np.nonzero(listed)
        query_name, id_name = self.names
        columns = {} if self.queries is None else {query_name: self.queries[rows]}
        columns |= {"rank": positions + 1, id_name: ids[listed], "score": scores[listed]}
        return frames.to_frame(columns, library)
