"""A monitor retains no secret, and masking does not change its results."""

import random

import msgspec
import pytest

from streamrare import ConfigError, Monitor, RareDetector, mine
from streamrare.common.records import Batch, Item
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.masking.masker import Masker
from tests.encoding.masking.samples import (
    CARD,
    collect_secrets,
    find_leaked_secrets,
    generate_card,
    generate_payments,
)

EVENTS = generate_payments(14_000)
SECRETS = collect_secrets(EVENTS[:50] + EVENTS[-2400::300] + EVENTS[-100:])
UNMASKED = {name: {"mask": False} for name in ("ref", "password", "auth.api_key", "sessionToken")}


def test_masking_changes_only_the_values_in_alerts():
    plain, masked, masker = Monitor(fields=UNMASKED), Monitor(), Masker({})

    def summarize_alert(alert, mask_value):
        items = {Item(item.field, mask_value(item.field, item.value)) for item in alert.items}
        counts = {k: v for k, v in alert.evidence.items() if isinstance(v, int | float)}
        return alert.seq, alert.kind, alert.severity, alert.surprise, counts, items

    expected = [summarize_alert(alert, masker.mask_value) for alert in plain.update(EVENTS)]
    assert len(expected) >= 5
    assert [
        summarize_alert(alert, lambda _, text: text) for alert in masked.update(EVENTS)
    ] == expected
    assert masked.roles() == plain.roles()
    assert masked.dependencies() == plain.dependencies()
    assert find_leaked_secrets(plain.snapshot(), SECRETS)


def test_no_monitor_output_contains_a_secret():
    monitor = Monitor(min_severity="info", min_support=0.2)
    alerts = monitor.update(EVENTS[:1]) + monitor.update(EVENTS[1:])
    explained = monitor.explain(EVENTS[0] | {"ref": CARD})
    outputs = [alerts, explained, monitor.border(), mine("frequent", EVENTS[:50], min_count=1)]
    assert b"411111***" in msgspec.json.encode(explained)
    assert not find_leaked_secrets(
        msgspec.json.encode(outputs) + monitor.snapshot(), {*SECRETS, CARD}
    )


def test_encoded_events_and_resuming_give_the_same_alerts():
    monitor = Monitor()
    monitor.process(Batch(BatchEncoder().encode(EVENTS[:11_000])[0]))
    resumed = Monitor.restore(monitor.snapshot())
    later_alerts = resumed.process(Batch(BatchEncoder().encode(EVENTS[11_000:])[0])).alerts
    assert later_alerts == [alert for alert in Monitor().update(EVENTS) if alert.seq >= 11_000]


def test_masking_does_not_change_scores():
    plain, masked = RareDetector(fields=UNMASKED), RareDetector()
    for detector in (plain, masked):
        detector.learn_many(EVENTS[:2000])
    assert masked.score_many(EVENTS[-2400::300]) == pytest.approx(
        plain.score_many(EVENTS[-2400::300])
    )


def test_masking_does_not_change_roles():
    rng = random.Random(2)
    cards = [
        generate_card(card_bin, rng)
        for card_bin in ("371449", "411111", "601100")
        for _ in range(100)
    ]
    notes = [f"customer {n} rang about a late parcel" for n in range(3000)]
    events = [{"ref": rng.choice(cards), "note": rng.choice(notes)} for _ in range(1000)]
    plain, masked = Monitor(fields=UNMASKED), Monitor(fields={"note": {"mask": True}})
    plain.update(events)
    masked.update(events)
    assert masked.roles() == plain.roles()
    assert [assignment.role for assignment in plain.roles().values()] == ["ignored", "entity"]


def test_a_card_is_one_value_as_text_or_number_and_is_masked_as_a_key_too():
    events = [{"ref": CARD}, {"ref": int(CARD)}, {"limits": {CARD: 5}}]
    mask = Masker({}).mask_value("ref", CARD)
    item_counts = {(*p.items, p.count) for p in mine("frequent", events, min_count=1)}
    assert item_counts == {(Item("ref", mask), 2), (Item(f"limits.{mask}", "5"), 1)}


def test_a_masked_key_replaces_and_deletes_its_row():
    monitor = Monitor(key="ref", min_count=1)
    monitor.update([{"ref": CARD, "state": "new"}, {"ref": CARD, "state": "blocked"}])
    assert [pattern.items for pattern in monitor.frequent()] == [(Item("state", "blocked"),)]
    monitor.delete([{"ref": CARD}])
    assert monitor.summary().in_window == 0


def test_an_item_is_found_by_its_secret_after_a_restart_too():
    monitor = Monitor()
    monitor.update([{"ref": CARD}])
    dictionary = Monitor.restore(monitor.snapshot()).model.stream.dictionary
    assert dictionary.decode_item(dictionary.find_code(Item("ref", CARD))).value.startswith(
        "411111***"
    )


def test_a_mask_is_released_when_its_last_event_expires():
    monitor = Monitor(window=100)
    monitor.update([{"password": f"pw{n}", "ref": int(CARD) * (n == 0)} for n in range(3000)])
    dictionary = monitor.model.stream.dictionary
    assert len(dictionary) < 500
    assert dictionary.find_code(Item("ref", CARD)) < 0


def test_a_field_that_is_masked_later_keeps_its_counts(caplog):
    monitor = Monitor(min_count=1)
    monitor.update([{"email": "a@example.org"}] * 3)
    settings = Monitor(min_count=1, fields={"email": {"mask": True}}).settings
    resumed = Monitor.restore(monitor.snapshot(), settings)
    resumed.update([{"email": "a@example.org"}])
    assert [pattern.count for pattern in resumed.frequent()] == [4]
    assert b"example.org" not in resumed.snapshot()
    assert "email is now masked" in caplog.text


@pytest.mark.parametrize("options", [{"time_field": "t"}, {"role": "number"}])
def test_a_time_or_an_amount_cannot_be_masked(options):
    field = {"mask": True} | ({} if "time_field" in options else options)
    with pytest.raises(ConfigError, match="mask"):
        Monitor(fields={"t": field}, time_field=options.get("time_field"))
