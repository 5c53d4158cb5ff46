"""Turns a plan into the script of one start, in the words of `launch.sh`."""

import json
import os
import re
import shlex
from pathlib import Path

from ...core.channels import API_SOCKET, API_TOKEN, CHANNELS, CurveEndpoint, curve_keys
from ...core.plan import KernelPlan
from ...core.shells import ShellRequest
from ..config import AgentConfig
from ..devices import torch_limit
from ..devices.cpu import THREAD_VARIABLES
from .base import Sandbox
from .environments import conda_variables, is_python
from .folder import API_SOCKET_NAME, SOCKET_STEM
from .inherited import SETTINGS, inherited_steps
from .members import member_variables, own_name
from .preloading import preload_steps, why_not_forked
from .wrappers import GUARD_FOLDER

CURVE_PORTS = dict(zip(CHANNELS, range(61001, 61006), strict=True))
"""Inside the container, above the range from which Linux picks."""

_CONNECTION_FILE_NAME = "JPY_CONNECTION_FILE_NAME"
# Without its comments, since a shell reads its input a byte at a time.
_LEFTOVERS, _LOG_FILE = (
    re.sub(r"(?m)^ *(#.*\n)?", "", Path(__file__).with_name(name).read_text())
    for name in ("leftovers.sh", "log_file.sh")
)
# `become` closes the input, so a shell's waits on descriptor 5.
_WITH_INPUT = """
[ $# -gt 0 ] || for _each in "$SHELL" bash sh; do
    command -v -- "$_each" >/dev/null && set -- "$_each" && break
done
exec "$@" <&5 5<&-"""
# `command` keeps the shell alive where a name is one of its read-only ones.
_EXPORT_EACH = ["eval", 'while [ $# -gt 0 ]; do command export "$1"; shift; done']
_LAYERS_PYTHON = "\0python"
"""Stands for a path that only the shell knows. No word of a user's can hold a NUL."""
_SHELL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# The first makes ipykernel exit when its parent is not the server. The rest belong to a shell.
_DROPPED = {
    "JPY_PARENT_PID",
    _CONNECTION_FILE_NAME,
    "PWD",
    "OLDPWD",
    "IFS",
    "_",
    "_folder",
    "_job",
    "_hooks",
    "_supervisor",
}


def launch_script(
    plan: KernelPlan, sandbox: Sandbox, job: str, config: AgentConfig, spare_for: float = 0
) -> str:
    """It holds the key and the variables, so it goes to the supervisor and nowhere else.

    With `spare_for` it starts no kernel, only a preloader that waits for so many seconds.
    """
    connection_file = f"{sandbox.secrets}/{_connection_file_name(plan)}"
    argv, variables = _fill_in(plan, connection_file), _variables(plan, sandbox)
    steps, runner = _first_steps(plan, sandbox, job, variables)
    if plan.log_file:
        pipe = f"{sandbox.secrets}/{job}.output"
        steps += [["eval", _LOG_FILE], ["copy_output", _log_file(plan), pipe]]
    if plan.kind == "interactive" and not spare_for:
        steps.append(["write_secret", connection_file, _connection_info(plan, sandbox)])
    if sandbox.guarded and not plan.inside:
        steps.append(["eval", f"PATH={shlex.quote(f'{sandbox.folder}/{GUARD_FOLDER}')}:$PATH"])
    steps += _environment_steps(plan, sandbox, argv[0])
    if sandbox.layered and is_python(argv[0]) and not plan.inside:
        argv[0] = _LAYERS_PYTHON
    if plan.bootstrap:
        steps.append(["bootstrap", f"{sandbox.secrets}/bootstrap.sh", plan.bootstrap])
    if plan.kind == "interactive" and not spare_for:
        steps += _leftover_steps(plan, sandbox)
    steps.append(["require", argv[0]])
    if config.fast_restart and not why_not_forked(plan):
        patience = config.preload_patience
        steps += preload_steps(plan, sandbox, job, runner, argv, variables, patience, spare_for)
    return _script([*steps, ["become", *runner, *argv]])


def shell_script(
    plan: KernelPlan, sandbox: Sandbox, job: str, shell: ShellRequest, redirections: str
) -> str:
    """The start of a shell, with the variables, folder and environment of the plan's kernel."""
    variables = _variables(plan, sandbox) | ({"TERM": shell.term} if shell.terminal else {})
    steps, runner = _first_steps(plan, sandbox, job, variables)
    steps += _environment_steps(plan, sandbox, plan.argv[0])
    become = ["become", *runner, "/bin/sh", "-c", _WITH_INPUT, "shell", *shell.argv]
    return _script([["eval", f"exec {redirections}"], *steps, become])


def _first_steps(
    plan: KernelPlan, sandbox: Sandbox, job: str, variables: dict[str, str]
) -> tuple[list[list[str]], list[str]]:
    """Steps that set what a process inherits, and words for what only its command can set."""
    exported = ((name, value) for name, value in variables.items() if name not in SETTINGS)
    assignments = {f"{k}={v}": bool(_SHELL_NAME.fullmatch(k)) for k, v in exported}
    odd = [assignment for assignment, plain in assignments.items() if not plain]
    steps = [[".", f"{sandbox.folder}/launch.sh"], ["begin", sandbox.folder, job]]
    if plan.sees_machine:
        steps.append(["unset", "HOSTNAME", "container"])  # the engine's own
    steps += [["set", "--", *(each for each, plain in assignments.items() if plain)], _EXPORT_EACH]
    runner = torch_limit.command_prefix(sandbox.variables)
    return steps + inherited_steps(plan), runner + (["/usr/bin/env", "--", *odd] if odd else [])


