"""The rows of the table of memory for graphs."""

import coresift as cs
from tests.memory.inputs import GRAPHS
from tests.memory.measure import Call

CALLS = {
    "closeness": Call(GRAPHS, lambda g: cs.closeness(g, [0])),
}
