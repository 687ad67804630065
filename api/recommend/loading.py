"""`load_model`: reads a saved ALS model without knowing beforehand whether it is implicit or explicit."""

from coresift.data.archive import File
from coresift.recommend.explicit import ExplicitALS
from coresift.recommend.implicit import ImplicitALS
from coresift.recommend.model_file import FORMAT


def load_model(path: File) -> ImplicitALS | ExplicitALS:
    """Read a model that `ImplicitALS.save`, `ExplicitALS.save` or ``coresift train`` wrote.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.ExplicitALS().fit(cs.Ratings.from_arrays([1, 2], [7, 7], [5, 3])).save("stars.npz")
    >>> cs.load_model("stars.npz")
    <ExplicitALS: 20 factors, 2 users, 1 items>
    """
    with FORMAT.reading(path) as (header, archive):
        return (ImplicitALS if header["implicit"] else ExplicitALS)._restore(header, archive)
