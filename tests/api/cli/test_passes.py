"""The commands on shards, and those that pass over edges."""

import json
import signal

import networkx as nx
import numpy as np
import pytest

import coresift as cs

LINKS = "from,to,w\nana,bo,1\nbo,cy,2\ncy,ana,3\ncy,=di,4\ned,fy,5\n"
PLAYS = "user,item,plays\n1,tea,3\n1,jam,1\n2,tea,1\n2,jam,2\n2,pie,1\n3,tea,5\n4,rum,1\n"


@pytest.fixture(params=["file", "shards"])
def given(request, run, write, tmp_path):
    """Returns a function that gives the arguments for some text: its file and options, or shards made with them."""

    def given(text, *options):
        if request.param == "file":
            return write(text, "in.csv"), *options
        kind = "ratings" if text == PLAYS else "graph"
        status, _, error = run(
            "shard", write(text, "in.csv"), tmp_path / "shards", "--kind", kind, "--shards", 2, *options
        )
        assert status == 0
        assert "2 shard(s)" in error
        return (tmp_path / "shards",)

    return given


def rows(run, tmp_path, *arguments):
    status, out, error = run(*arguments, "-o", tmp_path / "out.json")
    assert status == 0, error
    return [tuple(row.values()) for row in json.loads((tmp_path / "out.json").read_text())], out, error


def test_pagerank(run, given, tmp_path):
    options = "--restart", "ana", "--damping", 0.5, "--plot", tmp_path / "p.png"
    found, out, _ = rows(run, tmp_path, "pagerank", *given(LINKS, "--directed", "--weight", "w"), *options)
    graph = nx.DiGraph([(u, v, {"weight": int(w)}) for u, v, w in (line.split(",") for line in LINKS.split()[1:])])
    assert {v: rank for _, v, rank in found} == pytest.approx(nx.pagerank(graph, 0.5, {"ana": 1}, tol=1e-12), abs=1e-6)
    assert out.split()[:5] == ["rank", "vertex", "pagerank", "1", "ana"]
    assert (tmp_path / "p.png").stat().st_size


@pytest.mark.parametrize("method", [[], ["--method", "stars_table"]])
def test_components(run, given, tmp_path, method):
    found, out, error = rows(run, tmp_path, "components", *given(LINKS), *method)
    assert found[3:] == [("cy", 0, 4), ("ed", 1, 2), ("fy", 1, 2)]
    assert out.split()[4:] == ["0", "4", "=di", "1", "2", "ed"]
    assert "2 component(s)" in error


def test_triangles(run, given, tmp_path):
    found, _, error = rows(run, tmp_path, "triangles", *given(LINKS), "--top", 4)
    assert found == [(1, "ana", 1), (2, "bo", 1), (3, "cy", 1), (4, "=di", 0)]
    assert "1 triangle(s)" in error


def test_follow(run, given, tmp_path):
    users = "--user", "ana", "--user", "ed"
    found, _, error = rows(run, tmp_path, "follow", *given(LINKS, "--directed"), *users, "--method", "pagerank")
    assert [row[:3] for row in found] == [("ana", 1, "cy"), ("ana", 2, "=di")]
    assert "user 'ed': reaches no one new" in error
    assert len(rows(run, tmp_path, "follow", *given(LINKS), "--all", "-k", 1)[0]) == 3
    found, _, error = rows(run, tmp_path, "follow", *given(LINKS), "--user", "zed", "-k", 1)
    assert found == [("zed", 1, "cy", 0.5)]
    assert "user 'zed': not in the graph" in error


def test_similar(run, given, tmp_path):
    found, *_ = rows(run, tmp_path, "similar", *given(PLAYS), "--to", "tea", "--measure", "count")
    assert found == [("tea", 1, "jam", 2), ("tea", 2, "pie", 1)]
    assert rows(run, tmp_path, "similar", *given(PLAYS), "--for", 3, "-n", 1)[0] == [
        (3, 1, "jam", pytest.approx(10 / 3))
    ]
    found, _, error = rows(run, tmp_path, "similar", *given(PLAYS), "-k", 1)
    assert len(found) == 3
    assert "item 'rum': has no match" in error


