import io
import os
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.graph.dynamic import replay, window
from coresift.io import live as live_input


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows(out):
    return [line.split("\t") for line in out.splitlines()[1:]]


def scores(path):
    table = pd.read_csv(path)
    return dict(zip(table.vertex, table.iloc[:, 2], strict=True))


def edges(path):
    source, target, _ = cs.DynamicCloseness.load(path).graph.edges()
    return {tuple(sorted(edge)) for edge in zip(source.tolist(), target.tolist(), strict=True)}


def test_leaders_are_printed_when_they_change_and_at_the_end(run, write):
    events = write("c d 10\nc e 11\nc e 12\n- a b 13\n", "events.txt")
    status, out, err = run("stream", write("a b\nb c\n"), events, "--top", 1, "--measure", "farness")
    assert (status, out.splitlines()[0]) == (0, "event\ttime\tvertex_1\tfarness_1")
    assert rows(out) == [["0", "", "b", "2"], ["2", "11", "c", "5"], ["4", "13", "c", "3"]]
    assert "4 events, 3 changes" in err


def test_every_looks_only_after_so_many_events(run, write):
    path = write("".join(f"{v} {v + 1}\n" for v in range(10)))
    assert [row[0] for row in rows(run("stream", "none", path, "--every", 4)[1])] == ["4", "8", "10"]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("every", "measure"), [(1, "closeness"), (7, "harmonic"), (1000, "closeness")])
def test_a_window_leaves_the_edges_of_the_latest_events(run, monkeypatch, directed, every, measure):
    monkeypatch.setattr(replay, "MAX_BATCH", 50)
    rng = np.random.default_rng(every)
    events = np.c_[rng.integers(9, size=(120, 2)), np.sort(rng.integers(100, size=120))]
    np.savetxt("e.txt", events, fmt="%d")
    options = ["--window", 12, "--every", every, "--measure", measure, "--directed" if directed else "--undirected"]
    assert run("stream", "none", "e.txt", "-o", "o.csv", *options)[0] == 0
    graph = nx.DiGraph() if directed else nx.Graph()
    graph.add_edges_from(events[events[:, 2] > events[-1, 2] - 12, :2].tolist())
    assert scores("o.csv") == pytest.approx(getattr(nx, f"{measure}_centrality")(graph))


def test_starting_edges_stay_in_a_window_until_an_event_names_them(run, write):
    events = "2 1 2024-01-01\n5 6 2024-01-01\n7 8 2024-01-01\n- 8 7 2024-01-02\n6 5 2024-01-02\n8 9 2024-01-08\n"
    status, _, err = run("stream", write("1 2\n3 4\n"), write(events, "e.txt"), "--window", "7d", "--save", "s.npz")
    assert (status, edges("s.npz")) == (0, {(3, 4), (5, 6), (8, 9)})
    assert "2 starting edges had no times" in err


