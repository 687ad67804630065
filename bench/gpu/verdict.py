"""Compares one kernel family with the CPU, as its first use on a card does."""

import json
import sys

from coresift.dispatch.devices import require_gpu
from coresift.dispatch.verdicts import check

CARD = "card: "


def main(data, tiny, family):
    gpu = require_gpu(0)
    print(CARD + json.dumps({"name": gpu.name, **gpu.versions()}))
    if fault := check(gpu, family):
        sys.exit(f"{gpu.name}: {fault}")
    print(f"{family} gives the CPU's results")
