"""A scientist's machine, and Jupyter servers that were started from their shell."""

import fcntl
import getpass
import json
import os
import resource
import shutil
import socket
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.provisioner.frontend import Server
from tests.site import Site
from tests.testbed.machine import need_program, run, short_folder

MODULES = "/usr/share/modules/init/bash"


@pytest.fixture(scope="package")
def outside():
    """A folder that no setting names, with what the probes look for, and variables that do."""
    for program, package in (
        ("java", "default-jre-headless"),
        ("modulecmd", "environment-modules"),
    ):
        need_program(program, package)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        write(
            folder,
            {
                "disk/a.csv": "1,2",
                "lock": "",
                "modules/solver": f"#%Module\nprepend-path PATH {folder}/solver\n",
                "solver/solver": "#!/bin/sh\necho solved",
                "project/pyproject.toml": '[project]\nname = "p"\nversion = "1"\n',
                "conda/conda-meta/history": "",
                "locales/.keep": "",
            },
        )
        (folder / "solver/solver").chmod(0o755)
        run(sys.executable, "-m", "uv", "venv", "-p", sys.executable, folder / "project/.venv")
        run("localedef", "-i", "de_DE", "-f", "UTF-8", folder / "locales/de_DE.UTF-8")
        fcntl.flock(stack.enter_context((folder / "lock").open()), fcntl.LOCK_EX)
        for address in (f"{folder}/agent", f"\0{folder}"):
            stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        greet = "greet() { echo hello from a function; }; export -f greet"
        shell = run("env", "-i", "bash", "-c", f". {MODULES}; {greet}; env -0")
        variables = dict(each.split("=", 1) for each in shell.split("\0") if each)
        variables.pop("PATH", None)
        yield variables | {
            **dict.fromkeys(("USER", "LOGNAME"), getpass.getuser()),
            "OUTSIDE": str(folder),
            "MODULEPATH": f"{folder}/modules",
            "SSH_AUTH_SOCK": f"{folder}/agent",
            "PORT": str(port),
            "TESTER": str(os.getpid()),
            "TOP": json.dumps(os.listdir("/")),
            "LOCPATH": f"{folder}/locales",
            "LANG": "de_DE.UTF-8",
            "LC_ALL": "",
            "TZ": "Europe/Berlin",
            "ODD": "two\nlines, 'quoted' $HOME é",
            "odd.name": "kept",
        }


@pytest.fixture(scope="package")
def container_server(outside, docker_host):
    with _server(outside, docker_host) as server:
        yield server


@pytest.fixture(scope="package")
def process_server(outside):
    with _server(outside, None) as server:
        yield server


@contextmanager
def _server(variables, docker_host):
    folder = short_folder()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        # The manager is older than this shell, and so has none of its settings.
        site = stack.enter_context(Site(folder, docker_host))
        write(
            site.home,
            {
                ".gitconfig": "[user]\nname = Tester\nemail = tester@example.invalid",
                ".ipython/profile_default/startup/mine.py": "started_up = 'yes'",
                "notebooks/.keep": "",
            },
        )
        (site.home / "data").symlink_to(f"{variables['OUTSIDE']}/disk")
        with _shell_settings():
            server = Server(site.home / "notebooks", site.variables | variables)
        stack.callback(server.stop)
        server.site, server.env = site, site.env
        server.runtime_dir = site.data_dir / "runtime"
        yield server


@contextmanager
def _shell_settings():
    """As after `umask 027; ulimit -s 32768`."""
    umask, stack = os.umask(0o027), resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (2**25, stack[1]))
    try:
        yield
    finally:
        os.umask(umask)
        resource.setrlimit(resource.RLIMIT_STACK, stack)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
