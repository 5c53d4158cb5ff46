"""A running kernel does all that a local one does."""

import json
import sys

import pytest

from tests.provisioner.frontend import WEB_APPLICATION
from tests.waiting import wait_for


@pytest.fixture(scope="module")
def notebook(running_server):
    (running_server.root / "work").mkdir()
    notebook = running_server.open({"slots": {"mem": "1G"}}, name="work/Größe 1.ipynb")
    yield notebook
    notebook.shut_down()


def test_no_early_output_is_lost_and_the_first_cell_is_the_first(notebook):
    cell = notebook.run("print('early')")
    assert (cell.stdout, cell.stderr, cell.reply["execution_count"]) == ("early", "", 1)
    assert cell.of("execute_input") == [{"code": "print('early')", "execution_count": 1}]


def test_it_runs_beside_its_notebook_in_the_servers_python(notebook, site):
    (site.folder / "data/rows.csv").write_text("1,2")
    cell = notebook.run(
        "import os, sys; print(os.getcwd(), sys.executable, __session__, "
        "open('../../data/rows.csv').read(), sep='\\n')"
    )
    folder = notebook.server.root / "work"
    expected = [folder, sys.executable, folder / "Größe 1.ipynb", "1,2"]
    assert cell.stdout.splitlines() == [*map(str, expected)]


def test_it_has_the_servers_variables_but_not_its_token(notebook):
    variables = notebook.run("import os, json; print(json.dumps(dict(os.environ)))").stdout
    assert json.loads(variables)["MY_SETTING"] == "mine"
    assert notebook.server.token not in variables


def test_input_goes_to_the_tab_that_asked(notebook):
    other = notebook.another_tab()
    cell = other.start("print(input('name? ').upper())")
    assert other.until(lambda: cell.of("input_request"))[0]["prompt"] == "name? "
    other.request("input_reply", {"value": "ada"}, "stdin")
    assert other.finish(cell).stdout == "ADA"
    notebook.until(lambda: any("ADA" in stream["text"] for stream in notebook.heard("stream")))
    assert notebook.heard("input_request") == []
    other.socket.close()


def test_completion_and_inspection(notebook):
    notebook.run("remarkable = 1")
    asked = {"code": "remarkable", "cursor_pos": 6}
    assert "remarkable" in notebook.ask("complete_request", asked)["matches"]
    assert notebook.ask("inspect_request", asked | {"detail_level": 0})["found"]


def test_widgets_carry_state_and_buffers(notebook):
    cell = notebook.run(
        "import ipywidgets as w; slider = w.IntSlider(); image = w.Image(value=b'\\0\\xff')"
    )
    opened = [m for m in cell.messages if m["header"]["msg_type"] == "comm_open"]
    by_model = {m["content"]["data"]["state"]["_model_name"]: m for m in opened}
    assert by_model["ImageModel"]["buffers"] == [b"\0\xff"]
    update = {"method": "update", "state": {"value": 7}, "buffer_paths": []}
    comm_id = by_model["IntSliderModel"]["content"]["comm_id"]
    notebook.request("comm_msg", {"comm_id": comm_id, "data": update})
    assert notebook.run("print(slider.value)").stdout == "7"


def test_a_subshell_answers_while_a_cell_runs(notebook):
    subshell = notebook.ask("create_subshell_request", channel="control")["subshell_id"]
    notebook.run("import threading; released = threading.Event()")
    main = notebook.start("print(released.wait(60))")
    notebook.run("released.set()", header={"subshell_id": subshell})
    assert notebook.finish(main).stdout == "True"


def test_interrupt(notebook):
    cell = notebook.start("import time; print('on', flush=True); time.sleep(600)")
    notebook.until(lambda: cell.stdout)
    notebook.interrupt()
    assert "KeyboardInterrupt" in notebook.finish(cell).error


def test_large_and_many_outputs_arrive_whole_and_in_order(notebook):
    assert notebook.run("print('x' * 30_000_000)").stdout == "x" * 30_000_000
    # ipykernel itself drops what is more than 1,000 messages ahead of a stalled server.
    cell = notebook.run("for n in range(900): display(n)")
    assert cell.display.split() == [*map(str, range(900))]


def test_the_debugger_stops_at_a_breakpoint(notebook):
    assert notebook.debug("initialize", adapterID="python", linesStartAt1=True)["success"]
    assert notebook.debug("attach")["success"]
    code = "a = 41\na += 1\nprint(a)"
    source = {"path": notebook.debug("dumpCell", code=code)["body"]["sourcePath"]}
    notebook.debug("setBreakpoints", source=source, breakpoints=[{"line": 2}])
    notebook.debug("configurationDone")
    cell = notebook.start(code)
    [stop] = notebook.until(
        lambda: [event for event in notebook.heard("debug_event") if event["event"] == "stopped"]
    )
    thread = stop["body"]["threadId"]
    assert notebook.debug("stackTrace", threadId=thread)["body"]["stackFrames"][0]["line"] == 2
    notebook.debug("continue", threadId=thread)
    assert notebook.finish(cell).stdout == "42"
    notebook.debug("disconnect", terminateDebuggee=False)


def test_a_running_cell_outlives_the_manager(notebook, site):
    before = site.sessions()
    cell = notebook.start("import time; print('on', flush=True); time.sleep(600)")
    notebook.until(lambda: cell.stdout)
    site.kill()
    notebook.interrupt()
    assert "KeyboardInterrupt" in notebook.finish(cell).error
    assert notebook.run("print(time.__name__)").stdout == "time"
    wait_for(lambda: site.manager)  # the provisioner starts another
    assert [session.id for session in site.sessions()] == [session.id for session in before]


def test_a_web_port_opens_through_the_server(notebook, running_server):
    port = notebook.run(WEB_APPLICATION).stdout
    path = f"/slots/ports/{notebook.kernel_id}/{port}/hello.json"
    assert running_server.call("GET", path) == ["hello"]
