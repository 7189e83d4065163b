"""Connects to a running Ray cluster. Nothing here can start one."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TextIO

from click import unstyle

from streamrare.cluster.actors import ActorCluster, ClusterError, WorkerLostError
from streamrare.common.errors import ConfigError
from streamrare.common.threads import run_in_daemon_thread
from streamrare.config.addresses import parse_ray_address

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 5
JOIN_TIMEOUT_SECONDS = 30
MAX_CONCURRENT_CALLS = 16
"""More than the dashboard has threads, so that queries never block a heartbeat."""


def require_ray_extra() -> None:
    """Raise ConfigError unless the packages of the `ray` extra are installed."""
    if not all(map(find_spec, ("ray", "pyarrow", "nacl"))):
        raise ConfigError("--ray needs an extra; in a clone, pip install '.[ray]'")


@contextmanager
def connect_to_ray(address: str) -> Iterator[ActorCluster]:
    """Connect to the head node at `address` (HOST:PORT), or raise ClusterError.

    This process owns the actors that it starts, so Ray kills them however it exits.
    """
    require_ray_extra()
    try:  # Ray would retry for minutes.
        socket.create_connection(parse_ray_address(address), CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ClusterError(f"ray {address}: {reason}; give the address of the head node") from None
    # Otherwise any call made while not connected starts a cluster, open on every interface.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    import ray

    with redirect_stdout(_StdoutLogger(sys.stdout)):
        _init_ray(ray, address)
        try:
            yield _RayCluster(ray)
        finally:
            ray.shutdown()


class _StdoutLogger:
    """Logs the messages that Ray prints to standard output, which no setting disables.

    Results are written as bytes to `buffer`, and so bypass this.
    """

    def __init__(self, stdout: TextIO) -> None:
        self._stdout = stdout

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stdout, name)

    def write(self, text: str) -> int:
        if words := unstyle(text).split():
            log.warning("ray: %s", " ".join(words).partition(". ")[0])  # The rest is advice.
        return len(text)


def _init_ray(ray: Any, address: str) -> None:
    init = partial(ray.init, address, logging_level="CRITICAL", log_to_driver=False)
    try:
        with _suppress_stderr():
            run_in_daemon_thread(init).result(JOIN_TIMEOUT_SECONDS)
    except ray.exceptions.AuthenticationError:
        raise ClusterError(f"ray {address}: set RAY_AUTH_TOKEN to the cluster's token") from None
    except TimeoutError, ConnectionError:
        raise ClusterError(
            f"ray {address}: cannot join it; check that this is the port of a head's GCS (usually"
            " 6379), and that this machine is one of its nodes"
        ) from None
    except (RuntimeError, ValueError) as error:  # For example, a version mismatch.
        raise ClusterError(f"ray {address}: {' '.join(str(error).split())}") from None
    # Ray's core has installed its own handler, which prints a stack and aborts.
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM))


@contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Redirect file descriptor 2, to which Ray's core writes each failed connection attempt."""
    with Path(os.devnull).open("wb") as null_device:
        original_stderr = os.dup(2)
        os.dup2(null_device.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original_stderr, 2)
        os.close(original_stderr)


class _RayCluster:
    def __init__(self, ray: Any) -> None:
        self._ray = ray

    def start_actor(self, actor_class: type, cpus: float) -> _RayActor:
        make_remote = self._ray.remote(
            num_cpus=cpus,
            scheduling_strategy="SPREAD",
            max_restarts=-1,
            max_concurrency=MAX_CONCURRENT_CALLS,
            enable_task_events=False,
        )
        return _RayActor(self._ray, make_remote(actor_class).remote())

    def count_cpus(self) -> int:
        return int(self._ray.cluster_resources().get("CPU", 0))


class _RayActor:
    def __init__(self, ray: Any, handle: Any) -> None:
        self._ray, self._handle = ray, handle

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        result: Future[Any] = Future()

        def copy_outcome(ray_future: Future[Any]) -> None:
            if error := ray_future.exception():
                result.set_exception(self._translate_error(error))
            else:
                result.set_result(ray_future.result())

        getattr(self._handle, method).remote(*arguments).future().add_done_callback(copy_outcome)
        return result

    def restart(self) -> None:
        self._ray.kill(self._handle, no_restart=False)

    def terminate(self) -> None:
        self._ray.kill(self._handle)

    def _translate_error(self, error: Any) -> BaseException:
        errors = self._ray.exceptions
        if isinstance(error, errors.RayTaskError):
            cause: BaseException = error.cause
            return cause
        detail = str(error).strip().rpartition("\n")[2]
        if getattr(error, "actor_init_failed", False):
            return ClusterError(
                f"a worker cannot start ({detail}); install the same streamrare[ray] on every node"
            )
        return WorkerLostError(f"a worker was lost: {detail}")
