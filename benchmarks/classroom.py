"""A class of 30 starts kernels within ten seconds, on a real JupyterHub. It needs root.

    python -m benchmarks.classroom [--students 30] [--rounds 1] [--cold]

Each student has a server of their own. They start plain local kernels, and then scheduled ones, at
the same moments. The figure is the time from the first request until the last has run a cell.
Each lesson begins once the machine is at rest, and each round has a new Hub, agent and class.
With --cold the agent makes no container or kernel ahead.
"""

import argparse
import io
import shutil
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout

import psutil

from tests.hub.hub import Hub, HubNotebook
from tests.hub.test_service import LOCAL_SERVERS
from tests.testbed.machine import short_folder
from tests.testbed.network import Network, running_hosts
from tests.waiting import wait_for

TARGET, COLD_TARGET = 1.8, 1.5
WITHIN = 10
AT_REST = 25  # percent of the machine


def lesson(hub, students, kernel):
    """Seconds until the last is ready, and the longest that any one waited."""

    def start(number, student):
        time.sleep(max(0, began + WITHIN * number / len(students) - time.monotonic()))
        asked = time.monotonic()
        id = hub.call("POST", f"/user/{student}/api/kernels", {"name": kernel})["id"]
        assert HubNotebook(hub, student, id).run("print(6 * 7)").stdout == "42"
        return id, time.monotonic() - began, time.monotonic() - asked

    wait_for(lambda: max(psutil.cpu_percent(1) for _ in range(3)) < AT_REST, 300)
    print(f"Starting {kernel} for each student.", file=sys.stderr)
    with ThreadPoolExecutor(len(students)) as pool:
        began = time.monotonic()
        ids, ready, waited = zip(*pool.map(start, range(len(students)), students), strict=True)
        paths = [f"/user/{s}/api/kernels/{id}" for s, id in zip(students, ids, strict=True)]
        list(pool.map(lambda path: hub.call("DELETE", path), paths))
    wait_for(lambda: not hub.site.sessions())
    return max(ready), max(waited)


def one_round(students, cold):
    """What `lesson` gives for plain kernels, and for scheduled ones."""
    agent = ["--CpuPlugin.overcommit=8", *["--AgentConfig.warm_kernels=0"] * cold]
    with ExitStack() as stack, redirect_stdout(io.StringIO()):
        folder = short_folder()
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if not (hosts := running_hosts()):
            network = Network.private(short_folder())
            stack.callback(network.remove)
            hosts = [network.add_host()]
        extra = LOCAL_SERVERS.format(homes=folder / "homes")
        extra += f'c.Spawner.environment = {{"JUPYTER_RUNTIME_DIR": "{folder}/run"}}\n'
        # On TCP, thirty plain kernels that start together take each other's ports.
        extra += 'c.SimpleLocalProcessSpawner.args += ["--KernelManager.transport=ipc"]'
        with Hub(folder, hosts[0], extra, "16G", students, agent, args=[]) as hub:
            # The tests' usual size is too small for a warm kernel.
            hub.describe(presets={"small": {"slots": {"cpu": 0.5, "mem": "512M"}}})
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(hub.spawn, students))
            return lesson(hub, students, "python3"), lesson(hub, students, "slots-python3")


def describe(sample, digits=1):
    figures = statistics.median(sample), min(sample), max(sample)
    median, least, most = (f"{figure:.{digits}f}" for figure in figures)
    return f"{median} ({least}-{most})" if len(sample) > 1 else median


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--students", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=1, help="report their median and range")
    parser.add_argument("--cold", action="store_true")
    args = parser.parse_args()
    students = [f"student{n:02}" for n in range(1, args.students + 1)]
    rounds = [one_round(students, args.cold) for _ in range(max(1, args.rounds))]
    for name, lessons in zip(("plain", "scheduled"), zip(*rounds, strict=True), strict=True):
        ready, waited = map(describe, zip(*lessons, strict=True))
        print(f"{name:10} last ready after {ready} s; longest wait {waited} s")
    ratios = [scheduled[0] / plain[0] for plain, scheduled in rounds]
    target = COLD_TARGET if args.cold else TARGET
    print(f"{len(students)} started, none failed; ratio {describe(ratios, 2)}, target {target}")
    return statistics.median(ratios) > target


if __name__ == "__main__":
    sys.exit(main())
