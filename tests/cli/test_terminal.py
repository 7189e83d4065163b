"""The output of the commands on a real pseudo-terminal."""

import os
import pty
import re
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from streamrare.cli import progress_bar
from tests.runtime.command import run_command
from tests.runtime.events import append_events, take_events

COLUMNS = 72
COLOUR = re.compile(r"\x1b\[[\d;]*m")


def attach_terminal(name, descriptors):
    progress_bar.REDRAW_INTERVAL_SECONDS = 0
    for descriptor in descriptors:
        os.dup2(os.open(name, os.O_WRONLY | os.O_NOCTTY), descriptor)


def attach_terminal_and_pipe(name, descriptors):
    attach_terminal(name, descriptors)
    os.dup2(os.pipe()[1], 1)


def read_all(controller):
    data = b""
    with suppress(OSError):  # Linux reports the far end's closing as an error.
        while chunk := os.read(controller, 1 << 16):
            data += chunk
    return data.decode()


def run_on_terminal(*arguments, descriptors=(1, 2), prepare=attach_terminal, **env):
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, COLUMNS))
    env = {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": ""} | env
    with ThreadPoolExecutor() as pool:
        output = pool.submit(read_all, controller)
        try:
            run_command(
                *arguments, env=env, prepare=partial(prepare, os.ttyname(terminal), descriptors)
            )
        finally:
            os.close(terminal)
    os.close(controller)
    return output.result()


def render_screen(text):
    """Yield each line of `text` after applying its carriage returns and erase sequences."""
    for row in COLOUR.sub("", text).split("\n"):
        line = ""
        for segment in row.split("\r"):
            before, erasure, after = segment.partition("\x1b[K")
            line = before + after if erasure else segment + line[len(segment) :]
        yield line


@pytest.fixture(scope="module")
def many_violations(tmp_path_factory):
    return append_events(tmp_path_factory.mktemp("input") / "events.jsonl", take_events(30_000))


def test_the_bar_fits_the_terminal_and_is_erased_before_each_alert(many_violations):
    text = run_on_terminal("watch", many_violations, "--min-severity", "info")
    bars = re.findall(r"[━╸╺]+ +\d+%[^\r]*", COLOUR.sub("", text))
    assert len(bars) > 3
    assert max(map(len, bars)) < COLUMNS
    lines = list(render_screen(text))
    assert sum(line.startswith("INFO") for line in lines) > 20
    assert [line for line in lines if re.search(r"[━╸╺]|events ·|\d/s", line)] == []
    assert max(len(line) for line in lines if many_violations.name not in line) <= COLUMNS


def test_an_alert_and_the_summary_are_coloured(incident):
    text = run_on_terminal("watch", incident)
    for part in ("\x1b[33mWARNING", "\x1b[1mbin=b1\x1b[0m", "\x1b[1m12,001 events, 1 alert", "▇"):
        assert part in text


def test_no_color_keeps_the_bar(incident):
    text = run_on_terminal("watch", incident, NO_COLOR="1")
    assert ("━" in text, COLOUR.search(text)) == (True, None)


def test_a_dumb_terminal_gets_plain_lines(incident):
    text = run_on_terminal("watch", incident, TERM="dumb")
    assert ("WARNING violation" in text, "\x1b" in text, "━" in text) == (True, False, False)


def test_there_is_no_bar_when_standard_output_is_a_pipe(incident):
    text = run_on_terminal("watch", incident, descriptors=[2], prepare=attach_terminal_and_pipe)
    assert ("1 alert" in text, "━" in text) == (True, False)


def test_scoring_into_a_file_shows_a_bar_and_clears_it(incident):
    text = run_on_terminal("score", incident, descriptors=[2])
    assert ("━" in text, list(render_screen(text))[-1]) == (True, "")


@pytest.mark.parametrize("width", [0, 1, 9, 30, 200])
def test_the_line_fits_any_width(width):
    parts = ["1,000,000 events", "3 alerts", "9 s left"]
    line = progress_bar.ProgressBar().render_line(parts, width, has_bar=True)
    assert len(COLOUR.sub("", line)) <= width
    assert (parts[-1] in line) == (width == 200)


def test_an_unbounded_source_shows_its_counts_without_a_bar():
    line = progress_bar.ProgressBar().render_line(["5 events", "[1] alert"], 80, has_bar=False)
    assert line == "5 events · [1] alert"
