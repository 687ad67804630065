"""Draws the manual's pictures: python docs/pictures.py [PAGE.md ...]

A picture shows the results of its page's own examples. The script runs those, and gives their variables to the function
that draws it. Where a command has a plot for such a result, that plot is used.
"""

import contextlib
import doctest
import io
import math
import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from PIL import Image
from sklearn.decomposition import PCA

import coresift as cs
from coresift.cli import plots

DOCS = Path(__file__).resolve().parent
WIDTH, COLOURS = 900, 96  # pixels and palette entries, which keep a file to some tens of kilobytes
HEAT = LinearSegmentedColormap.from_list("heat", ["lightyellow", "orange", "tomato"])  # light enough for black text
CLASSES = ["skyblue", "orange", "0.88", "yellowgreen", "plum"]
EVENTS = [f"E{number}" for number in range(1, 15)]


def own_plot(plot, *arguments):
    """Return one of the command line's plots as an image."""
    plot(file := io.BytesIO(), Path("plot.png"), *arguments)
    return Image.open(file).convert("RGB")


def image_of(figure):
    figure.savefig(file := io.BytesIO(), format="png", dpi=150)
    return Image.open(file).convert("RGB")


def new_axes(width, height, *grid):
    return Figure(figsize=(width, height), layout="constrained").subplots(*grid)


def show_digit(axes, row, title):
    axes.imshow(row.reshape(8, 8), cmap="gray_r")
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize="small")


def network(g, shades, meaning=None, sizes=900, names=None, places=None, dashed=()):
    """Draw a graph. A colour bar explains `shades` if they have a `meaning`, and otherwise they number some classes.

    `names` maps vertices to their captions, and is by default their labels. `dashed` has further edges.
    """
    graph = g.to_networkx()
    axes = new_axes(9, 5.5) if len(graph) > 30 else new_axes(7, 3.5)
    places = places or nx.kamada_kawai_layout(graph.to_undirected(), weight=None)
    nx.draw_networkx_edges(graph, places, ax=axes, edge_color="0.65", node_size=sizes)
    nx.draw_networkx_edges(nx.Graph(dashed), places, ax=axes, edge_color="C3", style="--")
    colours = {"node_color": shades, "cmap": HEAT} if meaning else {"node_color": [CLASSES[own] for own in shades]}
    dots = nx.draw_networkx_nodes(graph, places, ax=axes, node_size=sizes, edgecolors="0.4", linewidths=0.5, **colours)
    for vertex, name in (names or {vertex: vertex for vertex in graph}).items():
        axes.text(
            *places[vertex], name, ha="center", va="center", path_effects=[withStroke(linewidth=2, foreground="w")]
        )
    if meaning:
        axes.figure.colorbar(dots, label=meaning, shrink=0.6)
    axes.margins(0.05)
    axes.set_axis_off()
    return image_of(axes.figure)


def novel(page):
    cast = page.cast
    names = {name: name for name in cast.nlargest(4, "betweenness").vertex}
    return network(page.novel, cast.closeness, "closeness (size is betweenness)", 25 + 2500 * cast.betweenness, names)


def graphs(page):
    places = {"ana": (0, 1), "bo": (0, 0), "cy": (1, 0.5), "di": (2, 0.5), "ed": (3, 1), "flo": (3, 0)}
    return network(page.calls, [0, 0, 0, 0, 1, 1], places=places)


def closeness(page):
    return network(page.florence, page.scores, "closeness", 500)


def streets(page):
    both = new_axes(8, 3.6, 1, 2)
    fields = {"mean trip (m)": page.trips.total / page.trips.reached, "junctions within 400 m": page.walk.reached}
    for axes, (title, field) in zip(both, fields.items(), strict=True):
        axes.figure.colorbar(axes.imshow(field[page.at], cmap=HEAT, aspect=120 / 80))
        axes.set(title=title, xticks=[], yticks=[])
    return image_of(both[0].figure)


def paths(page):
    return network(page.g, page.brokers, "betweenness")


def pagerank(page):
    return network(page.site, page.ranks, "PageRank", 400 + 5000 * page.ranks)


def communities(page):
    return network(page.club, page.groups, sizes=150 * page.cores)


def dynamic(page):
    axes = new_axes(7, 3.2)
    axes.plot(["at first", "+ ana–di", "+ ana–ed", "− bo–cy"], page.history, "o-", label=page.d.labels, alpha=0.7)
    axes.set_ylabel("closeness")
    axes.figure.legend(loc="outside right center", frameon=False)
    return image_of(axes.figure)


