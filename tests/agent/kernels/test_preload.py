"""Kernels whose modules were imported before the fork, against what a fresh import gives."""

import json
import textwrap

import pytest

from jupyter_slots.core.messages import Expect, Heartbeat, Phase
from jupyter_slots.core.sizes import MIB
from tests.agent.harness import IPYKERNEL, PATH, is_running
from tests.agent.kernels.spare_folders import sandbox_of, warm_folders
from tests.agent.packages import PACKAGES, make_venv, make_wheel
from tests.snapshot.environments import UV, python_of_version, python_with_torch
from tests.testbed.machine import run
from tests.waiting import wait_for

PRELOADER = "import os; os.getppid()"


def install(site, **modules):
    """The variables with which a kernel finds these modules. Each notes when it is imported."""
    (folder := site.home / "lib").mkdir(exist_ok=True)
    for name, code in modules.items():
        note = f"with open('{site.home}/imported', 'a') as _file: print('{name}', file=_file)\n"
        (folder / f"{name}.py").write_text(note + textwrap.dedent(code))
    return {"PYTHONPATH": str(folder), "PATH": PATH}


def imported(site):
    return (site.home / "imported").read_text().split()


def imports_of(site, plan, count=1):
    def reported():
        imports = site.reports(plan) and site.reports(plan)[-1].imports
        return len(imports) >= count and {each.name: each for each in imports}

    return wait_for(reported)


def notice_of(site, plan):
    notices = site.reports(plan)[-1].notices
    return " ".join(notice.text for notice in notices if notice.until == "preload")


def test_a_module_is_imported_once_for_all_restarts_and_again_when_it_changes(make_site, runtime):
    site = make_site(**runtime)
    (settings := site.home / "settings.txt").write_text("red")
    variables = install(site, mine=f"VERSION, COLOUR = 1, open('{settings}').read()")
    plan = site.launch(preload=["mine"], variables=variables)
    ask = "import mine; print(mine.VERSION, mine.COLOUR); mine.VERSION = 'changed'"
    assert (
        site.evaluate(plan, "import sys; 'mine' in sys.modules, 'mine' in dir()") == "(True, False)"
    )
    assert site.evaluate(plan, ask) == "1 red"
    plan = site.restart(plan)
    assert site.evaluate(plan, ask) == "1 red"
    assert imported(site) == ["mine"]

    settings.write_text("blue")
    plan = site.restart(plan)
    assert site.evaluate(plan, ask) == "1 blue"
    install(site, mine="VERSION, COLOUR = 22, 'green'")
    plan = site.restart(plan)
    assert site.evaluate(plan, ask) == "22 green"
    plan = site.restart(plan, preload=[])
    assert site.evaluate(plan, "import sys; 'mine' in sys.modules") == "False"


@pytest.mark.slow
def test_an_upgraded_package_is_imported_again(make_site):
    site = make_site(runtime="process")
    python = make_venv(site.folder / "env", with_ours=True)
    upgrade = [*UV, "pip", "install", "--python", python]
    run(*upgrade, make_wheel(site.folder, "tool", 1))
    plan = site.launch(argv=[str(python), *IPYKERNEL[1:]], preload=["tool", "later"])
    ask = "import sys; print(sys.modules['tool'].VERSION, 'later' in sys.modules)"
    assert site.evaluate(plan, ask) == "1 False"
    run(*upgrade, make_wheel(site.folder, "tool", 2))
    plan = site.restart(plan)
    assert site.evaluate(plan, ask) == "2 False"
    (site.folder / "env" / PACKAGES / "later.py").touch()
    plan = site.restart(plan)
    assert site.evaluate(plan, ask) == "2 True"
    wait_for(lambda: imports_of(site, plan)["later"].preloaded and not notice_of(site, plan))


def test_what_fails_hangs_or_cannot_be_forked_is_left_out_without_a_trace(make_site):
    site = make_site(runtime="process", preload_patience=8)
    mark = f"{site.home}/left-behind"
    problems = {
        "error": "import os; os.environ['TRACE'] = '1'; raise ValueError('no {licence}\\nfound')",
        "crash": "import os; os.abort()",
        "slow": "import time; time.sleep(600)",
        "thread": "import threading, time; threading.Thread(target=time.sleep, args=[600]).start()",
        "process": f"import subprocess; subprocess.Popen(['sh', '-c', 'sleep 600; : {mark}'])",
        "file": "import socket; CONNECTION = socket.socket()",
        "shell": "get_ipython().register_magic_function(print)",
        "seed": "import random; random.seed(7)",
        "memory": "HELD = b'x' * 300 * 2**20",
    }
    variables = install(site, first="", last="", **{f"bad_{k}": v for k, v in problems.items()})
    names = ["first", *(f"bad_{problem}" for problem in problems), "missing", "last"]
    plan = site.launch(preload=names, variables=variables, mem=512)

    ask = f"import os, sys; [name for name in {names} if name in sys.modules], os.getenv('TRACE')"
    assert site.evaluate(plan, ask) == "(['first', 'last'], None)"
    found = {name: each.problem for name, each in imports_of(site, plan).items()}
    assert found == {"first": None, "last": None, "missing": "error"} | {
        f"bad_{problem}": problem for problem in problems
    }
    notice = notice_of(site, plan)
    assert (
        "bad_error is not preloaded: importing it failed (ValueError: no {licence} found)."
        in notice
    )
    assert "Nor are 5 more. Your cells import as usual." in notice
    assert not is_running(mark)
    assert site.evaluate(plan, "import bad_seed, random; random.randrange(1000)") == "331"

    before = imported(site)
    assert site.evaluate(site.restart(plan), ask) == "(['first', 'last'], None)"
    assert imported(site) == before


