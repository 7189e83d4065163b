"""Runs a command in namespaces that isolate Ray from the network and end all its processes.

By default Ray queries cloud metadata addresses, and listens on every interface. So it runs only
in a network namespace that has just loopback, and in a PID namespace that ends with the command.
Try: python -m tests.cluster.sealed pytest tests/cluster/scenarios.py
"""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
UNSHARE = [
    *("unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"),
    *(["--map-root-user"] if os.geteuid() else []),
    # The shell stays as process 1, to reap orphans.
    *("sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"),
]


def is_possible():
    return subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


def is_sealed():
    """Return whether this process is in the namespaces of `run`.

    Interfaces such as tunl0 may exist in every namespace, but then they have no route.
    """
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    interfaces = [name for _, name in socket.if_nameindex()]
    return os.environ.get("STREAMRARE_TEST_SEALED") == "1" and "lo" in interfaces and not routes


def run(command, **options):
    """Run `command` in new namespaces. `options` go to `subprocess.run`."""
    subprocess.run([ROOT / "services/kafka/fetch"], check=True, stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory(dir="/tmp") as home:  # A socket needs a short path.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            "XDG_STATE_HOME": home,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
            "PYTHONPATH": str(ROOT),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_TMPDIR": home,
            "RAY_ENABLE_AUTO_CONNECT": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "STREAMRARE_TEST_SEALED": "1",
        }
        return subprocess.run(
            [*UNSHARE, *command], cwd=ROOT, env=os.environ | environment, **options
        )


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]).returncode)
