"""A real NVIDIA GPU, wherever there is one."""

import shutil
import subprocess

import pytest

from jupyter_slots.core.sizes import MIB
from tests.provisioner.frontend import Server
from tests.site import Site
from tests.testbed.engine import running_engine
from tests.waiting import wait_for

pytestmark = pytest.mark.gpu

CUDA = """
import ctypes, time
cuda, count, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
if cuda.cuInit(0) == 0:
    cuda.cuDeviceGetCount(ctypes.byref(count))
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0

def allocate(size):
    assert cuda.cuCtxSetCurrent(context) == 0
    if code := cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size)):
        raise MemoryError(f"CUDA error {code}")

print(count.value)
"""


@pytest.fixture
def real_gpu():
    listing = shutil.which("nvidia-smi") and subprocess.run(
        ["nvidia-smi", "-L"], capture_output=True
    )
    if not listing or b"GPU 0" not in listing.stdout or b"MIG" in listing.stdout:
        pytest.skip("needs an NVIDIA GPU that is not in MIG mode")


@pytest.fixture
def site(real_gpu, short_tmp):
    with Site(short_tmp, running_engine(), traits={"Machine": {"grace": 2}}) as site:
        yield site


@pytest.fixture
def server(site):
    server = Server(site.home, site.variables)
    yield server
    server.stop()


def test_a_share_of_a_real_gpu_is_measured_and_kept(site, server):
    print(site.cli("doctor").stdout)
    notebook = server.open({"slots": {"cpu": 1, "mem": "2G", "gpu": 0.25}})
    assert notebook.run(CUDA).stdout == "1"
    assert notebook.run(f"allocate({256 * MIB})").status == "ok"

    def measured():
        usage = site.sessions()[0].kernels[0].usage
        return usage and (usage.gpu_mem or 0) >= 256 * MIB and usage

    limit = wait_for(measured).gpu_mem_limit
    error = notebook.run(f"allocate({2 * limit}); time.sleep(60)").error
    assert "CUDA error 2" in error or "of GPU memory (limit" in error
    assert server.open({"slots": {"cpu": 1, "mem": "1G"}}).run(CUDA).stdout == "0"


def test_a_preloaded_module_that_starts_cuda_is_left_out_and_the_kernel_can_start_it(site, server):
    (library := site.home / "library").mkdir()
    (library / "eager.py").write_text(CUDA)
    kernel = site.kernelspec("eager", env={"PYTHONPATH": str(library)}, preload=["eager"])
    notebook = server.open({"slots": {"cpu": 1, "mem": "2G", "gpu": 0.25}}, kernel=kernel)
    assert notebook.run("import eager; eager.allocate(2**20)").stdout == "1"
    assert wait_for(lambda: site.sessions()[0].kernels[0].imports)[0].problem == "gpu"
