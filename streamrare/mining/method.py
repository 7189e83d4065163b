"""A mining method: a chain of stages, each of which takes some of the method's parameters.

Stages refer to their functions by name, so that listing or validating methods imports no kernels.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from streamrare.common.errors import ConfigError
from streamrare.config.parameters import MiningParameters
from streamrare.config.settings import Settings
from streamrare.mining.search.measures import ITEMSET_MEASURE_NAMES, RULE_MEASURE_NAMES

SETTINGS_PARAMETERS = tuple(
    name for name in MiningParameters.__struct_fields__ if name in Settings.__struct_fields__
)
"""Parameters that are also monitor settings. The setting applies if a method has no default."""


class MiningStage:
    """A reference to a stage function, with the names of its keyword parameters.

    The first stage of a method receives the stream, and each later stage the result of the previous
    one. `function_path` is `module.name` relative to this package. `names` are the parameters
    without a default, and `defaults` the others.
    """

    def __init__(self, function_path: str, *names: str, **defaults: Any) -> None:
        self.function_path = function_path
        self.parameter_names = (*names, *defaults)
        self.defaults = defaults
        self.measures: tuple[str, ...] = ()

    def with_measures(self, *measures: str) -> Self:
        """Declare the `measures` that the stage's results can be filtered and ranked by."""
        self.measures = measures
        return self

    def load_function(self) -> Callable[..., Any]:
        """Import and return the stage function."""
        module, name = self.function_path.rsplit(".", 1)
        return getattr(import_module(f"{__package__}.{module}"), name)  # type: ignore[no-any-return]


class MiningMethod(NamedTuple):
    """A registry entry: the help text of a method, and its stages in execution order."""

    category: str
    question: str
    citation: str
    stages: tuple[MiningStage, ...]
    default_overrides: Mapping[str, Any] = {}
    fixed_arguments: Mapping[str, Any] = {}
    """Stage arguments that the user cannot set."""
    required_one_of: tuple[str, ...] = ()
    """Optional parameters of which at least one must be set."""

    @property
    def defaults(self) -> dict[str, Any]:
        stage_defaults = {
            name: value for stage in self.stages for name, value in stage.defaults.items()
        }
        return stage_defaults | dict(self.default_overrides)

    @property
    def parameter_names(self) -> list[str]:
        """The user's parameters. `min_support` is accepted wherever `min_count` is."""
        names = [
            name
            for stage in self.stages
            for name in stage.parameter_names
            if name not in self.fixed_arguments
        ]
        if "min_count" in names:
            names.insert(names.index("min_count") + 1, "min_support")
        return list(dict.fromkeys(names))

    @property
    def required_parameters(self) -> list[str]:
        return [
            name
            for name in self.parameter_names
            if name not in (*self.defaults, *SETTINGS_PARAMETERS)
        ]

    @property
    def optional_parameters(self) -> list[str]:
        return [name for name in self.parameter_names if name not in self.required_parameters]

    def list_measures(self, as_rules: bool = False) -> list[str]:
        """Return the names of the results' measures, with those of rules if `as_rules`."""
        stage_measures = [name for stage in self.stages for name in stage.measures]
        return list(
            dict.fromkeys(
                [*ITEMSET_MEASURE_NAMES, *stage_measures, *(RULE_MEASURE_NAMES if as_rules else ())]
            )
        )

    def validate_parameters(self, name: str, parameters: MiningParameters) -> None:
        """Raise ConfigError for an unused or missing parameter, or an unknown measure."""
        values = parameters.to_dict()
        if unused := [key for key in values if key not in self.parameter_names]:
            raise ConfigError(
                f"{name} does not use {', '.join(unused)}; it takes"
                f" {', '.join(self.parameter_names) or 'no parameters'}"
            )
        if missing := [key for key in self.required_parameters if key not in values]:
            raise ConfigError(f"{name} needs {' and '.join(missing)}")
        if self.required_one_of and not values.keys() & self.required_one_of:
            raise ConfigError(f"{name} needs {' or '.join(self.required_one_of)}")
        available = self.list_measures(as_rules="rules" in values)
        requested = [
            measure
            for key in ("measures", "at_least", "at_most")
            for measure in values.get(key, ())
        ]
        for measure in (*requested, values.get("rank_by", "count")):
            if measure not in available:
                raise ConfigError(
                    f"{name} has no measure {measure!r}; there are {', '.join(available)}"
                )

    def resolve_arguments(
        self, parameters: MiningParameters, settings: Settings, event_count: int
    ) -> dict[str, Any]:
        """Return each stage argument: from `parameters`, else the defaults, else `settings`.

        `min_support` is converted to a `min_count` among `event_count` events.
        """
        values = self.defaults | parameters.to_dict()
        arguments = {name: getattr(settings, name) for name in SETTINGS_PARAMETERS} | values
        if parameters.min_count is None and parameters.min_support is not None:
            settings = replace(settings, min_count=None, min_support=parameters.min_support)
            arguments["min_count"] = settings.compute_min_count(event_count)
        elif "min_count" not in values:
            arguments["min_count"] = settings.compute_min_count(event_count)
        return arguments | dict(self.fixed_arguments)
