"""Kernels that are forked from loaded imports, at a restart or in a spare sandbox."""

import asyncio
import itertools
import json
import time
from unittest import mock

import psutil
import pytest

from jupyter_slots.agent.kernels import spares
from jupyter_slots.core.fields import new_id
from jupyter_slots.core.messages import Expect, Heartbeat, Phase, Run
from jupyter_slots.core.sizes import MIB
from jupyter_slots.core.statuses import Cause
from tests.agent.harness import IPYKERNEL, Manager, is_running
from tests.agent.kernels.spare_folders import (
    FORKED_FROM_SPARE,
    has_record,
    sandbox_of,
    warm_folders,
    warmed,
)
from tests.agent.packages import PACKAGES, make_venv
from tests.agent.piped import PipedSite
from tests.waiting import wait_for

PORTRAIT = """
import json, os, random, resource, signal, stat, sys, threading
shell = get_ipython()
print(json.dumps({
    "variables": dict(os.environ),
    "folder": [os.getcwd(), shell.starting_dir, str(_dh[0])],
    "notebook": __session__,
    "startup": STARTED_IN,
    "search": sys.path,
    "python": [sys.executable, sys.prefix, sys.argv[:-1], str(sys.flags)],
    "count": shell.execution_count,
    "names": sorted(dir()),
    "leads its group": os.getpgid(0) == os.getpid(),
    "signals": [str(signal.getsignal(s)) for s in (signal.SIGQUIT, signal.SIGTERM, signal.SIGPIPE)],
    "limits": [len(os.sched_getaffinity(0)), resource.getrlimit(resource.RLIMIT_NOFILE)],
    "input": os.readlink("/proc/self/fd/0"),
    "socket": stat.S_ISSOCK(os.stat(os.environ["SLOTS_API_SOCKET"]).st_mode),
    "chance": random.random(),
}))
"""


@pytest.fixture
def site(make_site, runtime):
    return make_site(**runtime, warm_kernels=2)


def test_a_restart_during_the_imports_gets_a_kernel(site):
    hook = site.home / "hooks/sitecustomize.py"
    hook.parent.mkdir()
    hook.write_text(
        "import os, sys, time\n"
        "def hold(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'IPython':\n"
        f"        open('{site.home}/importing', 'w').close()\n"
        f"        while not os.path.exists('{site.home}/go'): time.sleep(0.01)\n"
        "sys.addaudithook(hold)\n"
    )
    plan = site.launch(variables={"PYTHONPATH": str(hook.parent)})
    wait_for((site.home / "importing").exists)
    plan = site.restart(plan)
    site.reach(plan, Phase.RUNNING)
    time.sleep(0.3)  # so that both requests await the preloader
    (site.home / "go").touch()
    assert site.evaluate(plan, "1 + 1") == "2"


def test_a_claimed_kernel_cannot_be_told_from_a_cold_one(site, make_site, runtime):
    startup = site.home / ".ipython/profile_default/startup"
    (there := site.home / "there").mkdir()
    spare = warmed(site, variables={"JPY_SESSION_NAME": "first.ipynb"})
    startup.mkdir(parents=True, exist_ok=True)
    (startup / "mine.py").write_text("import os; STARTED_IN = os.getcwd()")

    plan = site.launch(cwd=str(there), variables={"JPY_SESSION_NAME": "second.ipynb"})
    warm = json.loads(site.evaluate(plan, PORTRAIT))
    assert site.evaluate(plan, FORKED_FROM_SPARE) == "True"
    assert sandbox_of(site, plan) == spare.name
    assert (warm["notebook"], warm["startup"]) == ("second.ipynb", str(there))
    wait_for(lambda: plan.kernel_id in site.all(Heartbeat)[-1].measurements.kernels)

    plain = make_site(**runtime, fast_restart=False)
    plain.send(Run(plan=(twin := plan.model_copy(update={"kernel_id": new_id()}))))
    cold = json.loads(plain.evaluate(twin, PORTRAIT))
    for portrait, kernel_id in ((warm, plan.kernel_id), (cold, twin.kernel_id)):
        assert portrait["variables"].pop("SLOTS_KERNEL_ID") == kernel_id
        for name in ("HOSTNAME", "OLDPWD", "SLOTS_SANDBOX", "SLOTS_API_SOCKET"):
            portrait["variables"].pop(name, None)
    assert warm.pop("chance") != cold.pop("chance")
    assert warm == cold


