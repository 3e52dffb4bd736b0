"""This applies the encoding flags to a network that is exported already."""

from dataclasses import dataclass
from functools import partial

from model.board import COLUMNS, Positions
from model.encoding import Encoding, scoring_output
from model.encoding_search import plays_the_game, settle_encoding
from model.puzzles import QValues
from qship import BadInputError
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.runtimes.in_process import LoadedFile
from qship.settings.reading import ModelOptions


@dataclass(frozen=True)
class EncodedFile:
    encoding: Encoding
    output: str
    q_values: QValues


def apply_encoding(file: ModelFile, options: ModelOptions) -> EncodedFile:
    signature, name = file.contract.real, str(file.path)
    if len(signature.inputs) != 1:
        raise BadInputError(
            f"{name} maps {signature}, and the encoding flags need a single input.",
            "Give its checkpoint, with a --wrapper that maps boards to scores.",
        )
    (spec,), loaded, names = signature.inputs, LoadedFile(file), [x.name for x in signature.outputs]

    def outputs(encoding: Encoding, boards: Array) -> dict[str, Array]:
        return dict(zip(names, loaded.run([encoding.encode(boards).astype(spec.dtype)]), strict=True))

    def q_values(encoding: Encoding, boards: Array) -> Array:
        results = outputs(encoding, boards)
        return results[scoring_output(results, len(boards), options.q_output)].reshape(-1, COLUMNS)

    def player_for(encoding: Encoding) -> QValues:
        q_values(encoding, empty)
        return partial(q_values, encoding)

    empty = Positions.empty(1).boards()
    if None in spec.shape[1:] and not options.input_shapes:
        raise BadInputError(f"The input {spec} of {name} has open sizes.", "Give --input-shape.")
    encoding = settle_encoding(
        options, player_for, name, None if None in spec.shape[1:] else spec.unit_shape[1:]
    )
    plays_the_game(encoding, player_for, name)
    output = scoring_output(outputs(encoding, empty), 1, options.q_output)
    return EncodedFile(encoding, output, partial(q_values, encoding))
