import gc
import signal

import pytest


@pytest.fixture
def ctrl_c():
    """A test runner in the background may have been told to ignore it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def no_collection():
    """Freeing must not wait for the garbage collector."""
    gc.disable()
    yield
    gc.enable()