def follow(page):
    contacts, named = page.g.neighbors("Cosette").tolist(), ["Cosette", *page.suggested]
    near = page.g.subgraph(named + contacts)
    shades = [1 if name in page.suggested else 2 * (name != "Cosette") for name in near.labels]
    new_edges = [("Cosette", name) for name in page.suggested]
    return network(near, shades, sizes=400, names={name: name for name in named}, dashed=new_edges)


def public_private(page):
    places = {
        "ana": (0, 1),
        "bo": (0, 0),
        "cy": (1, 0),
        "di": (1.5, 1),
        "ed": (2.5, 0.5),
        "fay": (3.5, 1),
        "gus": (3.5, 0),
    }
    return network(page.g, [0, 2, 2, 2, 2, 2, 2], places=places, dashed=list(zip(*page.private, strict=True)))


def messages(page):
    names = {name: f"{name}\n{hops:g}" for name, hops in zip(page.g.labels, page.hops, strict=True)}
    return network(page.g, [0, 2, 2, 2, 2], sizes=1400, names=names)


def sweep(page):
    return network(
        page.g, page.colors, sizes=500, places=nx.shell_layout(range(10), [range(5, 10), range(5)], rotate=0)
    )


def large(page):
    order = np.argsort(-page.ranks)
    return own_plot(plots.plot_ranking, "follows.shards", "pagerank", page.g.labels[order].tolist(), page.ranks[order])


def digits(page):
    grid = new_axes(9, 1.7, 2, 15)
    for rank, (axes, row) in enumerate(zip(grid.flat, page.picks.indices, strict=True), 1):
        show_digit(axes, page.X[row], f"pick {rank}")
    return image_of(grid[0, 0].figure)


def selection(page):
    picks, on_map = page.depots, (page.homes, page.depots.indices, "euclidean", ["x", "y"])
    return own_plot(plots.plot_map_and_gains, "Eight depots by facility location", picks.gains, picks.value, *on_map)


def diversity(page):
    return own_plot(plots.plot_picks, "Eight diverse homes", page.homes, page.spread.indices, "euclidean", ["x", "y"])


def clusters(page):
    left, right = (
        own_plot(plots.plot_clusters, type(model).__name__, page.homes, model.labels_, "euclidean", ["x", "y"])
        for model in (page.plain, page.vans)
    )
    return Image.fromarray(np.hstack([left, right]))


def neighbors(page):
    grid = new_axes(7, 3.8, 4, 6)
    for line, row in zip(grid, [3, 4, *np.flatnonzero(page.odd)[:2]], strict=True):
        show_digit(line[0], page.X[row], f"row {row}: {page.digits[row]}")
        for axes, near in zip(line[1:], page.indices[row], strict=True):
            show_digit(axes, page.X[near], page.digits[near])
    return image_of(grid[0, 0].figure)


def streams(page):
    rows, picks = np.vstack(page.batches), page.picks.result().indices
    return own_plot(plots.plot_picks, "Three picks from one pass", rows, picks, "euclidean", ["x", "y"])


def recommendations(page):
    axes, women = new_axes(8, 5), list(dict.fromkeys(page.women))
    axes.plot([EVENTS.index(event) for event in page.events], page.women, "o", color="0.6", label="attended")
    best = [EVENTS.index(event) for event in page.model.recommend(women, N=1)[0][:, 0]]
    axes.plot(best, women, "*", color="C3", markersize=12, label="recommended")
    axes.set_xticks(range(len(EVENTS)), EVENTS)
    axes.invert_yaxis()
    axes.figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return image_of(axes.figure)


def factors(page):
    axes, names = new_axes(8, 4.5), {}
    for event, tip in zip(page.model.item_ids, page.model.item_factors.tolist(), strict=True):
        near = next((other for other in names if math.dist(tip, other) < 0.02), tuple(tip))  # or labels would overlap
        names.setdefault(near, []).append(event)
    for tip, events in names.items():
        axes.plot([0, tip[0]], [0, tip[1]], "o-", color="C0", linewidth=0.7, markevery=[1], markersize=4)
        axes.annotate(", ".join(events), tip, (4, -3), textcoords="offset points", fontsize="small")
    axes.margins(0.08)
    axes.set(xlabel="factor 1", ylabel="factor 2")
    return image_of(axes.figure)


def trials(page):
    return own_plot(plots.plot_training, "cs.tune(purchases)", [], page.model.trials)


