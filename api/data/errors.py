"""The error for bad input. It says where the fault is, and which option helps, in fields that a program can read."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Option(NamedTuple):
    """An argument that a message names, perhaps with a value to pass."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return self.name if self.value is ... else f"{self.name}={self.value!r}"


class InputError(ValueError):
    """A file or an argument that cannot be used as it is.

    The message is made of text and `Option`s, so that Python can advise ``header=True`` where the command line
    advises ``--header``.

    Attributes
    ----------
    file : pathlib.Path or None
    line : int or None
        The line of a text file, from 1.
    row : int or None
        The row of a table, an array or a batch of events, from 0.
    option : str or None
        The first argument that the message names.

    Examples
    --------
    >>> import coresift as cs, pathlib
    >>> _ = pathlib.Path("roads.csv").write_text("from,to,km\\na,b,3\\nb,c,far\\n")
    >>> try:
    ...     cs.read_graph("roads.csv", weight="km")
    ... except cs.InputError as error:
    ...     print(error.file, error.line)
    roads.csv 3
    """

    def __init__(
        self, *parts: str | Option, file: Path | None = None, line: int | None = None, row: int | None = None
    ) -> None:
        super().__init__(*parts)
        self.file = file
        self.line = None if line is None else int(line)
        self.row = None if row is None else int(row)

    @property
    def option(self) -> str | None:
        return next((part.name for part in self.args if isinstance(part, Option)), None)

    def message(self, spell: Callable[[Option], str] = str) -> str:
        """Return the whole message, with each option as `spell` writes it."""
        problem = "".join(spell(part) if isinstance(part, Option) else part for part in self.args)
        if self.file is None:
            return problem
        return f"{self.file}: {problem}" if self.line is None else f"{self.file}, line {self.line}: {problem}"

    def __str__(self) -> str:
        return self.message()
