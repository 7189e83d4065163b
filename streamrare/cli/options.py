"""Derives options and environment variables from config fields, and merges their values."""

import re
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource
from msgspec import Struct, inspect

from streamrare.common.errors import ConfigError, LimitError
from streamrare.config.parsing import parse_config, read_toml, unwrap_type
from streamrare.config.run import RunConfig

# Matches a setting's name in an error message. A one-word name is also plain English, so it matches
# only at the start or in a list. Quoted values match so that names inside them are skipped.
_SETTING_NAME_PATTERN = re.compile(
    r"""'[^']*'(?!\w)
      |(?<!\S)(?:[a-z]+_[a-z_]+(?![^\s,;:)])|[a-z]+(?=,\ not\ both|\ goes\ with))
      |^[a-z_]+(?=[:.]|\ \()
      |(?:(?<=,\ )|(?<=\ or\ )|(?<=and\ )|(?<=give\ )|(?<=use\ )|(?<=takes\ )|(?<=needs\ )
         |(?<=with\ )|(?<=than\ ))[a-z]+(?=$|[,;]|\ or\ |\ and\ |\ \()""",
    re.VERBOSE,
)


def to_option_name(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def to_env_var_name(name: str) -> str:
    return f"STREAMRARE_{name.upper()}"


@contextmanager
def translate_setting_names() -> Iterator[None]:
    """Rewrite `min_bond` in errors as `--min-bond` or its variable, unless a file may set it."""
    try:
        yield
    except (ConfigError, LimitError) as error:
        error.args = (
            _SETTING_NAME_PATTERN.sub(lambda match: _translate_setting_name(match[0]), str(error)),
        )
        raise


def _translate_setting_name(name: str) -> str:
    context = click.get_current_context()
    if not any(isinstance(p, click.Option) and p.name == name for p in context.command.params):
        return name
    match context.get_parameter_source(name):
        case ParameterSource.ENVIRONMENT:
            return to_env_var_name(name)
        case ParameterSource.DEFAULT if context.params["config"]:
            return name
    return to_option_name(name)


ALERTING_OPTIONS = (
    "min_severity",
    "sensitivity",
    "habit_retention",
    "habit_capacity",
    "learn",
    "to",
)
CLUSTER_OPTIONS = ("ray", "ray_cpus", "checkpoint_seconds")
RUNTIME_OPTIONS = (
    "state",
    "name",
    "drain_timeout",
    "listen",
    "token_file",
    "report",
    *CLUSTER_OPTIONS,
)
END_OF_INPUT_OPTIONS = ("follow", "until_end")
THRESHOLD_OPTIONS = {"min_count", "min_support"}

_SCALAR_CLICK_TYPES: dict[type, click.ParamType[Any]] = {
    inspect.BoolType: click.BOOL,
    inspect.IntType: click.INT,
    inspect.FloatType: click.FLOAT,
}

config_option = click.option(
    "--config",
    metavar="FILE",
    envvar=to_env_var_name("config"),
    help="A TOML file of settings, which options override.",
)
output_option = click.option(
    "--output",
    type=click.Choice(["text", "jsonl", "csv"]),
    envvar=to_env_var_name("output"),
    help="By default text on a terminal, otherwise jsonl.",
)


def add_struct_options[F: Callable[..., None]](
    struct_type: type[Struct], exclude: Container[str] = ()
) -> Callable[[F], F]:
    """Return a decorator that adds an option for each field of `struct_type` not in `exclude`.

    A field without a description is a table, which only the config file can set.
    """
    info = inspect.type_info(struct_type)
    assert isinstance(info, inspect.StructType)

    def decorate(command: F) -> F:
        for field in reversed(info.fields):
            if isinstance(field.type, inspect.Metadata) and field.name not in exclude:
                description = (field.type.extra_json_schema or {})["description"]
                command = _build_option(field, description)(command)
        return command

    return decorate


def load_config[C: RunConfig](config_type: type[C], options: dict[str, Any]) -> C:
    """Parse the current command's config file, environment and `options` as a `config_type`."""
    values = merge_config_sources(
        options, lambda file_values, path: parse_config(config_type, file_values, origin=path)
    )
    with translate_setting_names():
        return parse_config(config_type, values)


def merge_config_sources(
    options: dict[str, Any], check_file: Callable[[dict[str, Any], str], object]
) -> dict[str, Any]:
    """Return the values of the config file, overridden by the environment and then `options`.

    `check_file(values, path)` validates the file alone, so that its errors name it.
    """
    context = click.get_current_context()
    table_names = {p.name for p in context.command.params if isinstance(p.type, _KeyValueParamType)}
    explicit: dict[str, Any] = {
        name: dict(value) if name in table_names else value
        for name, value in options.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    if (path := explicit.pop("config", None)) is None:
        return explicit
    file_values = read_toml(path)
    check_file(file_values, path)
    # An explicit min_count or min_support replaces both in the file, as they exclude each other.
    replaced = THRESHOLD_OPTIONS if explicit.keys() & THRESHOLD_OPTIONS else ()
    return {name: value for name, value in file_values.items() if name not in replaced} | explicit


def _build_option[F: Callable[..., None]](
    field: inspect.Field, description: str
) -> Callable[[F], F]:
    type_info = unwrap_type(field.type)
    return click.option(
        to_option_name(field.name),
        type=_to_click_type(type_info),
        is_flag=isinstance(type_info, inspect.BoolType)
        or None,  # False would make the value optional.
        multiple=isinstance(type_info, inspect.VarTupleType | inspect.DictType),
        envvar=to_env_var_name(field.name),
        help=f"{description}  [default: {field.default}]" if field.default else description,
    )


def _to_click_type(type_info: inspect.Type) -> click.ParamType[Any]:
    match type_info:
        case inspect.DictType():
            return _KeyValueParamType(unwrap_type(type_info.value_type))
        case inspect.VarTupleType():
            return _to_click_type(unwrap_type(type_info.item_type))
        case inspect.LiteralType():
            return click.Choice(type_info.values)
    return _SCALAR_CLICK_TYPES.get(type(type_info), click.STRING)


class _KeyValueParamType(click.ParamType[tuple[str, Any]]):
    """One entry of a table, as KEY:VALUE. A list's values are separated by commas."""

    name = "KEY:VALUE"

    def __init__(self, type_info: inspect.Type) -> None:
        self._is_list = isinstance(type_info, inspect.VarTupleType)
        self._value_type = _to_click_type(type_info)

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[str, Any]:
        key, colon, text = value.rpartition(": " if ": " in value else ":")
        if not colon:
            self.fail(f"{value!r} is not KEY:VALUE", param, ctx)
        if self._is_list:
            return key, [self._value_type.convert(item, param, ctx) for item in text.split(",")]
        return key, self._value_type.convert(text, param, ctx)
