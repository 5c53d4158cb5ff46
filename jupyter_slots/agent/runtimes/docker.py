"""Sandboxes that are Docker containers."""

import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any

from docker import APIClient, DockerClient
from docker.errors import APIError, NotFound
from docker.models import containers

from ...core.channels import CurveEndpoint, LocalEndpoint
from ...core.errors import SlotsError, UnavailableError
from ...core.messages import Exit
from ...core.plan import KernelPlan
from ...core.statuses import Cause
from ..config import AgentConfig
from ..devices import Grant
from ..linux.cgroups import Cgroup
from ..machine.engine import Engine, connect, explanation, reaching_engine
from ..machine.health import is_in_vm
from . import members
from .base import IMAGE_NEEDS, Pipes, Runtime, Sandbox
from .container_options import (
    Options,
    joins_users_network,
    machine_options,
    merged,
    network_options,
    owner_options,
    podman_config,
    supervisor_options,
    without,
)
from .folder import KernelFolder
from .images import Images
from .launch import CURVE_PORTS
from .layers import prepare_layer
from .mounts import FileView, MachineView, NarrowView
from .networks import Networks
from .sources import confirm_mounted
from .wrappers import make_guard

AGENT_LABEL = "org.jupyter.slots.agent"
KERNEL_LABEL = "org.jupyter.slots.kernel"
_RENAME_DELAY = 0.5  # so that the engine does not compete with the kernel's start
_LIVE_OPTIONS = {"cpu_period", "cpu_quota", "cpuset_cpus", "mem_limit", "memswap_limit"}


