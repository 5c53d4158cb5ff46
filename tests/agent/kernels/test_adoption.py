"""Agents and engines that end, however abruptly, and come back."""

import os
import random
import shutil
import time
from contextlib import closing, suppress

import docker
import psutil
import pytest

from jupyter_slots.core.errors import ConflictError
from jupyter_slots.core.messages import Forget, Heartbeat, Phase, Run, Stop
from jupyter_slots.core.outputs import marks
from jupyter_slots.core.outputs.journal import Journal
from jupyter_slots.core.outputs.record import OutputRecord
from jupyter_slots.core.statuses import Cause
from tests.agent.harness import containers_of, is_running, until_exists
from tests.agent.piped import PipedSite
from tests.waiting import wait_for


def greeted(site):
    return {report.kernel_id: report for report in site.hello.kernels}


def test_a_new_agent_takes_up_a_kernel_with_its_cell_and_its_grant(make_site, runtime):
    site = make_site(**runtime, settings={"MemoryPlugin": {"capacity": "500M"}})
    neighbour = site.launch("sleep", "600", mem=50)
    site.reach(neighbour, Phase.RUNNING)
    plan = site.launch()
    with site.client(plan) as client:
        before = site.reach(plan, Phase.RUNNING)
        site.stop(neighbour)  # so that a fresh choice of cores would differ
        cell = client.send(f"import os; os.system({until_exists('go')!r}); 'done'")
        site.leave()
        site.start()
        assert greeted(site)[plan.kernel_id] == before
        (site.home / "go").touch()
        assert client.result(cell) == "'done'"
    assert site.end(site.launch("true")).cause == Cause.NO_ROOM
    wait_for(lambda: getattr(site.all(Heartbeat)[-1].activity.get(plan.kernel_id), "idle_for", 0))
    assert site.all(Heartbeat)[-1].measurements.kernels[plan.kernel_id].mem > 2**20
    assert site.evaluate(site.restart(plan), "1 + 1") == "2"


def test_ends_that_came_meanwhile_are_reported_until_they_are_forgotten(site, monkeypatch):
    monkeypatch.setattr("jupyter_slots.agent.machine_agent._ADOPTION_TIME", 60)
    host = site.launch("sleep", "600")
    script = f"{until_exists('go')}; echo unseen; exit 5"
    jobs = [site.shell(script), site.shell(script, inside=host.kernel_id, slots={})]
    for job in jobs:
        site.reach(job, Phase.RUNNING)
    site.leave()
    (site.home / "go").touch()
    wait_for(lambda: len(list(site.state.glob("run/*/io/*.exit"))) == 2)
    for _ in range(2):
        site.start()
        for job in jobs:
            assert greeted(site)[job.kernel_id].exit.code == 5
            assert site.log(job) == "unseen\n"
        site.leave()
    site.start()
    for job in jobs:
        site.send(Forget(kernel_id=job.kernel_id))
    site.leave()
    site.start()
    assert set(greeted(site)) == {host.kernel_id}


