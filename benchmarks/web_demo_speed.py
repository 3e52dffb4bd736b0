"""The demo's download sizes, reply time and level strengths, in headless Chromium.

python -m benchmarks.web_demo_speed [MODEL] [--games N]
"""

import argparse
import statistics
import tempfile
import threading
from pathlib import Path
from typing import Any

from qship.command import natural_int
from qship.console import note, print_table
from qship.runtimes.browser.chromium import shared_browser
from web_demo.cli import main as web_demo
from web_demo.server import SiteServer

# Each reply is timed from the page: the message to the worker, the inference and the answer.
TIME_REPLIES = """async (count) => {
    const [{ Engine }, { Position }] = await Promise.all([import("./engine.js"), import("./rules.js")]);
    const engine = new Engine();
    await engine.load();
    const times = [];
    for (let position = new Position(); times.length < count; ) {
        const start = performance.now();
        await engine.move(position, "network");
        times.push(performance.now() - start);
        position = position.after(position.legal[(times.length * 5) % position.legal.length]);
        if (position.over) position = new Position();
    }
    engine.close();
    return times;
}"""
# Each two-move opening is played twice, so that both levels start equally often.
PLAY_MATCH = """async ([level, games]) => {
    const [{ Engine }, { Position }] = await Promise.all([import("./engine.js"), import("./rules.js")]);
    const engine = new Engine();
    await engine.load();
    const results = { won: 0, drawn: 0, lost: 0 };
    for (let game = 0; game < games; game++) {
        const opening = ((game >> 1) * 11) % 49;
        let position = Position.from([opening % 7, Math.floor(opening / 7)]);
        const isLevels = () => position.moves.length % 2 === game % 2;
        while (!position.over) {
            position = position.after(await engine.move(position, isLevels() ? level : "network"));
        }
        results[!position.won ? "drawn" : isLevels() ? "lost" : "won"]++;
    }
    engine.close();
    return results;
}"""


class CountingServer(SiteServer):
    """Counts every byte that it sends, headers and the service worker's requests included."""

    sent = 0

    def finish_request(self, request: Any, client_address: Any) -> None:
        server = self

        class Counted:
            def __getattr__(self, name: str) -> Any:
                return getattr(request, name)

            def sendall(self, data: bytes) -> None:
                server.sent += len(data)
                request.sendall(data)

        super().finish_request(Counted(), client_address)  # type: ignore[arg-type]


def measure(server: CountingServer, games: int) -> list[tuple[str, str, str]]:
    browser = shared_browser()
    page = browser.new_page()
    page.add_init_script("Worker = class { postMessage() {} }")  # The board must not need the worker.
    page.goto(server.url)
    page.keyboard.press("4")
    page.wait_for_selector("#discs use")
    before_usable, server.sent = server.sent, 0
    page.context.close()

    page = browser.new_page()
    page.goto(server.url)
    page.keyboard.press("4")
    page.wait_for_selector("#discs use:nth-child(2)")
    page.evaluate("navigator.serviceWorker.ready.then(() => {})")
    before_reply = server.sent
    times = sorted(page.evaluate(TIME_REPLIES, 1000))
    rows = [
        ("Sent before the board is usable", f"{before_usable / 1e3:.1f} kB", "60 kB"),
        ("Sent for the first reply and the offline copy", f"{before_reply / 1e6:.2f} MB", "3.5 MB"),
        ("Bare reply, median of 1,000", f"{statistics.median(times):.1f} ms", "10 ms"),
        ("Bare reply, 99th percentile", f"{times[989]:.1f} ms", "10 ms"),
    ]
    for level in ("easy", "search") if games else ():
        note(f"Playing {games} games at the level {level}")
        score = "{won} won, {drawn} drawn, {lost} lost".format(**page.evaluate(PLAY_MATCH, [level, games]))
        rows.append((f"{level.title()} against the bare network", score, ""))
    return [*rows, ("Chromium", browser.version, "")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="pretrained")
    parser.add_argument("--games", type=natural_int, default=20, help="per level, at about 10 s a game")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, CountingServer("127.0.0.1", 0) as server:
        if status := web_demo(["build", args.model, "-o", folder], "web_demo"):
            return status
        server.root = Path(folder).resolve()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print_table(["Measure", "Result", "Target"], measure(server, args.games))
        server.shutdown()
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