@pytest.mark.parametrize("again", [["--window", 15], []])
def test_a_saved_window_goes_on(run, write, again):
    run("stream", "none", write("1 2 0\n2 3 10\n"), "--window", 15, "--save", "s.npz")
    status, _, err = run("stream", "s.npz", write("3 4 100\n4 5 101\n"), *again, "--save", "s.npz")
    assert (status, edges("s.npz"), "no times" in err) == (0, {(3, 4), (4, 5)}, False)
    assert cs.DynamicCloseness.load("s.npz").closeness().tolist() == [2 / 3, 1, 2 / 3]
    assert "goes back from 101 to 50" in run("stream", "s.npz", write("1 2 50\n"))[2]
    assert "--window 15, and that cannot grow" in run("stream", "s.npz", write("1 2 200\n"), "--window", 16)[2]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from("++-"), st.integers(0, 5), st.integers(0, 5), st.integers(0, 3)), min_size=2),
    st.sampled_from(["--directed", "--undirected"]),
    st.sampled_from(["", "v"]),
    st.data(),
)
def test_a_resumed_window_is_one_run_s_and_has_its_own_graph_s_scores(run, monkeypatch, events, kind, prefix, data):
    monkeypatch.setattr(window, "MIN_TO_COMPACT", -99)
    graph, lines, now = nx.DiGraph() if kind == "--directed" else nx.Graph(), [], 0
    for op, u, v, pause in [("+", 0, 1, 0), *events]:
        now += pause
        lines.append(f"{op},{prefix}{u},{prefix}{v},{now}\n")
        graph.add_edge(f"{prefix}{u}", f"{prefix}{v}", time=now if op == "+" else -99)
    graph = graph.edge_subgraph((u, v) for u, v, time in graph.edges(data="time") if now - time < 6)
    cut = data.draw(st.integers(1, len(lines) - 1))
    for name, some in [("all.csv", lines), ("first.csv", lines[:cut]), ("rest.csv", lines[cut:])]:
        Path(name).write_text("op,source,target,time\n" + "".join(some))
    options = ["--window", 6, "--missing", "ignore", kind, "--every", data.draw(st.sampled_from([1, 4]))]
    assert run("stream", "none", "all.csv", *options, "-o", "one.csv")[0] == 0
    assert run("stream", "none", "first.csv", *options, "--save", "s.npz")[0] == 0
    assert run("stream", "s.npz", "rest.csv", *options, "-o", "two.csv")[0] == 0
    assert Path("one.csv").read_text() == Path("two.csv").read_text()
    assert {str(v): score for v, score in scores("one.csv").items()} == pytest.approx(nx.closeness_centrality(graph))


def test_a_long_stream_s_state_and_leaders_are_those_of_its_window(run, write, monkeypatch):
    sizes, apply = [], cs.DynamicCloseness.apply
    monkeypatch.setattr(window, "MIN_TO_COMPACT", 10)
    monkeypatch.setattr(
        cs.DynamicCloseness, "apply", lambda d, *a, **k: sizes.append(d._graph.state.n) or apply(d, *a, **k)
    )
    _, out, _ = run("stream", "none", write("".join(f"{v} {v + 1} {v}\n" for v in range(100))), "--window", 2)
    assert {row[3] for row in rows(out)} == {"1.000000"}
    assert max(sizes) < 20


def test_a_saved_window_holds_no_event_that_the_state_lacks(run, write, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"+ 1 2 0\n- 1 3 1\n+ 3 4 50\n")))
    assert run("stream", "none", "-", "--every", 10, "--window", 5, "--save", "s.npz")[0] == 1
    assert run("stream", "s.npz", write("5 6 7\n"), "--save", "s.npz")[0] == 0
    assert edges("s.npz") == {(5, 6)}


def test_a_saved_state_resumes_and_may_be_replaced(run, write):
    run("stream", write(""), write("0 1\n", "e.txt"), "--directed", "--direction", "out", "--save", "s.npz")
    assert run("stream", "s.npz", write("1 2\n", "e.txt"), "--save", "s.npz", "-o", "o.csv")[0] == 0
    assert scores("o.csv") == pytest.approx({0: 2 / 3, 1: 1 / 2, 2: 0})
    assert edges("s.npz") == {(0, 1), (1, 2)}
    for option in (["--undirected"], ["--direction", "in"]):
        assert "cannot change" in run("stream", "s.npz", "e.txt", *option)[2]
    assert "has integer ids" in run("stream", "s.npz", "e.txt", "--text-ids")[2]


def test_ids_match_the_graph_s_and_stay_text(run, write):
    status, out, _ = run("stream", write("007 \x1b[2J\n"), write("7 007\n7 8\n", "e.txt"), "-o", "o.json")
    assert (status, "\x1b" in out) == (0, False)
    assert set(pd.read_json("o.json", dtype=False).vertex) == {"007", "7", "8", "\x1b[2J"}


