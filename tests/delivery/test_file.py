import json
import resource
import shutil
from contextlib import contextmanager

import pytest

from streamrare.common.errors import ConfigError
from tests.delivery.harness import CrashError, SenderHarness
from tests.delivery.samples import make_alert, make_alerts, make_ids, make_reject, read_alert_ids


@pytest.fixture
def path(tmp_path):
    return tmp_path / "alerts.jsonl"


def crash_after_writing(harness, records):
    harness.outbox.crash_position = harness.outbox.get_last_number() + len(records)
    with pytest.raises(CrashError):
        harness.append(*records)


@contextmanager
def limit_file_size(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("earlier_count", [0, 300])
@pytest.mark.parametrize("lost_bytes", [0, 1, 100, 5000])
def test_crash_while_writing_leaves_no_duplicate_or_partial_line(path, earlier_count, lost_bytes):
    harness = SenderHarness(path)
    harness.append(*make_alerts(earlier_count))
    crash_after_writing(harness, make_alerts(earlier_count, earlier_count + 256))
    path.write_bytes(path.read_bytes()[: -lost_bytes or None])
    harness.restart()
    harness.append(make_alert(earlier_count + 256))
    assert read_alert_ids(path) == make_ids(earlier_count + 257)


def test_full_disk_leaves_whole_lines_and_loses_nothing(path, caplog):
    harness = SenderHarness(path)
    harness.append(*make_alerts(3))
    with caplog.at_level("ERROR"), limit_file_size(path.stat().st_size + 500):
        harness.append(*make_alerts(3, 9))
        harness.advance_time(10)
    assert (read_alert_ids(path), harness.stats.error) == (make_ids(3), "File too large")
    harness.deliver_all()
    assert read_alert_ids(path) == make_ids(9)


@pytest.mark.parametrize("has_crashed", [False, True])
@pytest.mark.parametrize("method", ["rename", "copytruncate"])
def test_rotation_loses_and_duplicates_nothing(path, method, has_crashed):
    rotated = path.with_name("alerts.jsonl.1")
    harness = SenderHarness(path)
    harness.append(*make_alerts(3))
    if has_crashed:
        crash_after_writing(harness, make_alerts(3, 6))
        harness.restart()
    else:
        harness.append(*make_alerts(3, 6))
    if method == "rename":
        path.rename(rotated)
    else:
        shutil.copy(path, rotated)
        path.write_bytes(b"")
    harness.append(*make_alerts(6, 9))
    assert (read_alert_ids(rotated), read_alert_ids(path)) == (make_ids(6), make_ids(6, 9))


def test_new_run_appends_without_truncating(path):
    path.write_text('{"id": "notes"}')
    for _ in range(2):
        SenderHarness(path).append(*make_alerts(2))
    assert read_alert_ids(path) == ["notes", *make_ids(2), *make_ids(2)]


def test_redirected_named_sink_does_not_truncate_its_new_file(path, tmp_path):
    harness = SenderHarness(tmp_path / "first.jsonl", name="log")
    harness.append(make_alert(0))
    path.write_text('{"id": "notes"}')
    harness.restart(to=str(path))
    harness.append(make_alert(1))
    assert read_alert_ids(path) == ["notes", "id1"]


def test_device_is_accepted_as_a_file():
    harness = SenderHarness("/dev/null")
    harness.append(make_alert())
    assert harness.stats.delivered == 1


def test_lone_surrogate_is_written(path):
    SenderHarness(path).append(make_alert(source={"file": "caf\udce9.csv"}))
    assert json.loads(path.read_text())["source"] == {"file": "caf\udce9.csv"}


@pytest.mark.parametrize(("name", "message"), [("no/a", "cannot find"), (".", "is a directory")])
def test_unusable_path_is_rejected_at_start_up(tmp_path, name, message):
    with pytest.raises(ConfigError, match=message):
        SenderHarness(tmp_path / name)


def test_dead_letters_contain_the_reason_the_position_and_the_bytes(path):
    SenderHarness(path, records="rejects").append(
        make_reject(b"{oops"), make_alert(), make_reject(b"\xff\n")
    )
    common_fields = {"source": {"file": "events.jsonl", "line": 214}, "reason": "broken JSON"}
    assert [json.loads(line) for line in path.read_text().splitlines()] == [
        common_fields | {"size": 5, "raw": "{oops"},
        common_fields | {"size": 2, "raw_base64": "/wo="},
    ]
