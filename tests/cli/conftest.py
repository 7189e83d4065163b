import pytest

from tests.runtime.events import append_events, build_incident_events


@pytest.fixture(scope="session")
def incident(tmp_path_factory):
    """A file whose last event, and no other, raises a warning."""
    return append_events(tmp_path_factory.mktemp("input") / "events.jsonl", build_incident_events())
