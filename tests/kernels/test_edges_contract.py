"""Each backend of the passes over edges, against plain NumPy."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.csgraph

from coresift.dispatch.devices import Device
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import edges
from coresift.kernels.edges import ENDED, NO_WEIGHTS, UNIT, Arcs, PageRankInputs, Pivots, Queries, Walks
from coresift.kernels.edges.host.arcs import sort_by_head
from coresift.kernels.rankings import NO_ITEM, decode_keys
from coresift.kernels.sparse import CSR, CSRBlock
from coresift.kernels.sparse.rows import cumsum_rows

AWKWARD = [0, 1, 31, 33, 257]


@pytest.fixture
def thread_pool():
    thread_pool = SerialExecutor(Device(None), lambda _: None, 3)
    yield thread_pool
    thread_pool.close()


def random_arcs(n, m, weighted=False, seed=0):
    rng = np.random.default_rng(seed)
    return Arcs(*rng.integers(0, n, (2, m), np.uint32), rng.integers(0, 5, m) / 4 if weighted else NO_WEIGHTS)


def rows_of(dense, values=True):
    matrix = scipy.sparse.csr_array(dense)
    return CSR(matrix.indptr.astype(int), matrix.indices.astype(np.uint32), matrix.data * 1.0 if values else NO_WEIGHTS)


@pytest.mark.parametrize("m", AWKWARD)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("by_head", [False, True])
def test_ranks_flow_at_awkward_sizes(hardware, thread_pool, m, weighted, by_head):
    n, first, rng = 40, 7, np.random.default_rng(m)
    tails, heads, weights = random_arcs(n, m, weighted)
    heads = heads % 9 + first
    arcs = Arcs(tails, np.sort(heads) if by_head else heads, weights)
    strengths, (restart, dangling, start), others = (
        rng.integers(0, 3, 33) * 1.0,
        rng.random((3, 33)) / 99,
        rng.random(7) / 99,
    )
    state = edges.get_backend(hardware).pagerank_state(
        hardware, n, PageRankInputs(first, weighted, strengths, restart, dangling, start)
    )
    state.hold([arcs.run(0, m // 2)])
    ranks = previous = start
    for momentum in (0.0, 0.5, 0.25):
        hardware.put(state.shares, np.arange(7), (others * UNIT).astype(state.shares.dtype))
        assert state.dangling_rank / UNIT == pytest.approx(ranks[strengths == 0].sum())
        shares = np.append(others, ranks / np.where(strengths, strengths, np.inf))
        arrived = np.bincount(arcs.heads - first, shares[tails] * (weights if weighted else 1), 33)
        plain = 0.8 * (arrived + 0.125 * dangling) + 0.2 * restart
        change = state.step([arcs.run(m // 2, m)][:m], 0.8, int(UNIT) // 8, momentum, thread_pool)
        assert change / UNIT == pytest.approx(np.abs(plain - ranks).sum())
        ranks, previous = plain + momentum * (plain - previous), ranks
        np.testing.assert_allclose([state.ranks(True), state.ranks(False)], [ranks, previous], 0, 1e-14, False)


def test_threads_with_their_own_sums_lose_nothing(thread_pool):
    arcs, cpu, even = random_arcs(50, 300_000), Device(None).open(), np.array([0.02])
    states = [
        edges.get_backend(cpu).pagerank_state(cpu, 50, PageRankInputs(0, False, np.full(50, 6e3), even, even, even))
        for _ in range(2)
    ]
    states[0].hold([arcs])
    assert states[0].step([], 1.0, 0, 0.0, thread_pool) == states[1].step([arcs], 1.0, 0, 0.0, thread_pool)
    for state in states:
        np.testing.assert_allclose(state.ranks(True), np.bincount(arcs.heads) / 300_000, 1e-9)


@pytest.mark.parametrize("m", [*AWKWARD, 900])
def test_roots_at_awkward_sizes(hardware, thread_pool, m):
    arcs = random_arcs(300, m)
    labels = scipy.sparse.csgraph.connected_components(
        scipy.sparse.coo_array((np.ones(m), arcs[:2]), (300, 300)), False
    )[1]
    found = edges.get_backend(hardware).component_roots(
        hardware, 300, [arcs.run(0, m // 3), arcs.run(m // 3, m)], thread_pool
    )
    np.testing.assert_array_equal(found, np.unique(labels, return_index=True)[1][labels])


@pytest.mark.parametrize(("how", "oracle"), [("sum", np.add), ("min", np.minimum), ("max", np.maximum)])
@pytest.mark.parametrize(("kind", "width"), [(np.int64, 1), (np.float64, 1), (np.float64, 3)])
def test_segments_of_awkward_sizes(hardware, thread_pool, how, oracle, kind, width):
    offsets = np.cumsum([0, *range(1, 11), 31, 33, 512, 513, 1, 5000])
    messages = (np.random.default_rng(0).standard_normal((offsets[-1], width)) * 2.0**60).astype(kind)
    if kind is np.float64:
        messages[[1, 5, 20, 700], 0] = np.nan
    backend = edges.get_backend(hardware)
    found = backend.reduce_segments(hardware, hardware.upload(messages), offsets, how, thread_pool)
    expected = oracle.reduceat(messages, offsets[:-1])
    np.testing.assert_allclose(found, expected, 1e-11)
    assert kind is np.float64 or np.array_equal(found, expected)
    alone = backend.reduce_segments(
        hardware, hardware.upload(messages[offsets[-2] :]), np.array([0, 5000]), how, thread_pool
    )
    np.testing.assert_array_equal(alone, found[-1:])


@pytest.mark.parametrize(("n", "density"), [(1, 1), (3, 1), (33, 0.1), (33, 1), (70, 0.4)])
def test_triangles_at_awkward_sizes(hardware, thread_pool, n, density):
    rng = np.random.default_rng(n)
    levels = rng.permutation(n)
    upward = ((rng.random((n, n)) < density) & (levels[:, None] < levels)).astype(int)
    halves = [CSRBlock(0, rows_of(upward[: n // 2], False)), CSRBlock(n // 2, rows_of(upward[n // 2 :], False))]
    counter = edges.get_backend(hardware).triangle_counter(hardware, n)
    for pivots in halves:
        counter.hold(pivots)
        for own in halves:
            counter.count(own, thread_pool)
    np.testing.assert_array_equal(counter.totals(), np.linalg.matrix_power(upward + upward.T, 3).diagonal() // 2)


@pytest.mark.parametrize("kind", ["count", "jaccard", "products", "overlaps"])
@pytest.mark.parametrize(
    ("width", "density", "size"), [(2, 1, 3), (63, 0.5, 1), (67, 0.5, 33), (1200, 0.02, 5), (9000, 0.01, 70)]
)
def test_best_matches_at_awkward_sizes(hardware, thread_pool, kind, width, density, size):
    rng, weighted = np.random.default_rng(width), kind in ("products", "overlaps")
    a, b = (
        (rng.random(shape) < share) * rng.integers(-2 * weighted, 2 + weighted, shape)
        for shape, share in [((7, 12), 0.8), ((12, width), density)]
    )
    excluded, scales, keys = rng.random((7, width)) < 0.2, rng.random(7), np.full((7, size), NO_ITEM)
    own_scales = rng.random(width)
    for first, last in [(0, width // 2), (width // 2, width)]:
        more = (own_scales[first:last], edges.Overlap(4, 2, 1.5)) if kind == "overlaps" else ()
        own = rows_of(b * (np.arange(width) >= first) * (np.arange(width) < last), weighted)
        own = own._replace(values=own.values.astype(np.float32 if first else np.float64))
        sizes = b.sum(axis=0)[first:last] * 1.0 if kind == "jaccard" else NO_WEIGHTS
        matcher = edges.get_backend(hardware).matcher(hardware, Pivots(own, first, last, sizes, *more))
        matcher.offer(Queries(rows_of(a, weighted), scales, rows_of(excluded, False)), keys, thread_pool)
    sums = a @ b
    scores = (
        sums / np.maximum(a.sum(axis=1)[:, None] + b.sum(axis=0) - sums, 1)
        if kind == "jaccard"
        else sums * scales[:, None]
    )
    if kind == "overlaps":
        counts = (a != 0) * 1 @ (b != 0)
        scores, excluded = scores * own_scales * counts / (counts + 1.5), excluded | (counts < 2)
    scores = np.pad(
        np.where((sums > 0) & ~excluded, scores, -np.inf), [(0, 0), (0, size)], constant_values=-np.inf
    ).astype(np.float32)
    order = np.argsort(-scores, kind="stable")[:, :size]
    best = np.take_along_axis(scores, order, 1)
    np.testing.assert_equal(decode_keys(keys), (np.where(best > 0, order, -1), best))


def test_few_matches_among_many_candidates_need_little_memory(shim, thread_pool):
    gpu, width, keys = Device(0).open(), 2**31, np.full((5, 2), NO_ITEM)
    columns = np.array([width - 1, 7, width - 1, 8, 9, 9, 9], np.uint32)
    pivots = Pivots(CSR(np.array([0, 7]), columns, NO_WEIGHTS), 0, width, NO_WEIGHTS)
    rows, excluded = (CSR(np.arange(6), np.array(own, np.uint32), NO_WEIGHTS) for own in ([0] * 5, [9, 5, 9, 5, 5]))
    edges.get_backend(gpu).matcher(gpu, pivots).offer(Queries(rows, np.ones(5), excluded), keys, thread_pool)
    assert decode_keys(keys)[0][:2].tolist() == [[width - 1, 7], [9, width - 1]]
    assert shim.peak < 16_384


def mixed(word):
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return word ^ word >> 31


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("count", [1, 33, 1025])
def test_walks_at_awkward_sizes(hardware, thread_pool, weighted, count):
    n, users, seed = 20, np.array([3, 11], np.uint32), 2**63 + 5
    rows = sort_by_head([random_arcs(n, 50, weighted)], 0, n).rows
    taking = [count, (count + 1) // 2, 1, 1]
    bounds = np.cumsum([0, *taking, 0])
    expected = np.full((2, bounds[-1]), 99, np.uint32)
    for row, user in enumerate(users.tolist()):
        for walk in range(count):
            at = user
            for visit in [int(bounds[step]) + walk for step in range(4) if walk < taking[step]]:
                own = rows.run(at, at + 1)
                sums = np.cumsum(own.values if weighted else np.ones(len(own.columns)))
                if not sums.any():
                    break
                share = (mixed((mixed(seed + user) + visit * 0x9E3779B97F4A7C15) % 2**64) >> 11) / 2**53
                at = expected[row, visit] = int(own.columns[sums.searchsorted(share * sums[-1], "right")])
    cumsum_rows(rows)
    state = (
        users,
        bounds,
        np.repeat(users[:, None], count, 1),
        np.zeros((2, count), np.uint16),
        np.full_like(expected, 99),
    )
    walks = Walks(*map(hardware.upload, state), np.uint64(seed))
    for first in [0, 10] * 4:
        edges.get_backend(hardware).advance_walks(
            hardware, walks, CSRBlock(first, rows.run(first, first + 10)), thread_pool
        )
    assert (hardware.download(walks.at) == ENDED).all()
    np.testing.assert_array_equal(hardware.download(walks.visits), expected)
    assert hardware.download(walks.steps).sum() == (expected != 99).sum() > 0


@pytest.mark.parametrize("device", ["shim", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("m", "weighted"), [(0, False), (700, False), (700, True)])
def test_a_sorted_graph_has_every_arc_and_adds_weights_in_the_order_of_the_edges(hardware, directed, m, weighted):
    n = 256  # the head that a loop's second arc gets then has one more bit
    tails, heads = (np.random.default_rng(0).random((2, m)) ** 0.05 * n).astype(np.uint32)
    weights = np.random.default_rng(1).lognormal(0, 9, m) if weighted else NO_WEIGHTS
    arcs, strengths = [], [0.0] * n
    for u, v, weight in zip(tails.tolist(), heads.tolist(), weights if weighted else np.ones(m), strict=True):
        for tail, head in {(u, v)} if directed else {(u, v), (v, u)}:
            arcs.append((tail, head, weight)[: 2 + weighted])
            strengths[tail] += weight
    graph = edges.get_backend(hardware).sorted_graph(hardware, n, Arcs(tails, heads, weights), directed)
    found = graph.arcs.mapped(hardware.download)
    assert graph.strengths.tolist() == strengths
    assert sorted(zip(*found[: 2 + weighted], strict=True)) == sorted(arcs)
    assert found.heads.tolist() == sorted(found.heads)


def test_held_arcs_add_to_a_sum_once_for_each_segment(shim, thread_pool):
    """Streamed arcs, in no order, nearly all do."""
    gpu, arcs, even = Device(0).open(), random_arcs(200, 3200), np.array([0.005])
    inputs = PageRankInputs(0, False, np.full(200, 16.0), even, even, even)
    held, streamed = (edges.get_backend(gpu).pagerank_state(gpu, 200, inputs) for _ in range(2))
    held.hold([arcs.run(0, 1000), arcs.run(1000, 3200)])
    accesses = []
    for state, runs in [(held, []), (streamed, [arcs])]:
        before = shim.meter.accesses
        state.step(runs, 0.85, 0, 0.0, thread_pool)
        accesses.append(shim.meter.accesses - before)
    assert accesses[1] - accesses[0] > 0.85 * arcs.size
    np.testing.assert_array_equal(held.ranks(True), streamed.ranks(True))
