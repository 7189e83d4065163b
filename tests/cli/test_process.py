"""Behaviour that needs a new interpreter, or real pipes and terminals."""

import json
import os
import pty
import subprocess
import sys
from functools import partial

import pytest

from tests.runtime.command import run_command
from tests.runtime.events import WARM_UP_EVENTS

TRACED_COMMAND = (sys.executable, "-X", "importtime", "-m", "streamrare")


def run_in_new_interpreter(*arguments, **options):
    """Run the command, and return its output and the packages that it imported."""
    command = [*TRACED_COMMAND, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    modules = (line.rpartition("|")[2].strip() for line in process.stderr.splitlines())
    return process.stdout, {module.partition(".")[0] for module in modules}


def test_help_does_not_load_the_engine():
    output, imported = run_in_new_interpreter("watch", "--help")
    assert "--state" in output
    assert imported & {"click", "numba", "numpy", "kafka", "river", "rich"} == {"click"}


def test_watching_standard_input_imports_no_unused_package(incident):
    output, imported = run_in_new_interpreter("watch", "-", input=incident.read_text())
    assert json.loads(output)["source"] == {"file": "stdin", "line": WARM_UP_EVENTS + 1}
    assert imported & {"numba", "kafka", "river", "rich", "sqlite3"} == {"numba"}


def test_an_unbounded_run_preloads_the_drift_detector(incident):
    command = [*TRACED_COMMAND, "watch", incident, "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as daemon:
        lines = []
        for line in daemon.stdout:
            lines.append(line)
            if b'"fingerprint"' in line:
                daemon.terminate()
    assert daemon.returncode == 0
    assert any(b"river.drift" in line for line in lines)


def redirect_stdout_to_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    os.dup2(writer, 1)


def redirect_stdout(path):
    os.dup2(os.open(path, os.O_WRONLY | os.O_NOCTTY), 1)


@pytest.mark.parametrize("command", [["watch"], ["score"], ["mine", "frequent"]])
class TestOutput:
    def test_a_closed_pipe_ends_the_run_without_an_error(self, incident, command):
        assert (
            "pipe"
            not in run_command(*command, incident, prepare=redirect_stdout_to_closed_pipe).stderr
        )

    @pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
    def test_a_full_device_is_an_error(self, incident, command):
        process = run_command(
            *command, incident, prepare=partial(redirect_stdout, "/dev/full"), status=1
        )
        assert process.stderr.endswith("cannot write to standard output: No space left on device\n")


def test_a_terminal_gets_text(incident):
    controller, terminal = pty.openpty()
    run_command(
        "watch",
        incident,
        env={"NO_COLOR": "1"},
        prepare=partial(redirect_stdout, os.ttyname(terminal)),
    )
    output = os.read(controller, 4096).decode()
    os.close(controller)
    os.close(terminal)
    assert output.startswith("WARNING violation")
