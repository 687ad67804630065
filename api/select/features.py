"""`FeatureBased`: a concave function of each feature's sum over the picks."""

from typing import Any

import numpy as np

from coresift.data import arrays
from coresift.data.row_index import row_index
from coresift.kernels.gain import Kind
from coresift.select.lists import ListObjective, as_lists, by_column, positive_entries, used_columns
from coresift.select.objective import Objective

CONCAVE = {"sqrt": Kind.SQRT, "log": Kind.LOG, "sigmoid": Kind.SIGMOID}


class FeatureBased(Objective):
    """Rewards having much of every feature: ``f(S) = Σ w[j] * g(Σ X[i, j] for i in S)``.

    Parameters
    ----------
    X : array, DataFrame or sparse matrix
        The amount of each feature (column) in each row. None may be negative.
    concave : {"sqrt", "log", "sigmoid"}
        g(x) is ``√x``, ``ln(1 + x)`` or ``x / (1 + x)``.
    weights : array, Series or mapping, optional
        One for each column. A mapping, or a Series beside a DataFrame, goes by the columns' names.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.maximize(cs.FeatureBased([[9, 0], [9, 0], [0, 4]]), 2).gains
    array([3., 2.])
    """

    def __init__(self, X: Any, concave: str = "sqrt", *, weights: Any = None) -> None:
        kind = CONCAVE[arrays.choice(concave, "concave", CONCAVE)]
        rows = positive_entries(X, "X")
        items, item_weights = used_columns(rows, by_column(weights, X), "column of X")
        values = rows.data.astype(np.float64)
        lists = as_lists(kind, rows.indptr, items, values, item_weights, np.zeros(len(item_weights)))
        super().__init__(ListObjective(lists), index=row_index(X))
