"""Where a kernel's size and variables come from."""

import json
from dataclasses import replace

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpec

from jupyter_slots.client.choices import Choice, SpecChoice, notebook_metadata
from jupyter_slots.client.variables import kernel_variables
from jupyter_slots.core.errors import InvalidError
from jupyter_slots.core.views import Me
from jupyter_slots_provisioner.request import LaunchRequest

METADATA = {"preset": "größe", "slots": {"cpu": 2}}


def notebook_text(slots):
    cell = nbformat.v4.new_code_cell('\n "metadata": {"slots": 1}', metadata={"slots": "a cell's"})
    return nbformat.writes(nbformat.v4.new_notebook(cells=[cell], metadata={"slots": slots}))


@pytest.fixture
def order(tmp_path):
    return LaunchRequest(
        spec=KernelSpec(resource_dir="/specs/mine"),
        config={"slots": {"mem": "1G"}, "image": "mine:1", "group": "lab"},
        argv=[],
        cwd=tmp_path,
        environ={},
        session_environ={"JPY_SESSION_NAME": "a.ipynb"},
        server_root=tmp_path,
        data_folders=[],
        allowed_variables=[],
        picked=None,
    )


def test_a_notebooks_mounts_replace_its_kernelspecs_even_if_they_are_none(order, tmp_path):
    order = replace(order, config={"mounts": ["data"]})
    assert order.choice().mounts == ["data"]
    (tmp_path / "a.ipynb").write_text(notebook_text({"mounts": []}))
    assert order.choice().mounts == []


def test_a_notebooks_preload_replaces_its_kernelspecs_and_an_older_manager_gets_none(
    order, tmp_path
):
    order = replace(order, config={"preload": ["pandas"]})
    assert order.choice().preload == ["pandas"]
    (tmp_path / "a.ipynb").write_text(notebook_text({"preload": []}))
    assert order.choice().preload == []
    (tmp_path / "a.ipynb").write_text(notebook_text({"preload": [" a.b ", "größe", "a.b"]}))
    site = {"role": "user", "domain": "", "groups": [], "version": "", "default_preset": "small"}
    for takes_it, sent in [(True, ["a.b", "größe"]), (False, None)]:
        me = Me(user="ada", personal=True, preload=takes_it, **site)
        assert order.session_request(me, order.choice(), "key").preload == sent


@pytest.mark.parametrize(
    ("preload", "said"),
    [
        ("pandas", "it is a list of modules"),
        ([1], "it is a list of modules"),
        (["scikit-learn"], "'scikit-learn' is no module's name"),
        (["os; os.system('x')"], "is no module's name"),
        ([".local"], "is no module's name"),
        (["pip.__main__"], "would run a program"),
        ([f"m{n}" for n in range(65)], "the most is 64"),
    ],
)
def test_a_preload_that_names_no_modules_is_refused(order, tmp_path, preload, said):
    (tmp_path / "a.ipynb").write_text(notebook_text({"preload": preload}))
    with pytest.raises(InvalidError, match=f"preload: .*{said}"):
        order.choice()


def test_each_source_of_a_size_outranks_the_next_whole(order, tmp_path):
    def size(order):
        choice = order.choice()
        assert (choice.image, choice.group) == ("mine:1", "lab")
        return choice.preset, choice.slots

    assert size(order) == (None, {"mem": 2**30})
    order = replace(order, environ={"JUPYTER_SLOTS_PRESET": " medium "})
    assert size(order) == ("medium", {})
    (tmp_path / "a.ipynb").write_text(notebook_text({"slots": {"gpu": 0.5}}))
    assert size(order) == (None, {"cuda.shares": 0.5})
    assert size(replace(order, server_root=None)) == ("medium", {})
    assert size(replace(order, picked=Choice(preset="large"))) == ("large", {})
    assert size(replace(order, picked=Choice())) == ("medium", {})


def test_a_catalogue_environment_takes_the_place_of_the_kernelspecs_image(order):
    choice = replace(order, picked=Choice(environment="torch")).choice()
    assert (choice.environment, choice.image) == ("torch", None)


def test_a_notebook_in_the_middle_of_a_save_changes_no_size(order, tmp_path):
    text = notebook_text({"preset": "large"})
    (tmp_path / "a.ipynb").write_text(text)
    before = order.choice()
    for length in (0, 30, text.index("large"), text.index("}") + 1):
        (tmp_path / "a.ipynb").write_text(text[:length])
        assert order.choice(unreadable=before) == before


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text)).encode(),
        lambda text: json.dumps(json.loads(text), indent=2).encode(),
        lambda text: json.dumps(dict(reversed(json.loads(text).items())), indent=1).encode(),
    ],
)
def test_metadata_is_found_however_the_notebook_was_saved(tmp_path, encode):
    (tmp_path / "a.ipynb").write_bytes(encode(notebook_text(METADATA)))
    assert notebook_metadata(tmp_path / "a.ipynb") == METADATA


@pytest.mark.parametrize(
    "slots", [[], "small", 4, {"image": "x"}, {"preset": 3}, {"slots": "2G"}, {"slots": {"mem": 4}}]
)
def test_bad_metadata_is_refused_by_name(order, tmp_path, slots):
    (tmp_path / "a.ipynb").write_text(notebook_text(slots))
    with pytest.raises(InvalidError, match=r"This notebook's metadata\.slots"):
        order.choice()


def test_a_dashboards_link_is_set_only_under_our_extension_and_never_replaces_the_users(order):
    def links(order):
        about = {"user": "u", "role": "user", "domain": "d", "groups": [], "version": ""}
        me = Me(**about, personal=True, default_preset="small")
        found = order.variables(me, SpecChoice(), "id")
        return found.get("TENSORBOARD_PROXY_URL"), found.get("DASK_DISTRIBUTED__DASHBOARD__LINK")

    assert links(order) == (None, None)
    order = replace(order, ports_url="/ports", environ={"TENSORBOARD_PROXY_URL": "/mine"})
    assert links(order) == ("/mine", "/ports/id/{port}/status")


def test_no_setting_lets_a_token_or_a_key_through():
    names = (
        "JUPYTER_TOKEN JUPYTERHUB_API_TOKEN JPY_API_TOKEN JUPYTER_SLOTS_SECRET_KEY JPY_PARENT_PID"
    )
    environ = dict.fromkeys([*names.split(), "HF_TOKEN"], "1")
    assert kernel_variables(environ, everything=True) == {"HF_TOKEN": "1"}
    assert kernel_variables(environ, everything=False, allowed=["*"]) == {"HF_TOKEN": "1"}


def test_an_image_gets_proxies_certificates_and_what_is_allowed():
    wanted = dict.fromkeys(["https_proxy", "NO_PROXY", "SSL_CERT_FILE", "AWS_REGION"], "1")
    environ = wanted | {"PATH": "/host", "HF_TOKEN": "1"}
    assert kernel_variables(environ, everything=False, allowed=["AWS_*"]) == wanted


def test_a_variable_that_cannot_be_sent_is_left_out():
    environ = {"LATIN": "caf\udce9", "HUGE": "x" * 2**17, "FINE": "café"}
    assert kernel_variables(environ, everything=True) == {"FINE": "café"}
