"""The migration from format 3 to format 4.

A path is a sequence of format-4 keys joined by dots, in which `*` matches every key. Keys that no
table mentions are left as they are, so strict loading rejects any that are unknown. Cursors,
outbox rows, the Kafka sink's commit metadata and the envelopes of Ray checkpoints are the same in
both formats: their Structs pin the stored names with `rename`.
"""

import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from streamrare.config.parsing import parse_config
from streamrare.config.settings import KAFKA_TIME_FIELD, Settings
from streamrare.config.units import StreamSpan
from streamrare.detectors.base import DetectorContext
from streamrare.detectors.field_statistics import FieldStatistics
from streamrare.model.ingest.rows import extract_event_times
from streamrare.model.model import Model
from streamrare.model.window.watermark import VOLUME, Watermark

type _State = dict[str, Any]
type _RenameTable = Mapping[str, Mapping[str, str]]
"""By path, parents first: the format-4 name of each format-3 key of the map at that path."""

_DEDUPLICATOR_RENAMES = {"told": "reported_alerts", "fingerprint_of": "fingerprints_by_key"}
_REPORTED_ALERT_RENAMES = {
    "told_at": "reported_seq",
    "last_seen": "last_seq",
    "repeats": "duplicates_since_alert",
    "total": "duplicates_since_warning",
}
MONITOR_RENAMES: _RenameTable = {
    "": {"ledger": "policy", "backtest": "counters"},
    "counters": {"rejected": "rejected_count"},
    "model": {"frequent": "min_frequent_count", "chores": "pending_review_steps"},
    "model.border": {
        "size": "max_size",
        "frequent": "min_frequent_count",
        "child": "child_tables",
        "used": "used_cell_count",
        "settles": "restructure_count",
        "width": "mean_event_width",
        "item_at": "slot_items",
    },
    "model.dependencies": {
        "crosstabs": "tables",
        "holding": "valid",
        "last_refresh": "last_refresh_seq",
    },
    "model.dependencies.tables": {"links": "dependencies"},
    "model.habits": {
        "links": "dependencies",
        "labels": "texts_by_tag",
        "milestones": "watermark_history",
        "definitions": "cyclic_definitions",
    },
    "model.rules": {"wait": "search_schedule", "known": "known_rules"},
    "model.stream": {
        "clock": "watermark",
        "next_review": "next_review_seq",
        "last_sweep": "last_sweep_seq",
        "intake": "ingest",
    },
    "model.stream.budget": {
        "of_window": "window_bytes",
        "beside": "structure_bytes",
        "next_measurement": "next_measurement_seq",
    },
    "model.stream.deriver.*": {
        "measures": "entry_floats",
        "used": "entry_count",
        "values": "value_counts",
        "forgotten": "evicted_until",
        "tidy_at": "eviction_threshold",
    },
    "model.stream.dictionary": {"field_of": "field_ids", "digest": "hashes"},
    "model.stream.ingest": {"maps": "map_fields"},
    "model.stream.ingest.map_fields": {"fields": "regular_fields", "paths": "map_paths"},
    "model.stream.ingest.orders": {
        "waiting": "open_orders",
        "closed": "closed_ids",
        "closed_earlier": "older_closed_ids",
        "rows": "row_count",
        "weight": "open_bytes",
        "clock": "watermark",
        "recent": "unconfirmed_ids",
    },
    "model.stream.schema": {
        "plans": "assignments",
        "bins": "bin_codes",
        "time_is_settled": "is_time_field_fixed",
        "item_of": "item_by_code",
        "number_of": "number_by_code",
    },
    "model.stream.schema.assignments.*": {"edges": "bin_edges", "recurs": "has_repeats"},
    "model.stream.window": {
        "base": "base_seq",
        "end": "end_seq",
        "left": "removal_seqs",
        "gaps": "item_gaps",
        "count": "counts",
        "latest": "last_seqs",
        "oldest": "oldest_seq",
        "kept": "compacted_seqs",
    },
    "detectors.field_statistics": {
        "events": "window_size",
        "repertoires": "item_set_hashes",
        "newcomers": "new_fields",
    },
    "detectors.instances.dependency changes.*": {
        "held": "valid_dependencies",
        "varied": "varied_since_seqs",
    },
    "detectors.instances.drift.*": {
        "history": "period_counts",
        "current": "current_violation_seqs",
    },
    "detectors.instances.missing fields.*": {"always": "required_fields"},
    "detectors.instances.relations.*": {"watched": "states"},
    "detectors.instances.relations.*.states.*": {
        "fitted_on": "fitted_event_count",
        "next_search": "next_search_seq",
    },
    "detectors.instances.relations.*.states.*.tolerances.*": {"rounded": "rounding_errors"},
    "detectors.instances.sequences.*": {"kept": "met_count", "settled": "completed_count"},
    "detectors.instances.sequences.*.matcher": {
        "waits": "partial_matches",
        "refused": "untracked_key_count",
    },
    "detectors.instances.standingquery.*": {
        "known": "known_hashes",
        "last_seen": "last_seen_seqs",
        "tried_at": "last_attempt_seq",
        "answered_at": "last_result_seq",
        "crowded_at": "last_bulk_seq",
        "meanings": "field_plan_hashes",
    },
    "detectors.instances.surges.*": {"ongoing": "ongoing_hashes"},
    "policy": {
        "shapes": "rate_estimator",
        "causes": "deduplicator",
        "severities": "severity_classifier",
        "breaches": "declared_policy",
        "held": "suppressed_counts",
    },
    "policy.declared_policy": {"causes": "deduplicator", "bursts": "flood_states"},
    "policy.declared_policy.deduplicator": _DEDUPLICATOR_RENAMES,
    "policy.declared_policy.deduplicator.reported_alerts.*": _REPORTED_ALERT_RENAMES,
    "policy.declared_policy.flood_states.*": {
        "recent": "recent_seqs",
        "count": "flood_count",
        "began": "start_seq",
        "told_at": "reported_seq",
    },
    "policy.deduplicator": _DEDUPLICATOR_RENAMES,
    "policy.deduplicator.reported_alerts.*": _REPORTED_ALERT_RENAMES,
    "policy.rate_estimator": {"row_of": "row_indices"},
    "policy.severity_classifier": {
        "days": "observed_days",
        "last": "last_position",
        "peaks": "daily_peaks",
    },
}
GROUPED_MONITOR_RENAMES: _RenameTable = {
    "": {"dealer": "partitioner", "roster": "cache", "unplaced": "unassigned_count"},
    "partitioner": {"events": "event_count", "sizes": "group_sizes"},
    "cache": {"tickets": "spill_ids", "copies": "snapshots", "total": "total_summary"},
}
GROUP_RENAMES: _RenameTable = {"": {"waiting": "buffered_batches"}}
LOGGED_BATCH_RENAMES: _RenameTable = {
    "": {"rejected": "reject_count", "quietly": "suppress_alerts"}
}
SINK_PROGRESS_RENAMES: _RenameTable = {
    "state": {"sink": "sink_state", "budget": "rate_limiter", "settled": "last_idle_position"},
    "state.rate_limiter": {
        "spent": "send_times",
        "tallies": "counts",
        "best": "pending_alerts",
        "latest": "last_alert_id",
        "since": "pending_since",
        "catching_up": "is_catching_up",
    },
}
_DETECTOR_NAMES = {
    "strengths": "dependency changes",
    "drift": "drift",
    "shifts": "surges",
    "presence": "missing fields",
}
_DECLARED_DETECTOR_NAMES = {
    "watched": "relations",
    "matcher": "sequences",
    "known": "standingquery",
}
"""By a key that only the state of that detector has."""


