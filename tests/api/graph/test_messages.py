import functools
import math
import statistics

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.graph import batches, messages
from coresift.kernels.edges import cpu
from tests.graphs import any_graphs, skewed_graph, to_networkx, with_lengths

pytestmark = pytest.mark.filterwarnings("ignore:max_rounds=")


def arcs_of(g, direction="in"):
    source, target, weights = g.edges()
    stored = list(
        zip(
            *np.searchsorted(g.labels, [source, target]),
            np.ones(g.n_edges) if weights is None else weights,
            strict=True,
        )
    )
    if g.directed and direction != "both":
        return stored if direction == "in" else [(v, u, w) for u, v, w in stored]
    return stored + [(v, u, w) for u, v, w in stored if u != v]


def one_by_one(g, values, send, reduce, direction="in"):
    inbox = [[] for _ in values]
    for u, v, w in arcs_of(g, direction):
        inbox[v].append(send(values[u], values[v], w))
    fold = {"sum": sum, "min": lambda own: min(own, default=math.inf), "max": lambda own: max(own, default=-math.inf)}
    return [fold[reduce](own) for own in inbox]


def tension(source, target, weights):
    return np.abs(source - 2 * target) * weights


@given(
    with_lengths(any_graphs()),
    st.sampled_from(["sum", "min", "max"]),
    st.sampled_from(["in", "out", "both"]),
    st.integers(1, 4),
)
def test_messages_combine_as_one_by_one(graph, reduce, direction, parts):
    g, values = cs.Graph.from_networkx(graph, weight="length"), np.arange(len(graph)) ** 2
    found = cs.aggregate_messages(g, values, tension, reduce, direction=direction, parts=parts)
    np.testing.assert_allclose(found, one_by_one(g, values, tension, reduce, direction), 1e-12, equal_nan=False)


def test_one_function_serves_every_device(device):
    g = skewed_graph(100, 600, weighted=True)
    values = np.random.default_rng(0).random((g.n_vertices, 2), np.float32)
    found = cs.aggregate_messages(
        g, values, lambda s, t, w: np.where(s > t, s, 0) * w[:, None], "sum", device=device, parts=2
    )
    for column in range(2):
        expected = one_by_one(g, values[:, column], lambda s, t, w: s * w * (s > t), "sum")
        np.testing.assert_allclose(found[:, column], expected, 1e-12, equal_nan=False)


def test_integers_stay_exact_and_a_constant_is_a_message(device):
    g, big = cs.Graph.from_edges([0, 1], [2, 2], directed=True), [2**60 + 1, 2, 0]
    with cs.config(device=device):
        assert cs.aggregate_messages(g, big, lambda s, t, w: s, "sum").tolist() == [0, 0, 2**60 + 3]
        assert cs.aggregate_messages(g, big, lambda s, t, w: s, "min").tolist() == [2**63 - 1, 2**63 - 1, 2]
        assert cs.aggregate_messages(g, None, lambda *_: 1, "sum", "none", direction="both").tolist() == [1, 1, 2]
        assert cs.aggregate_messages(nx.empty_graph(2), [1, 2], lambda s, t, w: s, "sum").tolist() == [0, 0]
        assert cs.aggregate_messages(nx.Graph(), [], lambda s, t, w: s, "sum").shape == (0,)


def test_send_cannot_change_the_graph_or_the_values():
    def spoil(source, target, weights):
        weights *= 2
        source += weights
        return source

    g, values = cs.Graph.from_edges([0, 1], [1, 2], [1.0, 2.0]), np.zeros(3)
    assert [cs.aggregate_messages(g, values, spoil, "sum").tolist() for _ in range(2)] == [[2, 6, 4]] * 2
    cs.pregel(g, values, spoil, "max", max_rounds=2)
    assert not values.any()


def distances(g, **options):
    start = np.where(np.arange(g.n_vertices) == 0, 0, np.inf)
    return cs.pregel(g, start, lambda s, t, w: s + w, "min", active=g.labels[0], **options)


