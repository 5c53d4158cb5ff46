"""A site as its admin describes it: in a site file, or entry by entry through the API."""

from datetime import timedelta, tzinfo
from decimal import Decimal
from difflib import get_close_matches
from pathlib import PurePosixPath
from string import Formatter
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    model_validator,
)

from ..errors import FieldError, InvalidError
from ..fields import (
    AbsolutePath,
    Amounts,
    Argument,
    Duration,
    Extended,
    Input,
    Label,
    Limits,
    Memory,
    Name,
)
from ..gpu_needs import GpuNeeds, Version, holds
from ..preload import Modules
from ..reclaim import Reclaim
from ..sizes import GIB
from ..slots import (
    CPU,
    CUDA_DEVICE,
    CUDA_SHARES,
    GPU_SLOTS,
    MEM,
    ROCM_DEVICES,
    SCRATCH,
    Slots,
    describe_amount,
)
from .bookings import MOST_WEEKS, WEEK, Day, Moment, ZoneName, times_of
from .slurm import SlurmSettings

DEFAULT = "default"
"""The name of the domain, the policy and the scaling group that every site has."""
HUB = "jupyterhub"
"""Who manages the users and groups that were made on first sight."""
MAX_ENTRIES = 20_000
MAX_NAMES = 1000
MAX_PENDING = 100_000
LOWEST_ID = 500
NOBODY = (65534, 65535)

Role = Literal["user", "domain-admin", "admin"]

_PLACEHOLDERS = ("user", "group", "domain")
_SLOT_NAMES = (CPU, MEM, "gpu", SCRATCH, CUDA_SHARES, CUDA_DEVICE, ROCM_DEVICES)
_SLOT_SLIPS = {"memory": MEM, "ram": MEM, "cores": CPU, "cuda": "gpu", "disk": SCRATCH}


def _check_name(name: str) -> str:
    if name != name.strip():
        raise InvalidError(f"{name!r} begins or ends with a space. Remove it.")
    return name


def _number_as_text(value: object) -> object:
    """YAML reads a group such as 2026 as a number."""
    return str(value) if type(value) is int else value


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) or type(value) is int else value


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise InvalidError("write a number here, not true or false.")
    return value


def _check_template(path: str) -> str:
    try:
        parts = [part[1:] for part in Formatter().parse(path) if part[1] is not None]
    except ValueError:
        parts = [("", "", None)]
    if any(name not in _PLACEHOLDERS or form or conversion for name, form, conversion in parts):
        raise InvalidError(
            f"{path!r:.200} cannot be filled in. Only {{user}}, {{group}} and {{domain}} can; "
            "write {{ for a brace."
        )
    folder = PurePosixPath("/", path.lstrip("/"))
    if ".." in folder.parts or len(folder.parts) < 2 or "{" in folder.parts[1]:
        raise InvalidError(f"{path!r:.200} cannot be used. Name a folder like /home/{{user}}.")
    return str(folder)


def placeholders(template: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(template) if name}


def _check_slot_names(amounts: dict[str, Decimal]) -> dict[str, Decimal]:
    """Any name may be a plugin's, but a near miss would make a quota that limits nothing."""
    for name in amounts.keys() - set(_SLOT_NAMES):
        if meant := _SLOT_SLIPS.get(name) or next(
            iter(get_close_matches(name, _SLOT_NAMES, 1, 0.8)), ""
        ):
            raise FieldError(name, f"did you mean {meant}?")
    return amounts


def _check_uid(number: int) -> int:
    if number < LOWEST_ID:
        raise InvalidError(f"{number} is a system uid. Use one from 1000 up.")
    if number in NOBODY:
        raise InvalidError(f"{number} belongs to `nobody`. Choose another number.")
    return number


EntryName = Annotated[Name, AfterValidator(_check_name), BeforeValidator(_number_as_text)]
Names = Annotated[list[EntryName], Field(max_length=MAX_NAMES), BeforeValidator(_as_list)]
Count = Annotated[int, Field(ge=0, le=MAX_PENDING), BeforeValidator(_not_a_flag)]
Weight = Annotated[float, Field(ge=0.001, le=1000)]
Uid = Annotated[int, Field(lt=2**31), AfterValidator(_check_uid)]
SiteAmounts = Annotated[Amounts, AfterValidator(_check_slot_names)]
SiteLimits = Annotated[Limits, AfterValidator(_check_slot_names)]
Gid = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_not_a_flag)]
Template = Annotated[AbsolutePath, AfterValidator(_check_template)]


def _check_home(path: str) -> str:
    if "group" in placeholders(path):
        raise InvalidError("a user may have several groups. Use {user} and {domain} only.")
    return path


Home = Annotated[Template, AfterValidator(_check_home)]


