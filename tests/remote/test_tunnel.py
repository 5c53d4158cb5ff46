"""A real kernel behind a gateway, reached through the stand-in over a cable that can fail."""

import random
from unittest.mock import Mock

import pytest
from jupyter_client import BlockingKernelClient
from jupyter_client.kernelspec import KernelSpec

from jupyter_slots.agent.channels.gateway import Gateway
from jupyter_slots.core import tunnel
from jupyter_slots.core.fields import new_id
from jupyter_slots.core.sizes import MIB
from jupyter_slots_provisioner.standin.answers import KernelInfo
from jupyter_slots_provisioner.standin.loop import Loop
from jupyter_slots_provisioner.standin.relay import StandIn
from jupyter_slots_provisioner.standin.sockets import ClientSockets
from tests.remote.cable import Cable
from tests.remote.cells import HeldCell, Notebook
from tests.waiting import wait_for


class Remote:
    def __init__(self, loop, make_kernel, module):
        self.loop, self.id, self.clients = loop, new_id(), []
        self.thread = Loop("stand-in")
        self.sockets = ClientSockets(self.thread)
        self.sockets.open()
        self.kernel = make_kernel(module, self.sockets.key)
        self.folder = self.kernel.folder
        endpoint = self.start_agent()
        self.cable = Cable(endpoint.port)
        loop.call(self.cable.start)
        listener = Mock(on_answer=lambda: self.standin.relay())
        self.standin = StandIn(self.thread, self.sockets, KernelInfo(KernelSpec()), listener)
        self.standin.start()
        self.standin.attach(endpoint.model_copy(update={"port": self.cable.port}))
        self.thread.start()
        wait_for(lambda: self.standin.ready)

    def start_agent(self):
        self.gateway = Gateway(buffer_size=2 * MIB)
        self.loop.call(self.gateway.start, self.folder, "127.0.0.1")
        kernel = self.kernel
        return self.loop.call(
            self.gateway.register, self.id, 0, kernel.endpoint, kernel.key, Mock()
        )

    def stop_agent(self):
        self.loop.call(self.gateway.close)

    def notebook(self):
        client = BlockingKernelClient()
        client.load_connection_info(self.sockets.connection_info)
        client.start_channels()
        self.clients.append(client)
        client.wait_for_ready(60)
        return Notebook(client)

    def close(self):
        for client in self.clients:
            client.stop_channels()
        for step in (self.standin.detach, self.sockets.close, self.thread.stop):
            self.thread.submit(step).result()
        self.stop_agent()
        self.loop.call(self.cable.close)


@pytest.fixture
def remote(request, loop, make_kernel, monkeypatch):
    monkeypatch.setattr(tunnel, "TICK", 0.5)
    for name in ("https_proxy", "HTTPS_PROXY", "all_proxy"):
        monkeypatch.setenv(name, "http://proxy.invalid")
    made = Remote(loop, make_kernel, getattr(request, "param", "ipykernel"))
    yield made
    made.close()


@pytest.mark.parametrize("remote", ["bash_kernel"], indirect=True)
def test_a_kernel_of_another_language(remote):
    assert remote.notebook().run("echo $((6 * 7))").stdout.strip() == "42"


def test_several_clients_share_output_and_each_gets_its_own_prompts(remote):
    first, second = remote.notebook(), remote.notebook()
    request = second.client.execute("print(input('name?').upper())", allow_stdin=True)
    assert second.client.get_stdin_msg(timeout=60)["content"]["prompt"] == "name?"
    second.client.input("jo")
    assert second.finish(request).stdout == "JO\n"
    assert wait_for(lambda: first.text(request)) == "JO\n"
    assert not first.client.stdin_channel.msg_ready()
    assert not first.messages(request, "execute_reply")


