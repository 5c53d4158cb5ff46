"""Which kind of file system holds a path."""

import os
from pathlib import Path

import psutil

NETWORK = (
    *("nfs", "cifs", "smb", "afs", "lustre", "gpfs", "ceph", "beegfs", "panfs", "wekafs"),
    *("fuse.sshfs", "fuse.ceph", "fuse.glusterfs"),
)


def file_system_of(path: str | Path) -> str:
    """Its type, like `ext4`. The path need not exist yet."""
    real = Path(os.path.realpath(path))
    # Of two mounts at one place the later holds, as an automounter's does.
    mounts = {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    holders = (folder for folder in map(str, (real, *real.parents)) if folder in mounts)
    return mounts.get(next(holders, ""), "")


def is_on_network(path: str | Path) -> bool:
    return file_system_of(path).startswith(NETWORK)


def may_shut_out_root(path: str | Path) -> bool:
    """A file server may squash root, and FUSE admits only the account that mounted it."""
    return file_system_of(path).startswith((*NETWORK, "fuse"))
