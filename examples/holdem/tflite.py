"""Nono's exported network, run by LiteRT without PyTorch."""

from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from examples.holdem.features import CARDS_SHAPE, CHOICES, CONTEXT_SIZE, Floats
from qship import BadInputError

REMEDY = "Export a checkpoint of Nono with `qship export tflite`, at a batch size of 1."


class TfliteBrain:
    def __init__(self, content: bytes, path: Path) -> None:
        try:
            # A network this small needs no XNNPACK, which would announce itself on standard error.
            self._interpreter = Interpreter(
                model_content=content,
                num_threads=1,
                experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            )
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise BadInputError(f"{path} is damaged: LiteRT cannot load it.", REMEDY) from error
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        found = [(np.dtype(tensor["dtype"]).name, *tensor["shape"].tolist()) for tensor in inputs + outputs]
        wanted = [("float32", 1, *shape) for shape in (CARDS_SHAPE, [CONTEXT_SIZE], [len(CHOICES)])]
        if found != wanted:
            raise BadInputError(f"{path} has the inputs and outputs {found}; Nono's are {wanted}.", REMEDY)
        self._cards, self._context, self._values = (tensor["index"] for tensor in inputs + outputs)

    def __call__(self, cards: Floats, context: Floats) -> Floats:
        self._interpreter.set_tensor(self._cards, cards[None])
        self._interpreter.set_tensor(self._context, context[None])
        self._interpreter.invoke()
        return self._interpreter.get_tensor(self._values)[0]