@pytest.mark.parametrize("every", [1, 100])
def test_a_missing_edge_names_its_line_unless_ignored(run, write, every):
    path = write("# log\n1 2 0\n2 3 5\n- 1 2 6\nbroken\n")
    status, _, err = run("stream", "none", path, "--window", 2, "--every", every, "--save", "s.npz")
    assert (status, err.count("\n"), Path("s.npz").exists()) == (1, 1, False)
    assert "line 4" in err
    assert "--missing ignore" in err
    assert "line 5" in run("stream", "none", path, "--window", 2, "--every", every, "--missing", "ignore")[2]


def test_what_came_through_a_pipe_is_saved_up_to_a_bad_event(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1 2\n2 3\n- 1 3\n3 4\n")))
    status, _, err = run("stream", "none", "-", "--every", 10, "--save", "s.npz")
    assert (status, edges("s.npz")) == (1, {(1, 2), (2, 3)})
    assert "standard input, line 3" in err
    assert "holds the 2 events" in err


@pytest.mark.parametrize(
    ("events", "arguments", "message"),
    [
        ("", ["g.csv", "nothing.txt"], "nothing.txt: No such file"),
        ("", ["nothing.txt", "e.csv"], "nothing.txt: No such file"),
        ("", ["g.csv", "e.csv", "-o", "e.csv"], "is the input"),
        ("", ["g.csv", "e.csv", "-o", "g.csv"], "is the input"),
        ("", ["g.csv", "e.csv", "--save", "g.csv"], "must end in"),
        ("", ["g.csv", "bad.npz", "--save", "bad.npz"], "is the input"),
        ("", ["bad.npz", "e.csv"], "damaged"),
        ("", ["g.csv", "e.gz", "--follow"], "cannot be followed"),
        ("", ["g.csv", "e.csv", "--window", "soon"], "--window must be"),
        ("", ["none", "e.csv", "--encoding", "rot13"], "encoding 'rot13'"),
        ("1,007\n", ["g.csv", "e.csv"], "line 1: the ids so far are integers"),
        ("1,2\n", ["g.csv", "e.csv", "--window", "5"], "line 1: --window needs a time"),
        ("1,2,5\n2,3,4\n", ["g.csv", "e.csv", "--window", "5"], "line 2: the time goes back from 5 to 4"),
        ("1,2,2024-01-01\n", ["g.csv", "e.csv", "--window", "5"], "needs a unit"),
        ("1,2,1700000000000\n", ["g.csv", "e.csv", "--window", "5d"], "not to be in seconds"),
        ("1,2,20240101\n", ["g.csv", "e.csv", "--window", "5d"], "not to be in seconds"),
        ("1,2,45306.5\n", ["g.csv", "e.csv", "--window", "5d"], "not to be in seconds"),
    ],
)
def test_an_error_is_one_line(run, write, events, arguments, message):
    write("1,2\n", "g.csv"), write(events, "e.csv"), write("x", "bad.npz"), write("x", "e.gz")
    status, _, err = run("stream", *arguments)
    assert (status, err.count("\n")) == (1, 1)
    assert message in err


def test_skipped_lines_and_the_columns_used_are_named(run, write):
    status, _, err = run("stream", "none", write("Our log\n\nto,from,op\n1,2,+\n"))
    assert (status, "skipped line 1 as" in err) == (0, True)
    assert "columns: source 'from', target 'to', op 'op'" in err
    assert "columns: source 0, target 1, time 2" in run("stream", "none", write("5 6 7\n"))[2]


@pytest.mark.parametrize(("graph", "event"), [("a,1.0\n1.0,b\n", "1 b\n"), ("a,1\n1,b\nb,c\n", "1.0 c\n")])
def test_an_event_may_not_respell_a_vertex_of_the_graph(run, write, graph, event):
    files = write(f"source,target\n{graph}", "g.csv"), write(event, "e.txt")
    status, _, err = run("stream", *files)
    assert (status, "line 1: the id" in err) == (1, True)
    assert run("stream", *files, "--text-ids")[0] == 0


@pytest.mark.parametrize(("ending", "expected"), [("terminated", 130), ("cut short", 1)])
def test_a_followed_file_s_events_are_saved_however_it_ends(run, write, monkeypatch, ending, expected):
    path, wait = write("1 2\n2 3\n"), live_input._wait_for_growth

    def end(file):
        assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM) if ending == "terminated" else path.write_text("")
        wait(file)

    monkeypatch.setattr(live_input, "_wait_for_growth", end)
    status, _, _ = run("stream", "none", path, "--follow", "--save", "s.npz")
    assert (status, edges("s.npz"), signal.getsignal(signal.SIGTERM)) == (expected, {(1, 2), (2, 3)}, signal.SIG_DFL)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_lets_a_batch_finish_and_saves_it(run, write, monkeypatch, number):
    apply = cs.DynamicCloseness.apply

    def interrupted(*arguments, **options):
        signal.raise_signal(number)
        return apply(*arguments, **options)

    monkeypatch.setattr(cs.DynamicCloseness, "apply", interrupted)
    status, _, err = run("stream", "none", write("1 2\n2 3\n3 4\n"), "--every", 2, "--save", "s.npz", "-o", "o.csv")
    assert (status, edges("s.npz"), Path("o.csv").exists()) == (130, {(1, 2), (2, 3)}, False)
    assert "after 2 events" in err


