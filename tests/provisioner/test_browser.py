"""Stock JupyterLab, with our Lab extension turned off, in real Chromium."""

import json

from playwright.sync_api import expect

from tests.provisioner.conftest import SMALL
from tests.provisioner.frontend import Server

PATIENCE = 90_000
NOTEBOOK_AREA = {"x": 290, "y": 32, "width": 952, "height": 176}


def test_a_queued_notebook_says_why_survives_a_reload_and_then_runs(site, blocker, page, tmp_path):
    config = tmp_path / "config"
    (config / "labconfig").mkdir(parents=True)
    disabled = {"jupyter-slots": True, "@jupyterlab/apputils-extension:announcements": True}
    (config / "labconfig/page_config.json").write_text(json.dumps({"disabledExtensions": disabled}))
    root = site.home / "lab"
    root.mkdir()
    server = Server(root, {**site.variables, "JUPYTER_CONFIG_PATH": str(config)}, app="jupyterlab")
    try:
        server.save("train.ipynb", SMALL, ["x = 6 * 7", "print(x)"])
        page.goto(f"http://127.0.0.1:{server.port}/lab/tree/train.ipynb?token={server.token}")
        outputs = page.locator(".jp-CodeCell .jp-OutputArea")
        status = page.locator("#jp-main-statusbar")

        def run_cell(number):
            page.locator(".jp-CodeCell .cm-content").nth(number).click()
            page.keyboard.press("Control+Enter")
            expect(outputs.nth(number)).to_contain_text("1st in line", timeout=PATIENCE)

        expect(status).to_contain_text("(slots) | Idle", timeout=PATIENCE)
        run_cell(0)
        expect(status).to_contain_text("(slots) | Busy")
        page.screenshot(path=tmp_path / "queued.png", clip=NOTEBOOK_AREA)

        page.reload()
        expect(status).to_contain_text("(slots) | Busy", timeout=PATIENCE)
        run_cell(1)
        assert len(site.sessions()) == 2
        blocker.shut_down()
        expect(outputs.nth(1)).to_have_text("42", timeout=PATIENCE)
        expect(status).to_contain_text("(slots) | Idle")
    finally:
        server.stop()
