"""From what the user typed to a player: a built-in name, a checkpoint, an ONNX file or a TFLite file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from model.board import Positions
from model.encoding import has_encoding
from model.game_shape import is_board_to_q, require_board_to_q
from model.players import GreedyPlayer, NetworkPlayer, Player, RandomPlayer, SearchPlayer
from model.pretrained import PRETRAINED, PRETRAINED_PATH, model_path
from model.puzzles import QValues
from qship import BadInputError, QshipError
from qship.console import note
from qship.errors import first_line
from qship.files import MODEL_SUFFIXES
from qship.formats.kinds import file_kind
from qship.settings.reading import ModelOptions
from train._reports import printable

if TYPE_CHECKING:
    from qship.loading.network import Network

BUILT_IN: dict[str, Player] = {"random": RandomPlayer(), "greedy": GreedyPlayer()}
SEARCH = re.compile(r"search(\d{1,9})(?::(.+))?")
DEEPEST = 8
NAMES = f"Give a model file, or one of: {PRETRAINED}, random, greedy, search4, search2:MODEL."


@dataclass(frozen=True)
class Entrant:
    name: str
    player: Player
    size: int | None = None  # Of its file, in bytes.


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or name == PRETRAINED or bool(SEARCH.fullmatch(name))


def files_in(folder: Path) -> list[Path]:
    """The model files at any depth, leaving out hidden files and folders."""
    found = [
        path for path in folder.rglob("*") if path.name.lower().endswith(MODEL_SUFFIXES) and not path.is_dir()
    ]
    return sorted(
        path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts)
    )


def open_player(name: str, options: ModelOptions) -> Entrant:
    if name in BUILT_IN:
        return Entrant(name, BUILT_IN[name])
    if search := SEARCH.fullmatch(name):
        if not 1 <= int(search[1]) <= DEEPEST:
            raise BadInputError(f"{name}: the depth is out of range.", f"Give a depth from 1 to {DEEPEST}.")
        base = open_player(search[2] or "greedy", options)
        return Entrant(name, SearchPlayer(base.player, int(search[1])), base.size)
    path = model_path(name)
    if (path / "best.pth").is_file():  # The folder of a run.
        path = path / "best.pth"
    if not path.suffix and not path.exists():
        raise BadInputError(f"There is no player or file named {name}.", NAMES)
    kind = file_kind(path)
    try:
        q_values = (_checkpoint if kind == "checkpoint" else _exported)(path, options)
        player = NetworkPlayer(q_values, name)
        player.scores(Positions.empty(2))  # A file that loads but cannot run should fail now.
    except QshipError:
        raise
    except Exception as error:  # The runtimes raise many types of their own.
        raise BadInputError(
            f"{path} cannot be run: {first_line(error)}", "Export or save it again."
        ) from error
    return Entrant(name, player, path.stat().st_size)


def _checkpoint(path: Path, options: ModelOptions) -> QValues:
    import torch

    torch.set_num_threads(1)  # These batches are small, and threads slow them badly on a busy machine.
    network = _load(path, ModelOptions() if path == PRETRAINED_PATH else options)
    if type(network.module).__module__.startswith("model.networks."):
        network.module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return lambda boards: network.run([boards])[0]


def _load(path: Path, options: ModelOptions) -> "Network":
    """One command may mix the user's network with built-in ones, which its flags are not meant for."""
    from model.loading import load_network

    try:
        network = load_network(path, options)
        require_board_to_q(network.signature, path)
    except BadInputError as error:
        if options == ModelOptions():
            raise
        try:
            network = _load(path, ModelOptions())
        except BadInputError:
            raise error from None
        note(printable(f"The model flags do not fit {path}, so it is read as the built-in {network.arch}."))
    return network


def _exported(path: Path, options: ModelOptions) -> QValues:
    from model.encoded_files import apply_encoding
    from qship.formats.model_file import ModelFile
    from qship.runtimes.in_process import LoadedFile

    file = ModelFile.read(path)
    fits = is_board_to_q(file.contract.real)
    if options.wrapper and not (fits and (file.is_ours or options.arch)):
        raise BadInputError(
            f"{path} is exported already, so --wrapper cannot be applied.", "Give its checkpoint."
        )
    # As for checkpoints, the flags may be meant for another player: our files have theirs built in.
    if has_encoding(options) or options.wrapper:
        if not (fits and file.is_ours and (options.arch or options.wrapper)):
            try:
                return apply_encoding(file, options).q_values
            except BadInputError:
                if not fits:
                    raise
        note(printable(f"{path} takes boards as they are, so the encoding flags are not applied to it."))
    require_board_to_q(file.contract.real, path)
    loaded = LoadedFile(file)
    return lambda boards: loaded.run([boards])[0]
