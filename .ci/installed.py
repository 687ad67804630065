"""Checks an install outside the checkout: it is complete, takes no other names, and runs the main job."""

import gzip
import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path

import coresift

checkout, package = Path(sys.argv[1]), Path(coresift.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert not any(importlib.util.find_spec(name) for name in ("api", "dispatch", "kernels", "tests", "bench"))

for folder, installed in [("api", package), ("dispatch", package / "dispatch"), ("kernels", package / "kernels")]:
    for pattern in ("*.py", "*.cu", "*.cuh", "py.typed"):
        for path in (checkout / folder).rglob(pattern):
            assert (installed / path.relative_to(checkout / folder)).is_file(), f"{path} was not installed"
for family in ("als", "bfs", "distance", "gain"):
    assert all(program.kernels for program in importlib.import_module(f"coresift.kernels.{family}.cuda").programs())

n = 5000  # a ring, where every vertex's farness is n² / 4
Path("ring.txt.gz").write_bytes(gzip.compress("".join(f"{v} {(v + 1) % n}\n" for v in range(n)).encode()))
command = [Path(sys.executable).with_name("coresift"), "closeness", "ring.txt.gz", "--measure", "farness", "--top", "1"]
assert subprocess.check_output(command, text=True).split()[-2:] == [str(n * n // 4), str(n - 1)]

(info,) = importlib.metadata.entry_points(group="networkx.backend_info", name="coresift")
assert "closeness_centrality" in info.load()()["functions"]
if importlib.util.find_spec("networkx"):
    import networkx as nx

    assert nx.closeness_centrality(nx.cycle_graph(n), 0, backend="coresift") == (n - 1) / (n * n // 4)
print(f"{package} is complete, and runs")
