"""The builder and the server, without a browser."""

import gzip
import hashlib
import http.client
import json
import socket
import subprocess
import sys
from unittest.mock import Mock
from urllib.parse import urlsplit

import numpy as np
import pytest

from export.lowering.from_tflite import read_graph
from qship import BadInputError
from qship.errors import missing_extra
from qship.formats.model_file import ModelFile
from qship.storage import folders
from tests.conftest import ROOT
from tests.tiny_tflite import linear_player, packs_booleans
from tests.web_demo.support import WEIGHTS, build, on_litert, serving, write_linear
from web_demo.cli import main
from web_demo.runtime import FOLDER, PINS

SAMPLE = ROOT / "tests" / "samples" / "qship-site-v1.json"


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def get(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request(method, path, headers={key.replace("_", "-"): value for key, value in headers.items()})
    response = connection.getresponse()
    body = response.read()
    connection.close()
    return response.status, response.headers, body


@pytest.fixture
def model(tmp_path):
    return write_linear(tmp_path / "m.tflite")


@on_litert
def test_the_folder_holds_the_tested_loader_the_licence_and_two_wasm_builds(linear_site, litert_js):
    files = contents(linear_site)
    assert set(json.loads(files["qship-site.json"])["files"]) == set(files)
    assert files["litert.js"] == (ROOT / "qship" / "runtimes" / "browser" / "litert.js").read_bytes()
    assert b"TERMS AND CONDITIONS FOR USE" in files[f"{FOLDER}/LICENSE.txt"]
    assert sum(name.endswith(".wasm") for name in files) == 2
    assert {name: (len(x), hashlib.sha256(x).hexdigest()) for name, x in contents(litert_js).items()} == PINS


@pytest.mark.parametrize(("engine", "then"), [("compiled", "litert"), ("litert", "compiled")])
def test_a_rebuild_replaces_only_its_own_files(site_copy, model, tmp_path, then):
    manifest = json.loads(SAMPLE.read_text())
    manifest["files"] = [*contents(site_copy), "../m.tflite", str(model)]
    (site_copy / "qship-site.json").write_text(json.dumps(manifest))
    (site_copy / "CNAME").write_text("mine")
    assert build(model, "-o", site_copy, "--cdn", "--engine", then) == 0
    assert build(model, "-o", tmp_path / "fresh", "--cdn", "--engine", then) == 0
    assert contents(site_copy) == contents(tmp_path / "fresh") | {"CNAME": b"mine"}
    assert not (site_copy / FOLDER).exists()


@pytest.mark.parametrize(
    "sample", [SAMPLE, SAMPLE.with_stem("qship-site-v1-compiled")], ids=["litert", "compiled"]
)
def test_a_rebuild_over_a_released_site_leaves_none_of_its_files(model, tmp_path, sites, sample):
    for name in json.loads(sample.read_text())["files"]:
        (path := tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(sample.read_bytes())
    then = "compiled" if sample == SAMPLE else "litert"
    assert build(model.rename(tmp_path / "linear.tflite"), "-o", tmp_path / "site", "--engine", then) == 0
    assert contents(tmp_path / "site") == contents(sites[then])


@pytest.mark.parametrize(
    ("place", "error"),
    [
        ("web_demo.engine.zig", missing_extra("Zig", "compile")),
        ("export.backends.wasm.compile_engine", BadInputError("It has an op that does not compile.")),
    ],
)
def test_auto_falls_back_with_a_note_and_compiled_does_not(
    model, tmp_path, monkeypatch, capsys, sites, place, error
):
    monkeypatch.setattr(place, Mock(side_effect=error))
    assert build(model, "-o", tmp_path / "site", "--cdn", "--engine", "compiled") == error.status
    assert "--engine litert" in capsys.readouterr().err
    assert not (tmp_path / "site").exists()
    assert build(model, "-o", tmp_path / "site", "--cdn") == 0
    out, notes = capsys.readouterr()
    assert "on LiteRT.js" in out
    assert error.cause in notes
    assert not (tmp_path / "site" / "engine.wasm").exists()


def test_an_engine_that_computes_something_else_is_not_shipped(model, tmp_path, monkeypatch, capsys, sites):
    without_bias = read_graph(ModelFile.of_tflite(linear_player(WEIGHTS)[0], model))
    monkeypatch.setattr("export.backends.wasm.module.read_graph", lambda _: without_bias)
    assert build(model, "-o", tmp_path / "site", "--cdn") == 0
    out, notes = capsys.readouterr()
    assert "on LiteRT.js" in out
    assert "compiled for m.tflite differs from LiteRT by up to 0." in notes


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("index.html", "mine", "index.html, which is not from an earlier build"),
        ("qship-site.json", "{", "is damaged"),
        ("qship-site.json", '{"format": "qship-site", "version": 2, "files": []}', "newer qship"),
    ],
)
def test_a_folder_that_is_not_ours_is_left_alone(model, tmp_path, capsys, name, text, message):
    (site := tmp_path / "site").mkdir()
    (site / name).write_text(text)
    assert build(model, "-o", site, "--cdn") == 2
    assert message in capsys.readouterr().err
    assert contents(site) == {name: text.encode()}


