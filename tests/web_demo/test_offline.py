"""The offline copy, against bad hosts and rebuilds."""

import itertools
import shutil

import pytest

from tests.conftest import ROOT
from tests.tiny_tflite import linear_player
from tests.web_demo.hosts import (
    EVERY_FILE,
    bad_host,
    breaks_off,
    ends_early,
    hangs,
    is_overloaded,
    send,
    stalls,
)
from tests.web_demo.support import (
    LOVES_COLUMN_7,
    TIMEOUT_MS,
    build,
    linear_reply,
    on_both_engines,
    write_linear,
)
from web_demo.runtime import FOLDER

FILES = ["index.html", "page.css", "main.js", "worker.js", "qship-site.json", "model.tflite", "engine.wasm"]
OLD, NEW = ("linear.tflite", "4" + linear_reply("4")), ("new.tflite", "47")
STORED = """async () => {
    const all = await Promise.all((await caches.keys()).map((name) => caches.open(name)));
    return (await Promise.all(all.map((cache) => cache.keys()))).flat().map(({ url }) => url);
}"""
TIME_THE_FIRST_REPLY = """new MutationObserver(() => {
    if (document.querySelector("#discs")?.children.length === 2) self.repliedAt ??= performance.now();
}).observe(document, { subtree: true, childList: true })"""
VISITS = itertools.count()


@pytest.fixture(scope="module")
def rebuilt(tmp_path_factory, sites):
    """The site of another model of the same size."""
    folder = tmp_path_factory.mktemp("rebuilt")
    assert build(write_linear(folder / "new.tflite", *LOVES_COLUMN_7), "-o", folder / "site") == 0
    return folder / "site"


def opponent(visitor, host):
    """Who replies on a new visit, and how."""
    visitor.open(f"{host.url}index.html?visit={next(VISITS)}#moves=4")
    assert visitor.text("#check") == "Self-check passed", visitor.text("#problem")
    return visitor.text("#model-name"), visitor.settled()


def with_copy(visitor, host):
    visitor.open(host.url).page.wait_for_function("navigator.serviceWorker.controller")
    return visitor


def clear_http_cache(visitor):
    visitor.context.new_cdp_session(visitor.page).send("Network.clearBrowserCache")


def set_patience(site, milliseconds):
    """A short one saves waiting. A long one leaves only the files to decide, however busy the computer is."""
    script = (site / "service-worker.js").read_text()
    assert "PATIENCE_MS = 3000" in script
    (site / "service-worker.js").write_text(
        script.replace("PATIENCE_MS = 3000", f"PATIENCE_MS = {milliseconds}")
    )


def upload(source, site, without=("service-worker.js",)):
    shutil.copytree(source, site, dirs_exist_ok=True, ignore=shutil.ignore_patterns(FOLDER, *without))


@on_both_engines
def test_a_game_is_playable_within_seven_seconds_when_the_whole_host_hangs(visit, linear_site):
    with bad_host(linear_site) as host:
        visitor = with_copy(visit(), host)
        visitor.context.add_init_script(TIME_THE_FIRST_REPLY)
        opponent(visitor, host)
        unhindered = visitor.page.evaluate("repliedAt")
        clear_http_cache(visitor)
        with host.failing(hangs, EVERY_FILE):
            assert opponent(visitor, host) == OLD
    # The second bound is for a computer so busy that even an unhindered visit takes over two seconds.
    assert visitor.page.evaluate("repliedAt") < max(7000, 3000 + 2 * unhindered)


def test_whatever_file_of_a_rebuild_stalls_or_hangs_the_old_copy_plays(visit, site_copy, rebuilt):
    set_patience(site_copy, 200)
    with bad_host(site_copy) as host:
        visitor = with_copy(visit(), host)
        upload(rebuilt, site_copy)
        for fault, name in itertools.product((stalls, hangs), FILES):
            with host.failing(fault, name):
                assert opponent(visitor, host) == OLD, (fault, name)


