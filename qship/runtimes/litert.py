"""LiteRT, with XNNPACK and with its reference kernels."""

import ai_edge_litert
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from qship.arrays import Array
from qship.formats.layers import Activation
from qship.formats.signature import Signature
from qship.runtimes.interpreter import InterpreterRunner


class LiteRt(InterpreterRunner):
    def __init__(self, content: bytes, signature: Signature) -> None:
        super().__init__(Interpreter(model_content=content, num_threads=1), ai_edge_litert.__version__)


class LiteRtReference(InterpreterRunner):
    def __init__(self, content: bytes, signature: Signature) -> None:
        interpreter = Interpreter(
            model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        super().__init__(interpreter, ai_edge_litert.__version__)


class LiteRtTracer(InterpreterRunner):
    """Keeps every tensor, which XNNPACK would not."""

    def __init__(self, content: bytes, signature: Signature) -> None:
        from qship.formats.tflite_file import read_tflite

        interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
        super().__init__(interpreter, ai_edge_litert.__version__)
        self._graph = read_tflite(content)

    def layers(self, inputs: list[Array]) -> list[Activation]:
        self.run([array[None] for array in inputs])
        layers: list[Activation] = []
        places: dict[int, int] = {}
        for op in self._graph.main.ops:
            if op.name == "SHAPE":
                continue  # What is computed from sizes is no layer.
            sources = tuple(places[tensor.index] for tensor in op.inputs if tensor.index in places)
            if not sources and not any(tensor.index in self._inputs for tensor in op.inputs):
                continue  # It only unpacks weights.
            for tensor in op.outputs:
                places[tensor.index] = len(layers)
                value = tensor.to_real(self._interpreter.get_tensor(tensor.index))
                layers.append(
                    Activation(op.name, tensor.name, tensor.name.rpartition("/")[0], sources, value)
                )
        return layers
