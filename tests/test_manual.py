"""Every code block of the manual runs, every picture's code too, and every link leads somewhere."""

import doctest
import gzip
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_digits

from coresift.cli import main

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PICTURES = runpy.run_path(str(ROOT / "docs" / "pictures.py"))
LARGEST_PICTURE = 60_000  # bytes
ROWS = 1200  # more than the largest k in the manual


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    """Return the language, the number of the first line and the text of each block. An indented one has no language."""
    found = [token for token in parsed(page) if token.type in ("fence", "code_block")]
    return [(token.info.strip(), token.map[0] + 2, token.content) for token in found]


def lines(*columns, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def table(**columns):
    return ",".join(columns) + "\n" + lines(*columns.values())


def ends(rng, vertices=60, edges=300):
    source = np.arange(edges) % vertices
    return source + 1, (source + rng.integers(1, vertices, edges)) % vertices + 1


def people(rng):
    return [["ana" if number == 1 else f"user{number}" for number in end] for end in ends(rng)]


def roads(rng):
    return "p sp 60 300\n" + lines(["a"] * 300, *ends(rng), rng.integers(1, 900, 300), separator=" ")


def cities(rng):
    latitudes, longitudes = rng.uniform([25, -125], [49, -67], (ROWS, 2)).round(4).T
    return table(STATE_CODE=np.where(longitudes < -100, "CA", "NY"), LATITUDE=latitudes, LONGITUDE=longitudes)


def shops(rng):
    x, y = rng.uniform(0, 50, (2, 200)).round(2)
    return table(x=x, y=y, pallets=rng.integers(1, 20, 200))


def ratings(rng):
    users, items, stars = rng.integers(1, [50, 40, 6], (ROWS, 3)).T
    return table(userId=users, movieId=items, rating=stars)


def prompts(rng):
    return pa.table({"embedding": list(rng.random((400, 8))), "score": rng.random(400), "topic": np.arange(400) % 12})


# What the commands of the manual read: text, an array, an Arrow table, or a list of tables for a folder.
INPUTS = {
    "CollegeMsg.txt.gz": lambda rng: lines(*ends(rng), 1_082_040_961 + 7200 * np.arange(300), separator=" "),
    "LICENSE": lambda _: (ROOT / "LICENSE").read_text(encoding="utf-8"),
    "baskets.dat": lambda rng: "".join(
        lines(*rng.permutation(999)[: 1 + i % 7, None], separator=" ") for i in range(300)
    ),
    "calls.csv": lambda rng: "from,to\n" + lines(*ends(rng, edges=100)),
    "calls.log": lambda rng: lines(*ends(rng), separator=" "),
    "cities.csv": cities,
    "digits.npy": lambda _: load_digits().data,
    "embeddings.npy": lambda rng: rng.normal(size=(ROWS, 8)).astype(np.float32),
    "films.csv": lambda _: table(movieId=range(40), title=[f"Film {number}" for number in range(40)]),
    "follows": lambda rng: [pa.table(people(rng), ["source", "target"]) for _ in range(2)],
    "follows.csv": lambda rng: "from,to\n" + lines(*people(rng)),
    "novel.csv": lambda _: "source,target\n" + lines(*zip(*nx.les_miserables_graph().edges, strict=True)),
    "prompts.parquet": prompts,
    "ratings.csv": ratings,
    "roads.gr": roads,
    "shops.csv": shops,
    "visits.csv": lambda _: "user,item\n" + lines(*zip(*nx.davis_southern_women_graph().edges, strict=True)),
    "web-NotreDame.txt.gz": lambda rng: "# FromNodeId\tToNodeId\n" + lines(*ends(rng), separator="\t"),
}


def generate(name):
    content = INPUTS[name](np.random.default_rng(0))
    if isinstance(content, np.ndarray):
        np.save(name, content)
    elif isinstance(content, list):
        Path(name).mkdir()
        for number, part in enumerate(content):
            pq.write_table(part, f"{name}/{number}.parquet")
    elif isinstance(content, pa.Table):
        pq.write_table(content, name)
    else:
        Path(name).write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())


def split(words, operator):
    runs = [[]]
    for word in words:
        if word == operator:
            runs.append([])
        else:
            runs[-1].append(word)
    return runs


def run_example(script, arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [script, *arguments])
        try:
            runpy.run_path(str(ROOT / script), run_name="__main__")
        except SystemExit as stop:
            return stop.code or 0
    return 0


