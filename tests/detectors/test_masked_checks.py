"""A secret that the config or a parameter names is replaced by its mask, and is not kept."""

import pytest

import streamrare
from streamrare import Monitor
from tests.detectors.test_standing_query_items import CARD, OTHERS, QUERY

BELIEF = {"name": "vip", "if": {"card": int(CARD)}, "then": {"do": ["pay", CARD]}, "timeout": 5}


@pytest.mark.parametrize("passes_settings", [True, False])
def test_a_snapshot_has_only_the_mask_and_the_belief_continues(passes_settings):
    monitor = Monitor(beliefs=[BELIEF], queries=[QUERY])
    monitor.update([{"card": CARD}])
    snapshot = monitor.snapshot()
    assert CARD.encode() not in snapshot
    restored = Monitor.restore(snapshot, monitor.settings if passes_settings else None)
    assert [alert.evidence["violation"] for alert in restored.update(OTHERS * 9)] == ["missing"]


@pytest.mark.parametrize(
    ("then", "parameters"), [(f"card={CARD}", "pay"), (f"card!={CARD}", "look")]
)
def test_mine_takes_a_card_by_its_number(then, parameters):
    events = [{"card": CARD, "do": "pay"}] * 5 + OTHERS * 5
    [rule] = streamrare.mine("confident-rules", events, then=then, min_confidence=1)
    assert [item.value for item in rule.antecedent] == [parameters]
