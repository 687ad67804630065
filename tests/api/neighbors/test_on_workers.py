import dask.array as da
import numpy as np
import pytest

import coresift as cs
from coresift.dispatch.remote import DaskExecutor
from tests.api.neighbors.test_duplicates import with_copies
from tests.api.select.test_sparse_rows import documents, widened

ROWS = with_copies(500)[:, :2]
CALLS = {
    "exact": lambda x: tuple(cs.nearest_neighbors(x, 4)),
    "approximate": lambda x: tuple(cs.nearest_neighbors(x, 4, ROWS[:99], method="approximate")),
    "duplicates": lambda x: cs.deduplicate(x, 0.05).duplicate_of,
    "picks": lambda x: cs.maximize(cs.FacilityLocation(x), 0.1, method="neighbors").indices,
}


@pytest.mark.parametrize("name", CALLS)
def test_workers_change_no_result(name, client, small_cells, monkeypatch):
    expected = CALLS[name](ROWS)
    monkeypatch.setattr(DaskExecutor, "count_workers", lambda *_: 2)
    with cs.config(client=client):
        np.testing.assert_equal(CALLS[name](da.from_array(ROWS, (200, 2))), expected)


def test_sparse_rows_and_cosine_k_means(client, monkeypatch):
    sparse, dense = widened(documents(70), 4000), documents(70)

    def results(rows):
        labels = [cs.KMeans(3, metric="cosine", init="k-means++").fit(x).labels_ for x in (sparse, rows)]
        return *labels, cs.maximize(cs.FacilityLocation(sparse), 5).indices, cs.nearest_neighbors(sparse, 2).indices

    expected = results(dense)
    monkeypatch.setattr(DaskExecutor, "count_workers", lambda *_: 2)
    with cs.config(client=client):
        np.testing.assert_equal(results(da.from_array(dense, (30, 20))), expected)
