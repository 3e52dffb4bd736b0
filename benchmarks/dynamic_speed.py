"""What int8-dynamic and int4-weights do to the time of one call, in a browser and on one thread."""

import argparse
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import qship
from benchmarks.compiled_browser import scripts
from benchmarks.measuring import print_markdown
from qship.formats.model_file import ModelFile
from qship.runtimes.browser.tab import ENGINES, Tab

RIVALS = ("qship", "qship, plain SIMD", "LiteRT.js")
TURNS = 6


def networks() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    encoder = [nn.TransformerEncoderLayer(384, 12, 1536, batch_first=True) for _ in range(2)]
    perceptron = [layer for _ in range(4) for layer in (nn.Linear(1024, 1024), nn.ReLU())]
    convs = [layer for _ in range(3) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.ReLU())]
    return {
        "Encoder": (nn.Sequential(*encoder), (1, 32, 384)),
        "Perceptron": (nn.Sequential(*perceptron), (1, 1024)),
        "Convs": (nn.Sequential(*convs), (1, 64, 28, 28)),
    }


def opened(network: nn.Module, shape: tuple[int, ...], precision: str, folder: Path, browser: str) -> Tab:
    options: dict[str, Any] = {
        "inputs": {"x": torch.randn(8, *shape[1:])},
        "precision": precision,
        "verify": False,
    }
    wasm = next(qship.to_wasm(network, folder, **options).path.glob("*.wasm"))
    tflite = qship.to_tflite(network, folder.with_suffix(".tflite"), **options)
    files = {wasm.name: wasm, "net.js": wasm.with_suffix(".js"), "net.tflite": tflite.path}
    tab, name = Tab(browser, files | scripts()), ModelFile.read(tflite.path).signature.inputs[0].name
    for engine in RIVALS:
        tab.call("race.js", "firstAnswer", {"engine": engine, "inputs": [{"name": name, "shape": shape}]})
    return tab


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--browser", choices=ENGINES, default="chromium")
    parser.add_argument("--networks", nargs="+", default=["Encoder", "Perceptron", "Convs"])
    parser.add_argument("--precisions", nargs="+", default=["fp32", "int8-dynamic", "int4-weights"])
    args, rows = parser.parse_args(), []
    torch.manual_seed(0)
    for title in args.networks:
        network, shape = networks()[title]
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            tabs = {
                name: stack.enter_context(
                    closing(opened(network.eval(), shape, name, Path(scratch, name), args.browser))
                )
                for name in args.precisions
            }
            turns = [
                {name: tab.call("race.js", "race", {"rounds": 15}) for name, tab in tabs.items()}
                for _ in range(TURNS)
            ]
        for name in tabs:
            least = [np.min([turn[name][engine] for turn in turns]) for engine in RIVALS]
            rows.append([title, name, *(f"{milliseconds:.2f}" for milliseconds in least)])
    print_markdown(["Network", "Precision", *(f"{name}, ms" for name in RIVALS)], rows)


if __name__ == "__main__":
    main()
