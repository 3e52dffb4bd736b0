"""Compiled WebAssembly beside LiteRT.js and onnxruntime-web, in one browser and on one thread."""

import argparse
import gzip
import tempfile
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import qship
from benchmarks.compiled_networks import (
    add_network_flags,
    add_precisions_flag,
    networks,
    onnx_file,
    print_speeds,
)
from benchmarks.measuring import print_markdown
from qship.formats.compiled import sections
from qship.formats.model_file import ModelFile
from qship.runtimes.browser import npm
from qship.runtimes.browser.tab import ENGINES, Tab

RIVALS = ("qship", "qship, plain SIMD", "LiteRT.js", "onnxruntime-web")
FRESH_PAGES = 5
ROUNDS = 80
Files = dict[str, Path | bytes]


def exported(model: Any, options: dict[str, Any], folder: Path) -> Files:
    wasm = next(qship.to_wasm(model, folder, **options).path.glob("*.wasm"))
    return {
        wasm.name: wasm,
        "net.js": wasm.with_suffix(".js"),
        "net.tflite": qship.to_tflite(model, folder / "net.tflite", **options).path,
        "net.onnx": onnx_file(model, options, folder),
        **scripts(),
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


def inputs_of(folder: Path) -> list[dict[str, object]]:
    specs = ModelFile.read(folder / "net.tflite").signature.inputs
    return [{"name": spec.name, "shape": spec.unit_shape} for spec in specs]


def first_answer(tab: Tab, engine: str, inputs: list[dict[str, object]]) -> Any:
    return tab.call("race.js", "firstAnswer", {"engine": engine, "inputs": inputs})


def race(args: argparse.Namespace, model: Any, options: dict[str, Any], folder: Path) -> dict[str, float]:
    files, inputs = exported(model, options, folder), inputs_of(folder)
    with closing(Tab(args.browser, files)) as tab:
        answers = [first_answer(tab, engine, inputs)["answer"] for engine in RIVALS]
        if options["precision"] == "fp32":
            np.testing.assert_allclose(answers, [answers[-1]] * len(RIVALS), rtol=1e-3, atol=1e-3)
        if args.cpu_time:
            return least_cpu_time(tab, RIVALS)
        times = tab.call("race.js", "race", {"rounds": ROUNDS})
    return {engine: float(np.percentile(times[engine], 5)) for engine in RIVALS}


def print_first_answers(args: argparse.Namespace) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for title, model, options in networks(args, Path(scratch)):
            folder, least = Path(scratch, title), dict.fromkeys(RIVALS, np.inf)
            files, inputs = exported(model, {**options, "verify": False}, folder), inputs_of(folder)
            for engine in RIVALS * FRESH_PAGES:
                with closing(Tab(args.browser, files)) as tab:
                    least[engine] = min(least[engine], first_answer(tab, engine, inputs)["milliseconds"])
            waits, sooner = (f"{x:,.0f}" for x in least.values()), least["LiteRT.js"] / least["qship"]
            rows.append([title, *waits, f"{sooner:.1f}", f"{code_size(folder):,}"])
    print_markdown(["First answer, ms", *RIVALS, "Times sooner", "Code, gzipped bytes"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_network_flags(parser)
    add_precisions_flag(parser)
    parser.add_argument("--browser", choices=ENGINES, default="chromium")
    parser.add_argument("--cpu-time", action="store_true", help="in place of the clock, on a busy machine")
    parser.add_argument("--first-answer", action="store_true", help="time that in fp32, and not the calls")
    args = parser.parse_args()
    if args.first_answer:
        print_first_answers(args)
    else:
        print_speeds(args, partial(race, args), RIVALS, "LiteRT.js")


if __name__ == "__main__":
    main()
