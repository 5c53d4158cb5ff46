"""One bridge network for each user of a shared site. Docker keeps bridges apart."""

import hashlib
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Network, ip_network

from docker import APIClient
from docker.errors import APIError, NotFound
from docker.types import IPAMConfig, IPAMPool

from ...core.errors import SlotsError
from .members import VXLAN_PORT, run_tool

_PREFIX_LENGTH = 24


class Networks:
    """Makes and removes the users' bridge networks.

    Subnets come from our own range: Docker's default pools hold only about thirty.
    """

    def __init__(self, api: APIClient, labels: dict[str, str], subnets: str) -> None:
        self._api = api
        self._labels = labels
        self._range = IPv4Network(subnets)
        self._lock = threading.Lock()
        self._recent: set[str] = set()
        self._expected: dict[str, float] = {}

    def of_user(self, user: str) -> str:
        """The name of this user's network, which is made if it is missing."""
        name = self._name(user)
        with self._lock:
            self._recent.add(name)
            self._expected.pop(name, None)
            while not self._ensure(name):
                if not (guessed := [each for each in self._expected if each not in self._recent]):
                    raise SlotsError(
                        f"This machine has no subnet left in {self._range} for another user's "
                        "kernels. An admin can widen AgentConfig.kernel_subnets."
                    )
                del self._expected[guessed[0]]
                self._remove_if_empty(guessed[0])
        return name

    def expect(self, user: str, seconds: float) -> None:
        """Make this user's network ahead if a subnet is free, and keep it for so long.

        It gives way to another user's kernel that finds no subnet.
        """
        name = self._name(user)
        with self._lock:
            if self._ensure(name):
                self._expected[name] = time.monotonic() + seconds

    def tidy(self, *, spare_recent: bool = True) -> None:
        """Remove the empty ones, unless they are expected or were asked for since the last call."""
        filters = {"label": [f"{name}={value}" for name, value in self._labels.items()]}
        with self._lock:
            now = time.monotonic()
            self._expected = {name: end for name, end in self._expected.items() if end > now}
            spared = self._recent | self._expected.keys() if spare_recent else set()
            self._recent = set()
            networks = self._api.networks(filters=filters)
            for network in networks[:1]:
                self._guard_members(network["Id"])  # a reboot or a firewall's reload undoes it
            for network in networks:
                if network["Name"] not in spared:
                    self._remove_if_empty(network["Id"])

    def _name(self, user: str) -> str:
        digest = hashlib.sha256(repr((self._labels, user)).encode()).hexdigest()
        return f"jupyter-slots-{digest[:20]}"

    def _remove_if_empty(self, network: str) -> None:
        with suppress(APIError):  # the engine refuses while a container uses it
            self._api.remove_network(network)

    def _ensure(self, name: str) -> bool:
        """Make the network if it is missing. False if no subnet is free."""
        with suppress(NotFound):
            self._api.inspect_network(name)
            return True
        for subnet in self._free_subnets():
            ipam = IPAMConfig(pool_configs=[IPAMPool(subnet=str(subnet))])
            try:
                made = self._api.create_network(name, "bridge", ipam=ipam, labels=self._labels)
            except APIError as error:
                if "overlap" not in str(error):  # else another agent took it just now
                    raise
            else:
                self._guard_members(made["Id"])
                return True
        return False

    def _free_subnets(self) -> Iterator[IPv4Network]:
        pools = (p for n in self._api.networks() for p in (n.get("IPAM") or {}).get("Config") or ())
        taken = [ip_network(pool["Subnet"], strict=False) for pool in pools if "Subnet" in pool]
        for subnet in self._range.subnets(new_prefix=max(_PREFIX_LENGTH, self._range.prefixlen)):
            if not any(subnet.overlaps(other) for other in taken):
                yield subnet

    def _guard_members(self, network_id: str) -> None:
        """No kernel may send packets that pass for those between a session's members."""
        if f"br-{network_id[:12]}" not in (name for _, name in socket.if_nameindex()):
            return  # the engine has another firewall than ours
        rule = ["PREROUTING", "-s", str(self._range), "-p", "udp", "--dport", str(VXLAN_PORT)]
        iptables = ["iptables", "--wait", "--table", "mangle"]
        try:
            run_tool([*iptables, "--check", *rule, "-j", "DROP"])
        except SlotsError:
            # Without root or iptables, this machine can hold no members either.
            with suppress(SlotsError):
                run_tool([*iptables, "--insert", *rule, "-j", "DROP"])
