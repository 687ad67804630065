"""The layout of the Netflix Prize: a line such as ``1:`` names the movie of the ``user,rating,date`` lines below it."""

import re
from collections.abc import Iterable, Iterator

from coresift.io.passages import Passage
from coresift.io.ratings.roles import Sample
from coresift.io.tables.numerals import matches
from coresift.io.text import Lines

_MOVIE = r"[ \t]*([0-9]+):[ \t\r]*"
_ROW = r"[ \t]*[0-9]+,[^,]*,[^,]*"


def netflix_sample(top: Lines) -> Sample | None:
    """Return the columns that `with_movies` gives, or None if no line names a movie."""
    if not (movies := matches(top.text, _MOVIE)).any():
        return None
    odd = ~(movies | matches(top.text, _ROW))
    odd[0] = not movies[0]
    if odd.any():
        layout = "a line such as '1:' and then lines of user,rating,date"
        raise top.error(
            int(odd.argmax()), f"this looks like a Netflix Prize file, but those with ratings have {layout}"
        )
    rows = [line.split(",") for line in top[~movies].text.to_pylist()]
    columns = [[row[i] for row in rows] for i in range(3)]
    return Sample(top.path, ["user", "rating", "date", "movie"], [*columns, [""] * len(rows)])


def with_movies(passages: Iterable[Passage]) -> Iterator[Passage]:
    """Append its movie to each row. The movie's own line becomes blank, so that lines keep their numbers."""
    movie = ""
    for passage in passages:
        runs = re.split(f"(?m)^{_MOVIE}$", passage.text)
        movies = [movie, *runs[1::2]]
        movie = movies[-1]
        marked = (
            "\n".join([f"{line},{name}" if line.strip() else "" for line in run.split("\n")])
            for name, run in zip(movies, runs[::2], strict=True)
        )
        yield passage._replace(text="".join(marked))
