"""An installed Firefox, headless, over WebDriver BiDi, which it speaks with no driver program."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from qship.errors import missing_extra
from qship.runtimes.browser.programs import Program

FIREFOX = Program(
    "Firefox",
    "QSHIP_FIREFOX",
    "Install Firefox (on Debian, firefox-esr)",
    ("firefox", "firefox-esr"),
    ("Firefox.app/Contents/MacOS/firefox",),
    ("Mozilla Firefox/firefox.exe",),
)
# It needs only 127.0.0.1, so it looks up no name and does not call home.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "browser.newtabpage.enabled": False,
    "browser.startup.page": 0,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.max_script_run_time": 0,
}


class FirefoxWindow:
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.version = (
            f"Firefox {self.send('session.new', capabilities={})['capabilities']['browserVersion']}"
        )
        self.context = self.send("browsingContext.getTree")["contexts"][0]["context"]

    def goto(self, url: str) -> None:
        self.send("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def evaluate(self, function: str, text: str) -> str:
        reply = self.send(
            "script.callFunction",
            functionDeclaration=function,
            arguments=[{"type": "string", "value": text}],
            target={"context": self.context},
            awaitPromise=True,
        )
        if reply["type"] == "exception":
            raise RuntimeError(reply["exceptionDetails"]["text"])
        return reply["result"]["value"]

    def send(self, method: str, **params: object) -> Any:
        """No event is subscribed to, so the next message is the answer."""
        self._connection.send(json.dumps({"id": 1, "method": method, "params": params}))
        reply = json.loads(self._connection.recv())
        if reply["type"] == "error":
            raise RuntimeError(reply["message"])
        return reply["result"]


@contextmanager
def open_window() -> Iterator[FirefoxWindow]:
    try:
        from websocket import create_connection
    except ImportError:
        raise missing_extra("websocket-client, which drives Firefox,", "browser") from None
    command = [FIREFOX.require(), "--headless", "--no-remote", "--remote-debugging-port", "0", "--profile"]
    with ExitStack() as stack:
        profile = Path(
            stack.enter_context(tempfile.TemporaryDirectory("", "qship-", ignore_cleanup_errors=True))
        )
        lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in PREFERENCES.items())
        (profile / "user.js").write_text("".join(lines))
        settings = {"MOZ_CRASHREPORTER_DISABLE": "1", "MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}
        port = stack.enter_context(
            FIREFOX.running([*command, str(profile)], lambda: _port(profile), settings)
        )
        connection = create_connection(
            f"ws://127.0.0.1:{port}/session",
            suppress_origin=True,
            skip_utf8_validation=True,
            http_no_proxy=["127.0.0.1"],
        )
        yield FirefoxWindow(stack.enter_context(closing(connection)))


def _port(profile: Path) -> int | None:
    with suppress(OSError, ValueError):
        return json.loads((profile / "WebDriverBiDiServer.json").read_bytes())["ws_port"]
    return None
