"""`SinkDispatcher`, with real threads."""

import pytest

from streamrare.common.errors import ConfigError
from streamrare.common.records import Reject
from streamrare.config.sinks import SinkSettings
from streamrare.delivery import MemoryOutbox, SinkDispatcher, sink_sender
from tests.delivery.harness import TIMEOUT_SECONDS, CrashableOutbox, CrashError, Receiver
from tests.delivery.samples import make_alert, make_alerts, make_ids, make_reject, read_alert_ids


@pytest.fixture(autouse=True)
def disable_polling(monkeypatch):
    """A missed wake-up should fail a test, not merely slow it."""
    monkeypatch.setattr(sink_sender, "IDLE_POLL_SECONDS", 10 * TIMEOUT_SECONDS)


@pytest.fixture
def outbox():
    return CrashableOutbox()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "alerts.jsonl"


def make_sink(to, **options):
    return SinkSettings(to=str(to), **options)


def test_each_sink_receives_only_its_record_type_and_severities(outbox, tmp_path):
    sinks = [
        make_sink(tmp_path / "all", min_severity="info"),
        make_sink(tmp_path / "default"),
        make_sink(tmp_path / "rejects", records="rejects"),
    ]
    with SinkDispatcher(outbox, sinks, monitor_name="test") as dispatcher:
        outbox.append([make_alert(0, severity="info"), make_reject(), make_alert(1)])
        assert dispatcher.drain(TIMEOUT_SECONDS) == {}
    assert (read_alert_ids(tmp_path / "all"), read_alert_ids(tmp_path / "default")) == (
        make_ids(2),
        ["id1"],
    )
    assert (tmp_path / "rejects").read_text().count("broken JSON") == 1
    assert (dispatcher.get_delivered_position(), outbox.read(0, 10)) == (3, [])


def test_hanging_sink_neither_blocks_the_others_nor_loses_alerts(outbox):
    with Receiver("hang") as hanging, Receiver() as healthy:
        sinks = [
            make_sink(hanging.url, name="hanging", budget=0, backoff=0.01),
            make_sink(healthy.url),
        ]
        with SinkDispatcher(outbox, sinks, monitor_name="test") as dispatcher:
            for number in range(3):
                outbox.append([make_alert(number)])
                dispatcher.wake()
                assert healthy.wait_for_request().json["alert"]["seq"] == number
            assert dispatcher.drain(0)["hanging"] == 3
            assert (
                dispatcher.get_delivered_position(),
                dispatcher.get_stats()["hanging"].depth,
            ) == (0, 3)
            hanging.wait_for_request()
            hanging.release_event.set()
            assert dispatcher.drain(TIMEOUT_SECONDS) == {}
    assert hanging.idempotency_keys == ["id0", *make_ids(3)]


def test_failing_sink_does_not_retain_entries_that_it_filters_out(outbox, tmp_path):
    (directory := tmp_path / "gone").mkdir()
    dispatcher = SinkDispatcher(
        outbox, [make_sink(directory / "rejects", records="rejects")], monitor_name="test"
    )
    directory.rmdir()
    with dispatcher:
        outbox.append(make_alerts(1000))
        dispatcher.drain(TIMEOUT_SECONDS)
        assert dispatcher.get_delivered_position() == 1000


def test_full_outbox_applies_backpressure_until_it_is_trimmed(path):
    outbox = MemoryOutbox(capacity=10)
    dispatcher = SinkDispatcher(outbox, [make_sink(path)], monitor_name="test")
    outbox.append(make_alerts(15))
    assert not outbox.wait_for_capacity(0)
    with dispatcher:
        for number in range(15, 500, 5):
            assert outbox.wait_for_capacity(TIMEOUT_SECONDS)
            outbox.append(make_alerts(number, number + 5))
            dispatcher.wake()
        dispatcher.drain(TIMEOUT_SECONDS)
    assert read_alert_ids(path) == make_ids(500)


def test_large_rejects_fill_the_outbox(outbox):
    outbox.append([Reject({}, "too long", bytes(8 << 20))] * 32)
    assert not outbox.wait_for_capacity(0)
    outbox.trim(1)
    assert outbox.wait_for_capacity(0)


def test_with_no_sinks_the_outbox_does_not_fill(outbox):
    with SinkDispatcher(outbox, [], monitor_name="test") as dispatcher:
        outbox.append(make_alerts(3))
        dispatcher.wake()
    assert outbox.read(0, 10) == []


