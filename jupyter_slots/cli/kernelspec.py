"""`jupyter slots kernelspec`: copies of kernelspecs that run with slots of their own."""

import argparse
import json
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.paths import jupyter_data_dir
from pydantic import ValidationError

from ..client.choices import SpecChoice
from ..core.errors import ConflictError, InvalidError, NotFoundError
from ..core.fields import describe_problems
from .terminal import print_json, print_table, printable

Spec = dict[str, Any]

_STOCK = "slots-python3"
_IPYKERNEL = "python3 -m ipykernel_launcher -f {connection_file}"
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,199}", re.ASCII)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no arguments it lists the kernels that use slots."
    what = parser.add_mutually_exclusive_group()
    what.add_argument("kernel", nargs="?", help="an installed kernelspec to wrap")
    what.add_argument("--all", action="store_true", help="wrap every installed kernelspec")
    what.add_argument("--image", help="a container image that has a kernel")
    what.add_argument("--environment", help="an entry of the site's catalogue")
    what.add_argument("--list", action="store_true", help="list the kernels that use slots")
    what.add_argument("--remove", metavar="NAME", help="remove a kernelspec that uses slots")
    parser.add_argument("--json", action="store_true", help="list as JSON")

    size = parser.add_argument_group("size (by default, the site's default preset)")
    size.add_argument("--preset")
    size.add_argument("--cpu", help="such as 2 or 0.5")
    size.add_argument("--mem", help="such as 512M or 4G")
    size.add_argument("--gpu", help="such as 1 or 0.25")

    made = parser.add_argument_group("the new kernelspec")
    made.add_argument("--name", help="default: slots- and the source's name")
    made.add_argument("--display-name")
    made.add_argument("--command", help=f"the kernel's command in an image (default: {_IPYKERNEL})")
    made.add_argument("--language", help="the language of an image's kernel (default: python)")
    made.add_argument(
        "--sys-prefix", action="store_true", help="install in this environment, not for this user"
    )


def run(args: argparse.Namespace) -> int:
    folders = {name: Path(path) for name, path in KernelSpecManager().find_kernel_specs().items()}
    if args.remove is not None:
        _remove(args.remove, folders)
    elif args.image is not None or args.environment is not None:
        _wrap_image(args, folders)
    elif args.command or args.language:
        raise InvalidError("--command and --language go with --image or --environment.")
    elif args.all:
        return _wrap_all(args, folders)
    elif args.kernel is not None:
        _wrap(args.kernel.lower(), args, folders)
    elif _config(args) or args.name or args.display_name:
        raise InvalidError("Say what to wrap: a kernelspec's name, --all or --image IMAGE.")
    else:
        _list(folders, as_json=args.json)
    return 0


def _wrap_all(args: argparse.Namespace, folders: dict[str, Path]) -> int:
    if args.name or args.display_name:
        raise InvalidError("--name and --display-name are for one kernelspec, not for --all.")
    _config(args)
    status = 0
    for name, folder in sorted(folders.items()):
        try:
            if _provisioner(_read(folder)) is None:
                _wrap(name, args, folders)
        except (InvalidError, ConflictError) as error:
            print(f"Skipped {printable(name)}: {printable(str(error))}", file=sys.stderr)
            status = 1
    return status


def _wrap(name: str, args: argparse.Namespace, folders: dict[str, Path]) -> None:
    spec = _read(_find(name, folders))
    provisioner = _provisioner(spec)
    if provisioner not in (None, "slots"):
        raise ConflictError(f"{name} already has the provisioner {provisioner}. Choose another.")
    # Another size of a wrapped kernel runs in the same image.
    kept = {
        key: value for key, value in _own_config(spec).items() if key not in ("preset", "slots")
    }
    title = str(spec.get("display_name", name))
    title = re.sub(r" \(slots(: .*)?\)$", "", title) if provisioner else title
    _install(name.removeprefix("slots-"), title, spec, kept, folders[name], args, folders)


def _wrap_image(args: argparse.Namespace, folders: dict[str, Path]) -> None:
    try:
        argv = shlex.split(args.command or _IPYKERNEL)
    except ValueError as error:
        raise InvalidError(f"--command cannot be read: {error}.") from None
    if not any("{connection_file}" in argument for argument in argv):
        raise InvalidError(f"--command needs {{connection_file}}, as in '{_IPYKERNEL}'.")
    spec: Spec = {"argv": argv, "language": args.language or "python", "metadata": {}}
    if not args.command:
        spec["metadata"] = {"debugger": True}
    title = args.image or args.environment
    source = title.rpartition("/")[2].partition("@")[0] if title else ""
    _install(source, title, spec, {}, folders.get(_STOCK), args, folders)


