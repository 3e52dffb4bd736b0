"""The wasm folder as an npm package: installed, typed, bundled and run, and harmless to other files."""

import base64
import json
import os
import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch import nn

from export.backends import TARGETS
from export.backends.wasm.package import may_write_package_json, package_json
from export.job import build
from qship.formats.contract import Normalisation
from qship.formats.model_file import ModelFile
from qship.formats.signature import TensorSpec
from tests.browser_support import browser_for_tests
from tests.compiled.support import program, run_cleanly
from tests.conftest import ROOT
from tests.web_demo.support import serving
from verify.images import image_samples

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
TOOLS = ROOT / "node_modules"
MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.3, 0.4)
APP = """
import { load } from "net-wasm";
import { imageInputs } from "net-wasm/net.image.js";
globalThis.scores = fetch(PHOTO).then(async (response) => {
  const net = await load();
  const { inputs, sizes } = await imageInputs(net, await response.blob());
  return [...net.run(inputs, sizes).scores];
});
"""
PAGE = '<!doctype html><link rel="icon" href="data:,"><script {} src="{}"></script>'
NODE_TYPES = "declare global { interface URL { href: string } }"  # It stands in for @types/node.
MODULE = 'type="module"'


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, (12, 16))

    def forward(self, image):
        return {"scores": self.conv(image).flatten(1)}


def export(network, folder, workers, name="net", **keywords):
    """`net` is also the name of a module of Node's."""
    file, wasm = folder.with_name(f"{name}.onnx"), TARGETS["wasm"]
    names = {"input_names": ["image"], "output_names": ["scores"]}
    torch.onnx.export(
        network, (torch.zeros(keywords.pop("shape", (1, 3, 12, 16))),), file, dynamo=False, **names
    )
    return build(wasm, file, folder, wasm.settings(verify=False, **keywords), workers)


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return Net().eval()


@pytest.fixture(scope="module")
def package(tmp_path_factory, network, workers):
    folder = tmp_path_factory.mktemp("package") / "out"
    export(network, folder, workers, pixel_mean=MEAN, pixel_std=STD, labels=["a", "b", "c"])
    return folder


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """It lies on its side, as a phone's do."""
    path, exif = tmp_path_factory.mktemp("photos") / "photo.png", Image.Exif()
    exif[0x0112] = 6
    Image.frombytes("RGB", (50, 31), np.random.default_rng(0).bytes(50 * 31 * 3)).save(path, exif=exif)
    return path


@pytest.fixture(scope="module")
def wanted(network, photo):
    [x] = image_samples(
        photo.parent, TensorSpec("x", (1, 3, 12, 16), "float32"), Normalisation.given(MEAN, STD)
    )
    return pytest.approx(network(torch.tensor(x))["scores"][0].tolist(), abs=1e-5)


@pytest.fixture(scope="module")
def app(package, photo):
    """It has the package from a tarball, so Vite bundles it ahead as it does any from the registry."""
    (app := package.with_name("app")).mkdir()
    (app / "package.json").write_text('{"type": "module"}')
    npm = [program("npm"), "--offline", "--silent", "--no-audit", "--cache", package.with_name("cache")]
    tarball = run_cleanly([*npm, "pack", package], cwd=app).decode().strip()
    run_cleanly([*npm, "install", f"./{tarball}"], cwd=app)
    address = "data:image/png;base64," + base64.b64encode(photo.read_bytes()).decode()
    (app / "main.js").write_text(APP.replace("PHOTO", json.dumps(address)))
    (app / "index.html").write_text(PAGE.format(MODULE, "./main.js"))
    return app


@pytest.fixture(scope="module")
def browser():
    yield from browser_for_tests()


def scores_at(browser, url):
    with browser.new_page() as page:
        page.goto(url)
        page.wait_for_function("'scores' in globalThis")
        return page.evaluate("scores.catch(String)")


