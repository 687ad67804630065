"""`who_to_follow`: checks its arguments, shares the users out among copies of the graph, and serves the new ones.

`walks` estimates personalised PageRank. `neighborhoods` has the other methods, as sparse `products`.
"""

import logging
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.graph_arguments import Weight
from coresift.data.ids import labels_at
from coresift.data.partitions.parts import GraphCopy
from coresift.data.ranked import Ranked
from coresift.data.vertices import GraphBase, given_labels, is_one_label
from coresift.dispatch.settings import current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.follow.neighborhoods import SCORES, best_by, suited_method
from coresift.graph.follow.products import StepGraph
from coresift.graph.follow.walks import STEP_SECONDS, WalkPlan, most_visited, plan_walks
from coresift.graph.passes import EdgeSource, check_strengths
from coresift.kernels.rankings import NO_ITEM, decode_keys
from coresift.kernels.types import F32Array, I64Array

if TYPE_CHECKING:
    from distributed import Client

METHODS = ("auto", "pagerank", *SCORES)
DEFAULT_WALKS, DEFAULT_DAMPING = 10_000, 0.85
VERTEX_BYTES = 72  # of memory for each vertex
THREAD_BYTES = 10  # and for each vertex and thread, which adds up scores
RESULT_BYTES = 48  # for each recommendation
MAX_UNCHECKED_BYTES = 2**20  # one user's walks may take so much without a check against the limit
MAX_PADDED_K = 2**12  # a larger k, on a graph with fewer vertices, would only fill memory with padding
DEGREE_SECONDS = 1e-6  # of one core, for a user and each unit of the mean degree: a step takes some hundred rows

_log = logging.getLogger("coresift")
_suited: "weakref.WeakKeyDictionary[GraphBase, dict[bool, str]]" = weakref.WeakKeyDictionary()
"""The method that "auto" chose for a graph, by whether its weights were read."""


class _Request(NamedTuple):
    method: str
    k: int
    walks: WalkPlan | None


class _Lists(NamedTuple):
    """A row for each user, best first, padded with −1 and −inf."""

    found: I64Array
    scores: F32Array


def _popular(graph: StepGraph, users: I64Array, k: int) -> _Lists:
    """Return the vertices with most followers, without the user itself. A score is the share of all that follow it."""
    followers = graph.totals("in").degrees
    leaders = np.argsort(~followers, kind="stable")[: k + 1]
    leaders = np.append(leaders[followers[leaders] > 0], np.full(k + 1, -1))[: k + 1]
    is_past_user = np.logical_or.accumulate(leaders[:k] == users[:, None], axis=1)
    found = leaders[np.arange(k) + is_past_user]
    return _Lists(found, np.where(found < 0, -np.inf, followers[found] / graph.n).astype(np.float32))


def _recommend(
    whole: GraphCopy, executor: SerialExecutor, all_users: I64Array, request: _Request
) -> tuple[_Lists, str]:
    """Return the lists of this copy's share of the users, of whom unknown ones are −1, and the method."""
    check_strengths(whole.weight_range)
    users = np.array_split(all_users, whole.n_copies)[whole.number]
    known = users[users >= 0].astype(np.uint32)
    method, k, walks = request
    graph = StepGraph(whole, executor)
    if method == "auto":
        method = suited_method(graph)
    keys = np.full((len(users), k), NO_ITEM)
    keys[users >= 0] = (
        most_visited(whole, known, walks, executor) if walks else best_by(method, graph, known, k, executor)
    )
    lists = _Lists(*decode_keys(keys))

    def serve_new_users(_: int) -> None:
        is_new = (users < 0) | (graph.totals("out").degrees[users] == 0)
        if is_new.any():
            lists.found[is_new], lists.scores[is_new] = _popular(graph, users[is_new], k)

    if (lists.found[:, 0] < 0).any():
        graph.budget.retry_on_oom(serve_new_users, forget=graph.fit_memory)
    executor.tick(len(users) - len(known))
    return lists, method


def _checked_method(method: Any, walks: Any, damping: Any, weight: Weight) -> str:
    method = arrays.choice(method, "method", METHODS)
    for name, value in (("walks", walks), ("damping", damping)):
        if value is not None and method in SCORES:
            raise InputError(Option(name), " goes with ", Option("method", "pagerank"), f", not with {method!r}")
    if method == "common_neighbors" and weight and weight != "auto":
        raise InputError(Option("method", method), " counts vertices, so it cannot use ", Option("weight"))
    return method if walks is None and damping is None else "pagerank"


def list_width(k: int, n: int, is_single: bool) -> int:
    """Return the slots in a list of `k` of `n` vertices. Only those of several users are padded."""
    if not is_single and k > max(n, MAX_PADDED_K):
        raise InputError(Option("k"), f" is {k:,}, but g has only {n:,} vertices")
    return min(k, n) if is_single else k


