"""The self-check, missing files, the visitor's own file and the CDN."""

import json

import numpy as np
import pytest

from tests.conftest import ROOT
from tests.tiny_tflite import linear_player, packs_booleans
from tests.web_demo.support import (
    BIAS,
    LOVES_COLUMN_7,
    WEIGHTS,
    build,
    linear_reply,
    on_litert,
    position_of,
    put_model,
    requested,
    serving,
    write_linear,
)
from web_demo.runtime import CDN, FOLDER

DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    for (const type of ["dragover", "drop"]) {
        document.body.dispatchEvent(new DragEvent(type, { dataTransfer, bubbles: true, cancelable: true }));
    }
}"""
WASM = f"{FOLDER}/litert_wasm_internal.wasm"


def change_a_bias(site):
    put_model(site, linear_player(WEIGHTS, BIAS + np.eye(7)[6] * 1e-3)[0])


def change_a_stored_output(site):
    manifest = json.loads((site / "qship-site.json").read_text())
    manifest["check"]["expected"][0]["q"][3][2] += 1e-3
    (site / "qship-site.json").write_text(json.dumps(manifest))


FAULTS = [
    ("litert", "self-check failed", change_a_bias),
    ("litert", "not supported by pack", lambda site: put_model(site, packs_booleans()[0])),
    ("litert", "internal.wasm is not the file", lambda site: (site / WASM).write_text("<p>")),
    ("compiled", "self-check failed", change_a_stored_output),
    ("compiled", "not from the file that the module was compiled for", change_a_bias),
    ("compiled", "engine.wasm is not the file", lambda site: (site / "engine.wasm").write_text("<p>")),
    ("compiled", "model.tflite is not the", lambda site: write_linear(site / "model.tflite", -WEIGHTS)),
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
    visitor.context.route(
        requested("model.tflite"), lambda r: r.fulfill(status=status) if status else r.abort()
    )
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


def test_a_visitors_model_that_overflows_in_mid_game(visit, url):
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
    visitor.page.click("#problem-site-model")
    assert visitor.play("4") == f"{game}4" + linear_reply(f"{game}4")


def test_after_a_reload_no_other_model_replies_in_place_of_the_visitors(visit, url):
    visitor, mine = visit().open(url), linear_player(*LOVES_COLUMN_7)[0]
    page = visitor.page

    def reload_at(moves):
        page.evaluate("moves => history.replaceState(null, '', `#moves=${moves}`)", moves)
        page.reload()
        return visitor.loaded().settled()

    visitor.pick_file("mine.tflite", mine)
    visitor.wait_for_text("#model-name", "mine.tflite")
    assert reload_at("4") == "47" != "4" + linear_reply("4")

    visitor.pick_file("large.tflite", mine + bytes(3_000_000))
    visitor.wait_for_text("#model-name", "large.tflite")
    assert reload_at("4") == "4"
    assert "This game is against large.tflite." in visitor.text("#problem")
    with page.expect_file_chooser() as chooser:
        page.click("#problem-pick-file")
    chooser.value.set_files({"name": "mine.tflite", "mimeType": "text/plain", "buffer": mine})
    visitor.wait_for_text("#log", "47")

    page.click("#use-site-model")
    assert page.evaluate("document.activeElement.id") == "pick-file"
    assert reload_at("4") == "4" + linear_reply("4")


def test_the_released_pages_note_of_a_visitors_file_is_honoured(visit, url):
    visitor = visit()
    visitor.context.add_init_script("sessionStorage[`qship own file ${location.pathname}`] = 'old.tflite'")
    assert visitor.open(f"{url}#moves=4").settled() == "4"
    assert "against old.tflite" in visitor.text("#problem")
    visitor.page.click("#problem-site-model")
    assert visitor.settled() == "4" + linear_reply("4")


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
        requested("worker.js"),
        lambda route: route.fulfill(response=(r := route.fetch()), body=refuse + r.text()),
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
