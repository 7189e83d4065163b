"""`streamrare mine`."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import click
from click.core import ParameterSource

from streamrare.cli.interpreter import tune_interpreter
from streamrare.cli.logs import configure_logging, log
from streamrare.cli.mine_help import MineCommand
from streamrare.cli.options import (
    ALERTING_OPTIONS,
    END_OF_INPUT_OPTIONS,
    RUNTIME_OPTIONS,
    add_struct_options,
    config_option,
    merge_config_sources,
    output_option,
    translate_setting_names,
)
from streamrare.cli.progress import track_progress
from streamrare.config.commands import MineConfig, parse_mining_options
from streamrare.config.parameters import MiningParameters
from streamrare.delivery.json_format import escape_json_controls
from streamrare.delivery.result_writer import OutputFormat, ResultWriter, write_stdout
from streamrare.mining.method import SETTINGS_PARAMETERS, MiningMethod
from streamrare.mining.pipeline import get_method, run_stages, validate_method
from streamrare.mining.stages import DEFAULT_SEARCH_LIMIT

EXCLUDED_OPTIONS = {*ALERTING_OPTIONS, *RUNTIME_OPTIONS, *END_OF_INPUT_OPTIONS, "group_memory"}
EXCLUDED_OPTIONS -= {"ray", "ray_cpus"}


@click.command(cls=MineCommand)
@click.argument("method")
@click.argument("source", nargs=-1, required=True)
@add_struct_options(MiningParameters)
@output_option
@config_option
@add_struct_options(MineConfig, exclude={*EXCLUDED_OPTIONS, *SETTINGS_PARAMETERS})
def mine(method: str, source: tuple[str, ...], output: OutputFormat | None, **options: Any) -> None:
    """Print the patterns of all of SOURCE, or of its last window.

    `streamrare mine METHOD --help` shows the parameters of one method.
    """
    values = _drop_unused_settings(
        get_method(method), merge_config_sources(options, parse_mining_options)
    )
    with translate_setting_names():
        config, parameters = parse_mining_options(values)
        validate_method(method, parameters)
        configure_logging(config.log_format)
        if not _print_results(_run_mining(method, source, config, parameters), output):
            log.info("found nothing; `streamrare mine %s --help` shows what can be set", method)


def _drop_unused_settings(method: MiningMethod, values: dict[str, Any]) -> dict[str, Any]:
    """Drop from `values` the settings that `method` does not use, except command-line options.

    The config file and the environment may be shared with a monitor.
    """
    get_source = click.get_current_context().get_parameter_source
    unused = set(SETTINGS_PARAMETERS).difference(method.parameter_names)
    return {
        name: value
        for name, value in values.items()
        if name not in unused or get_source(name) is ParameterSource.COMMANDLINE
    }


def _run_mining(
    method: str, sources: Sequence[str], config: MineConfig, parameters: MiningParameters
) -> Iterable[Any]:
    """Return the results of `method`, each a record or an `ItemsetBatch` of many."""
    if config.ray:
        from streamrare.cli.cluster import mine_on_ray

        return mine_on_ray(method, sources, config, parameters)
    if len(sources) > 1:
        raise click.UsageError("give one SOURCE; several files need --ray")
    tune_interpreter()
    from streamrare.api import mine_streams, read_streams

    track = partial(track_progress, has_concurrent_output=False)
    streams = read_streams(method, sources[0], config, parameters, track)
    # Stream the results of such a large search, which may never finish.
    lazy = (parameters.limit or 0) > DEFAULT_SEARCH_LIMIT
    if config.group_by:
        return mine_streams(method, streams, parameters, lazy=lazy)
    return run_stages(method, streams[None], parameters, lazy=lazy)


def _print_results(results: Iterable[Any], output: OutputFormat | None) -> bool:
    """Print `results` in the format `output`, and return whether there were any."""
    from streamrare.mining.json_lines import encode_json_lines
    from streamrare.mining.search.itemset_batch import ItemsetBatch, iter_records

    writer = ResultWriter(output)
    has_printed = False
    is_json = output == "jsonl" or not (output or sys.stdout.isatty())
    nonempty = (result for result in results if not isinstance(result, ItemsetBatch) or len(result))
    for is_itemset_batch, group in groupby(
        nonempty, lambda result: isinstance(result, ItemsetBatch)
    ):
        has_printed = True
        if is_itemset_batch and is_json:
            for batch in group:
                write_stdout(encode_json_lines(batch, escape_json_controls))
        else:
            writer.write(iter_records(group))
    return has_printed
