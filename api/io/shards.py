"""`shard` and `open_shards`."""

import inspect
import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from coresift.data import arrays
from coresift.data.graph import Graph, as_graph, is_networkx
from coresift.data.ratings import Ratings, as_ratings
from coresift.data.shards import layout
from coresift.data.shards.draft import Draft, new_draft, publish
from coresift.data.shards.folder import MANIFEST, Shards, read_manifest
from coresift.data.shards.graph import GraphShards
from coresift.data.shards.ratings import RatingShards
from coresift.data.shards.sorting import Records
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import current, positive_integer, unlimited
from coresift.io.graphs import graph_file
from coresift.io.ratings import ratings_files
from coresift.io.spool import spool_graph, spool_ratings

RECORD_BYTES = 128  # of room for each record that is sorted at once, with weights or times and all copies
FEWEST_RECORDS, MOST_RECORDS = 2**8, 2**22  # longer runs sort no faster
SMALLEST_SHARD = 2**16  # edges, by default: below it, windows cost more than they hold
MOST_SHARDS, MOST_BY_DEFAULT = 4096, 256  # a pass visits each pair of shards
SORTING_VERTEX_BYTES = 80

_log = logging.getLogger("coresift")


def _as_folder(folder: Any) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"folder must be a path, not {type(folder).__name__}")
    if not os.fspath(folder):
        raise ValueError("folder is empty; '.' is the current one")
    return Path(os.path.expanduser(folder)).resolve()  # noqa: PTH111 - Path.expanduser raises for a name like "~draft"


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
    manifest = read_manifest(path := _as_folder(folder))
    for kind in (GraphShards, RatingShards):
        if manifest.get("kind") == kind.kind:
            return kind(path, manifest)
    raise ValueError(f"{path / MANIFEST}: is damaged")


def _columns_of(data: Graph | Ratings, size: int) -> Iterator[tuple[Any, ...]]:
    """Yield runs as a spool does."""
    if isinstance(data, Graph):
        for first in range(0, data.n_edges, size):
            some = slice(first, first + size)
            yield data._source[some], data._target[some], None if data._weights is None else data._weights[some]
        return
    for first in range(0, data.n_ratings, size):
        some, rows = slice(first, min(first + size, data.n_ratings)), data._rows
        users = (rows.offsets.searchsorted(np.arange(some.start, some.stop), "right") - 1).astype(np.uint32)
        yield users, rows.columns[some], rows.values[some], None if data._times is None else data._times[some]


def _write(draft: Draft, data: Any, is_graph: bool, shards: int | None) -> None:
    def runs(size: int) -> Iterator[Records]:
        given = _columns_of(data, size) if isinstance(data, Graph | Ratings) else data.runs(size)
        return ([column for column in run if column is not None] for run in given)

    ids = (data.labels,) if is_graph else (data.user_ids, data.item_ids)
    total, settings = data.n_edges if is_graph else data.n_ratings, current()
    settings.unlimited.require(SORTING_VERTEX_BYTES * (n := sum(map(len, ids))), f"sharding {n:,} ids")
    size = min(max(settings.free_memory() // RECORD_BYTES, FEWEST_RECORDS), MOST_RECORDS)
    shards = shards or min(total // max(size * 3 // 4, SMALLEST_SHARD) + 1, MOST_BY_DEFAULT)
    passes = layout.GRAPH_PASSES if is_graph else layout.RATING_PASSES
    with unlimited(), progress_bar(passes * total, settings.progress) as advance:
        plan = layout.Plan(shards, size, advance)
        if is_graph:
            layout.write_graph(draft, data.labels, data.directed, data.weighted, runs, plan)
        else:
            facts = {"numbered": getattr(data, "_numbered", False), "value_name": getattr(data, "value_name", "")}
            layout.write_ratings(draft, (data.user_ids, data.item_ids), facts, total, runs, plan)


def _check_options(options: Iterable[str], is_graph: bool) -> None:
    of_graphs, of_ratings = (list(inspect.signature(reader).parameters)[1:] for reader in (graph_file, ratings_files))
    own, others, other = (of_graphs, of_ratings, "ratings") if is_graph else (of_ratings, of_graphs, "graph")
    for name in options:
        if name not in own:
            advice = f"give kind={other!r} for it" if name in others else f"it takes {', '.join(own)}"
            raise TypeError(f"shard has no option {name!r} for this kind of file; {advice}")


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
    refused. While it works, it takes up to four times the room of the result on that disk.

    Parameters
    ----------
    path : path, Graph or Ratings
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
    kind = ("ratings" if isinstance(path, Ratings | RatingShards) else "graph") if kind is None else kind
    is_graph = arrays.choice(kind, "kind", ("graph", "ratings")) == "graph"
    if shards is not None and positive_integer(shards, "shards") > MOST_SHARDS:
        raise ValueError(f"shards must be at most {MOST_SHARDS:,}, not {shards:,}")
    data: Any = None
    if isinstance(path, Graph | Ratings | Shards) or arrays.is_sparse(path) or is_networkx(path):
        weight = options.pop("weight", "auto") if is_graph else None
        if options:
            raise TypeError(f"{', '.join(options)} applies only to a file")
        data = as_graph(path, weight, weighted_by_default=True) if is_graph else as_ratings(path, "path")
    else:
        _check_options(options, is_graph)
    with new_draft(target := _as_folder(folder)) as draft:
        if data is None:
            data = (spool_graph if is_graph else spool_ratings)(draft.scratch, path, **options)
        for note in getattr(data, "notes", ()):
            _log.info("%s", note)
        _write(draft, data, is_graph, shards)
        del data
        with publish(draft, target):
            return open_shards(target)
