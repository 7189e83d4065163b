"""Generate fixtures/format_3/ with release 0.1.0 (commit e622ec9), whose API this script uses.

    git worktree add /tmp/released e622ec9
    services/run kafka --port 19092 --dir /tmp/fixture-broker &
    PYTHONPATH=/tmp/released python tests/storage/generate_format_3.py 127.0.0.1:19092

The broker must be new. Without its address, the Kafka and Ray fixtures are left as they are.
"""

import json
import lzma
import os
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import chdir, closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import scenarios
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from scenarios import INPUT_TOPIC, MONITOR_NAME, OUTPUT_TOPIC, SCENARIOS
from streamrare.cluster.charter import Notes
from streamrare.cluster.store import WorkerStore
from streamrare.config.parse import parse
from streamrare.runtime.state import snapshots
from streamrare.runtime.state.outbox import StoredOutbox
from streamrare.runtime.store import Place
from streamrare.runtime.watch import watch
from streamrare.sources.kafka.shares import Share

from streamrare import Monitor
from streamrare.cluster.checkpoints import Checkpoints
from streamrare.config.run import Config
from streamrare.config.silences import Silence
from streamrare.sources import open_input

OUTPUT_DIRECTORY = Path(__file__).resolve().parent / "fixtures" / "format_3"


class CrashError(Exception):
    """Ends a run between two batches, without a final snapshot."""


class WebhookHandler(BaseHTTPRequestHandler):
    """Accepts requests to /chat, and answers all others with 503."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200 if self.path == "/chat" else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def create_archive(name):
    """Run the body in a temporary directory, and archive all but the input that it leaves there."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        yield
        Path("events.jsonl").unlink(missing_ok=True)
        with tarfile.open(OUTPUT_DIRECTORY / f"{name}.tar.xz", "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path)


def run_watch(location, options, crash_at=None):
    """Watch `location` to its end, or crash once `crash_at` records are committed."""

    def crash(loop, _):
        if crash_at and loop.store.monitor.records >= crash_at:
            time.sleep(2)  # The sinks process the outbox meanwhile.
            raise CrashError

    config = parse(Config, options | {"state": "state", "name": MONITOR_NAME})
    with suppress(CrashError), mock.patch.object(snapshots, "LEAST_EVENTS", 10**9):
        watch(location, config, observers=[crash])


def write_input(events):
    Path("events.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in events))


def generate_crashed_state(name):
    """A state with a snapshot and a batch log, and the alert file of its runs."""
    scenario = SCENARIOS[name]
    options = scenario.options | {"to": ["alerts.jsonl"]}
    with create_archive(name):
        write_input(scenario.events[: scenario.snapshot_count])
        run_watch("events.jsonl", options)
        with Path("events.jsonl").open("a") as file:
            logged_events = scenario.events[scenario.snapshot_count : scenario.stored_count]
            file.writelines(f"{json.dumps(event)}\n" for event in logged_events)
        run_watch("events.jsonl", options, crash_at=scenario.stored_count)


def generate_outbox():
    """A state in which the sink `audit` has received nothing, and `chat` has a pending digest."""
    scenario = SCENARIOS["plain"]
    with create_archive("outbox"), HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        sinks = [
            {"name": "audit", "to": f"{url}/audit", "budget": 0},
            {"name": "chat", "to": f"{url}/chat", "budget": 1},
        ]
        write_input(scenario.events[: scenario.stored_count])
        options = scenario.options | {"to": ["alerts.jsonl"], "sinks": sinks}
        run_watch("events.jsonl", options, crash_at=scenario.stored_count)
        server.shutdown()


def generate_snapshot(name):
    scenario = SCENARIOS[name]
    monitor = Monitor(**scenario.options)
    monitor.update(scenario.events[: scenario.snapshot_count])
    (OUTPUT_DIRECTORY / f"{name}.snapshot.xz").write_bytes(lzma.compress(monitor.snapshot()))


def create_topics(address):
    scenario = SCENARIOS["plain"]
    with closing(KafkaAdminClient(bootstrap_servers=address)) as admin:
        layout = {"num_partitions": 1, "replication_factor": 1}
        admin.create_topics({INPUT_TOPIC: layout, OUTPUT_TOPIC: layout}, wait_for_metadata=True)
    with closing(KafkaProducer(bootstrap_servers=address)) as producer:
        for event in scenario.events[: scenario.stored_count]:
            producer.send(INPUT_TOPIC, json.dumps(event).encode())
        producer.flush()


def generate_kafka_state(address):
    """A state with a Kafka cursor, whose Kafka sink committed alerts but saved no progress."""
    options = SCENARIOS["plain"].options | {
        "until_end": True,
        "to": [f"kafka://{address}/{OUTPUT_TOPIC}"],
    }
    with create_archive("kafka"):
        with mock.patch.object(StoredOutbox, "save"), mock.patch.object(StoredOutbox, "trim"):
            run_watch(f"kafka://{address}/{INPUT_TOPIC}", options)
        consumer = KafkaConsumer(bootstrap_servers=address, group_id=scenarios.TRANSACTIONAL_ID)
        with closing(consumer):
            offset = consumer.committed(TopicPartition(OUTPUT_TOPIC, 0), metadata=True)
        Path("commit_metadata.json").write_text(offset.metadata)


def generate_checkpoints(address):
    """The checkpoints of a driver with a silence, and of a worker with undelivered alerts."""
    config = parse(Config, SCENARIOS["plain"].options | {"name": MONITOR_NAME, "until_end": True})
    with create_archive("checkpoints"):
        location = str(Path("state").resolve())
        notes = Notes(1, scenarios.MASK_KEY.encode(), silences=(Silence(**scenarios.SILENCE),))
        Checkpoints(Notes, location, MONITOR_NAME, "driver").save(notes.number, notes)
        with open_input(f"kafka://{address}/{INPUT_TOPIC}", config) as source:
            batches = list(source)
        topic_id = batches[-1].cursor["topics"][INPUT_TOPIC]["id"]
        share = Share(INPUT_TOPIC, 0, topic_id)
        store = WorkerStore(
            SimpleNamespace(config=config, share=share, state=location, series=""), 0
        )
        store.load(config.monitor_settings, [])
        for batch in batches:
            alerts = store.monitor.process(batch).alerts
            store.commit(batch, False, alerts, Place(cursor=batch.cursor))
        store.finish()


def main(address=None):
    os.environ["STREAMRARE_MASK_KEY"] = scenarios.MASK_KEY
    for name in "all_features", "open_orders", "groups":
        generate_crashed_state(name)
    for name in "groups", "day_numbers":
        generate_snapshot(name)
    generate_outbox()
    if address:
        create_topics(address)
        generate_kafka_state(address)
        generate_checkpoints(address)


if __name__ == "__main__":
    main(*sys.argv[1:])
