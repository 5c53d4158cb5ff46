"""How long scheduling pauses when the leading manager, or its database, fails under load.

    python -m benchmarks.failover [--rounds 3]

Each figure runs from the fault to the start of a job that a new client submits just after it.
It needs root, for a test host with a Docker engine, and PostgreSQL's programs.
"""

import argparse
import io
import shutil
import statistics
import time
from contextlib import ExitStack, nullcontext, redirect_stdout

from tests.standby.pair import Pair
from tests.testbed.machine import short_folder
from tests.testbed.network import Network, running_hosts
from tests.testbed.postgres import Postgres

TARGET = 10


def measure(rounds):
    with ExitStack() as stack, redirect_stdout(io.StringIO()):
        folder, postgres = short_folder(), Postgres()
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.callback(postgres.remove)
        hosts = running_hosts()
        if not hosts:
            network = Network.private(short_folder())
            stack.callback(network.remove)
            hosts = [network.add_host()]
        database = stack.enter_context(postgres.start().database())
        with Pair(folder, hosts[0], database) as pair, pair.load():
            faults = {
                "no fault": nullcontext,
                "leader killed": pair.leader_killed,
                "leader frozen": pair.leader_frozen,
                "PostgreSQL restarted": lambda: pair.database_restarted(postgres),
            }
            times = {name: [] for name in faults}
            for _ in range(rounds):
                for name, fault in faults.items():
                    pair.run_job()
                    began = time.monotonic()
                    with fault():
                        pair.run_job()
                        times[name].append(time.monotonic() - began)
        return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    times = measure(parser.parse_args().rounds)
    for name, seconds in times.items():
        verdict = "met" if max(seconds) <= TARGET else "MISSED"
        print(
            f"{name:22} median {statistics.median(seconds):4.1f} s, "
            f"longest {max(seconds):4.1f} s (target {TARGET} s: {verdict})"
        )


if __name__ == "__main__":
    main()
