"""Compiled WebAssembly beside LiteRT.js and onnxruntime-web, in one browser and on one thread."""

import argparse
import gzip
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

import qship
from benchmarks.compiled_networks import add_network_flags, networks
from benchmarks.measuring import print_markdown
from qship.formats.compiled import sections
from qship.formats.model_file import ModelFile
from qship.runtimes.browser import npm
from qship.runtimes.browser.tab import ENGINES, Tab

RIVALS = ("qship", "qship, plain SIMD", "LiteRT.js", "onnxruntime-web")
FRESH_PAGES = 5
Files = dict[str, Path | bytes]


def exported(model: Any, options: dict[str, Any], folder: Path) -> Files:
    options = {**options, "verify": False}
    wasm = next(qship.to_wasm(model, folder, **options).path.glob("*.wasm"))
    return {
        wasm.name: wasm,
        "net.js": wasm.with_suffix(".js"),
        "net.tflite": qship.to_tflite(model, folder / "net.tflite", **options).path,
        "net.onnx": qship.to_onnx(model, folder / "net.onnx", batch=1, **options).path,
    }


def scripts() -> Files:
    files: Files = {
        "race.js": Path(__file__).with_suffix(".js"),
        "litert.js": Path(npm.__file__).with_name("litert.js"),
    }
    for prefix, package in (("litert", npm.LITERT_JS), ("ort", npm.ONNXRUNTIME_WEB)):
        files |= {f"{prefix}/{name}": npm.fetch(package) / name for name in package.files}
    return files


def code_size(folder: Path) -> int:
    """Both builds and the loader, gzipped. The weights are the module's last section."""
    module = next(folder.glob("*.wasm")).read_bytes()
    code = module[: -len(dict(sections(module))["weights"])]
    return len(gzip.compress(code)) + len(gzip.compress(next(folder.glob("*.js")).read_bytes()))


def measure(
    files: Files, folder: Path, browser: str, pages: int = FRESH_PAGES
) -> dict[str, tuple[float, float]]:
    """For each rival, milliseconds for one call and until the first answer."""
    (spec,) = ModelFile.read(folder / "net.tflite").signature.inputs

    def first(tab: Tab, engine: str) -> Any:
        request = {"engine": engine, "input": {"name": spec.name, "shape": spec.unit_shape}}
        return tab.call("race.js", "firstAnswer", request)

    waits: dict[str, list[float]] = {engine: [] for engine in RIVALS}
    for engine in RIVALS * pages:
        with closing(Tab(browser, files)) as tab:
            waits[engine].append(first(tab, engine)["milliseconds"])
    with closing(Tab(browser, files)) as tab:
        answers = [first(tab, engine)["answer"] for engine in RIVALS]
        np.testing.assert_allclose(answers, [answers[-1]] * len(RIVALS), rtol=1e-3, atol=1e-3)
        times = tab.call("race.js", "race", {"rounds": 150 if np.prod(spec.unit_shape) < 10_000 else 30})
    return {
        engine: (float(np.percentile(times[engine], 5)), min(waits[engine], default=0)) for engine in RIVALS
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_network_flags(parser)
    parser.add_argument("--browser", choices=ENGINES, default="chromium")
    args, calls, firsts = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as scratch:
        for title, model, options in networks(args, Path(scratch)):
            folder = Path(scratch, title)
            found = measure(exported(model, options, folder) | scripts(), folder, args.browser)
            (call, first), (their_call, their_first) = found["qship"], found["LiteRT.js"]
            calls.append(
                [title, *(f"{1000 * x:,.0f}" for x, _ in found.values()), f"{their_call / call:.2f}"]
            )
            firsts.append([title, *(f"{x:.0f}" for _, x in found.values()), f"{their_first / first:.1f}"])
            firsts[-1].append(f"{code_size(folder):,}")
    print_markdown(["One call, µs", *RIVALS, "Times LiteRT.js's speed"], calls)
    print_markdown(["First answer, ms", *RIVALS, "Times sooner", "Code and loader, gzipped"], firsts)


if __name__ == "__main__":
    main()
