import asyncio
import inspect
import sys
import threading

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from jupyter_slots.core.channels import IpcEndpoint


class LoopThread:
    """An event loop beside the test, as an agent has."""

    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self.errors = []
        self.loop.set_exception_handler(lambda _, context: self.errors.append(context))
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def call(self, function, *args, **options):
        async def on_loop():
            result = function(*args, **options)
            return await result if inspect.iscoroutine(result) else result

        return asyncio.run_coroutine_threadsafe(on_loop(), self.loop).result(60)

    def close(self):
        self.call(asyncio.sleep, 0.01)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


@pytest.fixture
def loop():
    thread = LoopThread()
    yield thread
    thread.close()
    assert thread.errors == []


class Kernel:
    """A real kernel on Unix sockets."""

    def __init__(self, folder, module="ipykernel", key="secret"):
        self.manager = KernelManager(transport="ipc", ip=str(folder / module))
        self.manager.session.key = key.encode()
        argv = [sys.executable, "-m", module, "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=argv)
        self.manager.start_kernel(cwd=folder)
        self.folder = folder
        self.endpoint = IpcEndpoint(path=self.manager.ip)
        self.key = key
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


@pytest.fixture
def make_kernel(short_tmp):
    made = []
    yield lambda *args, **options: made.append(Kernel(short_tmp, *args, **options)) or made[-1]
    for kernel in made:
        kernel.close()


@pytest.fixture
def kernel(make_kernel):
    return make_kernel()
