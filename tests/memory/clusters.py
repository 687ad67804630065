"""The rows of the table of memory for clusters."""

import coresift as cs
from tests.memory.inputs import ROWS
from tests.memory.measure import Call

CALLS = {
    "KMeans": Call(ROWS, lambda x: cs.KMeans(3, n_init=1, max_iter=2).fit(x)),
}
