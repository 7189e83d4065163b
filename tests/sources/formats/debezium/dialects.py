"""Random changes to a reference table, and the messages that Debezium's connectors make of them."""

import json
import random
from collections import Counter
from typing import NamedTuple

PLACEHOLDER = "__debezium_unavailable_value"
START_TIME_MS = 1_798_881_243_000


class Change(NamedTuple):
    """An insert has no `before`, and a delete no `after`. A truncate has neither."""

    lsn: int
    before: dict | None
    after: dict | None

    @property
    def row(self):
        return self.after or self.before

    @property
    def operation(self):
        if self.before:
            return "u" if self.after else "d"
        return "c" if self.after else "t"

    @property
    def keeps_notes(self):
        return self.operation == "u" and self.before["notes"] == self.after["notes"]


def generate_changes(seed, count, *, truncates=False, moves=True):
    """Return `count` changes, and the rows that they leave. The columns include 0 and NULL."""
    rng, table, changes = random.Random(seed), {}, []
    choices = {
        "tenant": [0, 1, 2, 7],
        "plan": ["free", "pro", "team"],
        "seats": [1, 2, 3],
        "notes": ["long a", "long b", "long c", None],
    }
    for lsn in range(1, count + 1):
        row_id = rng.randrange(count // 8)
        before = table.pop(row_id, None)
        if truncates and lsn == count // 2:
            table.clear()
            changes.append(Change(lsn, None, None))
        elif before and rng.random() < 0.25:
            changes.append(Change(lsn, before, None))
        else:
            names = rng.sample([n for n in choices if moves or n != "tenant"], 2)
            values = {name: rng.choice(choices[name]) for name in (names if before else choices)}
            table[row_id] = (before or {"id": row_id}) | values
            changes.append(Change(lsn, before, table[row_id]))
    return changes, list(table.values())


def redeliver(changes, seed):
    """Return `changes` as from a connector that sometimes restarts at an earlier offset."""
    rng, delivered = random.Random(seed), []
    for index, change in enumerate(changes):
        delivered.append(change)
        if rng.random() < 0.02 or change.operation == "t" or index == len(changes) - 1:
            delivered += changes[max(0, index - rng.randrange(25)) : index + 1]
        elif index >= 5 and changes[index - 5].operation == "t":
            delivered += changes[index - 5 : index + 1]
    return delivered


def count_items(rows, group_by=None, id_field="id"):
    """Return the number of `rows` with each (group, field, value)."""
    return Counter(
        (group_by and str(row[group_by]), id_field if name == "id" else name, str(value))
        for row in rows
        for name, value in row.items()
        if name != group_by and value is not None
    )


def build_envelope(change, before, after, **source):
    source = {"db": "shop", "table": "accounts", "ts_ms": START_TIME_MS + change.lsn} | source
    return {"op": change.operation, "before": before, "after": after, "source": source}


def add_tombstone(change, key, value):
    """Return the (key, value) pairs of a message, and of its tombstone if it is a delete."""
    return [(key, value), (key, None)] if change.operation == "d" else [(key, value)]


def get_key(change):
    return change.row and {"id": change.row["id"]}


def omit_notes(change, row):
    return row | {"notes": PLACEHOLDER} if change.keeps_notes else row


def zero_fill(row):
    """Return `before` of a Postgres delete under the default replica identity."""
    return {"id": row["id"], "tenant": 0, "plan": "", "seats": 0, "notes": None}


def encode_postgres(change):
    before = zero_fill(change.before) if change.operation == "d" else None
    after = omit_notes(change, change.after)
    envelope = build_envelope(change, before, after, connector="postgresql", lsn=change.lsn)
    return add_tombstone(change, get_key(change), envelope)


def encode_compacted_postgres(change):
    """Log compaction has removed each delete, and left its tombstone."""
    return encode_postgres(change)[-1:]


def encode_postgres_full(change):
    """The rows of a bulk statement share one LSN."""
    lsn = change.lsn if change.operation == "t" else f"{change.lsn // 2}{change.operation}"
    after = omit_notes(change, change.after)
    envelope = build_envelope(change, change.before, after, connector="postgresql", lsn=lsn)
    return add_tombstone(change, get_key(change), envelope)


def encode_mysql(change):
    position = {"file": "mysql-bin.000003", "pos": change.lsn // 4, "row": change.lsn % 4}
    envelope = build_envelope(change, change.before, change.after, connector="mysql", **position)
    return add_tombstone(change, get_key(change), envelope)


def encode_sqlserver(change, omits_after=False):
    position = {"commit_lsn": "00000027:00000758:0005", "change_lsn": f"00000027:{change.lsn:08x}"}
    after = omit_notes(change, change.after) if omits_after else change.after
    before = omit_notes(change, change.before)
    envelope = build_envelope(change, before, after, connector="sqlserver", **position)
    return add_tombstone(change, get_key(change), envelope)


def encode_sqlserver_both_omitted(change):
    return encode_sqlserver(change, omits_after=True)


def encode_oracle(change):
    """`before` never has a LOB's value."""
    before = change.before and change.before | {"notes": PLACEHOLDER}
    after = omit_notes(change, change.after)
    envelope = build_envelope(change, before, after, connector="oracle", scn=str(change.lsn))
    return add_tombstone(change, get_key(change), envelope)


def encode_mongodb(change):
    row = change.row
    document = {"_id": {"$numberLong": str(row["id"])}} | {k: row[k] for k in row if k != "id"}
    source = {"connector": "mongodb", "table": None, "collection": "accounts", "ord": change.lsn}
    envelope = build_envelope(change, None, change.after and json.dumps(document), **source)
    return add_tombstone(change, {"id": str(row["id"])}, envelope)


def encode_flattened(change):
    """ExtractNewRecordState with its default handling of deletes."""
    return [(get_key(change), omit_notes(change, change.after))]


def encode_rewritten(change):
    """ExtractNewRecordState with the mode rewrite-with-tombstone."""
    row = omit_notes(change, change.after) or zero_fill(change.before)
    flag = {"__deleted": "false" if change.after else "true"}
    return add_tombstone(change, get_key(change), row | flag)


def encode_messages(changes, encode):
    """Return the key and value of each message, as JSON or None."""
    pairs = (pair for change in changes for pair in encode(change))
    return [tuple(part and json.dumps(part).encode() for part in pair) for pair in pairs]
