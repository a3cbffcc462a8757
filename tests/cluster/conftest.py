import pytest
from durable_support import box_kit


@pytest.fixture
def kit():
    with box_kit() as kit:
        yield kit


@pytest.fixture
def store(tmp_path):
    """Where a test that restarts its node keeps its actors."""
    return tmp_path / "store.db"
