"""The one place where `export` and `verify` meet the built-in networks and the built-in domain."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from model.pretrained import home_of, model_path
from qship.errors import BadInputError
from qship.formats.signature import Signature, TensorSpec
from qship.names import UserPackages
from qship.settings.reading import ModelOptions

if TYPE_CHECKING:
    from torch import nn

    from qship.arrays import Array
    from qship.domain import Domain
    from qship.formats.model_file import ModelFile
    from qship.loading.network import Network
    from verify.reference import Reference

__all__ = ["home_of", "model_path"]

DOMAINS = ("auto", "connect4")
IF_NOT_THE_DOMAIN = (
    "It was taken for a Connect 4 network by its shapes. If it is one, say --domain connect4; if not, give "
    "--domain none or --inputs."
)


def load_network(path: Path, options: ModelOptions, given: tuple[TensorSpec, ...] = ()) -> "Network":
    from model import loading

    return loading.load_network(path, options, given)


def adopt_network(
    module: "nn.Module", options: ModelOptions, packages: UserPackages, given: tuple[TensorSpec, ...] = ()
) -> "Network":
    from model import loading

    return loading.adopt_network(module, options, packages, given)


def with_encoding(file: "ModelFile", options: ModelOptions) -> "ModelFile | None":
    """Build the encoding flags into an exported file. Give None if there are no such flags."""
    from model.encoding import has_encoding

    if not has_encoding(options):
        return None
    from model.encoded_onnx import with_encoding_built_in

    return with_encoding_built_in(file, options)


def built_in_domain(
    name: str,
    signature: Signature,
    given: "Sequence[Array] | None",
    is_other: bool,
) -> "Domain | None":
    """`auto` goes by the shapes, unless the given samples or something else speak against it."""
    from model.domain import Connect4, are_boards

    game = Connect4(signature)
    if name == "connect4" and not game.boards:
        raise BadInputError(
            f"--domain connect4 needs a board (N,6,7) as input, and the model maps {signature}.",
            "For a Connect 4 network with another encoding, give --planes or --wrapper.",
        )
    places = [signature.inputs.index(spec) for spec in game.boards]
    fits = not is_other and all(are_boards(given[place]) for place in places if given)
    return game if name == "connect4" or (places and fits) else None


def plays_the_game(reference: "Reference", warn: bool) -> bool:
    """For an exported file: whether it plainly is a network of the built-in domain."""
    from model.game_shape import is_board_to_q, plays_as_it_is

    if not is_board_to_q(reference.signature) or reference.signature.inputs[0].shape[0] != 1:
        return False
    name = reference.name if warn else None
    return plays_as_it_is(lambda boards: reference.run([boards[:, None]])[0][:, 0], name)
