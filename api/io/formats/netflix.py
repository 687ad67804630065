"""The Netflix Prize: a line such as ``1:`` names the movie of the ``user,rating,date`` lines below it."""

import re
from collections.abc import Iterable, Iterator

from coresift.data.table import Source
from coresift.io.delimited import read_tables
from coresift.io.rows import Syntax
from coresift.io.sniffer import Dialect
from coresift.io.text import Block, TextFile

_MOVIE = re.compile(rb"(?m)^[ \t]*([0-9]+):[ \t]*$")
_DIALECT = Dialect(Syntax(",", has_quotes=False), 4, header=["user", "rating", "date", "movie"])


def _with_movies(blocks: Iterable[Block]) -> Iterator[Block]:
    """Append its movie to each row. The movie's own line becomes empty, so that lines keep their numbers."""
    movie = b""
    for block in blocks:
        runs = _MOVIE.split(block.data.replace(b"\r\n", b"\n"))
        movies = [movie, *runs[1::2]]
        movie = movies[-1]
        data = b"".join(run.replace(b"\n", b",%b\n" % own) for own, run in zip(movies, runs[::2], strict=True))
        yield block._replace(data=re.sub(rb"\n,[0-9]*(?=\n)", b"\n", b"\n" + data)[1:])


def open_source(file: TextFile, _: str) -> Source:
    if odd := re.search(rb"\A\s*+(?![0-9]+:)\S|(?m:^[0-9]++(,[^,\n]*+)?\r?$)", file.top.data):
        layout = "a line such as '1:' and then lines of user,rating,date"
        raise file.top.error(odd.start(), f"this looks like a Netflix Prize file, but those with ratings have {layout}")
    top = next(read_tables(file, _DIALECT, _with_movies([file.top])))
    return Source(
        top.head(), lambda _: read_tables(file, _DIALECT, _with_movies(file.blocks())), can_reread=file.can_reread
    )