def scores_in(browser, folder):
    with serving(folder) as server:
        return scores_at(browser, server.url)


def in_node(folder, code):
    return json.loads(run_cleanly([program("node"), "--input-type=module"], input=code.encode(), cwd=folder))


def test_vite_builds_it(app, browser, wanted):
    run_cleanly([TOOLS / ".bin/vite", "build", "--outDir", "vite", "--assetsInlineLimit", "0"], cwd=app)
    assert scores_in(browser, app / "vite") == wanted


def test_vite_serves_it(app, browser, wanted):
    command = [TOOLS / ".bin/vite", "--host", "127.0.0.1", "--port", "0"]
    options = {"cwd": app, "env": os.environ | {"NO_COLOR": "1"}, "text": True}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as vite:
        try:
            url = next(found[0] for line in vite.stdout if (found := re.search(r"http://\S+", line)))
            assert scores_at(browser, url) == wanted
        finally:
            vite.terminate()
    assert (app / "node_modules/.vite/deps/net-wasm.js").exists()


def test_webpack_builds_it(app, browser, wanted):
    code = f"""
        const webpack = require({json.dumps(str(TOOLS / "webpack"))});
        const output = {{ path: require("path").resolve("webpack") }};
        webpack({{ mode: "production", entry: "./main.js", output }}, (error, stats) => {{
          if (error || stats.hasErrors() || stats.hasWarnings()) console.error(error ?? `${{stats}}`);
        }});"""
    run_cleanly([program("node"), "--input-type=commonjs"], input=code.encode(), cwd=app)
    (app / "webpack/index.html").write_text(PAGE.format("", "main.js"))
    assert scores_in(browser, app / "webpack") == wanted


@pytest.mark.parametrize("kind", ["iife", "esm"])
def test_esbuild_builds_it(app, browser, wanted, kind):
    """It copies no file that a URL names, so the module is put beside the bundle, or imported."""
    site = app / kind

    def bundle(source, *flags):
        command = [TOOLS / ".bin/esbuild", "--bundle", f"--format={kind}", f"--outfile={kind}/js/main.js"]
        run_cleanly([*command, "--log-level=error", *flags], input=source.encode(), cwd=app)
        (site / "index.html").write_text(PAGE.format(MODULE if kind == "esm" else "", "js/main.js"))

    bundle(source := (app / "main.js").read_text())
    assert re.search(r"copy it to http://\S+/js/net\.wasm, or give it as load", scores_in(browser, site))
    copy = shutil.copy(app / "node_modules/net-wasm/net.wasm", site / "js")
    assert scores_in(browser, site) == wanted
    Path(copy).unlink()
    bundle(
        'import wasm from "net-wasm/net.wasm";' + source.replace("load()", "load({ wasm })"),
        "--loader:.wasm=binary",
    )
    assert scores_in(browser, site) == wanted


def test_node_runs_it(app, photo, wanted):
    upright = ImageOps.exif_transpose(Image.open(photo))
    code = f"""
        import {{ load }} from "net-wasm";
        import {{ imageInputs }} from "net-wasm/net.image.js";
        const image = {{ data: Buffer.from("{upright.tobytes().hex()}", "hex"), width: 31, height: 50 }};
        const address = import.meta.resolve("net-wasm/net.wasm"), results = [];
        for (const wasm of [undefined, address, new URL(address), "node_modules/net-wasm/net.wasm"]) {{
          const net = await load({{ wasm }});
          results.push([...net.run((await imageInputs(net, image)).inputs).scores]);
        }}
        console.log(JSON.stringify(results));"""
    assert in_node(app, code) == [wanted] * 4


