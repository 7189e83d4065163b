"""Describe the schema of all stored state. `python -m tests.storage.schema` rewrites SCHEMA_PATH.

The description has one `path: type` line per stored key, with stored names and no class names, so
that it changes only when the stored form does. In a path, `*` is any key, `[]` is any element, a
number is an index, and `?` marks a key that may be absent. The type `<path>` is the Struct that is
described at that path.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from unittest import mock

import msgspec.inspect as inspect
import numpy as np

from streamrare.cluster.run_context import DriverState
from streamrare.cluster.worker_store import WorkerCheckpoint
from streamrare.common.records import Batch
from streamrare.common.serialization import Stateful, deserialize_state, get_state_types
from streamrare.config.settings import Settings
from streamrare.delivery.sink_state import SinkState
from streamrare.delivery.sinks.kafka import CommitMetadata
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.groups.lazy_monitor import LazyMonitor
from streamrare.migrations import STATE_FORMAT
from streamrare.model.ingest.derived_fields import FieldDeriver
from streamrare.monitor import Monitor
from streamrare.sources.batching import encode_batch
from streamrare.sources.file.read_position import FileCursor
from streamrare.sources.file.row_source import RowCursor
from streamrare.sources.kafka.progress import KafkaCursor
from streamrare.storage.batch_log import BatchLogEntry
from streamrare.storage.database import TABLES
from streamrare.storage.disk_outbox import OutboxRange, OutboxRow
from streamrare.storage.outbox import SinkProgress
from streamrare.storage.snapshots import SnapshotManifest
from streamrare.storage.store import RunPosition
from streamrare.web.schemas import AlertHistoryEntry, TimelinePoint
from tests.storage.scenarios import SCENARIOS

SCHEMA_PATH = Path(__file__).with_name("stored_schema.txt")
STORED_STRUCTS = {
    "run_position": RunPosition,
    "snapshot_manifest": SnapshotManifest,
    "batch_log_entry": BatchLogEntry,
    "outbox_range": OutboxRange,
    "outbox_row": OutboxRow,
    "sink_progress": SinkProgress,
    "sink_progress.state": SinkState,
    "kafka_sink_metadata": CommitMetadata,
    "file_cursor": FileCursor,
    "row_cursor": RowCursor,
    "kafka_cursor": KafkaCursor,
    "dashboard_alert": AlertHistoryEntry,
    "dashboard_timeline_point": TimelinePoint,
    "worker_checkpoint": WorkerCheckpoint,
    "driver_checkpoint": DriverState,
}
LENIENT_MARK = "accepts unknown keys"
_SCALAR_NAMES = {"None": "null", "ByteArray": "bytes"}


class _OwnedState(dict):
    """The result of `dump_state`, with the object that returned it."""

    def __init__(self, state, owner):
        super().__init__(state)
        self.owner = owner


class SchemaWriter:
    """Collects the lines of a description. Each Struct is expanded at its first path only."""

    def __init__(self):
        self.lines = []
        self._paths_by_struct = {}

    def add_type(self, path, node, suffix=""):
        """Describe the msgspec type `node` at `path`."""
        line_index = len(self.lines)
        self.lines.append("")
        self.lines[line_index] = f"{path}{suffix}: {self._describe_type(path, node)}"

    def add_value(self, path, value):
        """Describe `value`: by its owner's annotations where it has them, else by its type."""
        if isinstance(value, _OwnedState):
            self._add_state(path, value)
        elif isinstance(value, np.ndarray):
            dimensions = ", ".join(["n", *map(str, value.shape[1:])])
            self.lines.append(f"{path}: {value.dtype}[{dimensions}]")
        elif isinstance(value, dict) and value:
            for key in sorted(value):
                self.add_value(f"{path}.{key or '(default)'}", value[key])
        elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], str):
            for index, element in enumerate(value):
                self.add_value(f"{path}.{index}", element)
        else:
            self.add_type(path, inspect.type_info(type(value)))

    def _add_state(self, path, state):
        owner = state.owner
        if isinstance(owner, FieldDeriver):  # Its keys are the definitions of the fields.
            state = {"*": next(iter(state.values()))}
        types = get_state_types(type(owner)) | owner.extra_state_types
        for key in sorted(state):
            value = state[key]
            if key in types and not _contains_state_or_array(value):
                self.add_type(f"{path}.{key}", inspect.type_info(types[key]))
            else:
                self.add_value(f"{path}.{key}", value)

    def _describe_type(self, path, node):
        """Return the type of `node` in words, and add lines for the fields of its Structs."""
        match node:
            case inspect.Metadata():
                return self._describe_type(path, node.type)
            case inspect.NamedTupleType():
                item_types = tuple(field.type for field in node.fields)
                return self._describe_type(path, inspect.TupleType(item_types))
            case inspect.StructType():
                return self._describe_struct(path, node)
            case inspect.UnionType():
                return " | ".join(self._describe_type(path, member) for member in node.types)
            case inspect.DictType():
                key_type = self._describe_type(f"{path}.(key)", node.key_type)
                return f"map[{key_type}, {self._describe_type(f'{path}.*', node.value_type)}]"
            case inspect.CollectionType():
                return f"list[{self._describe_type(f'{path}[]', node.item_type)}]"
            case inspect.TupleType():
                members = enumerate(node.item_types)
                types = (self._describe_type(f"{path}.{index}", item) for index, item in members)
                return f"({', '.join(types)})"
            case inspect.LiteralType():
                return " | ".join(map(repr, node.values))
            case inspect.CustomType():
                return node.cls.__name__
        name = type(node).__name__.removesuffix("Type")
        return _SCALAR_NAMES.get(name, name.lower())

    def _describe_struct(self, path, node):
        if first_path := self._paths_by_struct.get(node.cls):
            return f"<{first_path}>"
        self._paths_by_struct[node.cls] = path
        for index, field in enumerate(node.fields):
            key = f"{index}({field.name})" if node.array_like else field.encode_name
            self.add_type(f"{path}.{key}", field.type, "" if field.required else "?")
        kind = "tuple" if node.array_like else "struct"
        return f"{kind} ({LENIENT_MARK})" if not node.forbid_unknown_fields else kind


