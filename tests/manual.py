"""Reads the manual's examples, and runs its shell sessions as a terminal would show them."""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"(?:as `(\w+\.\w+)`:\n\n)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class CodeBlock(NamedTuple):
    """A fenced code block."""

    file_name: str
    """The name under which the page says to save the block, or ""."""
    language: str
    text: str


def read_blocks(page, *languages):
    """Return the code blocks of `page` in `languages`, or all if none is given."""
    blocks = map(CodeBlock._make, FENCE.findall(page.read_text()))
    return [block for block in blocks if not languages or block.language in languages]


def read_prose(page):
    """Return the text of `page` without its code blocks."""
    return FENCE.sub("", page.read_text())


def read_anchors(page):
    """Return the URL fragments that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def parse_session(session):
    """Return the (command, expected output) pairs of the `console` block `session`."""
    steps = re.split(r"^\$ ", session.replace("\\\n", ""), flags=re.MULTILINE)[1:]
    return [step.partition("\n")[::2] for step in steps]


class CapturedStream(io.TextIOWrapper):
    def __init__(self, is_terminal):
        super().__init__(io.BytesIO(), encoding="utf-8", write_through=True)
        self.isatty = lambda: is_terminal

    @property
    def text(self):
        return self.buffer.getvalue().decode()


def run_command(command, directory):
    """Return the output of `command`. `streamrare` runs in this process, to avoid its start-up."""
    with chdir(directory):
        if not command.startswith("streamrare "):
            return run_shell(command)
        invocation, redirection = re.fullmatch(r"(.*?)( [|>] .*)?", command).groups()
        output, stderr = run_streamrare(invocation, is_terminal=not redirection)
        if redirection:
            output = run_shell(f"cat{redirection}", output)
    # Alerts are printed by a separate thread, so their order among the logs is not fixed.
    logs = [line for line in stderr if line.startswith("streamrare: ")]
    summary = [line for line in stderr if line not in logs]
    return "".join([*(line for line in logs if "compil" not in line), output, *summary])


def run_shell(command, stdin_text=""):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path}
    return subprocess.check_output(
        command, shell=True, input=stdin_text, text=True, env=environment
    )


def run_streamrare(command, is_terminal):
    """Run the CLI, and return its standard output and the lines of its standard error."""
    from streamrare.cli import main

    os.environ.update(TERM="dumb", COLUMNS="100")
    sys.argv = shlex.split(command)
    output, stderr = CapturedStream(is_terminal), CapturedStream(is_terminal=False)
    # The exit status is ignored: a failure prints an error, which the example must then show.
    with redirect_stdout(output), redirect_stderr(stderr), suppress(SystemExit):
        main()
    return output.text, stderr.text.splitlines(keepends=True)