@pytest.mark.parametrize("watched", [True, False], ids=["under the agent", "while it is away"])
def test_a_sandbox_that_is_killed_from_outside_has_vanished(site, watched):
    plan = site.shell("echo once >>count; sleep 600")
    wait_for((site.home / "count").exists)
    top = psutil.Process(site.agent._kernels[plan.kernel_id].record.sandbox.pid)
    if not watched:
        site.leave()
    for process in [top, *top.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    if not watched:
        site.start()
        site.send(Run(plan=plan))
    assert site.end(plan).cause == Cause.VANISHED
    assert (site.home / "count").read_text() == "once\n"


def test_a_damaged_record_ends_its_kernel_and_no_other(site):
    damaged, sound = site.launch("sleep", "600"), site.launch("sleep", "600")
    site.reach(damaged, Phase.RUNNING), site.reach(sound, Phase.RUNNING)
    folder = str(site.shared_folder(damaged))
    site.leave()
    (site.state / "kernels" / f"{damaged.kernel_id}.json").write_text("")
    site.start()
    assert site.end(damaged).cause == Cause.VANISHED
    assert greeted(site)[sound.kernel_id].phase == Phase.RUNNING
    assert not os.path.exists(folder)
    assert not is_running(damaged.kernel_id)


def test_two_agents_cannot_share_a_state_folder(make_site):
    site = make_site(runtime="process")
    with pytest.raises(ConflictError, match="Another agent is using"):
        site.start()


@pytest.mark.parametrize("rounds", [2, pytest.param(12, marks=pytest.mark.slow)])
def test_jobs_run_exactly_once_when_the_agent_is_killed_at_random(make_site, runtime, rounds):
    site, chance, plans = make_site(kind=PipedSite, **runtime), random.Random(7), []
    span = 0.8 if runtime["runtime"] == "docker" else 0.3
    for _ in range(rounds):
        plans += [site.plan("sh", "-c", "echo $SLOTS_KERNEL_ID >>ran", mem=50) for _ in range(3)]
        for plan in plans:
            site.send(Run(plan=plan))
        wait_for(lambda last=plans[-1]: list(site.state.glob("run/*")) or site.reports(last))
        time.sleep(chance.uniform(0, span))
        site.kill()
        site.start()
    for plan in plans:
        site.send(Run(plan=plan))
    assert {site.end(plan).code for plan in plans} == {0}
    assert sorted((site.home / "ran").read_text().split()) == sorted(p.kernel_id for p in plans)
    assert not list(site.state.glob("run/*"))


def test_an_agent_clears_its_own_leftovers_and_leaves_other_agents_kernels(
    make_site, docker_site, docker_host, engine
):
    other = make_site(runtime="docker", docker_host=docker_host)
    ours, theirs = docker_site.launch("sleep", "600"), other.launch("sleep", "600")
    docker_site.reach(ours, Phase.RUNNING), other.reach(theirs, Phase.RUNNING)
    docker_site.leave()
    shutil.rmtree(docker_site.state / "kernels")
    shutil.rmtree(docker_site.state / "run")
    docker_site.start()
    wait_for(lambda: docker_site.offer.ready)
    assert greeted(docker_site) == {}
    assert not containers_of(engine, ours)
    assert [container.status for container in containers_of(engine, theirs)] == ["running"]


def test_slots_stay_held_while_a_killed_engine_is_away(make_site, make_engine):
    engine = make_engine()
    site = make_site(runtime="docker", docker_host=engine.docker_host, stop_grace=0.1)
    stopped, left = site.launch("sleep", "600"), site.launch("sleep", "600")
    site.reach(stopped, Phase.RUNNING), site.reach(left, Phase.RUNNING)
    engine.kill()
    site.leave()
    site.start()
    site.send(Stop(kernel_id=stopped.kernel_id))
    beats = len(site.all(Heartbeat))
    wait_for(lambda: len(site.all(Heartbeat)) > beats + 3)
    assert {site.reports(plan)[-1].phase for plan in (stopped, left)} == {Phase.RUNNING}

    engine.start()
    assert site.end(stopped).cause == Cause.STOPPED
    assert site.end(left).cause == Cause.VANISHED
    assert site.output("echo again") == "again\n"
    with closing(docker.DockerClient(engine.docker_host)) as client:
        assert client.containers.list(all=True) == []


def test_a_start_waits_for_an_engine_that_was_away_when_the_agent_came_back(make_site, make_engine):
    engine = make_engine()
    site = make_site(runtime="docker", docker_host=engine.docker_host)
    site.leave()
    engine.stop()
    site.start()
    job, beats = site.shell("echo late"), len(site.all(Heartbeat))
    wait_for(lambda: len(site.all(Heartbeat)) > beats + 3)
    engine.start()
    assert (site.end(job).code, site.log(job)) == (0, "late\n")


@pytest.mark.slow
def test_kernels_outlive_an_engine_that_restores_them(make_site, make_engine):
    engine = make_engine(options=["--live-restore"])
    site = make_site(runtime="docker", docker_host=engine.docker_host)
    plan, job = site.launch(), site.shell(f"{until_exists('go')}; echo meanwhile; touch done")
    site.evaluate(plan, "kept = 1")
    site.reach(job, Phase.RUNNING)
    engine.kill()
    late = site.shell("echo late")
    (site.home / "go").touch()
    wait_for((site.home / "done").exists)
    engine.start()
    assert (site.end(job).code, site.log(job)) == (0, "meanwhile\n")
    assert (site.end(late).code, site.log(late)) == (0, "late\n")
    assert site.evaluate(plan, "kept") == "1"
    assert site.evaluate(site.restart(plan), "'kept' in dir()") == "False"


def test_only_a_kernel_watched_from_its_start_is_known_to_be_unused(site):
    def unused(plan):
        def idle():
            beats = site.all(Heartbeat)[seen:]
            found = (beat.activity.get(plan.kernel_id) for beat in beats)
            return next((activity for activity in found if activity and not activity.busy), None)

        seen = len(site.all(Heartbeat))
        return wait_for(idle).unused

    spare, used = site.launch(), site.launch()
    assert (unused(spare), unused(used)) == (True, True)
    site.evaluate(used, "1")
    wait_for(lambda: not unused(used))
    site.leave()
    site.start()
    assert not unused(spare)


def test_a_cell_whose_kernel_died_while_the_agent_was_away_has_a_gap_in_the_journal(make_site):
    def executions():
        Journal(site.state / f"logs/{plan.kernel_id}.outputs", record := OutputRecord()).load()
        return [one for one in record.executions.values() if one.is_open and one.pieces]

    site = make_site(runtime="process")
    plan = site.launch()
    with site.client(plan) as client:
        kernel = psutil.Process(int(client.run("import os, time; os.getpid()")))
        wait_for(lambda: plan.kernel_id in site.all(Heartbeat)[-1].activity)
        client.send("print('heard', flush=True); time.sleep(600)")
        wait_for(executions)
    site.leave()
    kernel.kill()
    wait_for((site.shared_folder(plan) / f"{plan.kernel_id}.0.exit").exists)
    site.start()
    site.reach(plan, Phase.EXITED)
    assert marks.is_gap(executions()[0].pieces[-1].output)
