"""What is handed over for a network whose sizes vary: its self-checks, its types, and `verify`."""

import re
import shutil
import subprocess
from contextlib import closing

import pytest
import torch
from torch import nn

from export.backends import TARGETS
from export.backends.compiled import compile_graph
from export.backends.compiled.machine import WASM
from export.ir.builder import GraphBuilder, add_output
from export.ir.graph import Graph, Tensor
from export.ir.sizes import dimensions
from export.job import run_export
from qship import BadInputError
from qship.names import UserPackages
from qship.runtimes.browser.tab import Tab
from tests.browser_support import skip_outside_ci
from tests.compiled.support import STRICT, program, run_cleanly
from tests.conftest import ROOT
from tests.export.networks import Net
from verify.source import as_model

WIDTH = "w*/</script>$NAME"
SHAPES = {"input_shapes": [(1, 2, "h", WIDTH)], "dims": {"h": range(4, 17, 4), WIDTH: range(3, 10)}}


def network():
    torch.manual_seed(0)
    return Net(nn.Conv2d(2, 4, 3, 2, 1), nn.ReLU(), nn.Conv2d(4, 3, 1)).eval()


@pytest.fixture(scope="module")
def folder(tmp_path_factory, workers):
    folder = tmp_path_factory.mktemp("varying")
    for name, options in (("c", {"standalone": True}), ("wasm", {})):
        target, model = TARGETS[name], as_model(network(), UserPackages())
        run_export(target, model, folder / name, target.settings(**options, **SHAPES), workers)
    return folder


def test_the_self_test_tries_several_sizes(folder, tmp_path):
    copy = shutil.copytree(folder / "c", tmp_path / "c")
    (source,), (test,) = copy.glob("*.c"), copy.glob("self_test/*.c")

    def passes():
        run_cleanly([program("gcc"), *STRICT, "-fsanitize=address", test, source, "-lm", "-o", copy / "test"])
        return subprocess.run([copy / "test"], capture_output=True, check=False).returncode == 0

    assert passes()
    run_cleanly([program("g++"), "-std=c++11", *STRICT[1:], "-fsyntax-only", test, source])
    # Now only the smallest height is computed.
    source.write_text(
        source.read_text().replace("  (void)memory;\n", "  (void)memory;\n  if (dim_h > 4) return 0;\n")
    )
    assert not passes()


def test_the_page_tries_several_sizes(folder):
    files = {path.name: path for path in (folder / "wasm").iterdir()}
    files["main.js"] = b"""
        export async function shown(page) {
          const frame = document.body.appendChild(document.createElement("iframe"));
          frame.src = page;
          const text = (id) => frame.contentDocument.getElementById(id)?.textContent;
          while (!/^(Passed|FAILED)/.test(text("verdict"))) await new Promise((go) => setTimeout(go, 20));
          return [text("verdict"), text("details")];
        }"""
    with skip_outside_ci():
        tab = Tab("chromium", files)
    with closing(tab):
        verdict, details = tab.call("main.js", "shown", next(x for x in files if x.endswith(".html")))
    assert verdict.startswith("Passed")
    assert len(set(re.findall(rf"h=\d+, {re.escape(WIDTH)}=\d+", details))) > 1


def test_the_types_know_the_dimensions(folder, tmp_path):
    (types,) = (folder / "wasm").glob("*.d.ts")
    shutil.copyfile(types, tmp_path / "net.d.ts")
    (tmp_path / "use.ts").write_text(f"""
        import {{ load }} from "./net.js";
        const net = await load(), inputs = {{}} as Parameters<typeof net.run>[0];
        net.run(inputs, {{ h: 4, "{WIDTH}": 3 }});
        const shapes: number[][] = Object.values(net.outputShapes({{ h: 4 }}));
        // @ts-expect-error
        net.run(inputs, {{ height: 4 }});""")
    compiler = ROOT / "node_modules" / "typescript" / "bin" / "tsc"
    run_cleanly(
        [program("node"), compiler, "--strict", "--noEmit", "--target", "es2023", "use.ts"], cwd=tmp_path
    )


def test_verify_finds_the_sizes_in_the_files(folder, check):
    report = check(network(), folder / "c", folder / "wasm", runtimes="c,cortex-m4,wasm", seed=7)
    assert [x.status for x in report.results] == ["pass"] * 3


def test_what_cannot_vary_is_refused(ship):
    tflite = ship(network(), verify=False, **SHAPES).path
    with pytest.raises(BadInputError, match="compiles only with fixed"):
        ship(tflite, target="wasm")
    dims = {"n": range(1, 20001)}
    x = Tensor((dimensions(dims)["n"], 2), "float32")
    g = GraphBuilder(Graph({"x": x}, dims=dims))
    add_output(g, "y", g.emit("BATCH_MATMUL", [x, x], adjY=True))
    with pytest.raises(BadInputError, match="Lower the bounds in --dim"):
        compile_graph(g.graph, WASM, "net")
