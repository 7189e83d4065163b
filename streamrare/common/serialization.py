"""Serialization of learned state as MessagePack with raw arrays, and strict loading of it.

tests/storage/stored_schema.txt lists every stored key. A change to it needs a migration in
`streamrare.migrations`.
"""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, ClassVar, Protocol, get_origin, get_type_hints

import msgspec
import numpy as np

from streamrare.common.errors import InputError

ARRAY_EXTENSION_CODE = 1
"""The MessagePack extension type of an array: header length, (dtype, shape) header, raw bytes."""


class StateSchemaError(InputError, ValueError):
    """Stored state has a missing key, an unknown key or a value of the wrong type at `path`."""

    def __init__(self, problem: str, *path: str) -> None:
        super().__init__(problem, *path)
        self.problem, self.path = problem, path

    def __str__(self) -> str:
        return f"invalid stored state at {'.'.join(self.path) or 'the top level'}: {self.problem}"


class _Loadable(Protocol):
    def load_state(self, state: dict[str, Any], /) -> None: ...


class Stateful:
    """An object whose stored state is exactly the instance attributes that its class annotates.

    Everything else is derived from the settings. To restore an object, construct it and call
    `load_state`. An annotated attribute that is itself `Stateful` is stored as a nested dict.
    """

    extra_state_types: ClassVar[Mapping[str, Any]] = {}
    """The types of the keys that a subclass's `dump_state` adds and its `load_state` reads."""

    def dump_state(self) -> dict[str, Any]:
        """Return the state by attribute name. Its arrays and containers are not copies."""
        values = {name: getattr(self, name) for name in get_state_types(type(self))}
        return {
            name: value.dump_state() if isinstance(value, Stateful) else value
            for name, value in values.items()
        }

    def load_state(self, state: dict[str, Any], /) -> None:
        """Set the attributes from `state`. Raise StateSchemaError unless it matches the class."""
        state_types = get_state_types(type(self))
        check_keys(state, state_types.keys() | self.extra_state_types.keys())
        for name, value_type in self.extra_state_types.items():
            convert_value(state, name, value_type)
        for name, value_type in state_types.items():
            if isinstance(part := getattr(self, name), Stateful):
                load_part(part, state, name)
            else:
                setattr(self, name, convert_value(state, name, value_type))


def _find_state_types(cls: type) -> dict[str, Any]:
    hints = get_type_hints(cls)
    return {name: hint for name, hint in hints.items() if ClassVar not in (hint, get_origin(hint))}


get_state_types: Callable[[type], dict[str, Any]] = cache(_find_state_types)
"""Return the types of the stored attributes of a `Stateful` class, by name."""


def check_keys(state: object, expected_keys: Collection[str]) -> None:
    """Raise StateSchemaError unless `state` is a dict with exactly `expected_keys`."""
    if not isinstance(state, dict):
        raise StateSchemaError(f"expected a map, got {type(state).__name__}")
    problems = [f"missing key {key!r}" for key in sorted(expected_keys) if key not in state]
    problems += (f"unknown key {key!r}" for key in state if key not in expected_keys)
    if problems:
        raise StateSchemaError(", ".join(problems))


def load_part(part: _Loadable, state: Mapping[str, Any], *path: str) -> None:
    """Load `part` from the value at the key `path` in `state`. Errors include `path`."""
    value: Any = state
    for key in path:
        value = value[key]
    try:
        part.load_state(value)
    except StateSchemaError as error:
        raise StateSchemaError(error.problem, *path, *error.path) from None


def convert_value(state: Mapping[str, Any], key: str, value_type: Any) -> Any:
    """Return `state[key]` as `value_type`, or raise a StateSchemaError that names `key`."""
    try:
        return msgspec.convert(state[key], value_type)
    except msgspec.ValidationError as error:
        raise StateSchemaError(str(error), key) from None


def serialize_state(state: dict[str, Any]) -> bytes:
    """Encode `state`, which may contain NumPy arrays and Structs, as MessagePack."""
    return msgspec.msgpack.encode(state, enc_hook=_encode_array)


def serialize_state_into(buffer: bytearray, state: dict[str, Any]) -> None:
    """Like `serialize_state`, but overwrite `buffer` and reuse its memory."""
    msgspec.msgpack.Encoder(enc_hook=_encode_array).encode_into(state, buffer)


def deserialize_state(data: bytes) -> dict[str, Any]:
    """Decode the result of `serialize_state` to built-in values and writable arrays."""
    state: dict[str, Any] = msgspec.msgpack.decode(data, ext_hook=_decode_array)
    return state


def copy_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return `deserialize_state(serialize_state(state))`, but faster.

    Arrays and lists of strings bypass the encoding: each is copied once, and strings are shared.
    """
    copies: list[Any] = []

    def copy_out_of_band(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        copies.append(value.copy())
        return msgspec.msgpack.Ext(ARRAY_EXTENSION_CODE, (len(copies) - 1).to_bytes(4))

    def extract_string_lists(value: Any) -> Any:
        if type(value) is dict:
            return {key: extract_string_lists(member) for key, member in value.items()}
        is_string_list = type(value) is list and set(map(type, value)) == {str}
        return copy_out_of_band(value) if is_string_list else value

    data = msgspec.msgpack.encode(extract_string_lists(state), enc_hook=copy_out_of_band)
    result: dict[str, Any] = msgspec.msgpack.decode(
        data, ext_hook=lambda _, index: copies[int.from_bytes(index)]
    )
    return result


def _encode_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    header = msgspec.msgpack.encode((value.dtype.str, value.shape))
    body = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
    return msgspec.msgpack.Ext(ARRAY_EXTENSION_CODE, b"".join((bytes([len(header)]), header, body)))


def _decode_array(code: int, data: memoryview) -> Any:
    body_start = 1 + data[0]
    dtype, shape = msgspec.msgpack.decode(data[1:body_start])
    return np.frombuffer(data[body_start:], dtype).reshape(shape).copy()
