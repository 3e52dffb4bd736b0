"""The page as a visitor uses it."""

import numpy as np
import pytest

from qship import NotInstalledError
from tests.browser_support import skip_outside_ci
from tests.conftest import ROOT
from tests.web_demo.support import (
    PHONE,
    WON_GAME,
    game_ending_in,
    linear_q,
    linear_reply,
    on_both_engines,
    requested,
)

MISSED_BLOCK = "4141424"


def shown_values(page):
    page.wait_for_selector(".value:not(:empty)")
    texts = page.locator(".value").all_text_contents()
    return np.array([float(text.replace("\N{MINUS SIGN}", "-") or "nan") for text in texts])


@pytest.mark.parametrize(
    ("result", "headline", "device"),
    [("win", "You win!", "mouse"), ("loss", "The network wins", "touch"), ("draw", "a draw", "keys")],
)
def test_a_whole_game(visit, url, result, headline, device):
    game = game_ending_in(result)
    visitor = visit(**PHONE if device == "touch" else {}).open(url)
    for ply in range(0, len(game), 2):
        if device == "keys":
            visitor.page.keyboard.press(game[ply])
        else:
            getattr(visitor.column(game[ply]), "tap" if device == "touch" else "click")()
        assert visitor.settled() == game[: ply + 2]
    assert headline in visitor.text("#status")
    assert f"played column {game[-1]}." in visitor.text("#announcer")
    assert headline in visitor.text("#announcer")
    assert bool(visitor.page.get_attribute("#winning-line", "d")) == (result != "draw")
    assert visitor.page.get_attribute("#last-move", "d").startswith(f"M{int(game[-1]) * 100 - 50},")
    assert [visitor.play(digit) for digit in "17"] == [game, game]
    assert all(
        request.removeprefix("blob:").startswith(url.partition("my%20")[0]) for request in visitor.requests
    )


@on_both_engines
def test_the_first_move_is_taken_while_the_runtime_loads_and_no_webgpu_is_needed(visit, url):
    visitor, held = visit(service_workers="block"), []
    visitor.context.route(requested("*.wasm"), lambda route: held.append(route))
    no_webgpu = """delete WorkerNavigator.prototype.gpu;
        for (const name of Object.getOwnPropertyNames(self)) if (name.startsWith("GPU")) delete self[name];"""
    visitor.context.route(
        requested("worker.js"),
        lambda route: route.fulfill(response=(r := route.fetch()), body=no_webgpu + r.text()),
    )
    visitor.page.goto(url)
    visitor.page.keyboard.press("4")
    visitor.page.wait_for_function("document.querySelector('#progress').value > 0")
    assert visitor.page.is_visible("#progress")
    assert (visitor.text("#log"), visitor.text("#status")) == ("4", "Loading the network…")
    while not held:
        visitor.page.wait_for_timeout(20)
    held[0].continue_()
    assert visitor.settled() == "4" + linear_reply("4")
    assert not visitor.page.is_visible("#progress")


def test_starting_undoing_and_going_back_to_an_abandoned_game(visit, url):
    visitor = visit().open(url)
    page = visitor.page
    first = visitor.play("1")
    visitor.play("2")
    page.click("#undo")
    assert visitor.settled() == first
    page.check("[name=first][value=network]")
    assert visitor.settled() == linear_reply("")
    assert page.is_disabled("#undo")
    page.go_back()
    page.wait_for_selector("[name=first][value=you]:checked")
    assert visitor.settled() == first
    visitor.follow(f"moves={WON_GAME}")
    page.click("#undo")
    assert visitor.settled() == WON_GAME[:-1]
    page.click("#new-game")
    assert visitor.settled() == ""
    visitor.column(1).focus()
    page.keyboard.press("ArrowLeft")
    assert visitor.play("Enter") == "7" + linear_reply("7")


def test_every_game_that_was_left_can_be_reached_again(visit, url):
    visitor = visit().open(f"{url}#moves=4453")
    page = visitor.page
    assert not page.is_visible("#show-games")
    page.check("[name=first][value=network]")
    page.check("[name=first][value=you]")
    page.click("#restore")
    assert (visitor.settled(), page.is_visible("#show-games")) == ("4453", False)

    visitor.follow(f"moves={MISSED_BLOCK}&first=network&level=easy")
    visitor.follow(f"moves={WON_GAME}")
    page.click("#undo")  # It leaves the finished game.
    page.click("#undo")
    visitor.follow("moves=9")
    visitor.play("1")
    page.goto("about:blank")
    assert visitor.open(url).left_games() == [
        "Unfinished You started · 2 moves · network level",
        "Unfinished You started · 8 moves · network level",
        "You won You started · 11 moves · network level",
        "The network won The network started · 7 moves · easy level",
        "Unfinished You started · 4 moves · network level",
    ]
    reached = []
    for _ in range(6):
        page.click("#show-games")
        page.keyboard.press("1")  # The board is out of reach behind the list.
        page.locator("#games-list button").last.click()
        reached.append(visitor.settled())
    assert reached == ["4453", MISSED_BLOCK, WON_GAME, WON_GAME[:8], "1" + linear_reply("1"), "4453"]


