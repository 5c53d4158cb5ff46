"""Traits for the commands that run a process: `jupyter_slots_config` files and `--Class.trait`."""

import argparse
import os
import re
from pathlib import Path

from jupyter_core.paths import jupyter_config_path
from traitlets.config import Config
from traitlets.config.loader import JSONFileConfigLoader, KVArgParseConfigLoader, PyFileConfigLoader

from ..core.errors import InvalidError

_TRAIT = re.compile(r"--[A-Z]\w*(\.\w+)+(=.*)?", re.DOTALL)


def add_config_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="a .py or .json file of configuration traits"
    )
    parser.epilog = (
        "Traits can also be set with --Class.trait=value, or in jupyter_slots_config.py "
        "in any of Jupyter's configuration folders."
    )
    parser.set_defaults(takes_traits=True)


def split_traits(argv: list[str]) -> tuple[list[str], list[str]]:
    """The `--Class.trait` arguments with their values, and the rest."""
    traits, rest = [], []
    words = iter(argv)
    for word in words:
        if not _TRAIT.fullmatch(word):
            rest.append(word)
        else:
            traits.append(word if "=" in word else f"{word}={next(words, '')}")
    return traits, rest


def load_config(args: argparse.Namespace) -> Config:
    """The command line wins over `--config`, which wins over Jupyter's configuration folders."""
    found = [
        path
        for folder in reversed(jupyter_config_path())
        for suffix in ("py", "json")
        # Unlike `Path.is_file`, this passes over a home that a service may not enter.
        if os.path.isfile(path := Path(folder, f"jupyter_slots_config.{suffix}"))
    ]
    config = Config()
    for path in [*found, *([args.config] if args.config else [])]:
        loader = JSONFileConfigLoader if path.suffix == ".json" else PyFileConfigLoader
        try:
            config.merge(loader(path.name, str(path.parent)).load_config())
        except Exception as error:  # A Python file can raise anything.
            raise InvalidError(f"{path} cannot be loaded: {error}") from None
    config.merge(KVArgParseConfigLoader(args.traits).load_config())
    return config
