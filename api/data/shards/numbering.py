"""Numbers columns of ids that arrive in pieces and do not fit in memory, as `coresift.data.ids.number_ids` would.

Integers are spilled as they are. Any other id is spilled as a code, which counts such ids as they turn up. The dtype of
a run tells the two apart: only codes are unsigned. Once all ids are known, one pass turns both into places.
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
MOST_IDS = 2**32 - 1


class Numbering:
    """One set of ids, used by a column for each of `paths`."""

    def __init__(self, *paths: Path) -> None:
        self._columns = [Spill(path) for path in paths]
        self._unused = Spill(paths[0].with_name(f"{paths[0].name}.unused"))
        self._codes: defaultdict[Any, int] = defaultdict(itertools.count().__next__)
        self._lowest, self._highest = 2**63, -(2**63)
        self._all_text, self._admitted = True, 0

    def add(self, column: int, ids: Ids, places: NDArray[Any] | None = None) -> None:
        """Append ``ids[places]``, or else `ids`. Each of `ids` gets a number, even if no place points to it."""
        if not len(ids):
            return
        if isinstance(ids, pa.Array) or ids.dtype == object:
            if places is None and isinstance(ids, pa.Array):
                encoded = ids.dictionary_encode()
                ids, places = encoded.dictionary, np.asarray(encoded.indices)
            run = self._coded(ids)
        else:
            lowest, highest = int(ids.min()), int(ids.max())
            self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)
            run = ids.astype(np.int32) if -(2**31) <= lowest <= highest < 2**31 else ids
            if places is not None:
                self._unused.append(run)
        self._columns[column].append(run if places is None else run[places])

    def _coded(self, ids: Ids) -> NDArray[np.uint32]:
        self._all_text &= isinstance(ids, pa.Array)
        if len(self._codes) >= self._admitted:
            _check_count(len(self._codes))
            require_ids(len(self._codes), BYTES_PER_TEXT_ID)
            self._admitted = len(self._codes) * 5 // 4
        values = ids.to_numpy(zero_copy_only=False) if isinstance(ids, pa.Array) else ids
        return np.fromiter(map(self._codes.__getitem__, values), np.uint32, len(ids))

    def finish(
        self, as_text: bool, respell: Callable[[pa.Array], Ids] | None = None
    ) -> tuple[NDArray[Any], list[Spill]]:
        """Return the labels, and each column as places among them.

        With `as_text`, integers are text if any id is. `respell` has the last word on the distinct ids that are text.
        """
        runs = (run for column in (self._unused, *self._columns) for run in column if run.dtype.kind == "i")
        integers = distinct_integers(runs, self._lowest, self._highest)
        _check_count(len(integers) + len(self._codes))
        ranks = ranks_among(integers)
        if not self._codes:
            return integers, [column.converted(ranks) for column in self._columns]

        def provisional(run: NDArray[Any]) -> NDArray[np.uint32]:
            return ranks(run) if run.dtype.kind == "i" else run + np.uint32(len(integers))

        require_ids(len(integers) + len(self._codes), BYTES_PER_TEXT_ID)
        others = pa.array(self._codes.keys(), pa.large_string()) if self._all_text else object_array(self._codes)
        self._codes.clear()
        others = respell(others) if respell and self._all_text else others
        is_text = isinstance(others, pa.Array)
        if is_text and (as_text or not len(integers)):
            labels, (places,) = number_ids(pa.concat_arrays([pa.array(integers).cast(pa.large_string()), others]))
        elif not is_text and others.dtype == np.int64:
            labels, (places,) = number_ids(np.append(integers, others))
        else:
            ids = object_array([*integers.tolist(), *others.tolist()])
            order = np.concatenate(list(self._first_seen(len(ids), provisional)))
            places = np.empty(len(ids), np.uint32)
            labels, (places[order],) = number_ids(ids[order])
        return labels, [column.converted(lambda run: places.take(provisional(run))) for column in self._columns]

    def _first_seen(self, count: int, provisional: Lookup) -> Iterator[NDArray[np.uint32]]:
        """Yield each provisional number once, in the order of one column after the other."""
        seen = np.zeros(count, np.bool_)
        for run in map(provisional, itertools.chain(*self._columns, self._unused)):
            if len(new := run[~seen[run]]):
                seen[new] = True
                yield new[np.sort(np.unique(new, return_index=True)[1])]


def _check_count(count: int) -> None:
    if count > MOST_IDS:
        raise ValueError(f"{count:,} ids are more than the limit of {MOST_IDS:,}")
