"""What an agent costs while it watches idle kernels, each with a client attached.

    python -m benchmarks.idle_agent

The agent is a process of its own at a shared site. It exits with 1 if a target is missed.
"""

import argparse
import shutil
import sys
import time
from contextlib import ExitStack

import psutil

from jupyter_slots.core.site import Policy
from tests.cluster.cluster import Cluster
from tests.testbed.machine import short_folder
from tests.testbed.network import Network, running_hosts

MOST_CPU, MOST_MEMORY = 3, 150  # per cent of a core, and MB


def start_cluster(stack):
    folders = short_folder(), short_folder()
    for folder in folders:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
    if not (hosts := running_hosts()):
        network = Network.private(folders[0])
        stack.callback(network.remove)
        hosts = [network.add_host()]
    cluster = stack.enter_context(Cluster(folders[1], hosts[:1], memory="16G"))
    [machine] = cluster.machines
    machine.stop()
    machine.until("DISCONNECTED")
    machine.start("--CpuPlugin.overcommit=100")
    machine.until("READY")
    return cluster, machine


def cost(process, seconds):
    """Its CPU time, with that of the programs that it ran, as per cent of a core."""
    began, before = time.monotonic(), sum(process.cpu_times()[:4])
    time.sleep(seconds)
    return 100 * (sum(process.cpu_times()[:4]) - before) / (time.monotonic() - began)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kernels", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=60, help="how long to watch")
    parser.add_argument("--grow", action="store_true", help="let every kernel's memory grow")
    args = parser.parse_args()
    with ExitStack() as stack:
        cluster, machine = start_cluster(stack)
        if args.grow:
            cluster.site.client.put("default", Policy(grow_memory_to="1G"))
        for _ in range(args.kernels):
            stack.enter_context(cluster.notebook("alice", machine)).run("1")
        agent = psutil.Process(machine.process.pid)
        print(f"Watching process {agent.pid} for {args.seconds:g} s", flush=True)
        cpu, memory = cost(agent, args.seconds), agent.memory_info().rss / 1e6
        measured = [s for s in cluster.site.sessions() if s.kernels[0].usage.mem]
        assert len(measured) == args.kernels
    print(f"An agent with {args.kernels} idle kernels:")
    print(f"  CPU     {cpu:6.2f}% of a core  (target: under {MOST_CPU})")
    print(f"  memory  {memory:6.0f} MB resident (target: under {MOST_MEMORY})")
    return 0 if cpu < MOST_CPU and memory < MOST_MEMORY else 1


if __name__ == "__main__":
    sys.exit(main())
