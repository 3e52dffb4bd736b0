"""The self-check, missing files, the visitor's own file, offline play and the CDN."""

import json

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.tiny_tflite import linear_player, packs_booleans
from tests.web_demo.support import (
    BIAS,
    WEIGHTS,
    build,
    hang_up,
    linear_reply,
    on_both_engines,
    on_litert,
    position_of,
    serving,
    write_linear,
)
from web_demo.runtime import CDN, FOLDER

LOVES_COLUMN_7 = (np.zeros((7, 42)), np.arange(7))
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    for (const type of ["dragover", "drop"]) {
        document.body.dispatchEvent(new DragEvent(type, { dataTransfer, bubbles: true, cancelable: true }));
    }
}"""
WASM = f"{FOLDER}/litert_wasm_internal.wasm"
HAS_COPIES = "async urls => (await Promise.all(urls.map((url) => caches.match(url)))).every(Boolean)"
KEPT_COPIES = "navigator.serviceWorker.ready.then(() => caches.keys())"


def put_unpreparable_model(site):
    (site / "model.tflite").write_bytes(content := packs_booleans()[0])
    manifest = json.loads((site / "qship-site.json").read_text())
    manifest["model"]["bytes"] = len(content)
    (site / "qship-site.json").write_text(json.dumps(manifest))


def change_a_bias(site):
    write_linear(site / "model.tflite", bias=BIAS + np.eye(7)[6] * 1e-3)


def change_a_stored_output(site):
    manifest = json.loads((site / "qship-site.json").read_text())
    manifest["check"]["expected"][0]["q"][3][2] += 1e-3
    (site / "qship-site.json").write_text(json.dumps(manifest))


FAULTS = [
    ("litert", "self-check failed", change_a_bias),
    ("litert", "not supported by pack", put_unpreparable_model),
    ("litert", "internal.wasm is not the file", lambda site: (site / WASM).write_text("<p>")),
    ("compiled", "self-check failed", change_a_stored_output),
    ("compiled", "not from the file that the module was compiled for", change_a_bias),
    ("compiled", "engine.wasm is not the file", lambda site: (site / "engine.wasm").write_text("<p>")),
    ("compiled", "model.tflite is missing", lambda site: (site / "model.tflite").unlink()),
    ("compiled", "worker.js did not load", lambda site: (site / "worker.js").unlink()),
]


@pytest.mark.parametrize(("engine", "message", "spoil"), FAULTS)
def test_a_fault_is_shown_and_play_stops(visit, site_copy, message, spoil):
    spoil(site_copy)
    with serving(site_copy) as server:
        visitor = visit().open(server.url)
    assert visitor.page.is_visible("#problem")
    assert message in visitor.text("#problem")
    assert visitor.text("#check") == ("Self-check failed" if "self-check" in message else "Not loaded")
    assert (visitor.play("4"), visitor.text("#status")) == ("", "Play has stopped")
    visitor.errors = [error for error in visitor.errors if "404" not in error]


@pytest.mark.parametrize(("status", "remedy"), [(None, "Check your connection"), (503, "Try again later")])
def test_a_failed_download_is_not_blamed_on_the_build(visit, url, status, remedy):
    visitor = visit(service_workers="block")
    visitor.context.route("**/model.tflite", lambda r: r.fulfill(status=status) if status else r.abort())
    problem = visitor.open(url).text("#problem")
    assert remedy in problem
    assert "build" not in problem
    visitor.errors.clear()


def test_a_page_opened_as_a_file_says_what_to_do(visit, linear_site):
    visitor = visit()
    visitor.page.goto((linear_site / "index.html").as_uri())
    assert "web server" in visitor.page.wait_for_selector("#problem").text_content()
    visitor.errors.clear()


def test_the_visitors_own_file(visit, url):
    visitor = visit().open(url)
    assert visitor.text("#check") == "Self-check passed"
    assert (visitor.text("#model-name"), visitor.text("#model-size")) == ("linear.tflite", "2 kB, fp32")
    assert "ms a board" in visitor.text("#model-latency")
    good = linear_player(*LOVES_COLUMN_7, batch=3)[0]
    assert not [request for request in visitor.requests if "litert" in request]
    for index, (content, reason) in enumerate(
        [
            (b"<html>", "not a TFLite file"),
            (good[:200], "cut short"),
            (good[:-40], "cut short"),
            (linear_player(WEIGHTS[:5])[0], "float32 (1,5)"),
            (linear_player(WEIGHTS * np.nan)[0], "NaN"),
        ]
    ):
        visitor.page.evaluate(DROP, [f"bad{index}", list(content)])
        visitor.wait_for_text("#notice", f"bad{index} cannot be played.")
        assert reason in visitor.text("#notice")
    game = visitor.play("1")
    assert game == "1" + linear_reply("1")

    name = "<img src=x onerror=alert(1)>.tflite"
    visitor.page.evaluate(DROP, [name, list(good)])
    visitor.wait_for_text("#model-name", name)
    assert visitor.text("#check") == "Not checked"
    assert visitor.play("2") == f"{game}27"
    visitor.page.click("#use-site-model")
    assert visitor.play("3") == f"{game}273" + linear_reply(f"{game}273")


def test_a_visitors_model_that_overflows_in_mid_game_and_is_then_lost_by_a_reload(visit, url):
    weights = np.zeros((7, 42))
    # Only this board, and none of the self-check's, matches enough cells to pass the largest float32.
    weights[2] = position_of(game := "111111777777").boards().ravel() * 3e37
    visitor = visit().open(url)
    visitor.pick_file("mine.tflite", linear_player(weights)[0])
    visitor.wait_for_text("#model-name", "mine.tflite")
    visitor.follow(f"moves={game}")
    visitor.wait_for_text("#problem", "mine.tflite cannot play on.")
    assert "infinity for column 3. Train or export it again." in visitor.text("#problem")
    assert visitor.text("#check") == "Stopped"
    visitor.page.reload()
    assert "To go on against mine.tflite" in visitor.loaded().text("#notice")
    visitor.page.reload()
    assert not visitor.loaded().page.is_visible("#notice")


@on_both_engines
def test_offline_after_one_visit_and_a_rebuild_replaces_the_copy(visit, site_copy, tmp_path, monkeypatch):
    visitor = visit()
    with serving(site_copy) as server:
        visitor.open(server.url)
        visitor.page.wait_for_function("navigator.serviceWorker.controller")
        (old,) = visitor.page.evaluate(KEPT_COPIES)

        def reply_with_the_host_gone():
            visitor.page.goto("about:blank")
            visitor.context.new_cdp_session(visitor.page).send("Network.clearBrowserCache")
            with monkeypatch.context() as patch:
                patch.setattr(server.RequestHandlerClass, "do_GET", hang_up)
                return visitor.open(f"{server.url}index.html?from=friend#moves=4").settled()

        assert reply_with_the_host_gone() == "4" + linear_reply("4") != "47"

        assert build(write_linear(tmp_path / "new.tflite", *LOVES_COLUMN_7), "-o", site_copy) == 0
        assert visitor.open(server.url).text("#model-name") == "new.tflite"
        visitor.page.evaluate("navigator.serviceWorker.ready.then(worker => worker.update()).then(() => {})")
        while old in (copies := visitor.page.evaluate(KEPT_COPIES)):
            visitor.page.wait_for_timeout(50)
        assert len(copies) == 1
        assert reply_with_the_host_gone() == "47"


def test_a_compiled_site_keeps_litert_offline_once_a_visitor_has_needed_it(visit, site_copy, monkeypatch):
    visitor, mine = visit(), linear_player(*LOVES_COLUMN_7)[0]
    with serving(site_copy) as server:
        visitor.open(server.url).pick_file("mine.tflite", mine)
        visitor.wait_for_text("#model-name", "mine.tflite")
        while not visitor.page.evaluate(HAS_COPIES, ["engine.wasm", "litert.js", WASM, f"{FOLDER}/index.js"]):
            visitor.page.wait_for_timeout(50)
        monkeypatch.setattr(server.RequestHandlerClass, "do_GET", hang_up)
        visitor.context.new_cdp_session(visitor.page).send("Network.clearBrowserCache")
        visitor.open(server.url).pick_file("mine.tflite", mine)
        visitor.wait_for_text("#model-name", "mine.tflite")
        assert visitor.play("1") == "17"


def test_a_site_built_without_npm_plays_and_says_what_it_lacks(visit, tmp_path, monkeypatch, capsys, sites):
    with monkeypatch.context() as patch:
        patch.setenv("QSHIP_CACHE", str(tmp_path / "cache"))
        patch.setenv("PATH", "")
        assert build(write_linear(tmp_path / "m.tflite"), "-o", tmp_path / "site") == 0
    assert "visitors cannot play files of theirs. npm is not installed" in capsys.readouterr().err
    with serving(tmp_path / "site") as server:
        visitor = visit().open(server.url)
        assert visitor.play("4") == "4" + linear_reply("4")
        assert not visitor.page.is_visible("#pick-file")
        visitor.page.evaluate(DROP, ["mine", list(linear_player(WEIGHTS)[0])])
        visitor.wait_for_text("#notice", "built without LiteRT.js")


@on_litert
def test_browsers_without_relaxed_simd_get_the_compat_build(visit, url):
    visitor = visit(service_workers="block")
    refuse = "WebAssembly.validate = () => false;"
    visitor.context.route(
        "**/worker.js", lambda route: route.fulfill(response=(r := route.fetch()), body=refuse + r.text())
    )
    assert visitor.open(url).text("#check") == "Self-check passed"
    assert [each.rpartition("/")[2] for each in visitor.requests if each.endswith(".wasm")] == [
        "litert_wasm_compat_internal.wasm"
    ]


@pytest.mark.parametrize("tampered", [False, True])
def test_a_cdn_site_takes_only_the_pinned_files(visit, litert_js, tmp_path, tampered):
    assert (
        build(write_linear(tmp_path / "m.tflite"), "-o", tmp_path / "site", "--cdn", "--engine", "litert")
        == 0
    )

    def answer_from_the_cache(route):
        body = (litert_js / route.request.url.removeprefix(f"{CDN}/")).read_bytes()
        body = body.replace(b"// src/", b"// SRC/") if tampered else body
        route.fulfill(body=body, headers={"Access-Control-Allow-Origin": "*"})

    visitor = visit(service_workers="block")
    visitor.context.route(lambda url: url.startswith("https:"), answer_from_the_cache)
    with serving(tmp_path / "site") as server:
        visitor.open(server.url)
    assert ("index.js is not the file" in visitor.text("#problem")) == tampered
    assert visitor.play("4") == ("" if tampered else "4" + linear_reply("4"))


@pytest.mark.parametrize(
    ("engine", "name"), [("litert", "qship-site-v1.json"), ("compiled", "qship-site-v1-compiled.json")]
)
def test_the_page_reads_a_version_1_manifest(visit, site_copy, name):
    sample = json.loads((ROOT / "tests" / "samples" / name).read_text())
    built = json.loads((path := site_copy / "qship-site.json").read_text())
    path.write_text(json.dumps(sample | {key: built[key] for key in ("runtime", "engine") if key in sample}))
    with serving(site_copy) as server:
        assert visit(service_workers="block").open(server.url).text("#check") == "Self-check passed"
