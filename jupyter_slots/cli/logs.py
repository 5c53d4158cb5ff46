"""`jupyter slots logs`."""

import argparse
import sys
import time

from ..client import Client
from ..core.errors import UnavailableError
from ..core.statuses import Cause, Status
from ..core.views import Session
from .naming import SESSION_HELP, find_session
from .terminal import printable

_POLL = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("session", metavar="SESSION", help=SESSION_HELP)
    parser.add_argument(
        "-f",
        "--follow",
        action=argparse.BooleanOptionalAction,
        help="go on to its end, and exit with its status (the default for a batch session)",
    )


def run(args: argparse.Namespace) -> int:
    with Client() as client:
        session = find_session(client, args.session)
        if args.follow or (args.follow is None and session.kind == "batch"):
            status = follow_logs(client, session.id)
            return status if args.follow or status == 130 else 0
        _Printer(client).catch_up(session)
    return 0


def follow_logs(client: Client, id: str) -> int:
    """Print a session's output until it ends, and return its exit status. Ctrl-C leaves it be."""
    printer, version = _Printer(client), None
    try:
        while True:
            try:
                session = client.session(id, after=version, wait=_POLL)
                printer.catch_up(session)
            except UnavailableError as error:
                printer.say(f"{error} Trying again.")
                time.sleep(1)
                continue
            if session.status.finished:
                return 0 if _succeeded(session) else session.exit_code or 1
            version = session.version
    except KeyboardInterrupt:
        printer.say(f"It goes on. `jupyter slots cancel {id[:8]}` ends it.")
        return 130


def _succeeded(session: Session) -> bool:
    return session.cause is Cause.EXITED and session.exit_code == 0


class _Printer:
    """Output goes to stdout, and what we have to say about it to stderr."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._offsets: dict[str, int] = {}
        self._unfinished_lines: dict[str, str] = {}
        self._said = ""
        self._noticed: set[str] = set()

    def say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            print(printable(text), file=sys.stderr, flush=True)

    def catch_up(self, session: Session) -> None:
        for rank, kernel in enumerate(session.kernels):
            while True:
                offset = self._offsets.get(kernel.id, 0)
                log = self._client.log(session.id, kernel=rank, offset=offset)
                self._offsets[kernel.id] = log.next_offset
                last = log.next_offset <= offset
                self._write(session, rank, log.text, last=last and session.status.finished)
                if last:
                    break
        for notice in session.notices:
            if notice.id not in self._noticed:
                self._noticed.add(notice.id)
                self.say(notice.text)
        held_up = session.status in (Status.PENDING, Status.PULLING, Status.LOST)
        if held_up or (session.status.finished and not _succeeded(session)):
            self.say(session.reason)

    def _write(self, session: Session, rank: int, text: str, *, last: bool) -> None:
        if len(session.kernels) > 1:
            id = session.kernels[rank].id
            *lines, rest = (self._unfinished_lines.pop(id, "") + text).split("\n")
            if rest and last:
                lines.append(rest)
            elif rest:
                self._unfinished_lines[id] = rest
            label = f"sub{rank}" if rank else "main1"
            text = "".join(f"[{label}] {line}\n" for line in lines)
        sys.stdout.write(text)
        sys.stdout.flush()
