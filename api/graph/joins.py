"""Finds which ends' values a `send` function reads, from its bytecode (join elimination: Gonzalez et al., OSDI 2014).

Wherever there is doubt, an end counts as read.
"""

import dis
import inspect
import re
from types import CodeType
from typing import Any

_READS_FRAMES = frozenset({"locals", "vars", "eval", "exec", "f_locals", "getargvalues"})


def _loaded_names(code: CodeType) -> set[str]:
    """Return the local variables that some code touches, also through an inner function."""
    names = set(code.co_cellvars)
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.haslocal:
            names.update(instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval])
    return names


def sides_read(send: Any) -> tuple[bool, bool]:
    """Return whether `send` may read its first argument, and its second."""
    first = int(inspect.ismethod(send))
    function = send.__func__ if first else send
    if not inspect.isfunction(function):
        return True, True
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    if rest := inspect.getargs(code).varargs:
        names += (rest,) * 3
    if len(names) < first + 2 or _READS_FRAMES.intersection(code.co_names):
        return True, True
    # NumExpr and pandas look up the names in a formula among their caller's variables.
    texts = " ".join(text for text in code.co_consts if isinstance(text, str) and text != function.__doc__)
    used = _loaded_names(code) | set(re.findall(r"\w+", texts))
    source, target = names[first : first + 2]
    return source in used, target in used
