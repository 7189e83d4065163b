"""The monitor of one stream: events in, alerts out. It uses no clock, socket or file."""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple, Self

import msgspec

from streamrare.alerting.deduplication import AlertDecision
from streamrare.alerting.explain import Explanation, SuppressedFinding, describe_latest_event
from streamrare.alerting.policy import AlertPolicy
from streamrare.alerting.rating import RatedFinding
from streamrare.alerting.summary import AlertCounters, Summary
from streamrare.common.errors import ConfigError, InputError
from streamrare.common.hashing import compute_hash
from streamrare.common.records import (
    SEVERITIES,
    Alert,
    Batch,
    Dependency,
    Event,
    Pattern,
    Position,
    Reject,
    Retraction,
    Rule,
)
from streamrare.common.serialization import (
    Stateful,
    StateSchemaError,
    copy_state,
    deserialize_state,
    load_part,
    serialize_state,
    serialize_state_into,
)
from streamrare.config.parameters import MAX_NUMBER, MiningParameters
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.detectors.findings import DeclaredFinding, SuppressionReason
from streamrare.detectors.registry import DetectorSet
from streamrare.encoding.masking.rejects import redact_rejects
from streamrare.encoding.masking.settings import mask_settings
from streamrare.encoding.role_inference import RoleAssignment
from streamrare.encoding.tables.data_frames import to_events
from streamrare.encoding.value_parsing import format_time
from streamrare.migrations import STATE_FORMAT, format_3, migrate_snapshot
from streamrare.mining.pipeline import run_method
from streamrare.mining.stages.model_patterns import read_border
from streamrare.model.dependencies.tracker import MAX_DETERMINANT_SIZE, to_dependency_records
from streamrare.model.ingest.pipeline import END_OF_INPUT
from streamrare.model.model import Model, ModelTick, ModelUpdate
from streamrare.model.windowed_stream import EventsAppended

log = logging.getLogger("streamrare")


class ProcessResult(NamedTuple):
    alerts: list[Alert]
    rejects: list[Reject]
    """Those of the source, followed by those of the monitor."""


