"""Telling a Connect 4 model from any other, and a sensible one from one that is fed wrongly."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from model.board import BOARD_SHAPE, COLUMNS
from model.random_positions import random_positions
from qship import BadInputError
from qship.arrays import Array
from qship.console import warn
from qship.signature import Signature, TensorSpec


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
            "For a Connect 4 network with another encoding, give its checkpoint with --planes, "
            "--top-row-first and --q-output, or with --wrapper.",
        )


def warn_if_blind_to_wins(score: Callable[[Array], Array], name: str) -> None:
    if not takes_wins(score):
        warn_of_blindness(name)


def warn_of_blindness(name: str) -> None:
    warn(
        f"{name} takes immediate wins no more often than chance. Unless it is untrained, "
        "its encoding is probably wrong: check --planes, --top-row-first and --q-output."
    )


def takes_wins(score: Callable[[Array], Array]) -> bool:
    """Parity cannot see a wrong encoding, since every runtime gets the same wrong planes. Play can."""
    positions = random_positions(1200, np.random.default_rng(0))
    positions = positions[(positions.winning_moves().sum(axis=1) == 1) & (positions.legal().sum(axis=1) > 4)]
    legal, wins = positions.legal(), positions.winning_moves()
    chosen = np.where(legal, score(positions.boards()), -np.inf).argmax(axis=1)
    # A network that sees nothing still likes the centre, so chance is the rate of the best fixed column.
    taken, chance = (chosen == wins.argmax(axis=1)).mean(), wins.mean(axis=0).max()
    return bool(taken > chance + 3 * np.sqrt(chance * (1 - chance) / len(legal)))
