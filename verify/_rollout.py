"""A model that takes its state and gives it back is run step after step, since drift shows only then."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.signature import Signature
from verify.samples import Samples

STEPS = 64
_STATE_NAME = re.compile(r"(^|_)(h|c|hx|cx|hidden|cell|state|states|memory|carry)\d*(_|$)", re.IGNORECASE)

Run = Callable[[list[Array]], list[Array] | None]


@dataclass(frozen=True)
class Loop:
    pairs: dict[int, int]  # From an input's place to that of the output which it gets at the next step.

    def run(self, run: Run, chunk: list[Array], steps: int) -> tuple[list[Array], list[Array]] | None:
        """The inputs that were fed and the outputs, in the chunk's order: sequence by sequence."""
        fed, outputs = [array.copy() for array in chunk], []
        for step in range(steps):
            if (result := run([array[step::steps] for array in fed])) is None:
                return None
            outputs.append(result)
            for place, source in self.pairs.items() if step + 1 < steps else ():
                if result[source].shape == (following := fed[place][step + 1 :: steps]).shape:
                    following[...] = result[source]
        return fed, [np.stack(x, axis=1).reshape(-1, *x[0].shape[1:]) for x in zip(*outputs, strict=True)]

    def sequences(self, samples: Samples, from_rest: bool) -> Samples:
        """The samples in their order, as sequences. A generated state means nothing, so it starts at zero."""
        steps = min(STEPS, samples.count)

        def chunks() -> Iterator[list[Array]]:
            waiting: list[list[Array]] = []
            for chunk in samples.chunks():
                joined = [np.concatenate(parts) for parts in zip(*waiting, chunk, strict=True)]
                whole = len(joined[0]) // steps * steps
                waiting = [[array[whole:] for array in joined]]
                if whole:
                    resting = self.pairs if from_rest else {}
                    yield [x[:whole] * (place not in resting) for place, x in enumerate(joined)]

        count = samples.count // steps * steps
        description = f"rollouts of {steps} steps, each side with its own state"
        return replace(samples, count=count, description=description, chunks=chunks, steps=steps)

    def as_met(self, sequences: Samples, run: Run) -> Samples:
        """Single steps with the states that the model really reaches."""

        def chunks() -> Iterator[list[Array]]:
            for chunk in sequences.chunks():
                if rolled := self.run(run, chunk, sequences.steps):
                    yield rolled[0]

        return replace(sequences, chunks=chunks, steps=1)


def find_loop(signature: Signature, stated: Sequence[str], is_recurrent: Callable[[], bool]) -> Loop | None:
    """Unless stated, a later input is a state if an output has its shape, and its name or a layer says so."""
    if stated:
        return None if list(stated) == ["none"] else Loop(dict(_stated_pair(signature, x) for x in stated))
    pairs: dict[int, int] = {}
    for place, spec in reversed(list(enumerate(signature.inputs))[1:]):
        alike = [
            index
            for index, output in enumerate(signature.outputs)
            if (output.shape, output.dtype) == (spec.shape, "float32") == (spec.shape, spec.dtype)
            and index not in pairs.values()
        ]
        named = [index for index in alike if spec.name in signature.outputs[index].name.split("_")]
        if alike and (_STATE_NAME.search(spec.name) or is_recurrent()):
            pairs[place] = (named or alike)[-1]
    return Loop(pairs) if pairs else None


def _stated_pair(signature: Signature, text: str) -> tuple[int, int]:
    into, _, out_of = text.partition("=")
    for place, spec in enumerate(signature.inputs):
        for index, output in enumerate(signature.outputs):
            if (spec.name, output.name, spec.shape) == (into, out_of, output.shape):
                return place, index
    raise BadInputError(
        f"--state {text} names no input and output of one shape. The model maps {signature}.",
        "Give --state INPUT=OUTPUT once for each state, or --state none.",
    )
