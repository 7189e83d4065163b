"""Settings of the `mine` and `profile` commands."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from streamrare.config.parameters import MiningParameters
from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig


class MineConfig(RunConfig, frozen=True):
    window: Annotated[
        int | str, Meta(description="Only the last events (100000) or event time (24h), or 'all'.")
    ] = "all"


class ProfileConfig(RunConfig, frozen=True):
    limit: Annotated[
        int, Meta(ge=0, description="Stop after this many events; 0 reads them all.")
    ] = 200_000


def parse_mining_options(
    values: Mapping[str, Any], origin: str | Path | None = None
) -> tuple[MineConfig, MiningParameters]:
    """Split `values` into source settings and method parameters, and validate both."""
    parameters = {name: value for name, value in values.items() if _is_parameter(name)}
    settings = {name: value for name, value in values.items() if name not in parameters}
    config = parse_config(MineConfig, settings, origin)
    return config, parse_config(MiningParameters, parameters, origin)


def _is_parameter(name: str) -> bool:
    """Classify a misspelled `name` like its closest match, so that the error suggests that."""
    valid_names = [*MiningParameters.__struct_fields__, *MineConfig.__struct_fields__]
    [nearest] = [name] if name in valid_names else get_close_matches(name, valid_names, 1, 0)
    return nearest in MiningParameters.__struct_fields__
