"""Change events, from files and from Kafka."""

import json
import random
from base64 import b64encode
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from kafka import KafkaProducer

from streamrare import Monitor, mine
from streamrare.common.errors import InputError
from streamrare.common.records import Retraction
from streamrare.encoding.masking.masker import MASK_PATTERN
from tests.sources.helpers import get_events, get_rejects, read_batches

STREAMS = Path(__file__).parents[5] / "shared" / "data" / "streams"
PLACEHOLDER = "__debezium_unavailable_value"
FREE, PRO = {"id": 1, "plan": "free"}, {"id": 1, "plan": "pro"}


def build_change(op, before=None, after=None, table="users", time_offset_ms=0):
    source = {"db": "shop", "table": table, "ts_ms": 1_798_881_243_000 + time_offset_ms}
    return {"op": op, "before": before, "after": after, "source": source, "ts_ms": 5}


@pytest.fixture
def write_messages(tmp_path):
    def write(*messages):
        (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(part)}\n" for part in messages))
        return tmp_path / "a.jsonl"

    return write


@pytest.fixture
def produce_messages(kafka, new_topic):
    def produce(*pairs):
        topic = new_topic()
        with closing(KafkaProducer(bootstrap_servers=kafka.address)) as producer:
            for pair in pairs:
                key, value = (part and json.dumps(part).encode() for part in pair)
                producer.send(topic, value, key=key)
        return f"kafka://{kafka.address}/{topic}"

    return produce


def mine_counts(source, **options):
    result = mine(
        "frequent", source, format="debezium", exact_values=True, max_size=1, min_count=1, **options
    )
    return {str(pattern.items[0]): pattern.count for pattern in result}


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(("key", "has_full_before"), [("id", True), ("id", False), (None, True)])
def test_the_window_equals_the_table(write_messages, wrapped, key, has_full_before):
    rng, table, messages = random.Random(1), {}, []
    for _ in range(300):
        row = {"id": rng.randrange(1, 40), "plan": rng.choice("abc")}
        old_row = table.pop(row["id"], None)
        if old_row and rng.random() < 0.3:
            messages += [
                build_change("d", old_row if has_full_before else {"id": old_row["id"]}),
                None,
            ]
        else:
            table[row["id"]] = row
            messages.append(
                build_change("u" if old_row else "c", old_row if has_full_before else None, row)
            )
    if wrapped:
        messages = [{"schema": part and {"type": "struct"}, "payload": part} for part in messages]
    expected = Counter(f"{name}={value}" for row in table.values() for name, value in row.items())
    assert mine_counts(write_messages(*messages), key=key) == expected


def test_an_update_that_changes_the_key_retracts_the_old_row(write_messages):
    path = write_messages(
        build_change("c", after=FREE), build_change("u", FREE, {"id": 2, "plan": "pro"})
    )
    assert mine_counts(path, key="id") == {"id=2": 1, "plan=pro": 1}


@pytest.mark.parametrize(
    "second",
    [build_change("u", None, PRO), build_change("d"), build_change("d", {"id": 1, "plan": ""})],
)
def test_a_missing_before_image_requires_a_key(write_messages, second):
    with pytest.raises(InputError, match=r"line 2: .* give --key COLUMN"):
        read_batches(write_messages(build_change("c", after=FREE), second), format="debezium")


def test_control_messages_are_skipped_and_invalid_changes_rejected(write_messages):
    path = write_messages(
        {"ts_ms": 1},
        {"source": {}, "ddl": "ALTER TABLE users", "tableChanges": []},
        {"status": "BEGIN", "id": "7", "event_count": None},
        {"op": "m", "message": {}},
        None,
        build_change("t"),
        FREE,
        build_change("c"),
        build_change("c", after={"plan": "pro"}),
        build_change("d"),
        {"op": ["c"]},
        build_change("r", after=FREE),
    )
    batches = read_batches(path, format="debezium", key="id")
    assert get_events(batches) == [FREE]
    reasons = [
        "not a change",
        "no row",
        "has no 'id'",
        "with no 'id'",
        "not a change",
    ]
    for reason, reject in zip(reasons, get_rejects(batches), strict=True):
        assert reason in reject.reason


@pytest.mark.parametrize("options", [{}, {"key": "id"}, {"window": 100}])
def test_a_truncate_empties_the_window(write_messages, options):
    rows = [build_change("c", after={"id": id, "plan": "free"}) for id in range(50)]
    path = write_messages(*rows, build_change("t"), build_change("c", after=PRO))
    assert mine_counts(path, **options) == {"id=1": 1, "plan=pro": 1}


