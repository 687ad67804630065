"""Lets commands share groups of options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass among a command's parameters, in that parameter's place."""
    own = inspect.signature(command).parameters
    groups = {
        name: kind for name in own if isinstance(kind := own[name].annotation, type) and dataclasses.is_dataclass(kind)
    }

    @functools.wraps(command)
    def flat(**options: Any) -> None:
        for name, kind in groups.items():
            options[name] = kind(**{field.name: options.pop(field.name) for field in dataclasses.fields(kind)})
        command(**options)

    fields = [
        field.replace(kind=field.KEYWORD_ONLY)
        for name in own
        for field in (inspect.signature(groups[name]).parameters.values() if name in groups else [own[name]])
    ]
    vars(flat)["__signature__"] = inspect.Signature(fields)
    flat.__annotations__ = {field.name: field.annotation for field in fields}
    return flat
