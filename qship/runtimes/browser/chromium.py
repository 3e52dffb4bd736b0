"""One headless Chromium per process, started when it is first needed.

Playwright's driver holds a pipe from this process and closes the browser when that pipe ends, so the
browser does not outlive a process that is killed.
"""

import atexit
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from qship.errors import NotInstalledError, first_line, missing_extra

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Playwright

SETTING = "QSHIP_BROWSER"
COMMANDS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome", "msedge")
FLAGS = ("--disable-gpu", "--disable-quic")
REMEDY = (
    f"Install Chromium or Chrome, run `python -m playwright install chromium`, or set {SETTING} to its path."
)

_playwright: "Playwright | None" = None
_browser: "Browser | None" = None


def find_browser() -> str | None:
    """The setting, or else a browser on PATH. None leaves it to Playwright's own download."""
    if chosen := os.environ.get(SETTING):
        if found := shutil.which(Path(chosen).expanduser()):
            return found
        raise NotInstalledError(
            f"{SETTING} is {chosen}, which is not a program.", "Set it to the path of Chromium, or unset it."
        )
    return next(filter(None, map(shutil.which, COMMANDS)), None)


def shared_browser() -> "Browser":
    global _playwright, _browser
    if _browser is not None and _browser.is_connected():
        return _browser
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        raise missing_extra("Playwright, which drives the browser,", "browser") from None
    path = find_browser()
    _playwright = _playwright or sync_playwright().start()
    try:
        _browser = _playwright.chromium.launch(executable_path=path, args=FLAGS)
    except Error as error:
        shut_down()
        if path is None and "doesn't exist" in str(error):
            raise NotInstalledError("No Chromium or Chrome was found on PATH.", REMEDY) from None
        raise NotInstalledError(f"{path or 'Chromium'} does not start: {first_line(error)}", REMEDY) from None
    return _browser


@atexit.register
def shut_down() -> None:
    """Close the browser, if one was started. A later `shared_browser()` starts another."""
    global _playwright, _browser
    playwright, _playwright, _browser = _playwright, None, None
    if playwright is not None:
        with suppress(Exception):  # Ctrl-C may have ended the driver already.
            playwright.stop()
