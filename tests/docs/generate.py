"""The reference pages that are made from the code: `python -m tests.docs.generate` writes them."""

import argparse
import importlib
import json
import re
from pathlib import Path

from traitlets import Enum, Undefined
from traitlets.config import Configurable

from jupyter_slots.agent.devices.traits import ByteSize
from jupyter_slots.cli import COMMANDS, command_parser
from jupyter_slots.core.sizes import format_size

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "docs/reference"
MARK = "<!-- The rest is written by `python -m tests.docs.generate`, from the code's help. -->\n"

PLACES = {
    "The manager": ["ServeConfig", "ManagerConfig", "NotificationConfig"],
    "An agent": ["AgentConfig", "Gateway", "Machine", "KubernetesConfig"],
    "An agent's devices": [
        *("DevicePlugin", "CpuPlugin", "MemoryPlugin"),
        *("ScratchPlugin", "CudaPlugin", "RocmPlugin"),
    ],
    "A Jupyter server": ["SlotsProvisioner"],
    "JupyterHub": ["SlotsSpawner"],
}
PRIVATE = {"PodMachine"}  # only the agent sets its traits


def pages():
    """Each page's path, with its own introduction and then the generated part."""
    made = {"commands.md": commands(), "settings.md": settings()}
    return {
        REFERENCE / name: (REFERENCE / name).read_text().split(MARK)[0] + MARK + "".join(parts)
        for name, parts in made.items()
    }


def commands():
    yield table(
        ["Command", "What it does"],
        [[f"[`{name}`](#{name})", sentence(summary)] for name, summary in COMMANDS.items()],
    )
    for name in COMMANDS:
        yield from command(name, command_parser(name), COMMANDS[name])


def command(name, parser, summary):
    yield f"\n{'###' if ' ' in name else '##'} {name}\n\n{sentence(summary)}\n"
    rows, subcommands = [], []
    for group in parser._action_groups:
        titled = group not in (parser._positionals, parser._optionals)
        for action in group._group_actions:
            if isinstance(action, argparse._SubParsersAction):
                subcommands += [(action.choices[e.dest], e) for e in action._choices_actions]
            elif action.dest != "help" and action.help != argparse.SUPPRESS:
                assert action.help, f"Give `{name} {spelling(action)}` some help."
                if titled and action is group._group_actions[0]:
                    rows.append([f"**{group.title}**", ""])
                rows.append([f"`{spelling(action)}`", escaped(action.help.replace("%%", "%"))])
    if rows:
        yield table(["Argument", "Meaning"], rows)
    if parser.get_default("takes_traits"):
        yield "\nIt also takes any [setting](settings.md), as `--Class.trait=value`.\n"
    for subparser, entry in subcommands:
        yield from command(f"{name} {entry.dest}", subparser, entry.help)


def spelling(action):
    choices = action.choices and "|".join(action.choices)
    value = action.metavar or choices or action.dest.upper()
    value = " ".join(value) if isinstance(value, tuple) else value
    forms = {0: "", "?": "[{}]", "*": "[{} ...]", "+": "{} ...", argparse.REMAINDER: "{} ..."}
    value = forms.get(action.nargs, "{}").format(value)
    return f"{', '.join(action.option_strings)} {value}".strip()


def settings():
    classes = configurables()
    placed = {name for names in PLACES.values() for name in names}
    assert set(classes) == placed | PRIVATE, "Add the new class to PLACES."
    for place, names in PLACES.items():
        yield f"\n## {place}\n"
        for name in names:
            traits = classes[name].class_own_traits(config=True)
            rows = [trait_row(classes[name], *each) for each in sorted(traits.items())]
            yield f"\n### {name}\n" + table(["Trait", "Default", "Meaning"], rows)
    schema = json.loads((ROOT / "labextension/schema/plugin.json").read_text())
    yield "\n## JupyterLab\n" + table(
        ["Setting", "Default", "Meaning"],
        [
            [f"`{name}`", f"`{json.dumps(each['default'])}`", lab_meaning(each)]
            for name, each in schema["properties"].items()
        ],
    )


def lab_meaning(setting):
    return f"{setting['title']}. {setting.get('description', '')}".strip()


def configurables():
    """Every class that has a configurable trait of its own, by name."""
    found = {}
    for package in (ROOT / "jupyter_slots", ROOT / "provisioner/jupyter_slots_provisioner"):
        for path in package.rglob("*.py"):
            if "config=True" not in path.read_text():
                continue
            parts = path.relative_to(package.parent).with_suffix("").parts
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            found |= {
                name: value
                for name, value in vars(module).items()
                if isinstance(value, type)
                and issubclass(value, Configurable)
                and value.__module__ == module.__name__
                and value.class_own_traits(config=True)
            }
    return found


def trait_row(owner, name, trait):
    assert trait.help, f"Give {owner.__name__}.{name} some help."
    meaning = escaped(trait.help)
    if isinstance(trait, Enum):
        meaning += f" One of {', '.join(f'`{value}`' for value in trait.values)}."
    return [f"`{name}`", default_of(owner, name, trait), meaning]


def default_of(owner, name, trait):
    """Empty where there is none, or where it depends on the machine, as the help then says."""
    value = trait.default_value
    if value is Undefined:
        value = trait.make_dynamic_default() or None
    if value in ("", None) or name in owner._trait_default_generators:
        return ""
    if isinstance(trait, ByteSize):
        return format_size(value)
    return f"`{value!r}`"


def sentence(text):
    return f"{text[0].upper()}{text[1:]}."


def escaped(text):
    """Keep Markdown from reading a URL in the help as a link."""
    return re.sub(r"\w+://[\w@/]+", r"`\g<0>`", text)


def table(heading, rows):
    lines = [f"| {' | '.join(cell.replace('|', chr(92) + '|') for cell in row)} |" for row in rows]
    return "\n".join(["", f"| {' | '.join(heading)} |", "|---" * len(heading) + "|", *lines, ""])


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
