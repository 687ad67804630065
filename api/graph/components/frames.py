"""The components of a Dask frame of edges, as a frame of vertices. Neither the edges nor the ids reach the client."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from coresift import dispatch
from coresift.data import frames, pairs, records, roles
from coresift.data.chunks import n_workers
from coresift.data.pipeline import lean_pool
from coresift.data.records import IdOptions
from coresift.data.worker_parts import map_parts, raise_first_fault, result_or_fault
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.parts import FusedRecipe, Partitions, Recipe, listed
from coresift.dispatch.settings import Settings, config, using
from coresift.dispatch.verbs import Executor, SerialExecutor
from coresift.graph.components import methods, raw_ids
from coresift.graph.components.buckets import Budget, Shuffler, Table, drained
from coresift.graph.components.raw_ids import Numbered
from coresift.graph.passes import free_bytes_of_ranks
from coresift.graph.triplets import Counters
from coresift.io.worker_output import PartWriter, parquet_folder
from coresift.kernels.memory import require
from coresift.kernels.types import U32Array

RESULT_COPIES = 2  # of a rank's share of the result: as Arrow's and as pandas'


class _Share(NamedTuple):
    """What a rank returns."""

    partitions: dict[int, Any]
    """Its pandas frames by bucket, unless it has written them."""
    counters: Counters
    fault: Exception | None = None
    """The first in the input, of any rank."""


def _component_numbers(roots: Table, numbered: Numbered) -> Iterator[U32Array]:
    """Return the component of each vertex, for each of this rank's buckets of ids in turn."""
    shuffler = roots.shuffler
    counts = np.zeros(len(roots.bounds), np.int64)
    for bucket in roots.own:
        counts[bucket + 1] = np.count_nonzero(roots[bucket] == roots.vertices(bucket))
    counts = shuffler.comm.all_reduce(counts).cumsum()
    numbers = Table(shuffler, roots.bounds)
    for bucket in roots.own:  # only the entries of roots are read
        is_root = roots[bucket] == roots.vertices(bucket)
        numbers[bucket] = is_root.cumsum(dtype=np.uint32) - is_root + np.uint32(counts[bucket])
    vertices = (np.arange(*numbered.bounds[b : b + 2], dtype=np.uint32) for b in sorted(numbered.labels))
    return numbers.look_up(roots.look_up(vertices))


def _tables(roots: Table, numbered: Numbered) -> Iterator[tuple[int, pa.Table]]:
    """Yield the result for each of this rank's buckets of ids. Without any id, there is one empty table."""
    for bucket, numbers in zip(sorted(numbered.labels), _component_numbers(roots, numbered), strict=True):
        ids = raw_ids.restored(numbered.labels.pop(bucket).load())
        yield bucket, pa.table({"vertex": ids, "component": numbers.astype(np.int64)})
        roots.shuffler.executor.tick(0)
    if not (numbered.bounds[-1] or roots.shuffler.comm.rank):
        yield 0, pa.table(dict.fromkeys(["vertex", "component"], np.empty(0, np.int64)))


def _to_pandas(table: pa.Table, first: int) -> Any:
    """Rows are indexed by their vertices' indices, as in `Graph.to_frame`."""
    import pandas  # type: ignore[import-untyped]

    frame = table.to_pandas(types_mapper={pa.large_string(): pandas.StringDtype("pyarrow")}.get)
    frame.index += first
    return frame


def _share(
    partitions: list[Any],
    shuffler: Shuffler,
    method: str,
    writer: PartWriter | None,
) -> _Share:
    comm, budget = shuffler.comm, shuffler.budget
    own_fault = next((partition for partition in partitions if isinstance(partition, Exception)), None)
    if fault := next(filter(None, comm.all_gather(own_fault)), None):
        return _Share({}, Counters(), fault)
    # Dask holds the partitions until the rank ends, and never runs it on them again. Emptied, they free their room.
    numbered = raw_ids.number(shuffler, [block for partition in partitions for block in drained(partition)])
    sizes = np.diff(numbered.bounds)
    if writer is None:
        size = comm.all_reduce(sum(ids.nbytes + 8 * int(sizes[bucket]) for bucket, ids in numbered.labels.items()), max)
        purpose = f"unless output names a folder, each of {comm.size:,} part(s) of the result"
        require(RESULT_COPIES * size, budget.free_bytes, purpose)
    roots, rounds = methods.find_roots(shuffler, int(numbered.bounds[-1]), numbered.contracted, method)
    kept = {}
    for bucket, table in _tables(roots, numbered):
        if writer:
            writer.write(table, bucket, len(sizes), use_dictionary=False)
        else:
            kept[bucket] = _to_pandas(table, int(numbered.bounds[bucket]))
    return _Share(kept, methods.counted(shuffler, rounds))


def _rank(partitions: list[Any], executor: SerialExecutor, comm: Communicator, budget: Budget, **job: Any) -> _Share:
    """The rank for some consecutive partitions, each of which is a list of blocks or a fault of the input."""
    with config(memory_limit=executor.device.memory_limit), lean_pool():
        return _share(partitions, Shuffler(executor, comm, budget), **job)


def _outline(share: _Share, _: SerialExecutor) -> _Share:
    """Return a share without its rows."""
    return share._replace(partitions={bucket: frame.head(0).copy() for bucket, frame in share.partitions.items()})


def _partition(held: list[Any], _: SerialExecutor) -> Any:
    share, bucket = held
    return share.partitions[bucket]


def _as_dask_frame(executor: Executor, shares: Partitions, outlines: list[_Share]) -> Any:
    ranks = {bucket: rank for rank, outline in enumerate(outlines) for bucket in outline.partitions}
    partitions = executor.map(_partition, [Recipe(listed, shares[ranks[bucket]], bucket) for bucket in sorted(ranks)])
    return frames.to_dask_frame(executor.persist(partitions), outlines[ranks[min(ranks)]].partitions[min(ranks)])


def frame_components(
    frame: Any,
    wanted: roles.Wanted,
    options: IdOptions,
    method: str,
    parts: int | None,
    output: Any,
    settings: Settings,
) -> tuple[Any, list[Counters]]:
    """Return a Dask frame of ``vertex`` and ``component``, or None once it is written; and each rank's counters."""
    folder = contextlib.nullcontext() if output is None else parquet_folder(output)
    with using(settings), folder as writer, dispatch.executor(settings, 0, 0, ("edges",)) as executor:
        (plan,), _ = pairs.edge_plans([frames.source_of_dask(frame)], wanted, directed=False)
        (convert,) = records.converters([plan], options)
        assert plan.source.parts
        jobs = [
            (functools.partial(result_or_fault, raw_ids.read_blocks, convert, number), part)
            for number, part in enumerate(plan.source.parts(list(plan.columns.values())))
        ]
        count = parts or n_workers(executor)
        free_bytes = free_bytes_of_ranks(executor, count)
        readers_per_rank = -(-executor.slots // count)
        blocks = map_parts(executor, jobs, budget=Budget.of(free_bytes // readers_per_rank, count))
        cuts = itertools.pairwise(len(blocks) * rank // count for rank in range(count + 1))
        shares = executor.group(
            _rank,
            [FusedRecipe(listed, *blocks[first:last]) for first, last in cuts],
            resumes_alone=method == "async",
            method=method,
            budget=Budget.of(free_bytes, count),
            writer=writer,
        )
        del blocks  # or the workers would keep them
        outlines = executor.map(_outline, shares).collect()
        raise_first_fault([outline.fault for outline in outlines])
        result = None if writer else _as_dask_frame(executor, shares, outlines)
    return result, [outline.counters for outline in outlines]
