"""METIS, Matrix Market, DIMACS and PACE."""

import gzip
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import coresift as cs
from tests.graphs import edge_set

BANNER = "%%MatrixMarket matrix coordinate"

# The path 1-3-4, and lone vertices 2 and 5.
SAME = {
    "plain.graph": "5 2\n3\n\n1 4\n3\n\n",
    "comments.GRAPH": "% top\n\n5 2 0\r\n3 \r\n% inside\r\n \r\n1\t4\r\n3\r\n\r\n\r\n\r\n",
    "last-lines-stripped.metis": "5 2\n3\n\n1 4\n3",
    "vertex-weights.graph": "5 2 110 2\n9 8 7 3\n9 8 7\n9 8 7 1 4\n9 8 7 3\n9 8 7\n",
    "pattern.mtx": f"{BANNER} pattern symmetric\n% note\n5 5 2\n3 1\n4 3\n",
    "banner-decides.txt": f"{BANNER.upper()} REAL SYMMETRIC\n\n5 5 3\n3 1 .5\n\n4 3 -2\n5 2 0\n",
    "pace.gr": "c note\np tw 5 2\n1 3\nc inside\n3 4\n",
    "titled.txt": "My roads\n% note\np tw 5 2\n1 3\n3 4\n",
    "colouring.col": "p edge 5 2\nn 1 7\ne 1 3\ne 3 4\n",
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", SAME)
def test_forms_of_one_graph(write, name, packed):
    g = cs.read_graph(write(gzip.compress(SAME[name].encode()), name + ".gz") if packed else write(SAME[name], name))
    assert (g.labels.tolist(), g.directed, g.weighted) == ([1, 2, 3, 4, 5], False, False)
    assert sorted(map(sorted, edge_set(g))) == [[1, 3], [3, 4]]


@pytest.mark.parametrize(
    ("name", "text", "directed"),
    [
        ("g.graph", "3 2 1\n2 5\n1 5 3 7\n2 7\n", False),
        ("g.mtx", f"{BANNER} integer general\n3 3 2\n1 2 5\n2 3 7\n", True),
        ("g.gr", "c Rome\np sp 3 2\na 1 2 5\na 2 3 7\n", True),
    ],
)
def test_weights_and_direction(write, name, text, directed):
    path = write(text, name)
    g = cs.read_graph(path, weight=True)
    assert ([part.tolist() for part in g.edges()], g.directed) == ([[1, 2], [2, 3], [5, 7]], directed)
    assert cs.farness(cs.read_graph(path, directed=False)).reached.tolist() == [2, 2, 2]
    assert cs.farness(cs.read_graph(path, directed=True)).reached.tolist() == ([0, 1, 2] if directed else [2, 2, 2])


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
def test_what_scipy_writes(tmp_path, dense, symmetric):
    matrix = scipy.sparse.random_array((40, 40), density=0.04, rng=0)
    matrix = matrix + matrix.T if symmetric else matrix
    scipy.io.mmwrite(tmp_path / "g.mtx", matrix.toarray() if dense else matrix)
    g = cs.read_graph(tmp_path / "g.mtx")
    assert g.directed != symmetric
    np.testing.assert_array_equal(cs.closeness(g), cs.closeness(matrix))


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("graph", "", "ends before its header"),
        ("graph", "two 1\n", "line 1: expected a METIS header"),
        ("graph", "2 1 7\n2\n1\n", "line 1: the METIS format code"),
        ("graph", "2 1\n2\n3\n", "line 3: .*expected a vertex from 1 to 2"),
        ("graph", "2 1\n2\n0\n", "line 3: .*expected a vertex"),
        ("graph", "2 1\n% c\n2.0\n1\n", "line 3: .*expected a vertex"),
        ("graph", "3 2\n2\n1 3\n", "line 1: the header promises 4 neighbours"),
        ("graph", "3 1\n2\n3\n\n", "line 2: vertex 1 lists 2, but"),
        ("graph", "2 1\n2\n1\n1\n", "line 4: .* only 2 vertices"),
        ("graph", "2 1 1\n2 5\n1\n", "line 3: expected the fields of format 001"),
        ("graph", "1000000000000 1\n2\n1\n", "line 1: a graph of 1,000,000,000,000 vertices needs 100.0 TB"),
        ("mtx", "2 2 1\n1 2\n", "line 1: expected '%%MatrixMarket"),
        ("mtx", f"{BANNER} complex general\n2 2 1\n1 2 1 1\n", "line 1: expected"),
        ("mtx", f"{BANNER} pattern general\n2 3 1\n1 2\n", "the matrix must be square"),
        ("mtx", f"{BANNER} pattern general\n2 2 9000000000000\n1 2\n", "line 2: the header promises 9,000"),
        ("mtx", f"{BANNER} real general\n2 2 1\n1 2\n", "line 3: expected 3 fields"),
        ("mtx", f"{BANNER} real general\n2 2 1\n1 2 1e999\n", "line 3: .*expected a finite number"),
        ("mtx", f"{BANNER} pattern general\n{10**25} {10**25} 0\n", "line 2: a graph of .* needs"),
        ("gr", "1 2\n", "line 1: expected a DIMACS or PACE header"),
        ("gr", "p tw 2 2\n1 2\n", "line 1: the header promises 2 edges, but the file has 1"),
        ("gr", "p sp 2 2\na 1 2 1\nx 2 1 1\n", "line 3: .*expected 'a'"),
        ("gr", "p sp 2 2\na 1 2 1\na 2\n", "line 3: expected 4 fields"),
        ("gr", f"p tw 2 1\n1 {10**30}\n", "line 2: .*expected a vertex"),
        ("gr", "c x\np tw 99999999999 0\n", "line 2: a graph of .* needs"),
    ],
)
def test_a_bad_file_is_named_with_its_line(write, suffix, text, message):
    with pytest.raises(ValueError, match=rf"g\.{suffix}.*{message}"):
        cs.read_graph(write(text, f"g.{suffix}"))


@pytest.mark.parametrize("name", ["plain.graph", "pattern.mtx", "pace.gr"])
@pytest.mark.parametrize(("option", "message"), [({"weight": True}, "no edge weights"), ({"source": 0}, "no columns")])
def test_options_that_cannot_apply_are_refused(write, name, option, message):
    with pytest.raises(ValueError, match=message):
        cs.read_graph(write(SAME[name], name), **option)


def test_format_overrules_the_suffix(write):
    assert cs.read_graph(write(SAME["plain.graph"]), format="metis").n_vertices == 5
    assert edge_set(cs.read_graph(write("5 2\n", "g.graph"), format="edges")) == [(5, 2)]


def test_a_zip_is_read_by_the_suffix_of_its_member(tmp_path):
    with zipfile.ZipFile(tmp_path / "g.zip", "w") as archive:
        archive.writestr("data/g.graph", SAME["plain.graph"])
    assert cs.read_graph(tmp_path / "g.zip").n_vertices == 5


@pytest.mark.parametrize("neighbours", ["1 2", "1 1 2"])
def test_a_loop_of_metis_is_one_edge_whether_listed_once_or_twice(write, neighbours):
    assert cs.read_graph(write(f"2 2\n{neighbours}\n1\n", "loop.graph")).n_edges == 2
