"""One build whose sizes vary, beside a build for each size: the least processor time of a call."""

import argparse
import json
import math
import subprocess
import tempfile
import time
import timeit
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import qship
from benchmarks.measuring import print_markdown
from qship.dimensions import Sizes, show_sizes
from qship.formats.model_file import ModelFile
from qship.runtimes.c import HostC
from qship.runtimes.wasm import node


class Network(NamedTuple):
    shapes: list[tuple[int | str, ...]]
    dims: dict[str, range]
    choices: list[Sizes]


_SIDES = range(32, 961, 32)
NETWORKS = {
    "minilm": Network([(1, "n")] * 3, {"n": range(1, 257)}, [{"n": 8}, {"n": 32}, {"n": 125}]),
    "recogniser": Network([(1, 3, 48, "w")], {"w": range(32, 1281)}, [{"w": 96}, {"w": 320}]),
    "detector": Network(
        [(1, 3, "h", "w")], {"h": _SIDES, "w": _SIDES}, [{"h": 96, "w": 160}, {"h": 480, "w": 640}]
    ),
}

Call = tuple[ModelFile, Sizes]


def times_in_c(calls: Sequence[Call], rounds: int) -> list[float]:
    runners = {file: HostC(file.content, file.signature) for file in {file for file, _ in calls}}
    runs = [
        partial(runners[file].run, [np.ones((1, *x.shape_at(sizes)), x.dtype) for x in file.signature.inputs])
        for file, sizes in calls
    ]
    times = [[timeit.timeit(run, timer=time.process_time, number=1) for run in runs] for _ in range(rounds)]
    return np.min(times, axis=0).tolist()


def times_in_wasm(calls: Sequence[Call], rounds: int) -> list[float]:
    entries = [
        {
            "loader": str(file.path.with_suffix(".js")),
            "sizes": sizes,
            "counts": [math.prod(x.shape_at(sizes)) for x in file.signature.inputs],
        }
        for file, sizes in calls
    ]
    script, request = Path(__file__).with_suffix(".js"), json.dumps({"rounds": rounds, "calls": entries})
    return json.loads(subprocess.check_output([node(), script, request]))


def measure(name: str, model: Path, target: str, folder: Path, args: argparse.Namespace) -> list[list[str]]:
    def build(label: str, **options: Any) -> ModelFile:
        export = qship.to_wasm if target == "wasm" else partial(qship.to_c, standalone=True)
        output = folder / f"{name}-{target}-{label}"
        return ModelFile.read(export(model, output, precision=args.precision, verify=False, **options).path)

    network, calls = NETWORKS[name], list[Call]()
    varying = build("varying", input_shapes=network.shapes, dims=network.dims)
    for number, sizes in enumerate(network.choices):
        shapes = [[sizes[x] if isinstance(x, str) else x for x in shape] for shape in network.shapes]
        calls += [(varying, sizes), (build(str(number), input_shapes=shapes), {})]
    times = (times_in_wasm if target == "wasm" else times_in_c)(calls, args.rounds)
    return [
        [name, target, show_sizes(sizes), f"{1e3 * own:.1f}", f"{1e3 * fixed:.1f}", f"{own / fixed:.2f}"]
        for sizes, own, fixed in zip(network.choices, times[::2], times[1::2], strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minilm", type=Path, help="all-MiniLM-L6-v2, as an ONNX file")
    parser.add_argument("--recogniser", type=Path, help="PP-OCRv4's, as an ONNX file")
    parser.add_argument("--detector", type=Path, help="PP-OCRv4's, as an ONNX file")
    parser.add_argument("--targets", nargs="+", choices=("wasm", "c"), default=["wasm", "c"])
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--rounds", type=int, default=30)
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "package.json").write_text('{"type": "module"}')
        for name in NETWORKS:
            if model := getattr(args, name):
                for target in args.targets:
                    rows += measure(name, model, target, Path(scratch), args)
    print_markdown(["Network", "Target", "Sizes", "Varying, ms", "Fixed, ms", "Ratio"], rows)


if __name__ == "__main__":
    main()