def test_a_full_disk_leaves_the_old_site(site_copy, model, monkeypatch, capsys):
    before, write = contents(site_copy), folders.write_flushed

    def write_little(path, content):
        if len(content) > 1_000_000:
            raise OSError(28, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(folders, "write_flushed", write_little)
    assert build(model, "-o", site_copy) == 2
    assert "No space left" in capsys.readouterr().err
    assert contents(site_copy) == before


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (linear_player(WEIGHTS[:5])[0], [], "q float32 (1,5)"),
        (linear_player(WEIGHTS * np.nan)[0], [], "NaN"),
        (linear_player(WEIGHTS)[0][:300], [], "cut short"),
        (packs_booleans()[0], [], "LiteRT cannot run"),
        (linear_player(WEIGHTS)[0], ["--precision", "int8"], "already exported, as fp32"),
    ],
    ids=["shape", "nan", "cut", "unpreparable", "precision"],
)
def test_a_model_that_cannot_play_is_refused(model, tmp_path, capsys, content, flags, message):
    model.write_bytes(content)
    assert build(model, "-o", tmp_path / "site", "--cdn", *flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "site").exists()


def test_without_npm_it_offers_the_cdn(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("QSHIP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", "")
    assert build(model, "-o", tmp_path / "site", "--engine", "litert") == 3
    assert "npm is not installed" in (error := capsys.readouterr().err)
    assert "--cdn" in error
    assert build(model, "-o", tmp_path / "site", "--cdn", "--engine", "litert") == 0


def test_the_server_sends_the_right_types_compressed(site_copy):
    with serving(site_copy) as server:
        for path, kind in {
            "": "text/html",
            "main.js?x=1": "text/javascript",
            "page.css": "text/css",
            f"{FOLDER}/litert_wasm_internal.wasm": "application/wasm",
        }.items():
            status, headers, body = get(server.url, f"/{path}", Accept_Encoding="gzip, br")
            assert (status, headers.get_content_type()) == (200, kind)
            assert (
                gzip.decompress(body) == (site_copy / (path.partition("?")[0] or "index.html")).read_bytes()
            )
        _, headers, body = get(server.url, "/main.js")
        assert body == (site_copy / "main.js").read_bytes()
        assert get(server.url, "/main.js", "HEAD")[1]["Content-Length"] == str(len(body))
        assert get(server.url, "/main.js", If_None_Match=headers["ETag"])[0] == 304
        (site_copy / "main.js").write_text("new")
        _, _, body = get(server.url, "/main.js", If_None_Match=headers["ETag"], Accept_Encoding="gzip")
        assert gzip.decompress(body) == b"new"


def test_the_server_keeps_to_its_folder(tmp_path):
    (site := tmp_path / "site" / "inner").mkdir(parents=True)
    for path in (tmp_path / "private.txt", site / ".hidden", site / "public.txt"):
        path.write_text("text")
    (site / "link.txt").symlink_to(tmp_path / "private.txt")
    outside = ["/../private.txt", "/%2e%2e/private.txt", "/..%5cprivate.txt", f"/{tmp_path}/private.txt"]
    with serving(site.parent) as server:
        assert get(server.url, "/inner/public.txt")[0] == 200
        assert get(server.url, "/inner")[1]["Location"] == "./inner/"
        for path in [*outside, "/inner/link.txt", "/inner/.hidden", "/inner/", "/%00"]:
            assert get(server.url, path)[0] == 404, path


def test_serve_explains_a_busy_port_and_a_wrong_folder(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--port", str(taken.getsockname()[1])], "web_demo") == 2
    assert "is in use" in capsys.readouterr().err
    assert main(["serve", str(tmp_path)], "web_demo") == 2
    assert "no index.html" in capsys.readouterr().err


def test_serve_from_a_folder_with_a_model_py(model, tmp_path, litert_js):
    (tmp_path / "model.py").write_text("raise SystemExit('the wrong model')")
    command = [sys.executable, "-m", "web_demo", "serve", model.name, "--port", "0", "--no-open"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[1]
            assert url.startswith("http://127.0.0.1:")
            assert get(url, "/model.tflite")[2] == model.read_bytes()
        finally:
            process.terminate()


def test_help_imports_nothing_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "web_demo", "build", "--help"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "web_demo.cli" in imported
    assert not imported & {"numpy", "torch", "onnx", "playwright", "ai_edge_litert"}
