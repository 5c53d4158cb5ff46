"""The manager's end of an agent's websocket."""

import asyncio
import logging
import secrets
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from tornado.iostream import StreamBufferFullError
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from ..core.errors import InvalidError, SlotsError
from ..core.fields import Message, Name, describe_problems
from ..core.joining import MAX_CREDENTIALS, MAX_MESSAGE, MAX_UNSENT, Credentials, Verdict
from ..core.messages import FROM_AGENT, FromAgent, Hello
from ..manager import joining
from ..manager.service import Service
from ..store.joining import JoinTokenRow

log = logging.getLogger("jupyter_slots.manager")

_TIME_TO_GREET = 30
_MOST_QUEUED = 100  # of one agent's messages, so that none can flood the manager
_NAMES = TypeAdapter(list[Name])


class AgentSocket(WebSocketHandler):
    """Takes `Credentials`, then a `Hello`, then anything, all in the name that was proved."""

    def initialize(self, service: Service) -> None:
        self._service = service
        self._credentials: Credentials | None = None
        self._new_secret = ""
        self._greeted = self._closed = False
        self._queued = 0

    @property
    def max_message_size(self) -> int:
        return MAX_CREDENTIALS

    def check_origin(self, origin: str) -> bool:
        return False  # only browsers send one

    def open(self, *args: str, **kwargs: str) -> None:
        self.set_nodelay(True)
        self._deadline = asyncio.get_running_loop().call_later(_TIME_TO_GREET, self.close)

    async def on_message(self, message: str | bytes) -> None:
        """Tornado reads no further message until this returns."""
        if self._closed:
            return
        try:
            if self._credentials is None:
                await self._check(Credentials.model_validate_json(message))
            else:
                await self._take(self._credentials, FROM_AGENT.validate_json(message))
        except ValidationError as error:
            self._refuse(InvalidError(f"The manager cannot read this: {describe_problems(error)}"))
        except SlotsError as error:
            self._refuse(error)

    def send(self, message: Message) -> None:
        try:
            with suppress(WebSocketClosedError):
                # A failed write closes the connection, which is all that need be known.
                self.write_message(message.model_dump_json()).add_done_callback(_ignore)
        except StreamBufferFullError:
            self.close()

    def close(self, code: int | None = None, reason: str | None = None) -> None:
        super().close(code, reason)
        self.on_close()

    def on_close(self) -> None:
        self._deadline.cancel()
        if self._credentials and not self._closed:
            self._service.link_closed(self._credentials.name, self)
        self._closed = True

    async def _check(self, credentials: Credentials) -> None:
        joins = await self._service.run(
            lambda manager: isinstance(joining.check(manager, credentials), JoinTokenRow),
            writes=False,
        )
        self._credentials = credentials
        self._new_secret = secrets.token_hex(32) if joins else ""
        protocol: Any = self.ws_connection
        if protocol:
            protocol.params.max_message_size = MAX_MESSAGE
            protocol.stream.max_write_buffer_size = MAX_UNSENT
            self.send(Verdict(secret=self._new_secret))

    async def _take(self, credentials: Credentials, message: FromAgent) -> None:
        if isinstance(message, Hello) == self._greeted:
            raise InvalidError("An agent says `hello` first, and only once.")
        if isinstance(message, Hello):
            hello = message
            _NAMES.validate_python([hello.scaling_group, hello.version])
            self._greeted = True
            self._deadline.cancel()
            await self._service.run(
                lambda manager: joining.admit(manager, credentials, self._new_secret, self, hello)
            )
            return
        self._service.from_agent(credentials.name, self, message)
        self._queued += 1
        if self._queued == _MOST_QUEUED:
            self._queued = 0
            await self._service.run(lambda manager: None, writes=False)

    def _refuse(self, error: SlotsError) -> None:
        log.warning("An agent at %s was refused: %r", self.request.remote_ip, str(error))
        self.send(Verdict(error=error.code, message=str(error)))
        self.close()


def _ignore(write: "asyncio.Future[None]") -> None:
    if not write.cancelled():
        write.exception()