class StreamMonitor(Stateful):
    """Runs one model, its detectors and the alert policy. `Monitor` is the public class."""

    model: Model
    detectors: DetectorSet
    policy: AlertPolicy
    counters: AlertCounters

    def __init__(self, settings: Settings | None = None, /, **options: Any) -> None:
        inherited = {} if settings is None else settings.to_monitor_options()
        self.settings = parse_config(Settings, inherited | options)
        self._build_components()

    def _build_components(self) -> None:
        self.model = Model(self.settings)
        self.detectors = DetectorSet(self.model)
        self.policy = AlertPolicy(self.model)
        self.counters = AlertCounters()

    @property
    def event_count(self) -> int:
        """The number of accepted events, which is the `seq` of the next."""
        return self.model.stream.window.end_seq

    @property
    def record_count(self) -> int:
        """The number of accepted records: events, or with `basket_by` their lines."""
        return self.model.stream.record_count

    @property
    def memory(self) -> int:
        """The estimated size of the model in bytes."""
        return self.model.memory_bytes

    def update(self, events: Iterable[Event] | Any) -> list[Alert]:
        """Check and learn `events`, and return their alerts. Invalid ones are logged and skipped.

        `events` are dicts, baskets or a data frame.
        """
        return self._process_and_log_rejects(Batch(to_events(events)), suppress_alerts=False)

    def learn(self, events: Iterable[Event] | Any) -> None:
        """Learn historical `events` without raising alerts."""
        self._process_and_log_rejects(Batch(to_events(events)), suppress_alerts=True)

    def delete(self, events: Iterable[Event] | Any) -> list[Alert]:
        """Remove from the window the row with the `key` of each event, or else its newest equal."""
        return self.update(
            [e if isinstance(e, Retraction) else Retraction(e) for e in to_events(events)]
        )

    def close_orders(self) -> list[Alert]:
        """Close the open orders at the end of the input, and return their alerts."""
        return self._process_and_log_rejects(END_OF_INPUT, suppress_alerts=False)

    def process(self, batch: Batch, *, suppress_alerts: bool = False) -> ProcessResult:
        """Process a source's `batch` as `update` does, with its positions in alerts and rejects."""
        result = ProcessResult([], list(batch.rejects))
        min_severity_index = SEVERITIES.index(self.settings.min_severity)
        for appended, decision in self._generate_decisions(batch, result.rejects):
            if suppress_alerts:
                self.policy.count_suppressed("history", decision.severity != "info")
            elif SEVERITIES.index(decision.severity) >= min_severity_index:
                result.alerts.append(_build_alert(decision, appended, batch))
                self.counters.count_alert(result.alerts[-1], decision.shape)
        self.counters.rejected_count += len(result.rejects)
        stream = self.model.stream
        fields = chain(stream.dictionary.fields, stream.ingest.batch_encoder.field_names)
        return result._replace(rejects=redact_rejects(result.rejects, self.settings, fields))

    def border(self, *, include_absent: bool = False) -> list[Pattern]:
        """Return the minimal rare itemsets of up to `max_size` items."""
        return list(
            read_border(self.model.stream, self.model.compute_exact_border(), include_absent)
        )

    def frequent(self) -> list[Pattern]:
        """Return the frequent itemsets of up to `max_size` items."""
        return self._mine_window("frequent", self.model.max_size)

    def maximal_frequent(self) -> list[Pattern]:
        """Return the frequent itemsets that have no frequent superset, of any size."""
        return self._mine_window("maximal-frequent", MAX_NUMBER)

    def dependencies(self, *, screen: bool = True) -> list[Dependency]:
        """Return the minimal dependencies of the window, with determinants of one or two fields.

        With `screen=False`, return only the monitored ones, from their incremental counts.
        """
        if screen:
            return self._mine_window("dependencies", min(self.model.max_size, MAX_DETERMINANT_SIZE))
        tracker = self.model.dependencies
        min_strength = self.settings.min_strength
        return to_dependency_records(
            (dependency, measures)
            for dependency, measures in tracker.tables.compute_measures().items()
            if measures.sums.has_strength(min_strength) or dependency in tracker.declared
        )

    def rules(self) -> list[Rule]:
        """Return the rare rules of the window, the most significant first."""
        return self._mine_window("rare-rules", self.model.rules.thresholds.max_size)

    def roles(self) -> dict[str, RoleAssignment]:
        """Return the role of each field and the reason for it, as of the last review."""
        return dict(self.model.stream.schema.assignments)

    def explain(self, event: Event) -> Explanation:
        """Return what `event` would raise if it were the next, and why. It is not learned."""
        clone, suppressed = self.copy(), []

        def record_suppression(
            finding: RatedFinding | DeclaredFinding, reason: SuppressionReason
        ) -> None:
            if content := finding.build_content():
                suppressed.append(SuppressedFinding(reason, content.message))
            elif isinstance(finding, RatedFinding):
                suppressed.append(SuppressedFinding(reason, f"a {finding.family.label} finding"))

        clone.policy.on_suppress = record_suppression
        clone.model.stream.ingest.is_joining_lines = False  # The event is a whole order.
        alerts, rejects = clone.process(Batch([event]))
        if rejects:
            raise InputError(rejects[0].reason)
        notes = describe_latest_event(clone.model, clone.policy.warm_up_events)
        return Explanation(alerts, suppressed, [] if isinstance(event, Retraction) else list(notes))

    def summary(self) -> Summary:
        """Return the counts of events, alerts and suppressed findings so far."""
        stream, counters = self.model.stream, self.counters
        late, future, unstamped = (
            stream.watermark.irregular_counts if stream.schema.time_field else (0, 0, 0)
        )
        return Summary(
            events=stream.window.end_seq,
            rejected=counters.rejected_count,
            in_window=stream.window.size,
            late=late,
            future=future,
            unstamped=unstamped,
            unmatched_deletes=stream.unmatched_retractions,
            warm_up=min(1.0, stream.window.end_seq / self.policy.warm_up_events),
            time_field=stream.schema.time_field,
            dependencies=len(self.model.dependencies.valid),
            by_severity=dict(counters.by_severity),
            by_kind=dict(counters.by_kind),
            by_shape=dict(counters.by_shape),
            by_day=dict(sorted(counters.by_day.items())),
            held=dict(sorted(self.policy.suppressed_counts.items())),
            open_orders=len(stream.ingest.orders.open_orders),
            limits=self.model.limit_counts,
            memory=self.model.memory_bytes,
            detector_errors=dict(self.detectors.error_guard.counts),
        )

    def copy(self) -> Self:
        """Return an independent monitor with the same settings and state."""
        clone = type(self)(self.settings)
        clone.load_state(copy_state(self.dump_state()))
        return clone

    def snapshot(self) -> bytes:
        """Serialize the state and the settings. The result has event values, and no pickles."""
        return serialize_state(self._build_snapshot_state())

    def snapshot_into(self, buffer: bytearray) -> None:
        """Write the snapshot into `buffer`, which is several times faster if that is reused."""
        serialize_state_into(buffer, self._build_snapshot_state())

    @classmethod
    def restore(cls, snapshot: bytes, settings: Settings | None = None) -> Self:
        """Return a monitor that continues from `snapshot`, with its settings or with `settings`.

        Raise InputError if the snapshot has an unsupported format or missing or unknown keys, and
        ConfigError if `settings` has another `group_by`.
        """
        try:
            stored = deserialize_state(snapshot)
        except msgspec.DecodeError as error:
            raise StateSchemaError(f"not a snapshot ({error})") from None
        stored_format = migrate_snapshot(stored)
        stored_settings = parse_config(Settings, stored["settings"])
        monitor = cls(settings or stored_settings)
        if (field := stored_settings.group_by) != monitor.settings.group_by:
            raise ConfigError(
                f"the saved model {f'is grouped by {field}' if field else 'has no groups'}, and "
                "cannot be regrouped; change group_by back, or use a new state directory"
            )
        load_part(monitor, stored, "state")
        if stored_format == 3 and field is None:
            format_3.backfill_model(monitor.model)
        if monitor.settings.has_different_model_settings(stored_settings):
            monitor._rebuild_model()
        return monitor

    def load_state(self, saved: dict[str, Any]) -> None:
        super().load_state(saved)
        dictionary = self.model.stream.dictionary
        if dictionary.remasked_hashes is not None:
            for deduplicator in self.policy.deduplicator, self.policy.declared_policy.deduplicator:
                deduplicator.discard_plaintext(dictionary.masker)

    def _build_snapshot_state(self) -> dict[str, Any]:
        settings = mask_settings(self.settings).to_monitor_options()
        return {"format": STATE_FORMAT, "settings": settings, "state": self.dump_state()}

    def _rebuild_model(self) -> None:
        self.model.rebuild()
        self.detectors.review()

    def _mine_window(self, method: str, max_size: int) -> list[Any]:
        return list(run_method(method, self.model.stream, MiningParameters(max_size=max_size)))

    def _process_and_log_rejects(self, batch: Batch, suppress_alerts: bool) -> list[Alert]:
        alerts, rejects = self.process(batch, suppress_alerts=suppress_alerts)
        if rejects:
            log.warning(
                "skipped %d of %d events, the first at %s",
                len(rejects),
                len(batch.events),
                rejects[0],
            )
        return alerts

    def _generate_decisions(
        self, batch: Batch, rejects: list[Reject]
    ) -> Iterator[tuple[EventsAppended, AlertDecision]]:
        for step in self.model.process_batch(batch):
            match step:
                case ModelUpdate():
                    appended, results = step.appended, self.detectors.process_events(step)
                case ModelTick():
                    self.policy.process_tick(step.is_reviewed)
                    results = self.detectors.process_tick(step)
                case Reject():
                    rejects.append(step)
                    continue
            yield from ((appended, decision) for decision in self.policy.decide_alerts(results))


def _build_alert(decision: AlertDecision, appended: EventsAppended, batch: Batch) -> Alert:
    index, content = decision.seq - appended.append_result.first_seq, decision.content
    alert = Alert(
        id="",
        fingerprint=f"{decision.fingerprint:016x}",
        kind=content.kind,
        severity=decision.severity,
        surprise=decision.surprise,
        seq=decision.seq,
        time=format_time(appended.event_times[index]),
        source=None,
        message=content.message,
        items=content.items,
        evidence=msgspec.json.decode(msgspec.json.encode(content.evidence)),
        repeats=decision.repeats,
    )
    return assign_position(alert, alert.seq, appended.origins.get_position(index, batch))


def assign_position(alert: Alert, seq: int, source: Position | None) -> Alert:
    """Return `alert` with `seq` and `source`, and with the id that is derived from them."""
    location = msgspec.json.encode([source or seq, alert.time], order="sorted").decode()
    id = compute_hash(location, int(alert.fingerprint, 16))
    return msgspec.structs.replace(alert, id=f"{id:016x}", seq=seq, source=source)
