"""What a container sees of the machine's files."""

import glob
import grp
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ...core.messages import Notice
from ...core.plan import Identity, KernelPlan, Mount
from .environments import environment_folders, named_paths
from .folder import KernelFolder, make_owned_folder, write_public
from .sources import prepare_source

PROGRAM_FOLDERS = ("bin", "lib", "lib32", "lib64", "libx32")
"""At the root: links into /usr on most systems, and folders on older ones."""

# What programs read in /etc. The rest stays out: it is where a machine keeps its secrets.
_SETTINGS = [
    "alternatives",
    "ld.so.cache",
    "localtime",
    "os-release",
    "services",
    "protocols",
    "mime.types",
    "fonts",
    "ssl/certs",
    "ssl/openssl.cnf",
    "pki/tls/certs",
    "pki/ca-trust",
    "ca-certificates",
    "crypto-policies",
    "python3*",
    "R",
    "java*",
    "OpenCL",
    "texmf",
    "matplotlibrc",
    "ImageMagick*",
    "pip.conf",
    "gitconfig",
]
_OWNER_SETTINGS = ["ssh/ssh_config", "krb5.conf", "conda", "uv", "jupyter", "ipython", "odbc*.ini"]
_SYSTEM_DATA = ("/var/lib/texmf", "/nix/store")
# A container has its own of these, and could not run with the host's in their place.
_RESERVED = {"/", "/etc", "/run", "/var", "/usr", "/boot", "/sbin"} | {
    f"/{name}" for name in PROGRAM_FOLDERS
}
_VIRTUAL = ("/proc", "/sys", "/dev", "/sbin")


class FileView:
    """The mounts of one container. Making it creates the folders that the plan says to."""

    def __init__(self, plan: KernelPlan, folder: KernelFolder) -> None:
        self.notices: list[Notice] = []
        self._plan = plan
        self._mounts: dict[str, Mount] = {}
        if not plan.image:
            self._add_system()
        self._add_planned()
        if plan.personal and plan.cwd:
            self._expose([Path(plan.cwd)])
        if not plan.image and plan.personal:
            self._expose([*environment_folders(plan), *named_paths(plan)], if_owned=True)
        elif not plan.image and plan.catalogued:
            self._expose(environment_folders(plan), read_only=True)
        self._add_accounts(folder)

    @property
    def mounts(self) -> list[Mount]:
        return list(self._mounts.values())

    def add(self, source: str | Path, target: str | Path, *, read_only: bool = False) -> None:
        target = os.path.normpath(target)
        self._mounts[target] = Mount(source=str(source), target=target, read_only=read_only)

    def places_of(self, hidden: Iterable[str]) -> list[str]:
        """Everywhere in the container that these folders of the host would show."""
        folders = {os.path.realpath(path) for path in hidden if os.path.isdir(path)}
        places = {
            str(Path(mount.target, os.path.relpath(folder, mount.source)))
            for mount in self._mounts.values()
            for folder in folders
            if _within(folder, mount.source) and folder != mount.source
        }
        return [p for p in places if not any(_within(p, q) and p != q for q in places)]

    def _add_system(self) -> None:
        names = _SETTINGS + _OWNER_SETTINGS * self._plan.personal
        settings = (path for name in names for path in glob.glob(f"/etc/{name}"))
        programs = (f"/{name}" for name in PROGRAM_FOLDERS if not os.path.islink(f"/{name}"))
        for path in ("/usr", *programs, *settings, *_SYSTEM_DATA):
            if os.path.exists(path):
                self.add(os.path.realpath(path), path, read_only=True)

    def _add_planned(self) -> None:
        for mount in sorted(self._plan.mounts, key=lambda mount: mount.target):
            if not prepare_source(mount, self._plan):
                if not self._plan.personal:
                    text = f"{mount.target} is missing: this machine has no {mount.source}."
                    self.notices.append(Notice(id=f"missing-{mount.target}", text=text))
            elif self._plan.personal and mount.source == mount.target:
                self._expose(_mountable(Path(mount.source)), read_only=mount.read_only)
            else:
                self.add(os.path.realpath(mount.source), mount.target, read_only=mount.read_only)

    def _expose(
        self, paths: Iterable[Path], *, read_only: bool = False, if_owned: bool = False
    ) -> None:
        """Make these paths lead where they do on the host, even by way of a link."""
        for path in sorted({os.path.normpath(path) for path in paths if path.is_absolute()}):
            real = os.path.realpath(path)
            if real in _RESERVED or any(_within(real, virtual) for virtual in _VIRTUAL):
                continue
            with suppress(OSError):
                owned = os.stat(real).st_uid == self._plan.identity.uid
                locked = read_only or (if_owned and not owned)
                for target in (path, real):
                    if self._needs_mount(target, locked, catalogued=read_only, real=real):
                        self.add(real, target, read_only=locked)

    def _needs_mount(self, target: str, locked: bool, *, catalogued: bool, real: str) -> bool:
        if any(_within(target, f"/{name}") for name in (*PROGRAM_FOLDERS, "sbin")):
            return False
        if (holder := self._holder(target)) is None:
            return True
        if target != real:  # the link is in sight already
            return False
        if holder.read_only:  # of /usr, only what is installed by hand may be written
            return not locked and (holder.target != "/usr" or _within(target, "/usr/local"))
        return catalogued

    def _holder(self, target: str) -> Mount | None:
        holders = (mount for mount in self._mounts.values() if _within(target, mount.target))
        return max(holders, key=lambda mount: len(mount.target), default=None)

    def _add_accounts(self, folder: KernelFolder) -> None:
        owner = self._plan.identity
        if not self._holder(owner.home) and owner.home not in _RESERVED:
            self.add(make_owned_folder(folder.root / "home", owner), owner.home)
        passwd, group = _accounts(owner, "/bin/sh" if self._plan.image else "/bin/bash")
        if self._plan.personal and not self._plan.image:  # so that other people's files have names
            passwd += Path("/etc/passwd").read_text()
            group = Path("/etc/group").read_text() + group
        for name, text in (("passwd", passwd), ("group", group)):
            self.add(write_public(folder.root / name, text), f"/etc/{name}", read_only=True)


def _mountable(folder: Path) -> Iterator[Path]:
    """A server whose root is / gets the folders in it."""
    yield from folder.glob("*/") if folder == Path("/") else [folder]


def _accounts(owner: Identity, shell: str) -> tuple[str, str]:
    name, home = re.sub(r"[^\w.@-]", "_", owner.name), re.sub(r"[:\n]", "_", owner.home)
    users = {0: "root:x:0:0::/root:/bin/sh", 65534: "nobody:x:65534:65534::/:/bin/false"}
    users[owner.uid] = f"{name}:x:{owner.uid}:{owner.gid}::{home}:{shell}"
    groups = {gid: f"{_group_name(gid)}:x:{gid}:{name}" for gid in owner.groups}
    groups[owner.gid] = f"{_group_name(owner.gid, name)}:x:{owner.gid}:"
    groups = {0: "root:x:0:", 65534: "nogroup:x:65534:"} | groups
    return "\n".join([*users.values(), ""]), "\n".join([*groups.values(), ""])


def _group_name(gid: int, default: str = "") -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return default or f"group{gid}"


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
