"""TensorFlow Lite Micro: the interpreter that microcontrollers run, built for this machine."""

import importlib.metadata
import math
import platform
import sys

from qship.arrays import Array
from qship.errors import NotInstalledError, missing_extra
from qship.formats.signature import Signature
from qship.formats.tflite_file import read_tflite
from qship.runtimes.calls import invoke_each


def _missing() -> NotInstalledError:
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        return missing_extra("TensorFlow Lite Micro", "micro")
    return NotInstalledError(
        "TensorFlow Lite Micro's Python package exists only for Linux on x86-64.",
        "Use `export c --standalone`, which needs no runtime, or run qship on such a machine or container.",
    )


class Micro:
    def __init__(self, content: bytes, signature: Signature, arena: int | None = None) -> None:
        try:
            from tflite_micro.python.tflite_micro import runtime
        except ImportError as error:
            raise _missing() from error
        self.version = importlib.metadata.version("tflite-micro")
        self._outputs = len(signature.outputs)
        tensors = {tensor for op in read_tflite(content).ops for tensor in (*op.inputs, *op.outputs)}
        self._has_variables = any(tensor.is_variable for tensor in tensors)
        ample = 2**20 + sum(1024 + 8 * math.prod(t.shape) for t in tensors if not t.stored_bytes)
        self._interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena or min(ample, 2**31 - 1))

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        return invoke_each(self._invoke, inputs)

    def close(self) -> None:
        del self._interpreter

    def _invoke(self, arrays: list[Array]) -> list[Array]:
        if self._has_variables:  # A fused LSTM would go on from the call before.
            self._interpreter.reset()
        for index, array in enumerate(arrays):
            self._interpreter.set_input(array, index)
        self._interpreter.invoke()
        return [self._interpreter.get_output(index) for index in range(self._outputs)]
