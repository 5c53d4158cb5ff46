"""The picker's offer to import a notebook's leading imports ahead."""

import re

from playwright.sync_api import expect

from tests.waiting import wait_for

from .lab import button

CELLS = [
    '"""About this notebook."""\nimport os, sys  # the standard library\n%matplotlib inline',
    "import pandas as pd\nfrom sklearn import (\n linear_model, # module\n clone,\n)\nimport mine",
    "os.environ['LATE'] = '1'\nimport jupyter_server.serverapp",
    "",
]
PRELOADED = "import sys; print(sorted({'pandas', 'sklearn.linear_model', 'mine'} & {*sys.modules}))"


def test_one_click_preloads_the_leading_imports_and_the_kernel_keeps_its_session(lab, site):
    def restart_and_ask():
        generation = site.sessions()[0].kernels[0].generation
        lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        wait_for(lambda: site.sessions()[0].kernels[0].generation > generation)
        lab.wait_for_kernel()
        lab.run(PRELOADED)

    (lab.server.root / "mine.py").write_text("import time; time.sleep(0.3)")
    lab.go().open("imports.ipynb", {"preset": "small"}, CELLS)
    lab.size_button.click()
    offer = lab.panel.locator(".jp-Slots-preload")
    expect(offer).to_contain_text("Once the imports at the top have run")
    lab.command("notebook:run-all-cells")
    expect(
        offer.get_by_text("Import ahead: pandas, sklearn.linear_model", exact=True)
    ).to_be_visible()
    expect(offer).to_contain_text(re.compile(r"Saves [\d.]+\ss at each restart.*up to [\d.]+\sMiB"))
    wait_for(lambda: "jupyter_server" in str(site.sessions()[0].kernels[0].imports))
    lab.assert_accessible()

    [before] = site.sessions()
    lab.command("docmanager:save")
    button(offer, "Preload").click()
    expect(offer).to_contain_text("The next restart imports them")
    chosen = {"preset": "small", "preload": ["pandas", "sklearn.linear_model"]}
    wait_for(lambda: lab.saved_choice("imports.ipynb") == chosen)
    restart_and_ask()
    expect(lab.outputs.last).to_have_text("['pandas', 'sklearn.linear_model']")
    expect(offer).to_contain_text(re.compile(r"Preload: pandas, sklearn.linear_model\s*Saves"))

    button(offer, "Turn preloading off").click()
    expect(offer).not_to_contain_text("Preload:")
    restart_and_ask()
    expect(lab.outputs.last).to_have_text("[]")
    assert [session.id for session in site.sessions()] == [before.id]
