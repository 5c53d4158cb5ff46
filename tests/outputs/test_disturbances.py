"""Run All, disturbed at seeded random moments, saves the notebook of an undisturbed run."""

import random
import shutil
import signal
import time
from dataclasses import dataclass

import pytest
from playwright.sync_api import expect

from jupyter_slots.core.outputs import marks
from tests.browser.lab import lab_server
from tests.cluster.cluster import Cluster
from tests.site import Site
from tests.testbed.machine import short_folder
from tests.waiting import wait_for

from .tab import PANEL, Document, gate, has_gap, results

# Each step takes a moment, so that a disturbance can fall anywhere.
CELLS = [
    """import struct, sys, time, zlib
from IPython.display import HTML, Image, clear_output

def steps(count):
    for number in range(count):
        time.sleep(0.06)
        yield number

def plot(shade):
    chunk = lambda tag, data: struct.pack('!I', len(data)) + tag + data + struct.pack(
        '!I', zlib.crc32(tag + data))
    rows = b''.join(bytes([0, *range(shade, shade + 40)]) for _ in range(20))
    head = chunk(b'IHDR', struct.pack('!2I5B', 40, 20, 8, 0, 0, 0, 0))
    body = chunk(b'IDAT', zlib.compress(rows)) + chunk(b'IEND', b'')
    return Image(b'\\x89PNG\\r\\n\\x1a\\n' + head + body)

status = display('begun', display_id=True)""",
    "for n in steps(20): print('line', n, file=[sys.stdout, sys.stderr][n % 7 > 5], flush=True)",
    "for n in steps(12): display(plot(10 * n))",
    "for n in steps(20): print(f'\\r{n + 1:2} of 20', end='', flush=True)",
    "for n in steps(12): clear_output(wait=True); display(HTML(f'<i>frame {n}</i>'))",
    "for n in steps(12): status.update(HTML(f'<b>step {n}</b>'))\n6 * 7",
    "for n in steps(20): print('more', n, flush=True)",
    "raise ValueError('the end')",
]
DISPLAY, UPDATER = 0, 5
DURATION = 6
OF_THE_PAGE = ["reload", "close", "cut"]
OF_THE_SERVER = ["stop server", "kill server"]
OF_THE_AGENT = ["stop agent", "kill agent"]
SIGNALS = {"stop": signal.SIGTERM, "kill": signal.SIGKILL}
ROUNDS, ROUNDS_IN_CI = 50, 1


@dataclass
class Stage:
    site: Site
    server: object
    stop_agent: object
    start_agent: object


@pytest.fixture(scope="module")
def personal(site, running_server):
    return Stage(site, running_server, site.stop, site.start)


@pytest.fixture(scope="module")
def shared(hosts):
    folder = short_folder()
    with Cluster(folder, hosts[:1]) as cluster:
        [machine] = cluster.machines
        # Its state is apart from any other server's, as on a user's own machine.
        variables = cluster.variables("bob") | {"JUPYTER_SLOTS_STATE_DIR": str(folder / "bob")}
        with lab_server(cluster.home("bob"), variables) as server:
            yield Stage(cluster.site, server, machine.stop, machine.start)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def undisturbed():
    """The results of each site's first run."""
    return {}


def plan(seed):
    """One of each kind in turn, and often more. They overlap when their times say so."""
    chance = random.Random(seed)
    kinds = [*OF_THE_PAGE, *OF_THE_SERVER, *OF_THE_AGENT]
    lead = kinds[(2 * seed + 2) % len(kinds)]
    groups = [group for group in (OF_THE_PAGE, OF_THE_SERVER, OF_THE_AGENT) if lead not in group]
    events = []
    for kind in [lead, *(chance.choice(group) for group in groups if chance.random() < 0.4)]:
        begins = chance.uniform(0, DURATION * 0.8)
        events += [(begins, kind, True), (begins + chance.uniform(0, DURATION / 2), kind, False)]
    return sorted(events)


def play(stage, open_tab, events):
    server, document = stage.server, Document(stage.server, CELLS)
    tab = open_tab(document)
    tab.run_all()
    expect(tab.output(DISPLAY)).to_contain_text("begun")
    began, server_is_up, page_is_due = time.monotonic(), True, False
    for at, kind, begins in events:
        time.sleep(max(0, began + at - time.monotonic()))
        match kind.split(), begins:
            case [how, "server"], True:
                server.stop(SIGNALS[how])
                server_is_up = False
            case [_, "server"], False:
                server.start()
                server_is_up = True
            case [how, "agent"], True:
                stage.stop_agent(SIGNALS[how])
            case [_, "agent"], False:
                stage.start_agent()
            case ["cut"], _:
                (tab.cut if begins else tab.mend)()
            case ["close"], True:
                tab.close()
            case _:
                page_is_due = (kind, begins) != ("reload", False) or page_is_due
        if page_is_due and server_is_up:
            page_is_due = False
            tab = open_tab(document) if tab.page.is_closed() else tab.reload()
    tab.until_finished()
    return tab


