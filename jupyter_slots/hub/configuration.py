"""The lines of `jupyterhub_config.py` that an admin would otherwise write."""

import ipaddress
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from traitlets.config import Config
from traitlets.config.loader import LazyConfigValue

from ..core.errors import InvalidError
from ..core.hub import ACCESS_SCOPE, HIDE_VARIABLE, SERVICE
from ..core.paths import default_state_dir
from ..core.tls import ensure_certificate

_SERVER_SCOPES = ["users:activity!user", "access:servers!server"]
_SERVICE_SCOPES = ["list:users", "read:users:groups", "read:servers"]
_PASSED_ON = ("HOME", "PATH", "DOCKER_", "JUPYTER_CONFIG_", "JUPYTER_DATA_DIR", "PG", "PYTHON")


def setup(
    c: Config,
    *,
    ip: str = "127.0.0.1",
    port: int = 8830,
    spawner: bool = False,
    hide_unscheduled: bool = False,
    state_dir: str | Path | None = None,
    args: Sequence[str] = (),
    url: str | None = None,
    api_token: str | None = None,
) -> None:
    """Schedule every user's kernels. Call it last, as it adds to what is set above it.

    The Hub runs the manager on `ip` and `port`, with `args` for `jupyter slots serve`. For one
    that runs elsewhere, give its `url` and the `api_token` with which it reads the Hub's users.
    `spawner` schedules users' servers too. `hide_unscheduled` offers no other kernels.
    """
    if (url is None) != (api_token is None):
        raise InvalidError("An external manager needs both url and api_token.")
    service: dict[str, Any] = {"name": SERVICE, "display": False}
    if url is None:
        folder = Path(state_dir or default_state_dir()).expanduser().absolute()
        url = _url_of(ip, port, folder, for_containers=spawner)
        service |= _managed(ip, port, folder, args)
    else:
        service["api_token"] = api_token
    hub = c.JupyterHub
    hub.services = [*_value(hub, "services", []), service]
    hub.load_roles = _with_our_roles(_value(hub, "load_roles", []))

    variables = {"JUPYTER_SLOTS_URL": url} | ({HIDE_VARIABLE: "1"} if hide_unscheduled else {})
    # A spawner's own section replaces the general one's values, so each gets the additions.
    sections = {"Spawner", *(name for name in c if name.endswith("Spawner"))}
    # The Hub reads this role only while no spawner names its servers' scopes.
    roles = {role.get("name"): role for role in hub.load_roles}
    scopes = roles.get("server", {}).get("scopes", _SERVER_SCOPES)
    for name in sections:
        _extend(c[name], variables, scopes, everything=name == "Spawner")
    if spawner:
        hub.spawner_class = "slots"
        hub.setdefault("cleanup_servers", False)
        hub.setdefault("concurrent_spawn_limit", 0)  # Those that wait in the queue would count.
        if not {"hub_ip", "hub_bind_url", "hub_connect_ip", "hub_connect_url"} & hub.keys():
            hub.hub_ip = "" if _is_loopback(ip) else ip


def _value(section: Config, name: str, default: Any) -> Any:
    value = section.get(name, default)
    return value.get_value(default) if isinstance(value, LazyConfigValue) else value


def _is_loopback(ip: str) -> bool:
    try:
        address = ipaddress.ip_address(ip)
    except ValueError:
        address = None
    if address is None or address.is_unspecified:
        raise InvalidError(f"ip: {ip!r} is not one address of this machine, such as 10.0.0.5.")
    return address.is_loopback


def _url_of(ip: str, port: int, state_dir: Path, *, for_containers: bool) -> str:
    place = f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"
    if not _is_loopback(ip):
        return f"https://{place}#sha256={ensure_certificate(state_dir / 'tls', [ip]).fingerprint}"
    if for_containers:
        raise InvalidError(
            "Servers in containers cannot reach loopback. Give this machine's address too, "
            'like setup(c, spawner=True, ip="10.0.0.5").'
        )
    return f"http://{place}"


def _managed(ip: str, port: int, state_dir: Path, args: Sequence[str]) -> dict[str, Any]:
    serve = [sys.executable, "-m", "jupyter_slots", "serve", "--hub", f"--state-dir={state_dir}"]
    return {
        "command": [*serve, f"--ip={ip}", f"--port={port}", f"--AgentConfig.address={ip}", *args],
        "environment": {n: value for n, value in os.environ.items() if n.startswith(_PASSED_ON)},
    }


def _with_our_roles(roles: list[dict[str, Any]]) -> list[dict[str, Any]]:
    user = next((role for role in roles if role.get("name") == "user"), {"name": "user"})
    return [
        *(role for role in roles if role is not user),
        {**user, "scopes": [*user.get("scopes", ["self"]), ACCESS_SCOPE]},
        {"name": "slots-service", "scopes": _SERVICE_SCOPES, "services": [SERVICE]},
    ]


def _extend(
    section: Config, variables: dict[str, str], server_scopes: list[str], *, everything: bool
) -> None:
    if everything or "environment" in section:
        section.environment = {**_value(section, "environment", {}), **variables}
    defaults = {"server_token_scopes": server_scopes, "oauth_client_allowed_scopes": []}
    for name, default in defaults.items():
        if everything or name in section:
            section[name] = _with_access(_value(section, name, list(default)))


def _with_access(scopes: Any) -> Any:
    if not callable(scopes):
        return [*scopes, ACCESS_SCOPE]

    async def extended(spawner: object) -> list[str]:
        from jupyterhub.utils import maybe_future

        return [*await maybe_future(scopes(spawner)), ACCESS_SCOPE]

    return extended
