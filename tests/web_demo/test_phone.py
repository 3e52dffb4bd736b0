"""The page on a small screen, by touch."""

import pytest

from tests.web_demo import touch
from tests.web_demo.pages import ChromiumPage
from tests.web_demo.support import PHONE, WON_GAME, linear_reply

on_both_sides = pytest.mark.parametrize("size", [(360, 640), (640, 360)])


def phone(size):
    return PHONE | {"viewport": dict(zip(("width", "height"), size, strict=True))}


@on_both_sides
def test_a_replay_shows_the_board_and_its_buttons_together(visit, url, size):
    visitor = visit(**phone(size)).open(f"{url}#moves={WON_GAME}")
    visitor.page.locator(".chip").nth(3).tap()
    for selector in (".status", ".board", ".transport"):
        _, top, right, bottom = visitor.box(selector)
        assert top >= -1 and right <= size[0] and bottom <= size[1] + 1, selector


@on_both_sides
def test_a_notice_is_in_view_stays_clear_of_the_turn_and_goes_with_the_next_move(visit, url, size):
    visitor = visit(**phone(size)).open(url)
    visitor.pick_file("holiday photo.jpeg", b"text")
    visitor.wait_for_text("#notice", "cannot be played")
    _, top, _, bottom = visitor.box("#notice")
    assert visitor.box(".status")[3] < top < bottom <= size[1]
    visitor.play("4")
    assert not visitor.page.is_visible("#notice")


def test_touch_and_layout(visit, url):
    page = ChromiumPage(visit(**PHONE).open(url).page)
    touch.check_layout(page)
    touch.check_double_taps(page)


def test_the_way_back_to_a_game_is_in_view_wherever_it_was_left(visit, url):
    visitor = visit(**phone((320, 568))).open(f"{url}#moves=4453")
    visitor.page.tap("[name=first][value=network]")
    _, top, _, bottom = visitor.box("#restore")
    assert 0 < top < bottom <= 568
    visitor.page.tap("#restore")
    assert visitor.settled() == "4453"
    assert visitor.box(".status")[1] >= -1


def test_a_double_tap_is_one_move_without_motion_too(visit, url):
    visitor = visit(hurried=False, **PHONE).open(url)
    visitor.page.evaluate("""async () => {
        const column = document.querySelector(".column");
        const later = new Promise((resolve) => setTimeout(resolve, 300));  // However slow the drawing is.
        column.click();
        await later;
        column.click();
    }""")
    assert visitor.settled() == "1" + linear_reply("1")


def test_every_target_is_44_pixels(visit, url):
    visitor = visit(**PHONE).open(f"{url}#moves=44")
    visitor.follow(f"moves={WON_GAME}")
    visitor.page.tap("#back")
    visitor.pick_file("notes.txt", b"text")
    sizes = visitor.page.eval_on_selector_all(
        "button:visible, input:visible",
        "all => all.map((each) => [each.outerHTML, Math.min(each.offsetWidth, each.offsetHeight)])",
    )
    assert len(sizes) > 30
    assert [html for html, size in sizes if size < 44] == []
