"""Compiled WebAssembly beside LiteRT.js and onnxruntime-web, in one browser and on one thread."""

import argparse
import gzip
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import qship
from benchmarks.compiled_networks import add_network_flags, in_precision, networks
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


def least_cpu_time(tab: Tab, engines: Sequence[str]) -> dict[str, float]:
    """Gives the CPU milliseconds of one call, which other programs disturb less than they do the clock."""

    def seconds(engine: str, calls: int) -> float:
        processes = [
            each for each in psutil.Process().children(recursive=True) if "python" not in each.name()
        ]
        before = sum(sum(each.cpu_times()[:2]) for each in processes)
        tab.call("race.js", "burst", {"engine": engine, "calls": calls})
        return float(sum(sum(each.cpu_times()[:2]) for each in processes) - before)

    counts = dict.fromkeys(engines, 4)
    for engine in engines:
        while seconds(engine, counts[engine]) < 0.3:  # That clock has steps of 0.01.
            counts[engine] *= 2
    rounds = [[1000 * seconds(engine, calls) / calls for engine, calls in counts.items()] for _ in range(4)]
    return dict(zip(engines, np.min(rounds, axis=0).tolist(), strict=True))


def measure(
    files: Files, folder: Path, browser: str, pages: int = FRESH_PAGES, by_cpu_time: bool = False
) -> dict[str, tuple[float, float]]:
    """For each rival, milliseconds for one call and until the first answer."""
    file = ModelFile.read(folder / "net.tflite")
    inputs = [{"name": spec.name, "shape": spec.unit_shape} for spec in file.signature.inputs]

    def first(tab: Tab, engine: str) -> Any:
        return tab.call("race.js", "firstAnswer", {"engine": engine, "inputs": inputs})

    waits: dict[str, list[float]] = {engine: [] for engine in RIVALS}
    for engine in RIVALS * pages:
        with closing(Tab(browser, files)) as tab:
            waits[engine].append(first(tab, engine)["milliseconds"])
    with closing(Tab(browser, files)) as tab:
        answers = [first(tab, engine)["answer"] for engine in RIVALS]
        if file.precision == "fp32":
            np.testing.assert_allclose(answers, [answers[-1]] * len(RIVALS), rtol=1e-3, atol=1e-3)
        if by_cpu_time:
            usual = least_cpu_time(tab, RIVALS)
        else:
            rounds = 150 if np.prod(file.signature.inputs[0].unit_shape) < 10_000 else 30
            times = tab.call("race.js", "race", {"rounds": rounds})
            usual = {engine: float(np.percentile(times[engine], 5)) for engine in RIVALS}
    return {engine: (usual[engine], min(waits[engine], default=0)) for engine in RIVALS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_network_flags(parser)
    parser.add_argument("--browser", choices=ENGINES, default="chromium")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--pages", type=int, default=FRESH_PAGES, help="for the time of the first answer")
    parser.add_argument("--cpu-time", action="store_true", help="in place of the clock, on a busy machine")
    args, calls, firsts = parser.parse_args(), [], []
    with tempfile.TemporaryDirectory() as scratch:
        for title, model, options in networks(args, Path(scratch)):
            folder = Path(scratch, title)
            files = exported(model, in_precision(options, args.precision), folder) | scripts()
            found = measure(files, folder, args.browser, args.pages, args.cpu_time)
            (call, first), (their_call, their_first) = found["qship"], found["LiteRT.js"]
            calls.append(
                [title, *(f"{1000 * x:,.0f}" for x, _ in found.values()), f"{their_call / call:.2f}"]
            )
            if args.pages:
                waits = (f"{x:.0f}" for _, x in found.values())
                firsts.append([title, *waits, f"{their_first / first:.1f}", f"{code_size(folder):,}"])
    print_markdown(["One call, µs", *RIVALS, "Times LiteRT.js's speed"], calls)
    print_markdown(["First answer, ms", *RIVALS, "Times sooner", "Code and loader, gzipped"], firsts)


if __name__ == "__main__":
    main()
