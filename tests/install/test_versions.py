"""A notebook on the oldest versions that pyproject.toml allows, and on the newest Python."""

import json
import os
import shutil
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version
from playwright.sync_api import expect

from tests.browser.lab import Lab, lab_server
from tests.provisioner.frontend import Notebook
from tests.release import cells
from tests.release.installation import CHECKOUT, UV
from tests.site import Site
from tests.testbed.machine import MissingPart, run
from tests.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
OPTIONAL = PROJECT["optional-dependencies"]
EXTRAS = ["hub", "kubernetes", "postgres"]
IMPORT_EVERYTHING = """
import importlib, pkgutil, jupyter_slots, jupyter_slots_provisioner
for package in (jupyter_slots, jupyter_slots_provisioner):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith(("__main__", ".migrations.env")):
            importlib.import_module(module.name)
"""


def create(folder, python):
    run(*UV, "venv", "--python", python, folder / "venv")
    return folder / "venv/bin/python"


def install(python, *arguments):
    run(*UV, "pip", "install", "--python", python, "--reinstall-package=jupyter-slots", *arguments)


def install_oldest(python, requirements, *beside):
    """Fails if another package needs a later version than a bound, which is then never tried."""
    install(python, "--resolution=lowest-direct", CHECKOUT, *requirements, *beside)
    listed = json.loads(run(*UV, "pip", "list", "--python", python, "--format=json"))
    installed = {canonicalize_name(each["name"]): Version(each["version"]) for each in listed}
    for requirement in map(Requirement, requirements):
        [bound] = (each.version for each in requirement.specifier if each.operator == ">=")
        version = installed[canonicalize_name(requirement.name)]
        assert version in SpecifierSet(f"=={bound}.*"), f"{requirement} gave {version}"


def test_the_oldest_versions_run_a_notebook(short_tmp, docker_host, page):
    python = create(short_tmp, sys.executable)
    frontends = [text for text in OPTIONAL["dev"] if text.startswith(("jupyterlab>", "notebook>"))]
    # The newest IPython needs a later psutil than ours.
    install_oldest(python, [*PROJECT["dependencies"], *frontends], "ipython>=8.20")
    check_notebook(python, short_tmp, docker_host, page)

    # These come last, since they need later versions of some of the others.
    install_oldest(python, [text for extra in EXTRAS for text in OPTIONAL[extra]])
    run(python, "-c", IMPORT_EVERYTHING, cwd=short_tmp)


def test_the_newest_python_runs_a_notebook(short_tmp, docker_host, page):
    python = create(short_tmp, newest_python(short_tmp))
    version = run(python, "-c", "import platform; print(platform.python_version())")
    print("The newest Python is", version)
    assert Version(version).release[:2] > (3, 12)
    install(python, f"{CHECKOUT}[hub,kubernetes]", "jupyterlab")
    run(python, "-c", IMPORT_EVERYTHING, cwd=short_tmp)
    check_notebook(python, short_tmp, docker_host, page)


def newest_python(folder):
    """From conda-forge where there is micromamba, and otherwise the newest that uv can get."""
    if micromamba := shutil.which("micromamba"):
        channel = ["--override-channels", "--channel=conda-forge"]
        run(micromamba, "create", "--yes", "--prefix", folder / "python", *channel, "python")
        return folder / "python/bin/python"
    env = {**os.environ, "UV_PYTHON_INSTALL_DIR": str(folder / "python")}
    try:
        run(*UV, "python", "install", "--no-bin", "3", env=env)
    except RuntimeError as error:
        raise MissingPart(f"needs micromamba, or a Python that uv can download: {error}") from None
    return run(*UV, "python", "find", "--system", "--managed-python", env=env).strip()


def check_notebook(python, folder, docker_host, page):
    """The server, the manager, the agent, the kernel and the commands all run in this Python."""
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    site = Site(folder, docker_host, env={"PATH": path})
    as_user = {"env": site.env, "cwd": site.home}
    command = [python, "-m", "jupyter_slots"]
    try:
        with lab_server(site.home / "work", site.variables, python=python) as server:
            lab = Lab(page, server).go()
            lab.card("small").click()
            lab.wait_for_kernel()
            lab.run("import os, sys; print(sys.executable, os.environ['MEM_LIMIT'])")
            expect(lab.outputs.last).to_have_text(f"{python} {2**31}")
            expect(lab.size_button).to_contain_text("small")
            assert lab.errors == []
            page.close()

            [kernel] = server.call("GET", "/api/kernels")
            notebook = Notebook(server, kernel["id"])
            cells.check_interrupt(notebook)
            cells.check_restart(notebook)
            cells.check_death(notebook)
            assert run(*command, "submit", "--wait", "--", "echo", "hi", **as_user) == "hi\n"
            assert "RUNNING" in run(*command, "status", **as_user).upper()
            cells.leave_busy(notebook)
        # A server that stops leaves a busy kernel running.
        wait_for(lambda: [session.detached for session in site.sessions()] == [True])
        said = server.log.read_text() + site.log.read_text()
        # Jupyter logs two of its own if a page closes while a kernel's message is on its way there.
        assert said.count("Traceback") == 2 * said.count("\ntornado.websocket.WebSocketClosedError")
    finally:
        site.close()
        print((site.home / "work/.server.log").read_text())
