from functools import partial

import pytest

from tests.manager.conftest import database  # noqa: F401
from tests.manager.harness import Bench
from tests.tenancy import sites


@pytest.fixture
def bench(tmp_path, database, monkeypatch):  # noqa: F811
    """A shared site, on each kind of database."""
    monkeypatch.setattr("jupyter_slots.manager.tenancy.system._PATIENCE", 60)
    with Bench(tmp_path, **database) as bench:
        yield bench


@pytest.fixture
def share(bench):
    return partial(sites.share, bench.client, bench.url)
