"""A Jupyter server with one notebook, and as much of a browser as it takes to send a cell."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import requests
import websocket
from jupyter_client.jsonutil import json_default
from jupyter_client.session import Session

from jupyter_slots.core.outputs.journal import Journal
from jupyter_slots.core.outputs.record import OutputRecord
from tests.testbed.machine import free_port
from tests.waiting import wait_for

NOTEBOOK = "outputs.ipynb"
UNUSED = ("jupyterlab", "notebook", "notebook_shim", "jupyter_lsp", "jupyter_server_ydoc")


class JupyterServer:
    """It keeps its own files in `folder`, and serves `root`."""

    def __init__(self, folder, root):
        self._folder, self._root = folder, root
        self._token = os.urandom(16).hex()
        self._http = requests.Session()
        self._http.trust_env = False
        self._http.headers["Authorization"] = f"token {self._token}"
        self._process = self._url = self._session = self._page = None

    def open_notebook(self):
        """Start the server if need be. The notebook gets the kernel that it had, or a new one."""
        if self._process is None:
            self._start()
        body = {"path": NOTEBOOK, "type": "notebook", "kernel": {"name": "slots-python3"}}
        self._session = self._call("POST", "sessions", json=body | {"name": NOTEBOOK}).json()

    def send(self, code, cell):
        """From a new page, which stays until `close_page`. Returns the request's id."""
        self.close_page()
        session, kernel = Session(), self._session["kernel"]["id"]
        url = f"ws{self._url[4:]}api/kernels/{kernel}/channels?session_id={session.session}"
        self._page = websocket.create_connection(
            f"{url}&token={self._token}", timeout=120, http_no_proxy=["*"]
        )
        metadata = {"cellId": cell, "deletedCells": []}
        message = session.msg("execute_request", {"code": code, "silent": False}, metadata=metadata)
        self._page.send(json.dumps(message | {"channel": "shell"}, default=json_default))
        return message["msg_id"]

    def close_page(self):
        if page := self._page:
            self._page = None
            with suppress(OSError, websocket.WebSocketException):
                page.close()

    def recorded(self, id):
        """The run of a cell as the notebook's record on disk has it, or None."""
        record = OutputRecord()
        for path in self._folder.glob("slots/outputs/*.outputs"):
            Journal(path, record).load()
        return record.executions.get(id)

    def shut_down_kernel(self):
        self.close_page()
        self._call("DELETE", f"sessions/{self._session['id']}")

    def stop(self, how):
        if process := self._process:
            self._process = None
            process.send_signal(how)
            try:
                process.wait(60)
            finally:
                process.kill()
                self.close_page()

    def _start(self):
        self._folder.mkdir(exist_ok=True)
        settings = {
            "ServerApp": {
                "ip": "127.0.0.1",
                "port": free_port(),
                "root_dir": str(self._root),
                "allow_root": True,
                "jpserver_extensions": dict.fromkeys(UNUSED, False),
            }
        }
        (self._folder / "jupyter_server_config.json").write_text(json.dumps(settings))
        folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
        env = os.environ | dict.fromkeys(folders, str(self._folder))
        env |= {"JUPYTER_SLOTS_STATE_DIR": str(self._folder / "slots")}
        env |= {"JUPYTER_TOKEN": self._token, "JUPYTER_PREFER_ENV_PATH": "0"}
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "jupyter_server"],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        about = self._folder / f"jpserver-{self._process.pid}.json"

        def answers():
            with suppress(OSError, ValueError):
                self._url = json.loads(about.read_text())["url"]
                return self._call("GET", "status")

        wait_for(answers, 120)
        about.unlink()  # a later server may get the same process id

    def _call(self, method, path, **options):
        response = self._http.request(method, f"{self._url}api/{path}", timeout=120, **options)
        response.raise_for_status()
        return response