def test_messages_larger_than_the_buffer_pass_both_ways(remote):
    result = remote.notebook().run(
        f"#{'x' * 5 * MIB}\nfor n in 'abc': print(n * 4_000_000, flush=1)"
    )
    assert result.stdout == "".join(n * 4_000_000 + "\n" for n in "abc")
    assert result.stderr == ""


def test_each_cell_runs_once_and_no_output_is_lost_however_the_cable_breaks(remote, loop):
    notebook, chance = remote.notebook(), random.Random(1)
    notebook.run("ran = []")
    requests = []
    for number in range(60):
        requests.append(notebook.client.execute(f"ran.append({number}); print({number})"))
        if number % 3 == 0:
            loop.call(remote.cable.lose, *chance.choice([["up"], ["down"], ["up", "down"]]))
        elif number % 3 == 2:
            loop.call(remote.cable.mend)
            notebook.finish(chance.choice(requests[-3:]))
    results = [notebook.finish(request) for request in requests]
    assert [(r.stdout, r.stderr) for r in results] == [(f"{n}\n", "") for n in range(60)]
    assert notebook.run("print(ran)").stdout == f"{list(range(60))}\n"
    assert remote.cable.connections > 10


def test_a_silent_partition_is_noticed(remote, loop):
    notebook, cell = remote.notebook(), HeldCell(remote.folder, after="print('done')")
    request = notebook.client.execute(cell.code)
    cell.wait_until_running()
    loop.call(remote.cable.lose, "up", "down")
    before = remote.cable.connections
    cell.release()
    wait_for(lambda: remote.cable.connections > before)
    loop.call(remote.cable.mend)
    result = notebook.finish(request)
    assert (result.status, result.stdout, result.stderr, cell.runs) == ("ok", "done\n", "", 1)


def test_output_past_the_buffer_is_dropped_oldest_first_and_the_cell_says_so(remote, loop):
    notebook = remote.notebook()
    cell = HeldCell(remote.folder, after="for n in range(40): print(n, 'x' * 200_000, flush=True)")
    request = notebook.client.execute(cell.code)
    cell.wait_until_running()
    loop.call(remote.cable.lose, "up", "down")
    cell.release()
    remote.kernel.client.kernel_info(reply=True, timeout=60)
    loop.call(remote.cable.mend)
    result = notebook.finish(request)
    assert result.status == "ok"
    assert "output was lost" in result.stderr
    assert "\n39 x" in result.stdout


def test_a_cell_that_outlasts_an_agent_restart_finishes_and_can_still_ask_for_input(remote):
    notebook, cell = remote.notebook(), HeldCell(remote.folder, after="print(input()); 1 / 0")
    request = notebook.client.execute(cell.code, allow_stdin=True)
    cell.wait_until_running()
    remote.stop_agent()
    remote.start_agent()
    wait_for(lambda: "may have been lost" in notebook.text(request, "stderr"))
    notebook.ping()
    cell.release()
    notebook.client.get_stdin_msg(timeout=60)
    notebook.client.input("still here")
    result = notebook.finish(request)
    assert (result.stdout, result.reply["ename"]) == ("still here\n", "ZeroDivisionError")
    assert cell.runs == 1


def test_a_cell_that_ends_while_the_agent_is_down_finishes_and_later_ones_run(remote):
    notebook, cell = remote.notebook(), HeldCell(remote.folder, after="x = 7; print('unseen')")
    request = notebook.client.execute(cell.code)
    wait_for(lambda: notebook.messages(request, "execute_input"))
    remote.stop_agent()
    wait_for(lambda: remote.standin._upstream._socket is None)
    cell.release()
    remote.kernel.client.kernel_info(reply=True, timeout=60)
    later = notebook.client.execute("print(x)")
    remote.start_agent()
    result = notebook.finish(request)
    assert (result.status, result.reply["execution_count"], cell.runs) == ("ok", 1, 1)
    assert "last output was lost" in result.stderr
    assert notebook.finish(later).stdout == "7\n"


