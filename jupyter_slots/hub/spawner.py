"""A spawner that runs each user's server as a session, in a container on an agent."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any, TypeVar

from jupyterhub.spawner import Spawner
from pydantic import ValidationError
from tornado.web import HTTPError
from traitlets import List, Unicode, default

from ..client import Client, SessionRequest
from ..client.choices import Choice
from ..core.background import in_background
from ..core.errors import (
    DeactivatedError,
    InvalidError,
    NotFoundError,
    SlotsError,
    UnauthenticatedError,
    UnavailableError,
)
from ..core.fields import describe_problems
from ..core.hub import ACCESS_SCOPE, SERVER_PORT, ServerRequest
from ..core.slots import GPU_SLOTS
from ..core.statuses import Status
from ..core.views import Preset, Session
from .form import render_form

T = TypeVar("T")

_TOKEN_LIFETIME = 6 * 3600
_PATIENCE = 60
_PROGRESS = {Status.PENDING: 10, Status.PULLING: 30, Status.PREPARING: 50, Status.RUNNING: 70}


class SpawnError(Exception):
    """A spawn failed, for a reason that JupyterHub shows to the user."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.jupyterhub_message = message


class SlotsSpawner(Spawner):  # type: ignore[misc]
    """Runs each user's server as a session.

    It asks the manager as the user, with a token that opens nothing else at the Hub.

    `user_options` takes `preset`, `environment`, `group` and `scaling_group`.
    """

    preset = Unicode(help="The size of a server whose user chooses none.").tag(config=True)
    presets = List(
        Unicode(), help="The presets that users may choose. By default, all that have no GPU."
    ).tag(config=True)
    server_environment = Unicode(
        help="The catalogue's environment that has jupyterhub-singleuser and jupyter-slots. "
        "By default, the site's default."
    ).tag(config=True)

    session_id = ""
    _latest: Session | None = None
    _client: tuple[Client, float] | None = None

    @default("start_timeout")
    def _start_timeout(self) -> int:
        return 24 * 3600  # It covers the wait in the queue.

    @default("http_timeout")
    def _http_timeout(self) -> int:
        return 120

    @default("ip")
    def _ip(self) -> str:
        return "0.0.0.0"

    @default("env_keep")
    def _env_keep(self) -> list[str]:
        return []

    @default("apply_user_options")
    def _apply_user_options(self) -> Callable[..., None]:
        return lambda spawner, options: None  # `start` reads them.

    @default("options_form")
    def _options_form(self) -> Callable[..., Any]:
        return lambda spawner: spawner._form()

    @default("options_from_form")
    def _form_reader(self) -> Callable[..., dict[str, str]]:
        names = Choice.model_fields.keys() - {
            "mounts",
            "preload",
        }  # lists, which the form does not offer
        return lambda form: {name: form[name][0] for name in names if name in form}

    @property
    def _whose(self) -> str:
        """The server's name in the Hub's log."""
        return f"{self.user.name}:{self.name}" if self.name else str(self.user.name)

    def get_state(self) -> dict[str, Any]:
        return {**super().get_state(), **({"session": self.session_id} if self.session_id else {})}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.session_id = state.get("session", "")

    def clear_state(self) -> None:
        super().clear_state()
        self.session_id, self._latest = "", None

    async def start(self) -> str:
        self.port = SERVER_PORT
        try:
            request = await self._request()
            self.session_id = request.session.id
            session = await self._ask(lambda c: c.call("POST", "/servers", Session, request))
            while session.address is None or session.status is not Status.RUNNING:
                self._latest = session
                if session.status.finished:
                    raise SpawnError(session.reason)
                await asyncio.sleep(1 if session.status is Status.PENDING else 0.2)
                with suppress(UnavailableError):  # Its place in the queue outlasts a restart.
                    session = await self._ask(lambda c: c.session(self.session_id))
        except asyncio.CancelledError:
            # The Hub does not stop a spawn that it cancels, and waits only a second for it to end.
            in_background(self._end(self.session_id))
            self.session_id = ""
            raise
        except SlotsError as error:
            raise SpawnError(str(error)) from None
        self._latest = session
        return f"{'https' if self.internal_ssl else 'http'}://{session.address}"

    async def progress(self) -> AsyncIterator[dict[str, Any]]:
        said = ""
        while True:
            if (session := self._latest) is not None and session.reason != said:
                said = session.reason
                yield {"progress": _PROGRESS.get(session.status, 50), "message": said}
            await asyncio.sleep(0.25)

    async def poll(self) -> int | None:
        if not self.session_id:
            return 0
        try:
            session = await self._ask(lambda c: c.session(self.session_id), patience=0)
        except (NotFoundError, DeactivatedError):
            return 0
        except SlotsError as error:
            if isinstance(error, UnauthenticatedError):
                self._client = None  # Its token may have been revoked.
            self.log.info("Taking %s to be running still. %s", self._whose, error)
            return None
        if not session.status.finished:
            return None
        self.log.info("%s has ended. %s", self._whose, session.reason)
        return session.exit_code or 0

    async def stop(self, now: bool = False) -> None:
        await self._end(self.session_id)
        self.session_id = ""

    async def _end(self, id: str) -> None:
        """If the manager is out of reach, it ends the session itself on seeing the server gone."""
        deadline = time.monotonic() + _PATIENCE
        if not id:
            return
        try:
            session = await self._ask(lambda c: c.cancel(id), patience=10)
            while not session.status.finished and time.monotonic() < deadline:
                await asyncio.sleep(0.2)
                session = await self._ask(lambda c: c.session(id), patience=10)
        except SlotsError as error:
            self.log.warning("The end of %s is not confirmed. %s", self._whose, error)

    async def _form(self) -> str:
        try:
            check = await self._ask(
                lambda c: c.check_presets(environment=self.server_environment or None, server=True),
                patience=10,
            )
        except SlotsError as error:
            raise HTTPError(error.http_status, "%s", str(error)) from None
        offered = self._offered(list(check.presets))
        return render_form(check, offered, self._usual(offered, check.default_preset))

    def _offered(self, presets: list[Preset]) -> list[str]:
        if self.presets:
            return [preset.name for preset in presets if preset.name in self.presets]
        return [p.name for p in presets if GPU_SLOTS.isdisjoint(p.slots) or p.name == self.preset]

    def _usual(self, offered: list[str], default_preset: str) -> str:
        if not offered:
            raise SpawnError("No preset suits a server. Ask an admin to set SlotsSpawner.presets.")
        return self.preset or (default_preset if default_preset in offered else offered[0])

    async def _request(self) -> ServerRequest:
        choice = Choice.read(self.user_options or {}, "user_options")
        presets, me = await self._ask(lambda c: (c.presets(), c.me()))
        offered = self._offered(presets)
        if choice.slots or choice.preset not in (None, *offered):
            raise InvalidError(f"A server's size is one of these presets: {', '.join(offered)}.")
        limits = {"cpu": self.cpu_limit, "mem": self.mem_limit}
        try:
            session = SessionRequest(
                kind="batch",
                name=f"server {self.name}".strip(),
                preset=choice.preset or self._usual(offered, me.default_preset),
                slots={} if choice.preset else {slot: n for slot, n in limits.items() if n},
                environment=choice.environment or self.server_environment or None,
                group=choice.group,
                scaling_group=choice.scaling_group,
                mounts=choice.mounts,
                argv=[*self.cmd, *self.get_args()],
                variables={name: str(value) for name, value in self.get_env().items()},
            )
            return ServerRequest(server=self.name, session=session)
        except ValidationError as error:
            raise InvalidError(describe_problems(error)) from None

    async def _ask(self, question: Callable[[Client], T], patience: float = _PATIENCE) -> T:
        deadline = time.monotonic() + patience
        while True:
            try:
                return await asyncio.to_thread(question, self._connect())
            except UnavailableError:
                if time.monotonic() >= deadline:
                    raise
                await asyncio.sleep(1)

    def _connect(self) -> Client:
        if self._client is None or time.time() > self._client[1]:
            url = self.environment.get("JUPYTER_SLOTS_URL")
            if not url:
                raise InvalidError("Call jupyter_slots.hub.setup(c) last in jupyterhub_config.py.")
            token = self.user.new_api_token(
                note="jupyter-slots spawner", scopes=[ACCESS_SCOPE], expires_in=_TOKEN_LIFETIME
            )
            self._client = Client(url, hub_token=token), time.time() + _TOKEN_LIFETIME - 600
        return self._client[0]
