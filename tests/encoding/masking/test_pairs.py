"""The value of a name/value pair is masked exactly as in a field of that name."""

import csv
import json
import pickle
import random
import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrare import Monitor, mine
from streamrare.common.records import Batch, Reject
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.masking.pairs import find_secret_names, is_secret_name
from streamrare.encoding.masking.prefilter import find_secret_candidates
from streamrare.encoding.masking.secret_names import find_secret_kind
from streamrare.river_estimator import RareDetector

SECRET = "k7f3a9c2e1d04b88"
SHAPES = {
    "flat": lambda n, v: {"name": n, "value": v},
    "key": lambda n, v: {"value": v, "key": n},
    "prefixed": lambda n, v: {"header_name": n, "header_value": v},
    "dotted": lambda n, v: {"tags.0.key": n, "tags.0.value.stringValue": v},
    "numbered": lambda n, v: {"name1": "Accept", "value1": "*/*", "name2": n, "value2": v},
    "audit": lambda n, v: {"field": n, "old_value": v, "new_value": v},
    "before-after": lambda n, v: {"field": n, "before": v, "after": v},
    "old-new": lambda n, v: {"changes": [{"column": n, "old": v, "new": v}]},
    "from-to": lambda n, v: {"items": [{"field": n, "fromString": v, "to": v}]},
    "qualified": lambda n, v: {"new_name": n, "new_value": v},
    "diff": lambda n, v: {"path": n, "value_before": v, "oldValue": v},
    "patch": lambda n, v: {"value": v, "path": f"/{n}", "op": "replace"},
    "patch-element": lambda n, v: {"patch": [{"op": "add", "path": f"/h/{n}/0", "value": v}]},
    "dotted-tags": lambda n, v: {"name.S": n, "value.S": v},
    "avro": lambda n, v: {"h": {"name": {"string": n}, "value": {"string": v}}},
    "dynamodb": lambda n, v: {"h": {"L": [{"M": {"name": {"S": n}, "value": {"S": v}}}]}},
    "avro-audit": lambda n, v: {"field": {"string": n}, "before": None, "after": {"string": v}},
    "option": lambda n, v: {"setting": {"OptionName": n, "Value": v}},
    "headers": lambda n, v: {"h": [{"Name": "Accept", "Value": "*/*"}, {"Name": n, "Value": v}]},
    "cloudformation": lambda n, v: {"p": [{"ParameterKey": n, "ParameterValue": v}]},
    "multiple": lambda n, v: {"p": [{"name": n, "values": [v, v, v]}]},
    "otel": lambda n, v: {"attributes": [{"key": n, "value": {"stringValue": v}}]},
    "otel-array": lambda n, v: {
        "attributes": [{"key": n, "value": {"arrayValue": {"values": [{"stringValue": v}]}}}]
    },
    "arrays": lambda n, v: {"headers": [["Accept", "*/*"], [n, v]]},
    "array": lambda n, v: {"header": [n, v]},
}
FLAT_SHAPES = ["flat", "key", "prefixed", "dotted", "numbered", "audit"]
FLAT_SHAPES += ["before-after", "patch", "dotted-tags"]


def count_items(data, **options):
    patterns = mine("frequent", data, exact_values=True, min_count=1, max_size=1, **options)
    return {(p.items[0].field, p.items[0].value): p.count for p in patterns}


def get_mask(name="X-Api-Key", value=SECRET):
    [(_, mask)] = count_items([{name: value}])
    return mask


def generate_events(shape, count):
    """Return events in which every third has SECRET under a secret name."""
    pairs = [("X-Api-Key", SECRET), ("X-Request-Id", SECRET), ("X-Api-Key", "REDACTED")]
    return [SHAPES[shape](*pairs[index % 3]) for index in range(count)]


def count_expected(shape, count):
    """Return the counts of `generate_events`, from events that already contain the mask."""
    pairs = [("X-Api-Key", "@"), ("X-Request-Id", SECRET), ("X-Api-Key", "REDACTED")]
    counts = count_items([SHAPES[shape](*pairs[index % 3]) for index in range(count)])
    return {(field, get_mask() if v == "@" else v): n for (field, v), n in counts.items()}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count", [3, 120])
