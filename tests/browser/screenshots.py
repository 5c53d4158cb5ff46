"""Draws the pictures of the documentation: `make screenshots`.

Running notebooks are real kernels on a real engine. The six-machine cluster is the real manager
with scripted agents.
"""

import argparse
import random
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

from playwright.sync_api import expect

from jupyter_slots.client.jobs import submit
from tests.manager.harness import Bench
from tests.manager.sites import share, variables_for
from tests.site import Site
from tests.testbed.chromium import open_browser
from tests.testbed.engine import Engine, running_engine
from tests.testbed.machine import short_folder
from tests.waiting import wait_for

from .lab import Lab, button, lab_server
from .scenes import report_use, save_with_parameters
from .screens import Screens

USERS = ["phd-1", "phd-2", "postdoc-1", "postdoc-2", "student-07", "student-12"]
SITE = {
    "settings": {"default_environment": "pytorch"},
    "policies": {
        "default": {},
        "class": {"slots": {"cpu": 8, "mem": "16G", "gpu": 2}, "max_sessions": 3},
    },
    "environments": {"pytorch": {"image": "pytorch"}, "jax": {"image": "jax"}},
    "users": {
        **{name: {} for name in USERS},
        "student-03": {"policy": "class"},
        "operator": {"role": "admin"},
    },
}
STOCK = [f"--KernelSpecManager.allowed_kernelspecs={name}" for name in ("python3", "slots-python3")]
GROWING = """import time

blocks = []
for step in range({steps}):
    blocks.append(b"x" * 24 * 2**20)
    sum(range(step % 5 * 4_000_000))
    time.sleep(1)
print(len(blocks), "blocks")"""

ANALYSIS = [
    "import numpy as np\n\nreturns = np.random.default_rng(0).normal(0.0004, 0.01, (100_000, 250))",
    "growth = (1 + returns).prod(axis=1)\nnp.percentile(growth, [5, 50, 95]).round(3)",
    "",
]

IRIS = [
    "import matplotlib.pyplot as plt\nimport pandas as pd\n"
    "from sklearn.ensemble import RandomForestClassifier\nfrom sklearn.datasets import load_iris",
    "flowers, kinds = load_iris(return_X_y=True, as_frame=True)\n"
    "forest = RandomForestClassifier(random_state=0).fit(flowers, kinds)\n"
    "pd.Series(forest.feature_importances_, flowers.columns).round(2)",
    "",
]

TRAINING = """import time

for epoch in range(1, epochs + 1):
    print(f"epoch {epoch:2}  loss {2.3 / (1 + 40 * rate * epoch):.4f}", flush=True)
    time.sleep(1)"""


class Camera:
    """Takes each picture in the light theme, and in the dark one if it is wanted."""

    def __init__(self, browser, folder, dark):
        self._browser, self._folder, self._dark = browser, folder, dark

    def visit(self, server, width=1440, height=860, scale=1):
        viewport = {"width": width, "height": height}
        page = self._browser.new_page(viewport=viewport, device_scale_factor=scale)
        page.set_default_timeout(60_000)
        lab = Lab(page, server).go()
        lab.command("application:toggle-left-area")
        return lab

    def take(self, lab, name, part=None):
        self._save(lab, name, part)
        if self._dark or name == "cluster":
            lab.set_theme("Dark")
            self._save(lab, f"{name}-dark", part)
            lab.set_theme("Light")

    def _save(self, lab, name, part):
        lab.page.mouse.move(700, 0)
        (part or lab.page).screenshot(path=self._folder / f"{name}.png", animations="disabled")


def fill_cluster(bench):
    clients = share(bench.client, bench.url, **SITE)
    agents = [bench.add_agent(f"gpu-0{n}", gpus=4, cpu=32, mem="256G") for n in range(1, 5)]
    agents += [bench.add_agent(f"cpu-0{n}", cpu=64, mem="256G") for n in (1, 2)]
    chance = random.Random(3)
    for number, gpu in enumerate(
        [4, 2, 2, 1, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.5] + [0] * 7
    ):
        cpu = max(int(gpu * 6), 2) if gpu else chance.choice([4, 8, 16])
        bench.submit(
            clients[USERS[number % len(USERS)]],
            name=f"{chance.choice(['train', 'finetune', 'sweep', 'embed'])}-{number}.ipynb",
            slots={"cpu": cpu, "mem": f"{cpu * chance.choice([3, 6])}G", "gpu": gpu},
            time_limit=f"{12 + 20 * number}m",
        )
    bench.submit(clients["student-03"], name="homework-1.ipynb", preset="medium")
    for agent in agents:
        report_use(agent)


def shared_site(camera, folder):
    with Bench(folder) as bench, ExitStack() as stack:
        fill_cluster(bench)

        def visit(user, **options):
            server = lab_server(folder / user, variables_for(bench.client, bench.url, user), *STOCK)
            return camera.visit(stack.enter_context(server), **options)

        lab = visit("student-03")
        expect(lab.card("medium-gpu")).to_contain_text("Would wait")
        camera.take(lab, "launcher")
        lab.open("homework-2.ipynb", {"preset": "medium-gpu"})
        lab.run("import torch\ntorch.cuda.get_device_name()")
        lab.size_button.click()
        expect(button(lab.banner, "Cancel")).to_be_visible()
        expect(lab.option("large-gpu")).to_be_visible()
        camera.take(lab, "waiting")
        lab.page.close()

        lab = visit("operator", height=1100)
        lab.command("slots:show-cluster")
        expect(lab.cluster).to_contain_text("Queue (1)")
        camera.take(lab, "cluster")
        lab.page.close()

        lab = visit("operator", height=820)
        lab.command("application:close-all")
        lab.command("application:toggle-left-area")  # its workspace had that closed already
        lab.command("slots:manage")
        screens = Screens(lab.page)
        screens.row("student-07").get_by_role("button", name="Edit").click()
        screens.fill(Policy="class")
        screens.expect_preview("student-07")
        camera.take(lab, "admin")
        lab.page.close()