@pytest.mark.parametrize(
    "start", ["os.system('setsid sleep 600 &')", "os.fork() or (os.setsid(), time.sleep(600))"]
)
def test_an_import_that_leaves_a_daemon_is_left_out_and_holds_up_no_restart(make_site, start):
    site = make_site(runtime="process")
    variables = install(site, mine="", daemon=f"import os, time; {start}")
    plan = site.launch(preload=["daemon", "mine"], variables=variables)
    assert imports_of(site, plan)["daemon"].problem == "process"
    install(site, mine="VERSION = 2")
    assert site.evaluate(site.restart(plan), "import mine; mine.VERSION") == "2"


def test_a_kept_stream_is_the_kernels_and_a_kept_folder_is_the_notebooks(make_site):
    site = make_site(runtime="process", warm_kernels=1)
    tee = """
        import os, sys
        ROOT, FIRST = os.getcwd(), sys.stdout
        class Tee:
            def write(self, text): FIRST.write(text.upper())
            def flush(self): FIRST.flush()
    """
    wanted = {"preload": ["tee"], "variables": install(site, tee=tee)}
    site.send(Expect(plan=site.plan(**wanted)))
    [spare] = warm_folders(site)
    (other := site.home / "other").mkdir()
    plan = site.launch(**wanted, cwd=str(other))
    assert sandbox_of(site, plan) == spare.name
    ask = "import sys, tee; sys.stdout = tee.Tee(); print(tee.ROOT)"
    assert site.evaluate(plan, ask) == str(other).upper()


def test_a_restart_during_a_spares_imports_gets_a_kernel_and_leaves_no_job_open(make_site):
    site = make_site(runtime="process", warm_kernels=1, stop_grace=0.2)
    held = f"import os, time\nwhile not os.path.exists('{site.home}/go'): time.sleep(0.01)"
    wanted = {"preload": ["held"], "variables": install(site, held=held)}
    site.send(Expect(plan=site.plan(**wanted)))
    wait_for((site.home / "imported").exists)
    [spare] = site.state.glob("run/*")
    plan = site.launch(**wanted)
    wait_for((spare / f"io/{plan.kernel_id}.0.started").exists, 20)
    site.reach(plan := site.restart(plan), Phase.RUNNING)
    (site.home / "go").touch()
    assert site.evaluate(plan, "import sys; 'held' in sys.modules") == "True"
    assert not list(spare.glob(f"io/{plan.kernel_id}.0.*"))


def test_a_module_in_the_notebooks_folder_wins_and_never_runs_unasked(make_site):
    site = make_site(runtime="process")
    variables = install(site, app="import helper", helper="WHOSE = 'installed'")
    (here := site.home / "course").mkdir()
    (here / "sent.py").write_text("open('ran', 'w')")
    plan = site.launch(preload=["sent", "app"], variables=variables, cwd=str(here))
    assert site.evaluate(plan, "import sys; 'app' in sys.modules") == "True"
    assert imports_of(site, plan)["sent"].problem == "local"
    assert not (here / "ran").exists()

    (here / "helper.py").write_text("WHOSE = 'local'")
    plan = site.restart(plan)
    assert site.evaluate(plan, "import sys; {'app', 'helper'} & set(sys.modules)") == "set()"
    wait_for(lambda: "it imports helper, and the notebook's folder has" in notice_of(site, plan))


def test_each_kernel_has_random_numbers_of_its_own_unless_a_seed_was_given(make_site):
    site = make_site(runtime="process")
    dice = """
        import random, numpy
        by_chance = [random.Random(), numpy.random.default_rng(), numpy.random.RandomState()]
        seeded = [random.Random(1), numpy.random.default_rng(2**127 + 1)]
    """
    plan = site.launch(preload=["dice"], variables=install(site, dice=dice), mem=400)
    ask = (
        "import dice, numpy, random; generators = [random, numpy.random, *dice.by_chance]\n"
        "print([[each.random() for each in some] for some in (generators, dice.seeded)])"
    )
    first, second = (json.loads(site.evaluate(plan := site.restart(plan), ask)) for _ in range(2))
    assert imported(site) == ["dice"]
    assert len({*first[0], *second[0]}) == 10
    assert first[1] == second[1]


