"""The serial steps that prepare a graph."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given

from coresift.kernels.bfs.host import blocks, order, rows, twins
from tests.graphs import any_graphs, grid_edges, knotted_graphs, random_edges


def adjacency(graph):
    source, target = np.array(list(graph.edges()), np.uint32).reshape(-1, 2).T.copy()
    return rows.from_edges(len(graph), source, target, graph.is_directed())


@given(any_graphs())
def test_rows_hold_each_neighbour_once(graph):
    built = adjacency(graph)
    for (begin, end, targets), expected in [
        (built.forward, graph.adj),
        (built.backward, getattr(graph, "pred", graph)),
    ]:
        assert [sorted(targets[begin[v] : end[v]]) for v in graph] == [sorted(set(expected[v]) - {v}) for v in graph]


@given(knotted_graphs())
def test_all_twins_are_found(graph):
    representative, gap = twins.find_twins(
        adjacency(graph).forward, np.arange(len(graph), dtype="u4"), np.zeros(len(graph), "u4")
    )
    around = {v: set(graph[v]) - {v} for v in graph}
    for v in graph:
        alike = [u for u in graph if u == v or (around[v] and around[u] - {v} == around[v] - {u})]
        assert representative[v] == min(alike)
        assert gap[v] == max(nx.shortest_path_length(graph, v, u) for u in alike)


@given(knotted_graphs())
def test_blocks_are_the_biconnected_components(graph):
    graph.remove_edges_from(list(nx.selfloop_edges(graph)))
    tree, found = blocks.find_blocks(adjacency(graph)), {}
    for v in graph:
        if v != tree.root[v]:
            found.setdefault(tree.head[v], {tree.parent[tree.head[v]]}).add(v)
    assert sorted(map(sorted, found.values())) == sorted(map(sorted, nx.biconnected_components(graph)))
    assert all(tree.in_cycle[head] == (len(block) > 2) for head, block in found.items())


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("edges", [grid_edges(70, 70), random_edges(4900, 4000), grid_edges(4900, 1)])
def test_the_order_is_a_permutation(edges, directed):
    near = order.locality_order(rows.from_edges(4900, *edges.astype(np.uint32), directed))
    assert sorted(near.vertices) == list(range(4900))


def test_batches_of_a_deep_graph_are_compact():
    side, shuffle = 128, np.random.default_rng(0).permutation(128 * 128).astype(np.uint32)
    near = order.locality_order(rows.from_edges(side**2, *shuffle[grid_edges(side, side)], False))
    row, column = np.divmod(np.argsort(shuffle)[near.vertices].reshape(-1, 512), side)
    diameters = np.maximum(np.ptp(row + column, axis=1), np.ptp(row - column, axis=1))
    assert np.median(diameters) < 60  # a perfect ball has 31; a run of plain BFS order, about 128
