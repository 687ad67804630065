"""Rules that hold for the package as a whole."""

import ast
import doctest
import functools
import graphlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import coresift as cs

ROOT = Path(__file__).parent.parent
FOLDERS = {"api": "coresift", "dispatch": "coresift.dispatch", "kernels": "coresift.kernels"}

# A package may import only those on later lines.
LAYERS = [
    ("cli", "nx_backend"),
    ("graph", "cluster", "recommend"),
    ("select",),
    ("neighbors",),
    ("io",),
    ("data",),
    ("dispatch",),
    ("kernels",),
]
ALGORITHMS = {"graph", "cluster", "recommend", "select", "neighbors"}
DASK = {"dask", "distributed", "dask_cuda"}


class Import(NamedTuple):
    importer: str
    imported: str
    name: str | None
    """What ``from imported import name`` takes."""
    for_typing: bool
    """Whether it stands under ``if TYPE_CHECKING``."""


def modules():
    """Return the file of each module, by its name when installed."""
    found = {}
    for folder, prefix in FOLDERS.items():
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            found[".".join([prefix, *parts]).removesuffix(".__init__")] = path
    return found


@functools.cache
def imports():
    """Return all imports of the product, those inside functions and those for type checking too."""
    files = modules()
    found = []
    for importer, path in files.items():
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        guards = [node for node in nodes if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"]
        guarded = {statement for guard in guards for statement in guard.body}
        for node in nodes:
            if isinstance(node, ast.Import):
                found += [Import(importer, alias.name, None, node in guarded) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    imported, name = (submodule, None) if submodule in files else (node.module, alias.name)
                    found.append(Import(importer, imported, name, node in guarded))
    return found


def package_of(module):
    """Return the name below coresift. It is empty for coresift itself, which lists the public names."""
    return module.partition(".")[2].partition(".")[0]


def internal_imports():
    return {(each.importer, each.imported) for each in imports() if each.imported.partition(".")[0] == "coresift"}


def importers_of(libraries):
    """Return the modules that import one of some libraries, other than `Client` to annotate ``client=``."""
    return {
        each.importer
        for each in imports()
        if each.imported.partition(".")[0] in libraries and not (each.for_typing and each.name == "Client")
    }


def find_cycle(edges):
    """Return a list in which each name imports the next and the last is the first, or None."""
    sorter = graphlib.TopologicalSorter()
    for importer, imported in sorted(edges):
        if importer != imported:
            sorter.add(imported, importer)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_imports_follow_the_order_of_layers():
    depth = {package: i for i, layer in enumerate(LAYERS) for package in layer}
    depth[""] = 0.5  # the public names: cli and nx_backend call them, and they lead to all below
    depth["__main__"] = -1
    assert set(map(package_of, modules())) == set(depth)
    upward = [
        f"{importer} imports {imported}"
        for importer, imported in sorted(internal_imports())
        if package_of(importer) != package_of(imported) and depth[package_of(importer)] >= depth[package_of(imported)]
    ]
    assert not upward


def test_packages_form_no_cycle():
    assert not find_cycle({(package_of(importer), package_of(imported)) for importer, imported in internal_imports()})


def test_files_form_no_cycle():
    assert not find_cycle(internal_imports())


def test_a_cycle_is_found():
    assert find_cycle({("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")}) in (list("abca"), list("bcab"), list("cabc"))


def test_algorithms_and_kernels_leave_dask_to_dispatch():
    found = {module for module in importers_of(DASK) if package_of(module) in {*ALGORITHMS, "kernels"}}
    assert not found


def test_cupy_and_arrow_stay_where_they_belong():
    assert importers_of({"cupy"}) == {"coresift.kernels.gpu", "coresift.dispatch.devices"}
    below_data = {module for module in importers_of({"pyarrow"}) if package_of(module) in ("dispatch", "kernels")}
    assert below_data == {"coresift.dispatch.wire"}  # for LZ4


def test_dispatch_knows_no_kernel_family():
    used = {imported for importer, imported in internal_imports() if package_of(importer) == "dispatch"}
    names = "cgroups", "gpu", "hardware", "jobs", "memory", "program", "sparse.varint", "tensor_cores"
    shared = {f"coresift.kernels.{name}" for name in names}
    assert {module for module in used if package_of(module) == "kernels"} <= shared


def test_only_kernels_import_a_backend():
    assert not {
        (importer, imported)
        for importer, imported in internal_imports()
        if package_of(importer) != "kernels" and re.match(r"coresift\.kernels\.\w+\.(cpu|cuda)", imported)
    }


def loaded_after(code):
    output = subprocess.check_output([sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"], text=True)
    return set(output.split())


def test_importing_loads_nothing_heavy():
    assert not loaded_after("import coresift") & {"numpy", "numba", "scipy", "pyarrow"}


def test_a_small_call_loads_no_gpu_or_cluster_library():
    loaded = loaded_after("import coresift as cs; cs.closeness(cs.Graph.from_edges([1], [2]))")
    assert "numba" in loaded
    assert not loaded & {"cupy", "dask", "distributed", "sklearn", "matplotlib", "scipy.sparse"}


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
