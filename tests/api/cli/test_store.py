import io
import os
import subprocess
import sys

import pytest

import coresift as cs


@pytest.fixture
def folder(tmp_path, run, write):
    edges = write("from,to,kind,since\nana,bo,knows,2019\nbo,cy,knows,2020\nbo,7,likes,\nana,cy,,2021\n", "edges.csv")
    assert run("store", "load", tmp_path / "s", edges, "--type-column", "kind", "--property", "since")[0] == 0
    return tmp_path / "s"


def words(result):
    status, out, error = result
    assert status == 0, error
    return out.split()


def test_queries(run, folder, tmp_path):
    assert words(run("store", "neighbors", folder, "bo", "--type", "likes")) == ["vertex", "7"]
    assert words(run("store", "neighbors", folder, "7", "--direction", "in")) == ["vertex", "bo"]
    assert words(run("store", "two-hop", folder, "ana")) == ["vertex", "count", "7", "1"]
    assert words(run("store", "path", folder, "ana", "7")) == ["ana", "bo", "7"]
    assert words(run("store", "edges", folder, "ana", "bo"))[4:] == ["ana", "bo", "knows", "2019"]
    assert "4 vertices, 4 edges" in run("store", "info", folder)[1]
    assert words(run("store", "edges", folder, "--sample", 3, "-o", tmp_path / "out.csv")) == []
    assert len(cs.read_table(tmp_path / "out.csv")) == 3
    assert run("store", "path", folder, "7", "ana")[::2] == (1, "coresift: there is no path from 7 to ana\n")
    assert "not a vertex" in run("store", "neighbors", folder, "zed")[2]


def test_later_files_take_the_stores_kind_of_id(run, folder, write):
    words(run("store", "load", folder, write("7 8 0.5\n", "more.txt"), "--weighted", "--undirected"))
    words(run("store", "load-vertices", folder, write("id,age\n7,30\n9,40\n", "people.csv")))
    words(run("store", "compact", folder))
    assert words(run("store", "vertices", folder, "7")) == ["vertex", "age", "7", "30"]
    with cs.GraphStore(folder) as store:
        assert store.edge("8", "7") == store.edge("7", "8") == {"weight": 0.5}


def test_an_undirected_repeat_replaces_both_directions(run, tmp_path, write):
    edges = write("from,to,weight,kind,n\na,b,1,x,5\nb,a,2,x,6\n", "twice.csv")
    options = "--weighted", "--undirected", "--type-column", "kind", "--property", "n"
    words(run("store", "load", tmp_path / "s", edges, *options))
    with cs.GraphStore(tmp_path / "s") as store:
        assert store.edge("a", "b", "x") == store.edge("b", "a", "x") == {"weight": 2, "n": 6}


@pytest.mark.parametrize(
    "piped", [False, pytest.param(True, marks=pytest.mark.skipif(os.name == "nt", reason="a pipe"))]
)
def test_properties_stay_with_their_rows_in_a_messy_file(run, tmp_path, write, piped):
    text = "Payments\n\nfrom;to;amount\n1;2;2,5\n;3;1,0\nNA;3;7,5\n2;3;4,5\n"
    reading, writing = os.pipe()
    os.write(writing, text.encode())
    os.close(writing)
    path = f"/dev/fd/{reading}" if piped else write(text, "pay.csv")
    words(run("store", "load", tmp_path / "s", path, "--property", "amount", "--skip-missing"))
    os.close(reading)
    assert words(run("store", "edges", tmp_path / "s"))[3:] == ["1", "2", "2.5", "2", "3", "4.5"]


def test_vertices_have_the_ids_of_edges_and_text_stays_text(run, tmp_path, write):
    load = "store", "load-vertices", tmp_path / "s"
    words(run(*load, write("id,zip\n1.10,01067\n1.1,\n", "first.csv")))
    later = write("id,zip\n2024-01-01,20095\n,3\n", "later.csv")
    assert "line 3" in run(*load, later)[2]
    words(run(*load, later, "--skip-missing"))
    with cs.GraphStore(tmp_path / "s") as store:
        assert store.vertices().to_pydict() == {
            "vertex": ["1.1", "1.10", "2024-01-01"],
            "zip": [None, "01067", "20095"],
        }


