"""The stand-in before a real kernel, with a scripted manager."""

import asyncio
import os
import platform
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import ANY, MagicMock

import pytest
import zmq

from jupyter_slots.client.choices import Choice
from jupyter_slots.core.errors import ConflictError, SlotsError
from jupyter_slots.core.outputs.execution import Execution, RunState
from jupyter_slots.core.outputs.journal import Journal
from jupyter_slots.core.outputs.record import OutputRecord
from jupyter_slots_provisioner import cell_messages
from jupyter_slots_provisioner.standin import held_requests
from tests.provisioner.scripted import Console, ScriptedManager
from tests.remote.cells import HeldCell
from tests.waiting import wait_for


@pytest.fixture
def manager(short_tmp, monkeypatch):
    manager = ScriptedManager(short_tmp)
    monkeypatch.setattr("jupyter_slots_provisioner.provisioner.Client", lambda: manager)
    monkeypatch.setenv("JUPYTER_SLOTS_STATE_DIR", str(short_tmp / "state"))
    yield manager
    manager.end_processes()


@pytest.fixture
def connect(manager):
    consoles = []
    yield lambda **options: consoles.append(Console(**options)) or consoles[-1]
    for console in consoles:
        console.close()


def test_the_first_and_last_waiting_cells_follow_the_queue_and_the_pull(manager, connect):
    console = connect()
    first, middle, last = (console.start(f"print({n})") for n in range(3))
    manager.say("PENDING", "3rd in line")
    console.until(lambda: first.display == last.display == "3rd in line")
    pulling = {"phase": "PULLING", "progress": {"done": 2**29, "total": 2**30}}
    manager.say("PULLING", "Pulling big:1.", kernel=pulling)
    console.until(lambda: "512 MiB of 1 GiB" in first.display)
    assert first.display.startswith("Pulling big:1.")
    assert middle.display == ""

    manager.run_kernel()
    console.finish(last)
    assert [(cell.stdout, cell.display) for cell in (first, middle, last)] == [
        (str(n), "") for n in range(3)
    ]
    assert [cell.reply["execution_count"] for cell in (first, middle, last)] == [1, 2, 3]


def test_a_frontend_gets_its_answers_while_a_cell_waits(connect):
    console = connect()
    cell = console.start("1")
    assert console.ask("kernel_info_request")["language_info"]["name"] == "python"
    assert console.ask("history_request")["history"] == []
    assert console.ask("comm_info_request")["comms"] == {}
    assert console.ask("complete_request", {"code": "a", "cursor_pos": 1})["cursor_end"] == 1
    assert console.ask("inspect_request", {"code": "a", "cursor_pos": 1})["found"] is False
    busy_before = len(cell.of("status"))
    assert console.debug("debugInfo")["body"]["isStarted"] is False
    console.until(lambda: len(cell.of("status")) > busy_before)
    assert {status["execution_state"] for status in cell.of("status")} == {"busy"}

    with console.km.connect_hb() as heart:
        heart.send(b"ping")
        assert heart.poll(60_000)
        assert heart.recv() == b"ping"


def test_a_slow_start_is_named_and_leaves_no_frontend_waiting(manager, connect, monkeypatch):
    monkeypatch.setattr(cell_messages, "SLOW_START", 0.1)
    console = connect()
    cell = console.start("1")
    manager.say("PREPARING", "Starting on gpu-02.", kernel={"phase": "PREPARING"})
    console.until(lambda: cell.display == "Starting on gpu-02.")
    completion = console.request("complete_request", {"code": "prin", "cursor_pos": 4})
    assert console.ask("history_request")["history"] == []
    manager.run_kernel()
    assert "print" in console.finish(completion).reply["matches"]


def test_a_restart_that_a_shutdown_overtook_asks_for_nothing(manager):
    console = Console()
    wait_for(lambda: manager.requests)
    console.close()
    with pytest.raises(SlotsError, match="shut down"):
        console.km.start_kernel()
    assert len(manager.requests) == 1


def test_a_waiting_kernel_gives_the_info_that_the_last_real_one_gave(manager, connect):
    first = connect()
    manager.run_kernel()
    first.run("1")
    real = first.ask("kernel_info_request")
    assert real["language_info"]["version"] == platform.python_version()
    manager.down = True
    assert connect().ask("kernel_info_request")["language_info"] == real["language_info"]


