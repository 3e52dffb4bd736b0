"""The one place where `export` and `verify` meet the built-in networks and the built-in domain."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from model.pretrained import home_of, model_path
from qship.errors import BadInputError
from qship.names import UserPackages
from qship.settings.reading import ModelOptions
from qship.signature import Signature, TensorSpec

if TYPE_CHECKING:
    from torch import nn

    from qship.arrays import Array
    from qship.domain import Domain
    from qship.loading.network import Network
    from verify.reference import Reference

__all__ = ["DOMAINS", "adopt_network", "built_in_domain", "home_of", "load_network", "model_path"]

DOMAINS = ("auto", "connect4")


def load_network(path: Path, options: ModelOptions, given: tuple[TensorSpec, ...] = ()) -> "Network":
    from model import loading

    return loading.load_network(path, options, given)


def adopt_network(
    module: "nn.Module", options: ModelOptions, packages: UserPackages, given: tuple[TensorSpec, ...] = ()
) -> "Network":
    from model import loading

    return loading.adopt_network(module, options, packages, given)


def built_in_domain(name: str, signature: Signature, given: "Sequence[Array] | None") -> "Domain | None":
    """`auto` goes by the shapes, unless the given samples say otherwise."""
    from model.domain import Connect4, are_boards

    game = Connect4(signature)
    if name == "connect4" and not game.boards:
        raise BadInputError(
            f"--domain connect4 needs a board (N,6,7) as input, and the model maps {signature}.",
            "For a Connect 4 network with another encoding, give --planes or --wrapper.",
        )
    samples = [x for spec, x in zip(signature.inputs, given or (), strict=False) if spec in game.boards]
    return game if name == "connect4" or (game.boards and all(map(are_boards, samples))) else None


def warn_of_wrong_encoding(reference: "Reference") -> None:
    from model.game_shape import is_board_to_q, warn_if_blind_to_wins

    if is_board_to_q(reference.signature) and reference.signature.inputs[0].shape[0] == 1:
        warn_if_blind_to_wins(lambda boards: reference.run([boards[:, None]])[0][:, 0], reference.name)
