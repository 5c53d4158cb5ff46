"""What the rest of the manager asks of the site."""

from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from ... import __version__
from ...core.errors import ConflictError, DeactivatedError, RefusedError
from ...core.requests import SessionRequest
from ...core.signing import Signature
from ...core.site import Site, User
from ...core.slots import GPU_SLOTS, Slots
from ...core.spec import Spec
from ...core.views import Me, Preset
from ...scheduler import Rules
from ...store.sessions import SessionRow
from ..callers import Caller
from .accounts import Accounts, own_identity
from .audit import record
from .directory import Directory
from .gate import Gate
from .keypairs import Keypairs
from .resolution import Admitted, resolve, size_refusal
from .storage import load_site, warn_of_network_file

if TYPE_CHECKING:
    from ..manager import Manager


class Tenancy:
    def __init__(self, manager: "Manager") -> None:
        self._manager = manager
        self._gate = Gate(manager)
        self.owner = own_identity()
        self.directory = self.directory_of(load_site(manager.db))
        self.keypairs = Keypairs(manager, self.owner.name)
        self.accounts = Accounts(manager)
        warn_of_network_file(manager.config.database_url)

    def directory_of(self, site: Site) -> Directory:
        return Directory(site, self.owner.name, personal=self._manager.config.personal)

    def own_keypair(self) -> tuple[str, str]:
        """The admin keypair of the account that runs the manager."""
        return self.keypairs.own

    def authenticate(self, header: str, method: str, target: str, body: bytes) -> Caller:
        signature = Signature.parse(header)
        name = self.keypairs.signer(signature, method, target, body)
        user = self.user(name)
        self._gate.check_time(signature)
        if user.role != "admin":
            self._gate.check_rate(name, self.directory.settings.requests_per_second)
        self._gate.check_nonce(signature, method)
        return Caller(name, user.role, user.domain, signature.access_key)

    def authenticate_bearer(self, name: str, key: str, *, is_admin: bool) -> Caller:
        """One for whom JupyterHub vouches. The role is the token's, never the site's."""
        user = self.user(name)
        self._gate.check_rate(name, self.directory.settings.requests_per_second)
        return Caller(name, "admin" if is_admin else "user", user.domain, key)

    def hub_members(self) -> list[str]:
        users = self.directory.site.users
        return [name for name, user in users.items() if user.hub and not user.hub.removed]

    def user(self, name: str) -> User:
        """One who may use the site."""
        user = self.directory.users.get(name)
        if user is None or not user.active:
            raise DeactivatedError(f"The user {name!r} is deactivated. Ask an admin.")
        return user

    @property
    def has_many_users(self) -> bool:
        return len(self.directory.users) > 1 and not self._manager.config.personal

    def rules(self) -> Rules:
        return self.directory.rules

    def images_to_pull(self, scaling_group: str) -> list[str]:
        environments = self.directory.environments.values()
        return sorted({each.image for each in environments if each.image and each.pull})

    def presets_of(self, user: str) -> list[Preset]:
        return list(self.directory.presets.values())

    def audit(self, caller: Caller, action: str, subject: str, detail: object = None) -> None:
        """Record an admin's change. No secret may be in `detail`."""
        record(self._manager, caller, action, subject, detail)

    def me(self, caller: Caller) -> Me:
        return Me(
            user=caller.user,
            role=caller.role,
            domain=caller.domain,
            groups=self.user(caller.user).groups,
            personal=self._manager.config.personal,
            version=__version__,
            default_preset=self.directory.default_preset,
        )

    def resolve(self, caller: Caller, request: SessionRequest, *, server: bool) -> Admitted:
        return resolve(self._manager, caller, request, server=server)

    def resized(
        self, session: SessionRow, preset: str | None, slots: Mapping[str, Decimal]
    ) -> tuple[Slots, str | None]:
        """A session's new size and preset. `slots` override the preset's, or else its own."""
        named = self.directory.preset(preset) if preset else None
        size = Slots({**(named or session.spec).slots, **slots})
        if named and (part := _fixed_part(session.spec, named, size)):
            raise ConflictError(f'"{named.name}" has {part}, which only a new kernel can get.')
        if flaw := size_refusal(self._manager, size, session.spec.environment):
            raise RefusedError(flaw)
        return size, preset


def _fixed_part(spec: Spec, preset: Preset, size: Slots) -> str | None:
    """What a preset promises that a running kernel may lack, whatever its slots."""
    wanted, had = set(preset.gpu_models), set(spec.gpu_models)
    if wanted and not GPU_SLOTS.isdisjoint(size) and not (had and had <= wanted):
        return "its own GPU models"
    # With none named it has its memory at the start, which is not on record. So assume too little.
    if (preset.shared_memory or 0) > (spec.shared_memory or 0):
        return "more shared memory"
    return None
