"""A linear opponent whose every move the tests can work out, and a visitor who watches for faults."""

import hashlib
import json
import threading
from contextlib import contextmanager
from urllib.parse import parse_qs

import numpy as np
import pytest

from model.board import CELLS, Positions, has_four
from qship.runtimes.browser.tab import BLANK_PAGE
from tests.tiny_tflite import linear_player
from web_demo.cli import main
from web_demo.server import SiteServer
from web_demo.site import script_folders

_RNG = np.random.default_rng(0)
WEIGHTS, BIAS = _RNG.normal(0, 0.1, (7, 42)), _RNG.normal(0, 0.1, 7)
TIMEOUT_MS = 60_000
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
WON_GAME = "12233434464"
LOVES_COLUMN_7 = (np.zeros((7, 42)), np.arange(7))
on_both_engines = pytest.mark.parametrize("engine", ["compiled", "litert"])
on_litert = pytest.mark.parametrize("engine", ["litert"])
# The page holds each reply back for a moment, which would add minutes to the tests.
HURRY = """const wait = setTimeout;
    setTimeout = (action, ms, ...rest) => wait(action, ms < 500 ? 0 : ms, ...rest);"""


def position_of(moves):
    return positions_of([moves])


def positions_of(games):
    return Positions.from_moves([int(digit) - 1 for digit in game] for game in games)


def linear_q(moves):
    return WEIGHTS @ position_of(moves).boards().ravel() + BIAS


def linear_reply(moves):
    return str(np.where(position_of(moves).legal()[0], linear_q(moves), -np.inf).argmax() + 1)


def game_ending_in(result):
    """A whole game against the linear opponent, found with Python's rules."""
    rng = np.random.default_rng(0)
    while True:
        moves = ""
        while not has_four((position := position_of(moves)).opponent)[0] and len(moves) < CELLS:
            choices = position.legal()[0] & (~position.winning_moves()[0] | (result == "win"))
            own = str(np.where(choices, rng.random(7), position.legal()[0] - 2.0).argmax() + 1)
            moves += linear_reply(moves) if len(moves) % 2 else own
        won = has_four(position.opponent)[0]
        if result == ("draw" if not won else "win" if len(moves) % 2 else "loss"):
            return moves


def requested(name):
    """A pattern for `route`. The page adds its build to each address."""
    return f"**/{name}*"


def write_linear(path, weights=WEIGHTS, bias=BIAS, batch=1):
    path.write_bytes(linear_player(weights, bias, batch)[0])
    return path


def build(*words):
    return main(["build", *map(str, words)], "web_demo")


def put_model(site, content):
    (site / "model.tflite").write_bytes(content)
    manifest = json.loads((site / "qship-site.json").read_text())
    manifest["model"] |= {"bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}
    (site / "qship-site.json").write_text(json.dumps(manifest))


def check_and_play(visitor, url, precision):
    visitor.open(url)
    assert visitor.text("#check") == "Self-check passed", visitor.text("#check-detail")
    assert visitor.text("#model-size").endswith(f", {precision}")
    assert len(visitor.play("4")) == 2
    return visitor.text("#check-detail")


@contextmanager
def serving(folder):
    with SiteServer("127.0.0.1", 0) as server:
        server.root = folder.resolve()
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Modules:
    """A blank page in a site's folder, in which the exports of the page's sources are globals."""

    NAMES = ("address", "analysis", "engine", "openings", "players", "proof", "rules", "search", "solver")

    def __init__(self, page, url):
        self.page = page
        for path in (path for folder in script_folders() for path in folder.glob("*.js")):
            if path.name != "worker.js":
                page.route(f"**/{path.name}", lambda route, _, path=path: route.fulfill(path=path))
        page.route("**/blank", lambda route: route.fulfill(content_type="text/html", body=BLANK_PAGE))
        page.goto(f"{url}blank")
        self.call(
            "for (const name of argument) Object.assign(self, await import(`./${name}.js`));", self.NAMES
        )

    def call(self, body, argument=None):
        return self.page.evaluate(f"async (argument) => {{ {body} }}", argument)


class Visitor:
    def __init__(self, browser, hurried=True, **options):
        self.context = browser.new_context(**{"reduced_motion": "reduce", **options})
        self.context.set_default_timeout(TIMEOUT_MS)
        if hurried:
            self.context.add_init_script(HURRY)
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

    def left_games(self):
        """What the list says of each, the latest first."""
        self.page.click("#show-games")
        rows = self.page.locator("#games-list li").all_text_contents()
        self.page.keyboard.press("Escape")
        return rows

    def pick_file(self, name, content):
        self.page.set_input_files("#own-file", {"name": name, "mimeType": "text/plain", "buffer": content})

    def box(self, selector):
        """Its left, top, right and bottom in the window."""
        box = self.page.locator(selector).bounding_box()
        return box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]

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