def test_a_truncate_empties_only_its_own_tables_group(write_messages):
    other = build_change("c", after=PRO, table="firms")
    path = write_messages(
        build_change("c", after=FREE), other, build_change("t"), build_change("t", table="unseen")
    )
    assert mine_counts(path, key="id", group_by="source.table", only=["plan"]) == {"plan=pro": 1}


def test_a_truncate_of_a_table_that_shares_its_window_is_rejected(write_messages):
    path = write_messages(
        build_change("c", after=FREE),
        build_change("c", after=PRO, table="firms"),
        build_change("t"),
    )
    [reject] = get_rejects(read_batches(path, format="debezium"))
    assert "share a window" in reject.reason


def test_results_after_a_truncate_do_not_depend_on_batch_sizes(write_messages):
    rng = random.Random(1)
    rows = [{"shop": f"s{rng.randrange(9)}", "till": f"t{rng.randrange(9)}"} for _ in range(2700)]
    messages = [build_change("c", after=row) for row in rows]
    path = write_messages(*messages[:1500], build_change("t"), *messages[1500:])
    events, single_batch_monitor, multi_batch_monitor = (
        get_events(read_batches(path, format="debezium")),
        Monitor(min_count=15),
        Monitor(min_count=15),
    )
    alerts = [
        alert
        for start in range(0, 2701, 97)
        for alert in multi_batch_monitor.update(events[start : start + 97])
    ]
    assert single_batch_monitor.update(events) == alerts
    assert (
        set(single_batch_monitor.border())
        == set(mine("minimal-rare", rows[1500:], min_count=15))
        != set()
    )


def test_every_encoding_of_the_unavailable_value_is_normalized(write_messages):
    encoded = b64encode(PLACEHOLDER.encode()).decode()
    encodings = [
        PLACEHOLDER,
        encoded,
        [PLACEHOLDER],
        [encoded],
        list(PLACEHOLDER.encode()),
        {PLACEHOLDER: PLACEHOLDER},
    ]
    encodings += [
        PLACEHOLDER.encode().hex(),
        json.dumps({PLACEHOLDER: PLACEHOLDER}, separators=",:"),
    ]
    path = write_messages(*(build_change("u", after={"id": 1, "bio": part}) for part in encodings))
    assert (
        get_events(read_batches(path, format="debezium", key="id"))
        == [{"id": 1, "bio": PLACEHOLDER}] * 8
    )


def test_an_unavailable_value_keeps_the_earlier_one(write_messages):
    first, second = {"id": 1, "tags": [7, 8]}, {"id": 1, "tags": list(PLACEHOLDER.encode())}
    path = write_messages(build_change("c", after=first), build_change("u", after=second))
    assert mine_counts(path, key="id") == {"id=1": 1, "tags=7": 1, "tags=8": 1}


def test_an_unavailable_value_is_filled_from_the_before_image(write_messages):
    path = write_messages(
        build_change("c", after=FREE), build_change("u", FREE, {"id": 1, "plan": PLACEHOLDER})
    )
    assert mine_counts(path) == {"id=1": 1, "plan=free": 1}


def test_decimals_are_decoded(write_messages):
    price = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "field": "price"}
    after = {"type": "struct", "field": "after", "fields": [price | {"parameters": {"scale": "2"}}]}
    row = {"price": "+y4=", "rate": {"scale": 1, "value": "fQ=="}}
    path = write_messages({"schema": {"fields": [after]}, "payload": build_change("c", after=row)})
    assert get_events(read_batches(path, format="debezium")) == [
        {"price": "-12.34", "rate": "12.5"}
    ]


def test_the_time_of_the_change_can_slide_the_window(write_messages):
    path = write_messages(
        *(build_change("c", after={"id": n}, time_offset_ms=60_000 * n) for n in range(1, 101))
    )
    options = {"time_field": "source.ts_ms", "window": "10m", "slide": "1m", "key": "id"}
    ids = {item for item in mine_counts(path, **options) if item.startswith("id=")}
    assert ids == {f"id={n}" for n in range(90, 101)}


def test_rows_of_two_tables_do_not_replace_each_other(write_messages):
    path = write_messages(
        build_change("c", after=FREE), build_change("c", after=PRO, table="teams")
    )
    with pytest.raises(InputError, match=r"shop\.teams would replace those of shop\.users"):
        read_batches(path, format="debezium", key="id")
    rows = get_events(read_batches(path, format="debezium", key="id", group_by="source.table"))
    assert [row["source.table"] for row in rows] == ["users", "teams"]


def test_shards_of_one_table_are_read_with_a_warning(write_messages, caplog):
    other = build_change("c", after=PRO) | {"source": {"db": "shop2", "table": "users"}}
    rows = get_events(
        read_batches(
            write_messages(build_change("c", after=FREE), other, other), format="debezium", key="id"
        )
    )
    assert (len(rows), caplog.text.count("--group-by source.db")) == (3, 1)


