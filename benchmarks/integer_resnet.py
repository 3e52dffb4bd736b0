"""Pretrained ResNet-18 from its weights and a folder of photos to a file for a camera, and how good that is.

python -m benchmarks.integer_resnet model.safetensors PHOTOS labels.txt WORK [--mediapipe PYTHON]
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from benchmarks.measuring import peak_megabytes, print_markdown
from benchmarks.resnet18 import ResNet18
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.runtimes.litert import LiteRt
from verify.images import SUFFIXES

SIDE, GIVEN, OTHERS = 224, 256, 400
_CLIENT = """
import sys, mediapipe as mp
from mediapipe.tasks.python import BaseOptions, vision
options = vision.ImageClassifierOptions(BaseOptions(sys.argv[1]), max_results=1)
with vision.ImageClassifier.create_from_options(options) as classifier:
    for path in sys.argv[2:]:
        print(classifier.classify(mp.Image.create_from_file(path)).classifications[0].categories[0].category_name)
"""


def crops(photos: Path, count: int, seed: int) -> Array:
    """Squares of half to all of a photo's shorter side, from each photo in turn."""
    paths = sorted(path for path in photos.iterdir() if path.suffix.lower() in SUFFIXES)
    images, rng, found = [Image.open(path).convert("RGB") for path in paths], np.random.default_rng(seed), []
    for index in range(count):
        image = images[index % len(images)]
        side = int(min(image.size) * rng.uniform(0.5, 1))
        left, top = (int(rng.integers(size - side + 1)) for size in image.size)
        found.append(
            image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
        )
    return np.stack(list(map(np.asarray, found)))


def saved(images: Array, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{index}.png" for index in range(len(images))]
    for path, pixels in zip(paths, images, strict=True):
        Image.fromarray(pixels).save(path, compress_level=1)
    return paths


def export(args: argparse.Namespace, precision: str, *flags: str) -> tuple[ModelFile, float, float]:
    output = args.work / f"{precision}.tflite"
    output.unlink(missing_ok=True)
    command = [sys.executable, "-m", "qship", "export", "tflite", args.weights, "-o", output]
    command += ["--arch", "benchmarks/resnet18.py:ResNet18", "--inputs", args.work / "given"]
    command += ["--pixel-mean", "0.485,0.456,0.406", "--pixel-std", "0.229,0.224,0.225"]
    command += ["--pixels", "--channels-last", "--labels", args.labels, "--precision", precision, *flags]
    began = time.perf_counter()
    megabytes = peak_megabytes(command)
    return ModelFile.read(output), time.perf_counter() - began, megabytes


def milliseconds(files: list[ModelFile], image: Array) -> list[float]:
    """One call on one thread: the best of 30 rounds taken in turn."""
    runners, best = [LiteRt(file.content, file.signature) for file in files], [np.inf] * len(files)
    for _ in range(30):
        for index, runner in enumerate(runners):
            began = time.perf_counter()
            runner.run([image[None, None]])
            best[index] = min(best[index], 1000 * (time.perf_counter() - began))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("weights", "photos", "labels", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--mediapipe", help="a Python that has mediapipe")
    args = parser.parse_args()
    saved(crops(args.photos, GIVEN, 0), args.work / "given")
    file, seconds, megabytes = export(args, "int8-full", "--io-type", "uint8")
    plain = export(args, "fp32", "--no-verify")[0]

    others, network = crops(args.photos, OTHERS, 1), ResNet18().eval()
    network.load_state_dict(load_file(args.weights))
    with torch.no_grad():
        batches = torch.tensor(file.contract.inputs[0].to_real(others)).split(8)
        expected = torch.cat(list(map(network, batches))).argmax(1).numpy()
    chosen = LiteRt(file.content, file.signature).run([others[:, None]])[0][0][:, 0].argmax(1)
    quick, slow = milliseconds([file, plain], others[0])
    row = [
        f"{seconds:.0f}",
        f"{megabytes:,.0f}",
        f"{len(file.content):,}",
        f"{(chosen == expected).mean():.1%}",
    ]
    header = ["Seconds", "Peak MB", "Bytes", "Same top class", "Latency, ms", "fp32, ms"]
    print_markdown(header, [[*row, f"{quick:.1f}", f"{slow:.1f}"]])
    if args.mediapipe:
        command = [args.mediapipe, "-c", _CLIENT, file.path, *saved(others[:40], args.work / "others")]
        names = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
        labels = file.contract.outputs[0].labels
        same = sum(name == labels[index] for name, index in zip(names, chosen[:40], strict=True))
        print(f"MediaPipe gives LiteRT's label for {same} of {len(names)}: {'; '.join(names[:10])}")


if __name__ == "__main__":
    main()
