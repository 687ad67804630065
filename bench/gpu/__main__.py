"""python -m bench.gpu MODULE[:FUNCTION] [ARGUMENT ...] [--data FOLDER] [--tiny]"""

import argparse
import importlib
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("program")
parser.add_argument("arguments", nargs="*")
parser.add_argument("--data", type=Path)
parser.add_argument("--tiny", action="store_true")
options = parser.parse_args()
module, _, function = options.program.partition(":")
program = getattr(importlib.import_module(f"bench.gpu.{module}"), function or "main")
program(options.data, options.tiny, *options.arguments)
