"""An editor that runs a kernelspec's `argv` itself. jupyter_client's local provisioner does too."""

import pytest
from jupyter_client.manager import KernelManager

from jupyter_slots.client import SessionRequest
from tests.provisioner.conftest import WHOLE_MACHINE
from tests.provisioner.scripted import Console
from tests.waiting import wait_for


@pytest.fixture
def editor(site, monkeypatch):
    site.activate(monkeypatch).cli("kernelspec", "python3", "--launcher", "--mem=300M", "--name=vs")
    console = Console(KernelManager(kernel_name="vs"), cwd=site.home)
    assert type(console.provisioner).__name__ == "LocalProvisioner"
    yield console
    console.close()
    wait_for(lambda: not site.sessions())


@pytest.fixture
def full(site):
    request = SessionRequest(kind="batch", argv=["sleep", "600"], **WHOLE_MACHINE)
    return site.client.create_session(request).id


def test_its_kernel_queues_runs_is_interrupted_and_dies_with_a_reason(site, full, editor):
    cell = editor.start("import os, time; print(int(os.environ['MEM_LIMIT']) >> 20, os.getcwd())")
    editor.until(lambda: "1st in line" in cell.display)
    site.client.cancel(full)
    assert editor.finish(cell).stdout == f"300 {site.home}"

    cell = editor.start("print('on', flush=True); time.sleep(600)")
    editor.until(lambda: cell.stdout)
    editor.km.interrupt_kernel()
    assert "KeyboardInterrupt" in editor.finish(cell).error

    assert "ran out of memory" in editor.run("b'x' * 2**30").error
    assert editor.run("print('again')").stdout == "again"

    editor.request("shutdown_request", {"restart": False}, "control")
    assert editor.provisioner.process.wait(60) == 0
    wait_for(lambda: not site.sessions())