def _environment_steps(plan: KernelPlan, sandbox: Sandbox, program: str) -> list[list[str]]:
    advice = ["Name one that is mounted there with --cwd"] if plan.kind == "batch" else []
    steps = [["enter", plan.cwd, *advice] if plan.cwd else ["enter_home"], ["activate", program]]
    if sandbox.layered:
        # The `use_layer` of a sandbox that an earlier release made leaves this as it is.
        steps += [["eval", '_python="$_folder/layer/bin/python"'], ["use_layer"]]
    return steps


def _log_file(plan: KernelPlan) -> str:
    """Each further kernel has a file of its own, as appends from two machines can collide."""
    path = str(plan.log_file).replace("{id}", plan.session_id[:8])
    is_first = not plan.members or plan.members[0].kernel_id == plan.kernel_id
    return path if is_first else f"{path}.{own_name(plan)}"


def _script(steps: list[list[str]]) -> str:
    # In braces, the shell has read it all before any step could take from its input.
    # A newline would take twelve bytes on its way, and the supervisor reads each byte twice.
    return "{ " + ";".join(" ".join(map(_quoted, step)) for step in steps) + ";}"


def _quoted(word: str) -> str:
    return '"$_python"' if word == _LAYERS_PYTHON else shlex.quote(word)


def _connection_file_name(plan: KernelPlan) -> str:
    """That of Jupyter's own file, from which libraries such as ipynbname take the kernel's id."""
    name = plan.variables.get(_CONNECTION_FILE_NAME, "")
    is_plain = re.fullmatch(r"[\w.-]{1,200}\.json", name, re.ASCII)
    return name if is_plain else f"kernel-{plan.kernel_id}.json"


def _leftover_steps(plan: KernelPlan, sandbox: Sandbox) -> list[list[str]]:
    """Steps that give a restarted kernel its whole grant."""
    flags = (sandbox.runtime != "process", sandbox.own_shared_memory)
    arguments = [*("1" if flag else "" for flag in flags), f"{sandbox.secrets}/preloader"]
    wanted = {"keep_leftovers": plan.bootstrap, "end_leftovers": plan.generation}
    steps = [[name, *arguments] for name, is_wanted in wanted.items() if is_wanted]
    return [["eval", _LEFTOVERS], *steps] if steps else []


def _fill_in(plan: KernelPlan, connection_file: str) -> list[str]:
    if plan.kind != "interactive":
        return list(plan.argv)
    values = {"connection_file": connection_file, "resource_dir": plan.resource_dir}
    return [re.sub(r"\{(\w+)\}", lambda m: values.get(m[1]) or m[0], word) for word in plan.argv]


def _variables(plan: KernelPlan, sandbox: Sandbox) -> dict[str, str]:
    owner = plan.identity
    variables = {"HOME": owner.home, "USER": owner.name, "LOGNAME": owner.name}
    if plan.kind == "batch":
        variables["PYTHONUNBUFFERED"] = "1"  # so that its log can be followed
    variables |= plan.variables
    if not plan.image and (plan.personal or plan.catalogued):
        variables |= conda_variables(plan)
    for name, granted in sandbox.variables.items():
        if not (name in THREAD_VARIABLES and _is_fewer(variables.get(name, ""), granted)):
            variables[name] = granted
    variables |= member_variables(plan, sandbox.runtime)
    variables[API_SOCKET] = f"{sandbox.folder}/{API_SOCKET_NAME}"
    if plan.token:
        variables[API_TOKEN] = plan.token
    variables = {name: value for name, value in variables.items() if name not in _DROPPED}
    if "ipykernel_launcher" in plan.argv:  # without a parent, it logs advice meant for a terminal
        variables["JPY_PARENT_PID"] = "1"
    return variables


def _is_fewer(asked: str, granted: str) -> bool:
    return bool(re.fullmatch(r"[1-9]\d{0,5}", asked, re.ASCII)) and int(asked) < int(granted)


def _connection_info(plan: KernelPlan, sandbox: Sandbox) -> str:
    info: dict[str, object] = {"key": plan.key, "signature_scheme": "hmac-sha256"}
    if isinstance(sandbox.endpoint, CurveEndpoint):
        public, secret = curve_keys(plan.key)
        info |= {"transport": "tcp", "ip": "0.0.0.0"}
        info |= {"curve_publickey": public.decode(), "curve_secretkey": secret.decode()}
        ports = CURVE_PORTS
    else:
        info |= {"transport": "ipc", "ip": os.path.join(sandbox.folder, SOCKET_STEM)}
        ports = {channel: number for number, channel in enumerate(CHANNELS, 1)}
    return json.dumps(info | {f"{channel}_port": port for channel, port in ports.items()})
