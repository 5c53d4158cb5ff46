"""`jupyter slots kernelspec`, and the kernels that it makes."""

import json
import subprocess
import sys

import pytest

from jupyter_slots.cli import main
from tests.testbed.machine import need_program


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    folder = tmp_path / "kernels/julia"
    folder.mkdir(parents=True)
    spec = {"argv": ["{resource_dir}/run", "{connection_file}"], "display_name": "Julia"}
    spec |= {"language": "julia", "env": {"A": "1"}, "interrupt_mode": "message"}
    (folder / "kernel.json").write_text(json.dumps(spec | {"metadata": {"debugger": True}}))
    (folder / "run").touch(0o755)
    return folder.parent


def kernelspec(*args):
    return main(["kernelspec", *args])


def read(folder):
    spec = json.loads((folder / "kernel.json").read_text())
    return spec, spec["metadata"].pop("kernel_provisioner", {}).get("config")


def test_a_wrapped_kernelspec_keeps_all_else_and_can_be_listed_and_removed(kernels, capsys):
    assert kernelspec("Julia") == 0
    spec, config = read(kernels / "slots-julia")
    assert (spec, config) == (read(kernels / "julia")[0] | {"display_name": "Julia (slots)"}, {})
    assert (kernels / "slots-julia/run").stat().st_mode & 0o100

    assert kernelspec("slots-julia", "--name=slots-julia", "--mem=4G") == 0
    assert read(kernels / "slots-julia")[0]["display_name"] == "Julia (slots: mem 4G)"
    assert (kernels / "slots-julia/run").exists()
    capsys.readouterr()
    kernelspec("--list", "--json")
    listed = {it["name"]: it["config"] for it in json.loads(capsys.readouterr().out)["kernelspecs"]}
    assert listed["slots-julia"] == {"slots": {"mem": "4G"}}
    assert "julia" not in listed
    assert kernelspec("slots-julia", "--name=slots-julia", "--preload=a, b.c") == 0
    assert read(kernels / "slots-julia")[1] == {"slots": {"mem": "4G"}, "preload": ["a", "b.c"]}

    assert kernelspec("--remove", "slots-julia") == 0
    assert [folder.name for folder in kernels.iterdir()] == ["julia"]


def test_all_wraps_each_once_and_goes_past_a_broken_one(kernels, capsys):
    (kernels / "broken").mkdir()
    (kernels / "broken/kernel.json").write_text("{")
    for _ in range(2):
        assert kernelspec("--all", "--preset", "medium") == 1
    assert "Skipped broken" in capsys.readouterr().err
    made = {folder.name for folder in kernels.glob("slots-*")}
    assert {"slots-julia-medium", "slots-python3-medium"} <= made
    assert not any("medium-medium" in name for name in made)


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["nope"], "No kernelspec is named nope. There are: "),
        (["julia", "--mem", "4"], "mem: '4' is only 4 bytes"),
        (["julia", "--name", "../x"], "is no kernelspec name"),
        (["julia", "--name", "julia"], "does not use slots"),
        (["--remove", "julia"], "does not use slots"),
        (["--image", "r", "--command", "R"], "needs {connection_file}"),
        (["--image", ""], "image: "),
        (["--all", "--name", "x"], "not for --all"),
        (["--preset", "small"], "Say what to wrap"),
    ],
)
def test_mistakes_are_refused_and_change_nothing(kernels, capsys, args, said):
    before = {file: file.stat().st_mtime_ns for file in kernels.parent.rglob("*")}
    assert kernelspec(*args) == 1
    assert said in capsys.readouterr().err
    assert {file: file.stat().st_mtime_ns for file in kernels.parent.rglob("*")} == before


def test_an_image_runs_with_only_the_allowed_variables(server, site, kernel_image):
    site.cli("kernelspec", "--image", kernel_image, "--name", "image", "--mem", "300M")
    cell = server.open(kernel="image").run(
        "import os, sys; print(sys.executable, *map(os.getenv, ['MY_SETTING', 'MY_ALLOWED']))"
    )
    executable, *variables = cell.stdout.split()
    assert executable != sys.executable
    assert variables == ["None", "yes"]


def test_bash(server, site):
    command = [sys.executable, "-m", "bash_kernel.install", "--user"]
    subprocess.run(command, env=site.env, check=True)
    site.cli("kernelspec", "bash", "--mem", "300M", "--name", "slots-bash")
    notebook = server.open(kernel="slots-bash")
    assert notebook.run("echo $((MEM_LIMIT / 1048576))").stdout == "300"
    assert notebook.ask("kernel_info_request")["language_info"]["name"] == "bash"


