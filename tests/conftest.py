import os
import uuid
from contextlib import closing

import pytest
from kafka import KafkaAdminClient

from streamrare.detectors.error_guard import DetectorErrorGuard
from tests.services import Kafka

# Otherwise the tests would create a masking key in the home directory of their user.
os.environ.setdefault("STREAMRARE_MASK_KEY", "a key for the tests only")


@pytest.fixture(autouse=True)
def fail_on_detector_errors(request, monkeypatch):
    """A monitor survives an exception in a detector, which would hide it from the test."""

    def raise_error(self, name, error):
        raise error

    if not request.node.get_closest_marker("detector_errors"):
        monkeypatch.setattr(DetectorErrorGuard, "_record_error", raise_error)


def pytest_configure(config):
    config.addinivalue_line("markers", "detector_errors: the test makes a detector fail")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One real broker for the whole run. A test that stops it must start it again."""
    with Kafka(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture
def admin(kafka):
    with closing(KafkaAdminClient(bootstrap_servers=kafka.address)) as client:
        yield client


@pytest.fixture
def new_topic(admin):
    """A function that creates an empty topic and returns its name."""

    def create(partitions=1, name=None):
        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        layout = {"num_partitions": partitions, "replication_factor": 1}
        admin.create_topics({name: layout}, wait_for_metadata=True)
        return name

    return create
