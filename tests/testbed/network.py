"""Test hosts: network namespaces on one bridge, with no route past this machine."""

import itertools
import subprocess
from pathlib import Path

from .engine import Engine, answers
from .machine import STANDING, need_program, need_root, run

STANDING_NUMBER = 1
PRIVATE_NUMBERS = range(10, 250)


def ip(*words):
    return run(need_program("ip", "iproute2"), *words)


class Host:
    """One machine. It shares this one's files and processors, but not its network."""

    def __init__(self, network, number, **engine_options):
        self.name = f"slots{network.number}-{number}"
        self.address = f"10.213.{network.number}.{10 + number}"
        # This machine's address, as the host sees it.
        self.gateway = network.address
        self._bridge = network.bridge
        # Not `ip netns exec`, which remounts /sys and so hides the cgroups from dockerd.
        enter = ["nsenter", f"--net=/run/netns/{self.name}"]
        self.engine = Engine(network.folder / str(number), enter, **engine_options)
        self.docker_host = self.engine.docker_host
        self.prefix = [*enter, "env", f"DOCKER_HOST={self.docker_host}"]

    def run(self, *command, **options):
        return run(*self.prefix, *command, **options)

    def partition(self):
        """Lose every packet to and from this host, without either side being told."""
        ip("link", "set", self.name, "nomaster")

    def heal(self):
        ip("link", "set", self.name, "master", self._bridge, "up")

    def create(self):
        if Path("/run/netns", self.name).exists():
            return
        ip("netns", "add", self.name)
        ip("link", "add", self.name, "type", "veth", "peer", "name", "eth0", "netns", self.name)
        ip("-n", self.name, "addr", "add", f"{self.address}/24", "dev", "eth0")
        ip("-n", self.name, "link", "set", "eth0", "up")
        ip("-n", self.name, "link", "set", "lo", "up")
        self.heal()

    def remove(self):
        if Path("/run/netns", self.name).exists():
            self.engine.remove()
            ip("link", "del", self.name)
            ip("netns", "del", self.name)


class Network:
    """A bridge, on which this machine is 10.213.N.1 and host K is 10.213.N.(10+K)."""

    def __init__(self, folder, number):
        self.folder = Path(folder)
        self.number = number
        self.bridge = f"slotsbr{number}"
        self.address = f"10.213.{number}.1"
        self.hosts = []
        self._numbers = itertools.count(1)

    @classmethod
    def private(cls, folder):
        """A network that no other test run is using."""
        for number in PRIVATE_NUMBERS:
            if (network := cls(folder, number)).create():
                return network
        raise RuntimeError("no bridge could be made: see `ip link show type bridge`")

    def create(self):
        """Make the bridge. False if it exists, so that two runs never take the same one."""
        need_root("make network hosts")
        command = [need_program("ip", "iproute2"), "link", "add", self.bridge, "type", "bridge"]
        if subprocess.run(command, capture_output=True).returncode:
            return False
        # Left to itself a bridge takes a port's address, which changes as hosts come and go.
        ip("link", "set", self.bridge, "address", f"02:00:0a:d5:{self.number:02x}:01", "up")
        ip("addr", "add", f"{self.address}/24", "dev", self.bridge)
        return True

    def add_host(self, engine=True, image=True, **engine_options):
        host = Host(self, next(self._numbers), **engine_options)
        self.hosts.append(host)
        host.create()
        if engine:
            host.engine.start()
            if image:
                host.engine.load_image()
        return host

    def remove(self):
        for host in self.hosts:
            host.remove()
        if Path("/sys/class/net", self.bridge).exists():
            ip("link", "del", self.bridge)


def standing_network():
    """The two hosts that `python -m tests.testbed up` makes, whether or not they are up."""
    network = Network(STANDING, STANDING_NUMBER)
    network.hosts = [Host(network, 1), Host(network, 2)]
    return network


def running_hosts():
    need_root("enter network hosts")
    hosts = standing_network().hosts
    return hosts if all(answers(host.docker_host) for host in hosts) else None
