"""From a file or a command, with its options, to a job in the queue."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ...core.arrays import INDEX, parse_indices
from ...core.errors import InvalidError, RefusedError
from ...core.fields import describe_problems
from ...core.requests import SessionRequest, Workers, session_name
from ...core.views import Me, Session
from ..api import Client
from ..choices import Choice, combine
from ..variables import kernel_variables, passed_names, process_settings
from .work import Work, work_for

AnyPath = str | os.PathLike[str]

_NEWER = (
    *("workers", "array", "parameters", "log_file", "after_any", "after_any_stages"),
    *("signal", "grace", "requeue", "notify", "for_shell", "mounts"),
)


def submit(
    *command: AnyPath,
    client: Client | None = None,
    cwd: AnyPath | None = None,
    output: AnyPath | None = None,
    **options: Any,
) -> Session:
    """Queue a notebook, a script or a command, as `jupyter slots submit` does.

    `options` are `cpu`, `mem`, `gpu`, `env` (a dict), `array` (such as "0-29%4"), `parameters`
    (a dict), `rows` (a list of those, or a CSV file), and the fields of `SessionRequest`.
    """
    if not command or not command[0]:
        raise InvalidError("Say what to run: a notebook, a script, or a command.")
    with nullcontext(client) if client else Client() as client:
        words, me = [os.fspath(word) for word in command], client.me()
        work = work_for(words, _path(output), _path(cwd), in_kernel=bool(me.session))
        return client.create_session(request_for(client, me, work, **options))


def request_for(
    client: Client,
    me: Me,
    work: Work,
    *,
    name: str | None = None,
    env: Mapping[str, str] | None = None,
    array: str | None = None,
    parameters: Mapping[str, object] | None = None,
    rows: AnyPath | Sequence[Mapping[str, object]] | None = None,
    log_file: AnyPath | None = None,
    **fields: Any,
) -> SessionRequest:
    try:
        fields |= _placing(client, me, work, fields)
        own = me.personal and not (fields["image"] or fields["environment"] or fields.get("into"))
        argv = [*work.argv, *work.kernel_argv]
        given = {"PYTHONUNBUFFERED": "1", **work.variables, **(env or {})}
        for parameter in parameters or ():
            work.parameters.check(parameter)
        members = _array(work, array, rows, parameters or {})
        output, log = work.output, _path(log_file)
        if members:
            output, log = output and _each(output), log and _each(log)
        if work.output:
            argv[argv.index(str(work.output))] = str(output)
        if own and fields.get("workers"):
            fields["workers"] = [_apart(each, argv, given) for each in fields["workers"]]
        if own and argv[0] == "python":
            argv = [work.python, *argv[1:]]
        places = [work.cwd, *(_existing(path.parent) for path in (work.file, output, log) if path)]
        request = SessionRequest(
            **{"kind": "batch", **fields},
            notebook=work.notebook,
            name=session_name(name or work.name),
            argv=argv,
            cwd=str(work.cwd),
            folders=sorted(set(map(str, places))),
            variables=_variables(given, everything=own),
            array=members,
            parameters=parameters or None,
            output=str(output) if output and me.arrays else None,
            log_file=str(log) if log else None,
        )
    except ValidationError as error:
        raise InvalidError(describe_problems(error)) from None
    if not me.arrays and (used := [key for key in _NEWER if getattr(request, key) is not None]):
        raise RefusedError(
            f"This site's manager is too old for {used[0]}. An admin can upgrade it."
        )
    return request


def _placing(client: Client, me: Me, work: Work, fields: dict[str, Any]) -> dict[str, Any]:
    """Its size, environment and workers: as given, or else as its notebook and kernel say."""
    sizes = {slot: fields.pop(slot, None) for slot in ("cpu", "mem", "gpu")}
    slots = {slot: amount for slot, amount in sizes.items() if amount is not None}
    given = {key: fields.get(key) for key in Choice.model_fields}
    flags = Choice.model_validate(given | {"slots": slots | (given["slots"] or {})})
    if fields.get("into"):  # A task takes these from the session that it runs in.
        return {"image": fields.get("image"), **dict(flags), "preload": None}
    preset = Choice(preset=os.environ.get("JUPYTER_SLOTS_PRESET", "").strip() or None)
    chosen = dict(combine(work.spec, preset, work.saved, flags)) | {"preload": None}
    chosen["workers"] = fields.get("workers") or chosen["workers"]
    if image := fields.get("image"):
        chosen |= {"image": image, "environment": flags.environment}
    if me.session and not (chosen["image"] or chosen["environment"]):
        here = client.session(me.session)  # What a kernel submits runs in what the kernel does.
        chosen |= {"environment": here.environment} if here.environment else {"image": here.image}
    return chosen


def _array(
    work: Work,
    typed: str | None,
    rows: AnyPath | Sequence[Mapping[str, object]] | None,
    common: Mapping[str, object],
) -> dict[str, object] | None:
    if typed is None and rows is None:
        return None
    indices, has_limit, limit = (typed or "").partition("%")
    if has_limit and not re.fullmatch(r"0*[1-9]\d{0,8}", limit.strip(), re.ASCII):
        raise InvalidError(f"%{limit:.50} is no limit. Say how many may run at once, like 0-29%4.")
    array: dict[str, object] = {"indices": indices, "limit": int(limit) if has_limit else None}
    if rows is None:
        parse_indices(indices)
        return array
    table = work.parameters.read_rows(Path(rows)) if isinstance(rows, str | os.PathLike) else rows
    if not table:
        raise InvalidError("There are no rows. Give the parameters of at least one job.")
    for name in {name for row in table for name in row}:
        work.parameters.check(name)
        if name in common:
            raise InvalidError(
                f"{name} is given for all and also in the rows. Keep one of the two."
            )
    array["indices"] = indices = indices or f"0-{len(table) - 1}"
    if (last := (chosen := parse_indices(indices))[-1]) >= len(table):
        raise InvalidError(f"There is no row {last}: they are numbered from 0 to {len(table) - 1}.")
    return array | {"parameters": [table[index] for index in chosen]}


def _path(given: AnyPath | None) -> Path | None:
    return Path(given).absolute() if given else None


def _apart(asked: object, argv: list[str], given: Mapping[str, str]) -> Workers:
    """Workers in an image have no use for the paths of the machine's Python, or its variables."""
    workers = Workers.model_validate(asked)
    if not (workers.image or workers.environment):
        return workers
    own = {} if workers.argv else {"argv": argv, "awaited": True}
    return workers.model_copy(
        update=own | {"only_variables": passed_names({**os.environ, **given}, given)}
    )


def _each(path: Path) -> Path:
    """A name that differs from one member of an array to the next."""
    return path if INDEX in str(path) else path.with_suffix(f".{INDEX}{path.suffix}")


def _existing(folder: Path) -> Path:
    return next(each for each in (folder, *folder.parents) if os.path.isdir(each))


def _variables(given: Mapping[str, str], *, everything: bool) -> dict[str, str]:
    environ = {**os.environ, **given}
    settings = process_settings(environ, everything=everything)
    return settings | kernel_variables(environ, everything=everything, allowed=given)