@pytest.mark.slow
def test_a_claimed_kernel_gets_its_own_cores_and_outlives_the_agent(site):
    spare = warmed(site)
    site.reach(site.launch("sleep", "600"), Phase.RUNNING)  # on the core that the spare had
    plan = site.launch()
    cores = site.reach(plan, Phase.RUNNING).cores
    assert sandbox_of(site, plan) == spare.name
    with site.client(plan) as client:
        wait_for(lambda: client.run("import os; os.sched_getaffinity(0)") == str(set(cores)))
        unclaimed = warm_folders(site)[0]
        site.leave()
        assert not unclaimed.exists()
        site.start()
        wait_for(lambda: site.offer.ready)
        assert client.run("os.getpid() > 0") == "True"
    assert site.stop(plan).cause == Cause.STOPPED
    assert not spare.exists()


def test_a_spare_serves_only_its_own_user_variables_and_size(make_site):
    site = make_site(runtime="process", warm_kernels=4)
    spare = warmed(site)
    for fields in ({"user": "eve"}, {"variables": {"TOKEN": "x"}}, {"mem": 400}):
        assert sandbox_of(site, site.launch(**fields)) != spare.name
    first, second = site.launch(), site.launch()
    assert [sandbox_of(site, plan) for plan in (first, second)].count(spare.name) == 1


def test_spares_are_counted_bounded_and_give_way(make_site):
    memory = {"MemoryPlugin": {"capacity": "1000M"}}
    site = make_site(runtime="process", warm_kernels=2, settings=memory)
    for user in ("ada", "bob", "eve"):
        site.stop(site.reach(site.launch(user=user), Phase.RUNNING))
    warm_folders(site, 2)
    wait_for(lambda: site.all(Heartbeat)[-1].warm["mem"] == 600 * MIB)
    site.reach(site.launch("sleep", "600", mem=500), Phase.RUNNING)
    [last] = warm_folders(site, 1)
    site.reach(site.launch("sleep", "600", mem=500), Phase.RUNNING)
    wait_for(lambda: not last.exists() and not site.all(Heartbeat)[-1].warm)


def test_spares_give_way_to_two_kernels_at_once():
    services = mock.Mock(**{"machine.overdrawn.return_value": True})
    pool = spares.Spares(services, lambda: False)
    pool._spares = {name: spares._Spare(mock.Mock(kernel_id=name)) for name in "abc"}

    async def both():
        await asyncio.gather(pool.give_way(), pool.give_way())

    asyncio.run(both())
    assert sorted(call.args[0] for call in services.machine.release.call_args_list) == list("abc")


@pytest.mark.slow
def test_what_was_installed_meanwhile_is_seen_and_only_then_is_it_loaded_again(
    make_site, docker_host
):
    site = make_site(docker_host=docker_host, warm_kernels=1)
    python = make_venv(prefix := site.folder / "env", with_ours=True)
    (prefix / PACKAGES / "early.pth").write_text("import early")
    (early := prefix / PACKAGES / "early.py").write_text("VERSION = 1")
    argv = [str(python), *IPYKERNEL[1:]]
    spare = warmed(site, argv=argv)

    (outside := site.folder / "outside").mkdir()
    (outside / "editable.py").write_text("VERSION = 2")
    (prefix / PACKAGES / "editable.pth").write_text(str(outside))
    plan = site.launch(argv=argv)
    assert site.evaluate(plan, "import editable; editable.VERSION") == "2"
    assert sandbox_of(site, plan) == spare.name

    loaded = site.evaluate(plan, "import os; os.getppid()")
    (outside / "notes.txt").touch()
    plan = site.restart(plan)
    assert site.evaluate(plan, "import os; os.getppid()") == loaded
    early.write_text("VERSION = 33")
    plan = site.restart(plan)
    assert site.evaluate(plan, "import early; early.VERSION") == "33"
    (prefix / PACKAGES / "late.pth").write_text("import os; os.environ['LATE'] = 'seen'")
    plan = site.restart(plan)
    assert site.evaluate(plan, "import os; print(os.environ['LATE'])") == "seen"


