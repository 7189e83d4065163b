"""Validation of a method's parameters, which imports no kernels, and execution on a window."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamrare.common.errors import ConfigError
from streamrare.config.checks import QuerySettings
from streamrare.config.parameters import MiningParameters
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.mining.method import MiningMethod, MiningStage
from streamrare.mining.registry import METHODS
from streamrare.mining.stages import SELECT_RESULTS

if TYPE_CHECKING:
    from streamrare.model.windowed_stream import WindowedStream

NO_BELIEFS_MESSAGE = "unexpected-sequences needs a [[beliefs]] table in the config"


def get_method(name: str) -> MiningMethod:
    """Return the registered method `name`, or raise ConfigError."""
    if not isinstance(name, str):
        raise ConfigError(
            f"the first argument must be the method name, not a {type(name).__name__}"
        )
    if name not in METHODS:
        suggestion = "".join(
            f" did you mean {match!r}?" for match in get_close_matches(name, METHODS, 1)
        )
        raise ConfigError(
            f"unknown method {name!r};{suggestion} `streamrare mine --help` lists them"
        )
    return METHODS[name]


def validate_method(name: str, parameters: MiningParameters) -> MiningMethod:
    """Return the method `name`. Raise ConfigError if it is unknown or `parameters` are invalid."""
    method = get_method(name)
    method.validate_parameters(name, parameters)
    return method


def run_method(
    name: str, stream: WindowedStream, parameters: MiningParameters, *, lazy: bool = True
) -> Iterator[Any]:
    """Return the records of the method `name` on the window of `stream`, which is only read.

    Each record has an `identity`, `items` and a readable `str`. They are computed on demand, so
    consume them before the stream advances. If `lazy`, LimitError may come at any point, and
    otherwise only before the first record.
    """
    from streamrare.mining.search.itemset_batch import iter_records

    return iter_records(run_stages(name, stream, parameters, lazy=lazy))


def run_stages(
    name: str, stream: WindowedStream, parameters: MiningParameters, *, lazy: bool = True
) -> Iterable[Any]:
    """Like `run_method`, but leave each `ItemsetBatch` in columnar form."""
    from streamrare.mining.search.itemset_batch import buffer_until_complete
    from streamrare.mining.search.selectors import mask_selectors

    method = validate_method(name, parameters)
    parameters = mask_selectors(parameters, stream)
    arguments = method.resolve_arguments(parameters, stream.settings, stream.window.size)

    def run_chain(stages: Iterable[MiningStage], source: Any) -> Any:
        for stage in stages:
            stage_arguments = {name: arguments[name] for name in stage.parameter_names}
            source = stage.load_function()(source, **stage_arguments)
        return source

    # The selection runs after the buffering, because ranking creates a record per result.
    search_stages = [stage for stage in method.stages if stage is not SELECT_RESULTS]
    search = partial(run_chain, search_stages, stream)
    results: Iterable[Any] = search() if lazy else buffer_until_complete(search)
    return run_chain([SELECT_RESULTS], results) if SELECT_RESULTS in method.stages else results


def parse_query_parameters(
    query: QuerySettings, settings: Settings, origin: str | Path | None = None
) -> MiningParameters:
    """Return the validated parameters of `query`. A ConfigError names the config file `origin`."""
    try:
        parameters = parse_config(MiningParameters, query.parameters)
        validate_method(query.method, parameters)
        if query.method == "unexpected-sequences" and not settings.beliefs:
            raise ConfigError(NO_BELIEFS_MESSAGE)
    except ConfigError as error:
        prefix = f"{origin}: " if origin else ""
        raise ConfigError(f"{prefix}query {query.name!r}: {error}") from None
    return parameters


def validate_queries(settings: Settings, origin: str | Path | None = None) -> None:
    """Raise ConfigError if any of `settings.queries` is invalid."""
    for query in settings.queries:
        parse_query_parameters(query, settings, origin)
