"""The progress bar."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

DELAY_SECONDS = 1.0  # shorter work shows nothing
LAYOUT = "{percentage:3.0f}%|{bar}| {elapsed} so far, {remaining} left"


class _DelayedBar:
    """Makes tqdm's bar only when it is due, since that takes longer than a small call."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done = 0
        self._started = time.time()
        self._lock = threading.Lock()
        self._bar: Any = None

    def __enter__(self) -> Callable[[int], None]:
        return self._advance

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def _advance(self, items: int) -> None:
        with self._lock:
            self._done += items
            if self._bar is None and time.time() - self._started >= DELAY_SECONDS:
                from tqdm import tqdm

                self._bar = tqdm(total=self._total, delay=DELAY_SECONDS, leave=False, miniters=0, bar_format=LAYOUT)
                self._bar.start_t = self._bar.last_print_t = self._started
            if self._bar is not None:
                self._bar.update(self._done - self._bar.n)


def progress_bar(total: int, wanted: bool | None) -> contextlib.AbstractContextManager[Callable[[int], None]]:
    """Show a bar of `total` items in a block, which gets a function that any thread may call with its finished ones.

    If `wanted` is None, the bar shows on a terminal and in a notebook.
    """
    if wanted is None:
        wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return _DelayedBar(total) if wanted else contextlib.nullcontext(lambda _: None)