def test_backlog_is_one_digest_once_the_loop_has_caught_up(outbox):
    with (
        Receiver() as receiver,
        SinkDispatcher(outbox, [make_sink(receiver.url)], monitor_name="test") as dispatcher,
    ):
        dispatcher.set_behind(True)
        for number in range(600):
            outbox.append([make_alert(number)])
            dispatcher.wake()
        dispatcher.set_behind(False)
        assert receiver.wait_for_request().json["digest"]["count"] == 600


def test_pending_digest_can_be_left_for_the_next_run(outbox):
    with Receiver() as receiver:
        sinks = [make_sink(receiver.url, name="chat", budget=1)]
        outbox.append(make_alerts(5))
        with SinkDispatcher(outbox, sinks, monitor_name="test") as dispatcher:
            assert dispatcher.drain(TIMEOUT_SECONDS, flush_digests=False) == {"chat": 4}
            assert dispatcher.get_delivered_position() == 0
        with SinkDispatcher(outbox, sinks, monitor_name="test") as dispatcher:
            assert dispatcher.drain(TIMEOUT_SECONDS) == {}
    assert [request.json.get("digest", {}).get("count") for request in receiver.requests] == [
        None,
        4,
    ]


@pytest.mark.parametrize("status", [400, 404])
def test_corrected_url_receives_the_undelivered_alerts(outbox, status):
    with (
        Receiver(default_response=status) as wrong,
        Receiver() as right,
        SinkDispatcher(outbox, [make_sink(wrong.url)], monitor_name="test") as dispatcher,
    ):
        outbox.append(make_alerts(3))
        dispatcher.wake()
        wrong.wait_for_request()
        dispatcher.reconfigure([make_sink(right.url)])
        assert dispatcher.drain(TIMEOUT_SECONDS) == {}
    assert right.idempotency_keys == make_ids(3)


def test_corrected_url_receives_the_alerts_of_a_pending_digest(outbox):
    with (
        Receiver() as right,
        Receiver(default_response=404) as wrong,
        SinkDispatcher(outbox, [make_sink(wrong.url)], monitor_name="test") as dispatcher,
    ):
        dispatcher.set_behind(True)
        outbox.append(make_alerts(34))
        assert dispatcher.wait_until_drained(TIMEOUT_SECONDS, flush_digests=False)
        dispatcher.reconfigure([make_sink(right.url)])
        assert dispatcher.drain(TIMEOUT_SECONDS) == {}
    assert right.accepted_alert_ids == make_ids(34)


@pytest.mark.parametrize(("has_file_sink", "expected_count"), [(False, 29), (True, 0)])
def test_unquoted_alerts_of_a_digest_are_logged_unless_another_sink_records_them(
    outbox, path, caplog, has_file_sink, expected_count
):
    caplog.set_level("INFO", "streamrare")
    with Receiver() as receiver:
        sinks = [make_sink(receiver.url), *[make_sink(path)] * has_file_sink]
        with SinkDispatcher(outbox, sinks, monitor_name="test") as dispatcher:
            dispatcher.set_behind(True)
            outbox.append(make_alerts(34))
            dispatcher.drain(TIMEOUT_SECONDS)
    assert caplog.text.count('contains alert {"id":') == expected_count


def test_reconfiguring_during_delivery_loses_and_duplicates_nothing(outbox, path):
    with SinkDispatcher(outbox, [make_sink(path)], monitor_name="test") as dispatcher:
        for number in range(0, 2000, 50):
            outbox.append(make_alerts(number, number + 50))
            dispatcher.wake()
            dispatcher.reconfigure([make_sink(path, timeout=number + 1)])
        assert dispatcher.drain(TIMEOUT_SECONDS) == {}
    assert read_alert_ids(path) == make_ids(2000)


def test_invalid_reconfiguration_keeps_the_old_sinks(outbox, path):
    with SinkDispatcher(outbox, [make_sink(path)], monitor_name="test") as dispatcher:
        with pytest.raises(ConfigError):
            dispatcher.reconfigure([make_sink(path.parent / "no" / "such")], "critical")
        outbox.append([make_alert()])
        dispatcher.drain(TIMEOUT_SECONDS)
    assert read_alert_ids(path) == ["id0"]


def test_fatal_error_is_raised_in_the_calling_thread(outbox, path):
    outbox.crash_position = 1
    with SinkDispatcher(outbox, [make_sink(path)], monitor_name="test") as dispatcher:
        outbox.append([make_alert()])
        dispatcher.drain(TIMEOUT_SECONDS)
        with pytest.raises(CrashError):
            dispatcher.raise_if_failed()
