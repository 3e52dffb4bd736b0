"""Telling a Connect 4 model from any other, and a sensible one from one that is fed wrongly."""

from collections.abc import Callable
from pathlib import Path

from model.board import BOARD_SHAPE, COLUMNS
from model.encoding import Encoding
from qship import BadInputError
from qship.arrays import Array
from qship.formats.signature import Signature, TensorSpec


def is_board(spec: TensorSpec) -> bool:
    return spec.shape[1:] == BOARD_SHAPE and spec.dtype != "bool" and not spec.dtype.startswith("u")


def is_board_to_q(signature: Signature) -> bool:
    match signature:
        case Signature(inputs=(board,), outputs=(q,)):
            return is_board(board) and q.shape[1:] == (COLUMNS,) and board.dtype == q.dtype == "float32"
    return False


def require_board_to_q(signature: Signature, path: Path | str) -> None:
    if not is_board_to_q(signature):
        raise BadInputError(
            f"{path} does not map a float32 board (N,6,7) to Q-values (N,7): it maps {signature}.",
            "For a Connect 4 network with another encoding, give --planes auto, or name its --planes. "
            "For anything else, give its checkpoint with --wrapper.",
        )


def plays_as_it_is(q_values: Callable[[Array], Array], name: str | None) -> bool:
    """Tell whether a model takes wins on plain boards. Given its name, warn of a wrong encoding."""
    from model.encoding_search import plays_the_game

    return plays_the_game(Encoding(), lambda encoding: lambda boards: q_values(encoding.encode(boards)), name)
