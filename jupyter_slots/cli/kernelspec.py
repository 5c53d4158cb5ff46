"""`jupyter slots kernelspec`: copies of kernelspecs that run with slots of their own."""

import argparse
import json
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from jupyter_core.paths import jupyter_data_dir
from pydantic import ValidationError

from ..client.choices import SpecChoice
from ..client.kernelspec_files import Json, Kernelspec, remove
from ..core.errors import ConflictError, InvalidError, NotFoundError
from ..core.fields import describe_problems
from .job_options import add_worker_arguments, given, read_workers
from .kernelspec_sources import Folders, Sources, installed
from .terminal import print_json, print_table, printable

_STOCK = "slots-python3"
_IPYKERNEL = "python3 -m ipykernel_launcher -f {connection_file}"
_ONLY_ONE = "and a kernel can have only one"
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,199}", re.ASCII)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no arguments it lists the kernels that use slots."
    what = parser.add_mutually_exclusive_group()
    what.add_argument("kernel", nargs="?", help="an installed kernelspec to wrap")
    what.add_argument("--all", action="store_true", help="wrap every kernel that Jupyter lists")
    what.add_argument("--image", help="a container image that has a kernel")
    what.add_argument("--environment", help="an entry of the site's catalogue")
    what.add_argument("--list", action="store_true", help="list the kernels that use slots")
    what.add_argument("--remove", metavar="NAME", help="remove a kernelspec that uses slots")
    parser.add_argument("--json", action="store_true", help="list as JSON")

    size = parser.add_argument_group("size (by default, the site's default preset)")
    size.add_argument("--preset", help="a named size, such as medium")
    size.add_argument("--cpu", help="such as 2 or 0.5")
    size.add_argument("--mem", help="such as 512M or 4G")
    size.add_argument("--gpu", help="such as 1 or 0.25")
    add_worker_arguments(size.add_argument)

    made = parser.add_argument_group("the new kernelspec")
    made.add_argument("--name", help="default: slots- and the source's name")
    made.add_argument("--display-name", help="its name in the launcher")
    made.add_argument("--command", help=f"the kernel's command in an image (default: {_IPYKERNEL})")
    made.add_argument("--language", help="the language of an image's kernel (default: python)")
    made.add_argument(
        "--preload", metavar="MODULES", help="to import ahead, such as pandas,matplotlib.pyplot"
    )
    made.add_argument(
        "--launcher",
        action="store_true",
        help="for editors that ignore provisioners, as VS Code does",
    )
    made.add_argument(
        "--sys-prefix", action="store_true", help="install in this environment, not for this user"
    )


def run(args: argparse.Namespace) -> int:
    folders = installed()
    sources = Sources(folders)
    if args.remove is not None:
        _remove(args.remove, folders)
    elif args.image is not None or args.environment is not None:
        _wrap_image(args, sources)
    elif args.command or args.language:
        raise InvalidError("--command and --language go with --image or --environment.")
    elif args.all:
        return _wrap_all(args, sources)
    elif args.kernel is not None:
        _wrap(args.kernel.lower(), args, sources)
    elif _config(args) or args.name or args.display_name or args.launcher:
        raise InvalidError("Say what to wrap: a kernelspec's name, --all or --image IMAGE.")
    else:
        _list(folders, as_json=args.json)
    return 0


def _wrap_all(args: argparse.Namespace, sources: Sources) -> int:
    if args.name or args.display_name:
        raise InvalidError("--name and --display-name are for one kernelspec, not for --all.")
    plainly = not (_config(args) or args.launcher)
    python3 = sources.folders.get("python3")
    has_stock = python3 and python3.with_name(_STOCK).exists()  # installing gave it that
    status = 0
    for name in sources.names:
        try:
            provisioner = sources.read(name).provisioner
            if provisioner == "slots":
                _warn(f"Skipped {name}: it uses slots already.")
            elif provisioner:
                _warn(f"Skipped {name}: it has the provisioner {provisioner}, {_ONLY_ONE}.")
            elif plainly and name == "python3" and has_stock:
                _warn(f"Skipped {name}: {_STOCK} is its copy.")
            else:
                _wrap(name, args, sources)
        except (InvalidError, ConflictError) as error:
            _warn(f"Skipped {name}: {error}")
            status = 1
    if sources.problem:
        _warn(sources.problem)
    return 1 if sources.problem else status


def _warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _wrap(name: str, args: argparse.Namespace, sources: Sources) -> None:
    spec = sources.read(name)
    if spec.provisioner not in (None, "slots"):
        raise ConflictError(f"{name} has the provisioner {spec.provisioner}. Choose another.")
    # A wrapped kernel is wrapped again to give it another size, in the same image.
    config, asked = spec.config or {}, _config(args)
    if asked.keys() - {"preload"}:
        config = {key: config[key] for key in config if key not in ("preset", "slots")}
    config |= asked
    # An installed kernelspec has its title only in its display name, before our suffix.
    title = re.sub(r" \(slots([,:] .*)?\)$", "", str(spec.plain.get("display_name", name)))
    _install(name.removeprefix("slots-"), title, replace(spec, config=config), args, sources)


