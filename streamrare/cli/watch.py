"""`streamrare watch`."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from streamrare.cli.interpreter import tune_interpreter
from streamrare.cli.logs import configure_logging
from streamrare.cli.options import add_struct_options, config_option, load_config
from streamrare.cli.progress import ProgressObserver
from streamrare.cli.summary import report_run_result
from streamrare.config.run import RunConfig
from streamrare.mining.pipeline import validate_queries
from streamrare.runtime.signals import handle_signals
from streamrare.sources import Source
from streamrare.web import open_observers

if TYPE_CHECKING:
    from streamrare.observer import StepObserver


@click.command()
@click.argument("source")
@config_option
@add_struct_options(RunConfig)
def watch(source: str, **options: Any) -> None:
    """Raise alerts on the events of SOURCE."""
    run_watch_command(source, options)


def run_watch_command(
    location: str,
    options: dict[str, Any],
    source: Source | None = None,
    extra_observers: Sequence[StepObserver] = (),
) -> None:
    """Watch `location`, or `source` if given, with the command's `options`; print a summary."""
    read_config = partial(load_config, RunConfig, options)
    config = read_config()
    validate_queries(config, origin=options["config"])
    has_terminal = sys.stderr.isatty()
    is_daemon = config.is_unbounded(location) and not has_terminal
    configure_logging(config.log_format or ("json" if is_daemon else "text"))
    # Without a config file to reload, closing the terminal should end the process as usual.
    signal_handlers = handle_signals(reload_on_sighup=bool(options["config"]) or not has_terminal)
    if config.ray and source is None:
        from streamrare.cli.cluster import watch_on_ray

        with signal_handlers as flags:
            watch_on_ray(location, config, flags, read_config)
        return
    with signal_handlers as flags, open_observers(config) as dashboard_observers:
        tune_interpreter()
        from streamrare.runtime.application import run_watch

        result = run_watch(
            location,
            config,
            source=source,
            flags=flags,
            reload_config=read_config,
            observers=[ProgressObserver(), *dashboard_observers, *extra_observers],
        )
    remedy = None if config.state else "with --state it would wait for the next run"
    report_run_result(result, remedy)
