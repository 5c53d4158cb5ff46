"""Each host has its own network and engine; the manager and the clients are on neither."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from tests.cluster.cluster import IMPATIENT, Cluster
from tests.remote.cells import HeldCell
from tests.testbed.machine import free_port, need_program
from tests.waiting import wait_for

KERNEL_ID = "import os; print(os.environ['SLOTS_KERNEL_ID'], os.getuid())"

MEMBER = """
import os, socket, time
meeting = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    peer, _ = socket.create_server(meeting).accept()
else:
    while (peer := socket.socket()).connect_ex(("main1", meeting[1])):
        time.sleep(0.1)
peer.sendall(os.environ["SLOTS_CLUSTER_HOST"].encode())
print("heard from", peer.recv(100).decode())
"""


def kernels_on(machine):
    # By name, since a warm kernel's labels are those of the spare that it was.
    return {container["Names"][0].rpartition("-")[2] for container in machine.containers()}


def test_a_notebook_runs_on_each_host_from_a_client_that_sees_no_agents_folder(cluster):
    unshare, home = need_program("unshare", "util-linux"), cluster.home("alice")
    hide = "".join(f"mount -t tmpfs none {cluster.folder / n} && " for n in ("agents", "manager"))
    execute = [Path(sys.executable).with_name("jupyter-execute"), "--kernel_name=slots-python3"]
    for machine in cluster.machines:
        path = home / f"{machine.name}.ipynb"
        nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(KERNEL_ID)]), path)
        with cluster.only(machine):
            subprocess.run(
                [unshare, "-m", "sh", "-c", hide + 'exec "$@"', "-", *execute, "--inplace", path],
                env={**os.environ, **cluster.variables("alice")},
                check=True,
                timeout=120,
            )
        kernel_id, uid = nbformat.read(path, 4).cells[0].outputs[0].text.split()
        kernel = next(cluster.site.client.sessions()).kernels[0]
        assert (kernel.id, kernel.agent, uid) == (kernel_id, machine.name, "41001")


def test_members_of_a_batch_session_talk_across_hosts(cluster):
    script = cluster.home("bob") / "member.py"
    script.write_text(MEMBER)
    submit = ["submit", "--json", "--kernels=2", "--mem=1.1G", "--", "python", script]
    printed = cluster.site.cli(*submit, env=cluster.variables("bob"), cwd=script.parent).stdout
    with cluster.client("bob") as bob:
        session_id = json.loads(printed)["id"]
        ended = wait_for(lambda: (s := bob.session(session_id)).status.finished and s, 120)
        assert ended.exit_code == 0, ended.reason
        assert {kernel.agent for kernel in ended.kernels} == {"host-1", "host-2"}
        logs = [bob.log(session_id, kernel=rank).text.strip() for rank in (0, 1)]
    assert logs == ["heard from sub1", "heard from main1"]


def test_a_running_cell_finishes_although_manager_and_agent_are_killed(cluster):
    machine = cluster.machines[0]
    cell = HeldCell(cluster.home("alice"), before="x = 6", after="print(x * 7)")
    with cluster.notebook("alice", machine) as notebook:
        request = notebook.client.execute(cell.code)
        cell.wait_until_running()
        cluster.site.kill()
        cluster.site.start()
        machine.until("READY")
        machine.kill()
        machine.until("DISCONNECTED")
        machine.port = free_port()  # as if another program had taken its own meanwhile
        machine.start()
        machine.until("READY")
        wait_for(lambda: "may have been lost" in notebook.text(request, "stderr"))
        assert wait_for(lambda: cluster.site.sessions()[-1].kernels[0].busy)
        cell.release()
        result = notebook.finish(request)
        assert (result.status, result.stdout, cell.runs) == ("ok", "42\n", 1)

        notebook.manager.restart_kernel()
        notebook.client.wait_for_ready(120)
        assert notebook.run("x").reply["ename"] == "NameError"


def test_kernels_reach_their_owners_other_kernels_and_nobody_elses(cluster):
    here, there = cluster.machines
    listen = "import socket; server = socket.create_server(('', 7000))"
    with (
        cluster.notebook("alice", here) as alice,
        cluster.notebook("alice", here) as alice_again,
        cluster.notebook("bob", here) as bob,
        cluster.notebook("bob", there) as distant_bob,
    ):
        kernel_id = alice.run(f"{listen}; {KERNEL_ID}").stdout.split()[0]
        (container,) = wait_for(
            lambda: [c for c in here.containers() if kernel_id in c["Names"][0]]
        )
        (network,) = container["NetworkSettings"]["Networks"].values()
        knock = f"import socket; socket.create_connection(({network['IPAddress']!r}, 7000), 3)"
        knocks = [(each, each.client.execute(knock)) for each in (alice_again, bob, distant_bob)]
        assert [each.finish(sent).status for each, sent in knocks] == ["ok", "error", "error"]


@pytest.mark.slow
def test_admins_pause_resume_and_mark_cores(cluster):
    def agent(*words, **options):
        return cluster.site.cli("agent", *words, **options)

    assert "PAUSED" in agent("pause", "host-2").stdout
    assert "READY" in agent("resume", "host-2").stdout
    core = json.loads(agent("list", "--json").stdout)[1]["cores"][0]["id"]
    assert f"core {core}" in agent("down", "host-2", "--core", core).stdout
    assert "nothing" in agent("up", "host-2", "--core", core).stdout
    assert "has no core 9999" in agent("down", "host-2", "--core", 9999, check=False).stderr
    refused = agent("token", env=cluster.variables("bob"), cwd="/", check=False)
    assert "needs the admin role" in refused.stderr


@pytest.mark.slow
def test_a_lost_machine_is_announced_then_adopted_and_a_removed_one_clears_up(
    network, short_tmp, capfd
):
    host = network.add_host()
    with Cluster(short_tmp, [host], timing=IMPATIENT) as cluster:
        (machine,) = cluster.machines
        cell = HeldCell(cluster.home("alice"), before="x = 6", after="print(x * 7)")
        with cluster.notebook("alice", machine) as notebook:
            request = notebook.client.execute(cell.code)
            cell.wait_until_running()
            host.partition()
            machine.until("LOST")
            assert [session.status for session in cluster.site.sessions()] == ["LOST"]
            wait_for(lambda: "host-1 has stopped answering" in capfd.readouterr().err)
            cell.release()
            host.heal()
            result = notebook.finish(request)
            assert (result.status, result.stdout, cell.runs) == ("ok", "42\n", 1)
            wait_for(lambda: [s.status for s in cluster.site.sessions()] == ["RUNNING"])

            assert "--force" in cluster.site.cli("agent", "remove", "host-1", check=False).stderr
            cluster.site.cli("agent", "remove", "host-1", "--force")
            assert machine.process.wait(120) == 3
            assert kernels_on(machine) == set()