@pytest.mark.parametrize("parts", [1, 3])
def test_pregel_finds_shortest_paths(device, parts):
    g = skewed_graph(100, 300, directed=True, weighted=True)
    expected = nx.single_source_dijkstra_path_length(to_networkx(g), g.labels[0])
    assert distances(g, device=device, parts=parts).tolist() == [expected.get(v, math.inf) for v in g.labels]


@given(any_graphs(), st.sampled_from(["source", "either", "always"]), st.integers(1, 3), st.data())
def test_pregel_s_rounds_are_those_of_a_plain_loop(graph, when, parts, data):
    g, first = cs.Graph.from_networkx(graph), data.draw(st.none() | st.lists(st.sampled_from(list(graph))))
    values, active = np.arange(len(graph)), set(graph if first is None else first)
    found = cs.pregel(
        g,
        values,
        lambda s, t, w: s * t + 1,
        "sum",
        lambda v, m: (v + m) % 5,
        active=first,
        when=when,
        max_rounds=4,
        parts=parts,
    )
    for _ in range(4):
        inbox = {}
        for u, v, _ in arcs_of(g):
            if when == "always" or u in active or (when == "either" and v in active):
                inbox[v] = inbox.get(v, 0) + values[u] * values[v] + 1
        new = np.array([(value + inbox[v]) % 5 if v in inbox else value for v, value in enumerate(values)])
        active, values = set(np.flatnonzero(new != values)), new
    np.testing.assert_array_equal(found, values)


@pytest.mark.parametrize("when", ["source", "either"])
@pytest.mark.parametrize("parts", [1, 3])
def test_a_scan_chooses_the_arcs_that_the_indices_do(when, parts, monkeypatch):
    g = cs.Graph.from_edges(*np.random.default_rng(0).integers(200, size=(2, 500)), directed=True)
    program = g, np.arange(g.n_vertices), lambda u, v, _: u * v + 1, "sum", lambda v, m: (v + m) % 3
    looked_up = cs.pregel(*program, when=when, max_rounds=4, parts=parts)
    monkeypatch.setattr(batches, "MIN_SCAN_SENDERS", 0)
    np.testing.assert_array_equal(cs.pregel(*program, when=when, max_rounds=4, parts=parts), looked_up)


def test_a_value_that_stays_nan_has_not_changed():
    assert np.isnan(cs.pregel(nx.path_graph(3), [np.nan, 1, 2], lambda s, t, w: s, "min")).all()


def counted(call, *arguments, **options):
    call(*arguments, counters=(counters := cs.Counters()), **options)
    return counters


PATH = cs.Graph.from_edges(np.arange(99), np.arange(1, 100))


def test_values_go_only_to_the_parts_that_use_them():
    assert counted(cs.aggregate_messages, PATH, np.ones(100), tension, "sum", parts=4).mirrored == 2 * 3


def test_only_changed_values_are_sent_again():
    counters = counted(distances, PATH, parts=4)
    assert (counters.rounds, counters.mirrored) == (100, 2 * (2 * 3))


def test_only_the_edges_of_active_vertices_are_scanned():
    assert counted(distances, PATH).scanned == 2 * 99
    assert counted(distances, PATH, when="always").scanned == 100 * 2 * 99


@pytest.mark.parametrize(
    ("uses", "sides"), [("both", (1, 1)), ("source", (1, 0)), ("target", (0, 1)), ("none", (0, 0))]
)
def test_a_side_that_is_not_used_is_not_joined(uses, sides):
    def send(source, target, weights):
        assert (source is not None, target is not None) == sides
        return weights

    counters = counted(cs.aggregate_messages, PATH, np.ones(100), send, "sum", uses, parts=4)
    assert (counters.joined, counters.mirrored) == (2 * 99 * sum(sides), 6 * sides[0])


