"""`read_ratings`: ratings from text, Parquet or Matrix Market, in one file or many."""

import logging
import os
from collections.abc import Iterable
from typing import Any, Literal

from coresift.data.ratings import Ratings
from coresift.dispatch.settings import flag
from coresift.io.columns import Column, check_column
from coresift.io.ratings.files import Group, find_files
from coresift.io.ratings.gather import gather
from coresift.io.ratings.roles import Wanted
from coresift.io.tables.layout import Layout

_log = logging.getLogger("coresift")


def read_ratings(
    path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    user: Column | None = None,
    item: Column | None = None,
    value: Column | Literal[False] | None = None,
    time: Column | Literal[False] | None = None,
    *,
    separator: str | None = None,
    header: bool | None = None,
    comments: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    text_ids: bool = False,
    encoding: str = "utf-8-sig",
) -> Ratings:
    """Read ratings, counts or a log of events from delimited text, Parquet or Matrix Market.

    A column of integers, such as ``7`` or ``7.0``, in all the files, gives integer ids; any other stays text. The ids
    of a matrix are its row and column numbers from 1. Zeros and repeated pairs are kept, and so is the order of each
    user's lines. Files of the Netflix Prize have the columns ``user``, ``rating``, ``date`` and ``movie``.

    Parameters
    ----------
    path : path, or list of paths
        A file, a folder or a pattern such as ``"logs/*.csv"``. Text may be compressed, as ``.gz``, ``.bz2``, ``.xz``,
        ``.zst`` or ``.zip``. The files of a folder or a pattern are read in natural order (``part-2``, ``part-10``),
        and a list in its own. A folder's files must share a numbered name or a header. READMEs, hidden files, Spark's
        markers and tables of only users or only items are left out, and the ``coresift`` logger says what was read.
    user, item : str or int, optional
        Columns, by name or by number from 0. By default, those with a usual name, such as ``userId`` or ``customer``
        and ``movieId`` or ``product``; without a header, the first two.
    value : str, int or False, optional
        By default, the column with a name such as ``rating``, ``weight``, ``plays`` or ``count``; without a header,
        the third, unless it holds dates or Unix times. With no such column, or with False, each value is 1.
        True and false, or yes and no, are 1 and 0.
    time : str, int or False, optional
        Numbers or ISO dates, which are UTC unless they name a zone. By default, the column with a name such as
        ``timestamp`` or ``date``; without a header, the one after the value. False reads no times.
    separator : str, optional
        One character, or ``"::"``; ``" "`` is any run of blanks. By default, as found.
    header : bool, optional
        Whether text has a row of column names. Needed only where the error says so; likewise the next two.
    comments : bool, optional
        Whether lines that start with ``#`` or ``%`` are comments.
    decimal : {".", ","}, optional
        The decimal mark.
    text_ids : bool, default False
        True keeps every id as text, even a stray ``NA`` among integers, which is otherwise an error.
    encoding : str, default "utf-8-sig"
        The default also reads UTF-16 that starts with a byte-order mark.

    Returns
    -------
    Ratings

    Raises
    ------
    ValueError
        For a malformed or ambiguous file or folder. The message names the file and the line, or the option to give.

    Examples
    --------
    >>> import coresift as cs, pathlib
    >>> _ = pathlib.Path("stars.csv").write_text("movieId,userId,rating\\n007,1,4.5\\n300,1,0\\n007,2,3\\n")
    >>> ratings = cs.read_ratings("stars.csv")
    >>> ratings.user_ids.tolist(), ratings.item_ids.tolist(), ratings.n_ratings
    ([1, 2], ['007', '300'], 3)
    """
    layout = {"separator": separator, "header": header, "comments": comments, "decimal": decimal}
    files = ratings_files(path, user, item, value, time, text_ids=text_ids, encoding=encoding, **layout)
    ratings, notes, _ = gather(*files)
    for note in notes:
        _log.info("%s", note)
    return ratings


def ratings_files(
    path: Any,
    user: Any = None,
    item: Any = None,
    value: Any = None,
    time: Any = None,
    *,
    separator: Any = None,
    header: Any = None,
    comments: Any = None,
    decimal: Any = None,
    text_ids: Any = False,
    encoding: str = "utf-8-sig",
) -> tuple[list[Group], Wanted, Layout, bool]:
    """Check the arguments of `read_ratings`, and return those of `gather`."""
    wanted = Wanted(user, item, value, time)
    for role, column in wanted._asdict().items():
        check_column(None if column is False and role in ("value", "time") else column, role)
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    header, comments = (
        None if on is None else flag(on, name) for name, on in [("header", header), ("comments", comments)]
    )
    layout = Layout(separator, header, comments, decimal, encoding)
    return find_files(path), wanted, layout, flag(text_ids, "text_ids")
