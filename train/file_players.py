"""From what the user typed to a player: a built-in name, a checkpoint, an ONNX file or a TFLite file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from model.board import Positions
from model.encoding import has_encoding
from model.game_shape import is_board, plays_as_it_is, require_board_to_q
from model.players import GreedyPlayer, NetworkPlayer, Player, RandomPlayer, SearchPlayer
from model.pretrained import PRETRAINED, PRETRAINED_PATH, model_path
from model.puzzles import QValues
from qship import BadInputError, QshipError
from qship.arrays import Array
from qship.errors import first_line
from qship.formats.kinds import file_kind
from qship.settings.declaring import as_flags, replaced_by_defaults
from qship.settings.reading import ModelOptions, require_file_options
from qship.storage.files import MODEL_SUFFIXES
from qship.storage.folders import files_under
from qship.terminal.console import note
from train.reports import printable

BUILT_IN: dict[str, Player] = {"random": RandomPlayer(), "greedy": GreedyPlayer()}
SEARCH = re.compile(r"search(\d{1,9})(?::(.+))?")
DEEPEST = 8
NAMES = f"Give a model file, or one of: {PRETRAINED}, random, greedy, search4, search2:MODEL."
_BUILT_IN_ALREADY = "It is a built-in player."


@dataclass(frozen=True)
class Entrant:
    name: str
    player: Player
    size: int | None = None  # This is the size of its file, in bytes.
    misfit: str = _BUILT_IN_ALREADY  # It says why the model flags were not applied, or is empty.


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or name == PRETRAINED or bool(SEARCH.fullmatch(name))


def files_in(folder: Path) -> list[Path]:
    return [path for path in files_under(folder) if path.name.lower().endswith(MODEL_SUFFIXES)]


def open_player(name: str, options: ModelOptions) -> Entrant:
    if name in BUILT_IN:
        return Entrant(name, BUILT_IN[name])
    if search := SEARCH.fullmatch(name):
        if not 1 <= int(search[1]) <= DEEPEST:
            raise BadInputError(f"{name}: the depth is out of range.", f"Give a depth from 1 to {DEEPEST}.")
        base = open_player(search[2] or "greedy", options)
        return Entrant(name, SearchPlayer(base.player, int(search[1])), base.size, base.misfit)
    path = model_path(name)
    if (path / "best.pth").is_file():  # The folder of a run.
        path = path / "best.pth"
    if not path.suffix and not path.exists():
        raise BadInputError(f"There is no player or file named {name}.", NAMES)
    try:
        q_values, misfit = _with_flags_or_without(path, options)
        player = NetworkPlayer(q_values, name)
        player.scores(Positions.empty(2))  # A file that loads but cannot run should fail now.
    except QshipError:
        raise
    except Exception as error:  # The runtimes raise many types of their own.
        raise BadInputError(
            f"{path} cannot be run: {first_line(error)}", "Export or save it again."
        ) from error
    return Entrant(name, player, path.stat().st_size, misfit)


def require_flags_taken(options: ModelOptions, entrants: Sequence[Entrant]) -> None:
    """One command may mix the user's network with others, so its flags need only fit one player."""
    flags = as_flags(replaced_by_defaults(options, ["trust_pickle"]))
    if flags and entrants and all(entrant.misfit for entrant in entrants):
        entrant = max(entrants, key=lambda each: each.misfit != _BUILT_IN_ALREADY)
        names = ", ".join(dict.fromkeys(word for word in flags if word.startswith("--")))
        raise BadInputError(
            printable(f"{names} cannot be applied to {entrant.name}. {entrant.misfit}"),
            "It plays without these flags.",
        )


def _with_flags_or_without(path: Path, options: ModelOptions) -> tuple[QValues, str]:
    """The second result says why the flags do not fit. It is empty if they do."""
    load = _checkpoint if file_kind(path) == "checkpoint" else _exported
    if path == PRETRAINED_PATH:
        return load(path, ModelOptions()), _BUILT_IN_ALREADY
    try:
        return load(path, options), ""
    except BadInputError as error:
        if options == ModelOptions():
            raise
        try:
            q_values = load(path, ModelOptions())
        except BadInputError:
            raise error from None
        note(printable(f"The model flags do not fit {path}, so it is read without them."))
        return q_values, error.cause.splitlines()[0]


def _checkpoint(path: Path, options: ModelOptions) -> QValues:
    import torch

    from model.loading import load_network

    torch.set_num_threads(1)  # These batches are small, and threads slow them badly on a busy machine.
    network = load_network(path, options)
    require_board_to_q(network.signature, path)
    if type(network.module).__module__.startswith("model.networks."):
        network.module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return lambda boards: network.run([boards])[0]


def _exported(path: Path, options: ModelOptions) -> QValues:
    from model.encoded_files import apply_encoding
    from qship.formats.model_file import ModelFile
    from qship.runtimes.in_process import LoadedFile

    file = ModelFile.read(path)
    # Beside --arch, the encoding flags are a checkpoint's, and our exports of it have them built in.
    if file.is_ours or not has_encoding(options) or options.wrapper:
        require_file_options(options, path)
    if has_encoding(options):
        return apply_encoding(file, options).q_values
    loaded, signature = LoadedFile(file), file.contract.real
    if len(signature.inputs) == 1 and is_board(signature.inputs[0]):  # Its outputs' sizes may be left open.
        results = loaded.run([Positions.empty(1).boards().astype(signature.inputs[0].dtype)])
        outputs = (
            replace(x, shape=(None, *y.shape[1:])) for x, y in zip(signature.outputs, results, strict=True)
        )
        signature = replace(signature, outputs=tuple(outputs))
    require_board_to_q(signature, path)

    def q_values(boards: Array) -> Array:
        return loaded.run([boards])[0]

    if not file.is_ours:
        plays_as_it_is(q_values, printable(str(path)))
    return q_values
