"""`streamrare check`."""

import click

from streamrare.config.parsing import parse_config, read_toml
from streamrare.config.run import RunConfig
from streamrare.mining.pipeline import validate_queries


@click.command()
@click.argument("config")
def check(config: str) -> None:
    """Validate a CONFIG file, without connecting to anything."""
    validate_queries(parse_config(RunConfig, read_toml(config), origin=config), origin=config)
    click.echo(f"{config} is valid", err=True)
