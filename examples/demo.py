"""Ranks a real graph that NetworkX ships and a large generated one, and picks rows, through the command line."""

import sys
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np

from coresift.cli import main

PAGES = 200_000
ROWS = 20_000


def web_like(pages):
    """Each page links to one, two or three earlier ones, the oldest most often."""
    rng = np.random.default_rng(0)
    page = np.repeat(np.arange(1, pages), rng.choice([1, 2, 3], pages - 1, p=[0.6, 0.2, 0.2]))
    return np.column_stack([page, (page * rng.random(len(page)) ** 3).astype(int)])


def in_five_clusters(rows):
    rng = np.random.default_rng(0)
    return rng.choice([[0, 0], [20, 0], [0, 20], [20, 20], [10, 10]], rows) + rng.normal(size=(rows, 2))


if __name__ == "__main__":
    print("The first run compiles the kernels, which takes some seconds.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        novel, web = Path(folder, "les-miserables.txt"), Path(folder, "generated-web.txt.gz")
        nx.write_edgelist(nx.les_miserables_graph(), novel, data=False)  # characters who meet (Knuth, 1993)
        np.savetxt(web, web_like(PAGES), fmt="%d")
        spots = Path(folder, "generated-spots.csv")
        np.savetxt(spots, in_five_clusters(ROWS), "%.3f", ",", header="x,y", comments="")
        for command, path, *options in [
            ("closeness", novel, "--top", "5"),
            ("closeness", web, "--top", "5"),
            ("select", spots, "-k", "5"),
            ("diversify", spots, "-k", "5"),
        ]:
            print("\n$ coresift", command, path.name, *options, flush=True)
            if status := main([command, str(path), *options]):
                sys.exit(status)
            sys.stdout.flush()
