"""Regenerates docs/dashboard.png from the demo: `python -m tests.web.screenshot`."""

import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from streamrare.demo import INJECTED_INCIDENTS
from tests.web.browser import launch_chromium

OUTPUT_PATH = Path(__file__).parents[2] / "docs" / "dashboard.png"


def main():
    command = [sys.executable, "-m", "streamrare", "demo", "--listen", "0", "--rate", "1500"]
    demo = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    with demo, launch_chromium() as browser:
        try:
            page = browser.new_page(viewport={"width": 1200, "height": 980})
            page.goto(next(line for line in demo.stderr if "listening at" in line).split()[-1])
            expect(page.locator(".alert").nth(len(INJECTED_INCIDENTS) - 1)).to_be_visible(
                timeout=600_000
            )
            page.locator(".message").nth(2).click()
            page.mouse.move(0, 0)
            page.evaluate("scrollTo(0, 0)")
            page.screenshot(path=OUTPUT_PATH)
        finally:
            demo.terminate()


if __name__ == "__main__":
    main()
