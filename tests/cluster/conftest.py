import shutil

import pytest

from tests.cluster.cluster import Cluster
from tests.testbed.machine import short_folder


@pytest.fixture(scope="package")
def cluster(hosts):
    folder = short_folder()
    with Cluster(folder, hosts) as cluster:
        yield cluster
    shutil.rmtree(folder)
