import numpy as np

import coresift as cs


def test_workers_read_a_snapshot_whose_runs_have_been_merged_away(tmp_path, client):
    source, target = np.random.default_rng(0).integers(0, 200, (2, 2000))
    with cs.GraphStore(tmp_path, buffer_size=900) as store:
        store.insert(source, target, weight=1 + source % 3)
        store.delete(source[:20], target[:20])
        snapshot = store.snapshot()
        expected = cs.pagerank(snapshot.load())
        store.insert(0, 1000)
        store.compact()
        assert np.array_equal(cs.pagerank(snapshot, parts=2, client=client), expected)
