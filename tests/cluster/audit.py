"""Compares what the database has granted with what the engines run, asking no process of ours."""

import json
import sqlite3
from contextlib import closing, suppress

import docker
import requests

from jupyter_slots.agent.runtimes.docker import KERNEL_LABEL
from tests.waiting import wait_for

SPARE = "spare "


class Audit:
    """Every figure is memory, of which each machine offers `capacity`."""

    def __init__(self, cluster, capacity):
        self._cluster, self._capacity = cluster, capacity
        self.spares = {}  # whether each was claimed

    def allocated(self, machine):
        query = "SELECT id, slots FROM kernels WHERE agent = ? AND released_at IS NULL"
        rows = self._select(query, machine.name)
        return {kernel: int(json.loads(slots)["mem"]) for kernel, slots in rows}

    def machine_of(self, kernel):
        [[name]] = self._select("SELECT agent FROM kernels WHERE id = ?", kernel)
        return next(machine for machine in self._cluster.machines if machine.name == name)

    def contained(self, machine, **options):
        """By kernel. A container made as a spare has an id of its own until a kernel claims it."""
        with machine.engine() as api:
            found = [api.inspect_container(each) for each in machine.containers(**options)]
        claimed = _claimed_spares(machine)
        sizes = {}
        for container in found:
            labels = container["Config"]["Labels"]
            kernel = labels[KERNEL_LABEL]
            if kernel == labels["org.jupyter.slots.session"]:
                self.spares[kernel] = self.spares.get(kernel) or kernel in claimed
                kernel = claimed.get(kernel, f"{SPARE}{kernel}")
            sizes[kernel] = container["HostConfig"]["Memory"]
        return sizes

    def double_grants(self):
        found = []
        for machine in self._cluster.machines:
            if sum((held := self.allocated(machine)).values()) > self._capacity:
                found.append(f"the database grants too much of {machine.name}: {held}")
            with suppress(docker.errors.DockerException, requests.RequestException):
                # Containers are read one by one, so only what is seen twice was there at once.
                held = dict(self.contained(machine).items() & self.contained(machine).items())
                if sum(_granted(held).values()) > self._capacity:
                    found.append(f"containers take too much of {machine.name}: {held}")
        return found

    def disagreements(self, kernels):
        """None, once both hold this many kernels, each on the same machine at the same size."""

        def survey():
            machines = self._cluster.machines
            return [(self.allocated(m), _granted(self.contained(m, all=True))) for m in machines]

        def agree():
            with suppress(docker.errors.NotFound):
                hosts = survey()
                same = all(stored == real for stored, real in hosts)
                return same and sum(len(real) for _, real in hosts) == kernels

        try:
            wait_for(agree, 90)
        except TimeoutError:
            return [f"database and containers disagree, where {kernels} should be: {survey()}"]
        return []

    def _select(self, query, *values):
        path = self._cluster.site.state_dir / "slots.db"
        with closing(sqlite3.connect(path, timeout=60)) as database:
            return database.execute(query, values).fetchall()


def _granted(containers):
    return {kernel: size for kernel, size in containers.items() if not kernel.startswith(SPARE)}


def _claimed_spares(machine):
    claimed = {}
    for path in machine.state_dir.glob("kernels/[!.]*.json"):
        with suppress(FileNotFoundError):
            if sandbox := json.loads(path.read_text()).get("sandbox"):
                claimed[sandbox["kernel_id"]] = path.stem
    return claimed