def test_train_and_closeness_take_shards(run, given, tmp_path, write):
    status, _, error = run("train", *given(PLAYS), "-o", tmp_path / "m.npz", "--factors", 2)
    assert status == 0
    assert "kind: implicit, because the values are named 'plays'" in error
    expected = cs.ImplicitALS(2).fit(cs.read_ratings(write(PLAYS))).item_factors
    np.testing.assert_array_equal(cs.load_model(tmp_path / "m.npz").item_factors, expected)
    assert rows(run, tmp_path, "closeness", *given(LINKS))[0][0] == (1, "cy", 0.6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pagerank shards --directed", "give --directed to coresift shard"),
        ("pagerank shards --restart zed", "--restart 'zed' is not among the ids"),
        ("pagerank shards -o shards/shards.json", "would be overwritten"),
        ("pagerank .", "its folder 'shards'"),
        ("similar shards", "holds shards of the kind graph"),
        ("similar in.csv -o in.csv", "would be overwritten"),
        ("follow shards", "give one of --user and --all"),
        ("shard in.csv .", "shard did not write"),
        ("shard in.csv new --user from", "--user applies only to --kind ratings"),
    ],
)
def test_an_error_is_one_line(run, write, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    cs.shard(write(LINKS, "in.csv"), "shards")
    status, out, error = run(*arguments.split())
    assert (status, out, error.count("\n")) == (1, "", 1)
    assert message in error


def test_a_terminated_shard_leaves_no_draft(run, tmp_path, monkeypatch):
    (path := tmp_path / "edges.txt").write_text("1 2\n")
    usual = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr("coresift.data.shards.draft.Draft.seal", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert run("shard", path, tmp_path / "shards")[0] == 130
    assert (list(tmp_path.iterdir()), signal.getsignal(signal.SIGTERM)) == ([path], usual)


@pytest.mark.parametrize("command", ["pagerank", "closeness", "triangles"])
def test_the_largest_component_alone_is_ranked(run, write, tmp_path, command):
    links = write(LINKS, "in.csv")
    assert (
        run("shard", links, tmp_path / "all")[0]
        == run("shard", links, tmp_path / "part", "--largest-component")[0]
        == 0
    )
    expected = run(command, write(LINKS.removesuffix("ed,fy,5\n"), "part.csv"))[1]
    assert run(command, links, "--largest-component")[1] == expected
    assert run(command, tmp_path / "all", "--largest-component")[1] == expected
    assert run(command, tmp_path / "part")[1] == expected


def test_betweenness_and_eccentricity(run, given):
    source = given(LINKS)
    assert run("betweenness", *source, "--top", 1)[1].split()[-2:] == ["cy", "0.2"]
    assert run("betweenness", *source, "--edges", "--top", 1)[1].split()[-3:] == ["cy", "=di", "0.2"]
    assert "from 1 up to the diameter, 2" in run("eccentricity", *source)[2]


def test_the_commands_of_the_vertex_programs(run, given, tmp_path):
    arguments = given(LINKS, "--directed", "--weight", "w")
    found, out, error = rows(run, tmp_path, "forest", *arguments)
    assert found == [("=di", "cy", 4), ("ana", "bo", 1), ("bo", "cy", 2), ("ed", "fy", 5)]
    assert "2 tree(s) with 4 edge(s), of total weight 12" in error
    assert out.split()[:3] == ["source", "target", "weight"]
    assert "total weight 14" in run("forest", *arguments, "--maximum")[2]
    found, _, error = rows(run, tmp_path, "communities", *arguments)
    assert [size for *_, size in found] == [4, 4, 4, 4, 2, 2]
    assert "2 communities" in error

    found, _, error = rows(run, tmp_path, "strong-components", *arguments[:2])
    assert [vertex for vertex, _, size in found if size == 3] == ["ana", "bo", "cy"]
    assert "4 strong component(s)\n" in error
    found, _, error = rows(run, tmp_path, "cores", *arguments[:2], "--largest-component", "--memory-limit", "1MB")
    assert {vertex: core for _, vertex, core in found} == {"ana": 2, "bo": 2, "cy": 2, "=di": 1}
    assert "2-core, of 3 vertices" in error


def test_strong_components_say_when_edges_have_no_direction(run, write):
    assert "without --directed" in run("strong-components", write(LINKS, "in.csv"))[2]