class DockerRuntime(Runtime):
    """Runs each sandbox as a Docker container.

    It touches only containers and networks that carry this agent's identity.
    """

    name = "docker"

    def __init__(self, config: AgentConfig, agent_id: str) -> None:
        self.engine = Engine()
        """As it last described itself."""
        self.left_out: list[str] = []
        """The options that a trial has found it to refuse."""
        self._config, self._agent_id = config, agent_id
        self._cgroups: dict[str, Cgroup | None] = {}

    @cached_property
    def _client(self) -> DockerClient:
        return connect(self._config)

    @property
    def api(self) -> APIClient:
        """Until the engine has answered once, this blocks or raises `UnavailableError`."""
        return self._client.api

    @cached_property
    def images(self) -> Images:
        return Images(self.api, self._config.registry_credentials)

    @cached_property
    def _networks(self) -> Networks:
        return Networks(self.api, {AGENT_LABEL: self._agent_id}, self._config.kernel_subnets)

    @property
    def in_vm(self) -> bool:
        return is_in_vm(self.engine.info, self._config)

    def expect(self, plan: KernelPlan) -> None:
        """Make what this user's containers share, so that their first need not wait for it."""
        if joins_users_network(plan):
            with reaching_engine():
                self._networks.expect(plan.user, self._config.warm_lifetime)

    def create(self, plan: KernelPlan, grant: Grant, folder: KernelFolder) -> tuple[Sandbox, Pipes]:
        folder.make(plan.identity)
        kind = MachineView if plan.sees_machine else NarrowView
        view = kind(plan, folder, self._config.state_path, self.engine)
        layered = prepare_layer(plan, folder)
        guarded = make_guard(plan, folder)
        for mount in grant.mounts:
            view.add(mount.source, mount.target, read_only=mount.read_only)
        with reaching_engine():
            options = without(self._options(plan, grant, view), self.left_out)
            container_id = self._create(plan.image or self.images.host_image(view.links), options)
            pipes = self._attach(container_id)
            try:
                details = self._start(container_id, plan)
                # Nothing of its owner's has run yet.
                for checked in view.replaceable if details["State"]["Running"] else ():
                    confirm_mounted(checked, details["State"]["Pid"])
            except BaseException:
                os.close(pipes.events)
                raise
        sandbox = Sandbox(
            runtime=self.name,
            kernel_id=plan.kernel_id,
            pid=details["State"]["Pid"],
            container_id=container_id,
            endpoint=_endpoint(details, folder),
            folder=view.shared,
            secrets=view.secrets,
            layered=layered,
            guarded=guarded,
            own_shared_memory=_has_own_shared_memory(details, view),
            variables=grant.variables | grant.container_variables,
            notices=view.notices,
        )
        return sandbox, pipes

    def connect(self, sandbox: Sandbox, folder: KernelFolder) -> Pipes | Exit:
        container_id = sandbox.container_id or ""
        with reaching_engine():
            try:
                state = self.api.inspect_container(container_id)["State"]
                if state["Running"] and state["Pid"] == sandbox.pid:
                    return self._attach_to_running(container_id)
            except NotFound:
                return Exit(cause=Cause.VANISHED, message="Its container was removed.")
            except APIError as error:  # it is paused, or the engine is still starting
                raise UnavailableError(explanation(error)) from None
        # With the cgroup gone, the engine's flag is all that is left to tell by.
        if state["OOMKilled"] and state["ExitCode"] == 137:
            return Exit(cause=Cause.OUT_OF_MEMORY, code=137)
        message = "Its container was stopped from outside, or Docker or the machine restarted."
        return Exit(cause=Cause.VANISHED, code=state["ExitCode"], message=message)

    def resize(self, sandbox: Sandbox, folder: KernelFolder, grant: Grant) -> None:
        limits = {k: v for k, v in grant.container_options.items() if k in _LIVE_OPTIONS}
        with reaching_engine():
            self.api.update_container(sandbox.container_id or "", **without(limits, self.left_out))

    def hand_over(self, spare: Sandbox, folder: KernelFolder, grant: Grant, *, moved: bool) -> None:
        container_id, cores = spare.container_id or "", grant.container_options.get("cpuset_cpus")

        def update() -> None:
            with suppress(SlotsError), reaching_engine():
                if moved and cores:
                    self.api.update_container(container_id, cpuset_cpus=cores)
                time.sleep(_RENAME_DELAY)
                self.api.rename(container_id, self._name(grant.kernel_id))  # labels cannot change

        # The limits are right already, and a start need not wait for the choice of cores.
        threading.Thread(target=update, daemon=True).start()

    def remove(self, kernel_id: str, folder: KernelFolder) -> None:
        for container in self._containers(f"{KERNEL_LABEL}={kernel_id}"):
            self._remove(container["Id"])
        self._cgroups.pop(kernel_id, None)

    def oom_kills(self, sandbox: Sandbox) -> int:
        if sandbox.kernel_id not in self._cgroups:
            found = Cgroup.of(sandbox.pid)
            its_own = found and str(sandbox.container_id) in str(found.folder())
            self._cgroups[sandbox.kernel_id] = found if its_own else None
        cgroup = self._cgroups[sandbox.kernel_id]
        return (cgroup and cgroup.oom_kills()) or 0

    def sweep(self, is_known: Callable[[str], bool]) -> None:
        """Remove what a killed agent left half made, and networks that nobody uses."""
        for container in self._containers():
            if not is_known(container["Labels"].get(KERNEL_LABEL, "")):
                self._remove(container["Id"])
        with reaching_engine():
            self._networks.tidy()

    def close(self) -> None:
        with suppress(SlotsError), reaching_engine():
            self._networks.tidy(spare_recent=False)
        self._client.close()

    def _containers(self, *labels: str) -> list[dict[str, Any]]:
        ours = {"label": [f"{AGENT_LABEL}={self._agent_id}", *labels]}
        with reaching_engine():
            return list(self.api.containers(all=True, filters=ours))

    def _name(self, kernel_id: str) -> str:
        return f"jupyter-slots-{self._agent_id[:8]}-{kernel_id}"

    def _options(self, plan: KernelPlan, grant: Grant, view: FileView) -> Options:
        labels = {
            AGENT_LABEL: self._agent_id,
            KERNEL_LABEL: plan.kernel_id,
            "org.jupyter.slots.session": plan.session_id,
            "org.jupyter.slots.user": plan.user,
            "org.jupyter.slots.grant": grant.label,
        }
        return merged(
            {"pids_limit": self._config.max_processes},
            network_options(plan, self._networks.of_user, in_vm=self.in_vm),
            machine_options(plan, self.engine),
            plan.container_options,  # an admin may change what is above, but not what is below
            grant.container_options,
            owner_options(plan, self.engine),
            supervisor_options(view),
            {"environment": grant.container_variables},
            {"name": self._name(plan.kernel_id), "labels": labels},
        )

    def _create(self, image: str, options: Options) -> str:
        try:
            # The first step of `containers.create`, which takes no additions for Podman.
            arguments = containers._create_container_args(  # type: ignore[attr-defined]
                options | {"image": image, "version": self.api.api_version}
            )
            arguments["host_config"] |= podman_config(self.engine)
            return str(self.api.create_container(**arguments)["Id"])
        except TypeError as error:
            raise SlotsError(f"The site's container options are wrong: {error}") from None
        except APIError as error:
            if error.status_code != 409:
                raise
        with suppress(SlotsError):  # an agent was killed while it made this container
            self._remove(options["name"])
        raise UnavailableError("An earlier container of this kernel cannot be removed.")

    def _start(self, container_id: str, plan: KernelPlan) -> dict[str, Any]:
        try:
            self.api.start(container_id)
        except APIError as error:
            if plan.image and "/bin/sh" in explanation(error):
                raise SlotsError(f"{IMAGE_NEEDS} Docker said: {explanation(error)}") from None
            raise
        details: dict[str, Any] = self.api.inspect_container(container_id)
        if plan.members and not plan.personal and details["State"]["Running"]:
            members.join_members(plan, details["State"]["Pid"])
        return details

    def _attach(self, container_id: str) -> Pipes:
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
        connection = self.api.attach_socket(container_id, streams)
        descriptor = os.dup(connection.fileno())
        connection._response.close()  # the SDK hangs its response there
        return Pipes(descriptor, descriptor, framed=True)

    def _attach_to_running(self, container_id: str) -> Pipes:
        pipes = self._attach(container_id)
        with ExitStack() as undo:
            undo.callback(os.close, pipes.events)
            # The engine also attaches to one that has just stopped, and then says nothing.
            if not self.api.inspect_container(container_id)["State"]["Running"]:
                raise UnavailableError("The container is stopping.")
            undo.pop_all()
        return pipes

    def _remove(self, container: str) -> None:
        with reaching_engine(), suppress(NotFound):
            self.api.remove_container(container, v=True, force=True)


def _has_own_shared_memory(details: Mapping[str, Any], view: FileView) -> bool:
    """An admin's options or mounts may have put the machine's there."""
    targets = {mount["Destination"] for mount in details["Mounts"]} - {view.shared, view.secrets}
    lent = any(target == "/dev" or target.startswith("/dev/shm") for target in targets)
    return details["HostConfig"]["IpcMode"] in ("private", "shareable") and not lent


def _endpoint(details: Mapping[str, Any], folder: KernelFolder) -> LocalEndpoint:
    published = details["NetworkSettings"].get("Ports") or {}
    found = {name: published.get(f"{port}/tcp") for name, port in CURVE_PORTS.items()}
    ports = {name: int(bindings[0]["HostPort"]) for name, bindings in found.items() if bindings}
    return CurveEndpoint(ports=ports) if ports else folder.endpoint
