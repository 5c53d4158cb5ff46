"""Starting the manager of a personal site, for the first client that needs one."""

import fcntl
import subprocess
import sys
import threading
import time
from pathlib import Path

from ..core.discovery import ALREADY_RUNNING, RunningManager, find_manager, refuse_if_shared
from ..core.errors import ConflictError, UnavailableError
from ..core.paths import make_private_dir

START_TIMEOUT = 120
_MAX_LOG = 4 * 2**20


def ensure_manager(state_dir: Path) -> RunningManager:
    if manager := find_manager(state_dir):
        return manager
    refuse_if_shared(state_dir)
    try:
        make_private_dir(state_dir)
        lock = (state_dir / "start.lock").open("w")
    except OSError as error:
        raise ConflictError(
            f"The state folder {state_dir} cannot be written ({error.strerror}). "
            "Set JUPYTER_SLOTS_STATE_DIR to one that can."
        ) from None
    with lock:
        # Of several clients, one starts it and the others find it.
        fcntl.flock(lock, fcntl.LOCK_EX)
        return find_manager(state_dir) or _start(state_dir)


def _start(state_dir: Path) -> RunningManager:
    log = state_dir / "manager.log"
    if log.exists() and log.stat().st_size > _MAX_LOG:
        log.replace(log.with_suffix(".log.1"))
    with log.open("ab") as output:
        offset = output.tell()
        process = subprocess.Popen(
            [
                sys.executable,
                "-m",
                "jupyter_slots",
                "serve",
                "--personal",
                "--state-dir",
                state_dir,
            ],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=state_dir,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, name="slots-reaper", daemon=True).start()
    deadline = time.monotonic() + START_TIMEOUT
    while time.monotonic() < deadline:
        ended = process.returncode is not None
        if manager := find_manager(state_dir):
            return manager
        if ended:
            said = log.read_bytes()[offset:].decode(errors="replace").strip().splitlines()[-3:]
            # One that was killed, or that met a manager on its way out, is worth another try.
            passing = process.returncode < 0 or process.returncode == ALREADY_RUNNING
            kind = UnavailableError if passing else ConflictError
            raise kind("\n".join(["The slots manager did not start:", *said, f"Its log is {log}."]))
        time.sleep(0.02)
    raise UnavailableError(f"The slots manager did not start in {START_TIMEOUT} s. See {log}.")
