"""What must hold on a small touch screen in any browser.

`page` has `evaluate`, `wait_for`, `text`, `resize` and `double_tap`, as in pages.py.
"""

from tests.web_demo.support import WON_GAME

SIZES = [(320, 568), (360, 560), (360, 640), (640, 360)]
LONG_GAME = "561742546335725124155367633227324474711661"
# The first has one mark of each kind, and the second a missed block alone.
ANALYSED = ["moves=3131323", "moves=4141424&first=network"]
STATE = "[location.hash, ...['#status', '#games-count'].map((id) => document.querySelector(id).textContent)]"
# Where the board is, and what is out of view or cut off.
LAYOUT = """(() => {
    const box = (selector) => document.querySelector(selector).getBoundingClientRect();
    const status = box(".status");
    const faults = ["#show-games", ".status", ".board", ".actions", ".transport"].filter((selector) => {
        const { left, top, right, bottom } = box(selector);
        return left < 0 || top < 0 || right > innerWidth || bottom > innerHeight;
    });
    for (const each of document.querySelectorAll("#status, #detail, .title, .actions button")) {
        if (each.scrollWidth > each.clientWidth + 1) faults.push(each.textContent);
    }
    if (box(".words").height > status.height) faults.push(detail.textContent);
    return [[box(".board").top, box(".transport").top], faults];
})()"""


def follow(page, fragment):
    page.evaluate(f"new Promise((done) => {{ onhashchange = () => done(); location.hash = '{fragment}'; }})")


def press(page, selector):
    page.evaluate(f"document.querySelector('{selector}').click()")


def scroll(page, by):
    """Firefox scrolls on another thread, which may undo a scroll that follows a change of size."""
    page.evaluate(
        f"""(async (goal) => {{
            for (let still = 0, frame = 0; still < 6 && frame < 600; frame++) {{
                still = Math.abs(scrollY - goal) < 1 ? still + 1 : (scrollTo(0, goal), 0);
                await new Promise(requestAnimationFrame);
            }}
        }})(scrollY + {by})"""
    )


def centre(page, selector):
    return page.evaluate(
        f"""(({{ x, y, width, height }}) => [x + width / 2, y + height / 2].map(Math.round))(
            document.querySelector('{selector}').getBoundingClientRect())"""
    )


def check_layout(page):
    """Through a replay and an analysis, the game stays in view, whole and still."""
    layouts = {size: [] for size in SIZES}

    def measure():
        for size, seen in layouts.items():
            page.resize(*size)
            seen.append(page.evaluate(f"(scrollTo(0, 0), {LAYOUT})"))

    follow(page, "moves=44")
    follow(page, f"moves={LONG_GAME[:-2]}")
    measure()
    press(page, "#back")
    measure()
    for game in ANALYSED:
        follow(page, game)
        press(page, "#analyse")
        page.wait_for("document.querySelector('#detail').textContent.includes('would have')")
        measure()
    for size, seen in layouts.items():
        assert seen == [[seen[0][0], []]] * len(seen), (size, seen)


def check_double_taps(page):
    """The first tap moves the page or takes its own control away, so the second lands on another."""
    page.resize(360, 640)
    follow(page, f"moves={WON_GAME}")
    press(page, "#dismiss")
    page.evaluate("void addEventListener('pointerdown', ({ target }) => { self.touched = target; })")

    # The move lies where a button under the board will be, once the board has scrolled into view.
    scroll(page, "document.querySelector('#play').getBoundingClientRect().top")
    y, chip = centre(page, "#new-game")[1], "#log li:nth-child(1) button"
    scroll(page, centre(page, chip)[1] - y)
    before = page.evaluate(STATE)
    page.double_tap(*centre(page, chip))
    page.wait_for("Boolean(self.touched?.closest('#new-game'))")
    assert page.evaluate(STATE) == [before[0], "Replay: move 1 of 11", before[2]]

    press(page, "#new-game")
    page.resize(360, 560)
    scroll(page, "-scrollY")
    page.double_tap(*centre(page, "#restore"))
    page.wait_for("self.touched.closest('.transport') !== null")
    assert page.evaluate(STATE) == [before[0], "You win!", before[2]]

    page.double_tap(*centre(page, "#back"))
    page.wait_for("document.querySelector('#status').textContent === 'Replay: move 9 of 11'")
