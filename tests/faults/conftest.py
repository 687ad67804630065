import gc

import pytest


@pytest.fixture
def no_collection():
    """Freeing must not wait for the garbage collector."""
    gc.disable()
    yield
    gc.enable()
