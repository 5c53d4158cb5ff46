"""The files of one sandbox."""

import os
import secrets
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from ...core.channels import CHANNELS, IpcEndpoint
from ...core.plan import Identity

SOCKET_STEM = "channel"
API_SOCKET_NAME = "api"
WAY_BACK = "entry"
"""A link to where the agent lists a sandbox, by which `doctor` sees that it no longer does."""
MAX_SOCKET_PATH = 103  # on macOS; Linux allows 107
_MOST_NAMES = 10_000  # an owner who fills the folder must not hold up the agent
_SHORT = Path("/tmp")
_MEMORY = Path("/dev/shm")


class KernelFolder:
    """The folder of one sandbox, through which the agent and the supervisor share files.

    `root` is the agent's. The owner can write in `shared`, so nothing there is trusted.
    """

    def __init__(self, state: Path, kernel_id: str) -> None:
        self._entry = state / "run" / kernel_id

    @staticmethod
    def existing(state: Path) -> list[str]:
        return [path.name for path in state.glob("run/" + "[0-9a-f]" * 32)]

    @cached_property
    def root(self) -> Path:
        return self._entry.readlink() if self._entry.is_symlink() else self._entry

    @property
    def shared(self) -> Path:
        return self.root / "io"

    @property
    def endpoint(self) -> IpcEndpoint:
        return IpcEndpoint(path=str(self.shared / SOCKET_STEM))

    @property
    def is_ours(self) -> bool:
        """After a reboot has emptied /tmp, anybody could have taken the name."""
        with suppress(OSError):
            found = self.root.lstat()
            return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
        return False

    def make(self, owner: Identity, *, reachable: bool = False) -> None:
        """With `reachable`, the owner can open it by its path even where the state is private."""
        self.remove()
        self._entry.parent.mkdir(mode=0o700, exist_ok=True)
        if reachable or len(os.fsencode(self.endpoint.path)) + len("-1") > MAX_SOCKET_PATH:
            self.root = _link_new_name(self._entry, _SHORT)
        self.root.mkdir()
        self.root.chmod(0o711)
        (self.root / WAY_BACK).symlink_to(self._entry)
        self.shared.mkdir(mode=0o700)
        (self.shared / "preloader").mkdir()
        (self.shared / "preloader").chmod(0o755)
        for name, text in _scripts().items():
            write_public(self.shared / name, text)
        give(self.shared, owner)

    def make_secrets(self, owner: Identity) -> Path:
        """A folder that no disk holds, if the machine has such a place."""
        folder = self.root / "secrets"
        if os.access(_MEMORY, os.W_OK):
            folder = _link_new_name(folder, _MEMORY)
        return make_owned_folder(folder, owner)

    def make_common_paths(self, owner: Identity) -> tuple[str, str]:
        """Paths of `shared` and of a folder for secrets, at which a container can mount them too.

        A connection file is then true on both sides. They are in /dev/shm because a container
        has its own of that, and the dot keeps them from `rm -r /dev/shm/*`.
        """
        parent = make_owned_folder(_link_new_name(self.root / "secrets", _MEMORY, "."), owner)
        (parent / "io").symlink_to(self.shared)
        return str(parent / "io"), str(make_owned_folder(parent / "secrets", owner))

    def remove(self) -> None:
        if self.is_ours:
            if (link := self.root / "secrets").is_symlink():
                _remove_tree(link.readlink())
            _remove_tree(self.root)
        if self._entry.is_symlink():
            self._entry.unlink()
        self.root = self._entry

    def names(self, prefix: str) -> list[str]:
        with suppress(OSError), os.scandir(self.shared) as entries:
            return [e.name for e in islice(entries, _MOST_NAMES) if e.name.startswith(prefix)]
        return []

    @contextmanager
    def open(self, name: str, *, append: bool = False) -> Iterator[BinaryIO]:
        """A plain file of the shared folder. Raises `OSError` for a link, a pipe or a device."""
        if not self.is_ours:
            raise FileNotFoundError(self.root)
        access = os.O_WRONLY | os.O_APPEND if append else os.O_RDONLY
        descriptor = os.open(self.shared / name, access | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
                raise OSError(f"{name} is not a plain file")
            with open(descriptor, "ab" if append else "rb", closefd=False) as file:
                yield file
        finally:
            os.close(descriptor)

    @contextmanager
    def sharing(self, name: str) -> Iterator[Path]:
        """Where to make a pipe or a socket, which is then the owner's and moves to `shared`.

        Made there at once, it could be swapped for a link before it is given away.
        """
        if not self.is_ours:
            raise FileNotFoundError(self.root)
        (path := self.root / name).unlink(missing_ok=True)
        yield path
        owner = self.shared.lstat()
        path.chmod(0o600)
        if owner.st_uid != os.geteuid():
            os.chown(path, owner.st_uid, owner.st_gid)
        path.replace(self.shared / name)

    def read(self, name: str, most: int = 8192) -> str | None:
        with suppress(OSError), self.open(name) as file:
            return file.read(most).decode(errors="replace")
        return None

    def has_sockets(self) -> bool:
        return os.path.lexists(f"{self.endpoint.path}-1")

    def remove_sockets(self) -> None:
        self.discard(*(f"{SOCKET_STEM}-{number + 1}" for number in range(len(CHANNELS))))

    def discard(self, *names: str) -> None:
        for name in names if self.is_ours else ():
            with suppress(OSError):
                os.unlink(self.shared / name)


@cache
def _scripts() -> dict[str, str]:
    """The text of each program that a sandbox runs, by its path there."""
    here = Path(__file__).parent
    paths = {name: here / name for name in ("supervisor.sh", "launch.sh")}
    paths |= {f"preloader/{path.name}": path for path in here.glob("preloader/[!_]*.py")}
    paths["preloader.py"] = paths.pop("preloader/main.py")
    return {name: path.read_text() for name, path in paths.items()}


def make_owned_folder(path: Path, owner: Identity) -> Path:
    path.mkdir(mode=0o700)
    give(path, owner)
    return path


def give(path: Path, owner: Identity) -> None:
    if owner.uid != os.geteuid():
        os.chown(path, owner.uid, owner.gid, follow_symlinks=False)


def write_public(path: Path, text: str, mode: int = 0o644) -> Path:
    with path.open("x") as file:
        file.write(text)
        os.fchmod(file.fileno(), mode)
    return path


def write_whole(path: Path, text: str) -> None:
    """Replace a file at once. It survives a killed process, though not a loss of power."""
    partial = path.with_name(f".{path.name}")
    partial.write_text(text)
    partial.replace(path)


def _link_new_name(link: Path, parent: Path, prefix: str = "") -> Path:
    """The link comes first, so that a killed agent leaves no folder that it cannot find."""
    target = parent / f"{prefix}jupyter-slots-{secrets.token_hex(8)}"
    link.symlink_to(target)
    return target


def _remove_tree(folder: Path) -> None:
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # its owner nested it too deep for Python, or left it read-only
        if os.geteuid() != 0:
            subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
        subprocess.run(["rm", "-rf", folder], capture_output=True)
