"""`PublicPrivate`: queries on a public graph together with one user's private edges (Chierichetti et al., KDD 2015).

`prepared` makes and saves the `indexes` and `vectors` of the public graph. `arguments` reads a query, and the kernels
of `egos`, or the products of `similarity`, answer it.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from coresift import dispatch
from coresift.data import arrays
from coresift.data.archive import File
from coresift.data.errors import InputError, Option
from coresift.data.graph_arguments import Weight, as_unweighted
from coresift.data.ids import labels_at, read_only
from coresift.data.ranked import Ranked
from coresift.data.vertices import is_one_label
from coresift.dispatch.settings import current, flag, positive_integer
from coresift.graph.follow import RESULT_BYTES, list_width
from coresift.graph.private import prepared, similarity
from coresift.graph.private.arguments import Reader
from coresift.graph.ranks import as_damping
from coresift.kernels.edges import NO_WEIGHTS, Pivots, get_backend
from coresift.kernels.edges.host import egos
from coresift.kernels.edges.host.egos import Egos
from coresift.kernels.hardware import Cpu, ThreadPool
from coresift.kernels.jobs import ONE_THREAD, spread_range
from coresift.kernels.rankings import NO_ITEM, Keys, decode_keys
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks

VERTEX_SECONDS = 2e-7  # of one core, to read what an index holds of one vertex
ENTRY_BYTES = 512  # for a private edge or a public neighbour, while the query of `similar` is made
MAX_BATCH_ENTRIES = 2**16  # of those


class PublicPrivate:
    """A public graph, prepared for questions about users who each see it together with their own private edges.

    Each query takes a `user` and its `private` edges: a pair ``(sources, targets)`` of labels, or None. Every private
    edge must leave the user, or a vertex that the user has a private edge to, and its ends must be vertices of `g`.
    For a batch, `user` is a sequence, and `private` lists a pair for each, or maps each to one. Private edges are never
    kept. Several threads may ask at once.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
        It is loaded into memory. Loops and repeats do not count.
    sketch_size : int, default 512
        For `reach` in a directed graph. The relative error is about 1 over its square root.
    stretch : int, default 9
        An odd number: `distance` is at most so many times too long. A lower one takes more memory.
    vector_size : int, default 32
        The entries that are kept of each vertex's personalised PageRank, for `similar`.
    damping : float, default 0.85
        As in `pagerank`.
    weight : "auto" or None
        All queries count hops. None ignores the weights of `g`, which are otherwise an error.
    random_state : int, numpy.random.Generator or None, default 0
    device : str, optional
        As in `config`, for computing the PageRank vectors. All else runs on this process's CPU.

    Attributes
    ----------
    labels : numpy.ndarray
    directed : bool
    stretch : int
    clusters : numpy.ndarray
        For each vertex, the label of the pivot of its public cluster.

    Examples
    --------
    >>> import coresift as cs
    >>> p = cs.PublicPrivate(cs.Graph.from_edges(["ana", "cy", "di"], ["bo", "di", "ed"]))
    >>> p.reach("ana", None), p.reach("ana", (["ana"], ["cy"]))
    (1, 4)
    >>> p.distance("ana", (["ana"], ["cy"]), ["bo", "ed"])
    array([1., 3.])
    """

    def __init__(
        self,
        g: Any,
        *,
        sketch_size: int = 512,
        stretch: int = 9,
        vector_size: int = 32,
        damping: float = 0.85,
        weight: Weight = "auto",
        random_state: int | np.random.Generator | None = 0,
        device: str | None = None,
    ) -> None:
        options = prepared.Options(
            positive_integer(sketch_size, "sketch_size"),
            positive_integer(stretch, "stretch"),
            positive_integer(vector_size, "vector_size"),
            as_damping(damping),
            arrays.seed_of(random_state),
        )
        if options.sketch_size < 2:
            raise InputError(Option("sketch_size"), " must be at least 2")
        if options.stretch % 2 == 0:
            raise InputError(Option("stretch"), f" must be odd, not {stretch}")
        settings = current(device=device)
        graph = as_unweighted(g, weight, "PublicPrivate", settings.client)
        if not graph.n_vertices:
            raise ValueError("g has no vertices")
        self.__setstate__(prepared.prepare(graph, options, settings))

    def __getstate__(self) -> prepared.Prepared:
        return self._prepared

    def __setstate__(self, state: prepared.Prepared) -> None:
        n = len(state.labels)
        self._prepared, self._reader = state, Reader(state.labels, state.sketches is not None)
        self._sizes = np.bincount(state.components)
        self._public = CSR(state.neighbors.offsets[: n + 1], state.neighbors.columns, NO_WEIGHTS)
        lists = {"common_neighbors": state.neighbors, "pagerank": state.vectors.lists}
        matcher = get_backend(Cpu()).matcher
        self._matchers = {measure: matcher(Cpu(), Pivots(own, 0, n, NO_WEIGHTS)) for measure, own in lists.items()}

    @property
    def labels(self) -> NDArray[Any]:
        return read_only(self._prepared.labels)

    @property
    def directed(self) -> bool:
        return self._prepared.sketches is not None

    @property
    def stretch(self) -> int:
        return self._prepared.stretch

    @property
    def clusters(self) -> NDArray[Any]:
        return self._prepared.labels[self._prepared.pivots]

    def _answer(self, loop: Callable[..., None], users: Egos, out: NDArray[Any], *index: Any) -> None:
        """Fill `out` by one of the loops of `egos`, which reads an `index`."""
        scratch = self._reader.scratch
        if len(out) == 1:
            loop(users[:], 0, 1, *index, scratch.marks, out)
        elif len(out):
            seconds = (out.size + len(users.heads)) * VERTEX_SECONDS
            with dispatch.host_threads(current()) as pool:
                spread_range(pool, len(out), seconds, lambda *run: loop(users[:], *run, *index, scratch.marks, out))

    def reach(self, user: Any, private: Any) -> Any:
        """Return how many other vertices the user can reach: an integer, or for a batch an array.

        That is exact in an undirected graph. In a directed one, it is estimated from sketches.
        """
        users, is_single = self._reader.read(user, private)
        state, out = self._prepared, np.empty(len(users.users), np.int64)
        if state.sketches is None:
            self._answer(egos.component_reach, users, out, state.components, self._sizes)
        else:
            self._answer(egos.sketch_reach, users, out, state.sketches)
        return out.item() if is_single else out

    def distance(self, user: Any, private: Any, targets: Any) -> Any:
        """Return the hops from the user to each of `targets`, or to one. A batch has a row for each user.

        Each is the length of a real path, at most `stretch` times the shortest, or inf if there is none. Edges count in
        both directions.
        """
        users, is_single = self._reader.read(user, private)
        ends = self._reader.indices(targets, "targets")
        if not is_single:
            current().require(8 * len(users.users) * len(ends), f"the distances to {len(ends):,} targets")
        out = np.empty((len(users.users), len(ends)))
        self._answer(egos.distances, users, out, self._prepared.bunches, ends)
        if len(ends) == 1 and is_one_label(self._reader.index, targets):
            return out.item() if is_single else out[:, 0]
        return out[0] if is_single else out

    def similar(
        self, user: Any, private: Any, k: int = 10, *, measure: str = "pagerank", exclude_neighbors: bool = False
    ) -> Ranked:
        """Return the labels and scores of the `k` other vertices most like the user, in the form of `who_to_follow`.

        Parameters
        ----------
        measure : {"pagerank", "common_neighbors"}, default "pagerank"
            An estimate of PageRank personalised to the user, from the stored vectors. Or the exact number of paths of
            two edges, which takes time for all public edges of the user's neighbours.
        exclude_neighbors : bool, default False
            Whether to leave out the vertices that the user has an edge to. This takes time for each of them.
        """
        measure = arrays.choice(measure, "measure", tuple(self._matchers))
        looks_further = flag(exclude_neighbors, "exclude_neighbors")
        users, is_single = self._reader.read(user, private)
        public, labels, settings = self._public, self._prepared.labels, current()
        width = list_width(positive_integer(k, "k"), public.n, is_single)
        settings.require(RESULT_BYTES * width * len(users.users), f"lists of {width:,} for each user")
        keys = np.full((len(users.users), width), NO_ITEM)

        def answer(some: Egos, best: Keys, thread_pool: ThreadPool) -> None:
            arcs = similarity.private_arcs(some, public, self.directed, self._reader.scratch.marks)
            left_out = similarity.excluded(arcs, public, looks_further)
            if measure == "pagerank":
                queries = similarity.pagerank(arcs, public, self._prepared.vectors, left_out, looks_further)
            else:
                queries = similarity.common_neighbors(arcs, public, left_out)
            self._matchers[measure].offer(queries, best, thread_pool)

        if is_single:
            answer(users, keys, ONE_THREAD)
        else:
            entries = 1 + np.diff(users.offsets) + public.offsets[users.users + 1] - public.offsets[users.users]
            max_entries = min(settings.free_memory() // (4 * ENTRY_BYTES), MAX_BATCH_ENTRIES)
            with dispatch.host_threads(settings) as thread_pool:
                for first, last in cut_blocks(entries, max_entries):
                    answer(users.run(first, last), keys[first:last], thread_pool)
        found, scores = decode_keys(keys)
        if is_single:
            found, scores = found[found >= 0], scores[found >= 0]
        return Ranked((labels_at(labels, found), scores), labels[users.users], ("user", "similar"))

    def cluster(self, user: Any, private: Any) -> Any:
        """Return the label of the pivot whose cluster the user is in: the user's own, if it starts a cluster.

        That is what Pivot gives on the public graph with the private edges at the user. Those between others change no
        cluster. Edges count in both directions.
        """
        users, is_single = self._reader.read(user, private)
        state, out = self._prepared, np.empty(len(users.users), np.int64)
        self._answer(egos.join_pivots, users, out, state.ranks, state.pivots)
        return state.labels.item(out[0]) if is_single else state.labels[out]

    def save(self, path: File) -> None:
        """Write what was prepared, whole or not at all, as an ``.npz`` archive with no pickle."""
        prepared.save(self._prepared, path)

    @classmethod
    def load(cls, path: File) -> Self:
        """Read what `save` wrote."""
        loaded = cls.__new__(cls)
        loaded.__setstate__(prepared.load(path))
        return loaded

    def __repr__(self) -> str:
        kind = "directed" if self.directed else "undirected"
        return f"<PublicPrivate: {self._public.n:,} vertices, {kind}, stretch {self.stretch}>"
