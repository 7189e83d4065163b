"""The content of the one alert for a burst of findings of one shape."""

import numpy as np

from streamrare.alerting.rate_estimator import RECENT_DECAY_EVENTS
from streamrare.common.arrays import NONE, IntArray
from streamrare.detectors.findings import AlertContent, build_change_content
from streamrare.detectors.formatting import (
    describe_first_and_last,
    format_estimate,
    format_event_count,
    format_items,
    format_list,
)
from streamrare.model.windowed_stream import WindowedStream

MAX_COINCIDENCE_PROBABILITY = 0.01


def build_flood_content(
    stream: WindowedStream, latest: AlertContent, seqs: IntArray, baseline_count: float
) -> AlertContent:
    """Describe the flood of findings at events `seqs`, newest first, and what they share.

    `latest` is the content of the newest, and `baseline_count` the findings that the shape used to
    have in RECENT_DECAY_EVENTS.
    """
    window, dictionary, last_seq = stream.window, stream.dictionary, int(seqs[0])
    window_seqs = window.get_seqs_as_of(last_seq)
    seqs = seqs[np.isin(seqs, window_seqs)]
    items, counts = np.unique(window.items[window.get_cell_indices(seqs)], return_counts=True)
    supports = {
        item: len(window.find_events_with_items([item], last_seq)) / len(window_seqs)
        for item in items[(counts == len(seqs)) & (items != NONE)].tolist()
    }
    shared_codes = sorted(
        (c for c in supports if supports[c] ** (len(seqs) - 1) < MAX_COINCIDENCE_PROBABILITY),
        key=lambda code: (supports[code], dictionary.decode_item(code)),
    )
    shared = tuple(map(dictionary.decode_item, shared_codes))
    event_count = last_seq - int(seqs[-1]) + 1
    expected = baseline_count * event_count / RECENT_DECAY_EVENTS
    shared_text = f" They share {format_items(shared)}." if shared else ""
    message = (
        f"A flood: {len(seqs)} of the last {format_event_count(event_count)} are odd in their"
        f" {format_list(dict.fromkeys(latest.fields))}, where {format_estimate(expected)} would be"
        f" usual.{shared_text} The latest: {latest.message}"
    )
    evidence = {
        "count": len(seqs),
        "out_of": event_count,
        "expected": float(f"{expected:.3g}"),
        "shared": shared,
        "latest": {"kind": latest.kind, "items": latest.items, **latest.evidence},
        **describe_first_and_last(window, seqs),
    }
    content = build_change_content("flood", message, evidence, latest.fields)
    keys = (*content.deduplication_keys, *map(dictionary.hashes.item, shared_codes))
    return content._replace(items=shared, deduplication_keys=keys)
