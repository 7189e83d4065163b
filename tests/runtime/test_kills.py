"""SIGKILL at any point changes no alert. `SOAK_KILLS=100` makes the random tests soak tests."""

import os
import pkgutil
import random
import signal
import time
from functools import partial
from itertools import count

from streamrare.sources.kafka import fetcher, merger, reader
from streamrare.storage import snapshots
from tests.runtime.command import TIMEOUT_SECONDS
from tests.runtime.events import take_events
from tests.runtime.pipeline import KafkaPipeline

KILL_COUNT = int(os.environ.get("SOAK_KILLS", 8))
BACKLOG_KILL_COUNT = int(os.environ.get("SOAK_KILLS", 4))

KILL_POINTS = [
    # Before or after which call, and how many such calls to skip, to get beyond start-up.
    ("after", "streamrare.monitor:Monitor.process", 8),
    ("before", "streamrare.storage.disk_outbox:DiskOutbox._update_range", 1),
    ("after", "streamrare.storage.disk_store:DiskStore.commit", 8),
    ("before", "streamrare.delivery.sinks.kafka:KafkaSink.send", 0),
    ("after", "kafka:KafkaProducer.init_transactions", 0),
    ("before", "kafka:KafkaProducer.send_offsets_to_transaction", 1),
    ("before", "kafka:KafkaProducer.commit_transaction", 1),
    ("after", "kafka:KafkaProducer.commit_transaction", 1),
    ("after", "streamrare.delivery.sinks.file:FileSink.send", 0),
    ("before", "streamrare.storage.disk_outbox:DiskOutbox.trim", 1),
    ("after", "streamrare.storage.disk_outbox:DiskOutbox.trim", 1),
    ("after", "streamrare.sources.kafka.source:KafkaSource.acknowledge", 8),
    ("after", "kafka:KafkaConsumer.commit", 1),
    ("after", "streamrare.monitor:Monitor.snapshot_into", 0),
    ("after", "streamrare.storage.snapshots:compress_blob", 2),
    ("before", "streamrare.storage.snapshots:_delete_other_chunks", 1),
    ("after", "streamrare.monitor:Monitor.restore", 0),
]


def enable_frequent_snapshots():
    snapshots.MAX_REPLAY_EVENTS = snapshots.MIN_REPLAY_EVENTS = 1500
    snapshots.CHUNK_BYTES = 100_000


def enable_prefetch():
    reader.PREFETCH_THRESHOLD_RECORDS = 0


def install_kill_point(moment, call, skipped_count):
    enable_frequent_snapshots()
    path, _, name = call.replace(":", ".").rpartition(".")
    owner, calls = pkgutil.resolve_name(path), count()
    original = getattr(owner, name)

    def call_or_kill(*arguments, **options):
        is_fatal = next(calls) == skipped_count
        result = None if is_fatal and moment == "before" else original(*arguments, **options)
        if is_fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, call_or_kill)


