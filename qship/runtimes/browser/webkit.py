"""WebKitGTK, Safari's engine on Linux, over WebDriver. Having no headless mode, it runs on Xvfb."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qship.errors import first_line, missing_extra
from qship.runtimes.browser.programs import Program

WEBKIT = Program(
    "WebKitWebDriver",
    "QSHIP_WEBKIT",
    "It is for Linux only. On Debian and Ubuntu, install webkit2gtk-driver, xvfb and xauth",
    ("WebKitWebDriver",),
)
NO_LIMIT_SECONDS = 86_400


class WebKitWindow:
    def __init__(self, driver: Any) -> None:
        self.driver = driver
        self.version = f"WebKitGTK {driver.capabilities['browserVersion']}"
        driver.set_script_timeout(NO_LIMIT_SECONDS)

    def goto(self, url: str) -> None:
        self.driver.get(url)

    def evaluate(self, function: str, text: str) -> str:
        return self.driver.execute_script(f"return ({function})(arguments[0]);", text)


@contextmanager
def open_window() -> Iterator[WebKitWindow]:
    try:
        from selenium.common import WebDriverException
        from selenium.webdriver import Proxy, Remote, WebKitGTKOptions
        from selenium.webdriver.common.utils import free_port, is_connectable
        from selenium.webdriver.remote.client_config import ClientConfig
        from selenium.webdriver.remote.remote_connection import RemoteConnection
    except ImportError:
        raise missing_extra("Selenium, which drives WebKit,", "browser") from None
    port = free_port()
    command = [WEBKIT.require(), "--host=127.0.0.1", f"--port={port}"]
    if screen := shutil.which("xvfb-run"):  # Without it, a window opens on the desktop.
        command = [screen, "--auto-servernum", *command]
    with tempfile.TemporaryDirectory("", "qship-", ignore_cleanup_errors=True) as scratch:
        settings = {"TMPDIR": scratch, "WEBKIT_DISABLE_COMPOSITING_MODE": "1", "NO_AT_BRIDGE": "1"}
        settings |= {"GDK_BACKEND": "x11"} if screen else {}
        with WEBKIT.running(command, lambda: is_connectable(port, "127.0.0.1") or None, settings):
            direct = Proxy({"proxyType": "direct"})
            config = ClientConfig(f"http://127.0.0.1:{port}", proxy=direct, timeout=NO_LIMIT_SECONDS)
            try:
                driver = Remote(RemoteConnection(client_config=config), options=WebKitGTKOptions())
            except WebDriverException as error:
                raise WEBKIT.fault(f"WebKit does not start: {first_line(error)}") from None
            yield WebKitWindow(driver)