def _lists_of(graph: EdgeSource, users: I64Array, request: _Request) -> _Lists:
    chosen = _suited.setdefault(graph.g, {})
    is_auto = request.method == "auto"
    if is_auto:
        request = request._replace(method=chosen.get(graph.weighted, "auto"))
    each = request.walks.n_visits * STEP_SECONDS if request.walks else DEGREE_SECONDS * (1 + graph.n_edges / graph.n)
    seconds = len(users) * each
    with graph.executor(seconds) as executor, executor.progress(len(users)):
        n_workers = min(graph.count_workers(executor, seconds, 1, traffic=graph.nbytes), len(users))
        copies = graph.copies(executor, "out", n_workers)
        shares = executor.map(
            _recommend, copies, all_threads=True, all_users=executor.broadcast(users), request=request
        ).collect()
    if is_auto:
        chosen[graph.weighted] = shares[0][1]
        _log.info("who_to_follow takes method=%r, which finds most hidden edges of %s", shares[0][1], graph.g)
    return _Lists(*map(np.concatenate, zip(*(lists for lists, _ in shares), strict=True)))


def who_to_follow(
    g: Any,
    users: Any,
    k: int = 10,
    *,
    method: str = "auto",
    walks: int | None = None,
    damping: float | None = None,
    weight: Weight = "auto",
    random_state: int | np.random.Generator | None = 0,
    device: str | None = None,
    client: "Client | None" = None,
) -> Ranked:
    """Return the `k` best vertices for each user to follow, among those that it does not follow yet.

    A user follows the targets of its edges. One who is not in the graph, or follows nobody, gets the vertices with most
    followers. A user's result does not depend on the other users of the call.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    users : label, or sequence of labels
    k : int, default 10
        For a sequence of users, at most 4,096 or the number of vertices.
    method : {"auto", "pagerank", "salsa", "resource_allocation", "common_neighbors"}, default "auto"
        ``"common_neighbors"`` counts the vertices that the user follows and that follow the candidate.
        ``"resource_allocation"`` counts each as 1 over the number that it follows. ``"salsa"`` asks the 200 vertices
        that follow most like the user whom else they follow. ``"pagerank"`` takes random walks from the user, and
        estimates ``pagerank(g, personalization=user)``. ``"auto"`` hides some edges, and takes the one of SALSA and
        resource allocation that finds more of them; or PageRank, if `walks` or `damping` is given.
    walks : int, default 10,000
        For ``"pagerank"``: from each user. They take 1 / (1 − `damping`) steps on average.
    damping : float, default 0.85
        For ``"pagerank"``, as in `pagerank`.
    weight
        As in `pagerank`: steps follow edges in proportion to their weights, and repeats add. Without weights, repeats
        count once, except in ``"pagerank"``. Common neighbours ignore weights.
    random_state : int, numpy.random.Generator or None, default 0
        For the walks of ``"pagerank"``. The other methods draw nothing.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    labels, scores : numpy.ndarray
        Best first. For one user, up to `k` of each. For a sequence, one row for each user, padded with the score −inf
        and the label −1, or None where labels are text or can be negative. The pair's ``to_frame()`` gives a table
        without the padding, and `evaluate` scores the pair.

    Examples
    --------
    >>> import coresift as cs
    >>> g = cs.Graph.from_edges(["ana", "ana", "bo", "cy", "cy"], ["bo", "cy", "di", "di", "ed"], directed=True)
    >>> cs.who_to_follow(g, "ana")
    (array(['di', 'ed'], dtype=object), array([1.5, 0.5], dtype=float32))
    >>> cs.who_to_follow(g, "someone new", k=1)[0]
    array(['di'], dtype=object)
    """
    k = positive_integer(k, "k")
    method = _checked_method(method, walks, damping, weight)
    seed = arrays.seed_of(random_state)
    settings = current(device=device, client=client)
    vertex_bytes = VERTEX_BYTES + THREAD_BYTES * settings.thread_count
    graph = EdgeSource(g, settings, vertex_bytes, None if method == "common_neighbors" else weight)
    ids = given_labels(graph.g._index, users, "users")
    indices = graph.g._index.find_as_spelled(ids, "users", "vertex")
    is_single = is_one_label(graph.g._index, users)
    if len(ids) and not graph.n:
        raise ValueError("g has no vertices, so there is nobody to follow")

    size, width = min(k, graph.n), list_width(k, graph.n, is_single)
    plan, walk_bytes = None, 0
    if method == "pagerank":
        walks = DEFAULT_WALKS if walks is None else walks
        plan = plan_walks(walks, DEFAULT_DAMPING if damping is None else damping, seed, size)
        walk_bytes = plan.user_bytes
    if walk_bytes > MAX_UNCHECKED_BYTES:  # walks do not grow with the vertices, so the limit holds for shards too
        settings.require(walk_bytes, f"walks={walks:,}")
    graph.reserve(walk_bytes + RESULT_BYTES * width * len(ids), f"recommending to {len(ids):,} user(s)")

    found, scores = np.full((len(ids), width), -1), np.full((len(ids), width), -np.inf, np.float32)
    if len(ids):
        found[:, :size], scores[:, :size] = _lists_of(graph, indices, _Request(method, size, plan))
    if is_single:
        found, scores = found[found >= 0], scores[found >= 0]
    queries = graph.g.labels[indices] if (indices >= 0).all() else ids.copy()
    return Ranked((labels_at(graph.g.labels, found), scores), queries, ("user", "follow"))