def test_a_game_that_was_left_is_kept_where_storage_is_blocked(visit, url):
    visitor = visit()
    visitor.context.add_init_script(
        "Object.defineProperty(self, 'sessionStorage', { get() { throw new Error('Blocked'); } })"
    )
    visitor.open(f"{url}#moves=4453").page.click("#new-game")
    visitor.page.click("#restore")
    assert visitor.settled() == "4453"


def test_the_move_that_lost_the_game_is_marked_and_shown(visit, url):
    """After 4 4 3, only 2 and 5 stop an open three."""
    visitor = visit().open(f"{url}#moves=4433225")
    visitor.wait_for_text("#analysis", "The network lost the game at move 4, in column 3.")
    assert visitor.page.locator("#log .decisive").get_attribute("aria-label").startswith("Move 4: network")
    visitor.page.click("#analyse")
    better = visitor.text(".hinted .number")
    assert better in "25"
    verdict = f"The losing move. Column {better} would have saved it. Replay: move 4 of 7"
    assert visitor.text("#announcer") == verdict
    visitor.page.click("#values")
    np.testing.assert_allclose(shown_values(visitor.page), linear_q("443"), atol=0.0051)
    assert "its own choices at move 4" in visitor.text("#legend")
    visitor.page.check("[name=level][value=easy]")
    assert visitor.text("#announcer") == verdict
    visitor.page.click("#forward")
    np.testing.assert_allclose(shown_values(visitor.page), linear_q("44332"), atol=0.0051)
    visitor.page.click("#resume")
    visitor.page.click("#undo")
    assert not visitor.page.is_visible("#analysis")
    assert visitor.page.locator(".decisive").count() == 0


def test_a_missed_block_is_shown_too_where_the_game_was_lost_already(visit, url):
    visitor = visit().open(f"{url}#moves={MISSED_BLOCK}&first=network")
    visitor.page.click("#analyse")
    visitor.wait_for_text("#status", "move 6 of 7")
    assert visitor.text("#detail") == "Lost from the start, but column 4 would have held out longer."
    assert "lost from the opening move" in visitor.text("#analysis")
    assert "Move 6, in column 2, lost sooner" in visitor.text("#analysis")


def test_analysis_steps_through_both_marks(visit, url):
    visitor = visit().open(f"{url}#moves=3131323")
    visitor.page.wait_for_selector("#log .decisive")
    seen = []
    for _ in range(3):
        visitor.page.click("#analyse")
        seen.append((visitor.text("#analyse"), visitor.text("#status")))
    assert seen[0] == seen[2] != seen[1] == ("2 of 2", "Replay: move 6 of 7")
    assert seen[0][0] == "1 of 2"


def test_an_analysis_that_takes_long_says_so_beside_the_board(visit, url):
    visitor = visit().open(f"{url}#moves=724141414")
    visitor.page.click("#analyse")
    assert visitor.text("#detail") == "Looking for the move that decided the game…"
    visitor.page.click("#undo")
    assert visitor.text("#detail") == "The network played column 1."


def test_the_focus_stays_on_the_page_and_a_held_key_acts_once(visit, url):
    visitor = visit().open(f"{url}#moves=4453")
    page = visitor.page

    def hold(selector, key="Enter"):
        page.focus(selector)
        for _ in range(4):
            page.keyboard.down(key)
            page.wait_for_selector("#play:not([data-state=network])")
        page.keyboard.up(key)
        return page.evaluate("document.activeElement.id || document.activeElement.ariaLabel")

    hold("#back")
    assert visitor.text("#status") == "Replay: move 0 of 4"
    assert hold("#resume").startswith("Column 4")
    assert visitor.settled() == "4453"
    hold(".column >> nth=0")
    assert visitor.settled() == "44531" + linear_reply("44531")
    hold("#undo")
    assert visitor.settled() == "4453"
    hold("[name=first][value=you]", "ArrowRight")
    assert page.is_checked("[name=first][value=network]")
    assert hold("#restore").startswith("Column 4")
    assert visitor.settled() == "4453"

    page.focus("#hint")
    visitor.follow(f"moves={WON_GAME}")
    assert page.evaluate("document.activeElement.id") == "analyse"
    assert hold("#dismiss").startswith("Column 4")
    hold("#show-games")
    assert hold("#games-list button") == "show-games"


