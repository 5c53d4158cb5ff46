"""Notebooks on a real server, manager and engine, with the stand-in driver and toolkit."""

import json
import shutil
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path

import docker
import pytest

from jupyter_slots.core.errors import RefusedError
from jupyter_slots.core.sizes import GIB
from tests.agent.conftest import open_site
from tests.agent.devices import fake_torch
from tests.agent.devices.fake_gpu import VISIBLE, Card, FakeGpus, make_nodes
from tests.agent.devices.machines import discovered, plan
from tests.agent.kernels.spare_folders import FORKED_FROM_SPARE
from tests.provisioner.frontend import Server
from tests.site import Site
from tests.testbed.engine import Engine
from tests.testbed.machine import short_folder
from tests.waiting import wait_for

pytestmark = pytest.mark.docker

CUDA_IMAGE, TORCH_IMAGE, NEWER_IMAGE = "slots-test/cuda", "slots-test/torch", "slots-test/cuda13"
NODES = ["nvidia0", "nvidia1", "nvidia-uvm", "nvidiactl"]
IMAGE_ARGV = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
THREADS = (
    "import numpy, ctypes, re; numpy.ones((9, 9)) @ numpy.ones((9, 9))\n"
    "blas = ctypes.CDLL(re.search(r'/\\S*openblas\\S*', open('/proc/self/maps').read())[0])\n"
    "names = ['scipy_openblas_get_num_threads64_', 'openblas_get_num_threads64_']\n"
    "print(next(getattr(blas, name) for name in names if hasattr(blas, name))())"
)


@pytest.fixture(scope="module")
def folder():
    folder = short_folder()
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def gpus(folder):
    return FakeGpus(folder / "driver", [Card(), Card()])


@pytest.fixture(scope="module")
def engine(gpus, folder):
    """Its default runtime is NVIDIA's, and it has an image that asks for every GPU."""
    engine = Engine(short_folder(), **gpus.engine_options)
    with ExitStack() as stack:
        stack.callback(engine.remove)
        image = engine.start().load_image()
        client = stack.enter_context(closing(docker.DockerClient(engine.docker_host)))
        base = client.containers.create(image, ["true"])
        base.commit(CUDA_IMAGE, changes=["ENV NVIDIA_VISIBLE_DEVICES=all"])
        base.commit(TORCH_IMAGE, changes=[f"ENV PYTHONPATH={folder}/home/lib"])
        base.commit(NEWER_IMAGE, changes=['ENV NVIDIA_REQUIRE_CUDA="cuda>=13.0 driver>=580"'])
        base.remove()
        client.url = engine.docker_host
        yield client


@pytest.fixture(scope="module")
def site(folder, gpus, engine):
    traits = {
        "Machine": {"grace": 2},
        "CudaPlugin": {"device_folder": make_nodes(folder / "dev", *NODES)},
    }
    with Site(folder, engine.url, traits=traits, env=gpus.variables) as site:
        site.kernelspec("cuda", IMAGE_ARGV, image=CUDA_IMAGE)
        site.kernelspec("torch", IMAGE_ARGV, image=TORCH_IMAGE)
        site.kernelspec("newer", IMAGE_ARGV, image=NEWER_IMAGE)
        yield site


@pytest.fixture(scope="module")
def running_server(site):
    server = Server(site.home, site.variables, "--KernelRestarter.time_to_dead=0.3")
    yield server
    server.stop()


@pytest.fixture
def open_notebook(running_server, site):
    def open_notebook(kernel="cuda", **slots):
        return running_server.open({"slots": {"cpu": 0.5, "mem": "300M"} | slots}, kernel=kernel)

    yield open_notebook
    running_server.shut_down_kernels()
    wait_for(lambda: not site.sessions())


def visible(notebook):
    cell = notebook.run(f"print(*{VISIBLE})")
    assert cell.status == "ok", cell.error
    return cell.stdout.split()


def kernels(site):
    return [session.kernels[0] for session in site.sessions() if session.kernels]


def gpu_memory(site):
    return [kernel.usage and kernel.usage.gpu_mem for kernel in kernels(site)]


@pytest.mark.parametrize("cpu", [1, 0.5])
def test_numpy_has_one_thread_on_one_cpu_or_less(open_notebook, cpu):
    assert open_notebook(cpu=cpu).run(THREADS).stdout == "1"


def test_variables_move_from_a_cpu_to_a_gpu_and_back(open_notebook, site):
    notebook = open_notebook()
    notebook.run("import os; os.environ['MINE'] = 'yes'; kept = [1]")
    for share, cards in [(0.5, 1), (0, 0)]:
        assert "has moved" in site.cli("resize", notebook.name, f"--gpu={share}", "--move").stdout
        assert len(visible(notebook)) == cards
        assert sum(kernels(site)[0].devices.values()) == share
        assert notebook.run("print(kept, os.environ['MINE'])").stdout == "[1] yes"