def personal_site(camera, folder, docker_host):
    traits = {"AgentConfig": {"name": "workstation"}, "MemoryPlugin": {"capacity": "6G"}}
    with (
        Site(folder, docker_host, traits=traits) as site,
        lab_server(site.home / "work", site.variables, *STOCK) as server,
    ):
        lab = camera.visit(server)
        lab.open("analysis.ipynb", {"slots": {"cpu": 1, "mem": "1G"}})
        lab.size_button.click()
        lab.run(GROWING.format(steps=32))
        expect(lab.outputs.last).to_have_text("32 blocks", timeout=180_000)
        time.sleep(4)  # For the graphs' next sample.
        camera.take(lab, "running")

        lab.run('more = b"x" * 2**30')
        expect(lab.banner).to_contain_text("Out of memory")
        lab.panel.get_by_text("Usage", exact=True).click()
        expect(lab.banner).to_contain_text("Restart with small")
        expect(lab.panel.get_by_role("rowheader")).to_be_in_viewport()
        lab.wait_for_kernel()
        camera.take(lab, "out-of-memory")
        lab.page.close()
        server.shut_down_kernels()


def sleeping_notebook(camera, folder, docker_host):
    with (
        Site(folder, docker_host, traits={"AgentConfig": {"name": "workstation"}}) as site,
        lab_server(site.home / "work", site.variables, *STOCK) as server,
    ):
        lab = camera.visit(server, width=980, height=410, scale=2)
        lab.open("returns.ipynb", {"preset": "small"}, ANALYSIS)
        lab.command("notebook:run-all-cells")
        expect(lab.outputs.last).to_contain_text("array")
        wait_for(lambda: site.sessions()[0].kernels[0].busy is False)
        lab.sleep_button.click()
        expect(lab.banner).to_contain_text("Asleep")
        camera.take(lab, "asleep", lab.notebook)
        lab.page.close()
        server.shut_down_kernels()


def preload(camera, folder, docker_host):
    with (
        Site(folder, docker_host, traits={"AgentConfig": {"name": "workstation"}}) as site,
        lab_server(site.home / "work", site.variables, *STOCK) as server,
    ):
        lab = camera.visit(server, width=1200, height=820)
        lab.open("iris.ipynb", {"preset": "small"}, IRIS)
        lab.size_button.click()
        lab.command("notebook:run-all-cells")
        expect(lab.outputs.last).to_contain_text("petal")
        expect(lab.panel.locator(".jp-Slots-preload")).to_contain_text("sklearn.ensemble")
        camera.take(lab, "preload")
        lab.page.close()
        server.shut_down_kernels()


def jobs(camera, folder, docker_host):
    with (
        Site(folder, docker_host, traits={"AgentConfig": {"name": "workstation"}}) as site,
        lab_server(site.home / "work", site.variables, *STOCK) as server,
    ):
        (script := server.root / "sweep.sh").write_text("exit $((SLOTS_ARRAY_INDEX % 7 == 3))")
        sweep = submit(
            script, client=site.client, cwd=server.root, array="0-11", cpu=0.5, mem="99M"
        )
        site.client.wait(sweep.id)
        lab = camera.visit(server, height=760)
        lab.toasts.last.wait_for()
        save_with_parameters(server.root / "train.ipynb", "rate = 0.01\nepochs = 10", TRAINING)
        lab.page.evaluate(
            "void jupyterapp.commands.execute('slots:run-as-job', {path: 'train.ipynb'})"
        )
        lab.dialog.get_by_label("epochs").fill("60")
        button(lab.dialog, "Run").click()
        button(lab.jobs.first, "Log of train.ipynb").click()
        expect(lab.job.get_by_role("log")).to_contain_text("epoch 16")
        expect(lab.toasts).to_have_count(0)
        camera.take(lab, "jobs")
        lab.page.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[2] / "docs/images")
    parser.add_argument("--dark", action="store_true", help="draw each in the dark theme too")
    sites = ["shared", "personal", "asleep", "preload", "jobs"]
    parser.add_argument("--only", choices=sites, help="draw one site's")
    args = parser.parse_args()
    with ExitStack() as stack:
        folder = short_folder()
        stack.callback(shutil.rmtree, folder)
        if not (docker_host := running_engine()):
            engine = Engine(folder / "engine")
            stack.callback(engine.remove)
            docker_host = engine.start().docker_host
        camera = Camera(stack.enter_context(open_browser()), args.out, args.dark)
        if args.only in (None, "shared"):
            shared_site(camera, folder)
        if args.only in (None, "personal"):
            personal_site(camera, folder, docker_host)
        if args.only in (None, "asleep"):
            sleeping_notebook(camera, folder / "s", docker_host)
        if args.only in (None, "preload"):
            preload(camera, folder / "p", docker_host)
        if args.only in (None, "jobs"):
            jobs(camera, folder / "j", docker_host)


if __name__ == "__main__":
    main()
