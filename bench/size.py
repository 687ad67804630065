"""The size of a run. `conftest` sets it before any benchmark is imported."""

quick = False


def sized(full, small=None):
    return full if not quick else full // 20 if small is None else small