@pytest.mark.slow
def test_r(server, site):
    command = [need_program("R", "r-cran-irkernel"), "--slave", "-e", "IRkernel::installspec()"]
    subprocess.run(command, env=site.env, check=True)
    site.cli("kernelspec", "ir")
    notebook = server.open(kernel="slots-ir")
    assert notebook.run("cat(sum(1:10), Sys.getenv('MEM_LIMIT'))").stdout == f"55 {2**31}"
    cell = notebook.start("cat(readline('name? '))")
    notebook.until(lambda: cell.of("input_request"))
    notebook.request("input_reply", {"value": "ada"}, "stdin")
    assert notebook.finish(cell).stdout == "ada"


def test_wrapping_all_leaves_the_stock_kernel_as_it_is(kernels):
    assert kernelspec("--all") == 0
    made = {folder.name for folder in kernels.glob("slots-*")}
    assert ("slots-julia" in made, "slots-python3" in made) == (True, False)


GENERATING_MANAGER = """
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager

class Generating(KernelSpecManager):
    def find_kernel_specs(self):
        return super().find_kernel_specs() | {"env-Lab": self.data_dir + "/kernels/julia",
                                              "bare": "", "faulty": ""}

    def get_kernel_spec(self, name):
        if name == "faulty":
            raise OSError("its environment is gone")
        if name not in ("env-Lab", "bare"):
            return super().get_kernel_spec(name)
        folder = self.find_kernel_specs()[name]
        return KernelSpec(argv=["activate", name], display_name=name, resource_dir=folder)

c.ServerApp.kernel_spec_manager_class = Generating
"""


@pytest.fixture
def configure(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("config")
    monkeypatch.setenv("JUPYTER_CONFIG_DIR", str(folder))
    return lambda text, name="jupyter_server_config.py": (folder / name).write_text(text)


@pytest.mark.parametrize("file", ["jupyter_server_config.py", "jupyter_lab_config.py"])
def test_kernels_that_only_the_server_lists_are_copied(kernels, configure, capsys, file):
    configure(GENERATING_MANAGER, file)
    assert kernelspec("--all") == 1
    assert "Skipped faulty: " in (said := capsys.readouterr().err)
    assert "its environment is gone" in said
    assert read(kernels / "slots-env-lab")[0]["argv"] == ["activate", "env-Lab"]
    assert (kernels / "slots-env-lab/run").exists()
    assert [file.name for file in (kernels / "slots-bare").iterdir()] == ["kernel.json"]
    assert kernelspec("env-Lab", "--name=lab") == 0
    assert read(kernels / "lab")[0]["argv"] == ["activate", "env-Lab"]


def test_all_names_each_kernel_that_it_does_not_copy(kernels, capsys):
    (kernels / "remote").mkdir()
    metadata = {"kernel_provisioner": {"provisioner_name": "ssh"}}
    (kernels / "remote/kernel.json").write_text(json.dumps({"argv": ["x"], "metadata": metadata}))
    assert kernelspec("--all") == 0
    said = capsys.readouterr().err
    assert "Skipped remote: it has the provisioner ssh, and a kernel can have only one." in said
    assert "Skipped python3: slots-python3 is its copy." in said
    assert "Skipped slots-python3: it uses slots already." in said


def test_a_server_whose_list_cannot_be_read_is_named_and_the_rest_is_copied(
    kernels, configure, capsys
):
    configure("c.ServerApp.kernel_spec_manager_class = 'uninstalled.Manager'")
    assert kernelspec("--all") == 1
    assert "uninstalled" in capsys.readouterr().err
    assert (kernels / "slots-julia").exists()
    assert kernelspec("julia", "--name=mine") == 0


def test_a_copy_that_the_server_would_hide_says_so(kernels, configure, capsys):
    configure("c.KernelSpecManager.allowed_kernelspecs = {'julia'}")
    assert kernelspec("julia") == 0
    assert "does not list slots-julia" in capsys.readouterr().err


RENAMING_MANAGER = """
from jupyter_client.kernelspec import KernelSpecManager

class Renaming(KernelSpecManager):
    def find_kernel_specs(self):
        return {f"conda-{name}": folder for name, folder in super().find_kernel_specs().items()}

c.ServerApp.kernel_spec_manager_class = Renaming
"""


def test_a_copy_that_the_server_lists_by_another_name_is_not_hidden(kernels, configure, capsys):
    configure(RENAMING_MANAGER)
    assert kernelspec("julia") == 0
    assert capsys.readouterr().err == ""
