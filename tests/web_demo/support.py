"""A linear opponent whose every move the tests can work out, and a visitor who watches for faults."""

import threading
from contextlib import contextmanager
from urllib.parse import parse_qs

import numpy as np

from model.board import Positions
from tests.tiny_tflite import linear_player
from web_demo.cli import main
from web_demo.server import SiteServer

_RNG = np.random.default_rng(0)
WEIGHTS, BIAS = _RNG.normal(0, 0.1, (7, 42)), _RNG.normal(0, 0.1, 7)
TIMEOUT_MS = 60_000


def position_of(moves):
    return Positions.from_moves([[int(digit) - 1 for digit in moves]])


def linear_q(moves):
    return WEIGHTS @ position_of(moves).boards().ravel() + BIAS


def linear_reply(moves):
    return str(np.where(position_of(moves).legal()[0], linear_q(moves), -np.inf).argmax() + 1)


def write_linear(path, weights=WEIGHTS, bias=BIAS, batch=1):
    path.write_bytes(linear_player(weights, bias, batch)[0])
    return path


def build(*words):
    return main(["build", *map(str, words)], "web_demo")


@contextmanager
def serving(folder):
    with SiteServer("127.0.0.1", 0) as server:
        server.root = folder.resolve()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Visitor:
    def __init__(self, browser, **options):
        self.context = browser.new_context(**{"reduced_motion": "reduce", **options})
        self.context.set_default_timeout(TIMEOUT_MS)
        self.page = self.context.new_page()
        self.errors, self.requests = [], []
        self.context.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", self._keep_errors)

    def _keep_errors(self, message):
        if message.type == "error":
            self.errors.append(message.text)

    def open(self, url):
        self.page.goto(url)
        return self.loaded()

    def loaded(self):
        self.page.wait_for_selector("#check:not([data-state=loading])")
        return self

    def follow(self, fragment):
        """Change the address without loading the page again."""
        self.page.evaluate(
            "hash => new Promise(done => { onhashchange = () => done(); location.hash = hash; })", fragment
        )

    def text(self, selector):
        return self.page.text_content(selector)

    def wait_for_text(self, selector, text):
        self.page.wait_for_function(
            "([selector, text]) => document.querySelector(selector).textContent.includes(text)",
            arg=[selector, text],
        )

    def column(self, digit):
        return self.page.locator(".column").nth(int(digit) - 1)

    def settled(self):
        """The moves, once the network has nothing left to play. The address, log and board must agree."""
        self.page.wait_for_selector("#play:not([data-state=network])")
        fragment, log, discs = self.page.evaluate(
            """[location.hash, document.querySelector("#log").textContent,
                [...document.querySelectorAll("#discs use")].map(use => (use.x.baseVal.value + 50) / 100)]"""
        )
        assert parse_qs(fragment[1:]).get("moves", [""]) == [log] == ["".join(map(str, discs))]
        return log

    def play(self, digit):
        self.page.keyboard.press(digit)
        return self.settled()
