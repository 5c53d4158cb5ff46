"""Who can reach whom at a shared site, on two hosts with an engine each."""

import random
import re
import socket
from contextlib import closing

import docker
import pytest

from jupyter_slots.agent.runtimes.networks import Networks
from jupyter_slots.core.errors import SlotsError
from jupyter_slots.core.fields import new_id
from jupyter_slots.core.messages import Expect
from jupyter_slots.core.plan import Identity, Member
from tests.agent.piped import PipedSite
from tests.testbed.image import IMAGE
from tests.testbed.machine import free_port
from tests.waiting import wait_for

SERVE = """
import os, socket
server = socket.create_server(("", int(os.environ.get("MASTER_PORT", 5000))))
route = socket.socket(type=socket.SOCK_DGRAM)
route.connect(("192.0.2.1", 9))  # sends nothing
print(route.getsockname()[0])
while True:
    server.accept()
"""
PROBE = """
import socket, sys
for target in sys.argv[1:]:
    host, port, patience = target.split(":")
    with socket.socket() as probe:
        probe.settimeout(float(patience))
        print("open" if probe.connect_ex((host, int(port))) == 0 else "shut")
"""
# Each listens on a port of its own choosing and sends it to the first, as PyTorch's ranks do.
MEET = """
import os, socket, time
rank, size, master = (os.environ[n] for n in ("PET_NODE_RANK", "PET_NNODES", "MASTER_ADDR"))
meeting = master, int(os.environ["MASTER_PORT"])
if rank == "0":
    server, sizes = socket.create_server(meeting), {}
    for _ in range(int(size) - 1):
        name, port = server.accept()[0].makefile().read().split()
        sizes[name] = len(socket.create_connection((name, int(port))).makefile().read())
    print(sorted(sizes.items()))
else:
    server = socket.create_server(("", 0))
    while (call := socket.socket()).connect_ex(meeting):
        time.sleep(0.1)
    call.sendall(f"{socket.gethostname()} {server.getsockname()[1]}".encode())
    call.close()
    answer = server.accept()[0]
    answer.sendall(b"x" * 1_000_000)
    answer.shutdown(socket.SHUT_WR)
    answer.recv(1)
"""


@pytest.fixture
def agent_on(make_site):
    return lambda host: make_site(
        kind=PipedSite, prefix=host.prefix, personal=False, address=host.address
    )


@pytest.fixture
def one_subnet(hosts):
    """Networks with room for one user, and a function that lists them."""
    label, subnet = new_id(), f"10.230.{random.randrange(256)}.0/24"
    with closing(docker.APIClient(hosts[0].docker_host)) as api:
        networks = Networks(api, {label: "1"}, subnet)
        yield networks, lambda: [each["Name"] for each in api.networks(filters={"label": label})]
        networks.tidy(spare_recent=False)


def python(site, user, code, *arguments, **fields):
    owner = Identity(name=user, uid=1234, gid=1234, home="/home/user")
    settings = {"user": user, "identity": owner, "mounts": [], "image": IMAGE, "mem": 100}
    return site.launch("python", "-c", code, *arguments, **settings, **fields)


def probe(site, user, *, open_=(), shut=()):
    targets = [f"{t}:60" for t in open_] + [f"{t}:0.5" for t in shut]
    plan = python(site, user, PROBE, *targets)
    site.end(plan)
    assert site.log(plan).split() == ["open"] * len(open_) + ["shut"] * len(shut)


def session(*addresses):
    members = [
        Member(kernel_id=new_id(), role="sub" if n else "main", number=n or 1, agent="a", address=a)
        for n, a in enumerate(addresses)
    ]
    common = {"session_id": new_id(), "members": members, "port": free_port()}
    return [common | {"kernel_id": member.kernel_id} for member in members]


def test_a_kernel_reaches_out_and_its_owners_others_but_no_other_users(agent_on, hosts):
    site = agent_on(hosts[0])
    server = python(site, "ada", SERVE)
    address = f"{wait_for(lambda: site.log(server)).strip()}:5000"
    with socket.create_server((hosts[0].gateway, 0)) as outside:
        beyond = f"{hosts[0].gateway}:{outside.getsockname()[1]}"
        probe(site, "ada", open_=[address, beyond])
        probe(site, "eve", open_=[beyond], shut=[address, f"{hosts[0].address}:5000"])
    agent_id = (site.state / "id").read_text()
    networks = ["docker", "network", "ls", "-qf", f"label=org.jupyter.slots.agent={agent_id}"]
    assert len(hosts[0].run(*networks).split()) == 2
    site.stop(server)
    site.leave()
    assert hosts[0].run(*networks) == ""


