"""Random session streams and beliefs, and a brute-force reference for the belief matcher."""

import math
import random
from datetime import datetime

from tests.streams import format_timestamp

LOGOUT_BELIEF = {
    "name": "logout",
    "per": "user",
    "if": {"do": "login"},
    "then": {"do": "logout"},
    "never": {"do": "crash"},
}


THEN_MATCHED, NEVER_MATCHED, RESTARTED, TIMED_OUT, END_OF_INPUT = range(5)
"""Why a match ends. At one seq, the lowest value takes precedence."""


def generate_sessions(seed, length):
    rng = random.Random(seed)
    now = 0
    events = []
    for _ in range(length):
        now += rng.randrange(4)
        events.append(
            {"at": format_timestamp(now), "user": rng.choice("uvwxyz"), "do": rng.choice("abcde")}
        )
    return events


def generate_belief(seed):
    rng = random.Random(seed)

    def generate_steps():
        return [{"do": rng.sample("abcde", rng.randint(1, 2))} for _ in range(rng.randint(1, 2))]

    gaps = [{"max_gap": 2}, {"min_gap": 1, "max_gap": 3}, {"min_gap": "5s", "max_gap": "25s"}, {}]
    timeouts = [{}, {"timeout": 20}, {"timeout": "40s"}]
    sequences = {name: generate_steps() for name in ("if", "then", "never")}
    return {"name": "b", "per": "user"} | sequences | gaps[seed % 4] | timeouts[seed % 3]


def compute_reference_outcomes(events, belief, is_offline=False):
    """Return (start seq, end seq, violation or None) per match, by lookahead within each key.

    `is_offline` selects the semantics of `mine` rather than `watch`. The first four events have no
    watermark, so a timeout must be longer than they span.
    """
    times = [datetime.fromisoformat(e["at"]).timestamp() if "at" in e else 0 for e in events]
    if_steps, then_steps, never_steps = (_parse_steps(belief[k]) for k in ("if", "then", "never"))
    min_gap = belief.get("min_gap", 0)
    max_gap = belief.get("max_gap")
    timeout = belief.get("timeout")
    if timeout is None and isinstance(max_gap, str) and not is_offline:
        timeout = max_gap

    def find_timeout_seq(start):
        """Return the first seq after the timeout of a match that begins at `start`."""
        if isinstance(timeout, str):
            deadline = times[start] + _parse_limit(timeout)
            return next((seq for seq, time in enumerate(times) if time > deadline), math.inf)
        return start + (timeout or math.inf) + 1

    def find_match_end(steps, seqs):
        """Return the first of `seqs` at which `steps` are complete, or infinity."""
        remaining = iter(seqs)
        matched = [next((s for s in remaining if events[s]["do"] in step), None) for step in steps]
        return math.inf if None in matched else matched[-1]

    def decide_match(start, key_seqs):
        """Return (end seq, reason, violation) of the match whose `if` completes at `start`."""

        def measure_gap(limit, seq, step_count):
            if isinstance(limit, str):
                return times[seq] - times[start]
            return key_seqs.index(seq) - key_seqs.index(start) - step_count

        def is_early(seq, step_count):
            return measure_gap(min_gap, seq, step_count) < _parse_limit(min_gap)

        def is_late(seq, step_count):
            return seq >= timeout_seq or (
                max_gap is not None
                and measure_gap(max_gap, seq, step_count) > _parse_limit(max_gap)
            )

        timeout_seq = find_timeout_seq(start)
        later = [seq for seq in key_seqs if start < seq <= timeout_seq]
        candidates = [(timeout_seq, TIMED_OUT, "missing")]
        if (end := find_match_end(then_steps, later)) < math.inf:
            size = len(then_steps)
            violation = "late" if is_late(end, size) else "early" if is_early(end, size) else None
            candidates.append((end, THEN_MATCHED, violation))
        candidates += [
            (seq, NEVER_MATCHED, "contradicted")
            for seq in later
            if events[seq]["do"] in never_steps[-1]
            and (len(never_steps) == 1 or find_match_end(never_steps[:-1], later) < seq)
            and not is_early(seq, len(never_steps))
            and not is_late(seq, len(never_steps))
        ]
        restart = start
        while (restart := find_match_end(if_steps, [s for s in later if s > restart])) < math.inf:
            prefixes = (then_steps[: n + 1] for n in range(len(then_steps)))
            if is_late(restart, sum(find_match_end(p, later) <= restart for p in prefixes)):
                candidates.append((restart, RESTARTED, "missing"))
        outcome = min(candidates)
        if outcome[0] >= len(events) and is_offline:
            limit = timeout or (max_gap if isinstance(max_gap, str) else None)
            elapsed = times[-1] - times[start]
            if limit is None or (isinstance(limit, str) and elapsed > _parse_limit(limit)):
                return len(events) - 1, END_OF_INPUT, "missing"
        return outcome

    outcomes = []
    for user in {event["user"] for event in events}:
        key_seqs = [seq for seq, event in enumerate(events) if event["user"] == user]
        cursor = 0
        while True:
            first_seq = find_match_end(if_steps[:1], [seq for seq in key_seqs if seq >= cursor])
            if first_seq == math.inf:
                break
            start = find_match_end(if_steps, [seq for seq in key_seqs if seq >= first_seq])
            cursor = find_timeout_seq(first_seq)
            if start >= cursor:
                continue
            reason = RESTARTED
            while reason == RESTARTED:
                cursor, reason, violation = decide_match(start, key_seqs)
                outcomes.append((start, cursor, violation))
                start = cursor
            if reason in (TIMED_OUT, END_OF_INPUT):
                cursor += 1
    return sorted((o for o in outcomes if o[1] < len(events)), key=lambda outcome: outcome[:2])


def _parse_steps(steps):
    values = (step["do"] for step in (steps if isinstance(steps, list) else [steps]))
    return [value if isinstance(value, list) else [value] for value in values]


def _parse_limit(limit):
    return int(limit[:-1]) if isinstance(limit, str) else limit
