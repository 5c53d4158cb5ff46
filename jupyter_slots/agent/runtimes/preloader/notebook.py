"""Makes an import see a notebook, although no kernel exists yet.

pandas, tqdm, plotly and many others choose how to show things while they are imported.
"""

from __future__ import annotations

import builtins
import importlib.util
import operator
import os
import sys
import types
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

from .patching import patched


class KeptStream:
    """Stands for `sys.stdout` or `sys.stderr`, so that a module's log still reaches the cell."""

    def __init__(self, name: str) -> None:
        self._stands_for, self._stream = name, getattr(sys, name)

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._stream, attribute)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.attrgetter(self._stands_for), (sys,)


class Notebook:
    """Stands for the kernel's shell: an import may see what kind it is, and do no more with it."""

    def __init__(self) -> None:
        self.needs: list[str] = []
        """What imports have asked for that only a real shell has."""
        self._is_pretending = False
        self._ipython = sys.modules["IPython"]
        self._shell = self._make_shell()
        self._streams = {name: KeptStream(name) for name in ("stdout", "stderr")}

    def follow_kernel(self) -> None:
        """Have the streams that modules kept lead to the kernel's, once it has made them."""
        app = sys.modules["ipykernel.kernelapp"].IPKernelApp
        usual = app.init_io

        def init_io(instance: object) -> None:
            app.init_io = usual
            usual(instance)
            for name, stream in self._streams.items():
                stream._stream = getattr(sys, name)

        app.init_io = init_io

    @contextmanager
    def pretending(self) -> Iterator[None]:
        if not os.environ.get("MPLBACKEND"):  # as ipykernel will
            apart = importlib.util.find_spec("matplotlib_inline")
            package = "matplotlib_inline" if apart else "ipykernel.pylab"
            os.environ["MPLBACKEND"] = f"module://{package}.backend_inline"
        streams = self._streams
        with ExitStack() as stack:
            for owner, name, value in [
                (self._ipython.InteractiveShell, "_instance", self._shell),
                (builtins, "get_ipython", self._ipython.get_ipython),
                (builtins, "display", sys.modules["IPython.display"].display),
                (builtins, "__IPYTHON__", True),
                *((sys, name, stream) for name, stream in streams.items()),
                (self, "_is_pretending", True),
            ]:
                stack.enter_context(patched(owner, name, value))
            stack.callback(operator.setitem, sys.modules, "__main__", sys.modules["__main__"])
            sys.modules["__main__"] = types.ModuleType("__main__")
            yield
            self.needs += [f"sys.{n}" for n, it in streams.items() if getattr(sys, n) is not it]

    def _make_shell(self) -> object:
        real = sys.modules["ipykernel.zmqshell"].ZMQInteractiveShell
        config = sys.modules["traitlets.config"].Config({"IPKernelApp": {}})
        kernel = self._stand_in(sys.modules["ipykernel.ipkernel"].IPythonKernel, "kernel", {})
        return self._stand_in(real, "", {"config": config, "kernel": kernel})

    def _stand_in(self, kind: type, path: str, known: dict[str, object]) -> object:
        """A module that keeps it reaches the real thing through it later."""

        def real(attribute: str) -> Any:
            if self._is_pretending:
                self.needs.append(".".join(filter(None, ["get_ipython()", path, attribute])))
                raise AttributeError(attribute)
            shell = self._ipython.get_ipython()
            return getattr(shell, path) if path else shell

        def get(_: object, name: str) -> Any:
            if name == "__class__":
                return kind
            if self._is_pretending and name in known:
                return known[name]
            if self._is_pretending and not hasattr(kind, name) and name.startswith("_"):
                raise AttributeError(name)
            return getattr(real(name), name)

        members = {
            "__module__": kind.__module__,
            "__getattribute__": get,
            "__setattr__": lambda _, name, value: setattr(real(name), name, value),
        }
        return type(kind.__name__, (), members)()