def test_only_a_cell_wakes_a_gpu_kernel(manager, connect):
    console = connect(env={**os.environ, "JUPYTER_SLOTS_PRESET": "gpu"})
    opened = console.request("comm_open", {"comm_id": "c", "target_name": "widgets"})
    assert console.until(lambda: opened.of("comm_close"))[0]["comm_id"] == "c"
    silent = console.start("x = 5", silent=True)
    console.ask("history_request")
    assert manager.requests == []
    assert console.provisioner.state.session_id is None

    cell = console.start("print(x)")
    manager.run_kernel()
    assert console.finish(cell).stdout == "5"
    assert silent.status == "ok"


def test_a_new_choice_asks_again_and_keeps_the_held_cell(manager, connect):
    console = connect()
    cell = console.start("print('ran')")
    console.until(lambda: cell.display)
    console.provisioner.choose(Choice(preset="gpu"))
    wait_for(lambda: len(manager.requests) == 2)
    assert manager.cancelled == [manager.requests[0].id]
    assert manager.requests[1].preset == console.provisioner.state.choice.preset == "gpu"
    assert console.provisioner.state.session_id == manager.requests[1].id

    console.provisioner.choose(Choice(preset="gpu"))
    manager.run_kernel()
    assert console.finish(cell).stdout == "ran"
    assert len(manager.requests) == 2


def test_an_offered_choice_is_taken_only_by_a_kernel_that_has_yet_to_run(manager, connect):
    console = connect()
    wait_for(lambda: manager.requests)
    assert asyncio.run(console.provisioner.offer(Choice(preset="small"))) is None
    wait_for(lambda: manager.requests[-1].preset == "small")
    manager.run_kernel()
    console.run("1")
    assert asyncio.run(console.provisioner.offer(Choice(preset="gpu"))) == manager.requests[-1].id
    assert console.provisioner.state.choice.preset == "small"


def delay_interrupts(manager, monkeypatch, wait):
    """Have the manager `wait` past any deadline. Returns the sessions that it goes on to signal."""
    sent = []

    def interrupt(id, not_after=None):
        wait()
        if not_after:
            raise ConflictError("Too late.")
        sent.append(id)

    monkeypatch.setattr(manager, "interrupt", interrupt)
    return sent


def test_an_interrupt_that_the_manager_was_too_slow_for_is_not_sent_later(
    manager, connect, monkeypatch
):
    console = connect()
    manager.run_kernel()
    cell = console.start("import time; print('on', flush=True); time.sleep(600)")
    console.until(lambda: cell.stdout)
    started = threading.Event()
    sent = delay_interrupts(manager, monkeypatch, started.wait)
    monkeypatch.setattr("jupyter_slots_provisioner.provisioner._MANAGER_TIMEOUT", 0.1)
    console.km.interrupt_kernel()
    assert "KeyboardInterrupt" in console.finish(cell).error
    started.set()
    assert (console.run("1").status, sent) == ("ok", [])


def test_an_interrupt_that_comes_late_spares_the_next_cell(manager, connect, monkeypatch):
    console = connect()
    manager.run_kernel()
    console.run("1")
    cell, asked, answer = HeldCell(manager.folder), threading.Event(), threading.Event()
    monkeypatch.setattr("jupyter_slots_provisioner.provisioner._MANAGER_TIMEOUT", 60)
    sent = delay_interrupts(manager, monkeypatch, lambda: asked.set() or answer.wait())
    with ThreadPoolExecutor() as pool:
        interrupt = pool.submit(asyncio.run, console.provisioner.send_signal(signal.SIGINT))
        asked.wait()
        later = console.start(cell.code)
        cell.wait_until_running()
        answer.set()
        interrupt.result()
    console.ask("kernel_info_request", channel="control")
    cell.release()
    assert console.finish(later).status == "ok"
    assert sent == []


def test_an_interrupt_that_comes_late_is_sent_again_for_the_same_cell(
    manager, connect, monkeypatch
):
    console = connect()
    manager.run_kernel()
    cell = console.start("import time; print('on', flush=True); time.sleep(600)")
    console.until(lambda: cell.stdout)
    sent = delay_interrupts(manager, monkeypatch, lambda: None)
    console.km.interrupt_kernel()
    assert sent == [manager.requests[0].id]