def test_envelopes_are_plain_events_only_with_format_jsonl(write_messages, caplog):
    path = write_messages(build_change("c", after=FREE))
    with pytest.raises(InputError, match=r"line 1: .* --format debezium"):
        read_batches(path)
    assert len(get_events(read_batches(path, format="jsonl"))) == 1
    assert "--format debezium" in caplog.text


def test_a_later_envelope_does_not_end_the_run(write_messages, caplog):
    assert len(get_events(read_batches(write_messages(FREE, build_change("c", after=FREE))))) == 2
    assert "--format debezium" in caplog.text


def test_a_pretty_printed_array_of_changes_is_read(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([build_change("c", after=FREE), None], indent=2))
    assert mine_counts(tmp_path / "a.json") == {"id=1": 1, "plan=free": 1}


@pytest.mark.parametrize("key", [{"id": 1}, {"schema": {}, "payload": {"id": 1}}, 1])
def test_a_delete_finds_its_key_in_the_message_key(produce_messages, key):
    url = produce_messages(
        (key, build_change("c", after=FREE)), (key, build_change("d")), (key, None)
    )
    batches = read_batches(url, format="debezium", key="id", until_end=True)
    assert get_events(batches) == [FREE, Retraction({"id": "1" if key == 1 else 1})]


def test_the_whole_message_key_serves_as_a_key_of_several_columns(produce_messages):
    keys = [{"org": org, "id": 1} for org in "abc"]
    url = produce_messages(
        *((key, build_change("c", after=key)) for key in keys), (keys[0], build_change("d"))
    )
    monitor = Monitor(key="@key", min_count=1, max_size=1)
    for batch in read_batches(url, format="debezium", key="@key", until_end=True):
        monitor.process(batch)
    assert {str(*part.items) for part in monitor.frequent()} == {"id=1", "org=b", "org=c"}
    dictionary = monitor.model.stream.dictionary
    row_keys = [
        dictionary.texts[code] for code in dict(monitor.model.stream.iter_values_by_field())["@key"]
    ]
    assert [bool(MASK_PATTERN.fullmatch(text)) for text in row_keys] == [True, True]
    with pytest.raises(InputError, match=r"offset 3: .* give --key @key"):
        read_batches(url, format="debezium", until_end=True)
    with pytest.raises(InputError, match=r"offset 0: .* --format debezium"):
        read_batches(url, until_end=True)


@pytest.mark.parametrize("name", ["include", "exclude"])
def test_real_change_events_leave_one_row(name):
    path = STREAMS / f"debezium_schema_{name}.jsonl.gz"
    if not path.exists():
        pytest.skip(f"needs ../shared/data/streams/{path.name}")
    result = mine_counts(path, key="id")
    assert set(result.values()) == {1}
    assert result["timestamp_c=2020-07-17T18:33:22Z"]
    first = get_events(read_batches(path, format="debezium", key="id"))[0]
    assert first["decimal_c"] == ("123.4567" if name == "include" else "EtaH")


def test_a_group_scoped_row_leaves_the_group_in_before(write_messages):
    path = write_messages(build_change("c", after=FREE), build_change("u", FREE, PRO))
    result = mine(
        "frequent",
        path,
        format="debezium",
        key="id",
        key_scope="group",
        group_by="plan",
        exact_values=True,
    )
    assert [pattern.group for pattern in result] == ["pro"]


def build_snapshot_read(row, marker="true"):
    message = build_change("r", after=row)
    message["source"] |= {"snapshot": marker, "lsn": 7}
    return message


def test_without_a_key_a_repeated_snapshot_replaces_the_first(write_messages):
    snapshot = [
        build_snapshot_read(FREE, "first"),
        build_snapshot_read(FREE),
        build_snapshot_read(FREE),
    ]
    assert mine_counts(write_messages(*snapshot[:2], *snapshot)) == {"id=1": 3, "plan=free": 3}


def test_an_incremental_snapshot_requires_a_key(write_messages):
    path = write_messages(build_change("c", after=FREE), build_snapshot_read(FREE, "incremental"))
    with pytest.raises(InputError, match=r"line 2: this snapshot repeats .* give --key COLUMN"):
        mine_counts(path)


def test_a_group_change_that_omits_a_column_requires_a_key(write_messages):
    path = write_messages(
        build_change("c", after=FREE | {"bio": "x"}),
        build_change("u", FREE | {"bio": PLACEHOLDER}, PRO | {"bio": PLACEHOLDER}),
    )
    with pytest.raises(InputError, match=r"line 2: this update changes 'plan' .* give --key"):
        mine_counts(path, group_by="plan")
