import threading

import pytest
from kafka import KafkaProducer
from kafka.admin import ConfigResource

from streamrare.delivery import FencedError
from streamrare.storage.outbox import PartitionReplay, ReplayOutbox
from tests.delivery.harness import TIMEOUT_SECONDS, CrashableOutbox, CrashError, SenderHarness
from tests.delivery.samples import make_alert, make_alerts, make_ids, make_reject
from tests.delivery.servers import Topic


@pytest.fixture
def topic(kafka, new_topic):
    return Topic(kafka, new_topic(partitions=3))


def deliver(harness, records):
    harness.outbox.append(records)
    harness.deliver_all()


def test_crash_between_the_two_commits_duplicates_nothing(topic):
    with SenderHarness(topic.url) as harness:
        harness.outbox.crash_position = 600
        with pytest.raises(CrashError):
            deliver(harness, make_alerts(600))
        harness.sender.close()
        harness.restart()
        deliver(harness, make_alerts(600, 610))
        assert (harness.stats.delivered, harness.stats.duplicates) == (10, 0)
    assert topic.read_alert_ids() == make_ids(610)


@pytest.mark.parametrize("is_committed", [False, True])
def test_commit_whose_outcome_is_unknown_happens_once(topic, monkeypatch, is_committed):
    commit = KafkaProducer.commit_transaction

    def time_out_commit(producer):
        monkeypatch.undo()
        if is_committed:
            commit(producer)
        raise TimeoutError

    with SenderHarness(topic.url) as harness:
        harness.deliver_all()
        monkeypatch.setattr(KafkaProducer, "commit_transaction", time_out_commit)
        deliver(harness, make_alerts(5))
        assert harness.stats.failures >= 1
    assert topic.read_alert_ids() == make_ids(5)


def test_run_without_its_state_skips_no_new_alert_and_duplicates_no_old_one(topic):
    with SenderHarness(topic.url) as harness:
        deliver(harness, make_alerts(300))
    with SenderHarness(topic.url) as harness:
        deliver(harness, make_alerts(100, 500))
        assert (harness.stats.delivered, harness.stats.duplicates) == (200, 200)
    assert topic.read_alert_ids() == make_ids(500)


def test_repeated_backtest_sends_everything_again(topic):
    for _ in range(2):
        with SenderHarness(topic.url, may_resume=False) as harness:
            deliver(harness, make_alerts(5))
    assert topic.read_alert_ids() == sorted(make_ids(5) * 2)


def test_state_restored_from_a_backup_skips_nothing(topic):
    with SenderHarness(topic.url) as harness:
        deliver(harness, make_alerts(5))
    backup = CrashableOutbox()
    backup.identity = harness.outbox.identity
    with SenderHarness(topic.url, outbox=backup) as harness:
        deliver(harness, make_alerts(5, 15))
    assert topic.read_alert_ids() == make_ids(15)


def test_replaced_instance_is_fenced_and_does_not_fence_its_replacement(topic):
    with SenderHarness(topic.url) as paused, SenderHarness(topic.url) as replacement:
        deliver(paused, make_alerts(2))
        deliver(replacement, make_alerts(2, 4))
        with pytest.raises(FencedError, match="another instance has taken over"):
            deliver(paused, make_alerts(2, 5))
        deliver(replacement, make_alerts(4, 6))
        assert replacement.stats.failures == 0
    assert topic.read_alert_ids() == make_ids(6)


def test_alert_that_is_too_large_does_not_block_the_rest(kafka, admin):
    topic_config = {
        "num_partitions": 1,
        "replication_factor": 1,
        "configs": {"max.message.bytes": "5000"},
    }
    admin.create_topics({"narrow": topic_config}, wait_for_metadata=True)
    topic = Topic(kafka, "narrow")
    over_client_limit, over_topic_limit = (
        make_alert(1, message="x" * 2_000_000),
        make_alert(3, message="x" * 6000),
    )
    with SenderHarness(topic.url) as harness:
        deliver(
            harness,
            [
                make_alert(0),
                over_client_limit,
                make_alert(2),
                over_topic_limit,
                make_alert(4),
                make_alert(6),
            ],
        )
        assert (harness.stats.delivered, harness.stats.refused) == (4, 2)
    assert topic.read_alert_ids() == make_ids(0, 7, 2)


def test_topic_that_refuses_every_alert_gets_them_once_its_limit_is_raised(kafka, admin):
    topic_config = {
        "num_partitions": 1,
        "replication_factor": 1,
        "configs": {"max.message.bytes": "200"},
    }
    admin.create_topics({"too-small": topic_config}, wait_for_metadata=True)
    topic = Topic(kafka, "too-small")
    with SenderHarness(topic.url) as harness:
        harness.deliver_all()
        harness.append(*make_alerts(3))
        assert (
            harness.stats.is_rejecting,
            harness.stats.refused,
            harness.sender.settled_position,
        ) == (True, 0, 0)
        harness.sender.close()
        harness.restart()
        harness.run_until_idle()
        assert harness.sender.count_undelivered() == 3
        admin.alter_configs([ConfigResource("TOPIC", topic.name, {"max.message.bytes": "99999"})])
        harness.deliver_all()
    assert topic.read_alert_ids() == make_ids(3)


def test_replayed_partition_does_not_skip_an_alert_that_awaited_a_retry(topic):
    def create_outbox():
        return ReplayOutbox(PartitionReplay("payments.0", "replay-id", lambda record: record.seq))

    with SenderHarness(topic.url, outbox=create_outbox()) as harness:
        deliver(harness, [make_alert(0, message="x" * 2_000_000), make_alert(1)])
        assert (harness.stats.refused, harness.stats.duplicates) == (1, 0)
    with SenderHarness(topic.url, outbox=create_outbox()) as harness:
        deliver(harness, make_alerts(2))
    assert topic.read_alert_ids() == make_ids(2)


def test_dead_letters_of_any_size_reach_their_topic(topic):
    with SenderHarness(topic.url, records="rejects") as harness:
        deliver(harness, [make_reject(b"{oops"), make_alert(), make_reject(b"\x00" * 2_000_000)])
    raw_by_size = {dead_letter["size"]: dead_letter["raw"] for dead_letter in topic.read()}
    assert raw_by_size == {5: "{oops", 2_000_000: "\x00" * 128 * 1024}


def test_broker_restart_loses_and_duplicates_nothing_and_leaks_no_thread(topic, kafka):
    initial_threads = set(threading.enumerate())
    with SenderHarness(topic.url, timeout=1) as harness:
        deliver(harness, make_alerts(5))
        kafka.kill()
        try:
            harness.append(*make_alerts(5, 10))
            harness.advance_time(1)
            assert harness.stats.failures >= 2
        finally:
            kafka.start()
        deliver(harness, make_alerts(10, 15))
    assert topic.read_alert_ids() == make_ids(15)
    for thread in set(threading.enumerate()) - initial_threads:
        thread.join(TIMEOUT_SECONDS / 3)
        assert not thread.is_alive()
