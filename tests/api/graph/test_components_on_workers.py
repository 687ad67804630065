"""The components of a Dask frame of raw ids, and the loss of a rank that resumes alone."""

import logging

import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import coresift as cs
from coresift.dispatch import executor, ranks
from coresift.dispatch.communicator import PeerLost
from coresift.dispatch.settings import Settings
from coresift.graph import barrier_free
from coresift.graph.components import buckets
from tests.api.graph.test_best_first import dijkstra_s, farther, from_first, lengths
from tests.dispatch.waiting import eventually, leftovers

SPELLINGS = {
    "close": lambda ids: ids,
    "scattered": lambda ids: (ids - 700) * 10**15,
    "text": lambda ids: [f"{'zé😀A'[i % 4]}{i}" for i in ids],
}


def edges(spelling="text", n=1500, m=1100):
    ends = np.random.default_rng(0).integers(n, size=(2, m))
    return pd.DataFrame(dict(zip(["source", "target"], map(SPELLINGS[spelling], ends), strict=True)))


def networkx_s(frame):
    components = sorted(map(sorted, nx.connected_components(nx.from_pandas_edgelist(frame))))
    return sorted([v, i] for i, component in enumerate(components) for v in component)


def rows(frame):
    assert list(frame.columns) == ["vertex", "component"]
    return frame.to_numpy(object).tolist()


@pytest.mark.parametrize(
    ("method", "spelling"),
    [("auto", "close"), ("union_find", "text"), ("stars", "scattered"), ("stars_table", "text"), ("async", "text")],
)
def test_a_frame_gives_a_frame(client, monkeypatch, tmp_path, method, spelling):
    frame = edges(spelling)
    lazy, expected = dd.from_pandas(frame, npartitions=5), networkx_s(frame)
    found = cs.connected_components(lazy, method, client=client)
    assert rows(client.compute(found).result()) == expected
    del found
    assert eventually(lambda: not any(client.run(leftovers).values()))

    monkeypatch.setattr(buckets, "MAX_BATCH", 200)
    monkeypatch.setattr(buckets, "PARKED_SHARE", 0)
    found = cs.connected_components(lazy, method, parts=3).compute(scheduler="synchronous")
    assert rows(found) == expected
    assert found.index.tolist() == list(range(len(found)))


def test_the_workers_write_what_they_cannot_hold(client, tmp_path):
    frame = edges("close", 60_000, 40_000)
    lazy, counters = dd.from_pandas(frame, npartitions=3), cs.Counters()
    with cs.config(client=client, memory_limit="500kB"):
        assert cs.connected_components(lazy, output=tmp_path / "out", counters=counters) is None
        with pytest.raises(cs.MemoryLimitError, match="unless output names a folder"):
            cs.connected_components(lazy)
    g = cs.Graph.from_frame(frame)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out"), g.to_frame(component=cs.connected_components(g)))
    assert counters.rounds


def test_a_frame_whose_tasks_dask_cannot_fuse(client):
    frame = edges("close")
    lazy = dd.concat([client.persist(dd.from_pandas(frame[:500], npartitions=2)), dd.from_pandas(frame[500:])])
    assert rows(client.compute(cs.connected_components(lazy, client=client)).result()) == networkx_s(frame)


def test_hashes_beyond_int64_are_taken_as_text():
    lazy = dd.from_pandas(pd.DataFrame({"source": [1, 2**63], "target": [2, 1]}, dtype=np.uint64))
    with pytest.raises(TypeError, match="fit int64; pass text_ids=True"):
        cs.connected_components(lazy)
    found = cs.connected_components(lazy, text_ids=True).compute(scheduler="synchronous")
    assert rows(found) == [["1", 0], ["2", 0], [str(2**63), 0]]


