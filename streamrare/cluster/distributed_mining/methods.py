"""The mining methods that can run on shards."""

from collections.abc import Callable, Iterable
from inspect import signature
from typing import Any

from streamrare.cluster.distributed_mining import dependencies, itemsets, rules
from streamrare.cluster.distributed_mining.global_schema import ShardedWindow
from streamrare.common.errors import ConfigError
from streamrare.config.parameters import MiningParameters
from streamrare.mining.pipeline import validate_method

DISTRIBUTED_METHODS: dict[str, Callable[..., Iterable[Any]]] = {
    "frequent": itemsets.mine_frequent,
    "maximal-frequent": itemsets.mine_maximal_frequent,
    "minimal-rare": itemsets.mine_minimal_rare,
    "rare": itemsets.mine_rare,
    "perfectly-rare": itemsets.mine_perfectly_rare,
    "with-rare-item": itemsets.mine_with_rare_item,
    "rare-rules": rules.mine_rare_rules,
    "dependencies": dependencies.mine_dependencies,
}
"""Each takes a `ShardedWindow`, and some parameters of the local method of the same name."""


def check_distributed_method(name: str, parameters: MiningParameters) -> None:
    """Raise ConfigError unless method `name` can run on shards with `parameters`."""
    validate_method(name, parameters)
    if name not in DISTRIBUTED_METHODS:
        choices = ", ".join(DISTRIBUTED_METHODS)
        raise ConfigError(f"{name} cannot run on shards; leave out --ray, or choose from {choices}")
    supported = _get_parameter_names(name)
    if unsupported := sorted(parameters.to_dict().keys() - {*supported, "min_support"}):
        raise ConfigError(
            f"over shards {name} takes {', '.join(supported)}, and not {', '.join(unsupported)}"
        )


def run_distributed_method(
    name: str, window: ShardedWindow, parameters: MiningParameters
) -> Iterable[Any]:
    """Run method `name` on the union of the shards of `window`."""
    method = validate_method(name, parameters)
    arguments = method.resolve_arguments(parameters, window.stream.settings, window.window_size)
    return DISTRIBUTED_METHODS[name](
        window, **{keyword: arguments[keyword] for keyword in _get_parameter_names(name)}
    )


def _get_parameter_names(name: str) -> list[str]:
    return list(signature(DISTRIBUTED_METHODS[name]).parameters)[1:]
