"""JupyterLab in Chromium, as a person uses it."""

import json
import re
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.provisioner.frontend import Server
from tests.testbed.machine import MissingPart

AXE = Path(__file__).parents[2] / "labextension/node_modules/axe-core/axe.min.js"
OUR_WIDGETS = ".jp-Slots, .jp-Slots-panel, .jp-LauncherCard:has([data-icon^=jupyter-slots])"
# JupyterLab would otherwise look for news, updates, extensions and language servers.
OFFLINE = (
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LanguageServerManager.autodetect=False",
)
# Without a GPU, its animation takes more time than the loading does.
HIDE_SPLASH = """const sheet = new CSSStyleSheet();
sheet.replaceSync('#jupyterlab-splash { display: none }');
document.adoptedStyleSheets = [sheet];"""

# Even with no extension, Jupyter never exits if it is stopped while it reads a file for a page.
EXIT_ANYWAY = "import anyio._backends._asyncio as backend; backend.WorkerThread.daemon = True"

expect.set_options(timeout=60_000)


@contextmanager
def lab_server(root, env, *options, **keywords):
    """JupyterLab, which serves Notebook 7 too, with its own settings and workspaces."""
    root.mkdir(parents=True, exist_ok=True)
    settings = root / ".settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    (config := root / ".settings/server.py").write_text(EXIT_ANYWAY)
    options = (f"--config={config}", *options)
    folders = {
        "JUPYTERLAB_SETTINGS_DIR": str(root / ".settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(root / ".workspaces"),
    }
    exposed = (
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
    )
    server = Server(root, env | folders, *OFFLINE, *exposed, *options, app="jupyterlab", **keywords)
    try:
        yield server
    finally:
        server.stop()


class Lab:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self._logged, self._excuses, self.sockets = [], [], []
        page.add_init_script(HIDE_SPLASH)
        page.on("pageerror", lambda error: self._logged.append(str(error.stack)))
        page.on("console", self._on_console)
        page.on("websocket", lambda socket: self.sockets.append(socket.url))

        self._find_parts(page.locator(".jp-NotebookPanel:visible"))
        self.panel = page.locator(".jp-Slots-panel")
        self.meter = page.locator(".jp-Slots-statusItem")
        self.cluster = page.locator(".jp-Slots-cluster")
        self.jobs = self.panel.locator(".jp-Slots-jobs").get_by_role("listitem")
        self.job = page.locator(".jp-MainAreaWidget:not(.lm-mod-hidden) .jp-Slots-job")
        self.toasts = page.locator(".Toastify__toast")
        self.dialog = page.locator(".jp-Dialog")

    def _find_parts(self, notebook):
        self.notebook = notebook
        self.banner = self.notebook.locator(".jp-Slots-strip")
        self.size_button = self.notebook.locator(".jp-Slots-sizeButton")
        self.sleep_button = self.notebook.locator(".jp-Slots-sleepButton")
        self.outputs = self.notebook.locator(".jp-OutputArea-output")

    def look_at(self, name):
        """Expect this notebook in front. To Playwright, the tabs behind it are visible too."""
        expect(self.page.get_by_role("tab", name=name, selected=True)).to_be_visible()
        self._find_parts(self.page.get_by_role("tabpanel", name=name))

    def _on_console(self, message):
        if message.type == "error":
            self._logged.append(f"{message.text} ({message.location['url']})")

    def excuse(self, words):
        """Allow errors with these words for the whole test, as one may arrive at any time."""
        self._excuses.append(words)

    @property
    def errors(self):
        return [error for error in self._logged if not any(w in error for w in self._excuses)]

    def go(self, path="lab"):
        self.page.goto(f"http://127.0.0.1:{self.server.port}/{path}?token={self.server.token}")
        self.wait_until_loaded()
        return self

    def wait_until_loaded(self):
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("jupyterapp.restored.then(() => {})")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def command(self, name, **args):
        self.page.evaluate(
            "([id, args]) => jupyterapp.commands.execute(id, args).then(() => {})", [name, args]
        )

    def open(self, name, slots=None, cells=("",), **options):
        self.server.save(name, slots, cells, **options)
        self.command("docmanager:open", path=name)
        self.wait_for_kernel()

    def wait_for_kernel(self):
        self.page.wait_for_function(
            """() => {
                const context = jupyterapp.shell.currentWidget?.sessionContext;
                const kernel = context?.isReady && context.session?.kernel;
                return kernel?.connectionStatus === 'connected';
            }"""
        )

    def menu(self, title, item):
        self.page.get_by_role("menuitem", name=title, exact=True).click()
        self.page.get_by_role("menuitem", name=item).click()

    def run(self, code):
        """Type into the last cell and run it."""
        self.notebook.locator(".jp-Cell .cm-content").last.fill(code)
        self.page.keyboard.press("Shift+Enter")

    def card(self, preset):
        cards = self.page.locator(".jp-Launcher:visible .jp-LauncherCard")
        return cards.filter(has_text=re.compile(f"^{re.escape(preset)}\\s+[\\d.]+\\sCPU"))

    def option(self, name):
        """A size in the picker."""
        return self.panel.locator("label", has=self.page.get_by_text(name, exact=True))

    def saved_choice(self, name):
        notebook = self.server.call("GET", f"/api/contents/{name}")["content"]
        return notebook["metadata"].get("slots")

    def set_theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {name}"
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def assert_accessible(self):
        if not AXE.exists():
            raise MissingPart("needs axe-core (make setup)")
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(f"{AXE.read_text()}\n;null")
        found = self.page.evaluate("include => axe.run({include: [include]})", OUR_WIDGETS)
        serious = [
            [violation["id"], node["html"][:200], node["failureSummary"]]
            for violation in found["violations"]
            for node in violation["nodes"]
            if node["impact"] in ("serious", "critical")
        ]
        assert found["passes"]
        assert not serious, json.dumps(serious, indent=1)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)
