"""Whole notebooks that sleep between their cells, by request or to make room for each other."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from jupyter_slots.core.outputs.marks import is_notice
from tests.site import KERNEL_ARGV
from tests.sleep.conftest import ROOM_FOR, SIZE, saw_a_death, session_of
from tests.snapshot import notebooks
from tests.snapshot.environments import python_with_torch

pytestmark = pytest.mark.docker


def outputs(cell):
    """What a notebook would keep of it, less the notices of a wait."""
    shown = cell.of("execute_result") + cell.of("display_data")
    own = [each["data"] for each in shown if not is_notice(each)]
    return cell.status, cell.reply["execution_count"], cell.stdout, cell.stderr, own


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", ["COURSE", "ANALYSIS", "TRAINING"])
def test_a_sleep_between_every_two_cells_changes_no_output(site, server, name):
    python = [str(python_with_torch())] if name == "TRAINING" else KERNEL_ARGV[:1]
    kernel = site.kernelspec(name.lower(), [*python, *KERNEL_ARGV[1:]])
    size, cells = {"slots": {"cpu": 1, "mem": "800M"}}, getattr(notebooks, name)
    awake = server.open(size, kernel=kernel)
    expected = [outputs(awake.run(cell)) for cell in cells]
    assert {status for status, *_ in expected} == {"ok"}
    awake.shut_down()

    sleeper, found = server.open(size, kernel=kernel), []
    for cell in cells:
        found.append(outputs(sleeper.run(cell)))
        assert "cannot be saved" not in site.cli("sleep", sleeper.name).stdout
    assert found == expected


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("count", "rounds"), [(6, 2), pytest.param(12, 3, marks=pytest.mark.slow)])
def test_notebooks_take_turns_on_a_machine_with_room_for_four(site, server, count, rounds):
    policy = {"idle_timeout": "1s", "reclaim": {"only_when_wanted": True}}
    site.client.apply({"policies": {"default": policy}})
    everybody = [server.open(SIZE) for _ in range(count)]

    def take_turn(notebook, turn):
        code = f"turns = [*globals().get('turns', []), {notebook.name!r} + '{turn}']; print(*turns)"
        return notebook.run(code).stdout.split()

    with ThreadPoolExecutor(count) as pool:
        for turn in range(rounds):
            found = list(pool.map(take_turn, everybody, [turn] * count))
    assert found == [[f"{each.name}{turn}" for turn in range(rounds)] for each in everybody]
    assert not any(map(saw_a_death, everybody))
    assert sum(bool(session_of(site, each).wakes) for each in everybody) >= count - ROOM_FOR
    waited = [site.client.history(session_of(site, each).id) for each in everybody]
    assert "An idle kernel is going to sleep to make room." in str(waited)

    with closing(sqlite3.connect(site.state_dir / "slots.db")) as database:
        query = "SELECT allocated_at, coalesce(released_at, 9e99) FROM kernels"
        grants = database.execute(query).fetchall()
    assert max(sum(a <= start < b for a, b in grants) for start, _ in grants) == ROOM_FOR


def test_a_kernel_wakes_with_its_modules_preloaded_and_its_random_numbers_where_they_were(
    site, server
):
    (library := site.home / "library").mkdir()
    (library / "logs.py").write_text(
        "import logging, os, sys; PID = os.getpid(); log = logging.getLogger('logs')\n"
        "log.addHandler(logging.StreamHandler(sys.stdout))"
    )
    kernel = site.kernelspec(
        "preloading", env={"PYTHONPATH": str(library)}, preload=["numpy.random", "logs"]
    )
    notebook = server.open(SIZE, kernel=kernel)
    ask = "logs.log.warning('%s %s', logs.PID != os.getpid(), numpy.random.randint(100))"
    notebook.run("import logs, numpy, os; numpy.random.seed(0)")
    assert notebook.run(ask).stdout == "True 44"
    assert "cannot be saved" not in site.cli("sleep", notebook.name).stdout
    assert notebook.run(ask).stdout == "True 47"