def test_the_helper_takes_every_source_in_a_page_and_a_worker(package, photo, browser, wanted, tmp_path):
    shutil.copytree(package, tmp_path, dirs_exist_ok=True)
    shutil.copy(photo, tmp_path)
    (tmp_path / "scores.js").write_text("""
        import { load } from "./net.js";
        import { imageInputs } from "./net.image.js";
        export async function scoresOf(image) {
          const net = await load();
          return [...net.run((await imageInputs(net, image)).inputs).scores];
        }
        if (!globalThis.document) onmessage = async ({ data }) => postMessage(await scoresOf(data));""")
    (tmp_path / "main.js").write_text("""
        import { scoresOf } from "./scores.js";
        const file = await (await fetch("photo.png")).blob(), bitmap = await createImageBitmap(file);
        const { width, height } = bitmap, canvas = document.createElement("canvas");
        const context = Object.assign(canvas, { width, height }).getContext("2d");
        context.drawImage(bitmap, 0, 0);
        const worker = new Worker("scores.js", { type: "module" });
        worker.postMessage(file);
        const image = Object.assign(new Image(), { src: "photo.png", width: 5 });
        globalThis.scores = Promise.all([
          ...[file, bitmap, canvas, context.getImageData(0, 0, width, height), image].map(scoresOf),
          new Promise((resolve) => { worker.onmessage = ({ data }) => resolve(data); }),
        ]);""")
    (tmp_path / "index.html").write_text(PAGE.format(MODULE, "main.js"))
    assert scores_in(browser, tmp_path) == [wanted] * 6


@pytest.mark.parametrize(
    "libraries", ["es2023,dom --module nodenext", "es2023 --module esnext --moduleResolution bundler"]
)
def test_its_types_are_exact(app, libraries):
    wrong = [
        "net.run({})",
        "net.run({ picture: [1] })",
        "net.run({ image: new Int8Array(1) })",
        "net.run(inputs, { h: 1 })",
        "net.run(inputs).logits",
        "scores satisfies Int8Array",
        "net.outputs[1]",
        'imageInputs(net, pixels, { input: "scores" })',
        'imageInputs(net, "photo.png")',
    ]
    (app / "use.ts").write_text(
        """
        import { load } from "net-wasm";
        import { imageInputs } from "net-wasm/net.image.js";
        const net = await load(), pixels = { data: new Uint8Array(3), width: 1, height: 1 };
        const { inputs, sizes } = await imageInputs(net, pixels), { scores } = net.run(inputs, sizes);
        scores satisfies Float32Array;
        net.outputs[0].labels[0] satisfies string;
        net.run({ [net.inputs[0].name]: [1] })[net.outputs[0].name] satisfies Float32Array;
        """
        + (
            "imageInputs(net, new Blob()); imageInputs(net, new Image());"
            if "dom" in libraries
            else NODE_TYPES
        )
        + "".join(f"\n// @ts-expect-error\n{line};" for line in wrong)
    )
    command = [
        TOOLS / ".bin/tsc",
        "--strict",
        "--noEmit",
        "--target",
        "es2023",
        "--lib",
        *libraries.split(),
        "use.ts",
    ]
    done = subprocess.run(command, cwd=app, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("", 0)


@contextmanager
def site_with(headers, package, folder):
    """Its page gives the first score of a black picture. Also yields the paths that were asked for."""
    shutil.copytree(package, folder, dirs_exist_ok=True)
    (folder / "index.html").write_text(PAGE.format(MODULE, "main.js"))
    (folder / "main.js").write_text("""
        import { load } from "./net.js";
        globalThis.scores = load().then((net) => net.run({ image: new Float32Array(576) }).scores[0]);""")
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            asked.append(self.path)
            for name, value in headers(self.path).items():
                self.send_header(name, value)
            super().end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", asked
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("policy", "remedy"),
    [
        ("default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; connect-src 'self'", None),
        ("default-src 'self'", "Add 'wasm-unsafe-eval' to its script-src"),
        ("default-src 'none'; script-src 'self' 'wasm-unsafe-eval'", "connect-src"),
    ],
)
def test_a_content_security_policy(package, network, browser, tmp_path, policy, remedy):
    with site_with(lambda _: {"Content-Security-Policy": policy}, package, tmp_path) as (url, _):
        score = scores_at(browser, url)
    assert remedy in score if remedy else score == pytest.approx(network.conv.bias[0].item())


