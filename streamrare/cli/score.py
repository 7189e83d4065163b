"""`streamrare score`."""

from typing import Any

import click

from streamrare.cli.interpreter import tune_interpreter
from streamrare.cli.logs import configure_logging
from streamrare.cli.options import (
    ALERTING_OPTIONS,
    RUNTIME_OPTIONS,
    THRESHOLD_OPTIONS,
    add_struct_options,
    config_option,
    load_config,
    output_option,
)
from streamrare.cli.progress import track_progress
from streamrare.config.run import RunConfig
from streamrare.delivery.result_writer import OutputFormat, ResultWriter
from streamrare.sources import open_configured_source

RULE_OPTIONS = ("min_confidence", "min_improvement", "min_rule_count", "max_p_value")
MINING_OPTIONS = (*THRESHOLD_OPTIONS, "max_size", "min_strength", *RULE_OPTIONS)


@click.command()
@click.argument("source")
@output_option
@config_option
@add_struct_options(RunConfig, exclude=(*ALERTING_OPTIONS, *RUNTIME_OPTIONS, *MINING_OPTIONS))
def score(source: str, output: OutputFormat | None, **options: Any) -> None:
    """Print an anomaly score for each event of SOURCE, computed before it is learned."""
    config = load_config(RunConfig, options).without_consumer_group()
    configure_logging(config.log_format)
    with open_configured_source(source, config) as batches:
        tune_interpreter()
        from streamrare.api import score_batches

        writer = ResultWriter(output)
        for scores in score_batches(track_progress(batches), config):
            writer.write(scores)
