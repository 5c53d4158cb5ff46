from functools import partial

import pytest

from tests.manager.conftest import database  # noqa: F401
from tests.manager.harness import Bench
from tests.tenancy import sites


@pytest.fixture
def bench(tmp_path, database):  # noqa: F811
    """A shared site, on each kind of database."""
    with Bench(tmp_path, **database) as bench:
        yield bench


@pytest.fixture
def share(bench):
    return partial(sites.share, bench.client, bench.url)
