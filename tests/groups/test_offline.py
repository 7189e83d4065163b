"""`mine` and `score` give each group the same results as a run on only its events."""

import pytest
from msgspec import to_builtins

from streamrare import mine
from streamrare.api import score_batches
from streamrare.common.records import Batch
from streamrare.config.run import RunConfig
from tests.groups.samples import generate_tenant_events
from tests.streams import split_randomly

EVENTS = [event for event in generate_tenant_events(3000) if event["tenant"]]
NAMES = sorted({event["tenant"] for event in EVENTS})


def select_group_events(name):
    return [event | {"tenant": None} for event in EVENTS if event["tenant"] == name]


@pytest.mark.parametrize(
    ("method", "options"), [("dependencies", {}), ("minimal-rare", {"min_count": 20})]
)
def test_each_group_is_mined_independently(method, options):
    results = mine(method, EVENTS, group_by="tenant", **options)
    assert to_builtins(results) == [
        to_builtins(record) | {"group": name}
        for name in NAMES
        for record in mine(method, select_group_events(name), **options)
    ]
    assert str(results[0]).startswith("north: ")
    frame = mine(method, EVENTS, group_by="tenant", frame=True, **options)
    assert list(frame["group"]) == [record.group for record in results]


def test_each_group_is_scored_independently():
    batches = map(Batch, split_randomly(EVENTS, 0, 500))
    scores = [
        score
        for batch_scores in score_batches(batches, RunConfig(group_by="tenant"))
        for score in batch_scores
    ]
    assert [(score.seq, score.group) for score in scores] == list(
        enumerate(event["tenant"] for event in EVENTS)
    )
    for name in NAMES:
        expected = next(score_batches([Batch(select_group_events(name))], RunConfig()))
        assert [score.score for score in scores if score.group == name] == [
            reference.score for reference in expected
        ]
