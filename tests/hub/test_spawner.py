"""Users' servers in containers. The tests share one Hub, whose servers may hold 1.5 GiB."""

import os
import shutil
import signal

import psutil
import pytest

from tests.hub.hub import Hub, log_in
from tests.provisioner.frontend import WEB_APPLICATION
from tests.testbed.machine import short_folder
from tests.waiting import wait_for

pytestmark = [pytest.mark.hub, pytest.mark.timeout(600)]

SIZES = 'c.SlotsSpawner.presets = ["server", "roomy"]'
SNOOP = """
python - <<'END'
from jupyter_slots.client import Client, SessionRequest, SlotsError
client = Client()
print("me", client.me().user, client.me().role, {{s.user for s in client.sessions()}})
attempts = [
    lambda: client.session({other!r}),
    lambda: client.cancel({other!r}),
    lambda: client.log({other!r}),
    lambda: client.attach({other!r}, None),
    lambda: client.apply({{"policies": {{"default": {{"max_sessions": 99}}}}}}),
    lambda: client.create_keypair("alice"),
    lambda: client.call("POST", "/sessions", dict, {{"argv": ["ls"], "mounts": ["/"]}}),
    lambda: client.call("POST", "/servers", dict, {{"session": {{"kind": "batch"}}}}),
]
for attempt in attempts:
    try:
        print("ALLOWED", attempt())
    except SlotsError as error:
        print("refused", error.code)
look = ["ls", {theirs!r}]
job = client.create_session(
    SessionRequest(kind="batch", argv=look, folders=[{theirs!r}], slots={{"mem": "50M"}})
)
print("job", list(client.follow(job.id))[-1].exit_code)
END
ls {theirs} {agent} /var/run/docker.sock
"""


@pytest.fixture(scope="module")
def hub(hosts):
    folder = short_folder()
    with Hub(folder, hosts[0], SIZES, users=("alice", "bob"), spawner=True) as hub:
        yield hub
    shutil.rmtree(folder, ignore_errors=True)


def ensure_server(hub, user):
    if hub.request("GET", f"/hub/api/users/{user}").status == 404 or not hub.server(user):
        hub.spawn(user, preset="server")


def test_one_user_fills_the_cluster_and_the_other_waits_sees_why_and_starts(hub, browser):
    pictures = os.environ.get("SLOTS_SCREENSHOTS")
    first, second = log_in(browser, hub, "alice"), log_in(browser, hub, "bob")
    first.goto(f"{hub.url}/hub/spawn")
    first.check("input[value=roomy]")
    first.click("[type=submit]")
    first.wait_for_url("**/user/alice/**", wait_until="commit")
    first.context.close()

    second.goto(f"{hub.url}/hub/spawn")
    assert second.locator(".badge").all_inner_texts() == ["Would wait", "Would wait"]
    if pictures:
        second.screenshot(path=f"{pictures}/hub-form.png")
    second.check("input[value=server]")
    second.click("[type=submit]")
    second.locator("#progress-message", has_text="Waiting").wait_for()
    assert "another server to stop" in second.inner_text("#progress-message")
    if pictures:
        second.screenshot(path=f"{pictures}/hub-waiting.png")

    hub.spawn("alice", "other", wait=False, preset="server")
    wait_for(lambda: len(hub.site.sessions()) == 3)
    manager = psutil.Process(hub.site.manager.process.pid)
    manager.suspend()
    try:
        hub.stop_server("alice", "other")  # While it is queued, and the manager is slow.
    finally:
        manager.resume()
    wait_for(lambda: len(hub.site.sessions()) == 2)

    hub.stop_server("alice")
    second.wait_for_url("**/user/bob/**", wait_until="commit")
    second.context.close()
    assert [(s.user, s.preset) for s in hub.site.sessions()] == [("bob", "server")]


def test_a_size_that_is_not_offered_is_refused_with_the_choice(hub):
    hub.request("POST", "/hub/api/users/carol")
    hub.request("POST", "/hub/api/users/carol/server", {"preset": "<b>huge</b>"})
    wait_for(lambda: hub.server("carol") is None)
    progress = hub.request("GET", "/hub/api/users/carol/server/progress").data.decode()
    assert "one of these presets: server, roomy" in progress


def test_a_terminal_reaches_nothing_of_another_users(hub):
    for user in ("alice", "bob"):
        ensure_server(hub, user)
    notebook = hub.notebook("alice")
    said = notebook.run("import os; open('private', 'w').close(); print(os.getuid())")
    assert said.stdout == "42001"
    kernel = next(s for s in hub.site.sessions() if s.kind == "interactive")

    script = SNOOP.format(
        other=kernel.id, theirs=str(hub.home("alice")), agent=hub.machine.state_dir
    )
    lines = hub.in_terminal("bob", script).splitlines()
    assert lines[:10] == [
        "me bob user {'bob'}",
        *["refused not-found"] * 4,
        *["refused forbidden"] * 2,
        "refused invalid",
        "refused conflict",
        "job 2",
    ]
    assert [line.endswith("No such file or directory") for line in lines[10:]] == [True] * 3
    assert notebook.run("print('unharmed')").stdout == "unharmed"


@pytest.mark.slow
def test_a_kernels_web_port_opens_for_its_owner_alone(hub):
    for user in ("alice", "bob"):
        ensure_server(hub, user)
    tokens = {u: hub.call("POST", f"/hub/api/users/{u}/tokens")["token"] for u in ("alice", "bob")}
    notebook = hub.notebook("alice")
    page = f"slots/ports/{notebook.kernel_id}/{notebook.run(WEB_APPLICATION).stdout}/hello.json"
    assert hub.call("GET", f"/user/alice/{page}", token=tokens["alice"]) == ["hello"]
    assert hub.request("GET", f"/user/alice/{page}", token=tokens["bob"]).status == 403
    assert hub.request("GET", f"/user/bob/{page}", token=tokens["bob"]).status == 404
    hub.call("DELETE", f"/user/alice/api/kernels/{notebook.kernel_id}")


@pytest.mark.parametrize(
    "how",
    [pytest.param(signal.SIGTERM, marks=pytest.mark.slow), signal.SIGKILL],
    ids=["cleanly", "killed"],
)
def test_nothing_is_lost_when_the_service_and_then_the_hub_restart(hub, how):
    ensure_server(hub, "alice")
    notebook = hub.notebook("alice")
    notebook.run("kept = 'still here'")
    wait_for(lambda: all(session.status == "RUNNING" for session in hub.site.sessions()))
    before = {session.id for session in hub.site.sessions()}

    service = hub.site.manager
    os.kill(service.process.pid, how)
    wait_for(lambda: hub.site.manager not in (None, service), 120)
    assert notebook.run("print(kept)").stdout == "still here"

    hub.stop(how)
    hub.start()
    hub.machine.until("READY")
    hub.until_ready("alice")
    wait_for(lambda: hub.request("GET", "/user/alice/api/status").status == 200)
    assert hub.notebook("alice", notebook.kernel_id).run("print(kept)").stdout == "still here"
    assert {session.id for session in hub.site.sessions()} == before
    assert hub.notebook("alice").run("print('new')").stdout == "new"
    for kernel in hub.call("GET", "/user/alice/api/kernels"):
        hub.call("DELETE", f"/user/alice/api/kernels/{kernel['id']}")
    wait_for(lambda: all(session.kind == "batch" for session in hub.site.sessions()))
