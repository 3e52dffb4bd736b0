"""all-MiniLM-L6-v2 as compiled WebAssembly, beside onnxruntime-web on its int8 file, on one thread.

It needs `pip install huggingface_hub`, and downloads the model. One build serves every length.
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import qship
from benchmarks.compiled_browser import Files, least_cpu_time, scripts
from benchmarks.measuring import print_markdown
from qship.arrays import Array
from qship.runtimes.browser.tab import ENGINES, Tab

MODEL, PEER = "Xenova/all-MiniLM-L6-v2", "onnxruntime-web"
LONGEST, ROUNDS = 256, 8


def sentence(length: int) -> dict[str, Array]:
    """Common words between BERT's two marks. The last eighth is padding."""
    ids, used = np.random.default_rng(0).integers(2000, 8000, (1, length)), length - length // 8
    ids[0, 0], ids[0, used - 1], ids[0, used:] = 101, 102, 0
    return {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}


def exported(model: str, precision: str, folder: Path) -> Files:
    options: dict[str, Any] = {"precision": precision, "dims": {"n": range(1, LONGEST + 1)}}
    qship.to_wasm(model, folder, input_shapes=[(1, "n")] * 3, verify=False, **options)
    wasm = next(folder.glob("*.wasm"))
    return {f"{precision}/{wasm.name}": wasm, f"{precision}/net.js": wasm.with_suffix(".js")}


def least_times(tab: Tab, engines: list[str]) -> dict[str, float]:
    """The engines take turns. Gives each one's quickest call, in milliseconds."""
    rounds = [
        [tab.call("race.js", "burst", {"engine": x, "calls": 2}) for x in engines] for _ in range(ROUNDS)
    ]
    return dict(zip(engines, np.min(rounds, axis=0).tolist(), strict=True))


def cosine(answer: list[float], expected: Array) -> float:
    """The answer goes on with the padding, which means nothing."""
    tokens = answer[: len(expected)]
    return float(np.dot(tokens, expected) / np.linalg.norm(tokens) / np.linalg.norm(expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--browser", choices=ENGINES, default="chromium")
    parser.add_argument("--precisions", nargs="+", default=["int8-dynamic"])
    parser.add_argument("--lengths", nargs="+", type=int, default=[16, 64, LONGEST])
    parser.add_argument("--cpu-time", action="store_true", help="in place of the clock, on a busy machine")
    args, rows = parser.parse_args(), []
    model, rounded = (hf_hub_download(MODEL, f"onnx/{name}.onnx") for name in ("model", "model_quantized"))
    files = scripts() | {"race.js": Path(__file__).with_suffix(".js"), "net.onnx": Path(rounded)}
    builds = {
        f"{precision}{suffix}": {"folder": precision, "relaxed": not suffix}
        for precision in args.precisions
        for suffix in ("", ", plain SIMD")
    }
    engines, reference = [*builds, PEER], onnxruntime.InferenceSession(model)
    with tempfile.TemporaryDirectory() as scratch:
        for precision in args.precisions:
            files |= exported(model, precision, Path(scratch, precision))
        with closing(Tab(args.browser, files)) as tab:
            tab.call("race.js", "open", {"builds": builds, "peer": PEER})
            for length in args.lengths:
                inputs = sentence(length)
                answers = tab.call("race.js", "feed", {name: x[0].tolist() for name, x in inputs.items()})
                expected = reference.run(None, inputs)[0][inputs["attention_mask"] > 0].ravel()
                times = (least_cpu_time if args.cpu_time else least_times)(tab, engines)
                cells = (f"{times[x]:.1f} ({cosine(answers[x], expected):.4f})" for x in engines)
                rows.append([str(length), *cells, f"{times[PEER] / times[engines[0]]:.2f}"])
    print("One call in ms, and the cosine of its tokens to those of the float model.\n")
    print_markdown(["Tokens", *engines, f"Times {PEER}'s speed"], rows)


if __name__ == "__main__":
    main()