def test_columns_gaps_and_kinds_of_ids(tmp_path):
    frame = pd.DataFrame({"score": [1, 2, 3], "left": [7, 8, 9], "right": ["8", None, "x"]})
    lazy, columns = dd.from_pandas(frame, npartitions=2), {"source": "left", "target": "right"}
    with pytest.raises(ValueError, match=r"partition 0.*skip_missing"):
        cs.connected_components(lazy, text_ids=True, output=tmp_path / "out", **columns)
    with pytest.raises(TypeError, match="text_ids=True"):
        cs.connected_components(lazy, skip_missing=True, **columns)
    assert not list(tmp_path.iterdir())
    found = cs.connected_components(lazy, text_ids=True, skip_missing=True, **columns)
    assert rows(found.compute(scheduler="synchronous")) == [["7", 0], ["8", 0], ["9", 1], ["x", 1]]


@pytest.mark.parametrize("method", ["auto", "stars", "stars_table", "async"])
def test_a_frame_without_rows(tmp_path, method):
    lazy = dd.from_pandas(edges("close")[:0], npartitions=2)
    assert rows(cs.connected_components(lazy, method, parts=2).compute(scheduler="synchronous")) == []
    cs.connected_components(lazy, method, output=tmp_path / "out")
    assert rows(pd.read_parquet(tmp_path / "out")) == []


def _count_up(part, _, comm):
    """The second rank saves 1, gets to 2 and is lost. The first never saves, and gets to 5."""
    if comm.resumed is not None:
        return comm.resumed
    if comm.rank:
        comm._saved -= 2 * ranks.MIN_CHECKPOINT_SECONDS
        comm.checkpoint(lambda: 1)
        comm.checkpoint(lambda: 2)
        comm.all_gather(None)
        assert eventually(lambda: comm.poll(0.05) or not comm.own.report.checkpoints)
        comm.own.present = None
        raise PeerLost("as if its worker were gone")
    comm._saved += 60
    comm.checkpoint(lambda: 5)
    comm.all_gather(None)
    while True:
        comm.poll(0.05)


def test_only_the_lost_rank_goes_back(client):
    with executor(Settings(device="cpu", client=client), 0, 0) as chosen:
        assert chosen.group(_count_up, range(2), resumes_alone=True).collect() == [5, 1]


def _save_and_be_lost(part, _, comm):
    comm._saved -= 2 * ranks.MIN_CHECKPOINT_SECONDS
    comm.checkpoint(lambda: 1)
    assert eventually(lambda: comm.poll(0.02) or not comm.own.report.checkpoints)
    raise PeerLost("as if its worker were gone")


def test_checkpoints_do_not_keep_a_job_alive_that_always_fails(client):
    with executor(Settings(device="cpu", client=client), 0, 0) as chosen, pytest.raises(RuntimeError, match="4 times"):
        chosen.group(_save_and_be_lost, range(1), resumes_alone=True).collect()


def _lose_a_rank_once(at_step):
    """On a worker: the second rank loses all of its state in mid-run."""
    run = barrier_free.run

    def failing(program, executor, comm):
        barrier_free.run = run
        work, steps = program.work, iter(range(at_step))

        def work_a_little():
            if comm.rank and next(steps, None) is None:
                comm.own.present = None
                raise PeerLost("as if its worker were gone")
            return work()

        program.work = work_a_little
        run(program, executor, comm)

    barrier_free.run = failing


def test_the_neighbours_of_a_lost_rank_send_again(client, caplog):
    g, sparse = lengths(), cs.Graph.from_frame(edges())
    expected = dijkstra_s(g), cs.connected_components(sparse)
    with cs.config(client=client), caplog.at_level(logging.INFO, "coresift"):
        client.run(_lose_a_rank_once, 1)
        found = cs.pregel(g, from_first(g.n_vertices), farther, "min", active=g.labels[0], mode="async", parts=2)
        client.run(_lose_a_rank_once, 2)
        np.testing.assert_equal((found, cs.connected_components(sparse, "async", parts=2)), expected)
    assert caplog.text.count("rank 0 goes on from where it was") == 2
    assert "rank 1 goes on" not in caplog.text
    assert eventually(lambda: not any(client.run(leftovers).values()))
