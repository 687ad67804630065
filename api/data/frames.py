"""Data frames of pandas, polars and Arrow, in and out, through narwhals."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

FrameLibrary = Literal["pandas", "polars", "pyarrow"]
LIBRARIES = ("pandas", "polars", "pyarrow")


def is_frame(value: Any) -> bool:
    """Return whether `value` is a table of pandas, polars or Arrow. No library is imported to find out."""
    if type(value).__module__.partition(".")[0] not in LIBRARIES:
        return False
    import narwhals

    return narwhals.dependencies.is_into_dataframe(value)


def to_frame(columns: Mapping[str, NDArray[Any]], library: FrameLibrary) -> Any:
    """Return equally long columns as a frame of `library`. It shares no memory with them."""
    import importlib.util

    import narwhals

    if library not in LIBRARIES:
        raise ValueError(f"library must be 'pandas', 'polars' or 'pyarrow', not {library!r}")
    if importlib.util.find_spec(library) is None:
        raise ImportError(f"to_frame needs {library}; install it, or pass library='pyarrow'")
    # Each library infers the type of Python objects from a list; polars would keep an object array opaque.
    values = {name: column.tolist() if column.dtype == object else np.array(column) for name, column in columns.items()}
    return narwhals.from_dict(values, backend=library).to_native()
