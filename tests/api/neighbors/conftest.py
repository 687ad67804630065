import pytest

from coresift.neighbors import cells, nearest


@pytest.fixture
def small_cells(monkeypatch):
    """Let a few hundred rows take the ways of many thousands."""
    monkeypatch.setattr(cells, "MIN_CELL_ROWS", 16)
    monkeypatch.setattr(nearest, "MIN_GROUPED_ROWS", 100)
    monkeypatch.setattr(nearest, "MIN_QUERIES_PER_CELL", 1)
