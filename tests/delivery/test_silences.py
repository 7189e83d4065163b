from datetime import datetime

import msgspec
import pytest

from streamrare import Monitor
from streamrare.config.silences import Silence
from streamrare.delivery.silences import find_matching_silence
from tests.delivery.samples import make_alert


def parse_silence(toml):
    return msgspec.toml.decode(f'reason = "known"\n{toml}', type=Silence)


@pytest.mark.parametrize(
    ("toml", "matches"),
    [
        ('kind = "violation"', True),
        ('kind = "change"', False),
        ('field = "country"', True),
        ('value = "RO"', True),
        ('value = ""', False),
        ('field = "country"\nvalue = "RO"', True),
        ('field = "card_bin"\nvalue = "RO"', False),
        ('kind = "change"\nfield = "country"', False),
        ('fingerprint = "cause0"', True),
        ('fingerprint = "cause1"', False),
        ('group = "north"', False),
    ],
)
def test_silence_matches_alerts_that_meet_all_its_conditions(toml, matches):
    silence = parse_silence(toml)
    assert find_matching_silence([silence], make_alert(), now=0) == (silence if matches else None)


@pytest.mark.parametrize(
    ("expires", "end"),
    [
        ("2027-03-01", "2027-03-02T00:00:00Z"),
        ('"2027-03-01"', "2027-03-02T00:00:00Z"),
        ("2027-03-01T18:00:00", "2027-03-01T18:00:00Z"),
        ("2027-03-01T18:00:00+02:00", "2027-03-01T16:00:00Z"),
        ('"2027-03-01T18:00:00Z"', "2027-03-01T18:00:00Z"),
    ],
)
def test_silence_ends_when_it_expires(expires, end):
    silences = [parse_silence(f'field = "country"\nexpires = {expires}')]
    end_time = datetime.fromisoformat(end).timestamp()
    assert find_matching_silence(silences, make_alert(), end_time - 1)
    assert not find_matching_silence(silences, make_alert(), end_time + 1)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('reason = "all of it"', "would match every alert"),
        ('field = "country"', "missing required field `reason`"),
        ('reason = " "\nfield = "country"', "needs a reason"),
        ('reason = "r"\nfeild = "country"', "unknown field `feild`"),
        ('reason = "r"\nfield = "country"\nexpires = "soon"', "write it as 2027-03-01"),
    ],
)
def test_invalid_silence_is_rejected(toml, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.toml.decode(toml, type=Silence)


def test_group_silence_matches_only_that_group():
    silences = [parse_silence('group = "north"')]
    assert find_matching_silence(silences, make_alert(group="north"), now=0)
    assert not find_matching_silence(silences, make_alert(group="south"), now=0)


def test_field_silence_matches_a_change_without_items():
    events = [
        {"shop": f"s{seq % 7}", "currency": "EUR" if seq < 5000 else None} for seq in range(6000)
    ]
    [missing_field_alert] = Monitor().update(events)
    assert (missing_field_alert.kind, missing_field_alert.items) == ("change", ())
    assert find_matching_silence([parse_silence('field = "currency"')], missing_field_alert, now=0)
    assert not find_matching_silence([parse_silence('field = "shop"')], missing_field_alert, now=0)
    assert not find_matching_silence(
        [parse_silence('field = "currency"\nvalue = "EUR"')], missing_field_alert, now=0
    )
