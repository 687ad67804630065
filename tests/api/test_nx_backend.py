import copy
import json
import math
import os
import pickle
import subprocess
import sys
from fractions import Fraction

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.nx_backend import get_info, interface
from tests.graphs import skewed_graph, to_networkx
from tests.test_package import loaded_after

pytestmark = pytest.mark.filterwarnings("ignore:Note. conversions to backend graphs")

FUNCTIONS = [nx.closeness_centrality, nx.harmonic_centrality]
NODES = [0, 1, 7, "1", "a", (0, 1), 2.5, frozenset({3}), 2**70]


def assert_same(function, graph, **arguments):
    ours, theirs = function(graph, **arguments, backend="coresift"), function(graph, **arguments, backend="networkx")
    exact = function is nx.closeness_centrality and arguments.get("distance") is None
    assert ours == (theirs if exact else pytest.approx(theirs, rel=1e-12))
    assert {*map(type, ours.values() if isinstance(ours, dict) else [ours])} <= {float}


def lopsided(u, v, data):
    """Depends on the order of the ends, and hides some edges in one direction only."""
    return (3 * NODES.index(u) + NODES.index(v) + len(data)) % 5 or None


@st.composite
def graphs(draw):
    graph = draw(st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]))()
    graph.add_nodes_from(nodes := draw(st.lists(st.sampled_from(NODES), min_size=1)))
    lengths = [0, 1, 3, 0.1, 0.25, Fraction(1, 3), math.inf] + [None] * (not graph.is_multigraph())
    data = st.fixed_dictionaries({}, optional={"km": st.sampled_from(lengths)})
    graph.add_edges_from(draw(st.lists(st.tuples(st.sampled_from(nodes), st.sampled_from(nodes), data), max_size=20)))
    views = [graph, graph, graph.subgraph(nodes[:-1] or nodes), graph.to_directed(as_view=True)]
    if graph.is_directed():
        views += [graph.reverse(copy=False), graph.to_undirected(as_view=True)]
    return draw(st.sampled_from(views))


@pytest.mark.parametrize("distance", [None, "km", lopsided])
@given(graphs(), st.booleans(), st.data())
def test_closeness_is_networkx_s(distance, graph, wf_improved, data):
    for u in (None, data.draw(st.sampled_from(list(graph)))):
        assert_same(nx.closeness_centrality, graph, u=u, distance=distance, wf_improved=wf_improved)


@pytest.mark.parametrize("distance", [None, "km", lopsided])
@given(graphs(), st.data())
def test_harmonic_is_networkx_s(distance, graph, data):
    bunches = st.none() | st.sampled_from(list(graph)) | st.lists(st.sampled_from(NODES))
    assert_same(nx.harmonic_centrality, graph, nbunch=data.draw(bunches), distance=distance, sources=data.draw(bunches))


@given(graphs(), st.sampled_from([None, "km"]), st.sampled_from([0, 0.85, 1]), st.data())
def test_pagerank_is_networkx_s(graph, weight, alpha, data):
    shares = st.none() | st.dictionaries(st.sampled_from(list(graph)), st.sampled_from([0.5, 3]), min_size=1)
    options = {name: data.draw(shares) for name in ("personalization", "nstart", "dangling")}
    if weight and any(km in (None, math.inf) for *_, km in graph.edges(data="km", default=1)):
        with pytest.raises(NotImplementedError):
            nx.pagerank(graph, alpha, weight=weight, backend="coresift")
        return
    outcomes = []
    for backend in ("coresift", "networkx"):
        try:
            outcomes.append(nx.pagerank(graph, alpha, weight=weight, **options, backend=backend))
        except nx.PowerIterationFailedConvergence:
            outcomes.append({})
    assert outcomes[0] == pytest.approx(outcomes[1], abs=1e-13)


