"""Run the manual's examples, and check that its links, options and paths exist.

`console` and `pycon` blocks are run in the order of their page, in one directory, and must print
the documented output. A block that follows the words "as `NAME`:" is saved there under that name.
`sh` blocks need a server or the reader's own files, so their commands are only parsed.
"""

import doctest
import gzip
import importlib
import json
import re
import shlex
import tomllib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import msgspec
import pytest

import streamrare
from streamrare.cli.commands import streamrare as command_line
from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig
from streamrare.demo import generate_payments
from streamrare.mining.pipeline import validate_queries
from streamrare.mining.registry import METHODS
from tests.manual import (
    PAGES,
    ROOT,
    parse_session,
    read_anchors,
    read_blocks,
    read_prose,
    run_command,
)

README, DOCS = ROOT / "README.md", ROOT / "docs"
FLIGHTS = ROOT.parent / "shared" / "data" / "streams" / "flights.csv.gz"
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


def parametrize_pages(*languages):
    pages = [page for page in PAGES if not languages or read_blocks(page, *languages)]
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


@pytest.fixture(scope="module")
def run_in_terminal():
    """Run commands in one child process, since they configure its logging, signals and GC."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        yield lambda command, directory: process.submit(run_command, command, directory).result()


@pytest.mark.parametrize("name", ["api", "monitor", "groups.grouped_monitor"])
def test_docstring_examples_pass(name):
    failure_count, example_count = doctest.testmod(importlib.import_module(f"streamrare.{name}"))
    assert example_count > failure_count == 0


@parametrize_pages("console", "pycon")
def test_sessions_print_documented_output(page, run_in_terminal, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.name == "tutorial.md":
        extract_flights(tmp_path / "download")
    variables = {}
    for file_name, language, text in read_blocks(page):
        if file_name:
            (tmp_path / file_name).write_text(text)
        elif language == "console":
            for command, expected in parse_session(text):
                assert_output_matches(command, expected, run_in_terminal(command, tmp_path))
        elif language == "pycon":
            session = doctest.DocTestParser().get_doctest(text, variables, page.name, None, 0)
            runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
            assert runner.run(session, clear_globs=False).failed == 0
            variables = session.globs


def extract_flights(directory):
    if not FLIGHTS.exists():
        pytest.skip("needs the flights of 2013")
    directory.mkdir()
    (directory / "flights.csv").write_bytes(gzip.decompress(FLIGHTS.read_bytes()))


def assert_output_matches(command, expected, actual):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(expected, actual, flags), f"$ {command}\n{actual}"


def test_documented_alerts_match_demo():
    alerts = streamrare.Monitor().update(generate_payments())
    texts = {f"WARNING {alert.kind}  {alert.time}\n  {alert.message}" for alert in alerts}
    expected = re.findall(r"\S.*\n  .*", read_blocks(README, "text")[0].text)
    assert expected
    assert set(expected) <= texts
    expected_json = json.loads(read_blocks(DOCS / "alerts.md", "json")[0].text)
    assert expected_json == json.loads(msgspec.json.encode(alerts[0]))


@parametrize_pages("sh")
def test_unexecuted_commands_parse(page):
    script = "".join(block.text for block in read_blocks(page, "sh")).replace("\\\n", "")
    for line in re.findall(r"^streamrare ([^|>&\n]*)", script, re.MULTILINE):
        name, *arguments = shlex.split(line, comments=True)
        command_line.commands[name].make_context(name, arguments)


@parametrize_pages("toml")
def test_configs_are_valid(page):
    for block in read_blocks(page, "toml"):
        config = parse_config(RunConfig, tomllib.loads(block.text))
        validate_queries(config, origin=page.name)
        assert config != RunConfig()


@parametrize_pages("json")
def test_json_is_valid(page):
    assert all(json.loads(block.text) for block in read_blocks(page, "json"))


@parametrize_pages()
def test_options_exist(page):
    parameters = [param for command in command_line.commands.values() for param in command.params]
    valid_options = {"--help", *(option for param in parameters for option in param.opts)}
    valid_options |= {
        f"--{p.replace('_', '-')}" for method in METHODS.values() for p in method.parameter_names
    }
    spans = re.findall(r"`([^`]+)`", read_prose(page))
    command_spans = [
        span for span in spans if span.split()[0] in (*METHODS, "streamrare") or span[0] == "-"
    ]
    assert set(OPTION.findall(" ".join(command_spans))) - valid_options == set()


@parametrize_pages()
def test_links_resolve(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in read_anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


@parametrize_pages()
def test_files_and_modules_exist(page):
    text, top_directories = page.read_text(), "(?:streamrare|tests|benchmarks|deploy|services)"
    paths = re.findall(rf"(?<=[` ]){top_directories}/[\w/@.-]*[\w/]", text)
    modules = [
        name.replace(".", "/") for name in re.findall(rf"-m ({top_directories}[\w.]*)", text)
    ]
    assert [path for path in paths if not (ROOT / path).exists()] == []
    assert [name for name in modules if not any(ROOT.glob(f"{name}*"))] == []


def test_readme_lists_every_page():
    table = read_prose(README).partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []


@pytest.mark.parametrize("name", RunConfig.__struct_fields__)
def test_setting_is_documented(name):
    assert re.search(rf"`\[*{name}\b", read_prose(DOCS / "configuration.md"))
