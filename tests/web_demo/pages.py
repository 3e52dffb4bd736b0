"""The page behind any browser's driver, with the little that all of them can do."""

import json
import time

from qship.runtimes.browser.chromium import ChromiumWindow
from tests.web_demo.support import HURRY, TIMEOUT_MS

BETWEEN_TAPS_MS = 100


class Page:
    def __init__(self, window):
        self.window = window

    def evaluate(self, expression):
        return json.loads(
            self.window.evaluate(f"async () => JSON.stringify(await ({expression}) ?? null)", "")
        )

    def wait_for(self, expression):
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while not (value := self.evaluate(expression)):
            assert time.monotonic() < deadline, (expression, self.text("#announcer"))
            time.sleep(0.02)
        return value

    def text(self, selector):
        return self.evaluate(f"document.querySelector('{selector}').textContent")

    def open(self, url):
        self.window.goto("about:blank")
        self.window.goto(url)
        self.wait_for("document.querySelector('#check').dataset.state !== 'loading'")
        assert self.text("#check") == "Self-check passed", self.text("#problem")
        self.evaluate(f"(() => {{ {HURRY} }})()")

    def play(self, digit):
        self.evaluate(f"document.querySelectorAll('.column')[{digit} - 1].click()")
        self.wait_for("document.querySelector('#play').dataset.state !== 'network'")
        return self.text("#log")


class ChromiumPage(Page):
    def __init__(self, page):
        super().__init__(ChromiumWindow(page, ""))
        self.session = page.context.new_cdp_session(page)

    def resize(self, width, height):
        self.window.page.set_viewport_size({"width": width, "height": height})

    def double_tap(self, x, y):
        """The events carry their own times, so a busy computer does not spread them."""
        start = time.time()
        for index, kind in enumerate(["touchStart", "touchEnd"] * 2):
            points = [{"x": x, "y": y}] if kind == "touchStart" else []
            moment = start + index * BETWEEN_TAPS_MS / 2000
            self.session.send(
                "Input.dispatchTouchEvent", {"type": kind, "touchPoints": points, "timestamp": moment}
            )
            self.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


class FirefoxPage(Page):
    def resize(self, width, height):
        viewport = {"width": width, "height": height}
        self.window.send("browsingContext.setViewport", context=self.window.context, viewport=viewport)

    def double_tap(self, x, y):
        """Firefox's events cannot carry their own times, so their clock stands still for a busy computer."""
        self.evaluate(
            "void Object.defineProperty(Event.prototype, 'timeStamp', "
            "{ value: (self.clock = (self.clock ?? 0) + 1e6), configurable: true })"
        )
        tap = [
            {"type": "pointerMove", "x": x, "y": y},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]
        finger = {"type": "pointer", "id": "finger", "parameters": {"pointerType": "touch"}}
        actions = [*tap, {"type": "pause", "duration": BETWEEN_TAPS_MS}, *tap]
        self.window.send(
            "input.performActions", context=self.window.context, actions=[finger | {"actions": actions}]
        )
