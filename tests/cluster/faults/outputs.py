"""Cells that print numbered lines, of which the notebook's record must hold each once, in order.

A cell's page stays, or is closed, or its Jupyter server is stopped or killed and started again.
"""

import signal
import time
from contextlib import suppress
from itertools import pairwise

from jupyter_slots.core.outputs import marks
from jupyter_slots.core.outputs.execution import RunState
from tests.cluster.faults.jupyter import JupyterServer
from tests.cluster.faults.workload import PATIENCE, Workload
from tests.waiting import wait_for

LINES = 30
IN_FLIGHT = 2  # lines that a kernel may not have sent yet when it is killed
GAP, DEATH = "gap", "death"
CELL = """
import os, time
for line in range({lines}):
    print({name!r}, line, flush=True)
    with open("printed", "a") as file:
        print({name!r}, line, os.environ["SLOTS_KERNEL_ID"], file=file)
    time.sleep({pause})
del file
"""
AUDIENCES = ["watched"] * 2 + ["page closed"] * 3 + ["server stopped", "server killed"]
SIGNALS = {"server stopped": signal.SIGTERM, "server killed": signal.SIGKILL}


class Outputs(Workload):
    def __init__(self, run):
        super().__init__(run)
        self._server = JupyterServer(run.cluster.folder / "jupyter", self.home)
        self._number = 0

    def step(self):
        self._number += 1
        name, began = f"cell-{self._number}", time.monotonic()
        audience = self.chance.choice(AUDIENCES)
        (self.home / "printed").unlink(missing_ok=True)
        self._server.open_notebook()
        code = CELL.format(name=name, lines=LINES, pause=self.chance.choice([0.05, 0.2]))
        id = self._server.send(code, cell=f"cell-{self._number % 20}")
        # Nothing is promised of a cell whose server is killed within a moment of sending it.
        wait_for(lambda: self._server.recorded(id), PATIENCE)
        if self.chance.random() < 0.8:  # or else it may still be waiting for its kernel
            wait_for(
                lambda: self.written("printed") or not self._server.recorded(id).is_open, PATIENCE
            )
        time.sleep(self.chance.uniform(0, 2))
        if audience == "page closed":
            self._server.close_page()
        elif audience in SIGNALS:
            self._server.stop(SIGNALS[audience])
            self.run.calm.wait(self.chance.choice([0, 5]))
            self._server.open_notebook()
        self._check(name, f"{name} ({audience})", self._await_end(id), began)
        self.report.count(f"recorded cells, {audience}")
        self.report.count("recorded cells")
        self.run.calm.wait(self.chance.choice([0, 2]))

    def finish(self):
        wait_for(self.run.sleeps.are_over, PATIENCE)
        # A server that has just started must first find the kernel that it is to shut down.
        self._server.open_notebook()
        self._await_end(self._server.send("pass", cell="last"))
        self._server.shut_down_kernel()

    def kill(self):
        self._server.stop(signal.SIGKILL)

    def _await_end(self, id):
        def has_ended():
            time.sleep(0.25)
            execution = self._server.recorded(id)
            return execution and not (execution.is_open or execution.behind) and execution

        with suppress(TimeoutError):
            return wait_for(has_ended, PATIENCE)
        raise TimeoutError(f"A cell never ends in the record: {self._server.recorded(id)}")

    def _check(self, name, title, execution, began):
        printed = [words for words in self.written("printed") if words[0] == name]
        shown = _shown(name, execution)
        told = f"{title} printed {len(printed)} lines, and its record has {shown}"
        died = DEATH in shown
        if [int(words[1]) for words in printed] != list(range(len(printed))):
            self.report.violation(f"{title} ran twice")
        elif not printed:
            self.report.note(
                "recorded cells that did not run", f"{title} is {execution.state} {shown}"
            )
            if execution.state is not RunState.NOT_RUN and not shown:
                self.report.violation(f"{title} did not run, and its record does not say so")
        elif died and printed[0][2] not in self.faults.doomed:
            self.report.violation(f"{title} died, though not with its engine: {execution}")
        elif execution.state is RunState.NOT_RUN:
            self.report.violation(f"{title} ran, and its record says that it did not")
        elif problem := find_problem(shown, len(printed) - IN_FLIGHT if died else LINES):
            self.report.violation(f"{told}: {problem}")
        elif GAP in shown:
            self.report.count("recorded cells with a gap")
            lost = sum(isinstance(each, int) for each in shown) < len(printed) - IN_FLIGHT * died
            machine = self.run.audit.machine_of(printed[0][2])
            if lost and not self.faults.struck(began, ["agent"], machine):
                self.report.violation(f"{told}, though its agent was listening")


def find_problem(shown, lines):
    """What is wrong with these line numbers and marks, which should reach to `lines`."""
    if strange := [
        each for each in shown if not isinstance(each, int) and each not in (GAP, DEATH)
    ]:
        return f"it never put out {strange}"
    numbers = [(place, each) for place, each in enumerate(shown) if isinstance(each, int)]
    end = (len(shown), max([lines, *(number + 1 for _, number in numbers)]))
    for (start, before), (stop, after) in pairwise([(-1, -1), *numbers, end]):
        if after <= before:
            return f"line {after} is repeated or out of order"
        if after > before + 1 and GAP not in shown[start + 1 : stop]:
            return f"line {before + 1} is missing, with no mark"
    return None


def _shown(name, execution):
    """Each line's number, GAP and DEATH, and anything else as text."""
    text = ""
    for output in (piece.output for piece in execution.pieces):
        if marks.is_gap(output):
            text += f"\n{GAP}\n"
        elif output.get("ename") == marks.DEATH:
            text += f"\n{DEATH}\n"
        elif not marks.is_notice(output):
            text += output.get("text") or f"\n{output}\n"
    lines = (line.removeprefix(f"{name} ") for line in text.splitlines() if line)
    return [int(line) if line.isdigit() else line for line in lines]