def migrate_snapshot(snapshot: _State) -> None:
    """Convert the settings and the state in the deserialized `snapshot` of a monitor, in place.

    The snapshots of a grouped monitor's groups are converted later, as each is restored.
    """
    settings, state = snapshot["settings"], snapshot["state"]
    if settings["group_by"] is None:
        _migrate_monitor(state, settings)
    else:
        _migrate_grouped_monitor(state, settings)


def backfill_model(model: Model) -> None:
    """Compute from the window of a loaded format-3 `model` what format 3 did not store."""
    stream = model.stream
    window, watermark, schema = stream.window, stream.watermark, stream.schema
    seqs = window.get_seqs()
    times = window.times[window.get_row_indices(seqs)]
    horizon_start = watermark.current_time - watermark.horizon_seconds
    watermark.estimates[VOLUME] = np.count_nonzero(times >= horizon_start)
    if schema.time_field in (None, KAFKA_TIME_FIELD):
        return
    # Format 3 read every numeric time as seconds. Extracting one time infers the unit.
    extract_event_times(window.get_encoded_rows(seqs[-1:]), stream.dictionary, schema)
    if schema.time_unit not in (None, "epoch"):
        stream.reload_event_times()
        model.value_history.restart()


def migrate_group(state: _State) -> None:
    """Convert the deserialized snapshot of one group in place. Format 4 is left unchanged."""
    _rename_keys(state, GROUP_RENAMES)


def migrate_logged_batch(state: _State) -> None:
    """Convert a deserialized entry of the batch log, in place."""
    _rename_keys(state, LOGGED_BATCH_RENAMES)
    state.setdefault("positions", None)


def migrate_sink_progress(progress: _State) -> None:
    """Convert a sink's progress, decoded from JSON, in place."""
    _rename_keys(progress, SINK_PROGRESS_RENAMES)
    progress["settled_position"] = (progress["state"] or {}).get("last_idle_position", 0)