@pytest.fixture
def live():
    """A command on a pipe. It is killed if it hangs, so that reading from it fails rather than waits."""
    command = [sys.executable, "-m", "coresift", "stream", "none", "-", "--top", "1", "--every", "1000"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*command, "-o", "o.csv"], text=True, bufsize=1, env=environment, **pipes) as process:
        (watchdog := threading.Timer(300, process.kill)).start()
        try:
            process.stdin.write("a b\n")
            assert process.stdout.readline().startswith("event")
            assert process.stdout.readline() == "1\t\ta\t1.000000\n"
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def test_a_pipe_is_handled_as_it_arrives_until_ctrl_c(live):
    live.stdin.write("b c\n")
    assert live.stdout.readline() == "2\t\tb\t1.000000\n"
    live.send_signal(signal.SIGINT)
    assert (live.wait(), live.stderr.read()) == (130, "")
    assert scores("o.csv") == pytest.approx({"a": 2 / 3, "b": 1, "c": 2 / 3})


def test_a_closed_pipe_ends_quietly(live):
    live.stdout.close()
    live.stdin.write("b c\n")
    assert (live.wait(), live.stderr.read()) == (1, "")


def test_the_example(write, monkeypatch, capsys):
    example = str(Path(__file__).parents[3] / "examples" / "messages.py")
    monkeypatch.setattr(sys, "argv", [example, str(write(f"1 2 0\n3 2 9\n3 4 {7 * 86400}\n"))])
    runpy.run_path(example, run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1] == "day 8: 1 pairs in touch, led by 3, 4"
    monkeypatch.setattr(sys, "argv", [example])
    runpy.run_path(example, run_name="__main__")
    assert capsys.readouterr().out.count("led by") > 3


@pytest.mark.parametrize("header", ["", "when,to,from\n"])
@pytest.mark.parametrize("fault", [None, "time goes back", "not"])
def test_plain_blocks_read_as_columns_give_the_same(run, write, monkeypatch, header, fault):
    monkeypatch.setattr("coresift.io.events.CHUNK_BYTES", 3000)
    rows = np.c_[np.random.default_rng(0).integers(60, size=(3000, 2)), 1000 + np.arange(3000) // 2].astype(str)
    if fault:
        rows[2500, 2 if fault == "time goes back" else 0] = "7" if fault == "time goes back" else "x"
    events = write(header + "".join(",".join(row[::-1] if header else row) + "\n" for row in rows), "events.csv")
    arguments = "stream", "none", events, "--window", 70, "--every", 400
    status, printed, notes = run(*arguments)
    monkeypatch.setattr("coresift.io.events.MIN_RUN", 10**6)
    expected = run(*arguments)
    assert (status, printed, notes.split(" changes in")[0]) == (*expected[:2], expected[2].split(" changes in")[0])
    assert not fault or (fault in notes and f"line {2501 + bool(header)}" in notes)
