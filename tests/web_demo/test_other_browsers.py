"""The page in Firefox and WebKit, through the drivers that `verify --browser` uses."""

import pytest

from qship.runtimes.browser.tab import ENGINES
from tests.browser_support import skip_where_allowed
from tests.web_demo import touch
from tests.web_demo.hosts import EVERY_FILE, bad_host, breaks_off, stalls
from tests.web_demo.pages import FirefoxPage, Page
from tests.web_demo.support import game_ending_in, on_both_engines


@pytest.fixture(scope="module", params=["firefox", "webkit"])
def page(request):
    with skip_where_allowed(request.param), ENGINES[request.param]() as window:
        yield (FirefoxPage if request.param == "firefox" else Page)(window)


@on_both_engines
def test_loading_a_whole_game_its_analysis_and_offline_use(page, engine, linear_site):
    game = game_ending_in("loss")
    with bad_host(linear_site) as host:
        page.open(url := host.url)
        assert engine in page.text("#model-runtime").lower()
        for ply in range(0, len(game), 2):
            assert page.play(game[ply]) == game[: ply + 2]
        assert page.text("#status") == "The network wins"
        page.wait_for("document.querySelector('#log .decisive') !== null")

        page.wait_for("Boolean(navigator.serviceWorker.controller)")
        with (
            host.failing(stalls, EVERY_FILE) if engine == "compiled" else host.failing(breaks_off, EVERY_FILE)
        ):
            page.open(f"{url}#level=search&moves=1727")
            assert page.play("3") == "172734"


@pytest.mark.parametrize("page", ["firefox"], indirect=True)
def test_touch_and_layout(page, url):
    page.open(url)
    touch.check_layout(page)
    touch.check_double_taps(page)
