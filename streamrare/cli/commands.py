"""The commands. Each imports the engine only when it runs, so that `--help` is instant."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import cast

import click

COMMAND_NAMES = ("check", "demo", "mine", "profile", "score", "watch")


class _LazyCommands(Mapping[str, click.Command]):
    """Imports each command on first use, from the module of the same name."""

    def __getitem__(self, name: str) -> click.Command:
        if name not in COMMAND_NAMES:
            raise KeyError(name)
        return cast(click.Command, getattr(import_module(f"{__package__}.{name}"), name))

    def __iter__(self) -> Iterator[str]:
        return iter(COMMAND_NAMES)

    def __len__(self) -> int:
        return len(COMMAND_NAMES)


@click.group(
    commands=_LazyCommands(),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="streamrare")
def streamrare() -> None:
    """Learn what always holds in a stream of events, and explain the exceptions.

    A SOURCE is a file, - or kafka://HOST:PORT/TOPIC. Every option is also a key of the
    --config file and a STREAMRARE_* variable.
    """
