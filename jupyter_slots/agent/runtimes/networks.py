"""One bridge network for each user of a shared site. Docker keeps bridges apart."""

import hashlib
import threading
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
    """Subnets come from our own range: Docker's default pools hold only about thirty."""

    def __init__(self, api: APIClient, labels: dict[str, str], subnets: str) -> None:
        self._api = api
        self._labels = labels
        self._range = IPv4Network(subnets)
        self._lock = threading.Lock()
        self._wanted: set[str] = set()

    def of_user(self, user: str) -> str:
        digest = hashlib.sha256(repr((self._labels, user)).encode()).hexdigest()
        name = f"jupyter-slots-{digest[:20]}"
        with self._lock:
            self._wanted.add(name)
            try:
                self._api.inspect_network(name)
            except NotFound:
                self._create(name)
        return name

    def remove_unused(self) -> None:
        """Remove those that are empty, and that no kernel has asked for since the last call."""
        filters = {"label": [f"{name}={value}" for name, value in self._labels.items()]}
        with self._lock:
            wanted, self._wanted = self._wanted, set()
            for network in self._api.networks(filters=filters):
                if network["Name"] not in wanted:
                    with suppress(APIError):  # the engine refuses while a container uses it
                        self._api.remove_network(network["Id"])

    def _create(self, name: str) -> None:
        self._guard_member_networks()
        for subnet in self._free_subnets():
            ipam = IPAMConfig(pool_configs=[IPAMPool(subnet=str(subnet))])
            try:
                self._api.create_network(name, "bridge", ipam=ipam, labels=self._labels)
            except APIError as error:
                if "overlap" not in str(error):  # else another agent took it just now
                    raise
            else:
                return
        raise SlotsError(
            f"This machine has no subnet left in {self._range} for another user's kernels. "
            "An admin can widen AgentConfig.kernel_subnets."
        )

    def _free_subnets(self) -> Iterator[IPv4Network]:
        pools = (p for n in self._api.networks() for p in (n.get("IPAM") or {}).get("Config") or ())
        taken = [ip_network(pool["Subnet"], strict=False) for pool in pools if "Subnet" in pool]
        for subnet in self._range.subnets(new_prefix=max(_PREFIX_LENGTH, self._range.prefixlen)):
            if not any(subnet.overlaps(other) for other in taken):
                yield subnet

    def _guard_member_networks(self) -> None:
        """No kernel may send packets that pass for those between a session's members."""
        rule = ["PREROUTING", "-s", str(self._range), "-p", "udp", "--dport", str(VXLAN_PORT)]
        iptables = ["iptables", "--wait", "--table", "mangle"]
        try:
            run_tool([*iptables, "--check", *rule, "-j", "DROP"])
        except SlotsError:
            # Without root or iptables, this machine can hold no members either.
            with suppress(SlotsError):
                run_tool([*iptables, "--insert", *rule, "-j", "DROP"])