def _contains_state_or_array(value):
    if isinstance(value, (_OwnedState, np.ndarray)):
        return True
    members = (
        value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    )
    return any(map(_contains_state_or_array, members))


def _iter_stateful_classes(base=Stateful) -> Iterator[type]:
    yield base
    for subclass in base.__subclasses__():
        yield from _iter_stateful_classes(subclass)


def dump_with_owners(monitor):
    """Return `monitor.dump_state()`, with an `_OwnedState` for every `Stateful` object."""

    def record_owner(dump_state):
        return wraps(dump_state)(lambda self: _OwnedState(dump_state(self), self))

    with ExitStack() as patches:
        for cls in set(_iter_stateful_classes()):
            if dump_state := vars(cls).get("dump_state"):
                patches.enter_context(
                    mock.patch.object(cls, "dump_state", record_owner(dump_state))
                )
        return monitor.dump_state()


def describe_schema():
    """Return the description of everything that this version stores."""
    writer = SchemaWriter()
    for path, struct in STORED_STRUCTS.items():
        writer.add_type(path, inspect.type_info(struct))
    monitor = Monitor(**SCENARIOS["all_features"].options)
    envelope = deserialize_state(monitor.snapshot())
    writer.add_value("snapshot", envelope | {"settings": {}, "state": {}})
    writer.add_value("monitor", dump_with_owners(monitor))
    writer.add_value("grouped_monitor", dump_with_owners(Monitor(group_by="shop")))
    young_group = LazyMonitor(Settings())
    young_group.process(encode_batch(Batch([{"a": "b"}]), BatchEncoder()), False)
    writer.add_value("young_group", deserialize_state(young_group.snapshot()))
    header = f"# Format {STATE_FORMAT}. Generated by `python -m tests.storage.schema`."
    tables = [f"{' '.join(statement.split())};" for statement in TABLES.split(";")[:-1]]
    return "\n".join([header, *tables, *writer.lines, ""])


if __name__ == "__main__":
    SCHEMA_PATH.write_text(describe_schema())
