"""``python -m coresift``."""

import sys

from coresift.cli import main

if __name__ == "__main__":
    sys.exit(main())