@pytest.mark.slow
def test_a_kernel_ends_with_its_preloader_and_starts_again_with_a_new_one(make_site):
    site = make_site(runtime="process")
    plan = site.launch()
    kernel = psutil.Process(int(site.evaluate(plan, "import os; os.getpid()")))
    kernel.parent().kill()
    assert site.reach(plan, Phase.EXITED).exit.code == 137
    wait_for(lambda: not kernel.is_running() or kernel.status() == psutil.STATUS_ZOMBIE)
    plan = site.restart(plan)
    with site.client(plan) as client:
        client.send("held = b'x' * 400 * 2**20; import time; time.sleep(600)")
        assert site.reach(plan, Phase.EXITED).exit.cause == Cause.OUT_OF_MEMORY


@pytest.mark.slow
def test_an_environment_without_ipykernel_says_so(make_site):
    site = make_site(runtime="process")
    plan = site.launch(argv=[str(make_venv(site.folder / "env")), *IPYKERNEL[1:]])
    assert "No module named ipykernel_launcher" in site.reach(plan, Phase.EXITED).exit.message


@pytest.mark.slow
def test_a_spare_is_given_up_after_its_time(make_site):
    site = make_site(runtime="process", warm_kernels=1, warm_lifetime=3)
    site.stop(site.reach(site.launch(), Phase.RUNNING))
    spare = wait_for(lambda: list(site.state.glob("run/*")))[0]
    wait_for(lambda: not spare.exists() and not is_running(spare.name))


@pytest.mark.slow
def test_the_spare_of_a_killed_agent_ends_by_itself(make_site, runtime):
    site = make_site(kind=PipedSite, **runtime, warm_kernels=1, warm_lifetime=15)
    shared = warmed(site) / "io"
    site.kill()
    waiting = [p for p in psutil.process_iter(["cmdline"]) if "75.0" in (p.info["cmdline"] or ())]
    preloader = next(p for p in waiting if p.environ().get("SLOTS_KERNEL_ID") == shared.parent.name)
    wait_for(lambda: not preloader.is_running() or preloader.status() == "zombie", 180)
    site.start()
    assert not shared.exists()


@pytest.mark.slow
def test_the_debugger_stops_a_forked_kernel_at_a_breakpoint(site):
    site.evaluate(plan := site.launch(mem=600), "")
    with site.client(site.restart(plan)) as client:
        numbers, jupyter = itertools.count(1), client.jupyter

        def ask(command, **arguments):
            request = {"type": "request", "seq": next(numbers), "command": command}
            jupyter.control_channel.send(
                jupyter.session.msg("debug_request", request | {"arguments": arguments})
            )
            return jupyter.get_control_msg(timeout=120)["content"].get("body")

        ask("initialize", adapterID="", pathFormat="path", linesStartAt1=True)
        ask("attach")
        source = ask("dumpCell", code=(code := "a = 1\nb = 2"))["sourcePath"]
        ask("setBreakpoints", source={"path": source}, breakpoints=[{"line": 2}])
        ask("configurationDone")
        client.send(code)
        wait_for(lambda: jupyter.get_iopub_msg(timeout=120)["content"].get("event") == "stopped")
        jupyter.control_channel.close()


@pytest.mark.slow
def test_no_spare_is_made_while_a_kernel_is_still_starting(site):
    slow = site.launch("sh", "-c", "sleep 600", "{connection_file}", kind="interactive")
    site.evaluate(site.launch(), "1")
    time.sleep(3 * spares._DELAY)
    assert all(has_record(site, path.name) for path in site.state.glob("run/*"))
    site.stop(slow)
    assert warm_folders(site)


@pytest.mark.slow
def test_one_user_cannot_take_all_the_spares(make_site, monkeypatch):
    monkeypatch.setattr(spares, "_MOST_EACH", 1)
    site = make_site(runtime="process", warm_kernels=3)
    for user, word in (("bo", "a"), ("ada", "a"), ("ada", "b"), ("ada", "c")):
        site.send(Expect(plan=site.plan(user=user, variables={"WORD": word})))
    made = {folder.name for folder in warm_folders(site, 2)}
    plans = [
        site.launch(user=user, variables={"WORD": w}) for user, w in (("bo", "a"), ("ada", "c"))
    ]
    assert {sandbox_of(site, plan) for plan in plans} == made


@pytest.mark.parametrize(("personal", "is_spared"), [(True, True), (False, False)])
def test_only_a_personal_site_has_spares_that_can_see_a_gpu(tmp_path, personal, is_spared):
    plan = Manager(tmp_path, personal=personal).plan(slots={"mem": 300 * MIB, "cuda.shares": 1})
    assert spares._can_be_spared(plan) == is_spared
