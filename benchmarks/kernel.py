"""A slots kernel in a container against a plain local kernel, through one Jupyter server.

    python -m benchmarks.kernel

The two take turns, so that a busy moment costs both alike. It exits with 1 if a target is missed.
"""

import argparse
import shutil
import statistics
import sys
import time
from contextlib import ExitStack, contextmanager

from tests.provisioner.frontend import Server
from tests.site import Site
from tests.testbed.engine import Engine, running_engine
from tests.testbed.machine import short_folder
from tests.waiting import wait_for

KERNELS = ("python3", "slots-python3")
OUTPUT = "for _ in range(100): print('x' * 999_999, flush=True)"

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


def take_turns(measure, rounds):
    """One warm-up each, then alternately first."""
    times = {kernel: [] for kernel in KERNELS}
    for turn in range(rounds + 1):
        for kernel in KERNELS[:: 1 if turn % 2 else -1]:
            times[kernel].append(measure(kernel))
    return [times[kernel][1:] for kernel in KERNELS]


def cold_start(server, site, rounds):
    def measure(kernel):
        seconds, cell = timed(lambda: server.open(kernel=kernel).run("print(1 + 1)"))
        assert cell.stdout == "2", cell.error
        assert [s.kernels[0].runtime for s in site.sessions()] == ["docker"] * (kernel != "python3")
        server.shut_down_kernels()
        wait_for(lambda: not site.sessions())
        return seconds

    return take_turns(measure, rounds)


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


def report(name, target, times):
    def describe(sample):
        low, middle, high = (1000 * value for value in statistics.quantiles(sample))
        return f"{middle:.1f} ({low:.1f}-{high:.1f})"

    plain, slots = times
    ratio = statistics.median(slots) / statistics.median(plain)
    verdict = "met" if ratio <= target else "MISSED"
    columns = f"{name:<28}{describe(plain):>26}{describe(slots):>26}"
    print(f"{columns}{ratio:>7.2f}x  {target}x {verdict}", flush=True)
    return ratio <= target


@contextmanager
def serving(site, *options):
    server = Server(
        site.home, site.variables, "--ZMQChannelsWebsocketConnection.limit_rate=False", *options
    )
    try:
        yield server
    finally:
        server.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=11, help="starts and large outputs of each")
    rounds = max(2, parser.parse_args().rounds)
    with ExitStack() as stack:
        folder = short_folder()
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if not (docker_host := running_engine()):
            engine = Engine(short_folder())
            stack.callback(engine.remove)
            docker_host = engine.start().docker_host
        site = stack.enter_context(Site(folder, docker_host))

        print(f"{'ms: median (quartiles)':<28}{'plain':>26}{'slots':>26}   ratio  target")
        with serving(site) as server:
            met = [
                report("cold start to first result", 1.8, cold_start(server, site, rounds)),
                report("round trip", 1.2, cell(server, "1 + 1", 0, 10 * rounds)),
                report("100 MB of output", 1.3, cell(server, OUTPUT, 10**8 - 1, rounds)),
            ]
        (folder / "no_nagle.py").write_text(NO_NAGLE)
        with serving(site, f"--config={folder / 'no_nagle.py'}") as server:
            met.append(report("round trip, Nagle off", 1.2, cell(server, "1 + 1", 0, 50 * rounds)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
