"""Rules that hold for the package as a whole."""

import ast
import doctest
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import coresift as cs

ROOT = Path(__file__).parent.parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield node.module


@pytest.mark.parametrize(
    ("folder", "allowed", "banned"),
    [
        ("kernels", "kernels", "dask|distributed|dask_cuda|pyarrow"),
        ("dispatch", r"dispatch|kernels$|kernels\.(gpu|hardware|memory|program)", "pyarrow"),
        ("api", r"(?!kernels\.\w+\.(cpu|cuda)).*", "cupy"),
    ],
)
def test_imports_point_down(folder, allowed, banned):
    found = {name for path in (ROOT / folder).rglob("*.py") for name in imports(path)}
    assert any(name.startswith("coresift.") for name in found)
    assert not {
        name for name in found if name.startswith("coresift") and not re.match(rf"coresift(\.|$)({allowed})", name)
    }
    assert not {name for name in found if re.match(banned, name)}


def loaded_after(code):
    output = subprocess.check_output([sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"], text=True)
    return set(output.split())


def test_importing_loads_nothing_heavy():
    assert not loaded_after("import coresift") & {"numpy", "numba", "scipy", "pyarrow"}


def test_a_small_call_loads_no_gpu_or_cluster_library():
    loaded = loaded_after("import coresift as cs; cs.closeness(cs.Graph.from_edges([1], [2]))")
    assert "numba" in loaded
    assert not loaded & {"cupy", "dask", "distributed", "sklearn", "matplotlib"}


def test_no_submodule_hides_a_public_name():
    assert not {module.name for module in pkgutil.iter_modules(cs.__path__)} & set(cs.__all__)


@pytest.mark.parametrize("name", sorted(set(cs.__all__) - {"Farness", "MemoryLimitError"}))
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(cs, name), name, globs={}):
        runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0
