"""`read_ratings`."""

import logging
from typing import Any, Literal, NamedTuple, Unpack

from coresift.data import pairs
from coresift.data.ratings import Ratings, ratings_on_workers
from coresift.data.records import Plan
from coresift.data.roles import Column
from coresift.data.worker_records import have_parts, read_on_workers
from coresift.dispatch.settings import flag
from coresift.io.files import open_sources
from coresift.io.options import FileKeywords, FileOptions, Paths, checked_options

_log = logging.getLogger("coresift")


class RatingFiles(NamedTuple):
    plans: list[Plan]
    options: FileOptions


def open_ratings(
    path: Paths,
    user: Any = None,
    item: Any = None,
    value: Any = None,
    time: Any = None,
    *,
    progress: Any = None,
    on_workers: Any = False,
    **keywords: Unpack[FileKeywords],
) -> RatingFiles:
    """Check the arguments of `read_ratings`, and open its files."""
    wanted = pairs.rating_roles(user, item, value, time)
    options = checked_options(
        keywords, wanted.values(), progress, min_columns=2, on_workers=flag(on_workers, "on_workers")
    )
    return RatingFiles([pairs.rating_plan(source, wanted) for source in open_sources(path, options, wanted)], options)


def read_ratings_with_notes(*arguments: Any, **keywords: Any) -> tuple[Ratings, list[str]]:
    """As `read_ratings`. The notes say which columns were taken for what, and what was passed over."""
    files = open_ratings(*arguments, **keywords)
    if have_parts(files.plans):
        records = read_on_workers(files.plans, pairs.RATING_IDS, files.options.ids)
        return ratings_on_workers(records, pairs.value_name(files.plans)), list(records.notes)
    return Ratings._from_plans(files.plans, files.options.ids)


def read_ratings(
    path: Paths,
    user: Column | None = None,
    item: Column | None = None,
    value: Column | Literal[False] | None = None,
    time: Column | Literal[False] | None = None,
    *,
    on_workers: bool = False,
    **options: Unpack[FileKeywords],
) -> Ratings:
    """Read ratings, counts or a log of events: a table, a user's items on each line, or a matrix.

    Zeros and repeated pairs are kept, and so is the order of each user's lines. The ``coresift`` logger says which
    columns were taken for what, and what was passed over.

    Parameters
    ----------
    path : path, or list of paths
        A file, a folder or a pattern, as for `read_table`. A folder's tables of only users or only items are left out.
    user, item : str or int, optional
        Columns, by name or by number from 0. By default, those with a usual name, such as ``userId`` or ``customer``
        and ``movieId`` or ``product``; without a header, the first two.
    value : str, int or False, optional
        By default, the column with a name such as ``rating``, ``weight``, ``plays`` or ``count``; without a header,
        the third, unless it holds dates or Unix times. With no such column, or with False, each value is 1.
        True and false, or yes and no, are 1 and 0.
    time : str, int or False, optional
        Numbers or dates, which are UTC unless they name a zone. By default, the column with a name such as
        ``timestamp`` or ``date``; without a header, the one after the value. False reads no times.
    on_workers : bool, default False
        With a client in force, the workers read the files, and the ratings stay there, as those of a Dask frame do in
        `Ratings.from_frame`. If a worker cannot see the files, the client reads them, and logs a warning.
    **options
        Those of `read_table`, such as ``separator``, ``skip_missing`` and ``time_format``.

    Raises
    ------
    InputError
        For a malformed or ambiguous file or folder. It names the file and the line, and the option that helps.

    Examples
    --------
    >>> import coresift as cs, pathlib
    >>> _ = pathlib.Path("stars.csv").write_text("movieId,userId,rating\\n007,1,4.5\\n300,1,0\\n007,2,3\\n")
    >>> ratings = cs.read_ratings("stars.csv")
    >>> ratings.user_ids.tolist(), ratings.item_ids.tolist(), ratings.n_ratings
    ([1, 2], ['007', '300'], 3)
    """
    ratings, notes = read_ratings_with_notes(path, user, item, value, time, on_workers=on_workers, **options)
    for note in notes:
        _log.info("%s", note)
    return ratings
