"""A real Ray cluster on this machine, which starts only inside `sealed`."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from tests.cluster.sealed import is_sealed

FAST_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}
"""Ray detects a dead node within seconds."""


class RayCluster:
    """A head node, and any nodes that are added. Each has two CPUs."""

    def __init__(self):
        assert is_sealed(), "Ray may start only under tests.cluster.sealed"
        from ray.cluster_utils import Cluster

        self._cluster = Cluster(shutdown_at_exit=False)
        self.nodes = []
        self.add_node(
            include_dashboard=False, include_log_monitor=False, _system_config=FAST_HEALTH_CHECKS
        )
        self.address = self._cluster.address

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for node in self.nodes[::-1]:
            self.kill(node)

    def add_node(self, **options):
        node = self._cluster.add_node(node_ip_address="127.0.0.1", num_cpus=2, **options)
        self.nodes.append(node)
        return node

    def kill(self, node):
        """Kill all processes of `node` at once, as when a machine loses power."""
        self.nodes.remove(node)
        send_signal(_list_node_pids(node), signal.SIGKILL)

    def list_worker_pids(self, *nodes):
        """Return the ids of the partition workers on `nodes`, by default on all nodes."""
        pids = (pid for node in nodes or self.nodes for pid in _list_node_pids(node))
        return [
            pid for pid in pids if read_proc_file(pid, "cmdline").startswith("ray::PartitionWorker")
        ]


def send_signal(pids, signal_number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)


def list_process_tree(pid):
    """Return `pid` and the ids of all its descendants."""
    threads = [task.name for task in Path("/proc").glob(f"{pid}/task/*")]
    children = (
        child for name in threads for child in read_proc_file(pid, f"task/{name}/children").split()
    )
    return [
        pid,
        *(descendant for child in children for descendant in list_process_tree(int(child))),
    ]


def read_proc_file(pid, name):
    """Return the text of /proc/`pid`/`name`, or "" if the process has exited."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/{name}").read_text()
    return ""


def _list_node_pids(node):
    return [pid for _, process in node.live_processes() for pid in list_process_tree(process.pid)]
