"""What only the CUDA backend has to get right: batch width, memory, and the choice of direction."""

import numpy as np
import pytest

from coresift.kernels import bfs
from coresift.kernels.bfs import cuda
from coresift.kernels.gpu import Gpu
from coresift.kernels.memory import MemoryLimitError
from tests.graphs import grid_edges, random_edges
from tests.kernels.test_bfs_contract import Case

THREE_GROUPS = np.arange(3000) % 400


@pytest.fixture
def case():
    return Case(400, random_edges(400, 600))


@pytest.mark.parametrize(("limit", "batches"), [(None, 1), (330_000, 2), (180_000, 3)])
def test_batch_width_fits_the_memory_limit(shim, case, limit, batches):
    case.check_on(Gpu(memory_limit=limit), THREE_GROUPS)
    assert shim.launches["seed"] == batches
    assert shim.peak <= (limit or shim.memory)


def test_batch_narrows_when_memory_that_looked_free_is_gone(make_shim, case):
    shim = make_shim(memory=10**6, hidden=750_000)
    case.check_on(Gpu(), THREE_GROUPS)
    assert shim.launches["seed"] == 3


def test_a_graph_that_cannot_fit_is_refused_before_any_allocation(make_shim, case):
    shim = make_shim(memory=100_000)
    with pytest.raises(MemoryLimitError, match=r"needs 1\d\d\.\d kB"):
        bfs.searcher(case.graph, Gpu())
    assert shim.peak == 0


def test_device_memory_is_freed_with_the_searcher(shim, case):
    case.check_on(Gpu(), [0])
    assert shim.peak > shim.used == 0


def test_a_second_device(make_shim, case):
    make_shim(cards=2)
    case.check_on(Gpu(1), [0, 1])


@pytest.mark.parametrize(
    ("edges", "starts", "directions"),
    [(grid_edges(100, 4), [0, 1], {0}), (random_edges(400, 1200), range(20), {0, 1})],
    ids=["thin", "small world"],
)
def test_only_wide_levels_pull(shim, monkeypatch, edges, starts, directions):
    gpu, states = Gpu(), []
    download = gpu.download
    monkeypatch.setattr(cuda, "LEVELS_PER_POLL", 1)
    monkeypatch.setattr(gpu, "download", lambda array: states.append(download(array)) or states[-1])
    Case(400, edges).check_on(gpu, starts)
    assert {state[0, cuda.STATE.index("PULLING")] for state in states[:-1]} == directions


def test_a_pull_stops_at_the_arcs_that_complete_its_vertex(shim):
    """All 32 sources lead to each of 32 middle vertices, and those to 64 last ones, which any one arc completes."""
    sources, middle, last = np.split(np.arange(128), [32, 64])
    edges = np.hstack([np.reshape(np.meshgrid(a, b), (2, -1)) for a, b in [(sources, middle), (middle, last)]])
    Case(128, edges, directed=True).check_on(Gpu(), sources)
    words_of_all_arcs = 32 * edges.shape[1]
    assert shim.meter.longest_launch < words_of_all_arcs * 0.6