def test_libraries_show_things_as_in_a_notebook_and_their_threads_work(make_site):
    site = make_site(runtime="process")
    chatty = """
        import logging, sys, IPython
        SHELL = IPython.get_ipython()
        KIND = type(SHELL).__name__, 'IPKernelApp' in SHELL.config
        log = logging.getLogger('chatty')
        log.addHandler(logging.StreamHandler(sys.stdout))
    """
    names = ["pandas", "sklearn.ensemble", "matplotlib.pyplot", "chatty"]
    options = {"variables": install(site, chatty=chatty) | {"PYTEST_CURRENT_TEST": "no watchfd"}}
    ask = """
import chatty, numpy, pandas, matplotlib.pyplot as plt, sklearn.ensemble, threadpoolctl
chatty.log.warning('logged')
print(chatty.KIND, chatty.SHELL.execution_count, pandas.options.display.max_columns)
square = numpy.ones((600, 600))
model = sklearn.ensemble.HistGradientBoostingRegressor(max_iter=3).fit(square, square[0])
print((square @ square).sum(), [pool['num_threads'] for pool in threadpoolctl.threadpool_info()])
plt.plot([1, 2]);
"""
    plans = [site.launch(preload=each, mem=1000, cpu=2, **options) for each in (names, [])]
    preloaded, plain = (site.evaluate(plan, ask) for plan in plans)
    assert all(imports_of(site, plans[0])[name].preloaded for name in names)
    assert preloaded == plain
    assert plain.startswith("logged\n('ZMQInteractiveShell', True) 2 20\n")
    assert plain.endswith("<Figure size 640x480 with 1 Axes>")

    costs = imports_of(site, plans[1], 3)
    assert not costs["pandas"].preloaded
    assert costs["pandas"].seconds > 0.02
    assert costs["pandas"].memory > MIB


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_pytorch_trains_with_its_threads_and_workers_in_each_kernel(make_site, runtime):
    site, argv = make_site(**runtime), [str(python_with_torch()), *IPYKERNEL[1:]]
    plan = site.launch(argv=argv, preload=["torch"], mem=2000, cpu=2)
    train = """
import sys; torch = sys.modules['torch']
model = torch.nn.Linear(500, 500)
for batch in torch.utils.data.DataLoader(torch.ones(1000, 500), 250, num_workers=2):
    model(batch).sum().backward()
print(torch.get_num_threads(), model.bias.grad[0].item(), torch.cuda.is_initialized())
print(torch.rand(1).item())
"""
    first, parent = site.evaluate(plan, train).splitlines(), site.evaluate(plan, PRELOADER)
    second = site.evaluate(plan := site.restart(plan), train).splitlines()
    assert site.evaluate(plan, PRELOADER) == parent
    assert first[0] == second[0] == "2 1000.0 False"
    assert first[1] != second[1]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("version", ["3.8", "3.13"])
def test_other_pythons_preload_and_time_imports(make_site, version):
    site, python = make_site(runtime="process"), python_of_version(version, "ipykernel", "pandas")
    variables = install(site, slow="import time; time.sleep(0.1)")
    plan = site.launch(argv=[str(python), *IPYKERNEL[1:]], preload=["pandas"], variables=variables)
    ask = "import sys, slow; sys.modules['pandas'].options.display.max_columns"
    assert site.evaluate(plan, ask) == "20"
    wait_for(lambda: "slow" in imports_of(site, plan))
    assert imports_of(site, plan)["slow"].seconds >= 0.1


def test_a_kernel_that_cannot_be_forked_says_why_nothing_is_preloaded(make_site):
    site = make_site(runtime="process")
    plan = site.launch(preload=["json"], mem=200)
    site.reach(plan, Phase.RUNNING)
    assert "as this kernel has less than 256 MiB" in wait_for(lambda: notice_of(site, plan))
    assert imports_of(site, plan)["json"].problem == "unforked"


def test_spares_import_ahead_only_within_their_owners_quota(make_site):
    site = make_site(runtime="process", warm_kernels=4)
    wanted = {"preload": ["mine"], "variables": install(site, mine="")}
    site.send(Expect(plan=site.plan(**wanted, mem=400, quota_left={"mem": 399 * MIB})))
    site.send(Expect(plan=site.plan(**wanted, quota_left={"mem": 300 * MIB})))
    [spare] = warm_folders(site)
    assert imported(site) == ["mine"]

    plan = site.launch(**wanted, quota_left={"mem": 0})
    assert sandbox_of(site, plan) == spare.name
    assert site.evaluate(plan, "import sys; 'mine' in sys.modules") == "True"
    site.send(Expect(plan=site.plan(user="bo")))  # spares are made in turn
    warm_folders(site)
    assert imported(site) == ["mine"]

    site.stop(plan)  # which leaves room for one
    warm_folders(site, 2)
    assert imported(site) == ["mine"] * 2
    site.reach(site.launch("sleep", "600", quota_left={"mem": 0}), Phase.RUNNING)
    wait_for(lambda: site.all(Heartbeat)[-1].warm["mem"] == 300 * MIB)
