"""Where a running kernel's channels are. An endpoint is no secret: secrets derive from the key."""

import hashlib
import hmac
from typing import Annotated, Literal

from pydantic import Field

from .fields import Message

# The order fixes the ipc suffixes: `<path>-1` is the shell channel.
CHANNELS = ("shell", "iopub", "stdin", "control", "hb")


class IpcEndpoint(Message):
    """Unix sockets in an owner-only folder."""

    transport: Literal["ipc"] = "ipc"
    path: str

    def url(self, channel: str) -> str:
        return f"ipc://{self.path}-{CHANNELS.index(channel) + 1}"


class CurveEndpoint(Message):
    """Loopback ports under CurveZMQ, for engines whose VM Unix sockets cannot cross.

    The kernel's secret key is `derive_secret(key, "curve")`.
    """

    transport: Literal["curve"] = "curve"
    ports: dict[str, int]

    def url(self, channel: str) -> str:
        return f"tcp://127.0.0.1:{self.ports[channel]}"


class TunnelEndpoint(Message):
    """An agent's one TLS port. The ticket is `derive_secret(key, "ticket")`."""

    transport: Literal["tunnel"] = "tunnel"
    host: str
    port: int
    fingerprint: str
    """The SHA-256 of the agent's certificate, in hex."""


Endpoint = Annotated[IpcEndpoint | CurveEndpoint | TunnelEndpoint, Field(discriminator="transport")]


def derive_secret(key: str, purpose: str) -> bytes:
    """32 bytes that only holders of a kernel's key can compute."""
    return hmac.digest(key.encode(), f"jupyter-slots {purpose}".encode(), hashlib.sha256)
