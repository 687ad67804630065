"""`load_model`: reads a saved model of whichever kind its file names."""

import importlib
from typing import Any

from coresift.data.archive import File
from coresift.recommend.model import Model
from coresift.recommend.model_file import FORMAT, MODULES, model_name


def model_class(name: str) -> type[Model[Any]]:
    """Import the model that is so named in `MODULES`."""
    kind: type[Model[Any]] = getattr(importlib.import_module(f"coresift.recommend.{MODULES[name]}"), name)
    return kind


def load_model(path: File) -> Model[Any]:
    """Read a file that a model's ``save``, or ``coresift train``, wrote.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.ExplicitALS().fit(cs.Ratings.from_arrays([1, 2], [7, 7], [5, 3])).save("stars.npz")
    >>> cs.load_model("stars.npz")
    <ExplicitALS: 20 factors, 2 users, 1 items>
    """
    with FORMAT.reading(path) as (header, archive):
        return model_class(model_name(header))._restore(header, archive)
