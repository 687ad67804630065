"""Joins a file of items' titles, and of whatever else it says of them, to a table of lists."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from coresift.data import roles
from coresift.data.errors import InputError
from coresift.io.tables import read_table


def _as_text(column: Any) -> Any:
    """Ids are matched as they are written, since each file chose its own type for them."""
    return pc.cast(column, pa.string())


class Titles:
    """A file's rows, by the id of their item. That is in the column that is named for items, or else in the first.

    `options` are those of `read_table`. Most of `item_ids` may lack a row, but not all.
    """

    def __init__(self, path: Path, item_ids: NDArray[Any], **options: Any) -> None:
        options["text_ids"] = True
        table = read_table(path, **options)
        if table.num_columns < 2:
            raise InputError("needs a column of items' ids, and one of titles", file=path)
        known = pa.array(list(map(str, item_ids.tolist())))
        candidates = dict.fromkeys([*roles.usual_columns(table.column_names, "item"), 0])
        key = max(candidates, key=lambda i: pc.sum(pc.is_in(_as_text(table[i]), known)).as_py() or 0)
        table = table.filter(pc.is_in(_as_text(table[key]), known))
        if not len(table):
            raise InputError(f"names none of the model's items, which are like {item_ids[:3].tolist()}", file=path)
        self._keys = _as_text(table[key]).combine_chunks()
        self._columns = table.remove_column(key)
        first_rows = pc.index_in(self._keys, self._keys)
        for row in np.flatnonzero(np.asarray(first_rows) != np.arange(len(table))).tolist():
            if not self._columns.slice(row, 1).equals(self._columns.slice(first_rows[row].as_py(), 1)):
                raise InputError(f"has different rows for the item {self._keys[row].as_py()!r}", file=path)

    def joined(self, lists: Any, id_column: str) -> Any:
        """Return an Arrow table with the file's columns added, for the items in `id_column`."""
        found = self._columns.take(pc.index_in(_as_text(lists[id_column]), self._keys))
        for position, (name, column) in enumerate(zip(found.column_names, found.columns, strict=True)):
            if name.isdigit():  # the file has no header
                name = f"column_{name}" if position else "title"
            while name in lists.column_names:
                name = f"item_{name}"
            lists = lists.append_column(name, column)
        return lists
