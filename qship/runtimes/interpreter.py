"""The TFLite interpreter interface, which LiteRT and TensorFlow both offer."""

from typing import Any

from qship.arrays import Array
from qship.runtimes.calls import invoke_each


class InterpreterRunner:
    def __init__(self, interpreter: Any, version: str) -> None:
        self.version = version
        self._interpreter = interpreter
        interpreter.allocate_tensors()
        self._inputs = [detail["index"] for detail in interpreter.get_input_details()]
        self._outputs = [detail["index"] for detail in interpreter.get_output_details()]
        self._shapes = [tuple(detail["shape"]) for detail in interpreter.get_input_details()]

    def run(self, inputs: list[Array]) -> tuple[list[Array], float]:
        shapes = [array.shape[1:] for array in inputs]
        if shapes != self._shapes:
            for index, shape in zip(self._inputs, shapes, strict=True):
                self._interpreter.resize_tensor_input(index, shape, strict=True)
            self._interpreter.allocate_tensors()
            self._shapes = shapes
        return invoke_each(self._invoke, inputs)

    def close(self) -> None:
        del self._interpreter

    def _invoke(self, arrays: list[Array]) -> list[Array]:
        self._interpreter.reset_all_variables()  # A fused LSTM would go on from the call before.
        for index, array in zip(self._inputs, arrays, strict=True):
            self._interpreter.set_tensor(index, array)
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]
