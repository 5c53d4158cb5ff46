"""An agent's websocket to its manager. The agent dials, so its machine opens no port for it."""

import asyncio
import logging
import random
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NoReturn, Protocol

from pydantic import Field, TypeAdapter, ValidationError
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.iostream import StreamBufferFullError
from tornado.websocket import WebSocketClientConnection, WebSocketError, websocket_connect

from .. import __version__
from ..core import tls
from ..core.errors import ForbiddenError, SlotsError, UnavailableError, error_from_code
from ..core.fields import Message, describe_problems
from ..core.joining import MAX_MESSAGE, MAX_UNSENT, Credentials, Token, Verdict
from ..core.messages import FromAgent, Hello, KernelReport, Phase, Stop, ToAgent
from .enrolment import Enrolment

PING_INTERVAL = 4.0
_SILENT_PINGS = 4  # then the link is dead
_CONNECT_TIME = 10
_JOINING_TIME = 20  # for which a machine that has never joined tries to reach the manager
_LONGEST_PAUSE, _PAUSE_WHEN_REFUSED = 4.0, 30.0
_CLEARING_TIME = 120

_INCOMING: TypeAdapter[ToAgent | Verdict] = TypeAdapter(
    Annotated[ToAgent | Verdict, Field(discriminator="type")]
)

log = logging.getLogger(__name__)


class Linkable(Protocol):
    def connect(self, send: Callable[[FromAgent], None]) -> None: ...
    def receive(self, message: ToAgent) -> None: ...
    def disconnect(self) -> None: ...


class Link:
    """Keeps an agent connected. Nothing is sent until the manager has shown its certificate."""

    def __init__(
        self, agent: Linkable, enrolment: Enrolment, token: Token | None, state_dir: Path
    ) -> None:
        self._agent, self._enrolment, self._token = agent, enrolment, token
        self._state_dir = state_dir
        self._joined = bool(enrolment.secret)
        self._failures = 0

    async def run(self) -> NoReturn:
        """Raises if it cannot join, or is removed. Else it never gives up: kernels depend on it."""
        began, last_complaint = time.monotonic(), ""
        while True:
            try:
                await self._converse()
            except ForbiddenError:
                await self._end_kernels()
                raise
            except SlotsError as error:
                passing = isinstance(error, UnavailableError)
                if not self._joined and (not passing or time.monotonic() > began + _JOINING_TIME):
                    raise
                if not self._failures or str(error) != last_complaint:
                    log.warning("%s Trying again; kernels run on.", last_complaint := str(error))
                longest = _LONGEST_PAUSE if passing else _PAUSE_WHEN_REFUSED
            self._failures += 1
            pause = min(0.2 * 2 ** min(self._failures, 10), longest)
            await asyncio.sleep(pause * random.uniform(0.25, 1))

    async def _converse(self) -> NoReturn:
        wire = await _Wire.dial(self._enrolment)
        try:
            await self._prove_identity(wire)
            self._agent.connect(wire.send)
            message = await wire.receive()
            log.info("%s is connected to %s", self._enrolment.name, self._enrolment.manager)
            self._joined, self._token, self._failures = True, None, 0
            while True:
                if not isinstance(message, Verdict):
                    self._hand_over(message)
                message = await wire.receive()
        finally:
            self._agent.disconnect()
            wire.close()

    async def _prove_identity(self, wire: "_Wire") -> None:
        enrolment = self._enrolment
        token = self._token.secret if self._token else ""
        wire.send(
            Credentials(
                version=__version__, name=enrolment.name, secret=enrolment.secret, token=token
            )
        )
        verdict = await wire.receive()
        if isinstance(verdict, Verdict) and verdict.secret:
            self._enrolment = enrolment.model_copy(update={"secret": verdict.secret})
        await asyncio.to_thread(self._remember)

    def _remember(self) -> None:
        if Enrolment.load(self._state_dir) != self._enrolment:
            self._enrolment.save(self._state_dir)

    def _hand_over(self, message: ToAgent) -> None:
        try:
            self._agent.receive(message)
        except Exception:
            log.exception("The agent failed on the manager's `%s`", message.type)
            raise UnavailableError("The agent will ask for the whole state again.") from None

    async def _end_kernels(self) -> None:
        """The manager has written them off, so nobody else will ever end them."""
        said: asyncio.Queue[FromAgent] = asyncio.Queue()
        self._agent.connect(said.put_nowait)
        hello = await said.get()
        assert isinstance(hello, Hello)
        left = {report.kernel_id for report in hello.kernels}
        for kernel_id in list(left):
            self._agent.receive(Stop(kernel_id=kernel_id))
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLEARING_TIME):
                while left:
                    report = await said.get()
                    if isinstance(report, KernelReport) and report.phase is Phase.GONE:
                        left.discard(report.kernel_id)
        self._agent.disconnect()