def test_a_cell_that_begins_while_the_agent_is_down_says_that_its_start_was_lost(remote):
    notebook, first = remote.notebook(), HeldCell(remote.folder, "first")
    second = HeldCell(remote.folder, before="print('unseen', flush=True)", after="print('seen')")
    requests = [notebook.client.execute(code) for code in (first.code, second.code, "print(3)")]
    notebook.ping()  # so the agent has passed all three on
    first.wait_until_running()
    remote.stop_agent()
    first.release()
    second.wait_until_running()
    remote.start_agent()
    wait_for(lambda: "may have been lost" in notebook.text(requests[0], "stderr"))
    notebook.ping()
    second.release()
    begun_unheard, whole = map(notebook.finish, requests[1:])
    assert (begun_unheard.stdout, begun_unheard.stderr.count("first output was lost")) == (
        "seen\n",
        1,
    )
    assert (whole.stdout, whole.stderr) == ("3\n", "")


def test_a_cell_that_waits_for_the_agent_can_be_taken_back(remote):
    notebook = remote.notebook()
    notebook.run("x = 1")
    remote.stop_agent()
    wait_for(lambda: remote.standin._upstream._socket is None)
    request = notebook.client.execute("x = 2")
    wait_for(lambda: remote.standin.busy)
    assert remote.standin._loop.submit(remote.standin.recall_unsent).result()
    assert notebook.finish(request).reply["ename"] == "KeyboardInterrupt"
    remote.start_agent()
    result = notebook.run("print(x)")
    assert (result.stdout, result.stderr) == ("1\n", "")


def test_a_cell_whose_fate_is_unknown_fails_and_is_not_sent_again(remote, loop):
    notebook = remote.notebook()
    loop.call(remote.cable.lose, "up")
    request = notebook.client.execute("ran = True")
    wait_for(lambda: remote.standin.busy)
    remote.stop_agent()
    remote.start_agent()
    loop.call(remote.cable.mend)
    result = notebook.finish(request)
    assert (result.status, result.reply["ename"]) == ("error", "ConnectionLost")
    assert notebook.run("print('ran' in dir())").stdout == "False\n"


@pytest.mark.parametrize("is_cut_off", [True, False])
def test_a_cell_whose_kernel_dies_says_whether_its_last_output_may_be_lost(
    remote, loop, is_cut_off
):
    notebook, cell = remote.notebook(), HeldCell(remote.folder, before="print('heard')")
    request = notebook.client.execute(cell.code)
    wait_for(lambda: notebook.text(request))
    if is_cut_off:
        remote.stop_agent()
    else:
        loop.call(remote.gateway.unregister, remote.id)
    wait_for(lambda: remote.standin._upstream._socket is None)
    remote.thread.submit(remote.standin.detach).result()
    remote.thread.submit(lambda: remote.standin.fail_died("It died.")).result()
    result = notebook.finish(request)
    assert (result.stdout, result.reply["ename"]) == ("heard\n", "KernelDied")
    assert ("output may have been lost" in result.stderr) == is_cut_off
    cell.release()


def test_messages_past_the_limit_are_refused_with_the_limit(remote, monkeypatch):
    monkeypatch.setattr(tunnel, "MAX_MESSAGE", MIB)
    notebook = remote.notebook()
    assert "The most is 1 MiB" in notebook.run("#" * 2 * MIB).reply["evalue"]
    result = notebook.run("print('x' * 2_000_000, end='', flush=True); print('after')")
    assert (result.status, result.stdout) == ("ok", "after\n")
    assert "The most is 1 MiB" in result.stderr
    assert notebook.run("pass").stderr == ""


def test_a_cell_whose_idle_status_the_kernel_dropped_still_finishes(remote):
    code = (
        "k = get_ipython().kernel\n"
        "k._publish_status = lambda *_, **__: vars(k).pop('_publish_status')"
    )
    result = remote.notebook().run(code)
    assert result.status == "ok"
    assert "last output was lost" in result.stderr
