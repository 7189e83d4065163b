"""Fuzz targets. Each takes arbitrary bytes, and raises if a parser violates an invariant."""

import math
import tempfile
import zlib
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from streamrare.common.errors import ConfigError, InputError
from streamrare.common.records import Reject, Retraction
from streamrare.config.addresses import parse_listen_address, parse_ray_address
from streamrare.config.equations import build_equation, parse_equation
from streamrare.config.kafka import parse_kafka_url
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.config.sinks import SinkSettings
from streamrare.config.units import parse_memory_size, parse_span
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.masking.masker import Masker
from streamrare.encoding.masking.prefilter import find_secret_candidates, may_contain_secret
from streamrare.encoding.masking.rejects import redact_rejects, redact_text
from streamrare.encoding.value_parsing import (
    format_time,
    parse_number,
    parse_numbers,
    parse_timestamp,
    parse_timestamps,
)
from streamrare.sources import open_source
from streamrare.sources.file.text_reader import TextReader
from streamrare.sources.formats import ParseOptions

REPEAT_MARKER = b"\xfe\xfd"
REPEATED_BYTES = 100_000


def decode_text(data):
    """Return `data` as text. The part between two REPEAT_MARKERs may grow to REPEATED_BYTES,
    so that a short input can make a super-linear parser exceed the timeout.
    """
    match data.split(REPEAT_MARKER):
        case [start, middle, end] if middle:
            is_repeated = zlib.crc32(data) % 32 == 0  # Long inputs are slow, so most stay short.
            data = start + middle * (REPEATED_BYTES // len(middle) if is_repeated else 1) + end
    return data.decode(errors="ignore")


def get_items(encoded):
    """Return the events of `encoded` in a form that is independent of the order of their cells."""
    decoded = map(encoded.__getitem__, range(len(encoded)))
    events = (event.event if isinstance(event, Retraction) else event for event in decoded)
    records = (event if isinstance(event, dict) else {"item": event} for event in events)
    items = [{(name, text) for name in record for text in record[name]} for record in records]
    return list(zip(items, encoded.rows.is_retraction.tolist(), strict=True))


def read_in_chunks(data, chunk_size, options):
    """Return the events and rejects of `data` with their positions, or None for an InputError."""
    reader, encoder, events, rejects = TextReader("input", options), BatchEncoder(), [], []
    batches = []
    try:
        for start in range(0, len(data), chunk_size):
            batches += reader.feed(data[start : start + chunk_size])
        batches += reader.finish()
    except InputError:
        return None
    for batch in batches:
        encoded, reject_reasons = encoder.encode(batch.events)
        positions = [
            position
            for index, position in enumerate(batch.positions)
            if index not in reject_reasons
        ]
        events += zip(positions, get_items(encoded), strict=True)
        rejects += (reject.source for reject in batch.rejects)
    return events, rejects


def check_text_format(options, data):
    """Only InputError is raised, and the size of the chunks does not change the result."""
    expected = read_in_chunks(data, len(data) + 1, options)
    actual = read_in_chunks(data, len(data) % 23 + 1, options)
    assert actual == expected, f"in chunks: {actual}\nat once: {expected}"


def check_flattening(data):
    """Many copies of a JSON event give the items of one copy, through the columnar paths."""
    with suppress(InputError):
        reader = TextReader("input", ParseOptions("jsonl"))
        events = [e for batch in [*reader.feed(data), *reader.finish()] for e in batch.events][:8]
        single, reject_reasons = BatchEncoder().encode(events)
        bulk, bulk_reject_reasons = BatchEncoder().encode(events * 32)
        assert len(bulk_reject_reasons) == 32 * len(reject_reasons)
        assert get_items(bulk[: len(single)]) == get_items(single)


def check_avro_container(data):
    """Only InputError is raised, and resuming from a cursor gives the remaining rows."""
    with tempfile.TemporaryDirectory() as directory, suppress(InputError):
        (path := Path(directory, "input.avro")).write_bytes(data)
        with open_source(str(path)) as source:
            batches = list(source)
        for batch in batches:
            BatchEncoder().encode(batch.events)
        if batches:
            with open_source(str(path), cursor=batches[0].cursor) as source:
                assert [len(b.events) for b in source] == [len(b.events) for b in batches[1:]]


def check_numbers(data):
    """Nothing is raised, a result is finite or NaN, and the bulk parser agrees."""
    texts = decode_text(data).split("\n", 3)
    numbers = list(map(parse_number, texts))
    assert not any(map(math.isinf, numbers))
    np.testing.assert_array_equal(parse_numbers(texts), numbers)


def check_times(data):
    """Nothing is raised, the bulk parser agrees, and a formatted time is read back."""
    texts = decode_text(data).split("\n", 3)
    times = list(map(parse_timestamp, texts))
    np.testing.assert_allclose(parse_timestamps(texts), times, rtol=0, atol=1e-4)
    for seconds in filter(math.isfinite, times):
        assert abs(parse_timestamp(format_time(seconds)) - seconds) < 1e-4


def check_equation(data):
    """Only ValueError is raised, and an equation that is formatted parses back."""
    try:
        equation = parse_equation(decode_text(data))
    except ValueError as error:
        assert "equation" in str(error) or str(error).startswith(("'", '"')), error  # noqa: PT017
        return
    text = build_equation(equation.left, equation.right).text
    with suppress(ValueError):  # Its expanded form may be too long.
        assert parse_equation(text).fields == equation.fields


def check_urls(data):
    """Only ConfigError is raised, and a location that is formatted parses back."""
    text = decode_text(data)
    for parse_location in parse_kafka_url, parse_listen_address:
        try:
            location = parse_location(text)
        except ConfigError:
            continue
        assert parse_location(str(location)) == location
    with suppress(ConfigError):
        parse_ray_address(text)
    with suppress(ConfigError):
        assert isinstance(parse_config(SinkSettings, {"to": text}).label, str)


def check_spans_and_sizes(data):
    """An error names its option, and a result is positive, finite and printable."""
    text = decode_text(data)
    with suppress(ConfigError):
        parse_config(Settings, {"window": text})
    for parse_amount in parse_span, parse_memory_size:
        try:
            result = parse_amount("option", text)
        except ValueError as error:
            assert str(error).startswith("option: "), error  # noqa: PT017
            continue
        amounts = result if isinstance(result, tuple) else [result]
        assert all(amount is None or 0 < amount < math.inf for amount in amounts)
        assert str(result)


def check_masking(data):
    """The prefilters miss no secret, masking is idempotent, and redaction raises nothing."""
    text, masker = decode_text(data), Masker({})
    if redact_text(text) != text:
        assert may_contain_secret(text)
        assert 1 in find_secret_candidates(["before", text, "after"])
    for field in "note", "password":
        masked = masker.mask_value(field, text)
        assert masker.mask_value(field, masked) == masked
    redact_rejects([Reject({}, "broken", text.encode())], Settings(), ["note"])


TARGETS = {
    "json": partial(check_text_format, ParseOptions("json")),
    "jsonl": partial(check_text_format, ParseOptions("jsonl")),
    "csv": partial(check_text_format, ParseOptions("csv")),
    "baskets": partial(check_text_format, ParseOptions("baskets")),
    "debezium": partial(check_text_format, ParseOptions("debezium")),
    "debezium-keyed": partial(check_text_format, ParseOptions("debezium", "id", group_by="shop")),
    "detected": partial(check_text_format, ParseOptions()),
    "flattening": check_flattening,
    "avro": check_avro_container,
    "numbers": check_numbers,
    "times": check_times,
    "equations": check_equation,
    "urls": check_urls,
    "spans": check_spans_and_sizes,
    "masking": check_masking,
}
