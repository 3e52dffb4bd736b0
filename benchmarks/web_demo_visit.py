"""A first visit to a built demo: the bytes that are sent, and the wait for the first reply."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from web_demo.server import SiteServer

if TYPE_CHECKING:
    from playwright.sync_api import Browser

PACKET_BYTES = 8192
# The visitor moves as soon as the board works, and the page notes when the reply is drawn.
PLAY_AT_ONCE = """addEventListener("DOMContentLoaded", () => {
    const discs = document.querySelector("#discs");
    self.replied = new Promise((resolve) => {
        const check = () => discs.children.length === 2 && resolve(performance.now());
        new MutationObserver(check).observe(discs, { childList: true });
    });
    document.querySelectorAll(".column")[3].click();
});"""


@dataclass(frozen=True)
class Link:
    bytes_a_second: float = float("inf")
    round_trip: float = 0.0


UNLIMITED, SLOW_4G = Link(), Link(1.6e6 / 8, 0.150)


@dataclass(frozen=True)
class Visit:
    sent: int  # Up to the first reply and the offline copy, with headers.
    seconds: float  # To the first reply.


class MeteredServer(SiteServer):
    """Counts and slows what it sends. A browser's own throttling would miss the worker's downloads."""

    link, sent, _free_at = UNLIMITED, 0, 0.0
    _lock = threading.Lock()

    def finish_request(self, request: Any, client_address: Any) -> None:
        send = self._send

        class Metered:
            def __getattr__(self, name: str) -> Any:
                return getattr(request, name)

            def sendall(self, data: bytes) -> None:
                send(request, data)

        super().finish_request(Metered(), client_address)  # type: ignore[arg-type]

    def _send(self, request: Any, data: bytes) -> None:
        """Each answer waits for a round trip, and all connections share the bandwidth."""
        if data.startswith(b"HTTP/1.1 "):
            time.sleep(self.link.round_trip)
        earliest = time.monotonic()
        for start in range(0, len(data), PACKET_BYTES):
            packet = data[start : start + PACKET_BYTES]
            with self._lock:
                self.sent += len(packet)
                due = self._free_at = max(self._free_at, earliest) + len(packet) / self.link.bytes_a_second
            time.sleep(max(0, due - time.monotonic()))
            request.sendall(packet)


@contextmanager
def hosting(site: Path, link: Link = UNLIMITED) -> Iterator[MeteredServer]:
    with MeteredServer("127.0.0.1", 0) as server:
        server.root, server.link = site.resolve(), link
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def first_visit(browser: "Browser", site: Path, link: Link = UNLIMITED) -> Visit:
    with hosting(site, link) as server, closing(browser.new_context()) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.add_init_script(PLAY_AT_ONCE)
        page.goto(server.url)
        page.wait_for_selector("#check:not([data-state=loading])")
        if not page.is_hidden("#problem"):
            raise RuntimeError(page.inner_text("#problem"))
        milliseconds = page.evaluate("replied")
        page.wait_for_function("navigator.serviceWorker.controller")
        return Visit(server.sent, milliseconds / 1000)
