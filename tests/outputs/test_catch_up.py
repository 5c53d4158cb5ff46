"""A notebook's record is completed from an agent's, through a manager that may fail."""

from datetime import UTC, datetime

import pytest

from jupyter_slots.client.outputs import catch_up
from jupyter_slots.core.errors import NotFoundError, UnauthenticatedError, UnavailableError
from jupyter_slots.core.outputs import marks
from jupyter_slots.core.outputs.collector import Collector
from jupyter_slots.core.outputs.execution import Execution, RunState
from jupyter_slots.core.outputs.journal import Journal
from jupyter_slots.core.outputs.record import OutputRecord
from jupyter_slots.core.views import Kernel, Log, Session
from tests.core.outputs.test_record import Kernel as Agent
from tests.core.outputs.test_record import shown


class Scene:
    """One cell that is behind, and the manager through which its agent's journal is read."""

    def __init__(self, folder):
        self.agent, self.status, self.error = Agent(), "RUNNING", None
        self.snapshot = None
        self.agent.collector = Collector(self.agent.record, keeps_updates=True)
        self.journal = Journal(folder / "journal", self.agent.record)
        self.theirs = self.agent.run()
        self.ours = Execution(self.theirs.id, session="s", state=RunState.RUNNING, started="0")
        self.ours.behind = self.ours.mirrored = True
        self.record = OutputRecord()
        self.record.add(self.ours)
        self._catch_up = catch_up.CatchUp(self.record, self, "s")

    def read(self):
        self._catch_up.read()
        return self.ours.state, shown(self.ours)

    def session(self, id):
        about = {"name": "", "kind": "interactive", "user": "u", "slots": {}, "version": 1}
        kernels = [Kernel(id="k", agent="a", slots={}, phase="RUNNING")]
        about |= {"kernels": kernels, "created_at": datetime.now(UTC), "snapshot": self.snapshot}
        return Session(id=id, status=self.status, reason="Its machine was lost.", **about)

    def outputs(self, id, offset):
        if self.error:
            raise self.error("No.")
        self.journal.flush()
        start, _, text = self.journal.path.read_text().partition("\n")
        return Log(text=text[max(offset - int(start), 0) :], next_offset=self.journal.end)


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


@pytest.mark.parametrize("error", [UnavailableError, UnauthenticatedError])
def test_a_passing_error_costs_nothing(scene, error):
    scene.agent.print(scene.theirs, "all")
    scene.error = error
    assert scene.read() == ("running", "")
    scene.error = None
    assert scene.read() == ("running", "all")


def test_a_cell_ends_with_a_gap_if_its_agent_keeps_no_journal(scene):
    scene.error = NotFoundError
    assert scene.read() == ("running", "")
    scene.ours.passed = True
    scene.read()
    assert (scene.ours.state, scene.ours.has_gap, scene.ours.behind) == ("done", True, False)


def test_a_cell_on_a_lost_machine_ends_and_gets_its_outputs_if_that_returns(scene, monkeypatch):
    monkeypatch.setattr(catch_up, "_PATIENCE", -1)
    scene.agent.print(scene.theirs, "all")
    scene.agent.say(scene.theirs, "status", execution_state="idle")
    scene.status, scene.error = "TERMINATED", UnavailableError
    scene._catch_up.read()
    assert (scene.ours.state, scene.ours.has_gap) == ("done", True)
    assert scene.ours.pieces[-1].output["evalue"] == "Its machine was lost."
    scene.error = None
    assert scene.read() == ("done", "all")


@pytest.mark.parametrize("error", [None, UnavailableError], ids=["agent is there", "agent is away"])
def test_cells_whose_kernel_went_to_sleep_neither_died_nor_failed_to_run(scene, monkeypatch, error):
    monkeypatch.setattr(catch_up, "_PATIENCE", -1)
    scene.record.add(queued := Execution("queued", session="s", behind=True))
    scene.status, scene.error = "TERMINATED", error
    scene.snapshot = {"state": "asleep", "reason": "", "size": 1}
    scene._catch_up.read()
    assert (scene.ours.state, shown(scene.ours)) == ("done", f"<[{marks.LOST}]>")
    assert (queued.state, shown(queued)) == ("done", f"<[{marks.UNKNOWN}]>")


def test_a_display_is_still_updated_after_a_gap(scene):
    scene.theirs.mark_gap("gap")
    for text, kind in (("0%", "display_data"), ("50%", "update_display_data")):
        scene.agent.display(scene.theirs, text, "bar", kind)
        assert scene.read() == ("running", f"<[gap]><{text}>")


def test_what_its_owner_has_cleared_does_not_come_back(scene):
    scene.agent.display(scene.theirs, "plot")
    scene.agent.print(scene.theirs, "secret\n")
    scene.read()
    scene.ours.clear()
    for expected in ("next\n", "next\nnext\n"):
        scene.agent.print(scene.theirs, "next\n")
        assert scene.read() == ("running", expected)


def test_answers_to_input_stay_between_what_was_printed_before_and_after(scene):
    expected = ""
    for number in "12":
        scene.agent.print(scene.theirs, f"before {number}\n")
        scene.read()
        scene.ours.write("stdin", f"answer {number}\n")
        scene.agent.print(scene.theirs, f"after {number}\n")
        expected += f"before {number}\nanswer {number}\nafter {number}\n"
        scene.read()
        assert "".join(piece.output["text"] for piece in scene.ours.pieces) == expected


def test_the_missed_text_of_a_cell_that_died_is_what_it_printed_unwatched(scene):
    scene.agent.print(scene.theirs, "seen\n")
    scene.theirs.missed = True
    scene.agent.print(scene.theirs, "unseen\n")
    scene.status = "TERMINATED"
    scene._catch_up.read()
    assert (scene.ours.state, scene.ours.unseen_text(1000)) == ("done", "unseen\n")


@pytest.mark.parametrize(
    ("facts", "expected"),
    [({}, "<A2><B1>"), ({"updated": "9"}, "<a><b>"), ({"generation": 1}, "<a><b>")],
    ids=["older", "heard since", "of another process"],
)
def test_a_later_cell_updates_displays_that_a_restarted_agent_never_knew(scene, facts, expected):
    earlier = Execution("earlier", session="s", state=RunState.DONE, **facts)
    for id in "ab":
        earlier.add({"output_type": "display_data", "data": {"text/plain": id}}, display_id=id)
    scene.record.add(earlier)
    for text, id in [("A1", "a"), ("B1", "b"), ("A2", "a"), ("nowhere", "c")]:
        scene.agent.display(scene.theirs, text, id, "update_display_data")
    assert scene.read() == ("running", "")
    assert shown(earlier) == expected
    assert len(scene.record.executions) == 2
