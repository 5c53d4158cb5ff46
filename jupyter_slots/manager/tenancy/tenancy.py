"""What the rest of the manager asks of the site."""

from collections.abc import Mapping
from decimal import Decimal

from sqlalchemy import select
from sqlalchemy.orm import Session as Database

from ... import __version__
from ...core.errors import ConflictError, DeactivatedError, RefusedError
from ...core.raises import QuotaRaise
from ...core.requests import Move
from ...core.signing import Signature
from ...core.site import Site, User
from ...core.slots import GPU_SLOTS, Slots
from ...core.spec import Destination, Spec
from ...core.views import Me, Preset
from ...store.sessions import SessionRow
from ...store.site import RaiseRow
from ...store.vault import Vault
from ..callers import Caller
from ..clock import Clock
from ..config import ManagerConfig
from .accounts import Accounts, own_identity
from .audit import AuditLog
from .catalogue import size_refusal
from .directory import Directory
from .invitations import Invitations
from .keypairs import Keypairs
from .request_checks import RequestChecks
from .shares import Shares
from .storage import load_site, warn_of_network_file


class Tenancy:
    """The site in force, with its keypairs and accounts. It says who a caller is."""

    def __init__(
        self, config: ManagerConfig, db: Database, vault: Vault, clock: Clock, audit: AuditLog
    ) -> None:
        self.config, self._db = config, db
        self._checks = RequestChecks(db, clock)
        self.owner = own_identity()
        self.raises: dict[tuple[str, str], QuotaRaise] = {}
        """By level and name. `Raises` changes them."""
        self.directory = self.directory_of(Site())
        """Replaced whenever the site changes."""
        self.keypairs = Keypairs(db, vault, clock, audit, lambda: self.directory)
        self.accounts = Accounts(db, config.state_dir, lambda: self.directory)
        self.invitations = Invitations(config, db, clock, audit, self.keypairs)
        self.shares = Shares(db, audit, self.accounts, lambda: self.directory)

    def restore(self) -> None:
        """Read the stored site and its keypairs."""
        self.raises = {
            (row.level, row.name): row.value for row in self._db.scalars(select(RaiseRow))
        }
        self.directory = self.directory_of(load_site(self._db))
        self.keypairs.restore()
        self.shares.restore()
        warn_of_network_file(self.config.database_url)

    def directory_of(self, site: Site) -> Directory:
        return Directory(
            site, self.owner.name, personal=self.config.personal, raises=self.raises.values()
        )

    def own_keypair(self) -> tuple[str, str]:
        """The admin keypair of the account that runs the manager."""
        return self.keypairs.own

    def authenticate(self, header: str, method: str, target: str, body: bytes) -> Caller:
        signature = Signature.parse(header)
        name = self.keypairs.signer(signature, method, target, body)
        user = self.user(name)
        self._checks.check_time(signature)
        if user.role != "admin":
            self._checks.check_rate(name, self.directory.settings.requests_per_second)
        self._checks.check_nonce(signature, method)
        return Caller(name, user.role, user.domain, signature.access_key)

    def authenticate_bearer(self, name: str, key: str, *, is_admin: bool) -> Caller:
        """The caller for whom JupyterHub vouches. The role is the token's, never the site's."""
        user = self.user(name)
        self._checks.check_rate(name, self.directory.settings.requests_per_second)
        return Caller(name, "admin" if is_admin else "user", user.domain, key)

    def authenticate_invited(self, secret: str) -> Caller:
        """The caller who has shown an invitation's secret. Its id stands as their access key."""
        invitation = self.invitations.find(secret)
        user = self.user(invitation.user)
        return Caller(invitation.user, user.role, user.domain, invitation.id)

    def authenticate_kernel(self, name: str, session_id: str) -> Caller:
        """The caller whose kernel has shown its token. It never has more than a user's role."""
        user = self.user(name)
        caller = Caller(name, "user", user.domain, session=session_id)
        self._checks.check_rate(_payer(caller), self.directory.settings.requests_per_second)
        return caller

    def charge_for_body(self, caller: Caller, size: int) -> None:
        self._checks.charge_for_body(_payer(caller), size)

    def hub_members(self) -> list[str]:
        users = self.directory.site.users
        return [name for name, user in users.items() if user.hub and not user.hub.removed]

    def user(self, name: str) -> User:
        """The user of this name. Raises unless they may use the site."""
        user = self.directory.users.get(name)
        if user is None or not user.active:
            raise DeactivatedError(f"The user {name!r} is deactivated. Ask an admin.")
        return user

    @property
    def has_many_users(self) -> bool:
        return len(self.directory.users) > 1 and not self.config.personal

    def images_to_pull(self) -> list[str]:
        environments = self.directory.environments.values()
        return sorted({each.image for each in environments if each.image and each.pull})

    def presets(self) -> list[Preset]:
        return list(self.directory.presets.values())

    def me(self, caller: Caller) -> Me:
        return Me(
            user=caller.user,
            role=caller.role,
            domain=caller.domain,
            groups=self.user(caller.user).groups,
            personal=self.config.personal,
            version=__version__,
            default_preset=self.directory.default_preset,
            sleep=True,
            arrays=True,
            preload=True,
            session=caller.session,
        )

    def resized(
        self, session: SessionRow, preset: str | None, slots: Mapping[str, Decimal]
    ) -> tuple[Slots, str | None]:
        """A session's new size and preset. `slots` override the preset's, or else its own."""
        named = self.directory.preset(preset) if preset else None
        size = Slots({**(named or session.spec).slots, **slots})
        if named and (part := _fixed_part(session.spec, named, size)):
            raise ConflictError(f'"{named.name}" has {part}, which only a new kernel can get.')
        if flaw := size_refusal(self.directory, size, session.spec.environment):
            raise RefusedError(flaw)
        return size, preset

    def destination(self, session: SessionRow, move: Move) -> Destination:
        """Where a move leads. As in a resize, `slots` override the preset's, or else its own."""
        base = self.directory.preset(move.preset) if move.preset else session.spec
        size = Slots({**base.slots, **move.slots})
        if flaw := size_refusal(self.directory, size, session.spec.environment):
            raise RefusedError(flaw)
        return Destination(
            slots=size,
            preset=move.preset or (None if move.slots else session.spec.preset),
            gpu_models=base.gpu_models,
            shared_memory=base.shared_memory,
            agent=move.agent,
        )


def _payer(caller: Caller) -> str:
    """Kernels have a rate of their own, so that a loop in a cell cannot lock its owner out."""
    return f"{caller.user}\nkernels" if caller.session else caller.user


def _fixed_part(spec: Spec, preset: Preset, size: Slots) -> str | None:
    """What a preset promises that a running kernel may lack, whatever its slots."""
    wanted, had = set(preset.gpu_models), set(spec.gpu_models)
    if wanted and not GPU_SLOTS.isdisjoint(size) and not (had and had <= wanted):
        return "its own GPU models"
    # With none named it has its memory at the start, which is not on record. So assume too little.
    if (preset.shared_memory or 0) > (spec.shared_memory or 0):
        return "more shared memory"
    return None
