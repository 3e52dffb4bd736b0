"""Loading a network with the built-in architectures and the Connect 4 encodings at hand."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from model.board import BOARD_SHAPE, CELLS, COLUMNS, ROWS
from model.encoding import Encoding, has_encoding, scoring_output
from model.encoding_search import plays_the_game, settle_encoding
from model.game_shape import is_board_to_q, plays_as_it_is
from model.networks import ARCHITECTURES
from model.puzzles import QValues
from qship import BadInputError
from qship.arrays import Shape
from qship.formats.signature import Signature, TensorSpec
from qship.loading.chosen_outputs import ChosenOutputs
from qship.loading.inputs import OutputShapes, with_inputs
from qship.loading.load import Opened, open_checkpoint, open_module
from qship.loading.network import Network
from qship.loading.outputs import named_outputs
from qship.names import UserPackages
from qship.settings.reading import ModelOptions

_BOARD = TensorSpec("board", (1, *BOARD_SHAPE), "float32")


class BoardAdapter(nn.Module):
    def __init__(self, network: nn.Module, encoding: Encoding, q_output: str | None) -> None:
        super().__init__()
        self.qship_inner = network  # Reports leave this name out of module paths.
        self.encoding, self.q_output, self.training = encoding, q_output, False

    def forward(self, board: Tensor) -> Tensor:
        x, dtype = self.encoding.encode(board, torch), getattr(torch, self.encoding.dtype)
        outputs = named_outputs(self.qship_inner(x if x.dtype == dtype else x.to(dtype)))
        q = outputs[scoring_output(outputs, board.shape[0], self.q_output)]
        return q if q.ndim == 2 else q.reshape(-1, COLUMNS)


def load_network(path: Path, options: ModelOptions, given: tuple[TensorSpec, ...] = ()) -> Network:
    """`given` describes the arrays of `--inputs`, which tell the input shapes."""
    return _complete(open_checkpoint(path, options, ARCHITECTURES), options, given)


def adopt_network(
    module: nn.Module, options: ModelOptions, packages: UserPackages, given: tuple[TensorSpec, ...] = ()
) -> Network:
    return _complete(open_module(module, options, packages), options, given)


def _complete(opened: Opened, options: ModelOptions, given: tuple[TensorSpec, ...]) -> Network:
    is_ours = type(opened.model.module).__module__.startswith("model.networks.")
    if options.only_outputs:
        chosen = ChosenOutputs(opened.model.module, options.only_outputs)
        opened = replace(opened, model=replace(opened.model, module=chosen))
    model = opened.model
    if encoding := _encoding(opened, options, given):
        network = _adapted(opened, options, encoding)
        plays_the_game(encoding, partial(_player, opened, options), opened.name)
    elif is_ours and not options.input_shapes:
        network = Network(model.module, model.kind, (_BOARD,), opened.code)
    else:
        network = with_inputs(opened, options, given, _board_shape)
    network.takes_domain = is_ours or bool(encoding)
    if is_board_to_q(network.signature):
        (board,), (q,) = network.signature.inputs, network.signature.outputs
        if q.name in ("output", "output_0"):
            network.signature = Signature((replace(board, name="board"),), (replace(q, name="q"),))
        if not network.takes_domain and board.shape[0] == 1:
            network.takes_domain = plays_as_it_is(lambda boards: network.run([boards])[0], opened.name)
    return network


def _encoding(opened: Opened, options: ModelOptions, given: tuple[TensorSpec, ...]) -> Encoding | None:
    player_for = partial(_player, opened, options)
    if has_encoding(options):
        inputs = opened.model.inputs
        is_declared = len(inputs) == 1 and not (options.input_shapes or options.wrapper)
        declared = inputs[0].unit_shape[1:] if is_declared else None
        return settle_encoding(options, player_for, opened.name, declared)
    # A wrapper alone is an encoding only if it turns out to map boards to scores.
    shapes = options.usual_shapes or [spec.unit_shape for spec in given]
    if not options.wrapper or len(shapes) > 1 or (shapes and math.prod(shapes[0][1:]) != CELLS):
        return None
    try:
        return settle_encoding(
            options, player_for, opened.name, None if options.input_shapes else BOARD_SHAPE
        )
    except BadInputError:
        return None


def _adapted(opened: Opened, options: ModelOptions, encoding: Encoding) -> Network:
    adapter = BoardAdapter(opened.model.module, encoding, options.q_output)
    return Network(adapter, opened.model.kind, (_BOARD,), opened.code)


def _player(opened: Opened, options: ModelOptions, encoding: Encoding) -> QValues:
    network = _adapted(opened, options, encoding)
    return lambda boards: network.run([boards])[0]


def _board_shape(output_shapes: OutputShapes, channels: int | None) -> Shape | None:
    def scores_columns(*sample: int) -> bool:
        # Try three samples, since a conv also takes (1, 6, 7) as one image with no batch.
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
