"""Signed HTTP to whichever of a site's managers leads. Proxy variables are never heeded."""

import json
import os
import re
import ssl
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import urllib3

from ..core.discovery import find_manager, refuse_if_shared
from ..core.errors import InvalidError, SlotsError, UnavailableError, error_from_json
from ..core.paths import default_state_dir
from ..core.signing import API_PREFIX, FOR_BROWSER, STANDBY, Signature
from ..core.tls import pinning_context
from .agent_relay import is_in_kernel, send_by_agent
from .login import read_login
from .personal import ensure_manager

_URL_FORM = "Write it like https://HOST:8830, with #sha256=FINGERPRINT to pin a certificate."
_PATIENT = urllib3.Timeout(connect=10, read=60)
_SLOW_ROUTES = ("/resize", "/log", "/shell", "/usage", "/site")


@dataclass(frozen=True)
class Target:
    """One manager's URL, with the keypair and the pool of connections for it."""

    url: str
    access_key: str
    secret_key: str = field(repr=False)

    @cached_property
    def pool(self) -> urllib3.HTTPConnectionPool:
        try:
            parts = urlsplit(self.url)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        if not host or parts.scheme not in ("http", "https"):
            raise InvalidError(f"The manager's URL {self.url!r} cannot be read. {_URL_FORM}")
        options: dict[str, Any] = {"maxsize": 16, "retries": False}
        if parts.fragment:
            pin = re.fullmatch(r"sha256=([0-9a-fA-F]{64})", parts.fragment.replace(":", ""))
            if not pin or parts.scheme != "https":
                raise InvalidError(f"The pin in {self.url!r} cannot be used. {_URL_FORM}")
            options |= {"cert_reqs": ssl.CERT_NONE, "assert_fingerprint": pin[1]}
            # Else urllib3 reads all of the system's certificates for each connection.
            options["ssl_context"] = pinning_context()
        if parts.scheme == "http":
            return urllib3.HTTPConnectionPool(host, port, **options)
        return urllib3.HTTPSConnectionPool(host, port, **options)