def test_an_interrupt_is_one_request_to_a_manager_that_is_well(manager, connect, monkeypatch):
    console = connect()
    manager.run_kernel()
    console.run("1")
    calls = []
    monkeypatch.setattr(manager, "me", lambda: calls.append("me"))
    monkeypatch.setattr(manager, "interrupt", lambda id, not_after: calls.append("interrupt"))
    console.km.interrupt_kernel()
    assert calls == ["interrupt"]


def test_a_dormant_kernel_can_be_woken_without_a_cell(manager, connect):
    console = connect(env={**os.environ, "JUPYTER_SLOTS_PRESET": "gpu"})
    console.ask("history_request")
    console.provisioner.wake()
    assert wait_for(lambda: manager.requests)[0].preset == "gpu"


def test_a_manager_that_is_down_delays_a_start_and_disturbs_no_kernel(manager, connect):
    manager.down = True
    console = connect()
    cell = console.start("x = 1")
    console.until(lambda: "Waiting for the manager. It is down." in cell.display)
    manager.down = False
    manager.run_kernel()
    assert console.finish(cell).status == "ok"

    manager.down = True
    cell = console.start("import time; print(x, flush=True); time.sleep(600)")
    console.until(lambda: cell.stdout)
    console.km.interrupt_kernel()
    assert "KeyboardInterrupt" in console.finish(cell).error
    assert console.km.is_alive()


def test_a_shutdown_while_the_manager_is_down_reaches_it_later(manager):
    console = Console()
    wait_for(lambda: manager.requests)
    manager.down = True
    console.close()
    assert manager.cancelled == []
    manager.down = False
    assert wait_for(lambda: manager.cancelled) == [manager.requests[0].id]


def test_curve_channels(manager, connect):
    console = connect()
    manager.run_kernel(curve=True)
    assert console.run("print(6 * 7)").stdout == "42"


def test_a_start_that_found_no_room_keeps_its_cell_and_its_session(manager, connect):
    console = connect()
    cell = console.start("print('ran')")
    manager.say("TERMINATING", "No room.", cause="no-room", kernel={"phase": "GONE"})
    manager.say("PENDING", "Back in line.", cause=None)
    console.until(lambda: cell.display == "Back in line.")
    manager.run_kernel()
    assert console.finish(cell).stdout == "ran"
    assert (len(manager.requests), manager.cancelled) == (1, [])


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"cause": "stopped", "stopped_by": "u"}, "You stopped this kernel."),
        ({"cause": "stopped", "stopped_by": "ada"}, "This kernel was stopped by an admin, ada."),
        ({"cause": "stopped"}, "It is the manager's reason."),
        ({"cause": "preempted"}, "This kernel gave way to work of higher priority."),
        ({"cause": "exited", "exit_code": 0}, "This kernel finished."),
        (
            {"cause": "time-limit", "time_limit": 1},
            "This kernel was ended at its time limit of 1 s.",
        ),
        ({"cause": "idle"}, "This kernel was idle. It is the manager's reason."),
    ],
)
def test_an_end_is_worded_from_its_cause(manager, connect, fields, said):
    console = connect()
    cell = console.start("1")
    console.until(lambda: cell.display)
    manager.say("TERMINATED", "It is the manager's reason.", **fields)
    assert console.finish(cell).reply["evalue"] == said


@pytest.mark.parametrize(
    "metadata", [{"cellId": "a", "deletedCells": []}, {}], ids=["notebook", "script"]
)
def test_a_cell_whose_end_was_not_heard_before_a_sleep_is_fetched_from_the_agent(
    manager, connect, monkeypatch, short_tmp, metadata
):
    console, held = connect(), HeldCell(short_tmp, before="print('heard', flush=True)")
    manager.run_kernel()
    cell = console.start(held.code, header={"metadata": metadata})
    console.until(lambda: cell.stdout)
    [id] = (id for id, exchange in console.exchanges.items() if exchange is cell)

    whole = Execution(id, held.code, state=RunState.DONE, started="0")
    whole.write("stdout", "heard\nunheard\n")
    (theirs := OutputRecord()).add(whole)
    Journal(file := short_tmp / "journal", theirs).flush()
    journal = file.read_text().partition("\n")[2]
    client = MagicMock(session=lambda _: manager.view)
    client.outputs = lambda _, offset: MagicMock(text=journal[offset:], next_offset=len(journal))
    monkeypatch.setattr("jupyter_slots.client.outputs.notebook.Client", lambda: client)
    snapshot = {"state": "asleep", "reason": "", "size": 1, "last_request": id}
    manager.say("TERMINATED", "It went to sleep.", snapshot=snapshot, cause="stopped")

    console.finish(cell)
    ours = wait_for(lambda: console.provisioner._life.standin.recording.record.executions.get(id))
    wait_for(lambda: [p.output.get("text") for p in ours.pieces] == ["heard\nunheard\n"], 10)
    assert "its last output was lost" in (cell.display if metadata else cell.error)
    assert cell.status == ("ok" if metadata else "error")


