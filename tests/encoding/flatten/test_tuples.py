"""JSON lines that are parsed as tuples give the same items as dicts."""

import json
import random

import pytest

from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.flatten.tuples import TupleBatch
from streamrare.sources.formats.jsonl import JsonLinesParser

VALUES = [0, 1, True, False, 1.0, 0.0, 2, 2.5, "1", "true", "", None]
VALUES += [-1, -200, 70_000, 2**40, 2**63, "x" * 12, "x" * 12 + "y", "é" * 20]


def encode_and_decode(events, encoder):
    return list(encoder.encode(events)[0])


def generate_events(rng, names, overrides):
    events = [{name: rng.choice(VALUES) for name in rng.sample(names, 3)} for _ in range(40)]
    events[rng.randrange(1, 40)] |= overrides
    return events


@pytest.mark.parametrize(
    "overrides",
    [{}, {"late": 1}, {"a": [1, True]}, {"b": {"c": 0}}, {"a": 2**70}, {"a": "z" * 300}],
)
@pytest.mark.parametrize("last_name", ["d", "class", "a.b", "ø", 'say "d"', ""])
def test_tuple_batches_match_dicts(last_name, overrides):
    rng, parser, names = random.Random(0), JsonLinesParser("events"), ["a", "b", "c", last_name]
    batch_types, encoder = set(), BatchEncoder()
    for batch_overrides in ({}, {}, overrides, {}):
        events = generate_events(rng, names, batch_overrides)
        parsed = parser.parse([json.dumps(event).encode() for event in events], final=False)
        assert encode_and_decode(parsed.events, encoder) == [
            encode_and_decode([event], BatchEncoder())[0] for event in events
        ]
        batch_types.add(type(parsed.events))
    assert (TupleBatch in batch_types) == ('"' not in last_name)
