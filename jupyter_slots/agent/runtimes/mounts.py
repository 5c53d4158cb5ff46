"""What a container sees of the machine's files."""

import glob
import grp
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ...core.messages import Notice
from ...core.plan import Identity, KernelPlan, Mount
from .environments import environment_folders, named_paths, resource_paths
from .folder import KernelFolder, make_owned_folder, write_public
from .sources import prepare_source

PROGRAM_FOLDERS = ("bin", "lib", "lib32", "lib64", "libx32")
"""At the root: links into /usr on most systems, and folders on older ones."""

# What programs read in /etc. The rest stays out: it is where a machine keeps its secrets.
_SETTINGS = """
    alternatives ld.so.cache localtime os-release services protocols mime.types fonts
    ssl/certs ssl/openssl.cnf pki/tls/certs pki/ca-trust crypto-policies
    python3* R java* OpenCL texmf matplotlibrc ImageMagick* pip.conf gitconfig
"""
_OWNER_SETTINGS = "ssh/ssh_config krb5.conf conda uv jupyter ipython odbc*.ini"
_SYSTEM_DATA = ("/var/lib/texmf", "/nix/store")

Access = Literal["write", "if owned", "read", "read only"]
"""`if owned` allows writing to what the owner owns; `read` leaves a writable mount as it is."""


class FileView:
    """The mounts of one container. Making it creates the folders that the plan says to."""

    def __init__(self, plan: KernelPlan, folder: KernelFolder, state: Path) -> None:
        self.notices: list[Notice] = []
        self._plan = plan
        self._mounts: dict[str, Mount] = {}
        hidden = filter(os.path.isdir, (*plan.hidden, str(state)))
        self._hidden = {os.path.realpath(path) for path in hidden}
        if not plan.image:
            self._add_system()
        self._add_planned()
        if plan.personal:
            self._expose([Path(plan.cwd or "")])
            if not plan.image:
                self._expose([*environment_folders(plan), *named_paths(plan)], "if owned")
            self._expose(resource_paths(plan), "read")
        elif plan.catalogued and not plan.image:
            self._expose(environment_folders(plan), "read only")
        self._add_accounts(folder)

    @property
    def mounts(self) -> list[Mount]:
        return list(self._mounts.values())

    def add(self, source: str | Path, target: str | Path, *, read_only: bool = False) -> None:
        target = os.path.normpath(target)
        self._mounts[target] = Mount(source=str(source), target=target, read_only=read_only)

    def masks(self) -> list[str]:
        """Everywhere in the container that a hidden folder of the host would show."""
        places = {
            str(Path(mount.target, os.path.relpath(folder, mount.source)))
            for mount in self._mounts.values()
            for folder in self._hidden
            if _within(folder, mount.source)
        }
        return [p for p in places if not any(_within(p, q) and p != q for q in places)]

    def _add_system(self) -> None:
        names = f"{_SETTINGS} {_OWNER_SETTINGS if self._plan.personal else ''}".split()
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
                access: Access = "read only" if mount.read_only else "write"
                self._expose(_mountable(Path(mount.source)), access)
            elif not self._is_hidden(real := os.path.realpath(mount.source)):
                self.add(real, mount.target, read_only=mount.read_only)

    def _expose(self, paths: Iterable[Path], access: Access = "write") -> None:
        """Make these paths lead where they do on the host, even by way of a link."""
        for path in sorted({os.path.normpath(path) for path in paths if path.is_absolute()}):
            with suppress(OSError):
                real, found = os.path.realpath(path), os.stat(path)
                plain = stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode)
                if plain and not _is_reserved(real) and not self._is_hidden(real):
                    owned = access == "if owned" and found.st_uid == self._plan.identity.uid
                    self._show(path, real, access, writable=owned or access == "write")

    def _show(self, path: str, real: str, access: Access, *, writable: bool) -> None:
        if path != real and not self._holder(path) and not _is_reserved(path):
            self.add(real, path, read_only=not writable)
        if (holder := self._holder(real)) is None:
            needed = True
        elif holder.read_only:  # of the system, only what is installed by hand may be written
            system = _within(real, "/etc") or _within(real, "/usr")
            needed = writable and (not system or _within(real, "/usr/local"))
        else:
            needed = access == "read only"
        if needed:
            self.add(real, real, read_only=not writable)

    def _is_hidden(self, real: str) -> bool:
        return any(_within(real, folder) for folder in self._hidden)

    def _holder(self, target: str) -> Mount | None:
        holders = (mount for mount in self._mounts.values() if _within(target, mount.target))
        return max(holders, key=lambda mount: len(mount.target), default=None)

    def _add_accounts(self, folder: KernelFolder) -> None:
        owner = self._plan.identity
        if not self._holder(owner.home) and not _is_reserved(owner.home):
            self.add(make_owned_folder(folder.root / "home", owner), owner.home)
        passwd, group = _accounts(owner, "/bin/sh" if self._plan.image else "/bin/bash")
        if self._plan.personal and not self._plan.image:  # so that other people's files have names
            passwd += Path("/etc/passwd").read_text()
            group = Path("/etc/group").read_text() + group
        for name, text in (("passwd", passwd), ("group", group)):
            self.add(write_public(folder.root / name, text), f"/etc/{name}", read_only=True)


def _is_reserved(path: str) -> bool:
    """A container has its own of these, and could not run with the host's in their place."""
    trees = ("proc", "sys", "dev", "sbin", *PROGRAM_FOLDERS)
    return path in ("/", "/etc", "/run", "/var", "/usr") or path.split("/")[1] in trees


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