def test_a_new_loader_passes_over_a_cached_module(package, network, browser, workers, tmp_path):
    def caching(path):
        return {"Cache-Control": "max-age=999" if path.endswith(".wasm") else "no-store"}

    with site_with(caching, package, tmp_path / "site") as (url, asked), browser.new_page() as page:

        def score():
            page.goto(url)
            return page.evaluate("scores")

        assert score() == score() == pytest.approx(network.conv.bias[0].item())
        assert asked.count("/net.wasm") == 1
        nn.init.ones_((other := Net()).conv.bias)
        export(other, tmp_path / "site", workers)
        assert score() == score() == 1
        assert asked.count("/net.wasm") == 2


def test_a_released_folder_becomes_a_package_and_takes_a_second_model(package, workers, tmp_path):
    folder = shutil.copytree(ROOT / "tests/samples/compiled-v1/wasm", tmp_path / "out")
    shutil.copy(package / "net.image.js", folder)
    flat = nn.Linear(2, 1)
    built = export(flat, folder, workers, shape=(1, 2), sample_rate=8000)
    assert {path.name for path in folder.iterdir()} == {*built.files, "package.json"}
    assert "net.image.js" not in built.files and "package.json" not in built.files
    assert ModelFile.read(folder).contract.inputs[0].sample_rate == 8000
    before = {path: path.read_bytes() for path in folder.iterdir()}
    export(flat, folder, workers, "2 Größen", shape=(1, 2))
    assert before == {path: path.read_bytes() for path in before}

    (tmp_path / "package.json").write_text("{}")
    run_cleanly([program("npm"), "install", "--offline", "--silent", "--no-audit", "./out"], cwd=tmp_path)
    code = """
        const results = [];
        for (const name of ["net-wasm", "net-wasm/model_2_groen.js"]) {
          const net = await (await import(name)).load();
          results.push([net.inputs[0].sampleRate, net.run({ image: [0, 0] }).scores[0]]);
        }
        console.log(JSON.stringify(results));"""
    bias = pytest.approx(flat.bias.item())
    assert in_node(tmp_path, code) == [[8000, bias], [None, bias]]


def test_a_stored_package_opens():
    folder = ROOT / "tests/samples/compiled-v1-package"
    contract = ModelFile.read(folder).contract
    image, audio = contract.inputs
    assert (image.normalisation, audio.sample_rate) == (Normalisation((127.5,), (63.75,)), 8000)
    assert contract.outputs[0].labels == ("light", "sound")
    assert may_write_package_json("net", folder, [])


OURS = "// Written by qship. Changes are lost at the next export.\n"


@pytest.mark.parametrize(
    ("files", "outdated", "may_write"),
    [
        ({".gitignore": "*", "net.js": OURS}, [], True),
        ({"script.js": "module.exports = 1;"}, [], False),
        ({"lib/script.js": "module.exports = 1;"}, [], False),
        ({"package.json": '{"name": "mine", "main": "net.js"}'}, [], False),
        ({"package.json": ""}, [], False),
        ({"package.json": "[]"}, [], False),
        ({"package.json": package_json("net").replace("1.0.0", "1.0.1")}, [], False),
        ({"package.json": package_json("net"), "README.md": "Mine."}, [], True),
        ({"package.json": package_json("old"), "old.js": OURS}, [], False),
        ({"package.json": package_json("old"), "old.js": OURS}, ["old.js"], True),
        ({"package.json": package_json("old")}, [], True),
    ],
)
def test_package_json_harms_no_file_of_the_users(tmp_path, files, outdated, may_write):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert may_write_package_json("net", tmp_path, outdated) == may_write
