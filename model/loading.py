"""Loading a network with the built-in architectures and the Connect 4 encodings at hand."""

import math
from dataclasses import replace
from pathlib import Path

from torch import nn

from model.board import BOARD_SHAPE, CELLS, COLUMNS, ROWS
from model.encoding import BoardAdapter, has_encoding
from model.game_shape import is_board_to_q, takes_wins, warn_of_blindness
from model.networks import ARCHITECTURES
from qship import BadInputError
from qship.arrays import Shape
from qship.loading.input_specs import OutputShapes
from qship.loading.load import Opened, open_checkpoint, open_module, with_inputs
from qship.loading.network import Network
from qship.names import UserPackages
from qship.settings.reading import ModelOptions
from qship.signature import Signature, TensorSpec

_BOARD = TensorSpec("board", (1, *BOARD_SHAPE), "float32")


def load_network(path: Path, options: ModelOptions, given: tuple[TensorSpec, ...] = ()) -> Network:
    """`given` describes the arrays of `--inputs`, which tell the input shapes."""
    return _complete(open_checkpoint(path, options, ARCHITECTURES), options, given)


def adopt_network(
    module: nn.Module, options: ModelOptions, packages: UserPackages, given: tuple[TensorSpec, ...] = ()
) -> Network:
    return _complete(open_module(module, options, packages), options, given)


def _complete(opened: Opened, options: ModelOptions, given: tuple[TensorSpec, ...]) -> Network:
    is_ours = type(opened.module).__module__.startswith("model.networks.")
    adapted = _adapted(opened, options, given)
    if is_ours and not options.input_shapes and not adapted:
        network = Network(opened.module, opened.arch, (_BOARD,), opened.code)
    else:
        network = adapted or with_inputs(opened, options, given, _board_shape)
    network.takes_domain = is_ours or bool(adapted)
    if is_board_to_q(network.signature):
        (board,), (q,) = network.signature.inputs, network.signature.outputs
        if q.name in ("output", "output_0"):
            network.signature = Signature((replace(board, name="board"),), (replace(q, name="q"),))
        if (adapted or not is_ours) and board.shape[0] == 1:
            if takes_wins(lambda boards: network.run([boards])[0]):
                network.takes_domain = True
            else:
                warn_of_blindness(opened.name)
    return network


def _adapted(opened: Opened, options: ModelOptions, given: tuple[TensorSpec, ...]) -> Network | None:
    """A wrapper alone is an encoding only if it turns out to map boards to scores."""
    shapes = options.input_shapes or [spec.unit_shape for spec in given] or [_BOARD.unit_shape]
    may_take_boards = len(shapes) == 1 and math.prod(shapes[0][1:]) == CELLS
    if not (has_encoding(options) or (options.wrapper and may_take_boards)):
        return None
    try:
        return Network(BoardAdapter(opened.module, options), opened.arch, (_BOARD,), opened.code)
    except BadInputError:
        if has_encoding(options):
            raise
        return None


def _board_shape(output_shapes: OutputShapes, channels: int | None) -> Shape | None:
    def scores_columns(*sample: int) -> bool:
        # Three samples, since a conv also takes (1, 6, 7) as one image with no batch.
        return (3, COLUMNS) in output_shapes((3, *sample)) or (
            len(sample) == 3 and (1, COLUMNS) in output_shapes((1, *sample))
        )

    if scores_columns(*BOARD_SHAPE) or ((1, COLUMNS) in output_shapes((1, *BOARD_SHAPE)) and channels != 1):
        return (1, *BOARD_SHAPE)
    if (
        channels
        and scores_columns(channels, *BOARD_SHAPE)
        and not scores_columns(channels, 4 * ROWS, 4 * COLUMNS)
    ):
        return (1, channels, *BOARD_SHAPE)
    return None