def test_indices_are_shared_between_rounds():
    assert counted(distances, PATH).indexed == 2  # by target, and by source


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"values": [1, 2]}, ValueError, "each of the 100 vertices"),
        ({"values": 1}, ValueError, "each of the 100 vertices"),
        ({"values": ["a"] * 100}, TypeError, "values must be numbers"),
        ({"values": None}, TypeError, "values must be numbers"),
        ({"send": 1}, TypeError, "send must be a function"),
        ({"send": lambda s, t, w: None}, TypeError, "send must return an array"),
        ({"send": lambda s, t, w: s[1:]}, ValueError, "for each of 198 arcs"),
        ({"reduce": "mean"}, ValueError, "reduce must be one of"),
        ({"uses": "src"}, ValueError, "uses must be one of"),
        ({"when": "never"}, ValueError, "when must be one of"),
        ({"active": 100}, ValueError, "active holds 100"),
        ({"counters": {}}, TypeError, "counters"),
        ({"update": lambda v, m: v[1:]}, ValueError, "update must return the shape"),
        ({"update": lambda v, m: v / 2}, TypeError, "give values as float64"),
        ({"values": np.full(100, 100, np.int8), "reduce": "sum"}, ValueError, "does not fit int8"),
    ],
)
def test_bad_input(options, error, message):
    with pytest.raises(error, match=message):
        cs.pregel(PATH, **{"values": np.arange(100), "send": lambda s, t, w: s, "reduce": "min"} | options)


@pytest.mark.parametrize("kind", [np.bool_, np.uint8, np.uint32])
def test_flags_and_unsigned_values_keep_their_type(kind):
    g = cs.Graph.from_edges([0, 1, 3], [1, 2, 4])
    reached = cs.pregel(g, np.array([1, 0, 0, 0, 0], kind), lambda source, *_: source, "max")
    assert (reached.dtype, reached.tolist()) == (kind, [1, 1, 1, 0, 0])
    with pytest.raises(ValueError, match="does not fit"):
        cs.pregel(g, np.zeros(5, kind), lambda *_: -1, "min")


@pytest.mark.parametrize(
    ("send", "message"),
    [
        (lambda source, *_: source[:, 0], r"shape \(\) for an edge, but a vertex has \(2,\)"),
        (lambda source, *_: source[:, :0], "a number or a row"),
        (lambda source, *_: np.ma.masked_less(source, 2), "masked"),
    ],
)
def test_messages_that_would_be_misread_are_refused(send, message):
    with pytest.raises(ValueError, match=message):
        cs.pregel(cs.Graph.from_edges([0], [1]), [[1, 2], [3, 4]], send, "sum", max_rounds=1)


def test_send_may_look_values_up_in_pandas():
    prices = pd.Series([2.5, 4.0])
    found = cs.aggregate_messages(cs.Graph.from_edges([0], [1]), [0, 1], lambda source, *_: prices[source], "sum")
    assert found.tolist() == [4.0, 2.5]


def test_wide_values_come_in_short_columns(monkeypatch):
    monkeypatch.setattr(cpu, "COLUMN_BYTES", 2**16)
    g, sizes = cs.Graph.from_edges(range(999), range(1, 1000)), []
    cs.aggregate_messages(g, np.ones((1000, 16)), lambda source, *_: sizes.append(source.nbytes) or source, "sum")
    assert max(sizes) <= 2**16


FOLLOWS = cs.Graph.from_edges(["ana", "bo"], ["cy", "cy"], directed=True)
AGES = {"cy": 40, "bo": 50, "ana": 30}


def source_s(source, target, weights):
    return source


@pytest.mark.parametrize("ages", [AGES, pd.Series(AGES), pd.Series(AGES | {"di": 1}), pd.Series(AGES).to_frame()])
def test_values_align_by_label(ages):
    assert cs.aggregate_messages(FOLLOWS, ages, source_s, "sum").ravel().tolist() == [0, 0, 80]
    assert cs.pregel(FOLLOWS, ages, source_s, "max").ravel().tolist() == [30, 50, 50]


