import asyncio
import socket
import time

import pytest
import zmq

from jupyter_slots.agent.channels.activity import ActivityWatch
from jupyter_slots.agent.channels.kernel_sockets import KernelSockets
from jupyter_slots.core.channels import IpcEndpoint
from tests.remote.cells import HeldCell
from tests.waiting import wait_for


@pytest.fixture
def watch(loop):
    """Starts a watch, and gives a function that reads it."""
    watches = []

    def start(kernel):
        watches.append(started := ActivityWatch(kernel.endpoint, kernel.key))
        loop.call(started.start)
        return lambda: loop.call(started.activity)

    yield start
    for started in watches:
        loop.call(started.close)


def until_idle(read):
    return wait_for(lambda: (now := read()) and not now.busy and now)


def never_idle(read, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        now = read()
        assert now is None or now.busy
        time.sleep(0.02)


def test_a_kernel_is_known_to_be_able_to_sleep_as_soon_as_it_is_known_to_be_idle(kernel, watch):
    for _ in range(3):
        assert until_idle(watch(kernel)).can_sleep


def test_a_silent_cell_is_busy_and_idle_time_starts_at_its_end(kernel, watch):
    read = watch(kernel)
    until_idle(read)
    cell = HeldCell(kernel.folder)
    kernel.client.execute(cell.code)
    wait_for(lambda: read().busy)
    kernel.client.stop_channels()
    never_idle(read, 1)
    released = time.monotonic()
    cell.release()
    assert until_idle(read).idle_for <= time.monotonic() - released


def test_a_kernel_adopted_in_mid_cell_is_busy_until_its_queued_cells_end(kernel, watch):
    first, second = HeldCell(kernel.folder, "first"), HeldCell(kernel.folder, "second")
    kernel.client.execute(first.code)
    kernel.client.execute(second.code)
    first.wait_until_running()
    read = watch(kernel)
    assert wait_for(read).busy
    first.release()
    never_idle(read, 1)
    second.release()
    until_idle(read)


def test_only_cells_are_activity_and_the_watch_sends_nothing_more(kernel, watch):
    read = watch(kernel)
    before = until_idle(read).idle_for
    first = kernel.client.complete("pri", reply=True)["parent_header"]["msg_id"]
    # The watch's own probes came before this, however late their statuses reach us.
    while kernel.client.get_iopub_msg(timeout=60)["parent_header"].get("msg_id") != first:
        pass
    kernel.client.kernel_info(reply=True)
    asked = time.monotonic()
    time.sleep(1)
    assert time.monotonic() - asked + before <= read().idle_for
    seen = []
    while kernel.client.iopub_channel.msg_ready():
        seen.append(kernel.client.get_iopub_msg())
    asked_by = {m["parent_header"]["session"] for m in seen if m["msg_type"] == "status"}
    assert asked_by == {kernel.client.session.session}


@pytest.mark.slow
def test_a_kernel_of_another_language(make_kernel, watch):
    kernel = make_kernel("bash_kernel")
    read = watch(kernel)
    until_idle(read)
    kernel.client.execute("while [ ! -e go ]; do sleep 0.05; done")
    wait_for(lambda: read().busy)
    (kernel.folder / "go").touch()
    until_idle(read)


def test_statuses_lost_in_a_flood_do_not_make_a_cell_idle(kernel, watch, loop):
    read = watch(kernel)
    until_idle(read)
    cell = HeldCell(kernel.folder)
    flood = "for _ in range(4000): get_ipython().kernel._publish_status('idle', 'shell')"
    kernel.client.execute(flood)
    kernel.client.execute(cell.code)
    loop.call(cell.wait_until_running)  # holds up the loop, as a starved agent would be
    never_idle(read, 1)
    cell.release()
    until_idle(read)


def test_a_link_in_the_socket_folder_is_never_followed(short_tmp, loop):
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(short_tmp / "other"))
        other.listen()
        other.setblocking(False)
        shell = short_tmp / "k-1"
        shell.symlink_to(short_tmp / "other")
        sockets = KernelSockets(IpcEndpoint(path=str(short_tmp / "k")), "key")
        with pytest.raises(TimeoutError):
            loop.call(lambda: asyncio.wait_for(sockets.wait("shell"), 0.2))

        shell.unlink()
        with zmq.Context.instance().socket(zmq.ROUTER) as real:
            real.bind(f"ipc://{shell}")
            loop.call(sockets.wait, "shell")
            shell.unlink()
            shell.symlink_to(short_tmp / "other")
            loop.call(lambda: sockets.connect("shell", backlog=1).send(b"hello"))
            assert real.poll(60_000)
        loop.call(sockets.close)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_wait_for_a_kernel_goes_on_when_an_earlier_one_gives_up_or_needs_more(short_tmp, loop):
    waiters = [KernelSockets(IpcEndpoint(path=str(short_tmp / "k")), "key") for _ in range(3)]

    async def wait_in_turn(shell):
        impatient = asyncio.create_task(waiters[0].wait("shell"))
        demanding = asyncio.create_task(waiters[1].wait("shell", "stdin"))
        last = asyncio.create_task(waiters[2].wait("shell"))
        await asyncio.sleep(0)
        impatient.cancel()
        shell.bind(f"ipc://{short_tmp / 'k-1'}")
        await asyncio.wait_for(last, 60)
        assert demanding.cancel()

    with zmq.Context.instance().socket(zmq.ROUTER) as shell:
        loop.call(wait_in_turn, shell)
    for waiter in waiters:
        loop.call(waiter.close)
