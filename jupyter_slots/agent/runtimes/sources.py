"""The folders behind a plan's mounts, made where they are missing."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from ...core.errors import SlotsError
from ...core.plan import KernelPlan, Mount

_MODES = {"private": 0o700, "group": 0o2770}


def prepare_source(mount: Mount, plan: KernelPlan) -> bool:
    """Whether there is something to mount, once all that may be made has been."""
    source = Path(mount.source)
    if not plan.personal:
        _refuse_users_links(source)
    if mount.create != "no" and not os.path.lexists(source):
        try:
            if not _make_as_owner(source, mount, plan):
                _make_as_agent(source, mount, plan)
        except OSError as error:
            raise SlotsError(
                f"The folder {source} is missing, and could not be made ({error.strerror}). "
                f"An admin can make it, for uid {plan.identity.uid}."
            ) from None
    return os.path.exists(source)


def _refuse_users_links(source: Path) -> None:
    """The engine follows links as root, so a user's link could reach what they may not."""
    for path in (source, *source.parents):
        with suppress(OSError):
            if path.is_symlink() and path.lstat().st_uid not in (0, os.geteuid()):
                raise SlotsError(
                    f"{source} cannot be mounted, because {path} is a link that root does not "
                    "own. Put a real folder there."
                )


def _make_as_owner(folder: Path, mount: Mount, plan: KernelPlan) -> bool:
    """On NFS that squashes root, this is the only way."""
    owner = plan.identity
    gid = mount.gid if mount.create == "group" and mount.gid is not None else owner.gid
    if os.geteuid() != 0:
        return False
    command = ["mkdir", "-p", "-m", f"{_MODES[mount.create]:o}", "--", str(folder)]
    made = subprocess.run(
        command, user=owner.uid, group=gid, extra_groups=owner.groups, capture_output=True, cwd="/"
    )
    return made.returncode == 0


def _make_as_agent(folder: Path, mount: Mount, plan: KernelPlan) -> None:
    owner, shared = plan.identity, mount.create == "group"
    for parent in reversed([path for path in folder.parents if not path.exists()]):
        parent.mkdir(exist_ok=True)
        parent.chmod(0o755)
    # It gets its name last, so that a killed agent leaves no home that belongs to root.
    partial = folder.with_name(f".{folder.name}.{plan.kernel_id}")
    partial.mkdir(mode=0o700, exist_ok=True)
    try:
        if os.geteuid() == 0:
            gid = mount.gid if shared and mount.gid is not None else owner.gid
            os.chown(partial, 0 if shared else owner.uid, gid, follow_symlinks=False)
        partial.chmod(_MODES[mount.create])
        if not folder.exists():  # another kernel may have made it meanwhile
            partial.rename(folder)
    finally:
        with suppress(OSError):
            partial.rmdir()