def test_a_rebuild_shows_only_once_every_file_of_it_has_come_whole(visit, linear_site, site_copy, rebuilt):
    def is_not_uploaded_yet(handler, path):
        send(handler, linear_site / path.name)

    set_patience(site_copy, TIMEOUT_MS)
    with bad_host(site_copy) as host:
        visitor = with_copy(visit(), host)
        upload(rebuilt, site_copy)
        faults = itertools.product((breaks_off, is_not_uploaded_yet, ends_early), FILES)
        for fault, name in [(is_overloaded, "index.html"), *faults]:
            with host.failing(fault, name):
                assert opponent(visitor, host) == OLD, (fault, name)
        assert opponent(visitor, host) == NEW
        clear_http_cache(visitor)
        with host.failing(breaks_off, EVERY_FILE):
            assert opponent(visitor, host) == NEW


def test_a_rebuild_on_a_slow_host_is_announced_and_shows_on_the_next_load(visit, site_copy, rebuilt):
    def is_slow(handler, path):
        hangs(handler, path)
        handler.do_GET()

    set_patience(site_copy, 200)
    with bad_host(site_copy) as host:
        visitor = with_copy(visit(), host)
        upload(rebuilt, site_copy)
        with host.failing(is_slow, "model.tflite"):
            assert opponent(visitor, host) == OLD
        visitor.wait_for_text("#notice", "newer version")
        assert opponent(visitor, host) == NEW


def test_a_change_of_engine_an_edit_and_another_site_all_reach_the_visitor(visit, site_copy, sites, rebuilt):
    set_patience(site_copy, TIMEOUT_MS)
    with bad_host(site_copy) as host:
        visitor = with_copy(visit(), host)
        for site in (rebuilt, sites["litert"]):
            upload(site, site_copy)
            opponent(visitor, host)
        clear_http_cache(visitor)
        with host.failing(breaks_off, EVERY_FILE):
            assert opponent(visitor, host) == OLD
        assert "LiteRT" in visitor.text("#model-runtime")
        assert sum("model.tflite" in url for url in visitor.page.evaluate(STORED)) == 2

        page = site_copy / "index.html"
        page.write_text(page.read_text().replace("<h1>Connect 4", "<h1>Mine"))
        assert visitor.open(host.url).text("h1") == "Mine"
        page.write_text("<link rel=icon href=data:,><h1>Another site</h1>")
        visitor.page.goto(host.url)
        assert visitor.text("h1") == "Another site"


def test_a_compiled_site_keeps_litert_once_a_visitor_has_needed_it(visit, linear_site):
    with bad_host(linear_site) as host:
        visitor = with_copy(visit(), host)
        assert not any("litert" in url for url in visitor.page.evaluate(STORED))
        visitor.pick_file("mine.tflite", linear_player(*LOVES_COLUMN_7)[0])
        while sum("litert" in url for url in visitor.page.evaluate(STORED)) < 4:
            visitor.page.wait_for_timeout(50)
        clear_http_cache(visitor)
        with host.failing(breaks_off, EVERY_FILE):
            visitor.open(host.url)
            assert (visitor.text("#model-name"), visitor.play("1")) == ("mine.tflite", "17")


@pytest.mark.parametrize("stale", ["model.tflite", "index.html"])
def test_a_visitor_with_the_released_service_worker_is_upgraded(visit, site_copy, rebuilt, stale):
    """That worker answers each failing file from its own copy, and so mixes builds."""
    shutil.copy(ROOT / "tests" / "samples" / "service-worker-v1.js", site_copy / "service-worker.js")
    (site_copy / "index.html").write_text(
        "<link rel=icon href=data:,><script type=module src=main.js></script>"
    )
    (site_copy / "main.js").write_text(
        "navigator.serviceWorker.register('service-worker.js?with=engine.wasm')"
    )
    visitor, failed = visit(), set()

    def fails_once(handler, path):
        failed.add(path.name)
        host.faults.clear()
        is_overloaded(handler, path)

    with bad_host(site_copy) as host:
        visitor.page.goto(host.url)
        visitor.page.wait_for_function("navigator.serviceWorker.controller")
        upload(rebuilt, site_copy, without=())
        with host.failing(fails_once, stale):
            assert opponent(visitor, host) == NEW
        assert failed == {stale}
        while any(url.endswith("model.tflite") for url in visitor.page.evaluate(STORED)):
            visitor.page.wait_for_timeout(50)
        clear_http_cache(visitor)
        with host.failing(breaks_off, EVERY_FILE):
            assert opponent(visitor, host) == NEW
    if stale == "index.html":
        visitor.errors.clear()  # The new script has thrown on the old page.
