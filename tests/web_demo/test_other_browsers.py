"""The page in Firefox and WebKit, through the drivers that `verify --browser` uses."""

import json
import time

import pytest

from qship.runtimes.browser.tab import ENGINES
from tests.browser_support import skip_where_allowed
from tests.web_demo.support import (
    HURRY,
    TIMEOUT_MS,
    game_ending_in,
    hang_up,
    linear_reply,
    on_both_engines,
    serving,
)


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


@pytest.fixture(scope="module", params=["firefox", "webkit"])
def page(request):
    with skip_where_allowed(request.param), ENGINES[request.param]() as window:
        yield Page(window)


@on_both_engines
def test_loading_a_whole_game_its_analysis_and_offline_use(page, engine, linear_site, monkeypatch):
    game = game_ending_in("loss")
    with serving(linear_site.parent) as server:
        page.open(url := f"{server.url}site/")
        assert engine in page.text("#model-runtime").lower()
        for ply in range(0, len(game), 2):
            assert page.play(game[ply]) == game[: ply + 2]
        assert page.text("#status") == "The network wins"
        page.wait_for("document.querySelector('#log .decisive') !== null")

        page.wait_for("Boolean(navigator.serviceWorker.controller)")
        monkeypatch.setattr(server.RequestHandlerClass, "do_GET", hang_up)
        page.open(url)
        assert page.play("4") == "4" + linear_reply("4")
        page.open(f"{url}#level=search&moves=1727")
        assert page.play("3") == "172734"