def test_dicts_and_frames_mask_only_the_value_of_a_secret_name(shape, count):
    events, expected = generate_events(shape, count), count_expected(shape, count)
    assert get_mask() in {value for _, value in expected}
    for convert in list, pa.Table.from_pylist, pl.DataFrame, pd.DataFrame:
        assert count_items(convert(events)) == expected, convert


@pytest.mark.parametrize("shape", SHAPES)
def test_files_mask_only_the_value_of_a_secret_name(shape, tmp_path):
    count = 4500  # After the first batch, flat JSON is decoded to tuples.
    events, expected = generate_events(shape, count), count_expected(shape, count)
    (tmp_path / "e.jsonl").write_text("\n".join(map(json.dumps, events)))
    pq.write_table(pa.Table.from_pylist(events), tmp_path / "e.parquet")
    if shape in FLAT_SHAPES:
        with (tmp_path / "e.csv").open("w") as file:
            writer = csv.DictWriter(file, list(events[0]))
            writer.writeheader()
            writer.writerows(events)
    for path in tmp_path.iterdir():
        assert count_items(path) == expected, path.name


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("Authorization", "Basic Ym9iOmh1bnRlcjI="),
        ("authorization", "approved"),
        ("DB_PASSWORD", "hunter2"),
        ("http.request.header.cookie", "sid=0123456789abcdef"),
        ("pin", 1234),
        ("pin", "north"),
        ("card_number", "4000123412341235"),
        ("token", "ETH"),
        ("nextToken", SECRET),
        ("secretId", SECRET),
        ("PWD", "/home/bob"),
    ],
)
def test_a_pair_follows_the_rules_for_a_field_name(name, value):
    assert ("value", get_mask(name, value)) in count_items([{"name": name, "value": value}])


def test_the_prefilter_passes_every_secret_name():
    rng = random.Random(0)
    words = ["api", "key", "X", "pass", "word", "secret", "token", "cookies", "cc", "num", "pin"]
    words += ["code", "card", "db", "old", "S", "2", "id"]
    words += ["a" * 50, "Authorization", "pwd", "credentials", "jwt", "otp", "cvv", "pan"]
    names = [rng.choice(["", *"_-. "]).join(rng.sample(words, n % 3 + 1)) for n in range(3000)]
    expected = set(filter(find_secret_kind, names))
    assert find_secret_names(names) == set(filter(is_secret_name, names)) == expected
    assert len(expected) > 500
    texts = [json.dumps({"name": name, "value": "7"}) for name in names]
    assert {names[index] for index in find_secret_candidates(texts)} >= expected


def test_the_prefilter_rejects_a_json_value_that_only_contains_a_keyword():
    assert find_secret_candidates(['{"kind": "shipping", "value": "7"}']) == set()


@pytest.mark.parametrize(
    "event",
    [
        {"name": "password", "count": SECRET},
        {"event_name": "reset_password", "value": SECRET},
        {"a": {"name": "password"}, "b": {"value": SECRET}},
        {"name": {"first": "password"}, "value": SECRET},
        {"field": "email", "before": SECRET, "after": SECRET},
        {"field": "password", "new_session": SECRET},
        {"op": "replace", "path": "/password/updated_at", "value": SECRET},
        {"path": "/forgot-password", "value": 1250.5},
        {"body": '[{"name": "password"}, {"name": "id", "value": "k7f3a9c2"}]'},
        {"body": '{"changed_fields": ["password", "email"]}'},
        {"changed_fields": ["password", "email"]},
        ["password", SECRET],
    ],
)
@pytest.mark.parametrize("count", [1, 40])
def test_values_that_are_in_no_secret_pair_are_not_masked(event, count):
    assert not any("***" in value for _, value in count_items([event] * count))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("indent", [None, 1])
def test_a_pair_in_a_json_string_is_masked_idempotently(shape, indent):
    build_pair = SHAPES[shape]

    def build_text(value):
        pairs = [build_pair("X-Api-Key", value), build_pair("X-Request-Id", SECRET)]
        return f'[INFO] 5" body={json.dumps(pairs, indent=indent)}'

    expected = build_text(get_mask())
    for text in build_text(SECRET), expected:
        assert count_items([{"message": text}]) == {("message", expected): 1}


