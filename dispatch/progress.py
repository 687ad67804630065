"""The progress bar."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

DELAY_SECONDS = 1.0  # shorter work shows nothing


@contextlib.contextmanager
def progress_bar(total: int, wanted: bool | None) -> Iterator[Callable[[int], None]]:
    """Show a bar of `total` items, and yield a function that any thread may call with its newly finished ones.

    If `wanted` is None, the bar shows on a terminal and in a notebook.
    """
    if wanted is None:
        wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not wanted:
        yield lambda _: None
        return
    from tqdm import tqdm

    lock = threading.Lock()
    layout = "{percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left"
    with tqdm(total=total, delay=DELAY_SECONDS, leave=False, miniters=0, bar_format=layout) as bar:

        def advance(items: int) -> None:
            with lock:
                bar.update(items)

        yield advance
