import os
import sys

import pytest

from tests.cluster import sealed
from tests.services import require_programs


def test_the_scenarios_pass_on_a_cluster_of_two_nodes():
    """The scenarios share one cluster, and so one namespace and one process."""
    require_programs(
        "unshare", "ip", "java", "mvn", remedy="install util-linux, iproute2, Java and Maven"
    )
    if not sealed.is_possible():
        fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
        fail_or_skip("needs a network namespace, which only root may make here")
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/cluster/scenarios.py"]
    process = sealed.run([*command, "-p", "no:cacheprovider"], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
