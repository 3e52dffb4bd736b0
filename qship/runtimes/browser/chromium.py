"""One headless Chromium per process, started when it is first needed.

Playwright's driver holds a pipe from this process and closes the browser when that pipe ends, so the
browser does not outlive a process that is killed.
"""

import atexit
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from qship.errors import first_line, missing_extra
from qship.runtimes.browser.programs import Program

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page, Playwright

CHROMIUM = Program(
    "Chromium or Chrome",
    "QSHIP_BROWSER",
    "Install Chromium or Chrome, run `python -m playwright install chromium`",
    ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "msedge"),
    tuple(f"{name}.app/Contents/MacOS/{name}" for name in ("Google Chrome", "Chromium", "Microsoft Edge")),
    (
        "Google/Chrome/Application/chrome.exe",
        "Chromium/Application/chrome.exe",
        "Microsoft/Edge/Application/msedge.exe",
    ),
)
FLAGS = ("--disable-gpu", "--disable-quic")

_playwright: "Playwright | None" = None
_browser: "Browser | None" = None


class ChromiumWindow:
    def __init__(self, page: "Page", version: str) -> None:
        self.page = page
        self.version = f"Chromium {version}"
        page.set_default_timeout(0)

    def goto(self, url: str) -> None:
        self.page.goto(url)

    def evaluate(self, function: str, text: str) -> str:
        return self.page.evaluate(function, text)


@contextmanager
def open_window() -> Iterator[ChromiumWindow]:
    """In a context of its own, so a crash takes no other page along."""
    browser = shared_browser()
    with closing(browser.new_context()) as context:
        yield ChromiumWindow(context.new_page(), browser.version)


def shared_browser() -> "Browser":
    global _playwright, _browser
    if _browser is not None and _browser.is_connected():
        return _browser
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        raise missing_extra("Playwright, which drives the browser,", "browser") from None
    path = CHROMIUM.find()  # None leaves it to Playwright's own download.
    _playwright = _playwright or sync_playwright().start()
    try:
        _browser = _playwright.chromium.launch(executable_path=path, args=FLAGS)
    except Error as error:
        shut_down()
        if path is None and "doesn't exist" in str(error):
            raise CHROMIUM.fault(f"No {CHROMIUM.name} was found.") from None
        raise CHROMIUM.fault(f"{path or 'Chromium'} does not start: {first_line(error)}") from None
    return _browser


@atexit.register
def shut_down() -> None:
    """Close the browser, if one was started. A later `shared_browser()` starts another."""
    global _playwright, _browser
    playwright, _playwright, _browser = _playwright, None, None
    if playwright is not None:
        with suppress(Exception):  # Ctrl-C may have ended the driver already.
            playwright.stop()
