"""The accuracy of a logistic regression that is trained on a subset, for each way of choosing one."""

import gzip

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import coresift as cs
from bench import rows

SEEDS = 5


def _by_class(x, k, y):
    return cs.maximize(cs.FacilityLocation(x, "cosine"), k, groups=y, quotas="equal").indices


def _random_by_class(y, k, rng):
    order = rng.permutation(len(y))
    return order[pd.Series(y[order]).groupby(y[order]).cumcount().to_numpy().argsort(kind="stable")[:k]]


CHOICES = {
    "FacilityLocation, equal classes": _by_class,
    "FacilityLocation": lambda x, k, _: cs.maximize(cs.FacilityLocation(x, "cosine"), k).indices,
    "GraphCut": lambda x, k, _: cs.maximize(cs.GraphCut(x, "cosine"), k, fill=True).indices,
    "LogDet": lambda x, k, _: cs.maximize(cs.LogDet(x), k).indices,
    "FeatureBased": lambda x, k, _: cs.maximize(cs.FeatureBased(np.hstack([x, -x]).clip(min=0)), k).indices,
    "farthest_points": lambda x, k, _: cs.farthest_points(x, k, "cosine").indices,
}


@pytest.fixture(params=["Banking77", "MNIST"])
def labelled(request, folder):
    """A name, unit rows, their classes, and how many of them are for training."""
    embeddings = request.config.option.embeddings
    if not folder or (request.param == "Banking77" and not embeddings):
        pytest.skip("needs --data and --embeddings")
    if request.param == "MNIST":
        labels = gzip.decompress((folder / "images" / "t10k-labels-idx1-ubyte.gz").read_bytes())
        x, y, n = rows.mnist(folder), np.frombuffer(labels, np.uint8, offset=8), 8000
    else:
        train, test = (pd.read_csv(folder / "text" / f"banking77-{part}.csv") for part in ("train", "test"))
        x, y, n = np.load(embeddings), pd.concat([train, test])["category"].to_numpy(str), len(train)
    return request.param, x / np.linalg.norm(x, axis=1, keepdims=True), y, n


@pytest.mark.parametrize("share", [0.02, 0.05])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_accuracy(figure, labelled, share):
    name, x, y, n = labelled
    work, k, rng = f"{share:.0%} of {name}", round(share * n), np.random.default_rng(0)

    def accuracy(picks):
        return LogisticRegression(C=100, max_iter=1000).fit(x[picks], y[picks]).score(x[n:], y[n:])

    figure(work, "random", np.mean([accuracy(rng.choice(n, k, replace=False)) for _ in range(SEEDS)]), "%")
    figure(
        work, "random, equal classes", np.mean([accuracy(_random_by_class(y[:n], k, rng)) for _ in range(SEEDS)]), "%"
    )
    for way, choose in CHOICES.items():
        figure(work, way, accuracy(choose(x[:n], k, y[:n])), "%")
    figure(work, "all rows", accuracy(np.arange(n)), "%")
