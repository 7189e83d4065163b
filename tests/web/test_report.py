"""The HTML file that `--report` saves."""

import json
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from streamrare.common.errors import ConfigError, StreamrareError
from streamrare.config.run import RunConfig
from streamrare.web import open_observers
from tests.web import markup_injection
from tests.web.harness import VIOLATING_EVENT, BackgroundRun, make_card_events


def test_report_is_one_private_self_contained_file_with_every_view(tmp_path, page):
    events_path = tmp_path / "events.jsonl"
    report = tmp_path / "report.html"
    events_path.write_text("".join(f"{json.dumps(event)}\n" for event in markup_injection.EVENTS))
    command = [sys.executable, "-m", "streamrare", "watch", events_path, "--report", report]
    subprocess.run([*command, "--listen", "0"], check=True, capture_output=True)
    assert report.stat().st_mode & 0o777 == 0o600
    assert sorted(tmp_path.iterdir()) == [events_path, report]
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(report.as_uri())
    markup_injection.assert_views_escape_markup(page)
    assert [url for url in requested_urls if not url.startswith("data:")] == [report.as_uri()]
    assert page.locator(".silence-button, textarea").count() == 0


def test_resumed_run_without_new_events_reports_each_group(tmp_path, page):
    report = tmp_path / "report.html"
    options = {"group_by": "shop", "state": str(tmp_path / "s")}
    with BackgroundRun(tmp_path, **options) as run:
        events = [*make_card_events(5000), VIOLATING_EVENT]
        run.process_events(
            [*(event | {"shop": "north"} for event in events), {"shop": "south", "hue": "red"}]
        )
    with BackgroundRun(tmp_path, report=str(report), **options):
        pass
    page.goto(report.as_uri())
    expect(page.locator(".alert")).to_contain_text(["north"])
    page.get_by_label("Group").select_option(label="shop=south")
    expect(page.locator(".alert")).to_have_count(0)
    page.keyboard.press("Escape")
    page.keyboard.press("4")
    expect(page.locator(".view:visible tbody .link")).to_have_text(["hue"])


def test_run_without_events_saves_a_report(tmp_path, page):
    report = tmp_path / "report.html"
    with BackgroundRun(tmp_path, report=str(report)):
        pass
    page.goto(report.as_uri())
    expect(page.get_by_text("0 events were read")).to_be_visible()


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing/a.html", "No such file"), ("events.csv", "ends in .html"), ("d.html", "not a file")],
)
def test_unwritable_report_path_is_rejected_before_the_run(tmp_path, name, message):
    (tmp_path / "d.html").mkdir()
    with (
        pytest.raises(ConfigError, match=message),
        open_observers(RunConfig(report=str(tmp_path / name))),
    ):
        pass


def test_failed_write_preserves_the_previous_report(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    directory = tmp_path / "reports"
    directory.mkdir()
    report = directory / "report.html"
    report.write_text("earlier")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    run = BackgroundRun(tmp_path, report=str(report), to=["-"])
    with pytest.raises(StreamrareError, match="No space left"), run:
        pass
    assert [file.read_text() for file in directory.iterdir()] == ["earlier"]
