"""What `--nms` costs after a head of 8,400 anchors and 80 classes, beside NMS as a loop of ordinary ops.

python -m benchmarks.nms
"""

import time
import timeit
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from onnx import ModelProto

from export.backends.tflite.writer import write_tflite
from export.passes import OPTIMISATIONS
from qship.arrays import Array
from qship.formats.detections import after_head
from qship.formats.model_file import ModelFile
from qship.formats.onnx_detections import padded_signature, with_detections
from qship.formats.onnx_file import onnx_signature
from qship.runtimes import RUNTIMES
from qship.settings.detecting import DetectionOptions
from tests.lowering.direct import compiled, lowered, onnx_model

ANCHORS, CLASSES, CALLS = 8400, 80, 15
# Each of 100 steps takes the best box, and strikes out those that it overlaps.
LOOP = """
    chances = Slice(x, four, end, one)  first = ReduceMax<keepdims=0>(chances, one)
    centres = Slice(x, zero, two, one)  sides = Slice(x, two, four, one)  halves = Mul(sides, half)
    low = Sub(centres, halves)  high = Add(centres, halves)  areas = ReduceProd<keepdims=0>(sides, one)
    last, y = Loop(most, on, first) <body = step (int64 i, bool c, float s) => (bool d, float t, int64 k) {
        d = Identity(c)  k = ArgMax<axis=1, keepdims=0>(s)
        a = Gather<axis=2>(low, k)  b = Gather<axis=2>(high, k)  own = Gather<axis=1>(areas, k)
        near = Max(low, a)  far = Min(high, b)  gap = Sub(far, near)  inside = Relu(gap)
        shared = ReduceProd<keepdims=0>(inside, one)  both = Add(areas, own)  union = Sub(both, shared)
        iou = Div(shared, union)  struck = Greater(iou, half)  t = Where(struck, none, s)
    }>
"""


def head(candidates: int) -> Array:
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 0.1, (1, 4 + CLASSES, ANCHORS)).astype(np.float32)
    x[0, :2], x[0, 2:4] = rng.uniform(0, 640, (2, ANCHORS)), rng.uniform(40, 200, (2, ANCHORS))
    x[0, 4 + rng.integers(3, size=candidates), np.arange(candidates)] = rng.uniform(0.3, 1, candidates)
    return x


def models(x: Array) -> Iterator[tuple[str, ModelProto]]:
    bare = onnx_model("y = Identity(x)", x, result=f"float[1,{4 + CLASSES},{ANCHORS}]")
    found = after_head([x], (1, 3, 640, 640), DetectionOptions(nms=True), "head")
    yield "--nms", with_detections(bare, found, padded_signature(onnx_signature(bare), found))
    places = {"zero": [0], "one": [1], "two": [2], "four": [4], "end": [4 + CLASSES], "most": 100, "on": True}
    yield "loop", onnx_model(LOOP, x, result="int64", half=np.float32(0.5), none=np.float32(0), **places)


def least_milliseconds(runtime: str, file: ModelFile, x: Array) -> float:
    with closing(RUNTIMES[runtime].load(file.content, file.signature)) as runner:
        return 1000 * min(
            timeit.repeat(lambda: runner.run([x[None]]), timer=time.thread_time, number=1, repeat=CALLS)
        )


if __name__ == "__main__":
    heads = {count: head(count) for count in (0, 300, ANCHORS)}
    print(f"Least CPU ms of {CALLS} calls, with {', '.join(map(str, heads))} candidates")
    for name, model in models(heads[0]):
        files = {
            "litert": ModelFile.of_tflite(write_tflite(lowered(model, [heads[0]])), Path(name)),
            "c": compiled("c", lowered(model, [heads[0]], OPTIMISATIONS)),
        }
        for runtime, file in files.items():
            times = (f"{least_milliseconds(runtime, file, x):6.2f}" for x in heads.values())
            print(f"{name:6}{runtime:7}", *times, f"{file.size:9,} bytes")
