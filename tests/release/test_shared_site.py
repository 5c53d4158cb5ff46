"""The last release leaves a shared site at work, and this checkout takes it over part by part."""

import json
import shlex
from contextlib import closing
from pathlib import Path

import pytest

from jupyter_slots.core.site import Environment
from tests.release import cells
from tests.release.shared_site import SharedSite
from tests.testbed.machine import need_root
from tests.waiting import wait_for

SITE_FILE = """
[settings]
home = "{folder}/homes/{{user}}"
default_environment = "image"
container_options = {{ network_mode = "none" }}

[policies.default]
max_sessions = 4

[policies.one-at-a-time]
max_sessions = 1

[groups.lab]

[users]
alice = {{ uid = 41001, groups = ["lab"] }}
bob = {{ uid = 41002, policy = "one-at-a-time" }}
carol = {{}}

[presets.small]
slots = {{ cpu = 0.5, mem = "300M" }}

[environments]
image = {{ image = "{image}" }}
installed = {{ python = "{python}" }}
"""
READ_SITE = Path(__file__).with_name("read_site.py")
PRINT_UID = """
import sys
from jupyter_slots.client import Client, SessionRequest
client = Client()
job = client.create_session(SessionRequest(name=sys.argv[1], kind="batch", argv=["id", "-u"]))
list(client.follow(job.id))
print(client.log(job.id).text)
"""
UNTIL_GO = "echo begun; until [ -e ~/go ]; do sleep 0.05; done; echo ended"
INSTALLED = {"environment": "installed"}


@pytest.fixture(
    params=[
        pytest.param("sqlite", marks=pytest.mark.slow),
        pytest.param("postgresql", marks=pytest.mark.postgres),
    ]
)
def site(request, folder, docker_host, kernel_image, old):
    """The release's manager and agent."""
    need_root("run kernels as other users")
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    site_file = folder / "site.toml"
    site_file.write_text(SITE_FILE.format(folder=folder, image=kernel_image, python=old.python))
    with closing(SharedSite(folder, docker_host, url)) as site:
        site.run_manager(old)
        old.cli(site.admin, "apply", site_file)
        site.run_agent(old, *shlex.split(old.cli(site.admin, "agent", "token"))[3:])
        yield site


def test_a_shared_site_is_upgraded_while_it_works(site, old, new):
    alice, bob, carol = (site.add_user(old, name) for name in ("alice", "bob", "carol"))
    carols_uid = int(old.run(carol, "-c", PRINT_UID, "first"))
    old.cli(bob, "submit", "--name=failed", "--", "sh", "-c", "echo sorry; exit 7")
    old.cli(bob, "submit", "--name=running", "--", "sh", "-c", UNTIL_GO)
    once = 'echo "$WORD" >> ~/ran'
    old.cli(bob, "submit", "--name=waiting", "--env=WORD=kept", "--", "sh", "-c", once)

    with old.server(alice) as server:
        in_image = server.open(name="image.ipynb")
        installed = server.open(INSTALLED, name="installed.ipynb")
        for notebook in (in_image, installed):
            assert notebook.run("x = 41").status == "ok"
        wait_for(lambda: site.session("running").status == "RUNNING")
        stored = json.loads(old.run(site.admin, READ_SITE))
        assert stored["logs"] == {"first": f"{carols_uid}\n", "failed": "sorry\n"}
        assert site.session("waiting").status == "PENDING"
        assert stored["usage"]

        # The manager first, with the release's agent, server and client.
        site.run_manager(new)
        wait_for(site.agent_is_ready)
        assert json.loads(old.run(site.admin, READ_SITE)) == stored
        check_holds(json.loads(new.run(site.admin, READ_SITE)), stored)
        assert in_image.run("print(x)").stdout == "41"
        assert int(old.run(carol, "-c", PRINT_UID, "second")) == carols_uid
        check_commands(old, alice)
        site.client.put("torch", Environment(image="torch", min_cuda="12.4"))
        assert "torch" in json.loads(old.run(site.admin, READ_SITE))["site"]["environments"]
        check_new_kernel(server)
        with new.server(alice) as new_server:
            check_new_kernel(new_server)

        # Then the agent, under kernels that the release started.
        site.run_agent(new)
        for notebook in (in_image, installed):
            assert notebook.run("print(x)").stdout == "41"
            cells.check_interrupt(notebook)
        cells.check_restart(in_image)
        cells.check_death(in_image)
        assert site.session("waiting").status == "PENDING"
        (bob.home / "go").touch()
        assert old.cli(bob, "logs", "-f", "running") == "begun\nended\n"
        old.cli(bob, "logs", "-f", "waiting")
        assert (bob.home / "ran").read_text() == "kept\n"
        assert old.cli(bob, "logs", "--no-follow", "failed") == "sorry\n"
        cells.leave_busy(installed)

    # The Jupyter server last.
    kept = site.session("installed.ipynb").id
    with new.server(alice) as server:
        installed = cells.reopen(server, "installed.ipynb", INSTALLED)
        assert installed.run("print(x)").stdout == "41"
        cells.check_restart(installed)
        assert site.session("installed.ipynb").id == kept
    wait_for(lambda: not list(site.client.sessions(finished=False)))


def check_holds(now, before):
    """A newer client may know more fields, and nothing else may differ."""
    if isinstance(before, dict):
        for key in before:
            check_holds(now[key], before[key])
    elif isinstance(before, list):
        for pair in zip(now, before, strict=True):
            check_holds(*pair)
    else:
        assert now == before


def check_commands(version, account):
    assert version.cli(account, "submit", "--wait", "--", "echo", "hello") == "hello\n"
    version.cli(account, "submit", "--name=later", "--at=+2h", "--", "true")
    version.cli(account, "cancel", "later")
    listed = version.json(account, "status", "--all")["sessions"]
    statuses = {session["name"]: session["status"] for session in listed}
    assert (statuses["later"], statuses["image.ipynb"]) == ("CANCELLED", "RUNNING")


def check_new_kernel(server):
    notebook = server.open()
    cells.check_interrupt(notebook)
    cells.check_restart(notebook)
    [session] = server.call("GET", f"/slots/api/v1/sessions?name={notebook.name}")["items"]
    path = f"/slots/api/v1/sessions/{session['id']}"
    resized = server.call("POST", f"{path}/resize", {"slots": {"mem": "400M"}})
    assert int(resized["slots"]["mem"]) == 400 * 2**20
    notebook.shut_down()
    wait_for(lambda: server.call("GET", path)["status"] == "TERMINATED")
