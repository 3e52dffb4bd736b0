"""all-MiniLM-L6-v2 in each precision: its size, and its cosine to PyTorch on sentences that no export saw.

It needs `pip install transformers`, and downloads the model. The sentences are those of Python's own manual.
"""

import argparse
import random
import re
import tempfile
import time
from contextlib import closing
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from torch import nn

import qship
from benchmarks.measuring import print_markdown
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS, GIVEN, HELD_OUT = 48, 192, 192
RUNTIME_OF = {"tflite": "litert", "onnx": "onnxruntime", "wasm": "wasm"}
CHOICES: dict[str, dict[str, Any]] = {
    **{
        name: {"precision": name} for name in ("fp32", "fp16", "int8-weights", "int8-dynamic", "int4-weights")
    },
    "auto-15M": {"precision": "auto", "max_size": 15_000_000},
}


class Encoder(nn.Module):
    def __init__(self, bert: nn.Module) -> None:
        super().__init__()
        self.bert = bert

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        tokens = self.bert(input_ids=ids, attention_mask=mask).last_hidden_state
        return nn.functional.normalize((tokens * mask[..., None]).sum(dim=1))


def sentences() -> list[str]:
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z ,'-]{30,200}\.(?= )", text)))
    random.Random(0).shuffle(found)
    return found


def cosines(path: Path, runtime: str, inputs: list[Array], expected: Array) -> Array:
    file = ModelFile.read(path)
    calls = [port.to_stored(x[:, None]) for port, x in zip(file.contract.inputs, inputs, strict=True)]
    with closing(RUNTIMES[runtime].load(file.for_runtimes, file.signature)) as runner:
        actual = runner.run(calls)[0][0][:, 0]
    return (actual * expected).sum(axis=1) / np.linalg.norm(actual, axis=1)


def main() -> None:
    import transformers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("choices", nargs="*", default=list(CHOICES), help=", ".join(CHOICES))
    parser.add_argument("--target", choices=RUNTIME_OF, default="tflite")
    args, rows = parser.parse_args(), []
    network = Encoder(transformers.AutoModel.from_pretrained(MODEL, add_pooling_layer=False)).eval()
    encoded = transformers.AutoTokenizer.from_pretrained(MODEL)(
        sentences()[: GIVEN + HELD_OUT], padding="max_length", max_length=TOKENS, truncation=True
    )
    ids, mask = np.array(encoded["input_ids"]), np.array(encoded["attention_mask"])
    given, held_out = {"ids": ids[HELD_OUT:], "mask": mask[HELD_OUT:]}, [ids[:HELD_OUT], mask[:HELD_OUT]]
    with torch.no_grad():
        expected = network(*map(torch.from_numpy, held_out)).numpy()
    for name in args.choices:
        with tempfile.TemporaryDirectory() as scratch:
            began, path = (
                time.perf_counter(),
                Path(scratch, "net" if args.target == "wasm" else f"net.{args.target}"),
            )
            try:
                written = getattr(qship, f"to_{args.target}")(network, path, inputs=given, **CHOICES[name])
            except qship.CheckFailedError as error:
                print(f"{name} is refused: {error}", flush=True)
                continue
            seconds, found = (
                time.perf_counter() - began,
                cosines(path, RUNTIME_OF[args.target], held_out, expected),
            )
        rows.append(
            [name, f"{written.size / 1e6:.1f}", f"{found.mean():.4f}", f"{found.min():.4f}", f"{seconds:.0f}"]
        )
        print(*rows[-1], flush=True)
    print_markdown(["Precision", "MB", "Mean cosine", "Least cosine", "Seconds to export"], rows)


if __name__ == "__main__":
    main()
