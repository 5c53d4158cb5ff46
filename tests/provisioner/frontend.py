"""A real Jupyter server, and a client that speaks to it as JupyterLab does."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import nbformat
import urllib3
import websocket
from jupyter_server.services.kernels.connection.base import (
    deserialize_msg_from_ws_v1,
    serialize_msg_to_ws_v1,
)

from tests.testbed.machine import free_port
from tests.waiting import wait_for

PARTS = ("header", "parent_header", "metadata", "content")
PATIENCE = 90
WEB_APPLICATION = """
import http.server, pathlib, threading
pathlib.Path("hello.json").write_text('["hello"]')
web = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
web.RequestHandlerClass.log_message = lambda *_: None
threading.Thread(target=web.serve_forever, daemon=True).start()
print(web.server_port)
"""
# As TensorBoard makes it, for that application.
WEB_LINK = """
import os
print(os.environ["TENSORBOARD_PROXY_URL"].replace("%PORT%", str(web.server_port)))
"""


@dataclass
class Exchange:
    """Everything that came back for one request."""

    messages: list = field(default_factory=list)

    def of(self, kind):
        return [m["content"] for m in self.messages if m["header"]["msg_type"] == kind]

    @property
    def reply(self):
        replies = (m for m in self.messages if m["channel"] in ("shell", "control"))
        return next((m["content"] for m in replies), None)

    @property
    def done(self):
        return self.reply is not None and {"execution_state": "idle"} in self.of("status")

    @property
    def status(self):
        return self.reply["status"]

    @property
    def stdout(self):
        return "".join(c["text"] for c in self.of("stream") if c["name"] == "stdout").strip()

    @property
    def stderr(self):
        return "".join(c["text"] for c in self.of("stream") if c["name"] == "stderr")

    @property
    def error(self):
        return "\n".join(line for error in self.of("error") for line in error["traceback"])

    @property
    def display(self):
        """The text that a frontend would still be showing from `display_data`."""
        shown, clear_first = [], False
        for message in self.messages:
            kind, content = message["header"]["msg_type"], message["content"]
            if kind == "clear_output":
                shown, clear_first = (shown, True) if content["wait"] else ([], False)
            elif kind == "display_data":
                shown = [*([] if clear_first else shown), content["data"].get("text/plain", "")]
                clear_first = False
        return "\n".join(shown)


class Frontend:
    """Requests and their answers, over whatever `_send` and `_receive` use."""

    def __init__(self):
        self.session = uuid.uuid4().hex
        self.exchanges = defaultdict(Exchange)

    def request(self, kind, content=None, channel="shell", parent=None, metadata=None, **header):
        header |= {
            "msg_id": uuid.uuid4().hex,
            "msg_type": kind,
            "session": self.session,
            "username": "",
            "version": "5.3",
            "date": "2026-01-01T00:00:00Z",
        }
        parts = [header, parent or {}, metadata or {}, content or {}]
        self._send(channel, dict(zip(PARTS, parts, strict=True)))
        return self.exchanges[header["msg_id"]]

    def start(self, code, *, header=None, **options):
        content = {"code": code, "silent": False, "allow_stdin": True, "stop_on_error": True}
        return self.request("execute_request", content | options, **(header or {}))

    def finish(self, exchange):
        self.until(lambda: exchange.done)
        return exchange

    def run(self, code, **options):
        return self.finish(self.start(code, **options))

    def ask(self, kind, content=None, channel="shell"):
        return self.finish(self.request(kind, content, channel)).reply

    def debug(self, command, **arguments):
        content = {"type": "request", "seq": 1, "command": command, "arguments": arguments}
        return self.ask("debug_request", content, "control")

    def heard(self, kind):
        return [content for exchange in self.exchanges.values() for content in exchange.of(kind)]

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not (result := condition()):
            if time.monotonic() > deadline:
                last = [m["content"] for e in self.exchanges.values() for m in e.messages][-12:]
                raise TimeoutError(f"Still waiting. The last messages were {last!r:.3000}")
            if message := self._receive(0.2):
                self.exchanges[message["parent_header"].get("msg_id")].messages.append(message)
        return result


class Notebook(Frontend):
    """One websocket to one kernel."""

    def __init__(self, server, kernel_id):
        super().__init__()
        self.server, self.kernel_id = server, kernel_id
        self.socket = websocket.create_connection(
            f"ws://127.0.0.1:{server.port}{server.base_url}"
            f"/api/kernels/{kernel_id}/channels?session_id={self.session}",
            header={"Authorization": f"token {server.token}"},
            subprotocols=["v1.kernel.websocket.jupyter.org"],
            timeout=PATIENCE,
            http_no_proxy=["127.0.0.1"],
        )

    def interrupt(self):
        self.server.call("POST", f"/api/kernels/{self.kernel_id}/interrupt")

    def restart(self):
        self.server.call("POST", f"/api/kernels/{self.kernel_id}/restart")

    def shut_down(self):
        self.socket.shutdown()
        self.server.call("DELETE", f"/api/kernels/{self.kernel_id}")

    def another_tab(self):
        return Notebook(self.server, self.kernel_id)

    @property
    def model(self):
        return self.server.call("GET", f"/api/kernels/{self.kernel_id}")

    def _send(self, channel, message):
        parts = [json.dumps(message[part]).encode() for part in PARTS]
        self.socket.send_binary(serialize_msg_to_ws_v1(parts, channel))

    def _receive(self, timeout):
        self.socket.settimeout(timeout)
        try:
            channel, parts = deserialize_msg_from_ws_v1(self.socket.recv())
        except websocket.WebSocketTimeoutException:
            return None
        message = dict(zip(PARTS, map(json.loads, parts[:4]), strict=True))
        return message | {"channel": channel, "buffers": parts[4:]}


class Server:
    def __init__(
        self, root, env, *options, app="jupyter_server", python=sys.executable, base_url=""
    ):
        self.root, self.port, self.token = Path(root), free_port(), secrets.token_hex(16)
        self.log = self.root / ".server.log"
        self.base_url = base_url.rstrip("/")
        self._http = urllib3.HTTPConnectionPool("127.0.0.1", self.port, retries=False)
        self._env = {**os.environ, **env, "JUPYTER_TOKEN": self.token}
        self._command = [
            *(python, "-m", app, "--allow-root", "--no-browser"),
            *("--ip=127.0.0.1", f"--port={self.port}", "--ServerApp.port_retries=0"),
            *(f"--ServerApp.root_dir={root}", f"--ServerApp.base_url={self.base_url}/", *options),
        ]
        self.log.write_bytes(b"")
        self.start()

    def start(self):
        """After `stop`, it comes back at the same address."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                env=self._env,
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_for(self._answers, PATIENCE)

    def send(self, method, path, body=None, timeout=PATIENCE):
        headers = {"Authorization": f"token {self.token}"}
        return self._http.request(
            method, self.base_url + path, json=body, headers=headers, timeout=timeout
        )

    def call(self, method, path, body=None, timeout=PATIENCE):
        """The answer to a request that must succeed."""
        response = self.send(method, path, body, timeout)
        problem = f"{method} {path}: {response.status} {response.data}"
        assert response.status < 500, f"{problem}\n{self.log.read_text()[-3000:]}"
        assert response.status < 300, problem
        return response.json() if response.data else None

    def save(self, name, slots=None, cells=(), kernel="slots-python3"):
        notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
        notebook.metadata["kernelspec"] = {"name": kernel, "display_name": kernel}
        if slots is not None:
            notebook.metadata["slots"] = slots
        nbformat.write(notebook, self.root / name)

    def open(self, slots=None, *, kernel="slots-python3", name=None, timeout=PATIENCE):
        name = name or f"{uuid.uuid4().hex[:8]}.ipynb"
        self.save(name, slots, kernel=kernel)
        # As JupyterLab does: the real name comes first, and the real path later.
        path = str(Path(name).with_name(uuid.uuid4().hex))
        body = {
            "path": path,
            "name": Path(name).name,
            "type": "notebook",
            "kernel": {"name": kernel},
        }
        session = self.call("POST", "/api/sessions", body, timeout)
        self.call("PATCH", f"/api/sessions/{session['id']}", {"path": name})
        notebook = Notebook(self, session["kernel"]["id"])
        notebook.name = name
        return notebook

    def shut_down_kernels(self):
        for kernel in self.call("GET", "/api/kernels"):
            self.call("DELETE", f"/api/kernels/{kernel['id']}")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def _answers(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.call("GET", "/api/status")
        except urllib3.exceptions.HTTPError:
            return None