@given(graphs(), st.data())
def test_components_and_triangles_are_networkx_s(graph, data):
    kind = "weakly_connected" if graph.is_directed() else "connected"
    found = list(getattr(nx, f"{kind}_components")(graph, backend="coresift"))
    assert found == list(getattr(nx, f"{kind}_components")(graph, backend="networkx"))
    assert getattr(nx, f"number_{kind}_components")(graph, backend="coresift") == len(found)
    simple, nodes = (
        nx.Graph(graph),
        data.draw(st.none() | st.sampled_from(list(graph)) | st.lists(st.sampled_from(NODES))),
    )
    assert nx.triangles(simple, nodes, backend="coresift") == nx.triangles(simple, nodes, backend="networkx")


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("distance", [None, "km", lopsided])
def test_empty_graphs(function, distance):
    assert function(nx.MultiDiGraph(), distance=distance, backend="coresift") == {}
    assert function(nx.empty_graph(2), distance=distance, backend="coresift") == {0: 0, 1: 0}


def test_a_bunch_may_be_an_iterator():
    assert nx.harmonic_centrality(nx.path_graph(3), iter([0]), None, iter([1, 2]), backend="coresift") == {0: 1.5}


def test_none_hides_one_of_parallel_edges():
    graph = nx.MultiGraph([(0, 1, {"km": None}), (0, 1, {"km": 4}), (0, 1, {"km": 2})])
    assert nx.closeness_centrality(graph, 0, "km", backend="coresift") == 0.5


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (nx.closeness_centrality, {"u": 9}, nx.NodeNotFound, "9"),
        (nx.closeness_centrality, {"u": 9, "distance": "km"}, nx.NodeNotFound, "9"),
        (nx.harmonic_centrality, {"nbunch": 9}, nx.NetworkXError, "9|nbunch"),
        (nx.harmonic_centrality, {"sources": [[0]]}, nx.NetworkXError, "not a valid node"),
        (nx.closeness_centrality, {"distance": "debt"}, ValueError, r"-1.0 for the edge \('a', 'b'\)"),
        (nx.harmonic_centrality, {"distance": "unknown"}, ValueError, r"nan for the edge \('a', 'b'\)"),
        (nx.closeness_centrality, {"distance": "text"}, TypeError, "distance must give each edge a number"),
    ],
)
def test_errors(function, arguments, error, message):
    graph = nx.DiGraph([("a", "b", {"debt": -1, "unknown": math.nan, "text": "3"})])
    with pytest.raises(error, match=message):
        function(graph, **arguments, backend="coresift")


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("distance", [None, "km"])
def test_the_cache_is_never_stale(function, distance):
    graph = nx.path_graph(5)
    view = graph.subgraph(range(4))
    for change in (lambda: None, lambda: graph[0][1].update(km=9), lambda: graph.add_edge(0, 3)):
        change()
        assert_same(function, graph, distance=distance)
        assert_same(function, view, distance=distance)
    assert graph.__networkx_cache__["backends"]["coresift"]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_copy_takes_no_lengths_from_its_original(clone):
    graph = nx.path_graph(4)
    nx.closeness_centrality(graph, distance="km", backend="coresift")
    (other := clone(graph))[0][1]["km"] = 5
    assert_same(nx.closeness_centrality, other, distance="km")


def test_importing_networkx_stays_light():
    loaded = loaded_after("import networkx as nx; assert 'coresift' in nx.closeness_centrality.backends")
    assert {name for name in loaded if name.startswith(("coresift", "numpy", "numba"))} == {
        "coresift",
        "coresift.nx_backend",
    }


def test_the_functions_offered_are_those_declared():
    offered = {name for name in nx.utils.backends._registered_algorithms if hasattr(interface, name)}
    assert offered == set(get_info()["functions"])


