"""A first row is a header only if its words are no ids, which the top of a long file cannot prove."""

from coresift.io.cells import Cells
from coresift.io.edge_list.header import words_at, words_recur
from coresift.io.edge_list.records import cut
from coresift.io.passages import Passage
from coresift.io.rows import part_comments, without_empty

Question = tuple[list[list[str]], list[int]]
"""Rows, and the places of their words."""


class RecurrenceError(Exception):
    """A word that was taken for part of a header is an id, so the file must be read again."""


class Recurrence:
    """Assumes that words which do not recur at the top never do, and watches the rest of the file for them."""

    def __init__(self) -> None:
        self._assumed: list[Question] = []
        self._disproved: list[Question] = []

    def __call__(self, rows: list[list[str]], places: list[int], below: Cells) -> bool:
        if (rows, places) in self._disproved or words_recur(rows, places, below):
            return True
        self._assumed.append((rows, places))
        return False

    def watch(self, passage: Passage, separator: str, comments: bool | None) -> None:
        for question in self._assumed:
            # In quotes, a quote is doubled and a tab may have become a blank.
            starts = (word.split('"')[0].split(" ")[0] for word in words_at(*question))
            if any(start[:1] in passage.text and start in passage.text for start in starts):
                rows = part_comments(without_empty(passage.lines()), comments)[0]
                if len(rows) and words_recur(*question, cut(rows, separator)):
                    self._disproved.append(question)
                    self._assumed = []
                    raise RecurrenceError
