"""Redaction removes the secrets from a rejected record and preserves the rest."""

import json

import pytest

from streamrare.common.records import Reject
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.encoding.masking.rejects import redact_rejects
from tests.encoding.masking.samples import CARD

SETTINGS = parse_config(
    Settings, {"fields": {"u.email": {"mask": True}, "memo": {"role": "ignored"}}}
)


def redact_record(raw, settings=SETTINGS, fields=("user",)):
    return redact_rejects([Reject({}, "broken", raw)], settings, fields)[0].raw


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b'{"user": "bob", "password": "hun', b'{"user": "bob", "password":"***"'),
        (b'{"password":"hun"te,r2","n":1}', b'{"password":"***","n":1}'),
        (b'{"n":1,"password" "hunter2"}', b'{"n":"***"}'),
        (b"{'password': 'hunter2', 'n': 1}", b"{'password':\"***\", 'n': 1}"),
        (b"{password: hunter2, n: 1}", b'{password:"***", n: 1}'),
        (b'{"u":{"email":"a@b"},"memo":"x y","n":', b'{"u":{"email":"***"},"memo":"***","n":'),
        (b'{"secret":{"a":"x","b":"y"},"n":1', b'{"secret":{"a":"***","b":"***"},"n":1'),
        (b'{"api":{"key":"x"},"key":"y","n', b'{"api":{"key":"***"},"key":"y","n'),
        (b'{"ref":"411111111111', b'{"ref":"411111***'),
        (b'{"t":"09:14:03","name":"\xff"', b'{"t":"09:14:03","name":"\xff"'),
        (b"bob,hunter2,,NO", b"***,***,,***"),
    ],
)
def test_sensitive_values_are_redacted(raw, expected):
    assert redact_record(raw) == expected


def test_no_prefix_or_suffix_of_a_record_leaks_a_secret():
    line = json.dumps({"u": {"email": "QQQ"}, "password": 'Q: "Q, Q}', "memo": ["QQ", "Q"], "n": 1})
    for offset in range(len(line)):
        assert b"Q" not in redact_record(line[:offset].encode()) + redact_record(
            line[offset:].encode()
        )


def test_a_row_is_preserved_only_if_no_field_is_sensitive():
    row, default_settings = f"bob,{CARD},NO".encode(), Settings()
    assert redact_record(row, default_settings, ["user", "ref"]) == b"bob,411111***,NO"
    assert (
        redact_record(row, default_settings, ["user", "password"])
        == redact_record(row, default_settings, [])
        == b"***,***,***"
    )
    assert b"4" not in redact_record(CARD.encode("utf-16"), default_settings)


def test_a_card_in_the_reject_reason_is_redacted():
    [reject] = redact_rejects([Reject({}, f"cannot read {CARD}")], SETTINGS, [])
    assert reject.reason == "cannot read 411111***"