class Settings(Extended):
    """The settings of the whole site."""

    later_keys = ("time_zone", "share_place", "share_limit", "max_shares")

    default_preset: EntryName | None = None
    """The size of a request that names none. By default `small`, or else the smallest."""
    default_environment: EntryName | None = None
    """Where the stock Python kernel runs. It may be left out if there is only one."""
    allowed_images: Names = []
    """Images that users may name besides the catalogue's. `*` is a wildcard."""
    container_options: dict[Name, JsonValue] = {}
    """Added to every container, in the Docker SDK's terms."""
    home: Home | None = None
    """Such as `/home/{user}`. By default, that of the system's account."""
    accounts: Literal["auto", "system", "range"] = "auto"
    """Where a uid comes from if the site gives none. `auto` tries the system, then the range."""
    uid_range: tuple[Uid, Uid] = (40_000, 59_999)
    """The first and last id to hand out to users and groups that have none."""
    lowest_uid: Uid = 1000
    """Accounts and groups below this belong to the system, and are never used."""
    hide_group_figures: bool = False
    """Keep the limits and use of groups and domains out of users' preset checks."""
    requests_per_second: Annotated[int, Field(ge=1, le=100_000)] = 200
    """For each user other than an admin, with ten seconds' worth in one burst."""
    time_zone: ZoneName | None = None
    """Of the bookings, such as `Europe/Berlin`. By default, that of the manager's machine."""
    share_place: Template | None = None
    """Where users' shared folders are made, such as `/srv/shared`. With none, nobody can share."""
    share_limit: Memory = 20 * GIB
    """Over this size, a shared folder is read-only for all but its owner."""
    max_shares: Count = 5
    """How many folders one user may share."""

    @property
    def zone(self) -> tzinfo | None:
        return ZoneInfo(self.time_zone) if self.time_zone else None

    @model_validator(mode="after")
    def _check(self) -> Self:
        first, last = self.uid_range
        if not self.lowest_uid <= first <= last:
            raise FieldError(
                "uid_range", f"give the first id, then the last, from {self.lowest_uid} up."
            )
        if self.home is not None and "user" not in placeholders(self.home):
            raise FieldError("home", "put {user} in it, or everybody would share one home.")
        if self.share_place is not None and placeholders(self.share_place):
            raise FieldError("share_place", "name one folder. Each user gets their own below it.")
        return self


class Domain(Input):
    """An organisation: a set of users and groups, with limits on what they hold together."""

    description: Label = ""
    slots: SiteLimits = {}
    """The most that its users hold together. A slot that is not listed is unlimited."""
    max_sessions: Count | None = None
    scaling_groups: Names = [DEFAULT]
    """Those that all of its users may use."""


class Group(Input):
    """A project or a class: users whose sessions share a quota and folders."""

    description: Label = ""
    domain: EntryName = DEFAULT
    slots: SiteLimits = {}
    """The most that its sessions hold together. A slot that is not listed is unlimited."""
    max_sessions: Count | None = None
    scaling_groups: Names = []
    """Those that its sessions may use, besides the domain's."""
    weight: Weight = 1
    """Its share against other groups, where the order is `fair-share`."""
    gid: Gid | None = None
    """For its folders. By default, that of the system's group of this name, or from the range."""
    managed_by: Name | None = None
    """The service that made it. `apply` keeps such an entry, although the file lacks it."""


class Membership(Input):
    """What JupyterHub says of a user. The manager keeps it up; leave it out of a site file."""

    groups: Names = []
    removed: bool = False


class User(Input):
    """One person or service that may use the site."""

    description: Label = ""
    domain: EntryName = DEFAULT
    groups: Names = []
    """A session that names no group is charged to the first."""
    role: Role = "user"
    policy: EntryName = DEFAULT
    active: bool = True
    """False refuses their requests and ends their sessions."""
    scaling_groups: Names = []
    """Those that they may use, besides their group's and their domain's."""
    weight: Weight = 1
    """Their share against other users, where the order is `drf` or `fair-share`."""
    uid: Uid | None = None
    gid: Gid | None = None
    """By default, the same number as `uid`."""
    gids: Annotated[list[Gid], Field(max_length=MAX_NAMES), BeforeValidator(_as_list)] = []
    """Further groups that their files and processes belong to."""
    home: Home | None = None
    hub: Membership | None = None
    managed_by: Name | None = None
    """The service that made it. `apply` keeps such an entry, although the file lacks it."""


