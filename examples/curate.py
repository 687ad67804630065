"""Picks 5% of some labelled texts to train on: python examples/curate.py [TRAIN.csv TEST.csv]

The files have the columns text and category, and need `pip install sentence-transformers`. Without them, the embeddings
are made up. Banking77 (Casanueva et al. 2020; PolyAI, CC BY 4.0) has this form.
"""

import sys

import numpy as np
from sklearn.linear_model import LogisticRegression

import coresift as cs

SHARE = 0.05
RADIUS = 0.02  # in cosine distance: a word or two changed


def embedded(path):
    from sentence_transformers import SentenceTransformer

    table = cs.read_table(path)
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    return model.encode(table["text"].to_pylist()), table["category"].to_numpy()


def made_up(n, seed):
    """Classes of unequal size, each with a few ways to say it."""
    rng, centres = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(60, 16))
    kinds = (60 * rng.random(n) ** 2).astype(int)
    return centres[kinds] + rng.normal(0, 0.3, (n, 16)), kinds // 3


if __name__ == "__main__":
    train, test = map(embedded, sys.argv[1:3]) if len(sys.argv) > 2 else (made_up(2000, 1), made_up(500, 2))
    (X, classes), k = train, round(SHARE * len(train[0]))

    leaked = cs.deduplicate(X, RADIUS, "cosine", against=test[0])
    X, classes = X[leaked.kept], classes[leaked.kept]
    distinct = cs.deduplicate(X, RADIUS, "cosine")
    X, classes = X[distinct.kept], classes[distinct.kept]
    print(
        f"{len(train[0]) - len(leaked.kept)} rows are in the test set too, and {len(leaked.kept) - len(X)} more repeat"
    )

    picks = cs.maximize(cs.FacilityLocation(X, "cosine"), k, groups=classes, quotas="equal")

    def accuracy(rows):
        return LogisticRegression(C=100, max_iter=1000).fit(X[rows], classes[rows]).score(*test)

    rng = np.random.default_rng(0)
    at_random = np.mean([accuracy(rng.choice(len(X), k, replace=False)) for _ in range(5)])
    print(f"accuracy from {k} picks: {accuracy(picks.indices):.1%}; from random rows: {at_random:.1%}")
    print(f"from all {len(X):,} rows: {accuracy(slice(None)):.1%}")