def test_a_cpu_kernel_sees_no_gpu_although_its_image_asks_for_all(open_notebook, engine, gpus):
    unmanaged = engine.containers.run(
        CUDA_IMAGE, "ls /dev/fake-gpu", network_mode="none", remove=True
    )
    assert set(unmanaged.decode().split()) == {card.uuid for card in gpus.cards}
    assert visible(open_notebook()) == []


@pytest.mark.slow
def test_a_child_that_takes_half_the_card_stops_its_kernel_and_not_the_neighbour(
    open_notebook, site, gpus
):
    neighbour, offender = open_notebook(gpu=0.75), open_notebook(gpu=0.25)
    [card] = visible(neighbour)
    assert visible(offender) == [card]
    assert neighbour.run(gpus.allocate(6 * GIB)).status == "ok"

    child = f"{gpus.allocate(8 * GIB)}; import time; time.sleep(300)"
    cell = offender.run(
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], env={{}})"
    )
    assert "stopped for using 8 GiB of GPU memory (limit 4 GiB)" in cell.error
    assert "will be stopped in 2 s" in cell.stderr

    wait_for(lambda: sorted(filter(None, gpu_memory(site))) == [6 * GIB])
    wait_for(lambda: next(site.client.agents()).device_usage[card].gpu_mem == 6 * GIB)
    assert visible(neighbour) == [card]


@pytest.mark.slow
def test_pytorch_in_an_image_runs_out_of_memory_and_the_variables_stay(open_notebook, site):
    fake_torch.install(site.home / "lib")
    notebook = open_notebook(kernel="torch", gpu=0.25)
    cell = notebook.run("import torch; kept = 1; torch.cuda.allocate(8 * 2**30)")
    assert "CUDA out of memory" in cell.error
    assert notebook.run("print(kept, torch.cuda.allocate(3 * 2**30))").stdout == "1 taken"


def test_a_spare_for_a_gpu_holds_no_share_starts_no_driver_and_keeps_pytorchs_limit(
    running_server, open_notebook, site, engine
):
    fake_torch.install(site.home / "lib")
    (site.home / "lib/eager.py").write_text("import os; os.open('/dev/nvidiactl', os.O_PATH)")
    choice = {"slots": {"cpu": 0.5, "mem": "300M", "gpu": 0.25}, "preload": ["eager", "torch"]}
    first = running_server.open(choice, kernel="torch")
    [card] = visible(first)
    wait_for(lambda: any("starts the GPU's driver" in n.text for n in site.sessions()[0].notices))
    first.shut_down()
    wait_for(lambda: not site.sessions())

    spare = {"ancestor": TORCH_IMAGE, "status": "running"}
    wait_for(
        lambda: any(
            "preloader" in str(each.top()) for each in engine.containers.list(filters=spare)
        )
    )
    assert not any(next(site.client.agents()).device_load.values())
    second = running_server.open(choice, kernel="torch")
    assert second.run(f"print({FORKED_FROM_SPARE})").stdout == "True"
    assert visible(second) == [card]
    assert (
        second.run("import sys; print({'eager', 'torch'} & {*sys.modules})").stdout == "{'torch'}"
    )
    assert "CUDA out of memory" in second.run("import torch; torch.cuda.allocate(8 * 2**30)").error
    site.client.resize(site.sessions()[0].id, slots={"gpu": 0.75})
    wait_for(lambda: second.run("torch.cuda.allocate(8 * 2**30)").status == "ok")


@pytest.mark.slow
def test_a_restarted_agent_keeps_the_map_and_goes_on_watching(open_notebook, site, gpus):
    first, second = open_notebook(gpu=0.6, cpu=1), open_notebook(gpu=0.6, cpu=1)
    assert first.run(gpus.allocate(9 * GIB)).status == "ok"
    assert visible(first) != visible(second)
    before = [(kernel.devices, kernel.cores) for kernel in kernels(site)]

    site.kill()
    site.start()
    wait_for(lambda: gpu_memory(site) == [9 * GIB, 0])
    assert [(kernel.devices, kernel.cores) for kernel in kernels(site)] == before
    assert [device.outside for device in next(site.client.agents()).devices] == [0, 0]

    third = open_notebook(gpu=0.6)
    held = third.start(f"print(*{VISIBLE})")
    third.until(lambda: "the largest free piece is 0.4" in held.display)
    cell = second.run(f"{gpus.allocate(10 * GIB)}; import time; time.sleep(300)")
    assert "10 GiB of GPU memory (limit 9.6 GiB)" in cell.error
    second.shut_down()
    assert [third.finish(held).stdout] == list(before[1][0])