class Policy(Extended):
    """What one user may hold and ask for, over all of their keypairs."""

    later_keys = ("disk",)

    description: Label = ""
    slots: SiteLimits = {}
    """The most that they hold at once. With none listed, there is no limit."""
    unlisted: Literal["zero", "unlimited"] = "zero"
    """The limit on a slot that `slots` does not list."""
    max_sessions: Count | None = None
    """Running at once."""
    max_pending: Annotated[Count, Field(ge=1)] | None = None
    """Waiting at once. By default 1,000, and 100,000 for an admin."""
    max_kernels: Annotated[Count, Field(ge=1)] | None = None
    """Containers in one session."""
    max_priority: Annotated[int, Field(ge=0, le=1000)] | None = None
    """By default 0, and 1,000 for an admin."""
    idle_timeout: Duration | None = None
    """How long a notebook's kernel may sit without a cell. 0 is for ever."""
    time_limit: Duration | None = None
    """The longest that a session runs. 0 is for ever."""
    reclaim: Reclaim = Reclaim()
    grow_memory_to: Memory | None = None
    """How far a kernel that nears its memory limit may grow, within quota. By default, not."""
    disk: Memory | None = None
    """The most disk that they use on one machine. By default, as its agent says."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        missing = [name for name in (CPU, MEM) if name not in self.slots]
        if self.slots and self.unlisted == "zero" and missing:
            raise FieldError(
                "slots",
                f"{' and '.join(missing)} would be zero, so no kernel could start. "
                'List what is missing, or set unlisted = "unlimited".',
            )
        return self


class ScalingGroup(Extended):
    """A set of agents with one queue, and the policies that order and place its work."""

    later_keys = ("slurm",)

    description: Label = ""
    active: bool = True
    """False closes it to new sessions."""
    order: Name = "fifo"
    placement: Name = "least-loss"
    slurm: SlurmSettings | None = None
    """With it, the sessions run in Slurm jobs."""


class Size(Extended):
    """A preset: a named size that users can ask for."""

    later_keys = ("groups",)

    slots: SiteAmounts
    shared_memory: Memory | None = None
    gpu_models: Annotated[Names, Field(max_length=64)] = []
    groups: Names = []
    """Offer it only to members of these. It is no limit: others may ask for the same size."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if flaw := size_flaw(Slots(self.slots)):
            raise FieldError("slots", f"{flaw}")
        if (self.shared_memory or 0) > self.slots[MEM]:
            raise FieldError("shared_memory", "it counts as memory, so it cannot exceed mem.")
        return self


class Environment(Extended):
    """An entry of the catalogue: an image, or a kernel that is installed on every agent."""

    later_keys = ("min_cuda", "min_compute_capability", "max_compute_capability", "preload")

    description: Label = ""
    image: Name | None = None
    python: Name | None = None
    """The interpreter that has ipykernel. For another kind of kernel, give `argv`."""
    argv: list[Argument] = Field(default=[], max_length=256)
    """As in a kernelspec."""
    resource_dir: AbsolutePath | None = None
    min_slots: SiteAmounts = {}
    max_slots: SiteLimits = {}
    min_cuda: Version | None = None
    """Its GPU kernels go only where the driver supports this CUDA, such as "12.4"."""
    min_compute_capability: Version | None = None
    """The oldest NVIDIA GPU that it runs on, such as "8.0"."""
    max_compute_capability: Version | None = None
    """The newest NVIDIA GPU that it runs on."""
    bootstrap: Argument | None = None
    """A shell script that runs in the container, as the user, before the kernel's first start."""
    preload: Modules = []
    """Modules to import before a kernel starts, unless its notebook or kernelspec names others."""
    container_options: dict[Name, JsonValue] = {}
    pull: bool = False
    """Have agents pull the image before they take work."""

    @property
    def command(self) -> list[str]:
        python = self.python or "python"
        return self.argv or [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]

    @property
    def gpu_needs(self) -> GpuNeeds:
        return GpuNeeds(self.min_cuda, self.min_compute_capability, self.max_compute_capability)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.python and self.argv:
            raise FieldError("argv", "it replaces python. Keep one of the two.")
        if not self.image and not self.command[0].startswith("/"):
            raise InvalidError(
                'give an image, or a whole path such as python = "/opt/conda/bin/python".'
            )
        for name, least in self.min_slots.items():
            if least > self.max_slots.get(name, least):
                raise FieldError("min_slots", f"{describe_amount(name, least)} is over max_slots.")
        if not holds(self.min_compute_capability, "<=", self.max_compute_capability):
            raise FieldError(
                "min_compute_capability",
                f"{self.min_compute_capability} is over "
                "max_compute_capability, so no GPU would suit.",
            )
        return self


