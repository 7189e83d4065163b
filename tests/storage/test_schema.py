"""Stored state has the committed schema, and loading rejects every deviation from it."""

import re

import msgspec
import pytest

from streamrare.common.errors import InputError
from streamrare.common.serialization import StateSchemaError, deserialize_state, serialize_state
from streamrare.migrations import STATE_FORMAT
from streamrare.monitor import Monitor
from tests.storage.scenarios import SCENARIOS
from tests.storage.schema import LENIENT_MARK, SCHEMA_PATH, describe_schema, dump_with_owners

SCHEMA_CHANGE_MESSAGE = """The schema of stored state has changed.
If the last release wrote this format, write a migration: see streamrare/migrations/__init__.py.
If the format is unreleased, extend the migration that produces it. A new detector needs neither.
Then run `python -m tests.storage.schema`, and commit the new description."""


def restore_snapshot(snapshot):
    return Monitor.restore(serialize_state(snapshot))


def get_node(snapshot, path):
    for key in path:
        snapshot = snapshot[key]
    return snapshot


def iter_object_paths(state, path):
    """Yield the path of every `Stateful` object in `state` that has a fixed set of keys."""
    if hasattr(state, "owner") and path[-1] != "deriver":
        yield path
    for key, value in state.items() if isinstance(state, dict) else ():
        yield from iter_object_paths(value, (*path, key))


def test_schema_equals_the_committed_description():
    expected_lines = SCHEMA_PATH.read_text().splitlines()
    assert describe_schema().splitlines() == expected_lines, SCHEMA_CHANGE_MESSAGE


def test_every_stored_struct_forbids_unknown_fields():
    assert [line for line in describe_schema().splitlines() if LENIENT_MARK in line] == []


@pytest.mark.parametrize("scenario", ["all_features", "groups"])
def test_missing_or_unknown_key_of_any_object_is_rejected_with_its_path(scenario):
    monitor = Monitor(**SCENARIOS[scenario].options)
    data = monitor.snapshot()
    paths = [(), *iter_object_paths(dump_with_owners(monitor), ("state",))]
    if scenario == "groups":
        paths.append(("state", "cache"))
    assert len(paths) > 5
    for path in paths:
        prefix = f"at {re.escape('.'.join(path) or 'the top level')}: "
        snapshot = deserialize_state(data)
        node = get_node(snapshot, path)
        for key in list(node):
            value = node.pop(key)
            with pytest.raises(StateSchemaError, match=f"{prefix}missing key '{key}'$"):
                restore_snapshot(snapshot)
            node[key] = value
        node["extra"] = 0
        with pytest.raises(StateSchemaError, match=f"{prefix}unknown key 'extra'$"):
            restore_snapshot(snapshot)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("model.stream.window.end_seq", "7", "window.end_seq: Expected `int`, got `str`"),
        ("model.stream.window", [], "stream.window: expected a map, got list"),
        ("model.stream.dictionary.fields", [1], "dictionary.fields: Expected `str"),
        ("model.stream.schema.assignments.bin.extra", 0, "assignments: .*unknown field `extra`"),
        ("detectors.instances.extra", {}, "instances: unknown detector 'extra'"),
    ],
)
def test_invalid_value_is_rejected_with_its_path(path, value, message):
    monitor = Monitor()
    monitor.update(SCENARIOS["plain"].events[:100])
    snapshot = deserialize_state(monitor.snapshot())
    *parent_path, key = path.split(".")
    get_node(snapshot["state"], parent_path)[key] = value
    with pytest.raises(StateSchemaError, match=message):
        restore_snapshot(snapshot)


def test_unknown_key_of_a_young_group_is_rejected():
    monitor = Monitor(group_by="shop")
    monitor.update([{"shop": "north", "bin": "b1"}])
    snapshot = deserialize_state(monitor.snapshot())
    snapshot["state"]["cache"]["snapshots"]["north"] = msgspec.msgpack.encode({"extra": []})
    with pytest.raises(StateSchemaError, match="unknown key 'extra'"):
        restore_snapshot(snapshot)["north"]


@pytest.mark.parametrize(
    ("stored_format", "message"),
    [
        (STATE_FORMAT + 1, "upgrade streamrare"),
        (2, "reads none before 3"),
        (3, "not a snapshot of format 3"),
    ],
)
def test_snapshot_with_another_format_number_is_rejected(stored_format, message):
    snapshot = deserialize_state(Monitor().snapshot()) | {"format": stored_format}
    with pytest.raises(InputError, match=message):
        restore_snapshot(snapshot)


@pytest.mark.parametrize("data", [b"", b"junk", b"\x01"])
def test_bytes_that_are_not_a_snapshot_raise_input_error(data):
    with pytest.raises(InputError):
        Monitor.restore(data)
