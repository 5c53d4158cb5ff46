"""Who may ask for what."""

import os
import pwd
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from .. import __version__
from ..core.errors import InvalidError, RefusedError, UnauthenticatedError
from ..core.plan import Identity, Mount
from ..core.presets import BUILT_IN_PRESETS, DEFAULT_PRESET
from ..core.requests import SessionRequest
from ..core.signing import MAX_CLOCK_SKEW, Signature
from ..core.sizes import MIB
from ..core.slots import CPU, MEM, Slots
from ..core.spec import Spec
from ..core.views import Me, Preset
from ..scheduler import Rules
from ..store.keypairs import KeypairRow
from .callers import Caller

if TYPE_CHECKING:
    from .manager import Manager


@dataclass(frozen=True)
class Admitted:
    spec: Spec
    group: str | None
    variables: dict[str, str]


class Tenancy:
    def __init__(self, manager: "Manager") -> None:
        self._manager = manager
        self._owner = _own_identity()
        row = manager.db.scalar(select(KeypairRow))
        if row is None:
            row = KeypairRow(
                access_key=f"SL{secrets.token_hex(9).upper()}",
                user=self._owner.name,
                sealed=manager.vault.seal(secrets.token_urlsafe(32)),
                active=True,
                created_at=manager.clock.now,
            )
            manager.db.add(row)
        self._keypair = row.access_key, manager.vault.open(row.sealed)

    def own_keypair(self) -> tuple[str, str]:
        """The admin keypair of the account that runs the manager."""
        return self._keypair

    def authenticate(self, header: str, method: str, target: str, body: bytes) -> Caller:
        signature = Signature.parse(header)
        access_key, secret_key = self._keypair
        if signature.access_key != access_key or not signature.matches(
            secret_key, method, target, body
        ):
            raise UnauthenticatedError("The signature does not match.")
        if abs(signature.time - self._manager.clock.now) > MAX_CLOCK_SKEW:
            raise UnauthenticatedError("The request is stale.")
        return Caller(self._owner.name, "admin", "default", access_key)

    def rules(self) -> Rules:
        return Rules()

    def images_to_pull(self, scaling_group: str) -> list[str]:
        return []

    def presets_of(self, user: str) -> list[Preset]:
        return BUILT_IN_PRESETS

    def audit(self, caller: Caller, action: str, subject: str, detail: object = None) -> None:
        """Record an admin's change."""

    def me(self, caller: Caller) -> Me:
        return Me(
            user=caller.user,
            role=caller.role,
            domain=caller.domain,
            groups=[],
            personal=self._manager.config.personal,
            version=__version__,
            default_preset=DEFAULT_PRESET,
        )

    def resolve(self, caller: Caller, request: SessionRequest) -> Admitted:
        presets = {preset.name: preset for preset in self.presets_of(caller.user)}
        preset = presets.get(request.preset or DEFAULT_PRESET)
        if preset is None:
            raise InvalidError(
                f"This site has no preset {request.preset!r}. It has: {', '.join(presets)}."
            )
        slots = Slots({**preset.slots, **request.slots})
        if slots[CPU] * 100 < 1 or slots[MEM] < 16 * MIB:
            raise RefusedError("A kernel needs at least 0.01 of a CPU and 16 MiB of memory.")
        if not request.argv:
            raise InvalidError("argv: say what to run.")
        owner, config = self._owner, self._manager.config
        spec = Spec(
            slots=Slots() if request.into is not None else slots,
            kernels=request.kernels,
            preset=request.preset or (None if request.slots or request.into else preset.name),
            shared_memory=request.shared_memory or preset.shared_memory,
            gpu_models=request.gpu_models or preset.gpu_models,
            priority=request.priority,
            preemptible=request.preemptible,
            time_limit=request.time_limit,
            starts_at=request.starts_at.timestamp() if request.starts_at else None,
            one_machine=request.one_machine,
            colocate=request.colocate,
            exclusive=request.exclusive,
            into=request.into,
            personal=config.personal,
            image=request.image,
            argv=request.argv,
            resource_dir=request.resource_dir,
            identity=owner,
            mounts=[
                Mount(source=folder, target=folder)
                for folder in dict.fromkeys([owner.home, *request.folders])
            ],
            hidden=[config.state_dir],
            cwd=request.cwd,
        )
        return Admitted(spec, None, request.variables)


def _own_identity() -> Identity:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = f"user{os.getuid()}"
    return Identity(
        name=name, uid=os.getuid(), gid=os.getgid(), groups=os.getgroups(), home=str(Path.home())
    )