def test_values_hint_and_replay(visit, url):
    game = "44444431"
    visitor = visit().open(f"{url}#moves={game}")
    page = visitor.page
    assert visitor.play("4") == game
    assert "Column 4 is full" in visitor.text("#announcer")
    assert page.locator(".refused .number").text_content() == "4"
    assert page.locator(".value").all_text_contents() == [""] * 7
    page.click("#values")
    page.click("#hint")
    visitor.wait_for_text("#detail", f"try column {linear_reply(game)}")
    np.testing.assert_allclose(
        shown_values(page), np.where(np.arange(7) == 3, np.nan, linear_q(game)), atol=0.0051
    )

    page.locator(".chip").nth(5).click()
    page.keyboard.press("1")
    assert (visitor.text("#status"), page.locator("#discs use").count()) == ("Replay: move 6 of 8", 6)
    assert page.is_disabled("#undo")
    page.dispatch_event("#undo", "click")
    page.click("#replay")
    visitor.wait_for_text("#status", "Your turn")
    assert visitor.settled() == game


def test_hurried_input_never_corrupts_a_game(visit, url):
    """Every state on the way must be a game in which each of the network's moves is its own."""
    visitor = visit().open(url)
    visitor.page.evaluate("for (let i = 0; i < 20; i++) document.querySelectorAll('.column')[i % 7].click()")
    assert visitor.settled() == "1" + linear_reply("1")
    seen = visitor.page.evaluate("""async () => {
        const seen = new Set();
        const buttons = [...document.querySelectorAll(".column, #undo, #new-game, #hint, #back, #resume")];
        const log = document.querySelector("#log");
        const observer = new MutationObserver(() => seen.add(log.textContent));
        observer.observe(log, { subtree: true, childList: true });
        for (let step = 0, seed = 1; step < 200 || seen.size < 30; step++) {
            seed = (seed * 16807) % 2147483647;
            buttons[seed % buttons.length].click();
            if (seed % 5 < 3) await new Promise((resolve) => setTimeout(resolve, seed % 7));
        }
        document.querySelector("#resume").click();
        return [...seen];
    }""")
    for moves in [*seen, visitor.settled()]:
        assert all(moves[ply] == linear_reply(moves[:ply]) for ply in range(1, len(moves), 2))


@pytest.mark.parametrize("button", ["undo", "new-game"])
def test_a_search_that_was_interrupted_never_lands(visit, url, button):
    visitor = visit().open(f"{url}#level=search")
    status = visitor.page.evaluate(
        """button => {
            const columns = document.querySelectorAll(".column");
            columns[0].click();
            const status = document.querySelector("#status").textContent;
            document.getElementById(button).click();
            columns[6].click();
            return status;
        }""",
        button,
    )
    assert "thinking" in status
    moves = visitor.settled()
    assert (moves[0], len(moves)) == ("7", 2)


def test_discs_fall_unless_motion_is_reduced(visit, url):
    visitor = visit().open(url)
    count = "document.querySelector('.column').click(), document.getAnimations().length"
    assert visitor.page.evaluate(count) == 0
    visitor.settled()
    visitor.page.emulate_media(reduced_motion="no-preference")
    assert visitor.page.evaluate(count) > 0


@pytest.mark.parametrize(("scheme", "device"), [("light", PHONE), ("dark", {})])
def test_axe_finds_no_fault_and_nothing_overflows(visit, url, scheme, device):
    axe = ROOT / "node_modules" / "axe-core" / "axe.min.js"
    with skip_outside_ci():
        if not axe.exists():
            raise NotInstalledError("axe-core is not installed: run `npm ci`.")
    visitor = visit(color_scheme=scheme, **device).open(url)
    page = visitor.page
    page.add_script_tag(path=axe)

    def check():
        assert page.evaluate("axe.run().then(r => r.violations.map(v => [v.id, v.nodes[0].html]))") == []
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]

    check()
    visitor.follow("moves=44444431")
    page.click("#values")
    page.click("#hint")
    visitor.wait_for_text("#detail", "Hint")
    check()
    visitor.follow(f"moves={WON_GAME}")
    check()
    page.click("#analyse")
    visitor.pick_file("x" * 90, b"text")
    visitor.wait_for_text("#notice", "cannot be played")
    check()
    page.click("#new-game")
    check()
    page.click("#show-games")
    check()