def test_values_with_other_labels_are_refused():
    with pytest.raises(ValueError, match="has none for the label 'ana'"):
        cs.aggregate_messages(FOLLOWS, pd.Series([30, 50, 40]), source_s, "sum")


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_flags_by_label_say_who_is_active(kind):
    active = kind({"bo": False, "ana": True})
    assert cs.pregel(FOLLOWS, AGES, source_s, "sum", active=active).tolist() == [30, 50, 70]


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_an_update_s_labels_count(kind, parts):
    g = cs.Graph.from_edges(["ana", "bo"], ["cy", "cy"])
    assert cs.pregel(g, [0, 0, 0], source_s, "max", lambda *_: kind(AGES), parts=parts).tolist() == [30, 50, 40]


def test_an_update_may_look_values_up_in_pandas():
    g, parents = nx.cycle_graph(3), pd.Series([0, 0, 2])
    assert cs.pregel(g, [2, 0, 1], source_s, "max", lambda values, _: parents[values]).tolist() == [2, 0, 0]


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int32, np.int64])
@pytest.mark.parametrize("active", [None, 0])
def test_the_largest_integer_serves_as_infinity(device, kind, active):
    g, far = cs.Graph.from_edges([0, 1, 3], [1, 2, 4]), np.iinfo(kind).max
    start = np.array([0, far, far, far, far], kind)
    hops = cs.pregel(g, start, lambda s, t, w: s + 1, "min", active=active, device=device)
    assert (hops.dtype, hops.tolist()) == (kind, [0, 1, 2, far, far])


ARITHMETIC = [
    lambda s, t, w: s,
    lambda s, t, w: s - t,
    lambda s, t, w: s * t % 1009,
    lambda s, t, w: (s + t) // 2,
    lambda s, t, w: s * 10**10,
    lambda s, t, w: s + 1 > t,
    lambda s, t, w: np.where(s == 2**63 - 1, 0, s * s),
]


