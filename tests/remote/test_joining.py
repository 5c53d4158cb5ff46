"""The real link and the real socket, around an agent that runs nothing."""

import asyncio
import socket
import sqlite3
import ssl
from contextlib import closing

import pytest
import websocket

from jupyter_slots.agent.connection import reconnect
from jupyter_slots.agent.connection.enrolment import Enrolment
from jupyter_slots.client import Client
from jupyter_slots.core.errors import (
    ConflictError,
    ForbiddenError,
    InvalidError,
    SlotsError,
    UnauthenticatedError,
)
from jupyter_slots.core.joining import SOCKET_PATH, Credentials, IssuedToken, Token
from jupyter_slots.core.messages import KernelReport, Phase
from tests.remote.cable import Cable
from tests.remote.simulated import SimulatedAgent
from tests.site import Site
from tests.waiting import wait_for


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(
        tmp_path_factory.mktemp("site"), personal=False, args=["--tls", "--no-local-agent"]
    ) as site:
        yield site


@pytest.fixture
def join(site, loop, tmp_path):
    """Links a new `SimulatedAgent`, whose `.task` ends if the link gives up."""
    agents = []

    def join(name, token=None, folder=None, url=None, claims=None):
        folder = tmp_path / (folder or name)
        folder.mkdir(exist_ok=True)
        enrolment = Enrolment.load(folder) or Enrolment(name=name, scaling_group="default")
        enrolment = enrolment.model_copy(update={"name": name})
        enrolment = enrolment.directed(url or site.manager.url.partition("#")[0], token)
        agents.append(agent := SimulatedAgent(claims or name))
        run = reconnect.ManagerConnection(agent, enrolment, token, folder).run()
        agent.task = asyncio.run_coroutine_threadsafe(run, loop.loop)
        return agent

    yield join
    for agent in agents:
        agent.task.cancel()
    for name in statuses(site):
        site.client.remove_agent(name, force=True)


def issue(site, **options):
    return Token.parse(site.client.call("POST", "/join-tokens", IssuedToken, options).token)


def statuses(site):
    return {agent.name: agent.status for agent in site.client.agents()}


def until(site, name, status="READY"):
    wait_for(lambda: statuses(site).get(name) == status)


def test_a_token_buys_an_identity_that_outlasts_both_processes(site, join):
    first = join("a", issue(site))
    until(site, "a")
    site.kill()
    site.start()
    until(site, "a")
    first.task.cancel()
    until(site, "a", "DISCONNECTED")
    join("a")
    until(site, "a")


def test_no_secret_is_stored_in_plain_text(site, join, tmp_path):
    token = issue(site)
    join("a", token)
    until(site, "a")
    with closing(sqlite3.connect(site.state_dir / "slots.db")) as database:
        stored = "".join(database.iterdump()) + site.log.read_text()
    assert token.secret not in stored
    assert Enrolment.load(tmp_path / "a").secret not in stored
    assert (tmp_path / "a" / "enrolment.json").stat().st_mode & 0o077 == 0


def test_a_token_admits_only_so_many_machines_for_only_so_long(site, join):
    token = issue(site, machines=2)
    for name in "ab":
        join(name, token)
        until(site, name)
    for refused in (token, issue(site, lifetime=0.001), token._replace(secret="0" * 32)):
        with pytest.raises(UnauthenticatedError, match="jupyter slots agent token"):
            join("c", refused).task.result(60)
    with pytest.raises(InvalidError, match="7 days"):
        issue(site, lifetime="8d")


def test_a_manager_with_another_certificate_is_told_nothing(site, join):
    token = issue(site)
    with pytest.raises(UnauthenticatedError, match="fingerprint"):
        join("a", token._replace(fingerprint="0" * 64)).task.result(60)
    with pytest.raises(SlotsError, match="cannot be trusted"):
        join("a", token._replace(fingerprint=None)).task.result(60)
    join("a", token)
    until(site, "a")


def test_an_agent_speaks_only_as_itself(site, join, loop, caplog):
    join("a", issue(site))
    until(site, "a")
    session = site.client.call("POST", "/sessions", dict, {"argv": ["kernel"], "key": "k"})
    kernel = wait_for(lambda: site.client.session(session["id"]).kernels)[0]
    with pytest.raises(ConflictError, match="already has an agent named 'a'"):
        join("a", issue(site), folder="other").task.result(60)

    other = join("b", issue(site, scaling_group="bound"), claims="a")
    until(site, "b")
    loop.call(other.send, KernelReport(kernel_id=kernel.id, phase=Phase.GONE))
    wait_for(lambda: other.forgotten)
    assert site.client.session(session["id"]).status == "RUNNING"
    assert [a.scaling_group for a in site.client.agents()] == ["default", "bound"]

    join("a", folder="b")
    wait_for(lambda: "does not know this machine as 'a'" in caplog.text)


