"""The `mine` command, and the commands of its manual."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from streamrare import ConfigError
from streamrare.cli.commands import streamrare
from streamrare.mining.registry import METHODS, NON_ITEMSET_CATEGORY

MANUAL_TEXT = (Path(__file__).parents[2] / "docs" / "methods.md").read_text()
MANUAL_ROWS = re.findall(
    r"^\| `([a-z-]+)` \| .* \| ?(.*) \| `(\1 .*)` gives (\d+) \|$", MANUAL_TEXT, re.MULTILINE
)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Runs the command in this process, beside the manual's two files."""
    grocer, loans = re.findall(r"```text\n(.*?)```", MANUAL_TEXT, re.DOTALL)
    header, *rows = map(str.split, loans.splitlines())
    lines = [*header, *(row for repeat_count, row in rows for _ in range(int(repeat_count)))]
    (tmp_path / "loans.csv").write_text("\n".join(lines) + "\n")
    (tmp_path / "grocer.dat").write_text(grocer)
    monkeypatch.chdir(tmp_path)
    for name in ("tune_interpreter", "configure_logging"):  # These change process-wide state.
        monkeypatch.setattr(f"streamrare.cli.mine.{name}", lambda *_: None)

    def run(command, **environment):
        arguments = ["mine", *shlex.split(command)]
        return CliRunner().invoke(streamrare, arguments, env=environment, catch_exceptions=False)

    return run


@pytest.mark.parametrize(
    ("name", "source", "command", "count"), MANUAL_ROWS, ids=[r[0] for r in MANUAL_ROWS]
)
def test_manual_command_prints_the_documented_result_count(mine, name, source, command, count):
    output = mine(command).stdout.splitlines()
    assert len(list(map(json.loads, output))) == int(count)
    assert len(mine(f"{command} --output text").stdout.splitlines()) == int(count)
    assert source == METHODS[name].citation


def test_the_manual_has_every_method():
    assert [name for name, *_ in MANUAL_ROWS] == [
        name for name, method in METHODS.items() if method.category != NON_ITEMSET_CATEGORY
    ]


def test_help_lists_the_methods_by_category_and_shows_only_the_parameters_of_one(mine):
    listing = mine("--help").stdout
    method_help = mine("correlated-rare --help").stdout
    assert all(f"\n  {name} " in listing and m.category in listing for name, m in METHODS.items())
    assert re.search(r"--min-bond[^\n]*(\n {8}.*)*\[required\]", method_help)
    assert "--beta" not in method_help
    assert "--min-bond" not in listing


@pytest.mark.parametrize("name", METHODS)
def test_help_describes_every_parameter_of_a_method(mine, name):
    help_text = mine(f"{name} --help").stdout
    assert [
        p for p in METHODS[name].parameter_names if f"--{p.replace('_', '-')} " not in help_text
    ] == []


def test_help_and_checks_load_no_kernels():
    script = """
import sys
from streamrare.cli.commands import streamrare
from streamrare.config.parameters import MiningParameters
from streamrare.mining.pipeline import validate_method
streamrare.main(["mine", "holes", "--help"], standalone_mode=False)
validate_method("rare", MiningParameters(rare_below=5))
assert "numba" not in sys.modules
assert "numpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("correlated-rare x", "correlated-rare needs --min-bond and --rare-below"),
        ("multi-support x", "multi-support needs --beta or --item-counts"),
        ("frequent x --beta 0.5", "frequent does not use --beta; it takes --min-count"),
        ("frequent x --min-confidence 0.5", "frequent does not use --min-confidence"),
        ("max-constraint x --beta 0.5 --combine min", "does not use --combine"),
        ("semi-apriori x --beta 0.5 --difference 2", "give --beta or --difference, not both"),
        ("rare x --min-count 5 --rare-below 5", "--rare-below must be above --min-count"),
        ("weighted x --weights milk:-1", "--weights.milk: expected float >= 0"),
        ("length-support x --counts-by-size 1 --counts-by-size 2", "must not increase"),
        (
            "fuzzy x --peaks years:3,1",
            "--peaks: years needs two or more numbers in ascending order",
        ),
        ("fuzzy loans.csv --weights job:2", "fuzzy weights must be at most 1, not 2"),
        ("frequent x --rank-by lift", "frequent has no measure 'lift'; there are count, support"),
        ("valency-rules grocer.dat --min-score 0.7 --top 1 --rank-by score", "no measure 'score'"),
        ("holes grocer.dat --parents cake:food --parents food:cake", "form a cycle"),
        ("adjusted-support grocer.dat --min-adjusted-support 0 --available cake:May", "FROM/UNTIL"),
    ],
)
def test_invalid_parameters_raise_a_specific_error(mine, command, message):
    with pytest.raises(ConfigError, match=message):
        mine(command)


def test_parameters_come_from_a_file_then_the_environment_then_options(mine):
    # min_confidence is a monitor's setting too, so a file may have it for that reason.
    Path("c.toml").write_text("rare_below = 2\nmin_confidence = 0.5\n")
    counts = [
        len(mine(f"rare grocer.dat --config c.toml {option}", **variables).stdout.splitlines())
        for option, variables in [
            ("", {}),
            ("", {"STREAMRARE_RARE_BELOW": "3"}),
            ("--rare-below 4", {"STREAMRARE_RARE_BELOW": "3"}),
        ]
    ]
    assert counts == [12, 18, 22]


def test_terminal_control_characters_are_escaped_in_json(mine):
    Path("odd.jsonl").write_text(json.dumps({"note": 'a,\b"\x9b'}) + "\n")
    output = mine("frequent odd.jsonl --exact-values").stdout
    assert output.isascii()
    assert json.loads(output)["items"] == [{"field": "note", "value": 'a,\b"\x9b'}]


def test_a_misspelt_field_or_value_is_reported(mine, caplog):
    assert mine("minimal-rules loans.csv --then lat=yes").stdout == ""
    mine("minimal-rules loans.csv --then late=YES")
    mine("minimal-rules grocer.dat --then cake --only lemon --without item=bread")
    assert caplog.messages == [
        "then: no event has 'lat=yes'; did you mean 'late'?",
        "then: no event has 'late=YES'",
    ]
