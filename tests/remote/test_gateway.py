import asyncio
import os
import socket
import ssl

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_slots.agent.channels.gateway import Gateway
from jupyter_slots.core import tls, tunnel
from jupyter_slots.core.channels import IpcEndpoint, derive_secret
from jupyter_slots.core.errors import (
    ConflictError,
    InvalidError,
    NotFoundError,
    RefusedError,
    UnauthenticatedError,
)
from jupyter_slots.core.fields import new_id
from jupyter_slots.core.handshake import dial
from jupyter_slots.core.tunnel import Decoder, Greeting, Kind
from tests.waiting import wait_for

NOWHERE = IpcEndpoint(path="/nonexistent/kernel")


class Observer:
    def __init__(self):
        self.told = []
        self.set_watched = self.told.append
        self.on_client_gone = self.on_stdin = lambda _: None


@pytest.fixture
def start(loop, tmp_path):
    started = []

    def start(**options):
        started.append(gateway := Gateway(**options))
        loop.call(gateway.start, tmp_path, "127.0.0.1")
        return gateway

    yield start
    for gateway in started:
        loop.call(gateway.close)


def greeting(endpoint, key, **options):
    return Greeting(route=endpoint.route, ticket=derive_secret(key, "ticket").hex(), **options)


def test_an_endpoint_outlasts_the_agent(start, loop):
    kernel_id, first = new_id(), start()
    endpoint = first.register(kernel_id, 0, NOWHERE, "key", Observer())
    loop.call(first.close)
    assert start().register(kernel_id, 0, NOWHERE, "key", Observer()) == endpoint


def test_a_port_in_use_is_named(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConflictError, match=rf":{port} .*Gateway\.port"):
            start(port=port)


def test_a_ticket_opens_one_process_of_one_kernel(start, loop, kernel):
    gateway, kernel_id = start(), new_id()
    ours = gateway.register(kernel_id, 0, kernel.endpoint, kernel.key, Observer())
    theirs = gateway.register(new_id(), 0, kernel.endpoint, "their key", Observer())
    dial(ours, greeting(ours, kernel.key))[0].close()
    with pytest.raises(NotFoundError):
        dial(theirs, greeting(theirs, kernel.key))
    loop.call(gateway.register, kernel_id, 1, kernel.endpoint, kernel.key, Observer())
    with pytest.raises(NotFoundError):
        dial(ours, greeting(ours, kernel.key))


def test_a_kernel_has_only_so_many_conduits(start, kernel):
    endpoint = start().register(new_id(), 0, kernel.endpoint, kernel.key, Observer())
    given_out = []
    for _ in range(tunnel.MAX_CONDUITS + 1):
        connection, admission = dial(endpoint, greeting(endpoint, kernel.key))
        connection.close()
        given_out.append(admission.conduit)
    for conduit, kept in ((given_out[-1], True), (given_out[0], False)):
        connection, again = dial(endpoint, greeting(endpoint, kernel.key, conduits=[conduit]))
        connection.close()
        assert (again.conduit == conduit) is kept


def test_a_client_that_dies_is_known_to_be_absent(start, kernel):
    observer = Observer()
    told = observer.told
    endpoint = start().register(new_id(), 0, kernel.endpoint, kernel.key, observer)
    with dial(endpoint, greeting(endpoint, kernel.key))[0]:
        wait_for(lambda: told == [True])
    wait_for(lambda: told == [True, False])


def test_a_port_needs_the_ticket_and_is_never_the_machines_own(start):
    endpoint = start().register(new_id(), 0, NOWHERE, "key", Observer(), pid=os.getpid())
    with pytest.raises(NotFoundError):
        dial(endpoint, greeting(endpoint, "another user's key", port=endpoint.port))
    with pytest.raises(RefusedError, match="a network of its own"):
        dial(endpoint, greeting(endpoint, "key", port=endpoint.port))


def test_a_kernel_without_a_key_would_have_a_guessable_ticket(start):
    with pytest.raises(InvalidError, match="needs a key"):
        start().register(new_id(), 0, NOWHERE, "", Observer())


def test_another_certificate_or_protocol_is_refused_clearly(start):
    endpoint = start().register(new_id(), 0, NOWHERE, "key", Observer())
    with pytest.raises(UnauthenticatedError, match="fingerprint"):
        dial(endpoint.model_copy(update={"fingerprint": "0" * 64}), greeting(endpoint, "key"))
    with pytest.raises(ConflictError, match="client version 99"):
        dial(endpoint, greeting(endpoint, "key", protocol=99))


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\nHost: x\r\n\r\n",
        tunnel.encode(Kind.GREETING, 0, [b"x" * 10_000])[:100],
        tunnel.encode(Kind.GREETING, 0, [b"[" * 3000]),
        tunnel.encode(Kind.SHELL),
    ],
    ids=["http", "too large", "not a greeting", "empty"],
)
def test_nonsense_is_hung_up_on_at_once(start, data):
    endpoint = start().register(new_id(), 0, NOWHERE, "key", Observer())
    plain = socket.create_connection((endpoint.host, endpoint.port), timeout=8)
    with tls.pinning_context().wrap_socket(plain) as connection:
        connection.sendall(data)
        while connection.recv(4096):
            pass


def stall_in_handshake(endpoint):
    """A connection whose TLS handshake the gateway has answered, and which says no more."""
    outgoing = ssl.MemoryBIO()
    with pytest.raises(ssl.SSLWantReadError):
        tls.pinning_context().wrap_bio(ssl.MemoryBIO(), outgoing).do_handshake()
    plain = socket.create_connection((endpoint.host, endpoint.port), timeout=8)
    plain.sendall(outgoing.read())
    assert plain.recv(1)
    return plain


@pytest.mark.parametrize("cause", ["the agent stops", "too many wait"])
def test_hanging_up_in_a_handshake_is_no_error(start, loop, monkeypatch, cause):
    monkeypatch.setattr("jupyter_slots.agent.channels.gateway._MAX_STRANGERS", 1)
    gateway = start()
    endpoint = gateway.register(new_id(), 0, NOWHERE, "key", Observer())
    with stall_in_handshake(endpoint) as stalled:
        if cause == "the agent stops":
            loop.call(gateway.close)
        else:
            stall_in_handshake(endpoint).close()
        while stalled.recv(2**16):
            pass
    loop.call(asyncio.sleep, 0.01)
    assert loop.errors == []


packets = st.tuples(
    st.sampled_from(Kind), st.integers(0, 2**64 - 1), st.lists(st.binary(max_size=40), max_size=5)
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(packets, max_size=5), st.integers(1, 50))
def test_packets_survive_however_the_stream_is_cut(sent, step):
    stream, decoder, received = b"".join(tunnel.encode(*p) for p in sent), Decoder(), []
    for start in range(0, len(stream), step):
        decoder.feed(stream[start : start + step])
        received += decoder
    assert received == sent
