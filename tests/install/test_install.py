"""Installed as users install it, far from this checkout."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.lab import Lab, lab_server
from tests.site import Site
from tests.testbed.machine import need_program, run

pytestmark = pytest.mark.timeout(900)

CHECKOUT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv"]


def from_wheel(folder):
    """A wheel made from the source distribution, as a release is. Neither step may need Node."""
    run(*UV, "build", "--sdist", "--out-dir", folder, CHECKOUT)
    no_node = without_node(folder)
    run(*UV, "build", "--wheel", "--out-dir", folder, *folder.glob("*.tar.gz"), env=no_node)
    return next(folder.glob("*.whl")), no_node


def from_git(folder):
    """A repository of what git tracks or would track, so the extension is built from nothing."""
    need_program("npm")
    source = folder / "source"
    listed = run(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    )
    for name in listed.split("\0"):
        if (CHECKOUT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, source / name)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "-m", "All of it")
    return f"git+{source.as_uri()}", dict(os.environ)


def without_node(folder):
    shadows = folder / "no-node"
    shadows.mkdir()
    for name in ("node", "npm"):
        (shadows / name).symlink_to(shutil.which("false"))
    return {**os.environ, "PATH": f"{shadows}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.parametrize("package", [from_wheel, pytest.param(from_git, marks=pytest.mark.slow)])
def test_it_runs_a_notebook_and_its_extension_loads(package, short_tmp, docker_host, page):
    requirement, env = package(short_tmp)
    venv = short_tmp / "venv"
    python = venv / "bin/python"
    run(*UV, "venv", "--python", sys.executable, venv)
    run(*UV, "pip", "install", "--python", python, requirement, "jupyterlab", env=env)

    site = Site(short_tmp, docker_host, env={"PATH": f"{venv / 'bin'}{os.pathsep}{env['PATH']}"})
    code = "import jupyter_slots as s, os; print(s.__file__, os.environ['OMP_NUM_THREADS'])"
    printed = f"{next(venv.glob('lib/*/site-packages'))}/jupyter_slots/__init__.py 1"
    # No manager is started for it: the installed package starts its own.
    try:
        with lab_server(site.home / "work", site.variables, python=python) as server:
            lab = Lab(page, server).go()
            lab.card("small").click()
            lab.wait_for_kernel()
            lab.run(code)
            expect(lab.outputs.last).to_have_text(printed)
            status = run(venv / "bin/jupyter", "slots", "status", "--json", env=site.env)
            assert [one["status"] for one in json.loads(status)["sessions"]] == ["RUNNING"]
            assert lab.errors == []
            page.close()
    finally:
        site.close()
