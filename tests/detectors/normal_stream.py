"""Payments that raise no alert, and ways to add an incident to them."""

from tests.streams import generate_payments

NORMAL_EVENTS = generate_payments(30_000)


def build_event(**values):
    return NORMAL_EVENTS[0] | {"terminal": None, "agent": None} | values


def insert_into_normal_events(overrides, interval):
    events = NORMAL_EVENTS[20_000 : 20_000 + len(overrides) * interval]
    events[::interval] = [
        event | entry for event, entry in zip(events[::interval], overrides, strict=True)
    ]
    return events
