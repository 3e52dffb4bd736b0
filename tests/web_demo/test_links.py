"""Links as they arrive after mail and chat programs have handled them."""

from tests.web_demo.support import WON_GAME, linear_reply

FULL = "#moves=445&first=network&level=easy"
PLAIN = {
    FULL: FULL,
    "#moves=445&amp;first=network&amp;amp;level=easy": FULL,
    "#moves=445&#38;first=network;level=easy": FULL,
    "#moves%3D445%26first%3Dnetwork%26level%3Deasy": FULL,
    "#moves%253D445%2526amp%253Bfirst=network&level=easy": FULL,
    "#Level=Easy&FIRST=Network&Moves=445": FULL,
    f"{FULL}).": FULL,
    f"{FULL}?utm_source=chat&fbclid=Ab3": FULL,
    "#move=4453": "#moves=4453",
    "#4453": "#moves=4453",
    "#moves=44%2053&first=you": "#moves=4453",
    "#moves=4453.)": "#moves=4453",
    "#moves=4453%E2%80%9D,": "#moves=4453",
    "#moves=4453%25E2%2580%2599": "#moves=4453",
    "#moves=4453&quot;&gt;": "#moves=4453",
    "#moves=44%E2%80%8B53%0D%0A": "#moves=4453",
    "#moves=4453%E3%80%82": "#moves=4453",
    f"{FULL}**?!": FULL,
    "#moves=445.": "#moves=445",
    "#moves=4453#moves=4453": "#moves=4453",
    "#": "",
}
CUT = {
    "#moves=43653&": "#moves=43653&first=network",
    "#moves=43653&am": "#moves=43653&first=network",
    "#moves=43653%2": "#moves=43653&first=network",
    "#moves=43653&fir": "#moves=43653&first=network",
    "#moves=43653&first=).": "#moves=43653&first=network",
    "#moves=43653&first=y": "#moves=43653",
    "#moves=44&first=netw": "#moves=44&first=network",
    "#moves=44&level=se": "#moves=44&level=search",
    "#moves=445&level=e": "#moves=445&level=easy",
    "#moves=4453...": "#moves=4453",
    "#moves=4453%E2%80%A6": "#moves=4453",
    "#mov": "",
}
BAD = {
    "#moves=4445133&first=me": "“first” must be",
    "#moves=4445133&frist=network": "“frist” is not",
    "#mvoes=4453": "“mvoes” is not",
    "#moves=44&moves=45": "given twice",
    "#moves=44.53": "move 3 is “.”",
    "#moves=448": "move 3 is “8”",
    "#moves=1111111": "column 1, which is full",
    f"#moves={WON_GAME}1": "after the end",
    "#level=hard": "“level” must be",
}
READ = """return argument.map((hash) => {
    try {
        const setup = readAddress(hash);
        return (setup.cut ? "cut " : "") + writeAddress(setup);
    } catch (error) {
        return error.message;
    }
});"""


def test_a_link_is_read_where_its_meaning_is_plain_and_refused_elsewhere(modules, linear_site):
    page = modules(linear_site)
    assert dict(zip(PLAIN, page.call(READ, list(PLAIN)), strict=True)) == PLAIN
    assert page.call(READ, list(CUT)) == [f"cut {link}" for link in CUT.values()]
    for (link, reason), got in zip(BAD.items(), page.call(READ, list(BAD)), strict=True):
        assert reason in got, link


def test_links_restore_games_and_bad_ones_are_explained(visit, url):
    visitor = visit().open(f"{url}?moves=445")
    assert visitor.settled() == "445" + linear_reply("445")
    visitor.follow("move=4&amp;first=network&level=easy")
    assert visitor.settled() == "4"
    assert visitor.page.url == f"{url}#moves=4&first=network&level=easy"
    assert visitor.page.is_checked("[name=first][value=network]")
    assert visitor.page.is_checked("[name=level][value=easy]")
    visitor.follow("moves=43653&")
    assert visitor.settled() == "43653"
    assert "cut short. It has opened with the network as the first player." in visitor.text("#notice")
    visitor.follow("moves=<b>")
    assert visitor.page.is_visible("#notice")
    assert "not a valid game: move 1 is “<”" in visitor.text("#notice")
    assert (visitor.settled(), visitor.page.url) == ("", url)
