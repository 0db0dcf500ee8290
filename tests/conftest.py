import pytest


@pytest.fixture
def split_small_work(monkeypatch):
    """Make plans use every thread that they are given, however small the problem."""
    from lanewise.api import cache
    from lanewise.primitives import partition

    monkeypatch.setattr(partition, "WORK_PER_THREAD", 1e-9)
    cache.clear()
    yield
    cache.clear()
