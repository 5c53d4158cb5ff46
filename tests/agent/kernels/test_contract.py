"""What every runtime must do."""

import errno
import json
import os
import random
import sys

import pytest

from jupyter_slots.agent.kernels.records import Records
from jupyter_slots.core.fields import new_id
from jupyter_slots.core.messages import Forget, Heartbeat, Interrupt, KernelReport, Phase, Run, Stop
from jupyter_slots.core.statuses import Cause
from tests.agent.harness import IPYKERNEL, is_running, until_exists
from tests.waiting import wait_for

GROW = "b'x' * 400 * 2**20"


def sleeper():
    """A command that no other process on the machine has."""
    return f"sleep 600.{random.SystemRandom().randrange(10**9)}"


def test_a_kernel_is_interrupted_restarted_and_stopped(site, runtime):
    plan = site.launch(cwd=str(site.home), variables={"JPY_PARENT_PID": "999999"})
    assert site.reach(plan, Phase.RUNNING).runtime == runtime["runtime"]
    with site.client(plan) as client:
        assert client.run("import os, time; kept = 1; print(os.getcwd())") == str(site.home)
        cell = client.send("open('busy', 'w').close(); time.sleep(600)")
        wait_for((site.home / "busy").exists)
        wait_for(lambda: getattr(site.all(Heartbeat)[-1].activity.get(plan.kernel_id), "busy", 0))
        site.send(Interrupt(kernel_id=plan.kernel_id))
        assert client.result(cell).startswith("KeyboardInterrupt")
        assert client.run("kept") == "1"

    cores = site.reach(plan, Phase.RUNNING).cores
    plan = site.restart(plan, variables={"ROUND": "two"})
    code = "import os; print(os.environ['ROUND'], 'kept' in dir())"
    assert site.evaluate(plan, code) == "two False"
    assert site.reach(plan, Phase.RUNNING).cores == cores

    folder = site.shared_folder(plan)
    assert site.stop(plan).cause == Cause.STOPPED
    assert not folder.exists()
    assert not is_running(plan.kernel_id)


def test_an_interrupt_reaches_a_program_that_sets_no_handler(site):
    plan = site.shell("touch started; exec sleep 600")
    wait_for((site.home / "started").exists)
    site.send(Interrupt(kernel_id=plan.kernel_id))
    assert site.end(plan).code == 130


def test_running_out_of_memory_is_told_from_exiting_with_its_status(site):
    plan = site.launch(mem=200)
    with site.client(plan) as client:
        client.send(f"import time; held = {GROW}; time.sleep(600)")
        exit = site.reach(plan, Phase.EXITED).exit
    assert (exit.cause, exit.code) == (Cause.OUT_OF_MEMORY, 137)
    assert "200 MiB" in exit.message

    plan = site.restart(plan)
    with site.client(plan) as client:
        client.send("import os; os._exit(137)")
        exit = site.reach(plan, Phase.EXITED).exit
    assert (exit.cause, exit.code) == (Cause.EXITED, 137)
    assert "memory" not in exit.message


@pytest.mark.slow
def test_a_child_that_ran_out_of_memory_is_not_the_cause_of_a_later_exit(site):
    child = [sys.executable, "-c", f"import time; held = {GROW}; time.sleep(600)"]
    ending = f"{until_exists('go')}; exit 137"
    code = (
        f"import os, subprocess; subprocess.run({child}); os.execlp('sh', 'sh', '-c', {ending!r})"
    )
    plan = site.launch(sys.executable, "-c", code, mem=100)
    wait_for(lambda: "limit 100 MiB" in str([r.notices for r in site.reports(plan)]))
    (site.home / "go").touch()
    assert site.end(plan).cause == Cause.EXITED


@pytest.mark.parametrize("cpu", [1, "0.5"])
def test_libraries_see_one_thread_for_one_cpu_or_less(site, cpu):
    code = "import numpy, os; print(len(os.listdir('/proc/self/task')), os.sched_getaffinity(0))"
    plan = site.launch(sys.executable, "-c", code, cpu=cpu, variables={"OMP_NUM_THREADS": "64"})
    assert site.end(plan).code == 0
    assert site.log(plan) == f"1 {set(site.reports(plan)[-1].cores)}\n"


def test_an_owner_may_ask_for_fewer_threads_than_cores(site):
    variables = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "0"}
    count = min(2, len(os.sched_getaffinity(0)))
    script = "echo $OMP_NUM_THREADS $MKL_NUM_THREADS"
    assert site.output(script, cpu=2, variables=variables) == f"1 {count}\n"