class Connection:
    """Sends signed requests to a site's manager.

    Thread-safe. With no URL it uses the login that the account had when this was made, or else
    follows the account's own manager, wherever that starts next. In a kernel that cannot see that
    manager, it goes by the kernel's agent.
    """

    def __init__(
        self,
        url: str | None = None,
        access_key: str | None = None,
        secret_key: str | None = None,
        *,
        state_dir: Path | None = None,
        start: bool = True,
        hub_token: str | None = None,
    ) -> None:
        self.state_dir = state_dir or default_state_dir()
        self._start = start
        self._access_key = access_key or _variable("JUPYTER_SLOTS_ACCESS_KEY")
        self._secret_key = secret_key or _variable("JUPYTER_SLOTS_SECRET_KEY")
        self.url = url or (None if state_dir else _variable("JUPYTER_SLOTS_URL")) or None
        self._by_agent = is_in_kernel() and not (
            self.url or state_dir or _variable("JUPYTER_SLOTS_STATE_DIR")
        )
        self._bad_login = ""
        if not (self.url or state_dir or is_in_kernel()):
            self._use_login()
        self._hub_token = ""
        if self.url and (hub_token or not self._access_key):
            self._hub_token = hub_token or _variable("JUPYTERHUB_API_TOKEN")
        self._targets: tuple[Target, ...] = ()

    def send(
        self, method: str, target: str, body: bytes = b"", *, for_browser: bool = False
    ) -> tuple[int, bytes]:
        """One request, with any status. `target` starts at `/slots/api/v1`.

        The manager refuses to put a secret in an answer that is `for_browser`.
        """
        if self._by_agent and not find_manager(self.state_dir):
            return send_by_agent(method, target, body)
        managers = self._locate()
        repeatable = method != "POST" or target.startswith(f"{API_PREFIX}/sessions")
        # With another manager to turn to, one that has frozen is given up quickly.
        timeout = _short_timeout(target) if managers[1:] and repeatable else _PATIENT
        for manager in managers:
            signature = Signature.make(manager.access_key, manager.secret_key, method, target, body)
            proof = f"Bearer {self._hub_token}" if self._hub_token else signature.header
            headers = {"Authorization": proof, "Content-Type": "application/json"}
            if for_browser:
                headers[FOR_BROWSER] = "1"
            try:
                response = manager.pool.urlopen(
                    method,
                    urlsplit(manager.url).path.rstrip("/") + target,
                    body=body or None,
                    headers=headers,
                    timeout=timeout,
                    redirect=False,
                )
            except urllib3.exceptions.HTTPError as error:
                self._pass_over(manager)
                unsent = isinstance(error, urllib3.exceptions.ConnectTimeoutError)
                if manager is managers[-1] or not (repeatable or unsent):
                    raise _unreachable(manager.url.partition("#")[0], error) from None
                continue
            if STANDBY not in response.headers:
                break
            self._pass_over(manager)
        return response.status, response.data

    def request(self, method: str, target: str, body: bytes = b"") -> bytes:
        """Like `send`, but an error status raises the manager's own error."""
        status, data = self.send(method, target, body)
        if 200 <= status < 300:
            return data
        try:
            raise error_from_json(json.loads(data))
        except SlotsError:
            raise
        except (ValueError, KeyError, TypeError):
            kind = UnavailableError if status >= 500 else InvalidError
            raise kind(
                f"What answers at the manager's URL is no slots manager (HTTP {status}). "
                "Check JUPYTER_SLOTS_URL, and that `jupyter slots serve` runs there."
            ) from None

    def close(self) -> None:
        targets, self._targets = self._targets, ()
        for target in targets:
            if "pool" in vars(target):
                target.pool.close()

    def _use_login(self) -> None:
        try:
            if login := read_login(self.state_dir):
                self.url = login.url
                self._access_key, self._secret_key = login.access_key, login.secret_key
        except InvalidError as error:  # It is for each request to say: a server must still start.
            self._bad_login = str(error)

    def _locate(self) -> tuple[Target, ...]:
        """The managers to try, the likeliest first."""
        if self._bad_login:
            raise InvalidError(self._bad_login)
        if self.url is not None:
            has_keypair = re.fullmatch(r"[\w-]+", self._access_key, re.ASCII) and self._secret_key
            if not (has_keypair or self._hub_token):
                raise InvalidError(
                    "A manager's URL is set, but no keypair. Set JUPYTER_SLOTS_ACCESS_KEY and "
                    "JUPYTER_SLOTS_SECRET_KEY, or unset JUPYTER_SLOTS_URL and use "
                    "`jupyter slots login`."
                )
            urls = [url.strip() for url in self.url.strip(", ").split(",")]
            found = tuple(Target(url, self._access_key, self._secret_key) for url in urls)
        elif own := (ensure_manager if self._start else find_manager)(self.state_dir):
            found = (Target(own.url, own.access_key, own.secret_key),)
        else:
            refuse_if_shared(self.state_dir)
            raise UnavailableError("No slots manager is running. The first kernel starts one.")
        targets = self._targets
        if set(targets) != set(found):
            targets = self._targets = found
        return targets

    def _pass_over(self, manager: Target) -> None:
        self._targets = tuple(sorted(self._targets, key=lambda target: target is manager))


def _short_timeout(target: str) -> urllib3.Timeout:
    parts = urlsplit(target)
    if parts.path.endswith(_SLOW_ROUTES):
        return urllib3.Timeout(connect=2, read=_PATIENT.read_timeout)
    wait = re.search(r"(?:^|&)wait=(\d{1,2})", parts.query)
    return urllib3.Timeout(connect=2, read=5 + (int(wait[1]) if wait else 0))


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _unreachable(url: str, error: Exception) -> SlotsError:
    if isinstance(error, urllib3.exceptions.SSLError) and not isinstance(
        error.args[0], ssl.SSLEOFError
    ):
        return UnavailableError(
            f"The certificate at {url} cannot be trusted ({error}). Use the URL that "
            "`jupyter slots serve` prints, with its #sha256= part, or set SSL_CERT_FILE."
        )
    cause = error.__cause__ or error
    return UnavailableError(
        f"The slots manager at {url} cannot be reached ({cause}). Check that it is running."
    )
