"""A sliding window over the events of a stream."""

import re
from collections import OrderedDict
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from numpy.typing import NDArray

from coresift.data.archive import expect, packed_ids, unpacked_ids
from coresift.data.ids import object_array
from coresift.graph.dynamic.closeness import FORMAT
from coresift.io.events import Event
from coresift.io.events.times import Span, Time

Edge = tuple[int | str, int | str]

LATEST_SECONDS = 10**11  # the year 5138: a larger time counts in a finer unit
# 20241231, or a spreadsheet's count of days from 1900.
_DATE_AS_NUMBER = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]|[34][0-9]{4}([.,][0-9]+)?")


class Window:
    """Holds the time of each edge's latest insertion, oldest first, and nothing of the events before it."""

    def __init__(self, span: Span, directed: bool) -> None:
        self.span, self._directed = span, directed
        self._latest: OrderedDict[Edge, Decimal] = OrderedDict()
        self._now: Time | None = None
        self._unit_checked = False
        self.looped: set[int | str] = set()
        """The vertices with a loop in the window. It joins them to nothing, but they count."""

    @property
    def n_edges(self) -> int:
        """Without the loops."""
        return len(self._latest) - len(self.looped)

    def advance(self, event: Event) -> list[Edge]:
        """Take in an event, and return the edges whose latest one is now a whole span old, loops apart."""
        now = self._now = self._checked(event.time)
        edge = event.source, event.target
        if not self._directed and edge[::-1] in self._latest:
            edge = event.target, event.source
        self._latest.pop(edge, None)
        if event.inserts:
            self._latest[edge] = now.value
        if event.source == event.target:
            (self.looped.add if event.inserts else self.looped.discard)(event.source)
        expired = []
        while self._latest and now.value - next(iter(self._latest.values())) >= self.span.length:
            u, v = self._latest.popitem(last=False)[0]
            if u == v:
                self.looped.remove(u)
            else:
                expired.append((u, v))
        return expired

    def _checked(self, time: Time | None) -> Time:
        if time is None:
            raise ValueError("--window needs a time for each event; if there is a column of times, give --time")
        if not self._unit_checked:
            self._check_unit(time)
            self._unit_checked = True
        if self._now is not None and time.value < self._now.value:
            raise ValueError(f"the time goes back from {self._now.text} to {time.text}; --window needs events in order")
        return time

    def _check_unit(self, time: Time) -> None:
        if self._now is not None and time.is_date != self._now.is_date:
            raise ValueError(f"the time {time.text} is not of the kind of the saved state's last, {self._now.text}")
        if time.is_date and not self.span.in_seconds:
            raise ValueError("the times are dates, so --window needs a unit, as in 7d, 12h or 30s")
        if time.is_date or not self.span.in_seconds:
            return
        if time.value >= LATEST_SECONDS or _DATE_AS_NUMBER.fullmatch(time.text):
            raise ValueError(f"the time {time.text} seems not to be in seconds; give --window as a number in its unit")

    def copy(self) -> Self:
        other = type(self)(self.span, self._directed)
        other._latest, other._now, other.looped = self._latest.copy(), self._now, self.looped.copy()
        return other

    def stored(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Return the fields that a saved state gets. Times are text, so that they stay exact."""
        now = self._now and [str(self._now.value), self._now.text, self._now.is_date]
        header = {"window": {"length": str(self.span.length), "in_seconds": self.span.in_seconds, "now": now}}
        entries = object_array((*edge, str(time)) for edge, time in self._latest.items())
        return header, {"window": packed_ids(entries)}

    @classmethod
    def saved_in(cls, path: Path) -> Self | None:
        """Return the window of a saved state, or None if it ran without one."""
        with FORMAT.reading(path) as (header, archive):
            if (fields := header.get("window")) is None:
                return None
            window = cls(Span(Decimal(fields["length"]), bool(fields["in_seconds"])), header["directed"])
            if fields["now"]:
                value, text, is_date = fields["now"]
                window._now = Time(Decimal(value), text, is_date)
            window._latest.update(((u, v), Decimal(time)) for u, v, time in unpacked_ids(archive["window"]))
            window.looped = {u for u, v in window._latest if u == v}
            expect(window.span.length > 0)
            return window
