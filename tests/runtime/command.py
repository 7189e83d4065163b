"""Runs the command in its own process, with real signals, forked from preloaded imports."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from streamrare.cli import main
from tests.runtime.events import read_json_lines

TIMEOUT_SECONDS = 120  # Only a test that is already failing, or compiling, waits this long.

_FORK_SERVER = multiprocessing.get_context("forkserver")
_FORK_SERVER.set_forkserver_preload(["tests.runtime.preload", __name__])


class CommandProcess:
    """A running `streamrare` command. The new process calls `prepare` just before it."""

    def __init__(self, *arguments, env=None, prepare=None):
        self._directory = tempfile.TemporaryDirectory()
        self._stdout_path = Path(self._directory.name, "stdout")
        self._stderr_path = Path(self._directory.name, "stderr")
        self._stdout_path.touch()
        self._stderr_path.touch()
        args = list(map(str, arguments)), env or {}, prepare, self._stdout_path, self._stderr_path
        self._process = _FORK_SERVER.Process(target=_run_in_child, args=args, daemon=True)
        self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def is_running(self):
        return self._process.is_alive()

    @property
    def results(self):
        """The JSON lines on standard output."""
        return read_json_lines(self._stdout_path)

    @property
    def stdout(self):
        return self._stdout_path.read_text()

    @property
    def stderr(self):
        return self._stderr_path.read_text()

    @property
    def summary(self):
        """The closing summary of a run with JSON logs."""
        entries = read_json_lines(self._stderr_path)
        (summary,) = (entry["summary"] for entry in entries if "summary" in entry)
        return summary

    def wait_until(self, condition):
        """Poll `condition` until it is true. Fail on a timeout, or once the process has exited."""
        deadline, was_running = time.monotonic() + TIMEOUT_SECONDS, True
        while not condition():
            assert was_running, self.stderr
            assert time.monotonic() < deadline, self.stderr
            was_running = self.is_running
            time.sleep(0.02)

    def wait_for_log(self, text):
        self.wait_until(lambda: text in self.stderr)

    def send_signal(self, signal_number):
        os.kill(self._process.pid, signal_number)

    def wait(self, status=0):
        """Wait for the process to exit with `status` and no traceback."""
        self._process.join(TIMEOUT_SECONDS)
        self.kill()
        assert self._process.exitcode == status, self.stderr
        assert "Traceback" not in self.stderr, self.stderr
        return self

    def stop(self, status=0):
        self.send_signal(signal.SIGTERM)
        return self.wait(status)

    def kill(self):
        self._process.kill()
        self._process.join()


def run_command(*arguments, status=0, **options):
    """Run the command until it exits with `status`, and return its `CommandProcess`."""
    return CommandProcess(*arguments, **options).wait(status)


def write_config(path, **settings):
    """Write `settings` to `path` as TOML, and return `path`."""
    path.write_text("".join(f"{name} = {_to_toml(value)}\n" for name, value in settings.items()))
    return path


def _to_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {_to_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_to_toml, value))}]"
    return json.dumps(value, default=str)


def _run_in_child(arguments, env, prepare, *output_paths):
    for descriptor, path in enumerate(output_paths, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.environ.update(env)
    sys.argv = ["streamrare", *arguments]
    if prepare:
        prepare()
    main()
