"""The interface to an actor cluster, and its errors. `ray_client` implements it."""

from concurrent.futures import Future
from importlib.metadata import version
from typing import Any, Protocol

from streamrare.common.errors import ConfigError, StreamrareError

VERSION = version("streamrare")


class ClusterError(StreamrareError):
    """The cluster cannot be used."""


class WorkerLostError(ClusterError):
    """A worker's process has died or does not respond. The cluster may restart it."""


def require_same_version(node_version: str) -> None:
    """Raise ConfigError unless `node_version` is the version of this process."""
    if node_version != VERSION:
        raise ConfigError(f"a node has streamrare {node_version}; install {VERSION} on every node")


class ActorHandle(Protocol):
    """A handle to an object in its own process, which is recreated on any node if it dies."""

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """Call `method` asynchronously. The future fails with its exception or a ClusterError."""

    def restart(self) -> None:
        """Kill the process, and let the cluster recreate the actor."""

    def terminate(self) -> None:
        """Kill the process permanently."""


class ActorCluster(Protocol):
    def start_actor(self, actor_class: type, cpus: float) -> ActorHandle:
        """Create `actor_class()` in a new process that reserves `cpus` CPUs."""

    def count_cpus(self) -> int:
        """Return the total number of CPUs of the nodes."""
