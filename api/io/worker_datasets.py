"""A table in Parquet files whose matrix stays on the workers, for the commands that select and cluster rows."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from coresift.data import cells, features
from coresift.data.dataset import Dataset
from coresift.data.table import Location, Source, Table, is_text, no_rows, whole_table
from coresift.data.text_columns import EMBEDDING
from coresift.data.worker_parts import Blocks, RowPart, map_parts, reading_executor, scan_parts
from coresift.dispatch.parts import Recipe
from coresift.dispatch.settings import current
from coresift.io.worker_output import write_parquet
from coresift.kernels.types import I64Array


def first_rows_settle_columns(sources: list[Source]) -> bool:
    """Say whether the workers can read these sources, and the features are known from the first rows alone.

    Text may hold embeddings, and floats named ``index`` may be ids or not. Only all their cells can tell.
    """
    samples = [source.sample for source in sources]
    if not all(source.parts and source.sample.typed and source.kind == "table" for source in sources):
        return False
    if len({tuple(sample.columns[i].type for i in sorted(sample.columns)) for sample in samples}) > 1:
        return False
    for i, column in samples[0].columns.items():
        if is_text(column.type) and cells.matches(column.fill_null(""), EMBEDDING).any():
            return False
        if pa.types.is_floating(column.type) and features.is_id(samples[0], i):
            return False
    return True


def _parts(sources: list[Source], used: list[int]) -> list[RowPart]:
    return [part for source in sources if source.parts for part in source.parts(used)]


def _measure(sample: Table, used: list[int], read: Callable[[], Blocks]) -> int:
    """Check a part's numbers, and count its rows. Its lists must be as long as those of `sample`."""
    n_rows, width = 0, features.matrix_of(sample, used).shape[1]
    for table in read():
        if table.n_rows and (own := features.matrix_of(table, used).shape[1]) != width:
            raise table.locate(0).error(f"expected {width} numbers, as in the first rows, but found {own}")
        n_rows += table.n_rows
    return n_rows


def _load_matrix(part: RowPart, used: list[int]) -> NDArray[Any]:
    return np.concatenate([features.matrix_of(table, used) for table in part.read(None, []) if table.n_rows])


def _taken(template: Dataset, rows: I64Array, before: Any, after: Any, read: Callable[[], Blocks]) -> pa.Table:
    """Return some rows of a part, which ascend, as `Dataset.rows` does."""
    pieces, start = [], 0
    for table in read():
        first, last = rows.searchsorted([start, start + table.n_rows])
        front, back = ({name: values[first:last] for name, values in own.items()} for own in (before, after))
        pieces.append(replace(template, table=table).rows(rows[first:last] - start, front, back))
        start += table.n_rows
    return pa.concat_tables(pieces)


def _whole(template: Dataset, size: int, after: dict[str, Any], read: Callable[[], Blocks]) -> pa.Table:
    return _taken(template, np.arange(size), {}, after, read)


@dataclass(frozen=True)
class WorkerDataset(Dataset):
    """Its `matrix` is a Dask array. Its `table` has every row, but only the columns of `roles`."""

    sources: list[Source]
    sizes: list[int]
    """The rows of each part."""

    def _pieces(self) -> list[tuple[RowPart, int, int]]:
        """Return each part that has rows, with all columns, and its first row and its end."""
        parts = _parts(self.sources, list(self.sources[0].sample.columns))
        bounds = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        return [(part, first, last) for part, (first, last) in zip(parts, bounds, strict=True) if first < last]

    def _template(self) -> Dataset:
        """Return what a worker needs to lay rows out."""
        return Dataset(_portable(self.sources[0].sample), None, self.used, self.roles, [])

    def rows(self, rows: I64Array, before: dict[str, Any], after: dict[str, Any] | None = None) -> pa.Table:
        """Only the parts that hold the rows are read, and only those rows come here."""
        template = self._template()
        if not len(rows):
            return template.rows(rows, before, after)
        sample = template.table
        row_bytes = sum(column.nbytes for column in sample.columns.values()) // sample.n_rows
        current().require(2 * row_bytes * len(rows), f"{sample.file}: bringing {len(rows):,} rows from the workers")
        order, jobs = np.argsort(rows, kind="stable"), []
        ascending = rows[order]
        for part, first, last in self._pieces():
            if len(own := order[slice(*ascending.searchsorted([first, last]))]):
                front, back = ({name: np.asarray(new[name])[own] for name in new} for new in (before, after or {}))
                jobs.append((functools.partial(_taken, template, rows[own] - first, front, back), part))
        return pa.concat_tables(scan_parts(current(), jobs)).take(np.argsort(order))


def _portable(sample: Table) -> Table:
    """Return a sample without its way back to the file, to send to a worker."""
    return replace(sample, locate=functools.partial(Location, sample.file, None))


def dataset_on_workers(sources: list[Source], used: list[int], roles: dict[str, int], notes: list[str]) -> Dataset:
    """Have the workers check the columns `used`, and return them as a Dask array with a chunk for each part."""
    import dask
    import dask.array

    table = whole_table(sources, sorted(set(roles.values())))
    if not table.n_rows:
        raise no_rows(sources[0])
    sample, parts = _portable(sources[0].sample), _parts(sources, used)
    top = features.matrix_of(sample, used)
    sizes = scan_parts(current(), [(functools.partial(_measure, sample, used), part) for part in parts])
    chunks = []
    for part, size in zip(parts, sizes, strict=True):
        if size:
            load = dask.delayed(functools.partial(_load_matrix, part, used), pure=False)
            chunks.append(dask.array.from_delayed(load(), (size, top.shape[1]), top.dtype))
    return WorkerDataset(table, dask.array.concatenate(chunks), used, roles, notes, sources, sizes)


def write_all_rows(data: Dataset, after: dict[str, NDArray[Any]], folder: Path) -> None:
    """Write every row, and some new columns, to a folder of Parquet files: from the workers, if they have the rows."""
    if not isinstance(data, WorkerDataset):
        with reading_executor(replace(current(), client=None)) as executor:
            write_parquet(executor, [Recipe(data.rows, np.arange(data.table.n_rows), {}, after)], folder)
        return
    template, jobs = data._template(), []
    for part, first, last in data._pieces():
        own = {name: values[first:last] for name, values in after.items()}
        jobs.append((functools.partial(_whole, template, last - first, own), part))
    with reading_executor(current()) as executor:
        write_parquet(executor, map_parts(executor, jobs), folder)
