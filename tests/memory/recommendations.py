"""The rows of the table of memory for recommendations."""

import coresift as cs
from tests.memory.inputs import RATINGS
from tests.memory.measure import Call

CALLS = {
    "ImplicitALS": Call(RATINGS, lambda r: cs.ImplicitALS(8, iterations=1).fit(r)),
}