def _wrap_image(args: argparse.Namespace, sources: Sources) -> None:
    try:
        argv = shlex.split(args.command or _IPYKERNEL)
    except ValueError as error:
        raise InvalidError(f"--command cannot be read: {error}.") from None
    if not any("{connection_file}" in argument for argument in argv):
        raise InvalidError(f"--command needs {{connection_file}}, as in '{_IPYKERNEL}'.")
    plain = {"argv": argv, "language": args.language or "python"}
    plain["metadata"] = {} if args.command else {"debugger": True}
    spec = Kernelspec(plain, config=_config(args), folder=sources.folders.get(_STOCK))
    title = args.image or args.environment
    _install(title.rpartition("/")[2].partition("@")[0], title, spec, args, sources)


def _install(
    source: str, title: str, spec: Kernelspec, args: argparse.Namespace, sources: Sources
) -> None:
    asked, folders = _config(args), sources.folders
    details = [args.preset] if args.preset else []
    details += [f"{slot} {amount}" for slot, amount in asked.get("slots", {}).items()]
    details += [f"{each['count']} workers" for each in asked.get("workers", ())]
    details += ["preloaded"] if asked.get("preload") else []
    details += ["launcher"] if args.launcher else []
    name = args.name or re.sub(r"[^\w.]+", "-", " ".join(["slots", source, *details]), flags=re.A)
    name = name.lower()
    if not _NAME.fullmatch(name):
        raise InvalidError(f"{name!r} is no kernelspec name. Use letters, digits, . _ and -.")
    if name in folders and Kernelspec.read(folders[name]).config is None:
        raise ConflictError(f"{name} exists and does not use slots. Choose another with --name.")
    suffix = f"slots: {', '.join(details)}" if details else "slots"
    shown = args.display_name or f"{title} ({suffix})"
    data_dir = Path(sys.prefix, "share", "jupyter") if args.sys_prefix else Path(jupyter_data_dir())
    target = data_dir.absolute() / "kernels" / name
    spec = replace(spec, plain={**spec.plain, "display_name": shown})
    try:
        spec.write(target, launcher=args.launcher)
    except OSError as error:
        raise ConflictError(f"{target} cannot be written: {error}") from None
    print(printable(f'Installed {name}, shown as "{shown}", in {target}'))
    if sources.is_hidden(target):
        _warn(
            f"Jupyter's server does not list {name}. See allowed_kernelspecs, or the like, "
            "in its configuration."
        )


def _remove(name: str, folders: Folders) -> None:
    folder = _find(name.lower(), folders)
    if Kernelspec.read(folder).config is None:
        raise ConflictError(f"{name} does not use slots. `jupyter kernelspec remove` removes it.")
    try:
        remove(folder)
    except OSError as error:
        raise ConflictError(f"{folder} cannot be removed: {error.strerror}.") from None
    print(printable(f"Removed {folder}"))


def _list(folders: Folders, *, as_json: bool) -> None:
    found: list[Json] = []
    for name, folder in sorted(folders.items()):
        try:
            spec = Kernelspec.read(folder)
        except InvalidError:
            continue
        if spec.config is not None:
            about = {"name": name, "display_name": str(spec.plain.get("display_name", name))}
            found.append({**about, "config": spec.config, "resource_dir": str(folder)})
    if as_json:
        print_json({"kernelspecs": found})
    else:
        rows = (
            [it["name"], it["display_name"], json.dumps(it["config"]), it["resource_dir"]]
            for it in found
        )
        print_table(["NAME", "SHOWN AS", "CONFIG", "FOLDER"], rows)


def _config(args: argparse.Namespace) -> Json:
    config = given(args, "preset", "image", "environment")
    if slots := given(args, "cpu", "mem", "gpu"):
        config["slots"] = slots
    if args.preload is not None:
        config["preload"] = args.preload.replace(",", " ").split()
    if workers := read_workers(args):
        if not args.worker_command:
            raise InvalidError("Say what a notebook's workers run, with --worker-command.")
        config["workers"] = workers
    try:
        SpecChoice.model_validate(config)
    except ValidationError as error:
        raise InvalidError(describe_problems(error, implied="slots")) from None
    return config


def _find(name: str, folders: Folders) -> Path:
    if name not in folders:
        raise NotFoundError(
            f"No kernelspec is named {name}. There are: {', '.join(sorted(folders))}."
        )
    return folders[name]
