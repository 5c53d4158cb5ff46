"""Turns what Jupyter asks of a provisioner into the request that a manager takes."""

import contextlib
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from pydantic import ValidationError

from jupyter_slots.client import Client
from jupyter_slots.client.choices import Choice, SpecChoice, combine, notebook_metadata
from jupyter_slots.client.variables import kernel_variables, passed_names, process_settings
from jupyter_slots.core.errors import InvalidError
from jupyter_slots.core.fields import describe_problems, new_id
from jupyter_slots.core.processes import this_process
from jupyter_slots.core.requests import SessionRequest, session_name
from jupyter_slots.core.slots import Slots
from jupyter_slots.core.views import Me

_LONGEST_NOTEBOOK_PATH = 640
_THIS_PYTHON = {"python", "python3", "python{}.{}".format(*sys.version_info)}


@dataclass(frozen=True)
class LaunchRequest:
    """What one launch of a kernel asks for: its command, folder, variables and size."""

    spec: KernelSpec
    config: Mapping[str, Any]
    argv: list[str]
    cwd: Path
    environ: Mapping[str, str]
    session_environ: Mapping[str, str]
    """The server changes this very mapping when the notebook is renamed."""
    server_root: Path | None
    data_folders: list[str]
    allowed_variables: list[str]
    picked: Choice | None
    kernel_id: str = ""
    """Jupyter's id for the kernel, if it has one."""
    ports_url: str | None = None

    @property
    def notebook(self) -> Path | None:
        name = self.session_environ.get("JPY_SESSION_NAME", "")
        return self.server_root / name if self.server_root and name and "\0" not in name else None

    @property
    def notebook_path(self) -> str | None:
        """The path by which a reopened notebook finds its kernel. A console has none."""
        notebook = self.notebook
        path = os.path.abspath(notebook) if notebook and notebook.suffix == ".ipynb" else ""
        return path if 0 < len(path) <= _LONGEST_NOTEBOOK_PATH and path.isprintable() else None

    @property
    def kernelspec(self) -> str:
        return Path(self.spec.resource_dir).name

    def choice(self, unreadable: SpecChoice | None = None) -> SpecChoice:
        """The size and environment to ask for. It may read the notebook.

        `unreadable` is the answer if the notebook cannot be read, as in the middle of a save.
        """
        spec = SpecChoice.read(self.config, f"The config in {self.spec.resource_dir}/kernel.json")
        preset = self.environ.get("JUPYTER_SLOTS_PRESET", "").strip()
        variable = Choice.read({"preset": preset or None}, "JUPYTER_SLOTS_PRESET")
        notebook = self.notebook
        # The picker's choice is the file's next content, so it replaces the file's whole.
        if (own := self.picked) is None:
            try:
                metadata = notebook_metadata(notebook) if notebook else None
            except (OSError, ValueError, RecursionError):
                return unreadable or combine(spec, variable)
            source = "This notebook's metadata.slots"
            own = Choice() if metadata is None else Choice.read(metadata, source)
        return combine(spec, variable, own)

    def session_request(self, me: Me, choice: SpecChoice, key: str) -> SessionRequest:
        session_id, argv = new_id(), list(self.argv)
        if _is_own_environment(me, choice) and argv:
            argv = [argument.replace("{prefix}", sys.prefix) for argument in argv]
            argv[0] = sys.executable if argv[0] in _THIS_PYTHON else argv[0]
        fields = choice.model_dump(exclude=None if me.preload else {"preload"})
        for workers in fields["workers"] or () if _is_own_environment(me, choice) else ():
            self._adapt_workers(workers, argv)
        needs_resources = any("{resource_dir}" in argument for argument in argv)
        folders = [self.server_root or self.cwd, *map(Path, self.data_folders)]
        try:
            return SessionRequest(
                **fields,
                id=session_id,
                name=self.name,
                notebook=self.notebook_path,
                kernelspec=self.kernelspec,
                argv=argv,
                resource_dir=self.spec.resource_dir if needs_resources else None,
                cwd=str(self.cwd),
                folders=[str(folder.expanduser().absolute()) for folder in folders],
                variables=self.variables(me, choice, session_id),
                key=key,
                client=this_process(),
            )
        except ValidationError as error:
            problems = describe_problems(error)
            raise InvalidError(f"This kernel cannot be asked for.\n{problems}") from None

    def _adapt_workers(self, workers: dict[str, Any], argv: list[str]) -> None:
        """Beside a kernel of the user's own, they find its programs, unless they have an image."""
        if workers["image"] or workers["environment"]:
            allowed = [*self.allowed_variables, *self.spec.env]
            workers["only_variables"] = passed_names(self.environ, allowed)
        elif workers["argv"] and argv and os.path.isabs(argv[0]):
            path = f"PATH={os.path.dirname(argv[0])}:{self.environ.get('PATH', os.defpath)}"
            workers["argv"] = ["env", path, *workers["argv"]]

    def variables(self, me: Me, choice: SpecChoice, session_id: str) -> dict[str, str]:
        """The environment variables that this launch's process should have."""
        everything = _is_own_environment(me, choice)
        variables = process_settings(self.environ, everything=everything) | kernel_variables(
            {**self.environ, **self._session_name()},
            everything=everything,
            allowed=[*self.allowed_variables, *self.spec.env],
        )
        if self.kernel_id:
            # `%connect_info` and ipynbname take the name of a kernel's own file for Jupyter's.
            variables["JPY_CONNECTION_FILE_NAME"] = f"kernel-{self.kernel_id}.json"
        if self.ports_url:
            # By the session's id, since Jupyter's changes when a kernel outlives its server.
            ports = f"{self.ports_url}/{session_id}"
            variables.setdefault("TENSORBOARD_PROXY_URL", f"{ports}/%PORT%/")
            variables.setdefault("DASK_DISTRIBUTED__DASHBOARD__LINK", f"{ports}/{{port}}/status")
        return variables

    def _session_name(self) -> dict[str, str]:
        name = self.session_environ.get("JPY_SESSION_NAME")
        return {"JPY_SESSION_NAME": name} if name else {}

    @property
    def name(self) -> str:
        name = self.spec.display_name
        if (notebook := self.notebook) and self.server_root:
            with contextlib.suppress(ValueError):
                notebook = notebook.relative_to(self.server_root)
            name = str(notebook) if notebook.name else name
        return session_name(name)


def _is_own_environment(me: Me, choice: SpecChoice) -> bool:
    return me.personal and not (choice.image or choice.environment)


def size_of(client: Client, me: Me, choice: Choice) -> Slots:
    """The slots that a choice comes to. It asks the manager for its presets."""
    name = choice.preset or me.default_preset
    preset = next((preset.slots for preset in client.presets() if preset.name == name), Slots())
    return Slots({**preset, **choice.slots})
