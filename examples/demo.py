"""Ranks a real graph that NetworkX ships, and a large generated one, through the command line."""

import sys
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np

from coresift.cli import main

PAGES = 200_000


def web_like(pages):
    """Each page links to one, two or three earlier ones, the oldest most often."""
    rng = np.random.default_rng(0)
    page = np.repeat(np.arange(1, pages), rng.choice([1, 2, 3], pages - 1, p=[0.6, 0.2, 0.2]))
    return np.column_stack([page, (page * rng.random(len(page)) ** 3).astype(int)])


if __name__ == "__main__":
    print("The first run compiles the kernels, which takes some seconds.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        novel, web = Path(folder, "les-miserables.txt"), Path(folder, "generated-web.txt.gz")
        nx.write_edgelist(nx.les_miserables_graph(), novel, data=False)  # characters who meet (Knuth, 1993)
        np.savetxt(web, web_like(PAGES), fmt="%d")
        for path in (novel, web):
            print(f"\n$ coresift closeness {path.name} --top 5", flush=True)
            if status := main(["closeness", str(path), "--top", "5"]):
                sys.exit(status)
            sys.stdout.flush()