COUNTING_RUN = """
import collections, json, sys
import networkx as nx, pytest
from coresift.nx_backend import get_info, interface

counts = collections.defaultdict(collections.Counter)

def counted(kind, name, function):
    def call(*args, **kwargs):
        counts[kind][name] += 1
        return function(*args, **kwargs)
    return call

for name in get_info()["functions"]:
    setattr(interface, name, counted("ours", name, getattr(interface, name)))
    function = nx.utils.backends._registered_algorithms[name]
    function.orig_func = counted("fallen back", name, function.orig_func)

dispatchable = nx.utils.backends._dispatchable
dispatch = dispatchable._convert_and_call_for_tests

def dispatched(self, *args, **kwargs):
    counts["dispatched"][self.name] += 1
    return dispatch(self, *args, **kwargs)

dispatchable._convert_and_call_for_tests = dispatched
measures = "closeness", "harmonic", "betweenness"
suites = [f"networkx.algorithms.centrality.tests.test_{name}_centrality" for name in measures]
others = ["tests.test_distance_measures::TestWeightedDistance::test_eccentricity_weight_None"]
others += ["link_analysis.tests.test_pagerank", "tests.test_cluster"]
others += ["components.tests.test_connected", "components.tests.test_weakly_connected"]
others += ["components.tests.test_strongly_connected", "tests.test_core", "tree.tests.test_mst::TestKruskal"]
others += ["community.tests.test_label_propagation::TestAsynLpaCommunities"]
suites += [f"networkx.algorithms.{name}" for name in others]
status = pytest.main(["-q", "-p", "no:cacheprovider", "--pyargs", *suites])
print(json.dumps(counts))
sys.exit(status)
"""


def test_networkx_s_own_tests_pass_and_none_falls_back(tmp_path):
    # Fallback is for what the suite builds its graphs with.
    environment = os.environ | {"NETWORKX_TEST_BACKEND": "coresift", "NETWORKX_FALLBACK_TO_NX": "True"}
    done = subprocess.run(
        [sys.executable, "-c", COUNTING_RUN], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    *_, summary, last = done.stdout.splitlines()
    assert "xfailed" not in summary
    assert "skipped" not in summary
    counts = json.loads(last)
    assert "fallen back" not in counts
    for name in get_info()["functions"]:
        assert counts["ours"][name] == counts["dispatched"][name] >= 1


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("backend", [None, "coresift"])
def test_every_function_takes_a_coresift_graph(directed, backend):
    g = skewed_graph(40, 90, directed, weighted=True)
    graph, some, kind = to_networkx(g), g.labels[[3, 1]].tolist(), "weakly_connected" if directed else "connected"
    calls = [(function, {"distance": way}) for function in FUNCTIONS for way in (None, "weight", lambda u, *_: u % 3)]
    calls += [
        (nx.closeness_centrality, {"u": some[0], "distance": "weight"}),
        (nx.harmonic_centrality, {"nbunch": [*some, "nobody"], "distance": "weight"}),
        (nx.pagerank, {}),
        (nx.pagerank, {"weight": None, "personalization": {some[0]: 1}}),
        (getattr(nx, f"number_{kind}_components"), {}),
    ]
    for function, options in calls:
        assert function(g, **options, backend=backend) == pytest.approx(function(graph, **options), rel=1e-9)
    components = getattr(nx, f"{kind}_components")
    assert list(components(g, backend=backend)) == list(components(graph))
    if not directed:
        assert nx.triangles(g, some, backend=backend) == nx.triangles(nx.Graph(graph), some)


def test_a_coresift_graph_has_text_labels_shards_and_errors(tmp_path):
    g = cs.Graph.from_edges(["a", "b"], ["b", "c"])
    for given_as in (g, cs.shard(g, tmp_path / "g")):
        assert nx.closeness_centrality(given_as, backend="coresift") == {"a": 2 / 3, "b": 1, "c": 2 / 3}
    with pytest.raises(nx.NodeNotFound):
        nx.closeness_centrality(g, "z")
    with pytest.raises(ValueError, match="no edge attribute 'km'"):
        nx.closeness_centrality(g, distance="km")
