import pytest

from tests.metrics.harness import MetricsHarness


@pytest.fixture
def harness(tmp_path):
    return MetricsHarness(tmp_path)
