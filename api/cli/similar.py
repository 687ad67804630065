"""``coresift similar``: `item_similarity` of a file of ratings."""

import enum
import time
from typing import Annotated

import typer

import coresift as cs
from coresift.cli import inputs, lists, options, outputs
from coresift.cli.placement import Place
from coresift.cli.terminal import say

Measure = enum.StrEnum("Measure", "jaccard cosine count")


def similar(
    files: options.RatingPaths,
    *,
    to: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="List items like this one. May repeat. Default: all.")
    ] = None,
    users: Annotated[
        list[str] | None, typer.Option("--for", metavar="ID", help="Recommend to this user instead. May repeat.")
    ] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many neighbours each item has.")] = 20,
    n: Annotated[int, typer.Option("-n", min=1, help="How many items for each user.")] = 10,
    measure: Annotated[Measure, typer.Option(case_sensitive=False, help="Of two items' users.")] = Measure.jaccard,
    output: outputs.Output = None,
    columns: options.RatingOptions,
    reading: options.FileOptions,
    place: Place,
) -> None:
    """Find each item's most similar items from ratings or counts, or recommend by them."""
    if to and users:
        raise ValueError("give --to or --for, not both")
    outputs.check(files, output, None)
    with place.taken():
        start = time.perf_counter()
        ratings, notes = inputs.ratings_in(files, columns, reading)
        asked = ratings.user_ids if users else ratings.item_ids
        typed = users or to
        if typed:
            asked = asked[lists.indices_of(typed, asked, "--for" if users else "--to")]
        model = cs.item_similarity(ratings, k, measure.value)
        ranked = model.recommend(asked, min(n, ratings.n_items)) if users else model.similar_items(asked)
    say(*notes, f"{inputs.title_of(files)}: {inputs.size_of(ratings)}; done in {time.perf_counter() - start:.2f} s")
    lists.show(ranked, lists.note_on(ranked, ranked.lengths == 0, "has no match"), output, many=not typed)
