"""Whom to follow, on held-out edges; and queries on a public graph with a user's private edges."""

import numpy as np
import pytest

import coresift as cs
from bench import graphs
from bench.size import sized

HELD_OUT = 0.1


def follow_graph(title, folder):
    if folder is None:
        return graphs.as_graph(*graphs.load("social", None, sized(1, 0.2)))
    return cs.read_graph(folder / "graphs" / graphs.FILES.get(title, f"{title}.txt"), directed=title == "wiki-Vote")


@pytest.mark.parametrize("title", ["wiki-Vote", "facebook_combined", "astro-ph"])
def test_recall(title, folder, figure):
    """SALSA's circle was tuned on edges held out of wiki-Vote's `train`. The rule of "auto" sees only `train`."""
    if folder is None and title != "wiki-Vote":
        pytest.skip("one generated graph is enough")
    train, test = cs.split(follow_graph(title, folder), HELD_OUT)
    users = test.labels[test.degree("out") > 0]
    work = f"who_to_follow, a tenth held out, {title if folder else 'social'}"
    for method in ["auto", "salsa", "resource_allocation", "common_neighbors", *sized(["pagerank"], [])]:
        lists = cs.who_to_follow(train, users, method=method)
        recall = np.mean([np.isin(test.neighbors(u), top).mean() for u, top in zip(users, lists[0], strict=True)])
        assert cs.evaluate(lists, test)["recall"] == pytest.approx(recall)
        figure(work, "recall@10" if method == "auto" else f"recall@10, {method}", recall)
    figure(work, "recall@10, popular", cs.evaluate(lists, test, train=train, baseline=True)["recall"])
