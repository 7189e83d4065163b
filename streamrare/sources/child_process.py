"""Run a function in a child process, for work that needs its own interpreter lock.

`multiprocessing` would either fork, which breaks Kafka clients, or import the user's main module
again. A child stores no state, so it can be killed at any time.
"""

import io
import logging
import os
import pickle
import select
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from streamrare.common.errors import StreamrareError

PIPE_BYTES = 1 << 20
"""The pipe's capacity, which bounds the child's unread output."""
_BOOTSTRAP_CODE = (
    f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import run_child_job; run_child_job()"
)


class ChildProcessFailedError(Exception):
    """The child process exited, or raised an exception that is not a StreamrareError."""


class PipeChannel:
    """One end of the pair of pipes that carry pickled messages between parent and child."""

    def __init__(self, read_fd: int, write_fd: int) -> None:
        # Without read-ahead, a pending message stays in the pipe, where `poll` detects it.
        self._incoming = io.BufferedReader(io.FileIO(os.dup(read_fd)), buffer_size=1)
        self._outgoing = io.BufferedWriter(io.FileIO(os.dup(write_fd), "w"))
        self._poller = select.poll()
        self._poller.register(self._incoming, select.POLLIN)

    def send(self, message: object) -> None:
        """Write `message`, blocking while the pipe is full."""
        pickle.dump(message, self._outgoing, pickle.HIGHEST_PROTOCOL)
        self._outgoing.flush()

    def receive(self) -> Any:
        """Block for the next message and return it, or raise it if it is an exception."""
        message = pickle.load(self._incoming)
        if isinstance(message, Exception):
            raise message
        return message

    def has_message(self, timeout_seconds: float) -> bool:
        """Return whether a message or end of file arrives within `timeout_seconds`."""
        return bool(self._poller.poll(timeout_seconds * 1000))

    def close(self) -> None:
        self._incoming.close()
        with suppress(BrokenPipeError):
            self._outgoing.close()


class ChildProcess(PipeChannel):
    """Runs `job(parent, *arguments)`. `receive` relays the job's log records and exceptions."""

    def __init__(self, job: Callable[..., None], *arguments: object) -> None:
        self.problems: Counter[str] = Counter()
        """By kind: the number of problems that the child has logged."""
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-c", _BOOTSTRAP_CODE, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C reaches only the parent, which kills the child.
            pipesize=PIPE_BYTES,
        )
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        with self.process.stdin as child_stdin, self.process.stdout as child_stdout:
            super().__init__(child_stdout.fileno(), child_stdin.fileno())
        self.send((job, arguments))

    def send(self, message: object) -> None:
        with suppress(BrokenPipeError):  # `receive` reports the child's exit.
            super().send(message)

    def receive(self) -> Any:
        try:
            while isinstance(message := super().receive(), logging.LogRecord):
                self.problems.update(filter(None, [getattr(message, "problem", None)]))
                logging.getLogger(message.name).handle(message)
        except EOFError, pickle.UnpicklingError:
            raise ChildProcessFailedError(f"stopped with status {self.process.wait()}") from None
        return message

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        super().close()


class _ParentLogHandler(logging.Handler):
    def __init__(self, parent: PipeChannel) -> None:
        super().__init__()
        self._parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = record.getMessage(), None
        self._parent.send(record)


def run_child_job() -> None:
    """Run the job that the parent sends, and exit when it returns or the parent has exited."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A service manager signals both processes.
    parent = PipeChannel(sys.stdin.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr  # A library that prints must not corrupt a message.
    logging.getLogger("streamrare").addHandler(_ParentLogHandler(parent))
    try:
        job, arguments = parent.receive()
        job(parent, *arguments)
    except StreamrareError as error:
        parent.send(error)
    except Exception as error:  # As text, since not every error can be pickled.
        parent.send(ChildProcessFailedError(f"stopped on {error!r}"))
    finally:
        os._exit(0)  # The job's threads need no cleanup.
