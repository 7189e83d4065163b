"""Cross-site requests, framing and DNS rebinding, in Chromium against local servers."""

from contextlib import closing

import pytest

from streamrare.config.addresses import ListenAddress
from streamrare.web import server
from tests.web.harness import make_alert

FETCH_SCRIPT = """async (url) => {
  const body = JSON.stringify({ field: "user", reason: "x" });
  const json = { "Content-Type": "application/json" };
  const attempts = [
    fetch(`${url}api/alerts`),
    fetch(`${url}metrics`),
    fetch(`${url}api/silences`, { method: "POST", body, headers: json }),
    fetch(`${url}api/silences`, { method: "POST", body, mode: "no-cors" }),
  ];
  const isOk = (attempt) => attempt.then((response) => response.ok, () => false);
  return Promise.all(attempts.map(isOk));
}"""


def serve_blank_page(_, start_response):
    start_response("200 OK", [("Content-Type", "text/html")])
    return [b"<p>Another site"]


@pytest.fixture
def other_site(browser):
    """A browser tab, and the port of a second local server with a different origin."""
    listener = server.bind_socket(ListenAddress("127.0.0.1", 0))
    with (
        listener,
        server.serve_wsgi(serve_blank_page, listener),
        closing(browser.new_page()) as tab,
    ):
        yield tab, listener.getsockname()[1]


@pytest.mark.parametrize("host", ["127.0.0.1", "rebound.test"])
def test_other_origin_cannot_read_write_or_frame_the_dashboard(run, other_site, host):
    run.inject_alerts([make_alert(1)])
    tab, port = other_site
    tab.goto(f"http://{host}:{port}/")
    assert tab.evaluate(FETCH_SCRIPT, run.url) == [False] * 4
    assert run.call_api("silences").json == []
    tab.set_content(f'<iframe src="{run.url}"></iframe>')
    assert tab.frames[1].locator("#tabs").count() == 0


def test_rebound_host_name_is_denied_but_the_ip_address_is_served(run, other_site):
    tab, _ = other_site
    for host, is_served in ("rebound.test", False), ("127.0.0.1", True):
        # This simulates a document that was loaded before the DNS record changed.
        url = f"http://{host}:{run.port}/"
        tab.route(url, lambda route: route.fulfill(content_type="text/html", body="<p>A site"))
        tab.goto(url)
        assert tab.evaluate(FETCH_SCRIPT, url) == [is_served] * 3 + [False]
        assert len(run.call_api("silences").json) == is_served
