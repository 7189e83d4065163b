"""The live dashboard, in Chromium."""

import json
import re

from playwright.sync_api import expect

from streamrare.config.addresses import TOKEN_ENV_VAR
from streamrare.web.alert_history import MAX_ALERTS_PER_SEVERITY
from tests.services import find_free_port
from tests.web import markup_injection
from tests.web.harness import TOKEN, VIOLATING_EVENT, BackgroundRun, make_alert, make_card_events


def get_listed_seqs(page):
    return [
        int(re.search(r"number (\d+)", text)[1])
        for text in page.locator(".message").all_inner_texts()
    ]


def test_every_view_escapes_markup_and_fits_a_phone_viewport(tmp_path, page):
    with BackgroundRun(tmp_path) as run:
        run.process_events(markup_injection.EVENTS)
        page.goto(run.url)
        markup_injection.assert_views_escape_markup(page)
        page.keyboard.press("6")
        page.get_by_label("An event").fill(json.dumps(markup_injection.VIOLATING_EVENT))
        page.keyboard.press("Control+Enter")
        expect(page.locator(".explanation")).to_contain_text(
            f"{markup_injection.ESCAPED_PAYLOAD}b1"
        )
        page.keyboard.press("Escape")
        page.keyboard.press("1")
        page.locator(".silence-button").last.click()
        page.keyboard.press("5")
        expect(page.locator(".view:visible tbody")).to_contain_text(markup_injection.BIN_FIELD)
        assert page.locator("main img, main script, [onload], [onerror]").count() == 0
        page.set_viewport_size({"width": 340, "height": 700})
        for key in "1234567":
            page.keyboard.press(key)
            assert page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth")


def test_new_alert_is_silenced_and_unsilenced_by_keyboard(run, page):
    page.goto(run.url)
    expect(page.get_by_text("No alerts so far")).to_be_visible()
    run.process_events([VIOLATING_EVENT])
    expect(page.locator(".alert")).to_contain_text("bin=b1 had country=c1 in 358 of 358 events")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".evidence")).to_contain_text("bin → country")
    page.keyboard.press("s")
    expect(page.locator(".silence-button")).to_have_text("Unsilence")
    [entry] = run.call_api("alerts").json["entries"]
    [listed] = run.call_api("silences").json
    assert listed["silence"]["fingerprint"] == entry["alert"]["fingerprint"]
    page.keyboard.press("u")
    expect(page.locator(".silence-button")).to_have_text("Silence")
    assert run.call_api("silences").json == []


def test_field_silence_is_added_from_an_alert_and_deleted_from_the_list(run, page):
    run.inject_alerts([make_alert(1), make_alert(2)])
    page.goto(run.url)
    page.locator(".message").first.click()
    page.get_by_label("Scope").select_option(label="every violation on user")
    page.locator(".alert").get_by_label("Duration").select_option(label="until deleted")
    page.locator(".alert").get_by_role("button", name="Add silence").click()
    expect(page.locator(".silence-button")).to_have_text(["See silence"] * 2)
    [listed] = run.call_api("silences").json
    assert (listed["silence"]["field"], listed["silence"]["expires"]) == ("user", None)
    page.locator(".silence-button").first.click()
    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_text("No silences")).to_be_visible()
    assert run.call_api("silences").json == []


def test_filters_and_timeline_zoom_restrict_the_list_and_persist_in_the_url(run, page):
    run.inject_alerts(
        [make_alert(10, "info"), make_alert(2500, "critical", kind="change"), make_alert(4990)]
    )
    page.goto(run.url)
    expect(page.locator(".alert")).to_have_count(3)
    assert get_listed_seqs(page) == [4990, 2500, 10]
    page.get_by_label("Severity").select_option("warning")
    assert get_listed_seqs(page) == [4990, 2500]
    page.get_by_label("Search alerts").fill("USER=u25")
    page.reload()
    expect(page.locator(".alert")).to_contain_text(["number 2500"])
    page.get_by_role("button", name="Clear").click()
    box = page.locator(".plot").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.4, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 40)
    page.mouse.up()
    assert get_listed_seqs(page) == [2500]
    page.go_back()
    expect(page.locator(".alert")).to_have_count(3)