@pytest.mark.slow
def test_a_card_that_an_outsider_fills_is_passed_over(open_notebook, site, gpus):
    def outside():
        return [device.outside for device in next(site.client.agents()).devices]

    with gpus.holder(12 * GIB, gpus.cards[0]):
        wait_for(lambda: outside() == [Decimal("0.75"), 0])
        assert visible(open_notebook(gpu=0.5)) == [gpus.cards[1].uuid]
    wait_for(lambda: outside() == [0, 0])


@pytest.mark.slow
def test_status_shows_the_driver_and_the_architecture(site):
    [agent] = json.loads(site.cli("status", "--json").stdout)["agents"]
    assert agent["devices"][0]["cuda_version"] == "12.4"
    line = "Stand-in T4, Turing, compute capability 7.5, driver 550.54.15, CUDA 12.4"
    assert f"{agent['name']}: {line}" in site.cli("status").stdout


@pytest.mark.slow
def test_an_image_that_needs_a_newer_driver_is_refused_only_a_gpu(open_notebook):
    error = open_notebook(kernel="newer", gpu=0.25).run("1").error
    assert "suits the image (cuda>=13.0)" in error
    assert "Stand-in T4 (CUDA 12.4, driver 550.54.15" in error
    assert open_notebook(kernel="newer").run("print(1)").stdout == "1"


@pytest.mark.slow
def test_doctor_names_the_cards_and_the_cap(site):
    report = json.loads(site.cli("doctor", "--json").stdout)
    texts = "\n".join(f["text"] for part in report["sections"] for f in part["findings"])
    assert "2 x Stand-in T4 (16 GiB, Turing, compute capability 7.5)" in texts
    assert "through NVIDIA's container hook" in texts
    assert "GPU memory is only watched" in texts


@pytest.mark.slow
@pytest.mark.parametrize("personal", [True, False], ids=["personal", "shared"])
@pytest.mark.parametrize(
    ("nodes", "seen"),
    [(NODES, ["nvidia-uvm", "nvidia1", "nvidiactl"]), (["dxg"], ["dxg"])],
    ids=["linux", "wsl"],
)
def test_a_host_environment_gets_device_nodes_and_nothing_from_the_toolkit(
    tmp_path, monkeypatch, engine, gpus, personal, nodes, seen
):
    gpus.activate(monkeypatch)
    settings = {"CudaPlugin": {"device_folder": make_nodes(tmp_path / "dev", *nodes)}}
    share = {"cpu": 1, "mem": 100 * 2**20, "cuda.shares": 1}
    with ExitStack() as stack:
        site = open_site(
            stack, personal=personal, settings=settings, runtime="docker", docker_host=engine.url
        )
        names = site.output("ls /dev", slots=share, devices={gpus.cards[1].uuid: 1}).split()
    assert sorted(n for n in names if n.startswith(("nvidia", "dxg", "fake-gpu"))) == seen
    assert not Path("/usr/bin/fake-nvidia-smi").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"device_requests": [{"Driver": "nvidia", "Count": -1}]}, {"devices": ["nvidia.com/gpu=all"]}],
)
def test_a_site_cannot_send_the_toolkit_into_a_kernel_that_sees_the_machine(
    tmp_path, monkeypatch, engine, gpus, options
):
    gpus.activate(monkeypatch)
    machine = discovered(tmp_path, engine.api)
    with pytest.raises(RefusedError, match="container_options"):
        machine.grant(plan(container_options=options))
    assert machine.grant(plan(container_options=options, image=CUDA_IMAGE))


@pytest.mark.slow
def test_device_nodes_survive_docker_update(tmp_path, monkeypatch, engine, gpus):
    gpus.activate(monkeypatch)
    make_nodes(tmp_path / "dev", *NODES)
    share = plan(mem="100M", devices={gpus.cards[1].uuid: Decimal(1)}, image=CUDA_IMAGE)
    grant = discovered(tmp_path, engine.api).grant(share)
    options = grant.container_options | {"environment": grant.container_variables}
    container = engine.containers.run(
        CUDA_IMAGE, "sleep 300", network_mode="none", detach=True, **options
    )
    try:
        container.update(cpu_quota=50_000, mem_limit="200m", memswap_limit="200m")
        script = "mknod /dev/nvidia0 c 60 0; cat /dev/nvidia0 /dev/nvidia1; ls /dev/fake-gpu"
        lines = (
            container.exec_run(["sh", "-c", f"exec 2>&1; {script}"]).output.decode().splitlines()
        )
    finally:
        container.remove(force=True)
    assert lines == [
        "cat: /dev/nvidia0: Operation not permitted",
        "cat: /dev/nvidia1: No such device or address",
        gpus.cards[1].uuid,
    ]
