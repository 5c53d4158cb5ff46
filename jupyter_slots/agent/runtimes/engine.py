"""Finding the Docker engine, and turning its failures into ours."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from docker import DockerClient
from docker.context import ContextAPI
from docker.errors import APIError, DockerException
from requests import RequestException
from urllib3.exceptions import HTTPError

from ...core.errors import SlotsError, UnavailableError
from ..config import AgentConfig

_USUAL = "unix:///var/run/docker.sock"
_FIRST_ANSWER = 5
_ANSWER = 120  # starts wait on each other, and on the disk
_CONNECTIONS = 32


def connect(config: AgentConfig) -> DockerClient:
    """The configured engine, or else the one that the `docker` command would use."""
    address = config.docker_host or os.environ.get("DOCKER_HOST") or _context() or _USUAL
    if not re.match(r"(http\+)?unix://|(tcp|http)://(localhost|127\.0\.0\.1)\b", address):
        raise UnavailableError(
            f"The Docker engine at {address} cannot mount this machine's folders. "
            "Point DOCKER_HOST at a local one, or run an agent on that machine."
        )
    try:
        client = DockerClient(address, timeout=_FIRST_ANSWER, max_pool_size=_CONNECTIONS)
    except (DockerException, OSError, ValueError) as error:
        if "Permission denied" in str(error):
            raise UnavailableError(
                f"This account may not use the Docker engine at {address}. "
                "Add it to the docker group, and log in again."
            ) from None
        raise UnavailableError(
            f"No Docker engine answers at {address}. Start one, or point DOCKER_HOST at it."
        ) from None
    client.api.timeout = _ANSWER
    client.api.trust_env = False  # no HTTP proxy stands between us and the engine
    return client


def _context() -> str | None:
    with suppress(DockerException, OSError, ValueError):
        context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
        if context and context.Host:
            return str(context.Host)
    return None


def explanation(error: APIError) -> str:
    return str(error.explanation or error).strip()


@contextmanager
def reaching_engine() -> Iterator[None]:
    """A refusal becomes a `SlotsError`, and silence an `UnavailableError`."""
    try:
        yield
    except APIError as error:
        raise SlotsError(f"Docker refused: {explanation(error)}") from error
    except (RequestException, HTTPError, ConnectionError, TimeoutError) as error:
        raise UnavailableError("The Docker engine does not answer.") from error
    except DockerException as error:
        raise SlotsError(f"Docker refused: {error}") from error
