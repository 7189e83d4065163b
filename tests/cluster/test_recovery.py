"""A worker's store and Kafka sink, with overlapping incarnations, in this process."""

import json
from contextlib import closing

import pytest
from kafka import KafkaProducer
from msgspec.structs import replace

from streamrare.cluster.checkpoints import CheckpointDirectory
from streamrare.cluster.configs import build_cluster_config
from streamrare.cluster.record_buffer import RecordBuffer, RecordBufferState
from streamrare.cluster.run_context import RunContext
from streamrare.cluster.worker_store import WorkerStore
from streamrare.cluster.worker_supervisor import ReplayFilter
from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig
from streamrare.delivery import FencedError
from streamrare.model.ingest.pipeline import END_OF_INPUT
from streamrare.runtime.application import run_watch
from streamrare.sources.kafka.partitions import (
    PartitionBounds,
    PartitionCoordinator,
    PartitionId,
    PartitionSource,
)
from streamrare.storage.database import StateError
from streamrare.storage.store import RunPosition
from tests.delivery.samples import make_alert
from tests.delivery.servers import Topic
from tests.runtime.events import compute_expected_alerts, summarize_alerts, take_events
from tests.services import find_free_port


class PartitionHarness:
    """The second of two partitions. One record in 15 is invalid, so a sink gets many rejects."""

    def __init__(self, kafka, new_topic, **settings):
        self.kafka, self.input = kafka, new_topic(2)
        self.alerts, self.rejects = Topic(kafka, new_topic()), Topic(kafka, new_topic())
        self.url, self.events = kafka.url(self.input), take_events(9000)
        self.records = [json.dumps(event).encode() for event in self.events]
        for index in range(600):
            self.records.insert(index * 15, b"{junk")
        with closing(KafkaProducer(bootstrap_servers=kafka.address)) as producer:
            producer.send(self.input, b'{"of": "the other partition"}', partition=0)
            for record in self.records:
                producer.send(self.input, record, partition=1)
            producer.flush()
        sinks = [{"to": self.alerts.url}, {"to": self.rejects.url, "records": "rejects"}]
        defaults = {"sinks": sinks, "min_severity": "info", "window": 5000, "until_end": True}
        self.config = build_cluster_config(parse_config(RunConfig, defaults | settings), self.url)
        self.restart_driver()

    def restart_driver(self):
        self.context = RunContext(self.url, self.config, print)
        with PartitionCoordinator(self.url, self.config.without_consumer_group()) as coordinator:
            _, self.partition_id = coordinator.list_partitions()

    def run_worker(self, end_offset=None, observer=None):
        assignment = self.context.build_assignment(
            self.partition_id, PartitionBounds(0, end_offset or len(self.records))
        )
        store = WorkerStore(assignment, delivered_offset=0)
        source = PartitionSource(
            self.url, assignment.config, store.position.cursor, self.partition_id, assignment.bounds
        )
        observers = [observer] if observer else []
        return run_watch(
            self.url, assignment.config, source=source, store=store, observers=observers
        )

    def assert_exactly_once(self):
        assert summarize_alerts(self.alerts.read()) == compute_expected_alerts(
            self.events, window=5000
        )
        offsets = [reject["source"]["offset"] for reject in self.rejects.read()]
        assert offsets == list(range(0, 9000, 15))


def test_a_replayed_partition_duplicates_no_record(kafka, new_topic):
    partition = PartitionHarness(kafka, new_topic)
    partition.run_worker(end_offset=7000)
    assert partition.run_worker().resumed_at == 0
    partition.assert_exactly_once()

    partition.restart_driver()  # With no state and no group, this is a backtest that is run again.
    partition.run_worker(end_offset=100)
    assert len(partition.rejects.read()) == 607


