"""`shard` and `open_shards`."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays, pairs, worker_records
from coresift.data.frames import is_dask_frame, is_frame
from coresift.data.graph import Graph, is_networkx
from coresift.data.graph_arguments import as_graph
from coresift.data.pipeline import lean_pool
from coresift.data.ratings import Ratings, WorkerRatings, as_ratings
from coresift.data.records import IdOptions, read_records
from coresift.data.shards import layout, on_workers
from coresift.data.shards.draft import Draft, new_draft, publish
from coresift.data.shards.folder import MANIFEST, Shards, as_folder, read_manifest
from coresift.data.shards.graph import GraphShards
from coresift.data.shards.ratings import RatingShards
from coresift.data.shards.sorting import Records
from coresift.data.shards.spool import Spool
from coresift.data.stored_graph import StoredGraph
from coresift.data.vertices import GraphBase
from coresift.data.worker_graph import WorkerGraph
from coresift.data.worker_parts import first_unseen, reading_executor, unseen_folder
from coresift.data.worker_records import WorkerRecords
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import current, flag, positive_integer, unlimited
from coresift.io.files import find_files
from coresift.io.graphs import open_edges
from coresift.io.options import checked_options
from coresift.io.ratings import open_ratings
from coresift.io.worker_files import are_for_workers

MIN_SHARD_EDGES = 2**16  # by default: below it, windows cost more than they hold
MAX_SHARDS, MAX_DEFAULT_SHARDS = 4096, 256  # a pass visits each pair of shards
SORTING_VERTEX_BYTES = 80

_GRAPH_OPTIONS, _RATING_OPTIONS = {"directed", "weight", "source", "target"}, {"user", "item", "value", "time"}
_log = logging.getLogger("coresift")


def open_shards(folder: str | os.PathLike[str]) -> Any:
    """Open a folder that `shard` wrote, as `Shards`. All files are read once, to check them.

    Raises
    ------
    ValueError
        For a missing, cut-off or altered shard, or a newer format. The message names the file.

    Examples
    --------
    >>> import coresift as cs
    >>> _ = cs.shard(cs.Graph.from_edges([0, 2], [1, 3]), "pairs.shards")
    >>> cs.connected_components(cs.open_shards("pairs.shards"))
    array([0, 0, 1, 1])
    """
    manifest = read_manifest(path := as_folder(folder))
    for kind in (GraphShards, RatingShards):
        if manifest.get("kind") == kind.kind:
            return kind(path, manifest)
    raise ValueError(f"{path / MANIFEST}: is damaged")


class _Contents(NamedTuple):
    """What is to be sharded, from a file or from memory."""

    ids: list[NDArray[Any]]
    """Of the vertices, or of the users and of the items."""
    total: int
    runs: Callable[[int], Iterator[tuple[Any, ...]]] | WorkerRecords
    """Yields the columns, so many rows at a time, with None for one that is missing. Or else the workers have them."""
    facts: dict[str, Any]
    notes: list[str]


def _of_graph(graph: Graph | StoredGraph) -> _Contents:
    edges = graph._edges if isinstance(graph, StoredGraph) else graph._as_edges()

    def runs(size: int) -> Iterator[tuple[Any, ...]]:
        return ((tails, heads, weights if edges.weighted else None) for tails, heads, weights in edges.runs(size))

    return _Contents([graph.labels], graph.n_edges, runs, {"directed": graph.directed, "weighted": graph.weighted}, [])


def _of_ratings(ratings: Ratings) -> _Contents:
    def runs(size: int) -> Iterator[tuple[Any, ...]]:
        for first in range(0, ratings.n_ratings, size):
            some, rows = slice(first, min(first + size, ratings.n_ratings)), ratings._rows
            users = (rows.offsets.searchsorted(np.arange(some.start, some.stop), "right") - 1).astype(np.uint32)
            yield users, rows.columns[some], rows.values[some], None if ratings._times is None else ratings._times[some]

    facts = {"numbered": ratings._numbered, "value_name": ratings._value_name}
    return _Contents([ratings.user_ids, ratings.item_ids], ratings.n_ratings, runs, facts, [])


def _of_worker_edges(edges: WorkerRecords, directed: bool) -> _Contents:
    facts = {"directed": directed, "weighted": "weight" in edges.roles}
    return _Contents(edges.labels, edges.n_rows, edges, facts, edges.notes)


def _of_worker_ratings(ratings: WorkerRecords, value_name: str) -> _Contents:
    facts = {"numbered": False, "value_name": value_name}
    return _Contents(ratings.labels, ratings.n_rows, ratings, facts, ratings.notes)


def _of_dask_frame(frame: Any, is_graph: bool, options: dict[str, Any]) -> _Contents:
    """Take the options of ``from_frame``."""
    for name in options.keys() - _GRAPH_OPTIONS - _RATING_OPTIONS - set(IdOptions._fields):
        raise TypeError(f"shard has no option {name!r} for a frame")
    ids = checked_options({name: options.get(name) for name in IdOptions._fields}).ids
    if not is_graph:
        wanted = pairs.rating_roles(*map(options.get, ("user", "item", "value", "time")))
        return _of_worker_ratings(*worker_records.rating_records(frame, wanted, ids, current()))
    wanted = pairs.edge_roles(*map(options.get, ("source", "target", "weight")))
    directed = None if options.get("directed") is None else flag(options["directed"], "directed")
    return _of_worker_edges(*worker_records.edge_records(frame, wanted, directed, ids, current()))


@contextlib.contextmanager
def reading_bar(files: list[Path]) -> Iterator[Callable[[Path, int], None]]:
    """Yield what the readers tell how far they are in each file. What is read twice counts once."""
    done = dict.fromkeys(filter(Path.is_file, files), 0)
    with progress_bar(sum(path.stat().st_size for path in done), current().progress if done else False) as advance:

        def reached(path: Path, position: int) -> None:
            if position > done.get(path, position):
                advance(position - done[path])
                done[path] = position

        yield reached


def spool_graph(scratch: Path, path: Any, **options: Any) -> _Contents:
    """Read what `read_graph` would, with its options, into a scratch folder."""
    with reading_bar(find_files(path)) as progress:
        files = open_edges(path, progress=progress, **options)
        if worker_records.have_parts(files.plans):
            return _of_worker_edges(worker_records.edges_on_workers(files.plans, files.options.ids), files.directed)
        records = read_records(files.plans, files.options.ids, spool := Spool(pairs.EDGE_IDS, scratch))
    runs = functools.partial(spool.runs, ("source", "target", "weight"))
    facts = {"directed": files.directed, "weighted": files.weighted}
    return _Contents(records.labels, records.n_rows, runs, facts, records.notes)


def spool_ratings(scratch: Path, path: Any, **options: Any) -> _Contents:
    """Read what `read_ratings` would, with its options, into a scratch folder."""
    with reading_bar(find_files(path)) as progress:
        files = open_ratings(path, progress=progress, **options)
        if worker_records.have_parts(files.plans):
            ratings = worker_records.read_on_workers(files.plans, pairs.RATING_IDS, files.options.ids)
            return _of_worker_ratings(ratings, pairs.value_name(files.plans))
        records = read_records(files.plans, files.options.ids, spool := Spool(pairs.RATING_IDS, scratch))

    def runs(size: int) -> Iterator[tuple[Any, ...]]:
        for users, items, values, times in spool.runs(("user", "item", "value", "time"), size):
            yield users, items, np.ones(len(users), np.float32) if values is None else values, times

    facts = {"numbered": False, "value_name": pairs.value_name(files.plans)}
    return _Contents(records.labels, records.n_rows, runs, facts, records.notes)


def _write(draft: Draft, contents: _Contents, is_graph: bool, shards: int | None) -> None:
    settings, n_ids = current(), sum(map(len, contents.ids))
    settings.unlimited.require(SORTING_VERTEX_BYTES * n_ids, f"sharding {n_ids:,} ids")
    size = layout.run_size(settings.free_memory())
    shards = shards or min(contents.total // max(size * 3 // 4, MIN_SHARD_EDGES) + 1, MAX_DEFAULT_SHARDS)
    n_passes = layout.GRAPH_PASSES if is_graph else layout.RATING_PASSES
    with contextlib.ExitStack() as stack:
        stack.enter_context(unlimited())
        plan = layout.Plan(
            shards, size, stack.enter_context(progress_bar(n_passes * contents.total, settings.progress))
        )
        passes: Any
        if isinstance(contents.runs, WorkerRecords):
            executor = stack.enter_context(reading_executor(dataclasses.replace(settings, progress=False)))
            kind = on_workers.GraphPasses if is_graph else on_workers.RatingPasses
            passes = kind(executor, draft, contents.runs, plan)
        else:
            runs = functools.partial(_present_columns, contents.runs)
            passes = (layout.GraphPasses if is_graph else layout.RatingPasses)(draft, runs, plan)
        if is_graph:
            layout.write_graph(passes, contents.ids[0], contents.facts["directed"], contents.facts["weighted"])
        else:
            layout.write_ratings(passes, contents.ids, contents.facts, contents.total)


def _present_columns(runs: Callable[[int], Iterator[tuple[Any, ...]]], size: int) -> Iterator[Records]:
    return ([column for column in run if column is not None] for run in runs(size))


def _contents(scratch: Path, path: Any, is_graph: bool, options: dict[str, Any]) -> _Contents:
    if isinstance(path, GraphBase | Ratings | Shards) or arrays.is_sparse(path) or is_networkx(path):
        weight = options.pop("weight", "auto") if is_graph else None
        if options:
            raise TypeError(f"{', '.join(options)} applies only to a file or a frame")
        if is_graph and isinstance(path, StoredGraph) and weight == "auto":
            path._verify()
            return _of_graph(path)
        if is_graph and isinstance(path, WorkerGraph) and weight == "auto" and not path._is_view:
            return _of_worker_edges(path._records, path.directed)._replace(notes=[])
        if not is_graph and isinstance(path, WorkerRatings) and not path._steps:  # those of a split are loaded
            return _of_worker_ratings(path._records, path._value_name)._replace(notes=[])
        return (
            _of_graph(as_graph(path, weight, weighted_by_default=True))
            if is_graph
            else _of_ratings(as_ratings(path, "path"))
        )
    for name in options.keys() & (_RATING_OPTIONS if is_graph else _GRAPH_OPTIONS):
        other = "ratings" if is_graph else "graph"
        raise TypeError(f"shard has no option {name!r} for this kind of file; pass kind={other!r} for it")
    if is_dask_frame(path):
        return _of_dask_frame(path, is_graph, options)
    if is_frame(path):
        return (
            _of_graph(as_graph(Graph.from_frame(path, **options)))
            if is_graph
            else _of_ratings(Ratings.from_frame(path, **options))
        )
    checked_options({name: value for name, value in options.items() if name not in _GRAPH_OPTIONS | _RATING_OPTIONS})
    with lean_pool():
        return (spool_graph if is_graph else spool_ratings)(
            scratch, path, on_workers=are_for_workers(find_files(path)), **options
        )


def shard_with_notes(
    path: Any, folder: Any, kind: Any = None, *, shards: int | None = None, **options: Any
) -> tuple[Any, list[str]]:
    """As `shard`. The notes say which columns were taken for what, and what was passed over."""
    kind = ("ratings" if isinstance(path, Ratings | RatingShards) else "graph") if kind is None else kind
    is_graph = arrays.choice(kind, "kind", ("graph", "ratings")) == "graph"
    if shards is not None and positive_integer(shards, "shards") > MAX_SHARDS:
        raise ValueError(f"shards must be at most {MAX_SHARDS:,}, not {shards:,}")
    with new_draft(target := as_folder(folder)) as draft:
        contents = _contents(draft.scratch, path, is_graph, options)
        if isinstance(contents.runs, WorkerRecords) and current().client and first_unseen([draft.scratch]):
            raise unseen_folder(target)
        _write(draft, contents, is_graph, shards)
        notes = contents.notes
        del contents
        with publish(draft, target):
            return open_shards(target), notes


def shard(
    path: Any,
    folder: str | os.PathLike[str],
    kind: Literal["graph", "ratings"] | None = None,
    *,
    shards: int | None = None,
    **options: Any,
) -> Any:
    """Sort a file of any size into a folder of shards, and return them as `open_shards` does.

    The edges or ratings stay within the memory limit; the ids, and some 80 bytes for each, come on top. The folder
    appears whole or not at all. Shards that are there already are replaced, and any other folder that holds files is
    refused. While it works, it takes up to four times the space of the result on that disk.

    With a client in force, the workers read and sort a Dask frame, several files or a Parquet file, and write the
    shards. Each must see `folder` at the same path.

    Parameters
    ----------
    path : path, list of paths, frame, Graph or Ratings
        What `read_graph` or `read_ratings` reads, or what stands for their results.
    folder : path
    kind : {"graph", "ratings"}, optional
        By default ``"graph"``, unless `path` is Ratings.
    shards : int, optional
        How many intervals to cut, at most 4,096. By default, each can be sorted in memory. No result depends on it.
    **options
        Those of `read_graph` or of `read_ratings`, such as ``directed=True``. A graph in memory takes only
        ``weight``, as in `pagerank`: by default, the weights of a NetworkX graph or a matrix are kept.

    Examples
    --------
    >>> import coresift as cs, pathlib
    >>> _ = pathlib.Path("links.csv").write_text("from,to\\n1,2\\n2,3\\n3,1\\n")
    >>> cs.shard("links.csv", "links.shards", directed=True)
    <Shards: 3 vertices, 3 edges, directed, in 1>
    """
    opened, notes = shard_with_notes(path, folder, kind, shards=shards, **options)
    for note in notes:
        _log.info("%s", note)
    return opened
