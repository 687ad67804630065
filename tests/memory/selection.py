"""The rows of the table of memory for submodular selection."""

import coresift as cs
from tests.memory.inputs import ROWS
from tests.memory.measure import Call

CALLS = {
    "FacilityLocation by a sample": Call(ROWS, lambda x: cs.maximize(cs.FacilityLocation(x), 3, method="sample")),
}
