"""Events whose field names and values are XSS payloads, to test that they render as text."""

from playwright.sync_api import expect

from tests.web.harness import make_card_events

BIN_FIELD = "<img src=x onerror=alert(1)>"
COUNTRY_FIELD = "__proto__"
PAYLOAD = "</script><!--<svg onload=alert(2)>\"'&amp;(\\1$&\u202e"
ESCAPED_PAYLOAD = PAYLOAD.replace("\u202e", "\\u202e")
VIOLATING_EVENT = {BIN_FIELD: f"{PAYLOAD}b1", COUNTRY_FIELD: f"{PAYLOAD}c2", "till": "t0"}
RARE_RULE_EVENTS = [
    {BIN_FIELD: f"{PAYLOAD}b99", COUNTRY_FIELD: f"{PAYLOAD}c0", "till": "constructor"}
] * 8
EVENTS = [
    *make_card_events(5000, BIN_FIELD, COUNTRY_FIELD, PAYLOAD),
    VIOLATING_EVENT,
    *RARE_RULE_EVENTS,
]


def assert_views_escape_markup(page):
    """Assert that each view displays the payloads literally, and creates no element from them."""

    def open_view(name):
        page.get_by_role("navigation").get_by_role("button", name=name).click()
        return page.locator(".view:visible")

    oldest_alert = open_view("Alerts").locator(".alert").last
    expect(oldest_alert).to_contain_text(
        f'had {COUNTRY_FIELD}="{ESCAPED_PAYLOAD}c1" in 358 of 358 events'
    )
    expect(oldest_alert.locator(".item").first).to_have_text(f'{BIN_FIELD}="{ESCAPED_PAYLOAD}b1"')
    oldest_alert.locator("summary").click()
    expect(oldest_alert.locator(".properties").first).to_contain_text(f"{ESCAPED_PAYLOAD}c1")
    expect(open_view("Dependencies").locator(".graph text")).to_have_text(
        [BIN_FIELD, COUNTRY_FIELD]
    )
    patterns = open_view("Patterns").locator(".table")
    expect(patterns.nth(0)).to_contain_text("till=constructor")
    expect(patterns.nth(1)).to_contain_text(f"{BIN_FIELD}={ESCAPED_PAYLOAD}b1")
    expect(open_view("Fields")).to_contain_text(f"{ESCAPED_PAYLOAD}c0")
    expect(open_view("Monitor")).to_contain_text(BIN_FIELD)
    assert page.locator("main img, main script, [onload], [onerror]").count() == 0
    assert "\u202e" not in page.locator("main").text_content()