def test_notices_and_a_lost_machine_are_told_once(manager, connect):
    console = connect()
    kernel = manager.run_kernel()
    cell = console.start("import time; print(1, flush=True); time.sleep(600)")
    console.until(lambda: cell.stdout)
    notices = [{"id": "share", "text": "Past its \x1b[31mshare."}]
    manager.say("RUNNING", kernel=kernel, notices=notices)
    manager.say("LOST", "gpu-02 is lost.", kernel=kernel)
    console.until(lambda: "lost" in cell.stderr)
    manager.say("RUNNING", kernel=kernel)
    console.km.interrupt_kernel()
    assert console.finish(cell).stderr == "Past its \ufffd[31mshare.\ngpu-02 is lost.\n"
    assert console.run("1").stderr == ""


def test_what_the_process_runtime_cannot_enforce_is_told_once_in_a_server(manager, connect):
    notices = [{"id": "process-runtime", "text": f"Only watched in {manager.folder}."}]
    said = []
    for number in (1, 2):
        console = connect()
        wait_for(lambda number=number: len(manager.requests) == number)
        manager.say("PREPARING", notices=notices)
        manager.run_kernel()
        said.append(console.run("1").stderr.strip())
    assert said == [notices[0]["text"], ""]


def test_a_flood_of_cells_is_refused_past_the_limit(connect, monkeypatch):
    monkeypatch.setattr(held_requests, "MOST_HELD", 3)
    console = connect()
    cells = [console.start("1") for _ in range(4)]
    assert "3 requests already wait" in console.finish(cells[3]).error
    assert not any(cell.done for cell in cells[:3])


def test_unsigned_and_malformed_messages_are_dropped(connect):
    console = connect()
    shell = console.sockets["shell"]
    key, console.signer.key = console.signer.key, b"wrong"
    forged = console.request("history_request")
    console.signer.key = key
    shell.send_multipart([b"junk"])
    for parts in ([b"[]", b"{}", b"{}", b"7"], [b"\xff", b"", b"", b"[" * 100_000]):
        shell.send_multipart([b"<IDS|MSG>", console.signer.sign(parts), *parts])
    assert console.ask("history_request")["status"] == "ok"
    assert forged.messages == []


def test_sockets_are_private_and_nothing_is_left_behind(manager):
    before = set(threading.enumerate())
    console = Console()
    folder = Path(console.km.ip).parent
    assert console.km.transport == "ipc"
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    console.close()
    assert not folder.exists()
    wait_for(
        lambda: not any(t.name.startswith("slots") for t in set(threading.enumerate()) - before)
    )


def test_a_long_runtime_folder_does_not_overflow_a_socket_path(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / ("long" * 30)))
    assert connect().ask("history_request")["status"] == "ok"


def test_a_server_that_requires_encryption_gets_it(connect):
    console = connect(transport_encryption="required")
    assert console.sockets["shell"].mechanism == zmq.CURVE
    assert console.ask("history_request")["status"] == "ok"


def test_a_shared_site_gets_the_kernelspecs_argv_and_few_variables(manager, connect):
    manager.personal = False
    console = connect(env={"HTTPS_PROXY": "http://proxy", "MY_SECRET": "1", "LANG": "C.UTF-8"})
    request = wait_for(lambda: manager.requests)[0]
    assert request.argv[0] == "python"
    assert request.variables == {
        "HTTPS_PROXY": "http://proxy",
        "JPY_CONNECTION_FILE_NAME": f"kernel-{console.km.kernel_id}.json",
        "SLOTS_LOCALE": "C.UTF-8",
        "SLOTS_UMASK": ANY,
    }
