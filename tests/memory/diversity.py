"""The rows of the table of memory for diversity."""

import coresift as cs
from tests.memory.inputs import ROWS
from tests.memory.measure import Call

CALLS = {
    "farthest_points": Call(ROWS, lambda x: cs.farthest_points(x, 5)),
}
