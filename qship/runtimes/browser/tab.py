"""A page in any of the three browser engines, which calls the scripts that it is given."""

import atexit
import json
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Protocol

from qship.errors import first_line
from qship.runtimes.browser import chromium, firefox, webkit

Files = Mapping[str, Path | bytes]
BLANK_PAGE = b"<!doctype html><link rel=icon href=data:,>"
CONTENT_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".wasm": "application/wasm"}
CALL = """async (text) => {
    const [module, name, request] = JSON.parse(text);
    try {
        return JSON.stringify({ result: await (await import(new URL(module, location)))[name](request) });
    } catch (error) {
        return JSON.stringify({ error: String(error?.message ?? error) });
    }
}"""


class Window(Protocol):
    """What each engine's driver offers. None has a time limit: the caller decides what counts as a hang."""

    version: str

    def goto(self, url: str) -> None: ...

    def evaluate(self, function: str, text: str) -> str:
        """Await a JavaScript function from one string to another."""


ENGINES: dict[str, Callable[[], AbstractContextManager[Window]]] = {
    "chromium": chromium.open_window,
    "firefox": firefox.open_window,
    "webkit": webkit.open_window,
}


class Tab:
    """`files` are named by their paths from the page's own address, such as `package/index.js`."""

    def __init__(self, engine: str, files: Files) -> None:
        with ExitStack() as stack:
            url = stack.enter_context(_serving({"": BLANK_PAGE, **files}))
            self.window = stack.enter_context(ENGINES[engine]())
            self.window.goto(url)
            self._stack = stack.pop_all()
        self.version = self.window.version
        _open_tabs.add(self)

    def call(self, module: str, name: str, request: object) -> Any:
        """Await a module's export. The argument and the result are JSON, and a throw is a RuntimeError."""
        try:
            reply = json.loads(self.window.evaluate(CALL, json.dumps([module, name, request])))
        except Exception as error:  # Each driver has errors of its own.
            raise RuntimeError(f"The browser page crashed or was closed ({first_line(error)}).") from None
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply.get("result")

    def close(self) -> None:
        _open_tabs.discard(self)
        with suppress(Exception):  # The page or the whole browser may be gone.
            self._stack.close()


_open_tabs: set[Tab] = set()


@atexit.register
def shut_down() -> None:
    """Close every browser, and remove its profile."""
    for tab in list(_open_tabs):
        tab.close()
    chromium.shut_down()


@contextmanager
def _serving(files: Files) -> Iterator[str]:
    folder = f"/{secrets.token_urlsafe()}/"  # Other users of this computer cannot guess where the model is.
    by_address = {folder + name: file for name, file in files.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            address = self.path.partition("?")[0]
            with suppress(ConnectionError):
                if (file := by_address.get(address)) is None:
                    self.send_error(HTTPStatus.NOT_FOUND)
                    return
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", CONTENT_TYPES.get(Path(address).suffix, "text/html"))
                self.end_headers()
                self.wfile.write(file if isinstance(file, bytes) else file.read_bytes())

        def log_message(self, format: str, *args: Any) -> None:
            """Requests are no news."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{folder}"
        finally:
            server.shutdown()