def test_a_removed_agent_ends_its_kernels_and_needs_a_new_token(site, join, tmp_path):
    token = issue(site)
    agent = join("a", token)
    until(site, "a")
    secret = Enrolment.load(tmp_path / "a").secret
    site.client.call("POST", "/sessions", dict, {"argv": ["kernel"], "key": "k"})
    wait_for(lambda: agent.kernels)
    site.client.remove_agent("a", force=True)
    with pytest.raises(ForbiddenError, match="removed"):
        agent.task.result(60)
    assert not agent.kernels
    with pytest.raises(ForbiddenError):
        join("a", token).task.result(60)
    join("a", issue(site))
    until(site, "a")
    assert Enrolment.load(tmp_path / "a").secret != secret


def test_a_silent_link_is_noticed_and_made_again(site, join, loop, monkeypatch):
    monkeypatch.setattr(reconnect, "PATIENT", reconnect.PATIENT._replace(ping_interval=0.2))
    cable = Cable(int(site.manager.url.partition("#")[0].rpartition(":")[2]))
    loop.call(cable.start)
    agent = join("a", issue(site), url=f"https://127.0.0.1:{cable.port}")
    until(site, "a")
    loop.call(cable.lose, "up", "down")
    wait_for(lambda: agent.send is None)
    loop.call(cable.mend)
    wait_for(lambda: agent.send)
    agent.task.cancel()
    loop.call(cable.close)


def test_of_several_managers_one_that_is_frozen_is_passed_over(site, join):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        urls = f"https://127.0.0.1:{frozen.getsockname()[1]},{site.manager.url}"
        join("a", issue(site), url=urls)
        until(site, "a")


def test_a_standing_token_is_not_used_up(site, join):
    token = issue(site)._replace(secret="5" * 32)
    site.stop()
    site.variables["JUPYTER_SLOTS_JOIN_TOKEN"] = str(token)
    site.start()
    for name in "ab":
        join(name, token)
        until(site, name)


@pytest.mark.parametrize(
    ("first", "answer"),
    [
        (Credentials(protocol=99, version="9", name="a").model_dump_json(), "protocol 99"),
        ('{"version": "1", "name": "a\\u0000"}', "cannot read"),
        ("[" * 4000, "cannot read"),
        ("x" * 9000, "message too big"),
    ],
    ids=["another protocol", "bad name", "not JSON", "too long"],
)
def test_a_bad_opening_is_refused(site, first, answer):
    url = site.manager.url.partition("#")[0].replace("https", "wss") + SOCKET_PATH
    options = {"sslopt": {"ca_certs": str(site.state_dir / "tls/certificate.pem")}, "timeout": 20}
    with closing(websocket.create_connection(url, suppress_origin=True, **options)) as connection:
        connection.send(first)
        assert answer in connection.recv_frame().data.decode(errors="replace")


@pytest.mark.parametrize(
    ("url", "complaint"),
    [
        ("gpu-01:8830", "Write it like"),
        ("https://", "Write it like"),
        ("https://a..b", "Write it like"),
        ("https://host:port", "Write it like"),
        ("https://host#sha256=12", "Write it like"),
        ("http://gpu-01:8830", "--no-tls"),
    ],
)
def test_a_bad_url_is_explained(url, complaint):
    with pytest.raises(InvalidError, match=complaint):
        Enrolment(name="a", scaling_group="b").directed(url, None)


def test_a_pin_is_never_dropped_by_accident():
    pinned = Enrolment(name="a", scaling_group="b").directed("https://a", Token("", "a" * 64))
    moved = pinned.directed(f" https://moved:1/ , https://b#sha256={'b' * 64}", None)
    assert [manager.fingerprint for manager in moved.managers] == ["a" * 64, "b" * 64]
    with pytest.raises(InvalidError, match="uses TLS"):
        pinned.directed("http://localhost:1", None)


def test_a_client_with_a_pin_checks_only_the_pin(site, monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", None)  # it is slow
    manager = site.manager
    address, _, pin = manager.url.partition("#sha256=")
    with Client(manager.url, manager.access_key, manager.secret_key) as client:
        assert client.me().role == "admin"
    wrong = Client(f"{address}#sha256={'0' * len(pin)}", manager.access_key, manager.secret_key)
    with wrong, pytest.raises(SlotsError, match="cannot be trusted"):
        wrong.me()