class MountRule(Input):
    """A folder of each agent's machine that kernels see."""

    source: Template
    """With `{group}` in it, there is one for each of the user's groups."""
    target: Template | None = None
    """By default, the same path."""
    read_only: bool = False
    create: bool = False
    """Make it if it is missing: for the group with `{group}`, else for the user."""
    groups: Names = []
    """Only for members of these. By default, for all."""
    domains: Names = []
    """Only for users of these. By default, for all."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        source, target = placeholders(self.source), placeholders(self.target or self.source)
        if "group" in source - target:
            raise FieldError("target", "put {group} in it, or a user's groups would collide.")
        if "group" in target - source:
            raise FieldError("target", "it may have {group} only if source has.")
        if self.create and source.isdisjoint({"user", "group"}):
            raise FieldError("create", "only a folder with {user} or {group} in it has an owner.")
        return self


class Booking(Input):
    """Room that is kept for a group or, with `agent`, a whole machine that is maintained."""

    group: EntryName | None = None
    slots: SiteAmounts = {}
    """All that is kept, for the whole group."""
    sessions: Annotated[Count, Field(ge=1, le=10_000)] | None = None
    """How many equal sessions the slots are for, so that each of them has room on one machine."""
    start: Moment
    """Such as 2030-01-29T14:00, in the site's time zone."""
    end: Moment
    weekly_until: Day | None = None
    """It comes again each week, up to and including this date."""
    gpu_models: Annotated[Names, Field(max_length=64)] = []
    """Keep only GPUs of these models."""
    scaling_group: EntryName = DEFAULT
    lend_after: Duration = 900
    """How long after the start the room that the group has not taken is lent out."""
    agent: EntryName | None = None
    """For maintenance: the machine, which has no work from the start to the end."""
    message: Label = ""
    """For those whose work it holds up or ends."""

    def times(self, zone: tzinfo | None) -> tuple[tuple[float, float], ...]:
        return times_of(self.start, self.end, self.weekly_until, zone)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.agent is not None and (self.group or self.slots or self.sessions):
            raise FieldError(
                "agent", "maintenance takes the whole machine, so it has no group or slots."
            )
        if self.agent is None and (self.group is None or not Slots(self.slots)):
            raise InvalidError(
                "give a group and the slots to keep for it, or an agent to maintain."
            )
        if len(gpus := [n for n in Slots(self.slots) if n in GPU_SLOTS]) > 1:
            raise FieldError("slots", f"it has both {gpus[0]} and {gpus[1]}. Make two bookings.")
        for name, amount in Slots(self.slots).items():
            each = amount / (self.sessions or 1)
            whole_only = name != CUDA_SHARES or (each > 1 and self.sessions)
            if each < Decimal("0.001") or (name in gpus and whole_only and each % 1):
                share = f"{round(each, 4).normalize():f} of {name}"
                raise FieldError("slots", f"a session would have {share}, which none can ask for.")
        if self.weekly_until is not None:
            if not timedelta() <= self.weekly_until - self.start.date() <= MOST_WEEKS * WEEK:
                raise FieldError(
                    "weekly_until", f"give a date within {MOST_WEEKS} weeks from the start."
                )
            if self.end.replace(tzinfo=None) - self.start.replace(tzinfo=None) > timedelta(days=6):
                raise FieldError(
                    "end", "it is the end of the first time, 6 days after its start at most."
                )
        return self


def _entries() -> Any:
    return Field(default={}, max_length=MAX_ENTRIES)


class Site(Extended):
    """Everything that an admin decides, other than keypairs and agents."""

    later_keys = ("bookings",)

    settings: Settings = Settings()
    domains: dict[EntryName, Domain] = _entries()
    groups: dict[EntryName, Group] = _entries()
    users: dict[EntryName, User] = _entries()
    policies: dict[EntryName, Policy] = _entries()
    scaling_groups: dict[EntryName, ScalingGroup] = _entries()
    presets: dict[EntryName, Size] = Field(default={}, max_length=100)
    """With none, the site has the built-in ones."""
    environments: dict[EntryName, Environment] = Field(default={}, max_length=1000)
    """With none, a shared site offers the Python that runs its manager."""
    mounts: dict[EntryName, MountRule] = Field(default={}, max_length=100)
    bookings: dict[EntryName, Booking] = Field(default={}, max_length=500)


KINDS: dict[str, type[Input]] = {
    "domains": Domain,
    "groups": Group,
    "users": User,
    "policies": Policy,
    "scaling_groups": ScalingGroup,
    "presets": Size,
    "environments": Environment,
    "mounts": MountRule,
    "bookings": Booking,
}
WITH_DEFAULT = ("domains", "policies", "scaling_groups")


def noun_of(kind: str) -> str:
    return "policy" if kind == "policies" else kind.removesuffix("s").replace("_", " ")


def size_flaw(slots: Slots) -> str | None:
    if slots[CPU] < Decimal("0.01") or slots[MEM] < 16 * 2**20:
        return "A kernel needs at least 0.01 of a CPU and 16 MiB of memory."
    return None
