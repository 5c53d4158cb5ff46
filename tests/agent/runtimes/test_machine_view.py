"""A personal site's container sees the machine. tests/parity compares it with a local kernel."""

import os
import shutil
from pathlib import Path

import pytest

from jupyter_slots.core.plan import Mount
from jupyter_slots.core.sizes import MIB
from tests.agent.harness import is_running, until_exists
from tests.testbed.machine import MissingPart, need_root, run
from tests.waiting import wait_for


@pytest.fixture
def top_level():
    """A folder at the machine's root, which is a file system of its own, as /net may be.

    It is not a new one, since that would put the spares of every other test out of date.
    """
    need_root("mount a folder")
    usual = (Path(name) for name in ("/mnt", "/media", "/srv"))
    if not (folder := next((one for one in usual if one.is_dir() and not os.listdir(one)), None)):
        raise MissingPart("needs /mnt, /media or /srv to be empty")
    run("mount", "--make-shared", "-t", "tmpfs", "tmpfs", folder)
    yield folder
    run("umount", "--recursive", "--lazy", folder)


def test_a_disk_that_is_mounted_later_is_seen(docker_site, top_level):
    plan = docker_site.shell(f"echo up; {until_exists(top_level / 'disk/file')}")
    wait_for(lambda: docker_site.log(plan))
    (top_level / "disk").mkdir()
    run("mount", "-t", "tmpfs", "tmpfs", top_level / "disk")
    (top_level / "disk/file").touch()
    assert docker_site.end(plan).code == 0


def test_a_mount_that_the_site_makes_read_only_stays_so(docker_site):
    (data := docker_site.folder / "data").mkdir()
    mounts = [Mount(source=str(data), target=str(data), read_only=True)]
    script = f"touch {data}/../beside; touch {data}/inside 2>&- || echo refused"
    assert docker_site.output(script, mounts=mounts) == "refused\n"
    assert (docker_site.folder / "beside").exists()


def test_root_opens_everybodys_files_as_its_server_does(docker_site):
    need_root("give a file away")
    (theirs := docker_site.folder / "theirs").write_text("figures")
    theirs.chmod(0o600)
    os.chown(theirs, 1234, 1234)
    assert docker_site.output(f"cat {theirs}") == "figures"


@pytest.mark.slow  # It makes a folder in /, so no test of spares may run beside it.
def test_a_scratch_folder_does_not_cover_the_machines_own(docker_site, request):
    need_root("make /scratch")
    if not os.path.lexists("/scratch"):
        os.mkdir("/scratch")
        request.addfinalizer(lambda: os.rmdir("/scratch"))
    slots = {"cpu": 1, "mem": 300 * MIB, "scratch": MIB}
    script = 'touch "$JUPYTER_SLOTS_SCRATCH/mine"; ls "$JUPYTER_SLOTS_SCRATCH"; ls -A /scratch'
    assert docker_site.output(script, slots=slots).split() == ["mine", *os.listdir("/scratch")]


def test_a_daemon_ends_with_the_container_and_nothing_is_left_in_memory(docker_site):
    sleep = shutil.copy(shutil.which("sleep"), docker_site.home / "daemon")
    plan = docker_site.launch()
    with docker_site.client(plan) as client:
        client.run(f"import os; os.system('setsid {sleep} 600 &')")
        file = Path(client.run("import ipykernel; print(ipykernel.get_connection_file())"))
    wait_for(lambda: is_running(str(sleep)))
    assert plan.key in file.read_text()
    docker_site.stop(plan)
    assert not is_running(str(sleep))
    assert not file.parent.parent.exists()


def test_emptying_shared_memory_from_a_cell_does_no_harm(docker_site):
    plan = docker_site.launch()
    docker_site.evaluate(plan, "!rm -rf /dev/shm/*")
    assert docker_site.evaluate(docker_site.restart(plan), "6 * 7") == "42"
