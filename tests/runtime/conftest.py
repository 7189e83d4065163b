"""Fixtures for whole runs, in this process or against a Kafka broker."""

import logging

import pytest

from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig
from streamrare.runtime.application import run_watch
from streamrare.runtime.signals import ControlFlags
from tests.runtime.events import append_events, read_json_lines, summarize_alerts
from tests.runtime.pipeline import KafkaPipeline


@pytest.fixture
def pipeline(kafka, admin, new_topic, tmp_path):
    with KafkaPipeline(kafka, admin, new_topic, tmp_path) as pipeline:
        yield pipeline


class CrashError(Exception):
    """Ends a run between two batches, without draining the sinks or saving a snapshot."""


class WatchHarness:
    """An input file, a state directory and an alert file, for runs in this process."""

    def __init__(self, directory):
        self.input = directory / "events.jsonl"
        self.output = directory / "alerts.jsonl"
        self.state = directory / "state"
        self.database = self.state / "state.sqlite"

    def append_events(self, events):
        """Append `events` to the input file."""
        append_events(self.input, events)

    def run(self, source=None, on_progress=None, flags=None, observers=(), **options):
        """Watch the input file, or `source`, calling `on_progress(monitor)` after each step."""
        defaults = {"state": str(self.state), "to": [str(self.output)], "min_severity": "info"}
        config = parse_config(RunConfig, defaults | options)
        if on_progress:
            observers = [lambda run, _: on_progress(run.monitor)]
        return run_watch(str(source or self.input), config, observers=observers, flags=flags)

    def run_until_crash(self, after, **options):
        """Run, and crash at the first step that reaches an event count of `after`."""

        def crash_when_due(monitor):
            if monitor.event_count >= after:
                raise CrashError

        with pytest.raises(CrashError):
            self.run(on_progress=crash_when_due, **options)

    def run_until_stop(self, after, **options):
        """Run, and stop gracefully at the first step that reaches an event count of `after`."""
        flags = ControlFlags()

        def stop_when_due(monitor):
            flags.should_stop = monitor.event_count >= after

        return self.run(on_progress=stop_when_due, flags=flags, **options)

    def read_alerts(self):
        """Return the (seq, severity, message) of each alert in the alert file, sorted."""
        return summarize_alerts(read_json_lines(self.output))


@pytest.fixture
def harness(tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamrare")
    return WatchHarness(tmp_path)