@given(
    any_graphs(),
    st.sampled_from(ARITHMETIC),
    st.sampled_from(["sum", "min", "max"]),
    st.sampled_from([np.int8, np.uint8, np.int32, np.int64]),
    st.integers(1, 3),
    st.data(),
)
def test_integer_messages_are_python_s_or_refused(graph, send, reduce, kind, parts, data):
    g, limits = cs.Graph.from_networkx(graph), np.iinfo(kind)
    numbers = st.sampled_from([limits.min, 0, 3, limits.max >> limits.bits // 3, limits.max // 2 + 1, limits.max])
    values = data.draw(st.lists(numbers, min_size=len(graph), max_size=len(graph)))

    def exactly(s, t, w):
        return int(send(np.array([s], object), np.array([t], object), w)[0])

    expected = one_by_one(g, values, exactly, reduce)
    on_the_way = [exactly(values[u], values[v], w) for u, v, w in arcs_of(g)] + expected
    if all(-(2**63) <= number < 2**63 or math.isinf(number) for number in on_the_way):
        found = cs.aggregate_messages(g, np.array(values, kind), send, reduce, parts=parts)
        assert found.tolist() == [min(max(number, -(2**63)), 2**63 - 1) for number in expected]
    else:
        with pytest.raises(ValueError, match="does not fit int64"):
            cs.aggregate_messages(g, np.array(values, kind), send, reduce, parts=parts)


def test_a_float_message_has_not_wrapped_on_the_way(device):
    for send, expected in [(lambda s, t, w: s * t * w, 2.0**80), (lambda s, t, w: np.sqrt(s * t), 2.0**40)]:
        assert (
            cs.aggregate_messages(nx.path_graph(2), [2**40] * 2, send, "max", device=device).tolist() == [expected] * 2
        )


@pytest.mark.parametrize(
    ("values", "update"), [([2**62] * 3, None), ([2**62, 1, 2**62], None), ([9, 9, 9], lambda v, m: v * 1000 + 1)]
)
def test_values_that_outgrow_int64_are_refused(device, values, update):
    with pytest.raises(ValueError, match="does not fit int64"):
        cs.pregel(nx.path_graph(3), values, source_s, "sum", update, max_rounds=50, device=device)


def test_max_rounds_says_when_it_ended_a_run(recwarn):
    assert distances(PATH, max_rounds=100)[-1] == 99
    assert not recwarn
    with pytest.warns(RuntimeWarning, match="max_rounds=5 ended pregel"):
        assert distances(PATH, max_rounds=5)[5:7].tolist() == [5, np.inf]


@pytest.mark.parametrize("parts", [1, 2])
def test_a_run_that_cannot_end_is_refused(monkeypatch, parts):
    monkeypatch.setattr(messages, "SPARE_ROUNDS", 200)
    with pytest.raises(ValueError, match="go round in a cycle after 66 rounds"):
        cs.pregel(nx.path_graph(2), [0, 1], source_s, "max", lambda _, theirs: theirs, parts=parts)
    with pytest.raises(ValueError, match="still change after 204 rounds"):
        cs.pregel(nx.path_graph(2), [0, 1], lambda s, t, w: s - 1, "min", parts=parts)


def test_a_huge_number_of_parts_is_cut_down():
    g = cs.Graph.from_edges(np.arange(50_000), np.arange(1, 50_001))
    assert counted(cs.aggregate_messages, g, g.labels, source_s, "max", parts=10**9).indexed <= 1024


class Sender:
    def send(self, source, target, weight):
        """It does not read the target."""
        return source


@pytest.mark.parametrize(
    ("send", "n_sides"),
    [
        (lambda s, t, w: w, 0),
        (lambda s, t, w: s + w, 1),
        (lambda _, t, w: t, 1),
        (lambda s, t, w: s - t, 2),
        (lambda s, t, w: (lambda: t)(), 1),
        (lambda *sides: sides[0], 2),
        (lambda s, t, w: next(iter(locals().values())), 2),
        (lambda s, t, w: pd.eval("t + 1", engine="python"), 2),
        (functools.partial(lambda more, s, t, w: t + more, 1), 2),
        (Sender().send, 1),
    ],
)
def test_the_sides_that_send_reads_are_found(send, n_sides):
    counters, values = cs.Counters(), np.arange(100.0)
    found = cs.aggregate_messages(PATH, values, send, "sum", counters=counters, parts=3)
    np.testing.assert_array_equal(found, cs.aggregate_messages(PATH, values, send, "sum", "both"))
    assert counters.joined == 2 * 99 * n_sides


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_the_mode_is_the_least_of_the_most_frequent(device, dtype):
    g = skewed_graph(60, 900, directed=True)
    values = np.random.default_rng(0).integers(-3, 9, (g.n_vertices, 2)).astype(dtype) * 2**40
    found = cs.aggregate_messages(g, values, lambda s, t, w: s, "mode", device=device, parts=2)
    tails, heads = (g.labels.searchsorted(ends) for ends in g.edges()[:2])
    for vertex, column in np.ndindex(found.shape):
        heard = values[tails[heads == vertex], column].tolist()
        nothing = np.nan if dtype is np.float64 else np.iinfo(dtype).min
        np.testing.assert_equal(found[vertex, column], min(statistics.multimode(heard), default=nothing))


def test_labels_spread_by_the_mode():
    cliques = nx.barbell_graph(5, 0)
    assert cs.pregel(cliques, np.arange(10), lambda s, t, w: s, "mode").tolist() == [0] * 5 + [5] * 5
    star = cs.Graph.from_edges([1, 2, 3, 4], [0] * 4, directed=True)
    assert cs.aggregate_messages(star, [9, 0.0, -0.0, -1, 5], lambda s, t, w: s, "mode")[0] == 0
    assert np.isnan(cs.aggregate_messages(star, [9, 1, 1, np.nan, 1], lambda s, t, w: s, "mode")[0])