class _Wire:
    """One connection, which closes itself if the manager falls silent."""

    def __init__(self, connection: WebSocketClientConnection) -> None:
        self._connection = connection
        protocol: Any = connection.protocol
        self._stream = protocol.stream
        self._stream.set_nodelay(True)
        self._stream.max_write_buffer_size = MAX_UNSENT
        self._unanswered = 0
        self._timer = asyncio.get_running_loop().call_later(PING_INTERVAL, self._ping)
        connection.on_pong = self._heard  # type: ignore[method-assign]

    @classmethod
    async def dial(cls, enrolment: Enrolment) -> "_Wire":
        url, pin = enrolment.manager, enrolment.fingerprint
        request = HTTPRequest(
            enrolment.socket_url,
            connect_timeout=_CONNECT_TIME,
            request_timeout=2 * _CONNECT_TIME,
            ssl_options=tls.pinning_context() if pin else None,
        )
        try:
            wire = cls(await websocket_connect(request, max_message_size=MAX_MESSAGE))
        except ssl.SSLCertVerificationError as error:
            raise SlotsError(
                f"The certificate at {url} cannot be trusted ({error.verify_message}). Add "
                "#sha256=FINGERPRINT to the URL, or set SSL_CERT_FILE."
            ) from None
        except (OSError, HTTPClientError, WebSocketError) as error:
            raise UnavailableError(f"The manager at {url} cannot be reached ({error}).") from None
        try:
            if wire._stream.closed():
                raise UnavailableError(f"The manager at {url} hung up.")
            if pin:
                tls.check_fingerprint(wire._stream.socket, pin, f"The manager at {url}")
        except SlotsError:
            wire.close()
            raise
        return wire

    def send(self, message: Message) -> None:
        try:
            write = self._connection.write_message(message.model_dump_json())
        except (WebSocketError, StreamBufferFullError):
            self._stream.close()
        else:
            # A failed write closes the stream, which is how `receive` comes to know.
            write.add_done_callback(lambda _: write.cancelled() or write.exception())

    async def receive(self) -> ToAgent | Verdict:
        """Raises the manager's refusal, or `UnavailableError` at the connection's end."""
        if (text := await self._connection.read_message()) is None:
            raise UnavailableError("The connection to the manager was lost.")
        self._heard()
        try:
            message = _INCOMING.validate_json(text)
        except ValidationError as error:
            raise SlotsError(
                f"The manager's message cannot be read ({describe_problems(error, 1)}). "
                "Install the same jupyter-slots on both."
            ) from None
        if isinstance(message, Verdict) and message.error:
            raise error_from_code(message.error, message.message)
        return message

    def close(self) -> None:
        self._timer.cancel()
        self._stream.close()
        self._connection.close()

    def _heard(self, data: bytes = b"") -> None:
        self._unanswered = 0

    def _ping(self) -> None:
        self._unanswered += 1
        if self._unanswered > _SILENT_PINGS:
            self._stream.close()
            return
        with suppress(OSError, WebSocketError, StreamBufferFullError):
            self._connection.ping()
        self._timer = asyncio.get_running_loop().call_later(PING_INTERVAL, self._ping)