def _install(
    source: str,
    title: str,
    spec: Spec,
    config: Spec,
    resources: Path | None,
    args: argparse.Namespace,
    folders: dict[str, Path],
) -> None:
    config = {**config, **_config(args)}
    size = [*filter(None, [args.preset]), *(f"{k} {v}" for k, v in config.get("slots", {}).items())]
    name = (
        args.name or re.sub(r"[^\w.]+", "-", " ".join(["slots", source, *size]), flags=re.A)
    ).lower()
    if not _NAME.fullmatch(name):
        raise InvalidError(
            f"{name!r} is no kernelspec name. Give --name letters, digits, . _ or -."
        )
    if name in folders and _provisioner(_read(folders[name])) != "slots":
        raise ConflictError(f"{name} exists and does not use slots. Choose another with --name.")
    provisioner = {"provisioner_name": "slots", "config": config}
    spec = {
        **spec,
        "display_name": args.display_name or f"{title} (slots{': ' * bool(size)}{', '.join(size)})",
        "metadata": {**spec.get("metadata", {}), "kernel_provisioner": provisioner},
    }
    data_dir = Path(sys.prefix, "share", "jupyter") if args.sys_prefix else Path(jupyter_data_dir())
    target = data_dir / "kernels" / name
    try:
        _write(target, spec, resources)
    except OSError as error:
        raise ConflictError(f"{target} cannot be written: {error}") from None
    print(printable(f'Installed {name}, shown as "{spec["display_name"]}", in {target}'))


def _write(target: Path, spec: Spec, resources: Path | None) -> None:
    """Built to one side first: `resources` may be the very folder that is replaced."""
    with tempfile.TemporaryDirectory() as scratch:
        for file in resources.rglob("*") if resources else ():
            if resources and file.is_file() and file != resources / "kernel.json":
                copy = Path(scratch, "spec", file.relative_to(resources))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        Path(scratch, "spec").mkdir(exist_ok=True)
        Path(scratch, "spec", "kernel.json").write_text(json.dumps(spec, indent=1) + "\n")
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            shutil.rmtree(target)
        shutil.move(Path(scratch, "spec"), target)


def _remove(name: str, folders: dict[str, Path]) -> None:
    folder = _find(name.lower(), folders)
    if _provisioner(_read(folder)) != "slots":
        raise ConflictError(f"{name} does not use slots. `jupyter kernelspec remove` removes it.")
    try:
        folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    except OSError as error:
        raise ConflictError(f"{folder} cannot be removed: {error.strerror}.") from None
    print(printable(f"Removed {folder}"))


def _list(folders: dict[str, Path], *, as_json: bool) -> None:
    found: list[Spec] = []
    for name, folder in sorted(folders.items()):
        try:
            spec = _read(folder)
        except InvalidError:
            continue
        if _provisioner(spec) == "slots":
            about = {"name": name, "display_name": str(spec.get("display_name", name))}
            found.append({**about, "config": _own_config(spec), "resource_dir": str(folder)})
    if as_json:
        print_json({"kernelspecs": found})
    else:
        rows = (
            [it["name"], it["display_name"], json.dumps(it["config"]), it["resource_dir"]]
            for it in found
        )
        print_table(["NAME", "SHOWN AS", "CONFIG", "FOLDER"], rows)


def _config(args: argparse.Namespace) -> Spec:
    def given(*names: str) -> Spec:
        return {name: value for name in names if (value := getattr(args, name)) is not None}

    config = given("preset", "image", "environment")
    if slots := given("cpu", "mem", "gpu"):
        config["slots"] = slots
    try:
        SpecChoice.model_validate(config)
    except ValidationError as error:
        raise InvalidError(describe_problems(error).removeprefix("slots: ")) from None
    return config


def _find(name: str, folders: dict[str, Path]) -> Path:
    if name not in folders:
        raise NotFoundError(
            f"No kernelspec is named {name}. There are: {', '.join(sorted(folders))}."
        )
    return folders[name]


def _read(folder: Path) -> Spec:
    file = folder / "kernel.json"
    if not file.exists():  # ipykernel's own, which jupyter_client makes up
        return dict(KernelSpecManager().get_kernel_spec("python3").to_dict())
    try:
        spec = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidError(f"{file} cannot be read: {error}") from None
    if not (isinstance(spec, dict) and isinstance(spec.get("metadata", {}), dict)):
        raise InvalidError(f"{file} is no kernelspec.")
    return spec


def _stanza(spec: Spec) -> Spec:
    stanza = spec.get("metadata", {}).get("kernel_provisioner")
    return stanza if isinstance(stanza, dict) else {}


def _provisioner(spec: Spec) -> str | None:
    name = _stanza(spec).get("provisioner_name")
    return None if name == "local-provisioner" else name


def _own_config(spec: Spec) -> Spec:
    config = _stanza(spec).get("config")
    return config if _provisioner(spec) and isinstance(config, dict) else {}
