"""The programs that ``gpu_check.py`` runs on a card. Each module has ``main(data, tiny)``.

`data` is the folder of real data, or None. With `tiny`, the inputs are small enough for the shim.
"""

import json

FIGURE = "figure: "


def figure(work, name, value, unit=""):
    """Print a verified number, in the form that the driver gathers for the report."""
    entry = {"work": work, "name": name, "value": float(f"{value:.6g}"), "unit": unit}
    print(FIGURE + json.dumps(entry, ensure_ascii=False))
