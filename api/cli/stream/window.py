"""A sliding window over the events of a stream."""

import re
from collections import OrderedDict
from decimal import Decimal

from coresift.io.events import Event
from coresift.io.events.times import Span, Time

Edge = tuple[int | str, int | str]

LATEST_SECONDS = 10**11  # the year 5138: a larger time counts in a finer unit
# 20241231, or a spreadsheet's count of days from 1900.
_DATE_AS_NUMBER = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]|[34][0-9]{4}([.,][0-9]+)?")


class Window:
    """Holds the time of each edge's latest insertion, oldest first, and nothing of the events before it."""

    def __init__(self, span: Span, directed: bool) -> None:
        self._span, self._directed = span, directed
        self._latest: OrderedDict[Edge, Decimal] = OrderedDict()
        self._now: Time | None = None

    def advance(self, event: Event) -> list[Edge]:
        """Take in an event, and return the edges whose latest one is now a whole span old."""
        now = self._now = self._checked(event.time)
        edge = event.source, event.target
        if not self._directed and edge[::-1] in self._latest:
            edge = event.target, event.source
        self._latest.pop(edge, None)
        if event.inserts and event.source != event.target:
            self._latest[edge] = now.value
        expired = []
        while self._latest and now.value - next(iter(self._latest.values())) >= self._span.length:
            expired.append(self._latest.popitem(last=False)[0])
        return expired

    def _checked(self, time: Time | None) -> Time:
        if time is None:
            raise ValueError("--window needs a time for each event; if there is a column of times, give --time")
        if self._now is None:
            self._check_unit(time)
        elif time.value < self._now.value:
            raise ValueError(f"the time goes back from {self._now.text} to {time.text}; --window needs events in order")
        return time

    def _check_unit(self, time: Time) -> None:
        if time.is_date and not self._span.in_seconds:
            raise ValueError("the times are dates, so --window needs a unit, as in 7d, 12h or 30s")
        if time.is_date or not self._span.in_seconds:
            return
        if time.value >= LATEST_SECONDS or _DATE_AS_NUMBER.fullmatch(time.text):
            raise ValueError(f"the time {time.text} seems not to be in seconds; give --window as a number in its unit")
