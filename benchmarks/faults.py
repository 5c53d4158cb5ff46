"""Notebooks, jobs, arrays and shells on two hosts, through kills and partitions. It needs root.

    python -m benchmarks.faults

It exits with 1 if work was lost or repeated, slots were granted twice, or in the end the
database and the containers disagree. Each violation is also printed when it is found.
"""

import argparse
import shutil
import signal
import sys
import time
from contextlib import ExitStack

from tests.cluster.faults.run import run_faults
from tests.testbed.machine import short_folder
from tests.testbed.network import Network


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", action="store_true", help="keep the site's logs and database")
    args, began = parser.parse_args(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the hosts are removed
    with ExitStack() as stack:
        hosts, site = short_folder(), short_folder()
        for folder in [hosts] if args.keep else [hosts, site]:
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
        network = Network.private(hosts)
        stack.callback(network.remove)
        print(f"The site is in {site}", flush=True)
        report = run_faults(network, site, args.faults, args.seed)
    print(f"\nSeed {args.seed}, {(time.monotonic() - began) / 60:.0f} minutes")
    for what, number in sorted(report.counts.items()):
        print(f"{number:>7}  {what}")
    print(f"{len(report.violations):>7}  violations", *report.violations, sep="\n")
    return 1 if report.violations else 0


if __name__ == "__main__":
    sys.exit(main())
