"""A slots kernel in a container against a plain local kernel, through one Jupyter server.

    python -m benchmarks.kernel

The two take turns, so that a busy moment costs both alike. It exits with 1 if a target is missed.
"""

import argparse
import json
import shutil
import statistics
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import docker
import psutil

from jupyter_slots.agent.runtimes.docker import AGENT_LABEL, KERNEL_LABEL
from jupyter_slots.core.sizes import format_size
from tests.provisioner.frontend import Server
from tests.site import KERNEL_ARGV, Site
from tests.snapshot.environments import python_with_torch
from tests.testbed.engine import Engine, running_engine
from tests.testbed.machine import short_folder
from tests.waiting import wait_for

KERNELS = ("python3", "slots-python3")
OUTPUT = "for _ in range(100): print('x' * 999_999, flush=True)"
DATA_SCIENCE = ["pandas", "sklearn.ensemble", "matplotlib.pyplot"]
MANY_OBJECTS = "rows = [{'id': n, 'name': str(n)} for n in range(4_000_000)]"

# A stock server leaves Nagle's algorithm on, whose 40 ms would hide anything that a relay costs.
NO_NAGLE = """
from jupyter_server.services.kernels.websocket import KernelWebsocketHandler as Handler

def open_without_nagle(self, kernel_id, stock=Handler.open):
    self.set_nodelay(True)
    return stock(self, kernel_id)

Handler.open = open_without_nagle
"""


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def take_turns(measure, rounds, rivals=KERNELS):
    """One warm-up each, then alternately first."""
    times = {rival: [] for rival in rivals}
    for turn in range(rounds + 1):
        for rival in rivals[:: 1 if turn % 2 else -1]:
            times[rival].append(measure(rival))
    return [times[rival][1:] for rival in rivals]


def engine_url(stack):
    """That of the engine which is running, or else of one that ends with `stack`."""
    if docker_host := running_engine():
        return docker_host
    engine = Engine(short_folder())
    stack.callback(engine.remove)
    return engine.start().docker_host


class Containers:
    """The processes in a site's containers, whether they serve a session or lie spare."""

    def __init__(self, server, site):
        self.engine = docker.APIClient(site.variables["DOCKER_HOST"])
        assert server.open().run("1").status == "ok"
        label = f"{KERNEL_LABEL}={site.sessions()[0].kernels[0].id}"
        [container] = self.engine.containers(filters={"label": label})
        self.filters = {"label": f"{AGENT_LABEL}={container['Labels'][AGENT_LABEL]}"}
        empty(server, site)

    def processes(self):
        found = self.engine.containers(filters=self.filters)
        tables = [self.engine.top(container, "-o pid,comm")["Processes"] for container in found]
        return [psutil.Process(int(row[0])) for table in tables for row in table]

    def are_at_rest(self):
        def work_done():
            return {process.pid: process.cpu_times() for process in self.processes()}

        with suppress(psutil.Error, docker.errors.APIError):
            before = work_done()
            time.sleep(0.3)
            return before and before == work_done()

    def memory(self):
        return sum(process.memory_full_info().pss for process in self.processes())


def empty(server, site):
    server.shut_down_kernels()
    wait_for(lambda: not site.sessions())


def start(server, site, rounds, spares=None):
    def measure(kernel):
        if spares:
            wait_for(spares.are_at_rest)
        seconds, cell = timed(lambda: server.open(kernel=kernel).run("print(1 + 1)"))
        assert cell.stdout == "2", cell.error
        assert [s.kernels[0].runtime for s in site.sessions()] == ["docker"] * (kernel != "python3")
        empty(server, site)
        return seconds

    return take_turns(measure, rounds)


def restart(notebooks, rounds, containers, before="", after=""):
    """Seconds from each notebook's restart to the result of a cell that runs `after`."""

    def restart_and_run(kernel):
        notebooks[kernel].restart()
        notebooks[kernel].socket.shutdown()
        notebooks[kernel] = notebooks[kernel].another_tab()  # JupyterLab reconnects too
        return notebooks[kernel].run(f"{after}\nprint('x' in dir())")

    def measure(kernel):
        assert notebooks[kernel].run(f"{after}\n{before}\nx = 1").status == "ok"
        wait_for(containers.are_at_rest)
        seconds, cell = timed(lambda: restart_and_run(kernel))
        assert cell.stdout == "False", cell.error
        return seconds

    return take_turns(measure, rounds, tuple(notebooks))


