import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.delivery.harness import TIMEOUT_SECONDS

PROGRAM = """
import sys
from streamrare.config.sinks import SinkSettings
from streamrare.delivery import SinkDispatcher, MemoryOutbox, OutputClosedError
from tests.delivery.samples import make_alerts

outbox = MemoryOutbox()
with SinkDispatcher(outbox, [SinkSettings(to="-")], monitor_name="test") as dispatcher:
    outbox.append(make_alerts(int(sys.argv[1])))
    dispatcher.drain(None)
    try:
        dispatcher.raise_if_failed()
    except OutputClosedError:
        sys.exit(7)
"""


def start_process(count, stdout, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM, str(count)],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        stdout=stdout,
        stderr=subprocess.PIPE,
    )


def test_pipe_gets_json_lines_and_closing_it_ends_the_run_quietly():
    with start_process(5000, subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["id"] == "id0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait(TIMEOUT_SECONDS)) == (b"", 7)


@pytest.mark.parametrize(
    ("no_color", "heading"),
    [("", b"\x1b[33mWARNING\x1b[0m violation"), ("1", b"WARNING violation")],
)
def test_terminal_gets_text(no_color, heading):
    controller_fd, terminal_fd = pty.openpty()
    with start_process(1, terminal_fd, NO_COLOR=no_color, TERM="xterm") as process:
        assert process.wait(TIMEOUT_SECONDS) == 0
    assert os.read(controller_fd, 1000).startswith(heading)
    os.close(controller_fd)
    os.close(terminal_fd)
