"""``coresift similar``: `item_similarity` of a file of ratings."""

import enum
import time
from typing import Annotated

import typer

import coresift as cs
from coresift.cli import inputs, lists, options, outputs
from coresift.cli.placement import Place
from coresift.cli.terminal import say

Measure = enum.StrEnum(
    "Measure", "jaccard cosine asymmetric_cosine pearson rp3beta count adamic_adar resource_allocation"
)
Weighting = enum.StrEnum("Weighting", "linear log binary bm25")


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
    measure: Annotated[
        Measure, typer.Option(case_sensitive=False, metavar="NAME", help=f"One of {', '.join(Measure)}.")
    ] = Measure.jaccard,
    weighting: Annotated[
        Weighting | None,
        typer.Option(
            case_sensitive=False, metavar="NAME", help=f"One of {', '.join(Weighting)}. Default: log for the cosines."
        ),
    ] = None,
    shrinkage: Annotated[
        float, typer.Option(min=0, help="Lower the similarities that rest on fewer users than about this. Try 10.")
    ] = 0.0,
    min_overlap: Annotated[int, typer.Option(min=1, help="The fewest users that neighbours share.")] = 1,
    beta: Annotated[
        float, typer.Option(min=0, max=1, help="For rp3beta and asymmetric_cosine: higher favours rare items.")
    ] = 0.25,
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
        model = cs.item_similarity(
            ratings,
            k,
            measure.value,
            weighting=weighting and weighting.value,
            shrinkage=shrinkage,
            min_overlap=min_overlap,
            beta=beta,
        )
        ranked = model.recommend(asked, min(n, ratings.n_items)) if users else model.similar_items(asked)
    say(*notes, f"{inputs.title_of(files)}: {inputs.size_of(ratings)}; done in {time.perf_counter() - start:.2f} s")
    lists.show(ranked, lists.note_on(ranked, ranked.lengths == 0, "has no match"), output, many=not typed)