def test_variables_and_arguments_arrive_unchanged(site):
    texts = [
        'it\'s "quoted" $(touch hacked) `touch hacked` \\n $newline #end',
        "two\nlines\n\n",
        " #end\nrun x #end\n",
        "".join(map(chr, range(1, 0x500))) + "😀",
        "x" * 100_000,
        "",
    ]
    variables = {f"V{n}": text for n, text in enumerate(texts)}
    variables |= {"a.b": "odd name", "BASH_FUNC_f%%": "() { :; }", "folder": "ours too", "UID": "7"}
    code = "import json, os, sys; json.dump([dict(os.environ), sys.argv[1:]], open('seen', 'w'))"
    assert site.end(site.launch(sys.executable, "-c", code, *texts, variables=variables)).code == 0
    seen, arguments = json.loads((site.home / "seen").read_text())
    variables.pop("UID")  # where the shell is bash, that one cannot be set
    assert {name: seen.get(name) for name in variables} == variables
    assert arguments == texts
    assert not (site.home / "hacked").exists()


def test_no_file_of_the_agent_holds_a_variable_or_the_key(site, caplog):
    caplog.set_level("DEBUG")
    secret = new_id()
    plan = site.launch(variables={"TOKEN": secret})
    assert site.evaluate(plan, "import os; print(os.environ['TOKEN'][:8])") == secret[:8]
    files = [*site.state.rglob("*"), *site.shared_folder(plan).parent.rglob("*")]
    stored = b"".join(path.read_bytes() for path in files if path.is_file()).decode("latin-1")
    assert plan.kernel_id in stored
    for hidden in (secret, plan.key):
        assert hidden not in stored + caplog.text + repr(site.said)
        assert not is_running(hidden)


