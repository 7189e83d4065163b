from contextlib import closing

import pytest
from playwright.sync_api import expect

from streamrare.config.addresses import TOKEN_ENV_VAR
from tests.services import require_programs
from tests.web.browser import launch_chromium
from tests.web.harness import BackgroundRun, make_card_events

expect.set_options(timeout=30_000)


@pytest.fixture(autouse=True)
def unset_token(monkeypatch):
    monkeypatch.delenv(TOKEN_ENV_VAR, raising=False)


@pytest.fixture
def run(tmp_path):
    """A run that has learned the dependency bin → country."""
    with BackgroundRun(tmp_path) as run:
        run.process_events(make_card_events(5000))
        yield run


@pytest.fixture(scope="module")
def browser():
    require_programs("chromium", remedy="apt-get install chromium")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A browser page. A script error, a dialog or a CSP violation fails the test."""
    errors = []
    with closing(browser.new_context(viewport={"width": 1200, "height": 800})) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("dialog", lambda dialog: errors.append(dialog.message))
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        yield page
    assert errors == []