def test_a_zombie_neither_duplicates_alerts_nor_corrupts_the_checkpoint(kafka, new_topic, tmp_path):
    partition = PartitionHarness(kafka, new_topic, state=str(tmp_path), checkpoint_seconds=0)
    successors = []

    def start_successor(loop, step):
        if loop.store.offset > 1000 and not successors:
            loop.delivery.dispatcher.drain(60)
            successors.append(partition.run_worker(end_offset=8000))

    with pytest.raises(FencedError):
        partition.run_worker(observer=start_successor)
    assert partition.run_worker().resumed_at >= successors[0].summary.events
    partition.assert_exactly_once()


def test_undelivered_alerts_are_stored_in_the_checkpoint(kafka, new_topic, tmp_path):
    partition = PartitionHarness(kafka, new_topic, state=str(tmp_path), drain_timeout=0)
    working_config = partition.config
    unreachable_sink = replace(
        working_config.sinks[0], to=f"kafka://127.0.0.1:{find_free_port()}/alerts", timeout=0.2
    )
    partition.config = replace(working_config, sinks=(unreachable_sink, working_config.sinks[1]))
    partition.restart_driver()
    assert partition.run_worker(end_offset=8000).undelivered[unreachable_sink.to] > 0

    partition.config = replace(working_config, drain_timeout=60)
    partition.restart_driver()
    assert partition.run_worker().resumed_at > 7000
    partition.assert_exactly_once()


def test_alerts_with_out_of_order_offsets_are_neither_lost_nor_duplicated():
    offsets = [5, 90, 20, 90, 30, 91, 40]
    raised = [replace(make_alert(n), source={"offset": offset}) for n, offset in enumerate(offsets)]
    for sent_count in range(len(raised)):
        for saved_at in range(sent_count + 1):
            first, replay_filter = RecordBuffer(RecordBufferState(), 0), ReplayFilter()
            first.add(raised[:saved_at], end_offset=100)
            second = RecordBuffer(first.dump_state(), delivered_offset=100)
            first.add(raised[saved_at:sent_count], end_offset=101)
            second.add(raised[saved_at:], end_offset=102)
            records = [*first.read_after(0), *second.read_after(0)]
            assert [
                buffered.alert for buffered in records if replay_filter.add_if_new(buffered)
            ] == raised


def test_the_last_orders_raise_alerts_although_the_last_offset_is_delivered():
    url, partition_id = "kafka://127.0.0.1:1/orders", PartitionId("orders", 0, None)
    config = build_cluster_config(
        parse_config(RunConfig, {"basket_by": "order", "until_end": True}), url
    )
    store = WorkerStore(
        RunContext(url, config, print).build_assignment(partition_id, PartitionBounds(0, 10)),
        delivered_offset=10,
    )
    position = RunPosition(cursor={"topics": {"orders": {"offsets": {"0": 10}}}})
    store.commit(END_OF_INPUT, False, [make_alert(0)], position)
    store.record_buffer.trim_delivered(10)
    assert [buffered.alert for buffered in store.record_buffer.read_after(0)] == [make_alert(0)]
    assert store.outbox.get_last_number() == 1


def test_the_highest_offset_checkpoint_is_loaded_whatever_the_write_order(tmp_path):
    worker, zombie = (CheckpointDirectory(str, f"file://{tmp_path}", "..", "a/b") for _ in range(2))
    assert worker.load() is None
    for offset in (10, 20, 30):
        worker.save(offset, f"at {offset}")
    zombie.save(15, "at 15")
    assert worker.load() == "at 30"
    worker.save(40, "at 40")
    assert len(list(tmp_path.glob("*/*/*"))) == 2


def test_a_damaged_checkpoint_falls_back_to_the_previous_one(tmp_path, caplog):
    checkpoints = CheckpointDirectory(str, str(tmp_path), "name")
    checkpoints.save(1, "older")
    checkpoints.save(2, "newer")
    older, newer = sorted(tmp_path.glob("name/*"))
    newer.write_bytes(newer.read_bytes()[:-3])
    assert checkpoints.load() == "older"
    assert "is damaged" in caplog.text
    older.write_bytes(b"")
    with pytest.raises(StateError, match="move that directory away"):
        checkpoints.load()