def similar_items(page):
    axes, order = new_axes(8, 5), [page.similar.item_ids.tolist().index(event) for event in EVENTS]
    scores = page.similar.to_sparse().toarray()[np.ix_(order, order)]
    axes.figure.colorbar(axes.imshow(scores, cmap="Blues", aspect="auto"), label="Jaccard similarity")
    axes.set_xticks(range(len(EVENTS)), EVENTS)
    axes.set_yticks(range(len(EVENTS)), EVENTS)
    return image_of(axes.figure)


def stars(page):
    axes, (users, films, given) = new_axes(8, 3.5), page.test.to_arrays()[:3]
    predicted = page.model.predict(users, films)
    axes.violinplot([predicted[given == count] for count in range(1, 6)], showmedians=True)
    axes.set(xlabel="stars given, and held out", ylabel="predicted stars", xticks=range(1, 6), yticks=range(1, 6))
    return image_of(axes.figure)


def features(page):
    axes, items = new_axes(8, 3), page.menu["item"].tolist()
    for shift, meal in [(-0.2, "lunch"), (0.2, "supper")]:
        axes.bar(np.arange(len(items)) + shift, page.model.predict(7, items, {"meal": meal}), 0.4, label=meal)
    axes.set_xticks(range(len(items)), [*items[:-1], f"{items[-1]} (never rated)"])
    axes.set_ylabel("predicted stars")
    axes.legend(frameon=False)
    return image_of(axes.figure)


def components(page):
    g = cs.Graph.from_frame(page.pairs.compute(), "left", "right")
    places = {"crm/7": (0, 1), "web/2": (1, 1), "app/5": (2, 1), "crm/9": (0, 0), "web/4": (1, 0)}
    return network(g, cs.connected_components(g), sizes=1800, places=places)


def store(page):
    places = {"ana": (0, 1), "bo": (1, 1), "cy": (1, 0), "di": (2, 0.5), "eve": (3, 0.5)}
    g = cs.Graph.from_edges(*page.after.edges()[:2], directed=True)
    return network(g, page.ranks, "PageRank", places=places, dashed=[("ana", "cy")])


def curating(page):
    axes, flat = new_axes(8, 4), PCA(2).fit_transform(page.X)
    for colour, name in zip(["C0", "C1", "C2"], np.unique(page.classes), strict=True):
        axes.plot(*flat[page.classes == name].T, ".", color=colour, alpha=0.5, label=name)
    axes.plot(*flat[page.subset].T, "k*", markersize=10, label="picked")
    axes.set(xlabel="first principal component", ylabel="second", xticks=[], yticks=[])
    axes.figure.legend(loc="outside right center", frameon=False)
    return image_of(axes.figure)


def item_models(page):
    axes, items = new_axes(5, 3), page.model.item_ids.tolist()
    weights = np.zeros((len(items), len(items)))
    for row, item in enumerate(items):
        others, scores = page.model.recommend_for([item], N=len(items))
        weights[row, [items.index(other) for other in others]] = scores
    axes.figure.colorbar(axes.imshow(weights, cmap="Blues", aspect="auto"), label="score")
    axes.set_xticks(range(len(items)), items)
    axes.set_yticks(range(len(items)), items)
    axes.set(xlabel="recommended item", ylabel="a new user's only item")
    return image_of(axes.figure)


def wanted_by(page):
    """Return the names of the pictures that a page shows."""
    return re.findall(r"\]\(pictures/([\w-]+)\.png\)", page.read_text(encoding="utf-8"))


def draw(name, variables, folder):
    """Write a picture, which the function of its name draws from its page's variables."""
    image = globals()[name.replace("-", "_")](SimpleNamespace(**variables))
    image.thumbnail((WIDTH, WIDTH // 2), Image.Resampling.LANCZOS)
    image.quantize(COLOURS, Image.Quantize.MAXCOVERAGE).save(folder / f"{name}.png", optimize=True)


def variables_of(page):
    """Run a page's examples in an empty folder."""
    source = "\n".join(re.findall(r"(?ms)^```pycon\n(.*?)^```", page.read_text(encoding="utf-8")))
    test = doctest.DocTestParser().get_doctest(source, {"__name__": "__main__"}, page.name, str(page), 0)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        doctest.DocTestRunner(verbose=False).run(test, clear_globs=False)
    return test.globs


if __name__ == "__main__":
    for page in map(Path, sys.argv[1:] or sorted(DOCS.glob("*.md"))):
        if names := wanted_by(page):
            variables = variables_of(page)
            for name in names:
                draw(name, variables, DOCS / "pictures")
