"""`mine`, `score` and `check`, and usage errors of all commands."""

import pytest

from tests.runtime.command import run_command, write_config
from tests.runtime.events import WARM_UP_EVENTS


def test_mine_prints_one_pattern_per_line(tmp_path):
    path = tmp_path / "orders.dat"
    path.write_text("pasta lemon\npasta cake\npasta lemon cake\n")
    items = [{"field": "item", "value": value} for value in ("cake", "lemon")]
    process = run_command("mine", "minimal-rare", path, "--min-count", 2)
    assert process.results == [{"items": items, "count": 1}]


def test_mine_logs_an_empty_result(tmp_path):
    (path := tmp_path / "orders.dat").write_text("pasta lemon\n")
    empty_run, nonempty_run = (
        run_command("mine", "frequent", path, "--min-count", count) for count in (2, 1)
    )
    assert (empty_run.stdout, "found nothing" in empty_run.stderr) == ("", True)
    assert "found nothing" not in nonempty_run.stderr


def test_an_error_names_each_setting_as_it_was_given(incident, tmp_path):
    config = write_config(tmp_path / "config.toml", basket_by="order")
    process = run_command(
        "watch", incident, "--config", config, env={"STREAMRARE_KEY": "id"}, status=2
    )
    assert "give basket_by or STREAMRARE_KEY, not both" in process.stderr


def test_a_threshold_option_replaces_either_threshold_of_the_config_file(tmp_path):
    path = tmp_path / "orders.dat"
    path.write_text("a b\na\na\n")
    config = write_config(tmp_path / "config.toml", min_support=0.1)
    assert len(run_command("mine", "frequent", path, "--config", config).results) == 3
    assert (
        len(run_command("mine", "frequent", path, "--config", config, "--min-count", 2).results)
        == 1
    )


def test_score_prints_one_line_per_event_and_ranks_the_incident_highest(incident):
    scores = run_command("score", incident).results
    assert [score["seq"] for score in scores] == list(range(WARM_UP_EVENTS + 1))
    assert max(scores[1000:], key=lambda score: score["score"])["seq"] == WARM_UP_EVENTS


def test_check_accepts_a_valid_config(tmp_path):
    config = write_config(tmp_path / "config.toml", window="24h", state="state", to=["-"])
    assert run_command("check", config).stderr == f"{config} is valid\n"


@pytest.mark.parametrize(
    ("line", "status", "expected_message"),
    [
        ("wach FILE", 2, "No such command"),
        ("watch", 2, "Missing argument"),
        ("watch FILE --windw 5", 2, "--window"),
        ("watch FILE --window soon", 2, "--window: 'soon' is not a number of events"),
        ("watch FILE --slide min_count", 2, "--slide: 'min_count' is not"),
        ("watch FILE --window 10 --slide 20", 2, "--slide (20 events) is longer than --window"),
        ("watch FILE --min-support 7", 2, "--min-support: expected"),
        ("watch FILE --min-count 2 --min-support 0.1", 2, "give --min-count or --min-support, not"),
        ("watch FILE --min-severity loud", 2, "'loud' is not one of"),
        ("watch FILE --log-format xml", 2, "'xml' is not one of"),
        ("watch FILE --drain-timeout -1", 2, "--drain-timeout: expected"),
        ("watch FILE --format xml", 1, "unknown format"),
        ("watch FILE --time-field @kafka", 1, "needs a Kafka source"),
        ("watch FILE --to ftp://127.0.0.1/x", 2, "unsupported scheme ftp://"),
        ("watch FILE --to DIR", 2, "this is a directory"),
        ("watch FILE --to DIR/no/such", 2, "cannot find the directory"),
        ("watch FILE --to FILE", 2, "would read its own output"),
        ("watch FILE --state FILE", 1, "it is a file; name a directory"),
        ("watch FILE --state FILE/below", 1, "Not a directory"),
        ("watch FILE --state=", 2, "state"),
        ("watch FILE --learn DIR/none.csv", 1, "No such file"),
        ("watch FILE --config DIR/none.toml", 2, "No such file"),
        ("watch DIR/none.csv", 1, "No such file"),
        ("watch DIR", 1, "Is a directory"),
        ("watch s3://bucket/key", 1, "cannot read from s3://"),
        ("watch kafka://nowhere", 2, "expected kafka://HOST:PORT"),
        ("score DIR/none.csv", 1, "No such file"),
        ("score FILE --state DIR", 2, "No such option"),
        ("mine gold FILE", 2, "unknown method 'gold'"),
        ("mine frequent DIR/none.csv", 1, "No such file"),
        ("check DIR/none.toml", 2, "No such file"),
    ],
)
def test_a_usage_error_prints_one_line(incident, tmp_path, line, status, expected_message):
    paths = {"FILE": str(incident), "DIR": str(tmp_path)}
    parts = (word.partition("/") for word in line.split())
    process = run_command(
        *(paths.get(prefix, prefix) + slash + suffix for prefix, slash, suffix in parts),
        status=status,
    )
    (message,) = process.stderr.splitlines()
    assert (expected_message in message, process.stdout) == (True, "")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("window = ", "Invalid value"),
        ("windw = 5", "did you mean 'window'?"),
        ("follow = 'yes'", "follow: expected bool"),
        ("[[sinks]]\nto = '-'\nbudget = 3", "budget is only for"),
        ("[[silences]]\nreason = 'why not'", "would match every alert"),
        ("[kafka]\npassword = 'hunter2'", "unknown setting 'password'"),
    ],
)
def test_an_invalid_config_prints_the_same_line_in_check_and_watch(
    incident, tmp_path, text, expected_message
):
    (config := tmp_path / "config.toml").write_text(text)
    (message,) = run_command("check", config, status=2).stderr.splitlines()
    assert (expected_message in message, str(config) in message) == (True, True)
    assert "hunter2" not in message
    assert run_command("watch", incident, "--config", config, status=2).stderr == f"{message}\n"


def test_an_invalid_environment_variable_prints_one_line(incident):
    process = run_command("watch", incident, env={"STREAMRARE_MAX_SIZE": "big"}, status=2)
    (message,) = process.stderr.splitlines()
    assert "'big' is not a valid integer" in message
