"""Imports ipykernel once, and forks each of a sandbox's kernels from there.

    python preloader.py FINGERPRINT SECONDS SUPERVISOR_PID

It runs in the kernel's own Python, of any version from 3.7, so it uses nothing of ours.
A request is a line: the pid of the shell that waits for the kernel, and JSON. The answers are
`PID forked`, then `PID STATUS`. Whenever a fork could differ from a fresh start, this process
exits instead, and the shell starts another.

Unless SECONDS is 0 the sandbox is a spare, which is ended if nothing is asked of it in that time.
"""

from __future__ import annotations

import os
import sys

if not getattr(sys.flags, "safe_path", sys.flags.isolated):
    del sys.path[0]  # this script's folder, which the kernel's owner can write in

import gc
import importlib
import io
import json
import runpy
import select
import signal
import site
import tokenize
from contextlib import suppress
from typing import Any

REQUESTS, ANSWERS = 5, 6
# What ipykernel would import while it initialises. Each version has only some of them.
LATE_IMPORTS = """
    ipykernel.debugger IPython.core.debugger IPython.core.oinspect IPython.core.completerlib
    IPython.extensions.storemagic tornado.platform.asyncio tornado.gen tornado.queues
    sqlite3 pdb faulthandler encodings.idna IPython.core.logger importlib.readers
"""
MADV_POPULATE_WRITE, MOST_COPIED = 23, 2**25
INSTALL_MARKS = (".pth", ".dist-info", ".egg-info", ".egg-link", "customize.py")


def search_path_listings() -> dict[str, set[str]]:
    listings = {}
    for folder in [*sys.path, site.getusersitepackages(), os.path.join(sys.prefix, "conda-meta")]:
        with suppress(OSError):
            listings[folder] = set(os.listdir(folder))
    return listings


def file_stamps(paths: list[str]) -> list[tuple[int, int] | None]:
    stamps: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            found = os.stat(path)
            stamps.append((found.st_ino, found.st_mtime_ns))
        except OSError:
            stamps.append(None)
    return stamps


class Imports:
    """Loads the modules, and tells later whether a fresh Python would load the same."""

    def __init__(self) -> None:
        self._listings = search_path_listings()
        importlib.import_module("ipykernel.kernelapp")
        for name in LATE_IMPORTS.split():
            with suppress(Exception):
                importlib.import_module(name)
        list(tokenize.generate_tokens(io.StringIO("x").readline))  # it compiles its patterns late
        files = (getattr(module, "__dict__", {}).get("__file__") for module in sys.modules.values())
        self._files = [sys.executable, *(path for path in files if isinstance(path, str))]
        for folder, names in self._listings.items():
            self._files += [os.path.join(folder, name) for name in names if name.endswith(".pth")]
        self._stamps: list[tuple[int, int] | None] = file_stamps(self._files)

    def are_current(self) -> bool:
        listings = search_path_listings()
        for folder in listings.keys() | self._listings.keys():
            if (folder in listings) != (folder in self._listings):
                return False
            for name in listings[folder] ^ self._listings[folder]:
                installed = name.endswith(INSTALL_MARKS) or folder.endswith("conda-meta")
                if installed or name.partition(".")[0] in sys.modules:
                    return False
        return file_stamps(self._files) == self._stamps


def fork_in_turn() -> tuple[int, bool]:
    """It returns only in a child: a pipe on which to name its shell, and whether it is first."""
    gc.freeze()  # so that a collection in a kernel copies none of these pages
    first = True
    while True:
        hearing, telling = os.pipe()
        child = os.fork()
        if child == 0:
            os.close(hearing)
            return telling, first
        os.close(telling)
        shell = os.read(hearing, 32)
        os.close(hearing)
        if not shell:
            os._exit(0)
        status = os.waitpid(child, 0)[1]
        code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        os.write(ANSWERS, b"%s %d\n" % (shell, code))
        first = False


def copy_pages() -> None:
    """Do now the copying that a fork puts off, which is a third of a kernel's initialisation."""
    with suppress(Exception), open("/proc/self/maps") as maps:
        import ctypes

        madvise, word = ctypes.CDLL(None).madvise, ctypes.c_size_t
        for span, access, *_ in map(str.split, maps.readlines()):
            start, end = (int(address, 16) for address in span.split("-"))
            if access == "rw-p" and end - start < MOST_COPIED:
                madvise(word(start), word(end - start), MADV_POPULATE_WRITE)


def next_request(patience: float, supervisor: int) -> tuple[bytes, dict[str, Any]]:
    # A buffer would take the next request too, which is the next child's.
    with open(REQUESTS, "rb", buffering=0) as requests:
        while not patience or select.select([requests], [], [], patience)[0]:
            shell, text = requests.readline().split(b" ", 1)
            request = json.loads(text)
            if request:
                return shell, request
            os.write(ANSWERS, b"%s 0\n" % shell)  # it only asks whether the imports are done
    os.killpg(supervisor, signal.SIGKILL)
    os._exit(0)


def become_kernel(shell: int, request: dict[str, Any]) -> None:
    """Take the waiting shell's place: its signals, its output and its folder."""
    os.setsid()
    with open(request["pid_file"], "w") as file:
        file.write(f"{os.getpid()}\n")
    # This fails if the shell was ended first, and so nobody knows of this process.
    output = os.open(f"/proc/{shell}/fd/1", os.O_WRONLY | os.O_NONBLOCK)
    os.set_blocking(output, True)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.chdir(f"/proc/{shell}/cwd")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    os.environ["PWD"] = request["cwd"] or os.getcwd()
    for name, value in request["variables"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path.insert(0, os.getcwd())  # as `python -m` does
    importlib.invalidate_caches()
    argv = request["argv"]
    sys.orig_argv, sys.argv = argv, argv[argv.index("-m") + 1 :]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


def main(fingerprint: str, patience: float, supervisor: int) -> None:
    os.setsid()
    imports = Imports()
    if len(os.listdir("/proc/self/task")) > 1:  # threads do not survive a fork
        os._exit(0)
    os.chdir("/")
    telling, first = fork_in_turn()
    spare = first and patience > 0
    if spare:
        copy_pages()
    shell, request = next_request(patience if spare else 0, supervisor)
    just_loaded = first and not spare
    if request["fingerprint"] != fingerprint or not (just_loaded or imports.are_current()):
        os._exit(0)
    os.write(telling, shell)
    os.write(ANSWERS, b"%s forked\n" % shell)
    os.close(telling)
    os.close(ANSWERS)
    become_kernel(int(shell), request)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
