import os

import pytest
from durable_support import box_kit

from benchmarks import postgres


@pytest.fixture
def kit():
    with box_kit() as kit:
        yield kit


@pytest.fixture
def store(tmp_path):
    """Where a test that restarts its node keeps its actors."""
    return tmp_path / "store.db"


@pytest.fixture(scope="session")
def server():
    """The URL of a real PostgreSQL."""
    if why := postgres.missing():
        (pytest.fail if os.environ.get("SWACTOR_NO_SKIPS") == "1" else pytest.skip)(why)
    with postgres.any_server() as url:
        yield url


@pytest.fixture
def url(server):
    """The URL of a store that no node has used yet."""
    with postgres.new_schema(server) as url:
        yield url