def test_a_store_of_integers_takes_no_file_of_text_ids(run, tmp_path, write):
    words(run("store", "load", tmp_path / "s", write("1 2\n", "first.txt")))
    assert "has the id 'ana', but" in run("store", "load", tmp_path / "s", write("ana bo\n", "later.txt"))[2]


def test_a_format_that_declares_no_direction_gives_both_and_its_lone_vertices(run, tmp_path, write):
    words(run("store", "load", tmp_path / "s", write("3 1\n2\n1\n\n", "tiny.graph")))
    assert words(run("store", "edges", tmp_path / "s")) == ["source", "target", "1", "2", "2", "1"]
    assert words(run("store", "neighbors", tmp_path / "s", 3)) == ["vertex"]


def test_mistakes_write_nothing(run, folder, tmp_path, write):
    assert "line 2" in run("store", "load", folder, write("x y 1\ny z much\nz x 2\n", "bad.txt"), "--weighted")[2]
    clashing = write("from,to,since,type\nx,y,long,a\n", "clashing.csv")
    assert "takes no 'text'" in run("store", "load", folder, clashing, "--property", "since")[2]
    assert "cannot have the name 'type'" in run("store", "load", folder, clashing, "--property", "type")[2]
    for command in (["compact"], ["info"], ["load", "absent.csv"]):
        assert run("store", command[0], tmp_path / "typo", *command[1:])[0] == 1
    assert not (tmp_path / "typo").exists()
    with cs.GraphStore(folder) as store:
        assert store.n_vertices == 4
        assert run("store", "compact", folder)[2].endswith("; pass --timeout to wait\n")


def test_other_commands_take_a_store(run, folder):
    assert words(run("pagerank", folder, "--weight", "since", "--undirected"))
    assert "does not apply" in run("pagerank", folder, "--source", "from")[2]
    assert words(run("similar", folder, "--no-value", "-k", 1))
    assert "4 vertices, 4 edges, directed" in run("shard", folder, folder.with_name("shards"))[2]


def test_events_before_a_bad_line_are_kept(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1 2 10\n2 3 11\n- 1 2 12\n4 x 13\n")))
    with cs.GraphStore(tmp_path / "s") as store:
        store.set_vertices(1)
    status, out, error = run("store", "follow", tmp_path / "s")
    assert (status, out.split()[-1]) == (1, "3")
    assert "line 4" in error
    assert words(run("store", "edges", tmp_path / "s"))[3:] == ["2", "3", "11"]


@pytest.mark.parametrize("last", ["", "- 1 0 2024\n"])
def test_a_long_log_is_followed_in_both_directions(run, tmp_path, write, last):
    log = write("".join(f"{i} {i + 1} {i % 7}\n" for i in range(15_000)) + last, "calls.log")
    assert words(run("store", "follow", tmp_path / "s", log, "--undirected"))[-1] == str(15_000 + bool(last))
    with cs.GraphStore(tmp_path / "s") as store:
        assert (store.n_edges, store.edge(11, 10)) == (30_000 - 2 * bool(last), {"time": 3})


def test_a_pipe_is_acknowledged_as_it_arrives_and_survives_a_kill(tmp_path):
    command = [sys.executable, "-m", "coresift", "store", "follow", tmp_path, "--type", "calls"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as follower:
        for count, line in enumerate([b"ana bo\n", b"bo cy\n", b"- ana bo\n"], 1):
            follower.stdin.write(line)
            assert int(follower.stdout.readline()) == count
        follower.kill()
    with cs.GraphStore(tmp_path) as store:
        assert store.edges().to_pylist() == [{"source": "bo", "target": "cy", "type": "calls"}]