def test_new_alerts_preserve_scroll_position_selection_and_focus(run, page):
    run.inject_alerts([make_alert(n) for n in range(60)])
    page.goto(run.url)
    row = page.locator(".alert", has_text="number 20.")
    row.locator(".message").click()
    row.get_by_label("Reason").fill("partial input")
    row.locator("code").first.dblclick()
    state_script = "[scrollY, String(getSelection())]"
    before = page.evaluate(state_script), row.bounding_box()
    assert before[0][0] > 0
    assert before[0][1] == "cause20"
    run.inject_alerts([make_alert(n) for n in range(60, 65)])
    expect(page.locator("#new-alerts")).to_have_text("↑ 5 new alerts")
    assert (page.evaluate(state_script), row.bounding_box()) == before
    row.get_by_label("Reason").focus()
    run.inject_alerts([make_alert(65)])
    expect(page.locator("#new-alerts")).to_have_text("↑ 6 new alerts")
    expect(row.get_by_label("Reason")).to_be_focused()
    page.keyboard.press("Escape")
    page.keyboard.press("n")
    assert get_listed_seqs(page)[0] == 65
    expect(row.get_by_label("Reason")).to_have_value("partial input")


def test_flood_keeps_the_list_bounded_and_retains_the_critical_alert(run, page):
    run.inject_alerts(
        [make_alert(0, "critical"), *(make_alert(n) for n in range(1, MAX_ALERTS_PER_SEVERITY))]
    )
    page.goto(run.url)
    expect(page.get_by_text(f"{MAX_ALERTS_PER_SEVERITY:,} alerts", exact=True)).to_be_visible()
    run.inject_alerts(
        [make_alert(n) for n in range(MAX_ALERTS_PER_SEVERITY, 2 * MAX_ALERTS_PER_SEVERITY)]
    )
    expect(page.locator(".alert").first).to_contain_text(
        f"number {2 * MAX_ALERTS_PER_SEVERITY - 1}."
    )
    expect(page.get_by_text(f"{MAX_ALERTS_PER_SEVERITY + 1:,} alerts")).to_be_visible()
    assert page.locator(".alert").count() == 100
    page.get_by_label("Severity").select_option("critical")
    assert get_listed_seqs(page) == [0]


def test_connection_loss_is_displayed_and_a_restart_resets_the_list(tmp_path, page):
    with BackgroundRun(tmp_path) as run:
        run.process_events(make_card_events(100))
        run.inject_alerts([make_alert(1), make_alert(2)])
        page.goto(run.url)
        expect(page.locator("#status")).to_have_text("Warming up")
    expect(page.locator("#notices")).to_contain_text("is not responding")
    assert get_listed_seqs(page) == [2, 1]
    with BackgroundRun(tmp_path, port=run.port) as run:
        run.inject_alerts([make_alert(3)])
        expect(page.locator(".alert")).to_contain_text(["number 3."])
        expect(page.locator("#notices")).to_be_empty()
        assert get_listed_seqs(page) == [3]


def test_token_is_prompted_for_and_never_put_in_a_url_or_cookie(tmp_path, page, monkeypatch):
    monkeypatch.setenv(TOKEN_ENV_VAR, TOKEN)
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with BackgroundRun(tmp_path) as run:
        run.inject_alerts([make_alert(1)])
        page.goto(run.url)
        for token in ("wrong-token", TOKEN):
            page.get_by_label("Token", exact=True).fill(token)
            page.keyboard.press("Enter")
            if token != TOKEN:
                expect(page.get_by_text("Invalid token")).to_be_visible()
        expect(page.locator(".alert")).to_have_count(1)
        page.reload()
        expect(page.locator(".alert")).to_have_count(1)
    assert not any(TOKEN in url for url in [*urls, page.url])
    assert page.context.cookies() == []


def test_theme_follows_the_system_until_it_is_toggled(run, page):
    light, dark = "rgb(244, 245, 248)", "rgb(14, 17, 23)"
    page.goto(run.url)
    expect(page.locator("body")).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", dark)
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)


def test_selecting_a_graph_node_filters_the_dependencies(tmp_path, page):
    with BackgroundRun(tmp_path) as run:
        run.process_events(
            [event | {"town": f"in {event['till'] == 't0'}"} for event in make_card_events(5000)]
        )
        page.goto(f"{run.url}#view=dependencies")
        expect(page.locator(".graph .field")).to_have_count(4)
        page.locator(".graph").get_by_role("button", name="town").press("Enter")
        expect(page.locator(".graph text")).to_have_text(["till", "town"])
        expect(page.locator(".view:visible tbody .link")).to_have_text(["till", "town"])
        expect(page.locator(".graph .field").last).to_be_focused()


def test_failing_sink_is_displayed_as_a_notice(tmp_path, page):
    port = find_free_port()  # The monitor's own server rejects a POST to this path.
    sinks = [{"to": f"http://127.0.0.1:{port}/hook", "name": "pager"}]
    with BackgroundRun(tmp_path, port, sinks=sinks, drain_timeout=0) as run:
        run.process_events([*make_card_events(5000), VIOLATING_EVENT])
        page.goto(run.url)
        expect(page.locator("#notices .notice")).to_have_text(
            [re.compile("^A sink is down or rejects"), "pager is failing, with 1 pending: HTTP 405"]
        )
