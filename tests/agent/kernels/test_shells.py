"""Shells, which every runtime must have. The client is the one that `jupyter slots shell` uses."""

import hashlib
import os
import signal
import subprocess
import sys

import pexpect

from jupyter_slots.core.fields import new_id
from jupyter_slots.core.messages import Heartbeat, OpenShell, Phase, ShellOffer
from jupyter_slots.core.shells import ShellRequest
from jupyter_slots.core.statuses import Cause
from tests.agent.harness import is_running
from tests.agent.kernels.test_contract import sleeper
from tests.waiting import wait_for

CLIENT = """
import sys
from jupyter_slots.cli.shell_connection import run_shell
from jupyter_slots.core.shells import ShellTicket
status, why = run_shell(ShellTicket.model_validate_json(sys.argv[1]), terminal=sys.argv[2] == "1")
print(why, end="", file=sys.stderr)
sys.exit(status)
"""
SIZE = {"rows": 24, "columns": 80}


def client_for(site, plan, *argv, terminal=None):
    """The command of a client that holds a new ticket."""
    site.reach(plan, Phase.RUNNING)
    shell = ShellRequest(argv=argv, terminal=terminal)
    site.send(request := OpenShell(request_id=new_id(), kernel_id=plan.kernel_id, shell=shell))
    [offer] = wait_for(
        lambda: [o for o in site.all(ShellOffer) if o.request_id == request.request_id]
    )
    assert offer.ticket, offer.refusal
    return [sys.executable, "-c", CLIENT, offer.ticket.model_dump_json(), "1" if terminal else ""]


def terminal_in(site, plan):
    program, *args = client_for(site, plan, "sh", terminal=SIZE)
    shell = pexpect.spawn(program, args, dimensions=(30, 100), encoding="utf-8", timeout=60)
    shell.sendline("PS1=ready-$((6*7)):")
    shell.expect_exact("ready-42:")
    return shell


def answer(shell, line):
    shell.sendline(line)
    shell.expect_exact("ready-42:")
    return shell.before.splitlines()[-1]


def activity(site, plan):
    beats = len(site.all(Heartbeat))
    wait_for(lambda: len(site.all(Heartbeat)) > beats)
    return site.all(Heartbeat)[-1].activity.get(plan.kernel_id)


def test_a_terminal_has_a_size_keys_that_signal_and_an_exit_status(site):
    plan = site.shell(sleeper(), cwd=str(site.home), variables={"WORD": "the kernel's"})
    shell = terminal_in(site, plan)
    assert answer(shell, 'echo "$WORD $PWD $(id -u)"').split() == [
        *("the", "kernel's", str(site.home), str(plan.identity.uid))
    ]
    assert answer(shell, "stty size") == "30 100"
    shell.setwinsize(50, 132)
    wait_for(lambda: answer(shell, "stty size") == "50 132")

    shell.sendline(command := sleeper())
    wait_for(lambda: is_running(command.split()[1]))
    shell.sendintr()
    shell.expect_exact("ready-42:")
    assert answer(shell, "echo $?") == "130"
    shell.sendline("exit 7")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 7
    assert site.reports(plan)[-1].phase is Phase.RUNNING


def test_pipes_carry_any_bytes_both_ways_and_a_ticket_works_once(site):
    plan, data = site.shell(sleeper()), os.urandom(5 * 2**20)
    command = client_for(site, plan, "sh", "-c", "cat; echo complaint >&2; exit 3")
    done = subprocess.run(command, input=data, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (3, b"complaint\n")
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()
    again = subprocess.run(command, input="", capture_output=True, text=True, timeout=120)
    assert "no shell for this ticket" in again.stderr

    done = subprocess.run(client_for(site, plan, "no-such"), input=b"", capture_output=True)
    assert done.returncode == 127
    assert b"no-such" in done.stderr


def test_a_signal_passes_input_that_is_not_read_and_a_lost_client_hangs_up(site):
    plan = site.shell(sleeper())
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        argv = sleeper().split()
        with open("/dev/zero", "rb") as endless:
            client = subprocess.Popen(client_for(site, plan, *argv), stdin=endless)
        wait_for(lambda: is_running(argv[1]))  # noqa: B023
        client.send_signal(number)
        assert client.wait(60) == status
        wait_for(lambda: not is_running(argv[1]))  # noqa: B023


def test_a_shell_is_activity_only_while_it_is_used_and_is_told_of_the_end(site):
    plan = site.launch()
    site.evaluate(plan, "1")
    shell = terminal_in(site, plan)
    wait_for(lambda: (now := activity(site, plan)).idle_for > 1 and now.shells == 1)
    shell.sendline("while :; do :; done")  # It computes, and prints nothing.
    wait_for(lambda: activity(site, plan).idle_for < 0.5)
    assert min(activity(site, plan).idle_for for _ in range(10)) < 0.1
    site.stop(plan)
    shell.expect_exact("The session that this shell was in has ended.")
    assert shell.wait() == 255


def test_a_session_for_a_shell_ends_with_its_last_shell(site):
    plan = site.shell(sleeper(), for_shell=True)
    first = terminal_in(site, plan)
    assert subprocess.run(client_for(site, plan, "true"), input=b"").returncode == 0
    assert answer(first, "echo still") == "still"
    first.sendline("exit 5")
    assert ((exit := site.end(plan)).cause, exit.code) == (Cause.EXITED, 5)


def test_a_session_whose_shell_is_never_opened_ends(site, monkeypatch):
    monkeypatch.setattr("jupyter_slots.agent.kernels.shells.UNCLAIMED_TIME", 0.1)
    assert site.end(site.launch("sleep", "600", for_shell=True)).cause is Cause.ABANDONED