def _migrate_monitor(state: _State, settings: _State) -> None:
    _restructure_detectors(state["detectors"])
    if settings["queries"]:
        _rekey_standing_queries(state["detectors"]["instances"], settings)
    _rename_keys(state, MONITOR_RENAMES)
    for belief in state["detectors"]["instances"].get("sequences", {}).values():
        belief["watermark"] = Watermark(StreamSpan(), StreamSpan()).dump_state()
    model = state["model"]
    stream, habits = model["stream"], model["habits"]
    ingest = stream["ingest"]
    _migrate_watermark(stream["watermark"])
    _migrate_watermark(ingest["orders"]["watermark"])
    stream["schema"]["time_unit"] = None
    stream["budget"].update(next_check_seq=sys.maxsize, unmeasured_bytes=0, sampled_until_seq=0)
    ingest["redeliveries"] = _build_empty_redeliveries()
    ingest["placeholders"] = {"carried_codes": np.zeros(0, np.int32)}
    habits["expired_text_bytes"] = 0
    # Format 3 has the repr() of each field's settings, and format 4 their JSON.
    habits["cyclic_definitions"] = {
        name: msgspec.json.encode(settings["derived"][name]).decode()
        for name in habits["cyclic_definitions"]
    }
    # No masking rules match the empty string, so loading counts the window's values instead.
    model["value_history"] = {
        "table": _build_empty_hash_table(),
        "start_seqs": {},
        "default_start_seq": 0,
        "masking_rules": "",
    }


def _migrate_grouped_monitor(state: _State, settings: _State) -> None:
    if settings["key"]:
        settings["key_scope"] = "group"  # In format 3, a key is unique only within its group.
    _rename_keys(state, GROUPED_MONITOR_RENAMES)
    state["masking"] = {}  # The rules are unknown, so loading masks the groups again.
    state["partitioner"].update(
        unmatched_retractions=0,
        has_moved_rows=False,
        key_index={
            "field": None,
            "table": _build_empty_hash_table(),
            "events_until_prune": 65_536,
            "updated_groups": [],
        },
        redeliveries=_build_empty_redeliveries(),
        limits={"counts": {}},
    )


def _restructure_detectors(detectors: _State) -> None:
    """Move the state of each detector to `instances`, by detector name and instance key."""
    instances = {name: {"": detectors.pop(key)} for key, name in _DETECTOR_NAMES.items()}
    for instance_key, state in detectors.pop("requests").items():
        names = [name for key, name in _DECLARED_DETECTOR_NAMES.items() if key in state]
        instances.setdefault(names[0], {})[instance_key] = state
    detectors.update(
        field_statistics=detectors.pop("norms"), error_guard={"counts": {}}, instances=instances
    )


def _rekey_standing_queries(instances: _State, settings: _State) -> None:
    """Give the standing queries, which are stored in the order of `settings`, their new keys.

    A key is a hash that includes the method's defaults, to which format 4 adds `limit`.
    """
    model = Model(parse_config(Settings, settings))
    from streamrare.detectors.standing_queries import StandingQueryDetector  # Slow to import.

    context = DetectorContext(model, FieldStatistics(model.stream))
    keys = StandingQueryDetector.create_instances(context)
    instances["standingquery"] = dict(zip(keys, instances["standingquery"].values(), strict=True))


def _migrate_watermark(state: _State) -> None:
    """Turn the run of events that are far ahead into an open vote on a jump.

    The arrays have the layout of `Watermark` in format 4. `backfill_model` sets the volume.
    """
    counts = state.pop("tallies")
    pending_count, untimed_run_and_totals = counts[0], counts[2:]
    pending_times = state.pop("ahead")[:pending_count]
    jump_time = pending_times.min(initial=math.inf)
    state.update(
        estimates=np.array([state.pop("now"), 0, 1, math.nan, jump_time, math.nan], np.float64),
        counters=np.array([pending_count, 0, 0, 0, 0, pending_count, *untimed_run_and_totals]),
        pending_times=pending_times,
        skewed_seqs=np.zeros(0, np.int64),
        skewed_offsets=np.zeros(0),
    )


def _build_empty_redeliveries() -> _State:
    return {"current_ids": [], "previous_ids": [], "duplicate_count": 0}


def _build_empty_hash_table() -> list[Any]:
    """Return the stored form of an empty `HashTable` with the columns of a `KeyIndex`."""
    return [np.zeros((64, 3), np.int64), np.zeros(1, np.int64)]


def _rename_keys(state: _State, table: _RenameTable) -> None:
    for path, renames in table.items():
        for node in find_nodes(state, path):
            for old_key in [key for key in renames if key in node]:
                node[renames[old_key]] = node.pop(old_key)


def find_nodes(node: Any, path: str) -> Iterator[_State]:
    """Yield the maps at `path` below `node`. An absent path yields none."""
    if not isinstance(node, dict):
        return
    if not path:
        yield node
        return
    key, _, rest = path.partition(".")
    for child in node.values() if key == "*" else [node.get(key)]:
        yield from find_nodes(child, rest)