def test_a_network_is_made_when_its_user_arrives_and_their_kernel_joins_it(agent_on, hosts):
    site = agent_on(hosts[0])
    ours = f"label=org.jupyter.slots.agent={(site.state / 'id').read_text()}"
    site.send(Expect(plan=site.plan(user="ada")))
    made = wait_for(lambda: hosts[0].run("docker", "network", "ls", "-qf", ours)).strip()
    assert hosts[0].run("docker", "ps", "-aqf", ours) == ""
    server = python(site, "ada", SERVE)
    wait_for(lambda: site.log(server))
    assert hosts[0].run("docker", "network", "inspect", "-f", "{{len .Containers}}", made) == "1\n"


def test_an_expected_network_is_kept_only_for_its_time(one_subnet):
    networks, names = one_subnet
    networks.expect("ada", 3600)
    networks.tidy()
    networks.tidy()
    assert len(names()) == 1
    networks.expect("ada", 0)
    networks.tidy()
    assert names() == []


def test_an_expected_network_gives_the_last_subnet_to_a_kernel(one_subnet):
    networks, names = one_subnet
    networks.expect("ada", 3600)
    taken = networks.of_user("bo")
    networks.expect("ada", 3600)
    with pytest.raises(SlotsError, match="no subnet left"):
        networks.of_user("ada")
    assert names() == [taken]


def test_members_on_two_hosts_talk_on_any_port_and_other_users_cannot_join(agent_on, hosts):
    first, second = agent_on(hosts[0]), agent_on(hosts[1])
    sites = [first, second, first]
    fields = session(hosts[0].address, hosts[1].address, hosts[0].address)
    plans = [python(site, "ada", MEET, **each) for site, each in zip(sites, fields, strict=True)]
    assert [site.end(plan).code for site, plan in zip(sites, plans, strict=True)] == [0, 0, 0]
    assert first.log(plans[0]) == "[('sub1', 1000000), ('sub2', 1000000)]\n"

    # The same port again at once, as a manager may hand it out.
    main = session(hosts[0].address, hosts[1].address)[0] | {"port": plans[0].port}
    server = python(first, "ada", SERVE, **main)
    address = wait_for(lambda: first.log(server)).strip()
    places = [f"{host}:{server.port}" for host in (address, hosts[0].address, "198.18.0.1")]
    probe(second, "eve", shut=places)
    neighbour = python(
        second,
        "eve",
        PROBE,
        f"main1:{server.port}:0.5",
        **session(hosts[0].address, hosts[1].address)[1],
    )
    second.end(neighbour)
    assert second.log(neighbour) == "shut\n"
    send = "import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('%s', 4789))"
    second.end(python(second, "eve", f"{send % hosts[0].address}"))
    rules = hosts[1].run("iptables", "--wait", "-t", "mangle", "-S", "PREROUTING", "-v")
    assert re.search(r"--dport 4789 -c [1-9]", rules)


def test_members_are_told_their_roles_and_what_torchrun_reads(make_site):
    site, fields = make_site(runtime="process"), session("127.0.0.1", "127.0.0.2", "127.0.0.3")[2]
    variables = dict(line.split("=", 1) for line in site.output("env", **fields).splitlines())
    expected = {
        "SLOTS_SESSION_ID": fields["session_id"],
        "SLOTS_KERNEL_ID": fields["kernel_id"],
        "SLOTS_CLUSTER_SIZE": "3",
        "SLOTS_CLUSTER_REPLICAS": "main:1,sub:2",
        "SLOTS_CLUSTER_HOSTS": "main1,sub1,sub2",
        "SLOTS_CLUSTER_ADDRESSES": "127.0.0.1,127.0.0.2,127.0.0.3",
        "SLOTS_CLUSTER_ROLE": "sub",
        "SLOTS_CLUSTER_IDX": "2",
        "SLOTS_CLUSTER_HOST": "sub2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(fields["port"]),
        "PET_MASTER_ADDR": "127.0.0.1",
        "PET_MASTER_PORT": str(fields["port"]),
        "PET_NNODES": "3",
        "PET_NODE_RANK": "2",
    }
    assert {name: variables.get(name) for name in expected} == expected
