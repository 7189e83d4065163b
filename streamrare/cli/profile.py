"""`streamrare profile`."""

import shutil
import sys
from contextlib import closing
from typing import Any

import click

from streamrare.cli.interpreter import tune_interpreter
from streamrare.cli.logs import configure_logging
from streamrare.cli.options import (
    ALERTING_OPTIONS,
    END_OF_INPUT_OPTIONS,
    RUNTIME_OPTIONS,
    add_struct_options,
    config_option,
    load_config,
)
from streamrare.cli.progress import track_progress
from streamrare.config.commands import ProfileConfig
from streamrare.delivery.json_format import to_json
from streamrare.delivery.result_writer import write_stdout
from streamrare.sources import open_configured_source


@click.command()
@click.argument("source")
@click.option(
    "--output",
    type=click.Choice(["text", "json", "toml"]),
    help="toml prints the starter config alone. By default text on a terminal, otherwise json.",
)
@config_option
@add_struct_options(
    ProfileConfig, exclude=(*ALERTING_OPTIONS, *RUNTIME_OPTIONS, *END_OF_INPUT_OPTIONS)
)
def profile(source: str, output: str | None, **options: Any) -> None:
    """Show how each field of SOURCE would be treated, and a config to start from."""
    config = load_config(ProfileConfig, options)
    configure_logging(config.log_format)
    with open_configured_source(source, config.to_bounded_read()) as batches:
        tune_interpreter()
        from streamrare.cli.profile_text import format_profile
        from streamrare.profiling import profile_batches

        tracked_batches = track_progress(batches, has_concurrent_output=False, show_fraction=False)
        with closing(tracked_batches):
            result = profile_batches(tracked_batches, config)
    match output or ("text" if sys.stdout.isatty() else "json"):
        case "json":
            write_stdout(to_json(result) + b"\n")
        case "toml":
            write_stdout(result.config.encode())
        case _:
            text = format_profile(result, shutil.get_terminal_size((100, 0)).columns)
            write_stdout(text.encode(sys.stdout.encoding, "backslashreplace"))
