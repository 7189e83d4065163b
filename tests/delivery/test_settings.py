import msgspec
import pytest

from streamrare.common.errors import ConfigError
from streamrare.config.sinks import SinkSettings, find_min_severity, validate_distinct_sinks


@pytest.mark.parametrize(
    ("to", "kind", "per_hour"),
    [
        ("-", "stdout", 0),
        ("logs/alerts 09:00.jsonl", "file", 0),
        ("kafka://a:9092,b:9092/alerts", "kafka", 0),
        ("https://hooks.example/T0/B0", "webhook", 20),
        ("alertmanager+http://a:9093,[::1]:9093", "alertmanager", 0),
    ],
)
def test_destination_determines_the_kind_and_the_default_budget(to, kind, per_hour):
    sink = SinkSettings(to=to)
    assert (sink.kind, sink.messages_per_hour) == (kind, per_hour)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"to": ""}, "needs a destination"),
        ({"to": "ftp://h/hunter2"}, "unsupported scheme ftp://"),
        ({"to": "https:/h/hunter2"}, "malformed"),
        ({"to": "https://h:port/hunter2"}, "malformed"),
        ({"to": "https://h/hunter2 x"}, "malformed"),
        ({"to": "alertmanager+http://a,/hunter2"}, "malformed"),
        ({"to": "https://a,b/hunter2"}, "one host"),
        ({"to": "kafka://h:9092"}, "expected kafka://"),
        ({"to": "kafka://h:9092/a,b"}, "one topic"),
        ({"to": "a.jsonl", "budget": 5}, "budget is only for webhook and alertmanager"),
        ({"to": "a.jsonl", "timeout": 0}, "seconds above 0"),
        ({"to": "a.jsonl", "records": "rejects", "min_severity": "info"}, "no severity"),
        ({"to": "-", "records": "rejects"}, "a file or a Kafka topic"),
        ({"to": "https://u:hunter2@h/hunter2", "budget": -1}, "0 for no limit"),
        ({"to": "https://h", "secret_env": "A", "secret_file": "b"}, "not both"),
        ({"to": "https://h", "secret": "hunter2"}, "unknown field `secret`"),
        ({"to": "alertmanager+http://h", "labels": {"a-b": "c"}}, "not a label name"),
        ({"to": "alertmanager+http://h", "labels": {"kind": "c"}}, "set by streamrare"),
    ],
)
def test_invalid_sink_is_rejected_in_one_line_without_its_secrets(table, message):
    with pytest.raises(msgspec.ValidationError, match=message) as error_info:
        msgspec.convert(table, SinkSettings)
    assert "hunter2" not in str(error_info.value)
    assert "\n" not in str(error_info.value)


def test_webhooks_on_one_host_have_distinct_labels_without_their_paths():
    first, second = (
        SinkSettings(to=f"https://u:hunter2@h/hunter{number}?k=hunter2") for number in (2, 3)
    )
    assert first.label != second.label
    assert "hunter" not in first.label + repr(first)


def test_two_sinks_cannot_share_a_destination():
    with pytest.raises(ConfigError, match="given twice"):
        validate_distinct_sinks(
            [SinkSettings(to="a.jsonl"), SinkSettings(to="a.jsonl", name="copy")]
        )


def test_min_severity_is_the_lowest_of_all_alert_sinks():
    pager = SinkSettings(to="https://h", min_severity="critical")
    assert find_min_severity([pager, SinkSettings(to="a", records="rejects")], "info") == "critical"
    assert find_min_severity([pager, SinkSettings(to="-")], "warning") == "warning"