def feed_while(pipeline, condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while condition():
        assert time.monotonic() < deadline
        pipeline.feed(100)
        time.sleep(0.02)


def kill_at_random(pipeline, kill_count):
    """Time half of the kills from start-up, to hit recovery, and half from a delivery."""
    rng = random.Random()
    for kill_index in range(kill_count):
        file_size = pipeline.alert_path.stat().st_size
        daemon = pipeline.start(
            prepare=enable_prefetch if kill_index % 4 == 3 else enable_frequent_snapshots
        )
        while kill_index % 2 and pipeline.alert_path.stat().st_size <= file_size:
            assert daemon.is_running, daemon.stderr
            pipeline.feed(100)
            time.sleep(0.02)
        kill_time = time.monotonic() + rng.uniform(0, 0.8)
        feed_while(pipeline, lambda kill_time=kill_time: time.monotonic() < kill_time)
        daemon.send_signal(signal.SIGKILL)
        daemon.wait(-signal.SIGKILL)


def test_a_kill_at_each_commit_step_keeps_delivery_exactly_once(pipeline):
    pipeline.feed(4000)
    pipeline.run_to_end()
    for kill_point in KILL_POINTS:
        daemon = pipeline.start(prepare=partial(install_kill_point, *kill_point))
        feed_while(pipeline, lambda daemon=daemon: daemon.is_running)
        daemon.wait(-signal.SIGKILL)
    assert pipeline.run_to_end().summary["events"] == len(pipeline.sent_events)
    assert pipeline.read_file_alerts() == pipeline.assert_exactly_once()


def test_kills_at_random_times_keep_delivery_exactly_once(pipeline):
    pipeline.feed(4000)
    pipeline.run_to_end()
    kill_at_random(pipeline, KILL_COUNT)
    assert pipeline.run_to_end().summary["events"] == len(pipeline.sent_events)
    assert pipeline.read_file_alerts() == pipeline.assert_exactly_once()
    event_count, alert_count = len(pipeline.sent_events), len(pipeline.read_file_alerts())
    print(f"{KILL_COUNT} kills, {event_count:,} events, {alert_count:,} alerts")


def read_slowly(batch_records, in_child):
    """Slow the reading of a backlog, so that a kill comes in the middle of the merge."""
    enable_frequent_snapshots()
    if in_child:
        enable_prefetch()
    else:
        merger.BATCH_RECORDS = fetcher.BATCH_RECORDS = batch_records
    reader.SMALL_BATCH_RECORDS = 10**9
    reader.LINGER_SECONDS = 0.5 if in_child else batch_records / 4000


def feed_backlog(pipeline, rng, event_count):
    """Send events to six partitions of unequal size, one partition after another.

    Some times are years off. None is near either end, where it would have no look-ahead.
    """
    events = take_events(event_count, pipeline.events)
    for year in ("2031", "2019"):
        start = rng.randrange(event_count // 4, event_count // 2)
        for event in events[start : start + 5]:
            event["time"] = year + event["time"][4:]
    partitions = rng.choices(range(6), (5, 4, 3, 2, 1, 1), k=event_count)
    for partition in rng.sample(range(6), 6):
        selected = [
            event
            for event, assigned in zip(events, partitions, strict=True)
            if assigned == partition
        ]
        pipeline.feed(events=selected, partition=partition)


def has_delivered_or_finished(pipeline, file_size):
    return pipeline.alert_path.stat().st_size > file_size or not pipeline.count_uncommitted()


def test_kills_in_a_backlog_of_six_partitions_change_no_alert(kafka, admin, new_topic, tmp_path):
    rng = random.Random(0)
    with KafkaPipeline(kafka, admin, new_topic, tmp_path, partitions=6) as pipeline:
        feed_backlog(pipeline, rng, 4000)
        pipeline.run_to_end()
        for kill_index in range(BACKLOG_KILL_COUNT):
            feed_backlog(pipeline, rng, max(1000, 12_000 - pipeline.count_uncommitted()))
            file_size = pipeline.alert_path.stat().st_size
            daemon = pipeline.start(
                prepare=partial(read_slowly, rng.randrange(50, 400), kill_index % 4 == 3)
            )
            if kill_index % 2:  # The others are timed from start-up, to hit recovery.
                daemon.wait_until(partial(has_delivered_or_finished, pipeline, file_size))
            time.sleep(rng.uniform(0, 0.8))
            daemon.send_signal(signal.SIGKILL)
            daemon.wait(-signal.SIGKILL)
        assert pipeline.run_to_end().summary["events"] == len(pipeline.sent_events)
        assert pipeline.read_file_alerts() == pipeline.assert_exactly_once()
        event_count, alert_count = len(pipeline.sent_events), len(pipeline.read_file_alerts())
        print(f"{BACKLOG_KILL_COUNT} kills, {event_count:,} events, {alert_count:,} alerts")


def test_with_several_partitions_each_event_and_alert_is_counted_once(
    kafka, admin, new_topic, tmp_path
):
    """Live records are merged as they arrive, so there is no other run to compare with."""
    with KafkaPipeline(kafka, admin, new_topic, tmp_path, partitions=3) as pipeline:
        pipeline.feed(4000)
        pipeline.run_to_end()
        kill_at_random(pipeline, 4)
        summary = pipeline.run_to_end().summary
        ids = [alert["id"] for alert in pipeline.read_topic_alerts()]
        assert summary["events"] == len(pipeline.sent_events) == pipeline.get_committed_count()
        assert len(ids) == len(set(ids)) == sum(summary["by_severity"].values()) > 10
        assert sorted(ids) == sorted(alert["id"] for alert in pipeline.read_file_alerts())
