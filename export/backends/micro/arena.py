"""How much working memory Micro needs for a file."""

import contextlib
import math
from typing import NamedTuple

import numpy as np

from qship import CheckFailedError
from qship.formats.model_file import ModelFile
from qship.formats.tflite_file import FileOp
from qship.processes.workers import WorkerError, Workers
from qship.runtimes import RUNTIMES
from qship.runtimes.portability import data_type, refusals

_ALIGNMENT = 16
_FOR_EACH_LAYER = 64  # An optimised kernel keeps a larger record of its op, and one of its scratch buffer.
_HELIUM_CHANNELS = 124  # That a depthwise conv takes at once.


class Arena(NamedTuple):
    least: int  # With the reference kernels, on this machine.
    size: int  # With room for CMSIS-NN's kernels.


def arena_for(file: ModelFile, workers: Workers) -> Arena:
    """Layers take turns with their scratch buffers, so only the largest counts."""
    assert file.tflite
    needs = list(map(_optimised_needs, file.tflite.ops))
    scratch = max((each for each, _ in needs), default=0)
    kept = sum(each + _FOR_EACH_LAYER for passing, each in needs if passing)
    least = _least_arena(file, workers)
    return Arena(least, _aligned(least + scratch + kept + _FOR_EACH_LAYER))


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _optimised_needs(op: FileOp) -> tuple[int, int]:
    """Scratch bytes and bytes that stay: the most that CMSIS-NN asks for, with Helium or without."""
    width = {"int8": 1, "int16": 2}.get(data_type(op), 0)
    if not width:
        return 0, 0
    shape, weights = op.outputs[0].shape, op.inputs[:2][-1].shape
    match op.name:
        case "CONV_2D":  # Four patches.
            return 4 * width * _aligned(math.prod(weights[1:])), 0
        case "DEPTHWISE_CONV_2D":
            return math.prod(weights[1:3]) * max(4 * _HELIUM_CHANNELS, 2 * weights[3]), 0
        case "TRANSPOSE_CONV":  # Some rows of sums, or else it runs as a conv with reversed weights.
            rows = 4 * (shape[2] + weights[2] + op.options.strideH) * shape[3]
            as_conv = 4 * _aligned(math.prod(weights[1:])) + math.prod(weights)
            return max(rows * max(weights[1], op.options.strideH), as_conv), 0
        case "FULLY_CONNECTED":
            return 8 * weights[0] + 4 * weights[1], 4 * weights[0]
        case "AVERAGE_POOL_2D" | "BATCH_MATMUL":
            return 4 * max(shape), 0
    return 0, 0


def _least_arena(file: ModelFile, workers: Workers) -> int:
    """The smallest in which Micro runs the file. Too small a one may crash it, hence the worker."""
    micro = RUNTIMES["micro"]
    zeros = [np.zeros((1, *spec.unit_shape), spec.dtype) for spec in file.signature.inputs]

    def fits(size: int | None) -> bool:
        runner = micro.open(workers, file.content, file.signature, arena=size)
        with contextlib.suppress(WorkerError):
            runner.created.result(120)
            runner.start("run", zeros).result(120)
            runner.start("close")
            return True
        return False

    if not fits(None):
        gap = refusals(file).get("micro")
        raise CheckFailedError(
            "TensorFlow Lite Micro cannot run this model" + (f": it lacks {gap}." if gap else "."),
            "Add --standalone, which needs no runtime." if gap else "Run without --no-verify to see why.",
        )
    low, high = 0, 2**16
    while not fits(high):
        low, high = high, 2 * high
    while high - low > _ALIGNMENT:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(middle) else (middle, high)
    return high + _ALIGNMENT  # Room for aligning an arena that starts anywhere.
