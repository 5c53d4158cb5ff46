"""Users' Jupyter servers, run as sessions."""

from tests.scheduler.site import Site, job, node, quota, slots


def server(name, **more):
    return job(name, server=True, **more)


def test_servers_and_kernels_each_have_the_whole_quota():
    site = Site(node("one", cpu=16), users={"ann": quota(sessions=1, cpu=3)})
    jobs = job("kernel", cpu=3), job("second"), server("lab", cpu=2), server("other", cpu=2)
    assert site.run(*jobs) == ["kernel", "lab"]
    assert site.scheduler.session_count("ann") == 1
    assert site.why("other").text.startswith("Waiting for your servers' quota of 3 CPUs")
    assert (site.end("kernel"), site.end("lab")) == (["second"], ["other"])


def test_a_server_is_no_way_to_more_gpus():
    site = Site(node("one", gpus=4), users={"ann": quota(gpu=1)})
    assert site.run(job("kernel", gpu=1), server("lab", gpu=1)) == ["kernel"]
    assert site.why("lab").text.startswith("Waiting for your quota of 1 GPU")


def test_servers_hold_at_most_their_share_and_the_rest_hold_nobody_up():
    site = Site(node("one", mem="8G"))
    servers = [server(f"s{n}", mem="2G") for n in range(3)]
    assert site.run(*servers, job("kernel", mem="4G")) == ["s0", "s1", "kernel"]
    assert site.why("s2").text == (
        "Waiting for another server to stop (1st in line). "
        "Servers together may hold 4 GiB of memory; the rest is for kernels."
    )
    assert "too little room for kernels" in (
        site.end("kernel") or site.scheduler.resize("s1", slots(cpu=1, mem="3G"), 0)
    )
    assert site.end("s0") == ["s2"]


def test_servers_leave_one_agent_that_could_hold_a_kernel():
    nodes = node("a", mem="4G"), node("b", mem="4G")
    site = Site(*nodes, placement="spread", server_share=1, kernel_room=slots(mem="3G"))
    assert site.run(*(server(f"s{n}", mem="2G") for n in range(3))) == ["s0", "s1"]
    assert site.agents("s0") == site.agents("s1")
    assert site.why("s2").text.endswith("Of 2 machines: 1 kept for kernels, 1 short of memory.")
    assert site.run(job("kernel", mem="3G")) == ["kernel"]


def test_a_server_that_could_never_pass_is_refused():
    scheduler = Site(node("one", mem="8G"), kernel_room=slots(mem="5G")).scheduler
    assert "servers together may hold only 4 GiB" in scheduler.refusal(server("s", mem="5G"))
    assert "no room for a kernel" in scheduler.refusal(server("s", mem="4G"))
    assert scheduler.refusal(server("s", mem="3G")) is None