def status_of(pipeline):
    match split(pipeline, "|"):
        case [["coresift", *arguments]]:
            return main(arguments)
        case [["python", script, *arguments]] if script.startswith("examples/"):
            return run_example(script, arguments)
        case [["cat", file], ["coresift", *arguments]]:  # a real pipe, which is read otherwise than a file
            command = [sys.executable, "-m", "coresift", *arguments]
            return subprocess.run(command, input=Path(file).read_bytes(), timeout=600).returncode
        case [["make", target, *variables]] if all("=" in variable for variable in variables):
            script = (ROOT / ".ci" / "run").read_text(encoding="utf-8")
            assert re.search(rf"^make {re.escape(target)}( |$)", script, re.M), f".ci/run does not run: make {target}"
            return 0
    raise AssertionError(f"cannot run: {' '.join(pipeline)}")


def run_shell(text):
    """Run the lines in the current folder, after making the files that they read."""
    for line in text.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        if not (words := list(lexer)):
            continue
        special = [word for word in words if word not in ("&&", "|") and re.search(r"[$`*?~;&|<>()]", word)]
        assert not special, f"cannot run {special[0]} in: {line}"
        for name in words:
            if name in INPUTS and not Path(name).exists():
                generate(name)
        for pipeline in split(words, "&&"):
            assert status_of(pipeline) == 0, f"failed: {line}"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_block_is_of_a_kind_that_runs():
    found = {f"{name_of(page)}:{line}": (language, text) for page in PAGES for language, line, text in blocks(page)}
    assert {language for language, _ in found.values()} >= {"pycon", "sh"}
    assert not [
        place
        for place, (language, text) in found.items()
        if not (language == "sh" or (language == "pycon" and text.startswith(">>> ")))
    ]


@pytest.mark.parametrize("page", [page for page in PAGES if any(b[0] == "pycon" for b in blocks(page))], ids=name_of)
def test_python_blocks(page, monkeypatch):
    names = {"__name__": "__main__"}  # the blocks of a page are one session
    for language, line, text in blocks(page):
        if language == "pycon":
            test = doctest.DocTestParser().get_doctest(text, names, name_of(page), str(page), line - 1)
            assert doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed == 0
            names = test.globs
    # A picture's code must suit its page's variables. Rendering it would take most of the time.
    monkeypatch.setattr(Figure, "savefig", lambda _, file, **__: Image.new("RGB", (2, 2)).save(file, "png"))
    for picture in PICTURES["wanted_by"](page):
        PICTURES["draw"](picture, names, Path.cwd())


def test_every_picture_is_small_and_shown_once():
    shown = [f"{name}.png" for page in PAGES for name in PICTURES["wanted_by"](page)]
    assert sorted(shown) == sorted(path.name for path in ROOT.glob("docs/pictures/*"))
    assert not [name for name in shown if (ROOT / "docs" / "pictures" / name).stat().st_size > LARGEST_PICTURE]


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in links_of(ROOT / "README.md")}
    assert not {name_of(page) for page in PAGES} - linked - {"README.md"}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=f"{name_of(page)}:{line}")
        for page in PAGES
        for language, line, text in blocks(page)
        if language == "sh"
    ],
)
def test_shell_blocks(text):
    run_shell(text)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("pip install .", "cannot run"),
        ("tail -f calls.log | coresift stream none -", "cannot run"),
        ("coresift --version > version.txt", "cannot run >"),
        ("coresift --version && coresift closeness absent.csv", "failed"),
        ("python examples/words.py", "failed"),
        ("make nothing", "does not run"),
    ],
)
def test_a_line_that_does_not_run_is_noticed(line, cause):
    with pytest.raises(AssertionError, match=cause):
        run_shell(line)


def test_every_example_is_run():
    shell = [text for page in PAGES for language, _, text in blocks(page) if language == "sh"]
    callers = "".join([*shell, (ROOT / "Makefile").read_text(encoding="utf-8")])
    assert not [path.name for path in ROOT.glob("examples/*.py") if f"python examples/{path.name}" not in callers]


def anchors(page):
    tokens = parsed(page)
    titles = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links_of(page):
    """Return the targets of a page's links and pictures."""
    children = [child for token in parsed(page) for child in token.children or ()]
    return [child.attrs[name] for child in children for name in ("href", "src") if name in child.attrs]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    for link in links_of(page):
        if not re.match(r"\w+:", link):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link