def test_a_pair_in_a_truncated_json_string_is_masked():
    prefix = '{"name": "X-Api-Key", "value": "'
    assert count_items([{"body": prefix + SECRET}]) == {("body", prefix + get_mask()): 1}


def test_a_hyphenated_passphrase_in_an_array_is_masked():
    passphrase = "correct-horse"
    assert ("h", get_mask("password", passphrase)) in count_items([{"h": ["password", passphrase]}])


def test_pairs_of_bytes_are_masked():
    events = [{"headers": [(b"x-api-key", SECRET.encode())]}]
    assert ("headers", get_mask()) in count_items(events).keys() & count_items(events * 40).keys()


@pytest.mark.parametrize("field", ["h", "h.Value"])
def test_the_config_applies_to_the_value_of_a_pair(field):
    events = generate_events("headers", 3)
    assert count_items(events, fields={field: {"mask": False}})["h.Value", SECRET] == 2
    assert count_items(events, fields={field: {"mask": True}})["h.Value", get_mask()] == 2
    ignored = count_items(events, fields={field: {"role": "ignored"}})
    assert "h.Value" not in {name for name, _ in ignored}


@pytest.mark.parametrize("shape", ["flat", "headers", "arrays"])
def test_decoded_events_give_the_same_items(shape):
    batch, _ = BatchEncoder().encode(generate_events(shape, 3))
    assert count_items(list(batch)) == count_expected(shape, 3)


def test_two_names_of_a_decoded_event_are_not_a_pair():
    event = {"h": [{"name": "X-Api-Key", "value": SECRET}, {"name": "X-Id", "value": "7"}]}
    assert count_items(list(BatchEncoder().encode([event])[0])) == count_items([event])


@pytest.mark.parametrize("shape", ["flat", "headers"])
def test_the_detector_masks_pairs_one_event_at_a_time(shape):
    detector = RareDetector()
    for event in [SHAPES[shape]("X-Api-Key", SECRET)] * 20:
        detector.learn_one(event)
    state = pickle.dumps(detector)
    assert get_mask().encode() in state
    assert SECRET.encode() not in state


@pytest.mark.parametrize(
    "raw",
    [
        *(json.dumps(SHAPES[shape]("X-Api-Key", SECRET))[:-1] for shape in SHAPES),
        json.dumps({"body": json.dumps(SHAPES["headers"]("X-Api-Key", SECRET))})[:-1],
        f'{{"name": "db password", "value": "{SECRET}',
        f'[["X-Api-Key", "{SECRET}"]]',
        f"X-Api-Key,{SECRET},surplus",
    ],
)
def test_a_rejected_record_does_not_contain_the_value(raw):
    monitor = Monitor()
    monitor.update([{"shop": "s1"}])
    [reject] = monitor.process(Batch([], rejects=[Reject({}, "broken", raw.encode())])).rejects
    assert SECRET.encode() not in reject.raw


def test_a_rejected_record_keeps_the_value_of_a_harmless_pair():
    rejected = Reject({}, "broken", b'{"name": "Accept", "value": "text/html"')
    assert Monitor().process(Batch([], rejects=[rejected])).rejects == [rejected]


@pytest.mark.parametrize("file_name", ["events.jsonl", "events.parquet"])
def test_the_state_and_the_output_do_not_contain_the_value(file_name, tmp_path):
    event = {shape: build_pair("X-Api-Key", SECRET) for shape, build_pair in SHAPES.items()}
    events = [event | {"body": json.dumps(event["headers"])}] * 100
    (tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, events)))
    pq.write_table(pa.Table.from_pylist(events), tmp_path / "events.parquet")
    arguments = ["watch", tmp_path / file_name, "--state", tmp_path / "state"]
    subprocess.run([sys.executable, "-m", "streamrare", *arguments], check=True)
    state_bytes = b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())
    assert get_mask().encode() in state_bytes
    assert SECRET.encode() not in state_bytes
    arguments = ["mine", "frequent", tmp_path / file_name, "--max-size", "1"]
    output = subprocess.check_output([sys.executable, "-m", "streamrare", *arguments])
    assert get_mask().encode() in output
    assert SECRET.encode() not in output
