"""Numbers columns of ids that arrive in pieces and do not fit in memory, as `coresift.data.ids.number_ids` would.

Integers are spilled as they are. Any other id is spilled as a *code*: 0 for the first such id, 1 for the next, and
so on. The dtype of a run tells the two apart: only codes are unsigned. Once all ids are known, one pass turns both
into indices into the labels.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data.ids import Ids, number_ids, object_array
from coresift.data.shards.integers import Lookup, distinct_integers, ranks_among, require_ids
from coresift.data.shards.spill import Spill

BYTES_PER_TEXT_ID = 200  # a string, its code and its entry in a dict, with the copies that sorting makes
MAX_IDS = 2**32 - 1  # indices are uint32


class Numbering:
    """Numbers one set of ids, which may occur in several columns. Each column is spilled to one of `paths`."""

    def __init__(self, *paths: Path) -> None:
        self._columns = [Spill(path) for path in paths]
        self._unused = Spill(paths[0].with_name(f"{paths[0].name}.unused"))
        """Integer ids that need a number, although no column may hold them."""
        self._codes: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
        self._lowest, self._highest = 2**63, -(2**63)  # of the integers so far
        self._all_text = True
        """Whether every id that has a code is text."""
        self._next_check = 0
        """The number of codes at which to check again that they fit."""

    def add(self, column: int, ids: Ids, indices: NDArray[Any] | None = None) -> None:
        """Append ``ids[indices]``, or else `ids`. Each of `ids` gets a number, even if no index points to it."""
        if not len(ids):
            return
        if isinstance(ids, pa.Array) or ids.dtype == object:
            if indices is None and isinstance(ids, pa.Array):
                encoded = ids.dictionary_encode()
                ids, indices = encoded.dictionary, np.asarray(encoded.indices)
            run = self._encode(ids)
        else:
            lowest, highest = int(ids.min()), int(ids.max())
            self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)
            run = ids.astype(np.int32) if -(2**31) <= lowest <= highest < 2**31 else ids
            if indices is not None:
                self._unused.append(run)
        self._columns[column].append(run if indices is None else run[indices])

    def _encode(self, ids: Ids) -> NDArray[np.uint32]:
        """Return the codes of ids, and give new ones theirs."""
        self._all_text &= isinstance(ids, pa.Array)
        if len(self._codes) >= self._next_check:
            _check_count(len(self._codes))
            require_ids(len(self._codes), BYTES_PER_TEXT_ID)
            self._next_check = len(self._codes) * 5 // 4
        values = ids.to_numpy(zero_copy_only=False) if isinstance(ids, pa.Array) else ids
        return np.fromiter(map(self._codes.__getitem__, values), np.uint32, len(ids))

    def finish(
        self, as_text: bool, respell: Callable[[pa.Array], Ids] | None = None
    ) -> tuple[NDArray[Any], list[Spill]]:
        """Return the labels, and each column as indices among them.

        With `as_text`, integers become text if any id is text. If all other ids are text, `respell` may replace them,
        one for one, before they are numbered.
        """
        runs = (run for column in (self._unused, *self._columns) for run in column if run.dtype.kind == "i")
        integers = distinct_integers(runs, self._lowest, self._highest)
        _check_count(len(integers) + len(self._codes))
        ranks = ranks_among(integers)
        if not self._codes:
            return integers, [column.converted(ranks) for column in self._columns]

        def provisional(run: NDArray[Any]) -> NDArray[np.uint32]:
            """Number the integers first, by rank, and then the other ids, by code."""
            return ranks(run) if run.dtype.kind == "i" else run + np.uint32(len(integers))

        require_ids(len(integers) + len(self._codes), BYTES_PER_TEXT_ID)
        others = pa.array(self._codes.keys(), pa.large_string()) if self._all_text else object_array(self._codes)
        self._codes.clear()
        if respell and self._all_text:
            others = respell(others)
        is_text = isinstance(others, pa.Array)
        if is_text and (as_text or not len(integers)):
            labels, (indices,) = number_ids(pa.concat_arrays([pa.array(integers).cast(pa.large_string()), others]))
        elif not is_text and others.dtype == np.int64:
            labels, (indices,) = number_ids(np.append(integers, others))
        else:  # ids of mixed types may have no order but that of their first appearance
            ids = object_array([*integers.tolist(), *others.tolist()])
            order = np.concatenate(list(self._first_seen(len(ids), provisional)))
            indices = np.empty(len(ids), np.uint32)
            labels, (indices[order],) = number_ids(ids[order])
        return labels, [column.converted(lambda run: indices.take(provisional(run))) for column in self._columns]

    def _first_seen(self, count: int, provisional: Lookup) -> Iterator[NDArray[np.uint32]]:
        """Yield each provisional number once, in the order of first appearance in one column after the other."""
        seen = np.zeros(count, np.bool_)
        for run in map(provisional, itertools.chain(*self._columns, self._unused)):
            new = run[~seen[run]]
            if len(new):
                seen[new] = True
                yield new[np.sort(np.unique(new, return_index=True)[1])]


def _check_count(count: int) -> None:
    if count > MAX_IDS:
        raise ValueError(f"{count:,} ids are more than the limit of {MAX_IDS:,}")
