"""One ordinary user on a login node, with a real Jupyter server."""

from contextlib import contextmanager

import pytest

from tests.waiting import wait_for

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(600)]

WHERE = """
import getpass, os, socket
e = os.environ
print(e["SLURM_JOB_ID"], socket.gethostname(), os.getuid(), e["MEM_LIMIT"], e["OMP_NUM_THREADS"])
"""


@contextmanager
def jupyter(login, *options):
    login.cli("slurm", *options)
    login.change(keep_empty=1, poll_interval=2)
    server = login.server()
    try:
        yield server
    finally:
        server.stop()


@pytest.mark.slow  # It waits out a job's two minutes.
def test_a_notebook_waits_says_why_and_outlives_its_job_with_its_variables(login, cluster):
    fill = ["-N", "2", "--exclusive", "-t", "30", "-o", "/dev/null", "--wrap", "sleep 900"]
    blocker = cluster.run(cluster.other, "sbatch", "--parsable", *fill).strip()
    with jupyter(login, "--partition", "short") as server:
        notebook = server.open()
        cell = notebook.start(f"answer = 42{WHERE}")
        notebook.until(lambda: "is waiting for nodes to have room" in cell.display)
        notebook.until(lambda: "Slurm expects it to start by" in cell.display)
        assert "is waiting for nodes to have room" in login.cli("status").stdout
        cluster.admin("scancel", blocker)
        job, node, *limits = notebook.finish(cell).stdout.split()
        assert (node[:4], limits) == ("node", [str(cluster.user.uid), str(2 * 2**30), "1"])
        assert login.queue("%i %u %c %m %l") == [f"{job} {cluster.user.name} 2 4352M 2:00"]

        second = server.open()
        assert second.run(WHERE).stdout.split()[0] == job
        second.restart()
        assert second.run(WHERE).stdout.split()[0] == job
        endless = second.start("import time; time.sleep(900)")

        asleep = wait_for(lambda: list(login.client.sessions(asleep=True)), 120)
        assert [s.reason for s in asleep] == ["It went to sleep as its Slurm job's time is up."]
        second.until(lambda: "Slurm job's time is up" in endless.display + endless.stderr)
        woken = notebook.run(f"print(answer){WHERE}").stdout.split()
        assert (woken[0], woken[1] != job) == ("42", True)
        assert "It was ended as its Slurm job's time is up" in second.finish(endless).error
        server.shut_down_kernels()
        wait_for(lambda: not login.queue())


def test_a_running_cell_outlives_the_controller_and_the_manager(login, cluster):
    with jupyter(login) as server:
        notebook = server.open()
        job = notebook.run(f"answer = 42{WHERE}").stdout.split()[0]
        cell = notebook.start(
            "import time\nprint('begun', flush=True)\n"
            "while not os.path.exists('go'): time.sleep(0.1)\nprint(answer)"
        )
        notebook.until(lambda: cell.stdout)
        cluster.stop_controller()
        login.kill()
        login.start()
        wait_for(lambda: "Slurm could not" in login.cli("agent", "list", "--json").stdout)
        assert (
            login.cli(
                "shell", login.sessions()[0].id, "--", "printenv", "SLURM_JOB_ID", input=""
            ).stdout
            == f"{job}\n"
        )
        cluster.start_controller()
        (server.root / "go").touch()
        assert notebook.finish(cell).stdout.split() == ["begun", "42"]
        assert server.open().run(WHERE).stdout.split()[0] == job
        assert login.queue() == [job]

        cell = notebook.start("print('again', flush=True); time.sleep(600)")
        notebook.until(lambda: cell.stdout)
        cluster.admin("scancel", job)
        assert f"Slurm job {job} was cancelled, by `scancel`" in notebook.finish(cell).error


@pytest.mark.slow
def test_sweeps_shells_sizes_and_usage_work_as_elsewhere(login):
    with jupyter(login) as server:
        sweep = ["--array", "0-2", "--cpu", "1", "--mem", "200M", "--wait"]
        login.cli("submit", *sweep, "--", "sh", "-c", "hostname >ran-$SLOTS_ARRAY_INDEX")
        assert [(login.home / f"ran-{n}").read_text()[:4] for n in range(3)] == ["node"] * 3
        shell = login.cli("shell", "--gpu", "2", "--", "printenv", "CUDA_VISIBLE_DEVICES", input="")
        assert shell.stdout == "0,1\n"
        assert login.slurm.user.name in login.cli("usage").stdout
        verdicts = {preset.name: preset.verdict for preset in login.client.check_presets().presets}
        assert set(verdicts.values()) == {"wait"}
        assert "large-gpu" not in verdicts

        wait_for(lambda: not login.queue())
        notebook = server.open()
        job = notebook.run(f"answer = 42{WHERE}").stdout.split()[0]
        [session] = login.sessions()
        login.cli("resize", session.id, "--mem", "3G")
        refused = login.cli("resize", session.id, "--mem", "6G", check=False)
        assert "Its Slurm job has no room" in refused.stderr
        login.cli("resize", session.id, "--move", "--mem", "6G")
        moved = notebook.run(f"print(answer){WHERE}").stdout.split()
        assert (moved[0], moved[1] != job, moved[4]) == ("42", True, str(6 * 2**30))


@pytest.mark.slow
def test_a_job_is_adopted_and_given_back_after_its_group_has_left_slurm(login):
    login.cli("slurm")
    login.change(keep_empty=0)
    login.cli("submit", "--", "sh", "-c", "until [ -e go ]; do sleep 0.1; done")
    [job] = wait_for(lambda: [s for s in login.sessions() if s.status == "RUNNING"])
    site = login.client.site().model_dump(mode="json")
    del site["scaling_groups"]["slurm-main"]["slurm"]
    login.client.apply(site)
    login.kill()
    login.start()
    (login.home / "go").touch()
    wait_for(lambda: login.client.session(job.id).exit_code == 0)
    wait_for(lambda: not login.queue() and len(list(login.client.agents())) == 1)