def test_a_record_that_cannot_be_saved_ends_no_running_kernel(site, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    plan = site.launch()
    site.evaluate(plan, "kept = 42")
    monkeypatch.setattr(Records, "save", full)
    site.send(Run(plan=plan.model_copy(update={"revision": 1, "slots": plan.slots * 2})))
    wait_for(lambda: site.reach(plan, Phase.RUNNING).revision == 1)
    assert site.evaluate(plan, "kept") == "42"


def test_a_kernel_that_cannot_start_says_what_it_printed(site):
    plan = site.launch(argv=[sys.executable, "-m", "no_such_kernel"])
    exit = site.reach(plan, Phase.EXITED).exit
    assert exit.cause == Cause.START_FAILED
    assert "No module named no_such_kernel" in exit.message

    plan = site.restart(plan, argv=["no-such-program"])
    exit = site.reach(plan, Phase.EXITED).exit
    assert (exit.cause, exit.code) == (Cause.START_FAILED, 127)
    assert "no-such-program was not found" in exit.message
    assert "no_such_kernel" not in exit.message


def test_a_missing_working_folder_is_named_and_nothing_runs(site):
    exit = site.end(site.shell(f"touch {site.home}/ran", cwd="/no/such folder"))
    assert exit.cause == Cause.START_FAILED
    assert "/no/such folder does not exist" in exit.message
    assert not (site.home / "ran").exists()


def test_a_batch_job_ends_by_itself_and_runs_once_however_often_it_is_asked(site):
    plan = site.shell("echo once >>count; echo out; echo err >/dev/stderr; exit 3")
    site.send(Run(plan=plan))
    exit = site.end(plan)
    assert (exit.cause, exit.code) == (Cause.EXITED, 3)
    reports = len(site.reports(plan))
    site.send(Run(plan=plan))
    wait_for(lambda: len(site.reports(plan)) > reports)
    assert site.end(plan) == exit
    assert (site.home / "count").read_text() == "once\n"
    site.send(Forget(kernel_id=plan.kernel_id))
    assert site.log(plan) == "out\nerr\n"


def test_a_stop_ends_daemons_and_programs_that_ignore_it(make_site, runtime):
    site, daemon, stubborn = make_site(**runtime, stop_grace=0.1), sleeper(), sleeper()
    (site.home / "job").write_text(f"(setsid {daemon} &); trap '' TERM; echo up; {stubborn}")
    plan = site.launch("sh", "job")
    wait_for(lambda: is_running(daemon[6:]) and is_running(stubborn[6:]))
    assert site.stop(plan).cause == Cause.STOPPED
    assert not is_running(daemon[6:])
    assert not is_running(stubborn[6:])
    assert site.log(plan).startswith("up\n")


def test_a_stop_is_answered_for_a_stranger_and_for_a_kernel_that_is_still_starting(site):
    stranger = site.plan("touch", "ran")
    assert site.stop(stranger).cause == Cause.STOPPED
    site.send(Run(plan=stranger))
    starting = site.launch()
    assert site.stop(starting).cause == Cause.STOPPED
    assert not (site.home / "ran").exists()
    assert not is_running(starting.kernel_id)
    assert not list(site.state.glob("run/*"))


def test_memory_is_not_granted_twice_and_returns_at_the_end(make_site, runtime):
    site = make_site(**runtime, settings={"MemoryPlugin": {"capacity": "500M"}})
    first = site.launch("sleep", "600")
    site.reach(first, Phase.RUNNING)
    refusal = site.end(site.launch("true"))
    assert refusal.cause == Cause.NO_ROOM
    assert "200 MiB free" in refusal.message
    site.stop(first)
    assert site.end(site.launch("true")).code == 0


def test_sockets_are_reached_under_a_long_state_folder(make_site, runtime, tmp_path):
    site = make_site(**runtime, state_dir=str(tmp_path / ("deep " * 30)))
    plan = site.launch(argv=IPYKERNEL)
    assert site.evaluate(plan, "1 + 1") == "2"
    folder = site.shared_folder(plan)
    assert folder.stat().st_mode & 0o777 == 0o700
    site.stop(plan)
    assert not folder.parent.exists()


def test_a_log_is_followed_while_it_grows_and_only_its_end_is_kept(make_site, runtime):
    site = make_site(**runtime, max_log_size=65536)
    plan = site.shell(f"echo first; {until_exists('go')}; seq 200000; {until_exists('end')}")
    assert wait_for(lambda: site.log(plan)) == "first\n"
    (site.home / "go").touch()
    wait_for(lambda: site.log(plan).endswith("\n200000\n"))
    assert sum(f.stat().st_size for f in site.shared_folder(plan).glob("*.log.*")) < 80_000
    (site.home / "end").touch()
    site.end(plan)

    whole = "first\n" + "".join(f"{n}\n" for n in range(1, 200001))
    notice, _, kept = site.log(plan).partition("\n")
    assert "of output was dropped" in notice
    assert 32768 <= len(kept) <= 65536
    assert whole.endswith(kept)
    assert site.chunk(plan, len(whole) - 7).text == "200000\n"


def test_a_kernel_that_ends_by_itself_says_so_before_its_task_does(site):
    host = site.shell(until_exists("go"))
    task = site.shell("echo begun; sleep 600", inside=host.kernel_id, slots={})
    site.reach(task, Phase.RUNNING)
    site.reach(host, Phase.RUNNING)
    (site.home / "go").touch()
    assert site.end(host).code == 0
    said = [(report.kernel_id, report.phase) for report in site.all(KernelReport)]
    assert said.index((host.kernel_id, Phase.EXITED)) < said.index((task.kernel_id, Phase.GONE))


def test_tasks_run_side_by_side_in_their_kernel_and_end_with_it(site):
    host, lasting = site.launch("sleep", "600"), sleeper()
    inside = {"inside": host.kernel_id, "slots": {}}
    waiter = site.shell(f"{until_exists('go')}; echo $MEM_LIMIT; exit 4", **inside)
    assert site.output("touch go; echo other", **inside) == "other\n"
    assert site.end(waiter).code == 4
    assert site.log(waiter) == f"{300 * 2**20}\n"

    stopped = site.launch(*lasting.split(), **inside)
    orphan = site.shell("echo begun; sleep 600", **inside)
    wait_for(lambda: is_running(lasting[6:]) and site.log(orphan))
    site.send(Stop(kernel_id=stopped.kernel_id))
    assert site.end(stopped).cause == Cause.STOPPED
    assert not is_running(lasting[6:])
    site.reach(orphan, Phase.RUNNING)

    assert site.end(site.launch("true", user="eve", **inside)).cause == Cause.VANISHED
    site.stop(host)
    assert site.end(orphan).cause == Cause.VANISHED
    assert site.log(orphan).startswith("begun\n")
    assert site.end(site.launch("true", **inside)).cause == Cause.VANISHED
