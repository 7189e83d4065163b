"""`profile`: its statistics, its advice and its starter config."""

import doctest
import json
import random
import tomllib
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

import streamrare.profiling.profiler
from streamrare import Monitor, profile
from streamrare.cli.profile import profile as command
from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig
from tests.encoding.masking.samples import CARD

START_TIME = datetime(2027, 1, 2, tzinfo=UTC).timestamp()
SPECIAL_NAMES = [
    'a "b".c',
    "x\ny = 1",
    "[[sinks]]",
    "\x1b[2J\x7f\u202e",
    "back\\slash",
    "",
    "ø𝄞\U000e0001",
]


def generate_visits(count):
    """One event every two seconds, in sessions of five."""
    rng = random.Random(3)
    for n in range(count):
        user = rng.randrange(400)
        yield {
            "ts": datetime.fromtimestamp(START_TIME + 2 * n, UTC).isoformat(),
            "mm": n // 30 % 60 if n % 50 else rng.randrange(60),
            "session": f"s{n // 5}",
            "email": f"u{user}@example.org",
            "country": f"c{user % 5}",
            "amount": round(rng.lognormvariate(3, 1), 2),
            "ref": CARD if n % 2 else "cash",
            "password_changed": n % 3 == 0,
        }


@pytest.fixture(scope="module")
def visit_profile():
    return profile(generate_visits(6000), window=4000)


def index_fields(result):
    return {field.name: field for field in result.fields}


def test_roles_match_those_of_a_monitor(visit_profile):
    monitor = Monitor(window=4000)
    monitor.update(generate_visits(6000))
    assert {f.name: f.role for f in visit_profile.fields} == {
        k: p.role for k, p in monitor.roles().items()
    }
    assert index_fields(visit_profile)["amount"].bins
    assert index_fields(visit_profile)["ts"].reason == "the time of the event"


def test_masked_field_reports_its_kind_and_no_secret(visit_profile):
    assert {f.name: f.masked for f in visit_profile.fields if f.masked} == {"ref": ("card number",)}
    assert CARD not in repr(visit_profile)


def test_window_reports_its_size_and_time_span(visit_profile):
    assert (
        visit_profile.window.events,
        visit_profile.window.is_full,
        visit_profile.window.seconds,
    ) == (4000, True, 7998)
    assert visit_profile.window.end == "2027-01-02T03:19:58Z"


def test_outlying_timestamps_are_excluded_from_the_time_span():
    events = list(generate_visits(1000))
    events[500]["ts"], events[600]["ts"] = "1970-01-02T00:00:00", "2031-01-01T00:00:00"
    assert profile(events).window.seconds == 1998


def test_dependency_coverage_matches_a_recount():
    rng = random.Random(4)
    users = [rng.randrange(800) for _ in range(2000)]
    result = profile([{"user": f"u{user}", "country": f"c{user % 5}"} for user in users])
    coverage = sum(users[:index].count(users[index]) >= 3 for index in range(1800, 2000)) / 200
    [dependency] = result.dependencies
    assert 0.2 < coverage < 0.8
    assert result.judged == dependency.judged == index_fields(result)["user"].known == coverage


def test_starter_config_ignores_short_lived_ids_and_minutes_and_suggests_the_rest(visit_profile):
    assert tomllib.loads(visit_profile.config) == {
        "window": 4000,
        "time_field": "ts",
        "fields": {"session": {"role": "ignored"}, "mm": {"role": "ignored"}},
    }
    suggestions = [
        (a.field, a.change) for a in visit_profile.advice if a.change and not a.is_applied
    ]
    assert suggestions == [("email", {"mask": True}), (None, {"window": "24h"})]


def test_ids_that_pass_the_luhn_test_get_unmasking_advice():
    result = profile([{"order": str(4000_0000_0000_0000 + 7919 * (n % 900))} for n in range(2000)])
    assert ("order", {"mask": False}) in [(entry.field, entry.change) for entry in result.advice]


def test_starter_config_round_trips_settings_with_special_field_names():
    events = [dict.fromkeys(SPECIAL_NAMES, f"s{n // 5}") for n in range(1500)]
    options = {
        "min_support": 0.05,
        "fields": {SPECIAL_NAMES[0]: {"mask": True}, "n": {"bins": [0.5, 1e30]}},
        "dependencies": [{"if": SPECIAL_NAMES[1:3], "then": SPECIAL_NAMES[3]}],
    }
    config = parse_config(RunConfig, tomllib.loads(profile(events, **options).config))
    assert config.dropped_fields == {
        SPECIAL_NAMES[0],
        *SPECIAL_NAMES[4:],
    }  # The dependency needs the others.
    assert (config.mask_overrides, config.fields["n"].bins) == (
        {SPECIAL_NAMES[0]: True},
        (0.5, 1e30),
    )
    assert (config.min_support, config.dependencies[0].dependent) == (0.05, SPECIAL_NAMES[3])


def test_baskets_and_derived_fields_are_profiled_and_in_the_starter_config():
    options = {"basket_by": "session", "time_field": "ts", "derived": {"hour": {"take": "hour"}}}
    result = profile(generate_visits(3000), **options)
    assert (result.events, index_fields(result)["hour"].role) == (600, "category")
    config = parse_config(RunConfig, tomllib.loads(result.config))
    assert (config.basket_by, config.derived) == (
        "session",
        parse_config(RunConfig, options).derived,
    )


def test_missing_configured_field_reports_the_closest_name():
    result = profile(
        [{"user": {"Email": "a", "id": 1}, "country": "NO", "memo": "x"}],
        key="contry",
        fields={"email": {"mask": True}, "user": {"mask": True}, "memo": {"role": "ignored"}}
        | {"zzz": {"role": "ignored"}},
    )
    assert [(entry.field, entry.nearest) for entry in result.missing] == [
        ("contry", "country"),
        ("email", "user.Email"),
        ("zzz", None),
    ]
    assert index_fields(result)["memo"].examples == ()


@pytest.mark.parametrize(("limit", "expected_count"), [(10, 10), (30, 30), (0, 30)])
def test_reading_stops_at_the_limit(limit, expected_count):
    result = profile(generate_visits(30), limit=limit)
    assert (result.events, result.is_whole) == (expected_count, expected_count == 30)


def test_empty_input_gives_an_empty_profile():
    result = profile([])
    assert (result.events, result.fields, result.window.seconds) == (0, [], None)


def test_command_prints_json_text_or_toml(tmp_path, monkeypatch):
    for name in ("tune_interpreter", "configure_logging"):  # They modify process-wide state.
        monkeypatch.setitem(command.callback.__globals__, name, lambda *_: None)
    path = tmp_path / "visits.jsonl"
    path.write_text(
        "".join(
            json.dumps(e | {SPECIAL_NAMES[3]: SPECIAL_NAMES[3]}) + "\n"
            for e in generate_visits(500)
        )
    )

    def run_command(*options):
        return CliRunner().invoke(command, [str(path), *options], catch_exceptions=False).stdout

    assert (
        json.loads(run_command())["config"]
        == run_command("--output", "toml")
        == profile(path).config
    )
    text = run_command("--output", "text")
    assert "ref: holds card numbers" in text
    assert all(map(str.isprintable, text.split("\n")))


def test_doctest_passes():
    assert doctest.testmod(streamrare.profiling.profiler) == (0, 2)
