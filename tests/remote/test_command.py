import pytest

from jupyter_slots.agent.enrolment import Enrolment
from jupyter_slots.cli import main

TOKEN = f"slots.{'0' * 32}"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "has joined no site"),
        (["--manager", "https://localhost:1"], "jupyter slots agent token"),
        (["--manager", "https://localhost:1", "--token", TOKEN[:-1]], "not a join token"),
        (["--manager", "localhost:1", "--token", TOKEN], "Write it like https://"),
        (["--manager", "https://localhost:1", "--token", TOKEN, "--name", ""], "name"),
        (["--AgentConfig.runtime=podman"], "runtime"),
        (["down", "gpu-01"], "--core"),
        (["token", "--lifetime", "soon"], "not a duration"),
    ],
)
def test_a_mistake_is_explained(tmp_path, capsys, words, complaint):
    assert main(["agent", "--state-dir", str(tmp_path), *words]) == 1
    assert complaint in capsys.readouterr().err


def test_an_agent_beside_its_manager_is_reached_by_the_same_name():
    enrolment = Enrolment(name="a", scaling_group="b").directed("https://localhost:1", None)
    assert enrolment.own_address() == "localhost"


def test_a_machine_that_has_joined_cannot_just_change_its_name(tmp_path, capsys):
    Enrolment(name="gpu-01", scaling_group="default", secret="s").save(tmp_path)
    assert main(["agent", "--state-dir", str(tmp_path), "--name", "gpu-02"]) == 1
    assert "joined as 'gpu-01'" in capsys.readouterr().err
    (tmp_path / "enrolment.json").write_text("{")
    assert main(["agent", "--state-dir", str(tmp_path)]) == 1
    assert "is damaged" in capsys.readouterr().err