def cell(server, code, printed, rounds):
    notebooks = {kernel: server.open(kernel=kernel) for kernel in KERNELS}

    def measure(kernel):
        seconds, cell = timed(lambda: notebooks[kernel].run(code))
        assert (cell.status, len(cell.stdout)) == ("ok", printed), cell.error
        notebooks[kernel].exchanges.clear()
        return seconds

    times = take_turns(measure, rounds)
    server.shut_down_kernels()
    return times


def report(name, target, times, average=statistics.median):
    def describe(sample):
        low, _, high = (1000 * value for value in statistics.quantiles(sample))
        return f"{1000 * average(sample):.1f} ({low:.1f}-{high:.1f})"

    plain, slots = times
    ratio = average(slots) / average(plain)
    is_met = target is None or ratio <= target
    verdict = f"{target}x {'met' if is_met else 'MISSED'}" if target else ""
    columns = f"{name:<30}{describe(plain):>26}{describe(slots):>26}"
    print(f"{columns}{ratio:>7.2f}x  {verdict}", flush=True)
    return is_met


@contextmanager
def serving(site, *options):
    server = Server(
        site.home, site.variables, "--ZMQChannelsWebsocketConnection.limit_rate=False", *options
    )
    try:
        yield server
    finally:
        server.stop()


def cold(site, rounds):
    with serving(site) as server:
        yield report("cold start to first result", 1.2, start(server, site, rounds))


def relay(site, rounds):
    with serving(site) as server:
        # Every second cell meets Nagle's delay, so one sample could move a median by 40%.
        times = cell(server, "1 + 1", 0, 10 * rounds)
        yield report("round trip (mean)", 1.2, times, statistics.fmean)
        yield report("100 MB of output", 1.2, cell(server, OUTPUT, 10**8 - 1, rounds))
    (site.folder / "no_nagle.py").write_text(NO_NAGLE)
    with serving(site, f"--config={site.folder / 'no_nagle.py'}") as server:
        yield report("round trip, Nagle off", 1.2, cell(server, "1 + 1", 0, 50 * rounds))


def warm(site, rounds):
    with serving(site) as server:
        containers = Containers(server, site)
        yield report("warm start to first result", 0.2, start(server, site, rounds, containers))
        wait_for(containers.are_at_rest)
        memory = containers.memory()
        notebooks = {kernel: server.open(kernel=kernel) for kernel in KERNELS}
        yield report("restart to first result", 0.6, restart(notebooks, rounds, containers))
        print(f"The spare kernel held {format_size(memory)} (PSS).")


def preloaded(site, rounds, name, python, modules):
    """A restart and a first cell of imports, which only the slots kernel has preloaded."""
    argv, code = [str(python), *KERNEL_ARGV[1:]], f"import {', '.join(modules)}"
    (plain := site.data_dir / "kernels/plain").mkdir(parents=True)
    spec = {"argv": argv, "display_name": "plain", "language": "python"}
    (plain / "kernel.json").write_text(json.dumps(spec))
    site.kernelspec("unaided", argv)
    site.kernelspec("preloaded", argv, preload=modules)
    with serving(site) as server:
        containers = Containers(server, site)
        for kernel, target in (("unaided", None), ("preloaded", 0.2)):
            notebooks = {each: server.open(kernel=each) for each in ("plain", kernel)}
            times = restart(notebooks, rounds, containers, after=code)
            yield report(f"restart, {name}, {kernel}", target, times)
            print(f"Its container held {format_size(containers.memory())} (PSS).")
            empty(server, site)


def imports(site, rounds):
    return preloaded(site, rounds, "imports", sys.executable, DATA_SCIENCE)


def torch(site, rounds):
    return preloaded(site, rounds, "PyTorch", python_with_torch(), ["torch"])


def large(site, rounds):
    with serving(site) as server:
        containers, size = Containers(server, site), {"slots": {"cpu": 1, "mem": "4G"}}
        notebooks = {kernel: server.open(size, kernel=kernel) for kernel in KERNELS}
        times = restart(notebooks, rounds, containers, before=MANY_OBJECTS)
        yield report("restart of a large kernel", None, times)


def main():
    parts = {part.__name__: part for part in (cold, relay, warm, imports, torch, large)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=11, help="starts and large outputs of each")
    args = parser.parse_args()
    met = []
    with ExitStack() as stack:
        docker_host = engine_url(stack)
        print(f"{'ms: median (quartiles)':<30}{'plain':>26}{'slots':>26}   ratio  target")
        for name in [args.only] if args.only else parts:
            folder = short_folder()
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            traits = {"AgentConfig": {"warm_kernels": 0}} if name not in ("warm", "relay") else {}
            with Site(folder, docker_host, traits=traits) as site:
                met += parts[name](site, max(2, args.rounds))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
