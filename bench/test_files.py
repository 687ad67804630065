"""The public graph files load with their known sizes."""

import numpy as np
import pytest

import coresift as cs
from bench.graphs import simple

SIZES = {
    "web-NotreDame.txt.gz": (325_729, 1_090_108),
    "email-Enron.txt.gz": (36_692, 183_831),
    "astro-ph.graph": (16_706, 121_251),
    "facebook_combined.txt": (4_039, 88_234),
    "wiki-Vote.txt": (7_115, 100_762),
    "power.graph": (4_941, 6_594),
    "NY.gr.xz": (264_346, 365_050),
    "rome99.gr": (3_353, 4_831),
    "netscience.mtx": (1_589, 2_742),
    "CollegeMsg.txt.gz": (1_899, 13_838),
}


@pytest.mark.parametrize("file", SIZES)
def test_read(request, benchmark, figure, file):
    if not request.config.option.data:
        pytest.skip("needs --data")
    g = benchmark.pedantic(cs.read_graph, (request.config.option.data / "graphs" / file,), rounds=3)
    n, edges = simple(g.n_vertices, np.searchsorted(g.labels, g.edges()[:2]))
    assert (n, edges.shape[1]) == SIZES[file]
    figure("read_graph", file, benchmark.stats["median"], "s")
