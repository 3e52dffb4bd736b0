"""`--precision auto` on ImageNet classifiers that int8 ruins, beside onnxruntime's quantiser.

python -m benchmarks.auto_classifiers PHOTOS WORK mobilenetv3.onnx efficientnet.onnx
"""

import argparse
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization

from benchmarks.integer_resnet import crops, saved
from benchmarks.measuring import print_markdown
from qship.arrays import Array
from qship.formats.contract import Normalisation
from qship.formats.model_file import ModelFile
from qship.runtimes.litert import LiteRt

GIVEN, OTHERS, FOR_ONNXRUNTIME = 512, 400, 256  # qship too calibrates on half of those that it is given.
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, name: str, images: Array) -> None:
        self._feeds = ({name: image[None]} for image in images)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def normalised(pixels: Array) -> Array:
    return np.ascontiguousarray(Normalisation.given(MEAN, STD).normalised(pixels.transpose(0, 3, 1, 2)))


def top_classes(path: Path, images: Array) -> Array:
    if path.suffix == ".tflite":
        file = ModelFile.read(path)
        return LiteRt(file.content, file.signature).run([images[:, None]])[0][0][:, 0].argmax(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return np.array([session.run(None, {name: image[None]})[0].argmax() for image in images])


def share_in_int8(path: Path) -> float:
    """Of the file's multiply-adds. A layer that rounds its input on each call does not count."""
    file, work = ModelFile.read(path), {True: 0, False: 0}
    assert file.tflite
    for op in file.tflite.ops:
        if op.name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            x, weights, *_ = op.inputs
            work[x.dtype == "int8"] += math.prod(op.outputs[0].shape[:-1]) * math.prod(weights.shape)
    return work[True] / sum(work.values())


def search(model: Path, given: Path, output: Path) -> float:
    """Gives the processor seconds of the whole command, with its workers."""
    command = [sys.executable, "-m", "qship", "export", "tflite", model, "-o", output, "--precision", "auto"]
    command += [
        "--inputs",
        given,
        "--pixel-mean",
        ",".join(map(str, MEAN)),
        "--pixel-std",
        ",".join(map(str, STD)),
    ]
    before = sum(os.times()[2:4])
    subprocess.run(list(map(str, command)), check=True)
    return sum(os.times()[2:4]) - before


def by_onnxruntime(model: Path, images: Array, output: Path) -> None:
    """As its manual advises: QDQ, with a scale for each channel. Unsigned weights avoid saturation on x86."""
    name, unsigned = ModelFile.read(model).signature.inputs[0].name, quantization.QuantType.QUInt8
    quantization.quantize_static(
        model, output, Reader(name, images), per_channel=True, activation_type=unsigned, weight_type=unsigned
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    args = parser.parse_args()
    given, others, rows = crops(args.photos, GIVEN, 0), normalised(crops(args.photos, OTHERS, 1)), []
    saved(given, args.work / "given")
    for model in args.models:
        ours, theirs = args.work / f"{model.stem}.tflite", args.work / f"{model.stem}-qdq.onnx"
        seconds, expected = search(model, args.work / "given", ours), top_classes(model, others)
        by_onnxruntime(model, normalised(given[:FOR_ONNXRUNTIME]), theirs)
        for tool, path, more in (
            ("qship, `auto`", ours, [f"{share_in_int8(ours):.0%}", f"{seconds:.0f}"]),
            ("onnxruntime", theirs, ["100%", ""]),
        ):
            same, size = (top_classes(path, others) == expected).mean(), path.stat().st_size
            rows.append(
                [model.stem, tool, f"{same:.1%}", f"{size:,}", f"{size / model.stat().st_size:.2f}", *more]
            )
    print_markdown(["Network", "By", "Same top class", "Bytes", "Of fp32", "In int8", "CPU seconds"], rows)


if __name__ == "__main__":
    main()
