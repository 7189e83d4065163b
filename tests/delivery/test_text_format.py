from streamrare.delivery.text_format import escape_unprintable, format_alert
from tests.delivery.samples import make_alert


def test_heading_has_the_kind_time_position_and_repeat_count():
    assert format_alert(make_alert(message="odd", repeats=1200), colour=False) == (
        "WARNING violation  2027-01-02T09:14:03Z · payments partition 3 offset 88121"
        " · 1,200 repeats since the last alert\n  odd"
    )


def test_event_without_a_time_is_identified_by_its_seq():
    text = format_alert(make_alert(20417, time=None, source=None, message="odd"), colour=True)
    assert text == "\x1b[33mWARNING\x1b[0m violation  \x1b[2mevent 20,417\x1b[0m\n  odd"


def test_control_characters_are_escaped():
    controls = "\x1b[2J\r\x9b\u202e\ud800"
    text = format_alert(
        make_alert(message=controls, time=controls, source={"file": controls}), colour=False
    )
    assert text.count(r"\x1b[2J\r\x9b\u202e\ud800") == 3


def test_printable_text_is_not_escaped():
    assert escape_unprintable("Tromsø → 東京\u00a0C:\\temp") == "Tromsø → 東京\u00a0C:\\temp"


def test_heading_has_the_group():
    assert "violation  group north\\x1b · 2027" in format_alert(
        make_alert(group="north\x1b"), False
    )
