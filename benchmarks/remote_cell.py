"""A cell on another host against one on a personal site, both in containers. It needs root.

    python -m benchmarks.remote_cell

Both use the same image, and they take turns. It exits with 1 if the target is missed.
"""

import argparse
import os
import shutil
import statistics
import sys
import time
from contextlib import ExitStack
from unittest import mock

from tests.cluster.cluster import IMAGE, Cluster, RemoteNotebook
from tests.site import Site
from tests.testbed.machine import short_folder
from tests.testbed.network import Network

TARGET = 1.5
OUTPUT = "for _ in range(100): print('x' * 999_999, flush=True)"
ARGV = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]


def measure(notebook, code, printed):
    """Seconds until both the reply and the idle status have arrived."""
    sizes = []

    def count(message):
        sizes.append(len(message["content"].get("text", "")))

    start = time.perf_counter()
    reply = notebook.client.execute_interactive(code, output_hook=count, timeout=120)
    seconds = time.perf_counter() - start
    assert (reply["content"]["status"], sum(sizes)) == ("ok", printed)
    return seconds


def compare(name, notebooks, code, printed, rounds):
    times = {notebook: [] for notebook in notebooks}
    for turn in range(rounds + 1):
        for notebook in notebooks[:: 1 if turn % 2 else -1]:
            times[notebook].append(1000 * measure(notebook, code, printed))
    local, remote = (statistics.quantiles(times[notebook][1:]) for notebook in notebooks)
    figures = "".join(f"{q[1]:.2f} ({q[0]:.2f}-{q[2]:.2f})".rjust(28) for q in (local, remote))
    print(f"{name:<24}{figures}{remote[1] / local[1]:>7.2f}x", flush=True)
    return remote[1] / local[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=500)
    rounds = max(2, parser.parse_args().rounds)
    with ExitStack() as stack:
        folders = [short_folder() for _ in range(3)]
        for folder in folders:
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        network = Network.private(folders[0])
        stack.callback(network.remove)
        host = network.add_host()
        cluster = stack.enter_context(Cluster(folders[1], [host]))
        personal = stack.enter_context(Site(folders[2], host.docker_host))

        # The same size for both, and one that neither is throttled by.
        size = {"cpu": 1, "mem": "1G"}
        name = personal.kernelspec("measured", ARGV, image=IMAGE, slots=size)
        notebooks = []
        for variables, home in (
            ({}, personal.home),
            (cluster.variables("alice"), cluster.home("alice")),
        ):
            with mock.patch.dict(os.environ, personal.variables | variables):
                notebooks.append(stack.enter_context(RemoteNotebook(home, name)))
        sessions = personal.sessions() + cluster.site.sessions()
        assert [s.kernels[0].endpoint.transport for s in sessions] == ["ipc", "tunnel"]

        print(f"{'ms: median (quartiles)':<24}{'local':>28}{'remote':>28}   ratio")
        ratio = compare("round trip", notebooks, "1 + 1", 0, rounds)
        compare("100 MB of output", notebooks, OUTPUT, 10**8, 5)
    print(f"The round trip's target of {TARGET}x is {'met' if ratio <= TARGET else 'MISSED'}.")
    return 0 if ratio <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
