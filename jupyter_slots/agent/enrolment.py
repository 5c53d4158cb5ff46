"""What an agent remembers of the site that it joined: where it is, and who the agent is there."""

import ipaddress
import re
import socket
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationError

from ..core.errors import InvalidError
from ..core.fields import Message, Name
from ..core.joining import SOCKET_PATH, Token
from ..core.paths import write_private

_FILE = "enrolment.json"
_URL = re.compile(r"(https?://[^\s#?@]+?)/*(?:#sha256=([0-9a-f]{64}))?", re.IGNORECASE)


class Enrolment(Message):
    manager: str = ""
    fingerprint: str | None = None
    name: Name
    scaling_group: Name
    address: str = ""
    """Its own, as last found, for a start at which the network is not yet up."""
    secret: str = Field("", repr=False)
    tls_waived: bool = False

    @classmethod
    def load(cls, state_dir: Path) -> Self | None:
        path = state_dir / _FILE
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InvalidError(f"{path} cannot be read ({error.strerror}).") from None
        except ValidationError:
            raise InvalidError(f"{path} is damaged. Delete it, and join again.") from None

    def save(self, state_dir: Path) -> None:
        write_private(state_dir / _FILE, self.model_dump_json())

    def directed(self, url: str, token: Token | None) -> Self:
        """Pointed at `url`. A pin in the URL wins over the token's, which wins over the old one."""
        match = _URL.fullmatch(url.strip())
        try:
            parts = urlsplit(match[1] if match else "")
            usable = parts.hostname and parts.hostname.encode("idna") and parts.port != 0
        except ValueError:
            usable = False
        if not match or not usable:
            raise InvalidError(
                f"The manager's URL {url!r} cannot be read. Write it like https://HOST:8830."
            )
        fingerprint = match[2] or (token.fingerprint if token else self.fingerprint)
        if parts.scheme == "http":
            if fingerprint:
                raise InvalidError("This manager uses TLS. Begin its URL with https://.")
            if not self.tls_waived and not _is_loopback(str(parts.hostname)):
                raise InvalidError(
                    "Over http:// anyone on the network could command this machine. Use https://, "
                    "or pass --no-tls on a network that you trust."
                )
        return self.model_copy(update={"manager": parts.geturl(), "fingerprint": fingerprint})

    @property
    def socket_url(self) -> str:
        return "ws" + self.manager.removeprefix("http") + SOCKET_PATH

    def own_address(self) -> str:
        """This machine's address on the way to the manager, or "" if there is no way just now."""
        try:
            found = socket.getaddrinfo(urlsplit(self.manager).hostname, 1, type=socket.SOCK_DGRAM)
            family, kind, _, _, address = min(found, key=lambda f: f[0] != socket.AF_INET)
            with socket.socket(family, kind) as trial:
                trial.connect(address)  # which sends nothing
                return str(trial.getsockname()[0])
        except OSError:
            return ""


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