def pieces(outputs):
    """Lines and whole outputs, less the marks. A progress bar may have stopped anywhere."""
    found = []
    for output in outputs:
        if output["output_type"] == "stream":
            found += [line for line in output["text"].splitlines() if not line.endswith("of 20")]
        elif not marks.is_gap(output) and "frame" not in str(output.get("data")):
            found.append(output)
    return found


def differences(found, expected, *, gaps_allowed):
    """The cells that are neither as expected nor a marked part of that."""
    wrong = []
    for index, ((count, outputs), want) in enumerate(zip(found, expected, strict=True)):
        if (count, outputs) == want:
            continue
        marked = has_gap(outputs) or (index == DISPLAY and has_gap(found[UPDATER][1]))
        rest = iter(pieces(want[1]))
        part = index == DISPLAY or all(piece in rest for piece in pieces(outputs))
        if not (gaps_allowed and marked and part and count in (None, want[0])):
            wrong.append((index, count, outputs))
    return wrong


@pytest.mark.parametrize(
    "seed",
    [pytest.param(n, marks=[pytest.mark.slow] * (n >= ROUNDS_IN_CI)) for n in range(ROUNDS)],
)
@pytest.mark.parametrize("kind", ["personal", pytest.param("shared", marks=pytest.mark.cluster)])
def test_the_saved_notebook_is_that_of_an_undisturbed_run(
    request, kind, seed, open_tab, undisturbed
):
    stage = request.getfixturevalue(kind)
    request.addfinalizer(lambda: clear(stage))
    if kind not in undisturbed:
        tab = play(stage, open_tab, [])
        undisturbed[kind] = results(tab.save())
        assert [count for count, _ in undisturbed[kind]] == [*range(1, len(CELLS) + 1)]
        tab.close()
        clear(stage)
    events = plan(seed + ROUNDS * (kind == "shared"))
    tab = play(stage, open_tab, events)
    # Only an agent's absence can cost output, as it is what listens when nothing else does.
    gaps_allowed = any(name in OF_THE_AGENT for _, name, _ in events)

    def wrong():
        return differences(results(tab.save()), undisturbed[kind], gaps_allowed=gaps_allowed)

    try:
        wait_for(lambda: not wrong(), 20)  # a page that was cut off may be catching up still
    finally:
        print(events, "Cells with gaps:", sum(has_gap(o) for _, o in results(tab.save())))
        assert not wrong()
    expect(tab.notebook.get_by_text("no cell")).to_have_count(0)


@pytest.mark.slow
@pytest.mark.cluster
def test_a_cell_that_only_a_restarted_agent_heard_keeps_its_count(request, shared, open_tab):
    request.addfinalizer(lambda: clear(shared))
    ticks = "while not os.path.exists('go'): print('ti' + 'ck', flush=True); time.sleep(0.1)"
    first = f"import os, time; print('early', flush=True)\n{gate('tick')}{ticks}"
    document = Document(shared.server, [first, "print('late'); open('done', 'w').close()"])
    tab = open_tab(document)
    tab.run_all()
    expect(tab.output(0)).to_contain_text("early")
    tab.page.evaluate(f"void (window.replied = {PANEL}.content.widgets[1].outputArea.future.done)")

    def agent_has_heard():
        journals = (shared.site.folder.parent / "agents").rglob("*.outputs")
        return any(b"tick\\n" in journal.read_bytes() for journal in journals)

    shared.server.process.send_signal(signal.SIGSTOP)
    try:
        shared.stop_agent(signal.SIGKILL)
        shared.start_agent()
        document.let("tick")
        wait_for(agent_has_heard)
        document.let("go")
        wait_for((document.folder / "done").exists)
    finally:
        shared.server.process.send_signal(signal.SIGCONT)
    expect(tab.output(1)).to_have_text("late")
    tab.page.evaluate("replied.then(() => {})")  # that reply is made up, and has no count
    expect(tab.prompt(1)).to_have_text("[2]:")


def clear(stage):
    if stage.server.process.poll() is not None:
        stage.server.start()
    stage.server.shut_down_kernels()
    for session in stage.site.sessions():
        stage.site.client.cancel(session.id)
