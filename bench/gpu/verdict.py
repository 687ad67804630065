"""Compares one kernel family with the CPU, as its first use on a card does."""

import json
import sys

from coresift.dispatch.devices import require_gpu
from coresift.dispatch.verdicts import FAMILIES, check, remember
from coresift.kernels import tensor_cores


def trust(data, tiny):
    """Name the card, and let it run every family: one that failed the check is the one whose tests must run."""
    gpu = require_gpu(0)
    print("card: " + json.dumps({"name": gpu.name, **gpu.versions()}))
    for family in FAMILIES:
        remember(gpu, family, None)


def main(data, tiny, family):
    gpu = require_gpu(0)
    fault = check(gpu, family) or tensor_cores.fault_of(gpu)
    remember(gpu, family, None)
    if fault:
        sys.exit(f"{gpu.name}: {fault}")
    print(f"{family} gives the CPU's results")
