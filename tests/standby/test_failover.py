import pytest
from sqlalchemy import text

from jupyter_slots.core.errors import UnavailableError
from jupyter_slots.core.signing import API_PREFIX, Signature
from jupyter_slots.store.database import make_engine
from tests.manager.harness import Bench
from tests.standby.pair import Pair
from tests.waiting import wait_for


def test_nothing_is_lost_or_run_twice_when_a_manager_or_the_database_fails(
    short_tmp, hosts, postgres, postgres_url
):
    with Pair(short_tmp, hosts[0], postgres_url) as pair:
        wait_for(lambda: [manager.health() for manager in pair.managers] == [200, 503])
        replays = []
        for method, path in (("GET", "/me"), ("POST", "/keypairs")):
            target = API_PREFIX + path
            headers = {"Authorization": Signature.make(*pair.keypair, method, target, b"").header}
            answer = pair.leader().pool.request(method, target, headers=headers, timeout=60)
            assert answer.status < 300
            replays.append((method, target, headers))

        with pair.notebook("bob", pair.machine) as notebook, pair.load() as accepted:
            notebook.run("kept = 41")
            with pair.leader_killed():
                accepted.append(pair.run_job())
                for method, target, headers in replays:
                    answer = pair.managers[1].pool.request(
                        method, target, headers=headers, timeout=60
                    )
                    assert "sent before" in answer.json()["message"]
            with pair.leader_frozen():
                accepted.append(pair.run_job())
            with pair.database_restarted(postgres):
                accepted.append(pair.run_job())
            assert notebook.run("print(kept + 1)").stdout == "42\n"

        alice = pair.client("alice")
        wait_for(lambda: not any(alice.sessions(finished=False)))
        sessions = list(alice.sessions())
        assert {(session.cause, session.exit_code) for session in sessions} == {("exited", 0)}
        runs = (pair.home("alice") / "runs").read_text().split()
        assert sorted(runs) == sorted(accepted) == sorted(session.id for session in sessions)


def test_a_deposed_manager_cannot_commit(tmp_path, postgres_url):
    def place_while_deposed(manager):
        manager.sessions.live[session.id].name = "written by the deposed"
        manager.db.flush()
        other.execute(
            text("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE objid = 1936486260")
        )
        other.execute(text("SELECT pg_advisory_lock(1936486260)"))

    with Bench(tmp_path, personal=True, database_url=postgres_url) as bench:
        bench.add_agent()
        session = bench.until(bench.submit(name="mine"), "RUNNING")
        with make_engine(postgres_url).connect() as other:
            with pytest.raises(UnavailableError):
                bench.run(place_while_deposed)
            with pytest.raises(UnavailableError, match="standby"):
                bench.submit()
        wait_for(lambda: bench.service.leads)
        assert [session.name for session in bench.client.sessions()] == ["mine"]
