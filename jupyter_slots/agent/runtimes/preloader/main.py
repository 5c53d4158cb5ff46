"""The preloader's program. A sandbox has it as `preloader.py`, beside the folder of its parts.

    python preloader.py ORDER SECONDS SUPERVISOR_PID

ORDER is JSON that says what to import. A request is a line: the pid of the shell that waits for the
kernel, and JSON. The answers are `PID forked`, then `PID STATUS`. Whenever a fork could differ from
a fresh start, this process exits instead, and the shell starts another.

Unless SECONDS is 0 the sandbox is a spare, which is ended if nothing is asked of it in that time.
"""

from __future__ import annotations

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # imports make little garbage, and looking for it takes a tenth of their time
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]  # this script's folder, which the kernel's owner can write in
    __package__ = "__preloader__"
    sys.modules[__package__] = type(sys)(__package__)
    sys.modules[__package__].__path__ = [os.path.splitext(__file__)[0]]

import importlib
import io
import json
import runpy
import select
import signal
import tokenize
from contextlib import suppress
from typing import Any

from .freshness import Freshness
from .process import ANSWERS, REQUESTS, own_memory, threads
from .report import ImportReport

# What ipykernel would import while it initialises. Each version has only some of them.
LATE_IMPORTS = """
    ipykernel.debugger IPython.core.debugger IPython.core.oinspect IPython.core.completerlib
    IPython.extensions.storemagic tornado.platform.asyncio tornado.gen tornado.queues
    sqlite3 pdb faulthandler encodings.idna IPython.core.logger importlib.readers
    traitlets.config.argcomplete_config
"""
MADV_POPULATE_WRITE, MOST_COPIED = 23, 2**25
ENDINGS = {signal.SIGCHLD, signal.SIGUSR1}


def import_ipykernel() -> None:
    importlib.import_module("ipykernel.kernelapp")
    for name in LATE_IMPORTS.split():
        with suppress(Exception):
            importlib.import_module(name)
    list(tokenize.generate_tokens(io.StringIO("x").readline))  # it compiles its patterns late


def fork_in_turn() -> tuple[int, bool]:
    """It returns only in a child: a pipe on which to name its shell, and whether it is first."""
    gc.freeze()  # so that a collection in a kernel copies none of these pages
    first, mask = True, signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
    while True:
        hearing, telling = os.pipe()
        child = os.fork()
        if child == 0:
            os.close(hearing)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            return telling, first
        os.close(telling)
        shell = os.read(hearing, 32)
        os.close(hearing)
        if not shell:
            os._exit(0)
        os.write(ANSWERS, b"%s %d\n" % (shell, await_end(child)))
        first = False


def await_end(kernel: int) -> int:
    """Return its status. It sends SIGUSR1 if it has ended well, but for the freeing of memory."""
    while True:
        ended, status = os.waitpid(-1, os.WNOHANG)
        if ended == kernel:
            return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if not ended:
            news = signal.sigwaitinfo(ENDINGS)
            if (news.si_signo, news.si_pid) == (signal.SIGUSR1, kernel):
                return 0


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
            if not request:
                os.write(ANSWERS, b"%s 0\n" % shell)  # it only asks whether the imports are done
            elif os.path.exists(f"/proc/{int(shell)}/cwd"):  # else a restart has ended it
                return shell, request
    os.killpg(supervisor, signal.SIGKILL)
    os._exit(0)


def take_shells_place(shell: int, request: dict[str, Any]) -> None:
    """Have the waiting shell's signals, output, folder and variables."""
    os.setsid()
    with open(request["pid_file"], "r+") as file:  # once the agent has removed it, it stays away
        file.truncate(file.write(f"{os.getpid()}\n"))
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


def run_kernel(argv: list[str]) -> None:
    """Run ipykernel as `python -m` would, and exit."""
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    sys.orig_argv, sys.argv = argv, argv[argv.index("-m") + 1 :]
    kernel, memory = os.getpid(), own_memory()
    gc.enable()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    if os.getpid() == kernel:
        with suppress(Exception):  # the usual exit follows
            from .exiting import exit_quickly

            exit_quickly(grown_by=own_memory() - memory)


def main(order: dict[str, Any], patience: float, supervisor: int) -> None:
    os.setsid()
    freshness, report, modules = Freshness(), ImportReport(), None
    import_ipykernel()
    if threads():  # they do not survive a fork
        os._exit(0)
    if order["modules"] or {"numpy", "torch"} & sys.modules.keys():
        from .modules import Modules

        modules = Modules(order, freshness, report)
        modules.load()
    freshness.note()
    os.chdir("/")
    telling, first = fork_in_turn()
    spare = first and patience > 0
    if spare and not modules:  # with those, it would cost much memory
        copy_pages()
    shell, request = next_request(patience if spare else 0, supervisor)
    just_loaded, asked = first and not spare, json.loads(request["fingerprint"])
    if asked["digest"] != order["digest"] or (modules and not modules.suit(asked["most_memory"])):
        os._exit(0)
    if not (just_loaded or freshness.holds_in(f"/proc/{int(shell)}/cwd")):
        os._exit(0)
    os.write(telling, shell)
    os.write(ANSWERS, b"%s forked\n" % shell)
    os.close(telling)
    os.close(ANSWERS)
    take_shells_place(int(shell), request)
    if modules:
        modules.renew()
    report.begin(request["report_file"])
    run_kernel(request["argv"])


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
