"""From MODEL to a checked .tflite file, with the outputs that the page must reproduce."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from export.backends import TARGETS
from export.job import open_conversion
from model.board import BOARD_SHAPE, COLUMNS, Positions
from model.game_shape import require_board_to_q
from model.pretrained import PRETRAINED, PRETRAINED_PATH
from qship import BadInputError
from qship.arrays import Array
from qship.command import command_line
from qship.console import note
from qship.formats.kinds import file_kind
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES, Runtime
from qship.settings.declaring import changed
from qship.settings.exporting import TfliteSettings
from qship.settings.precision import Precision
from qship.settings.reading import ModelOptions
from qship.signature import Signature
from qship.workers import WorkerError, Workers
from verify.source import start_torch
from verify.tolerance import TOLERANCES, typical_size
from verify.trial import TIMEOUT

# From the empty board to the end game. None but the first is its own mirror image.
GAMES = (
    "",
    "2",
    "4453",
    "4467126",
    "723732623551",
    "7242161244176726347262",
    "37343145454467416573313666267",
    "236545476124615667246313127577723425",
)
POSITIONS = Positions.from_moves([int(digit) - 1 for digit in game] for game in GAMES)


@dataclass(frozen=True)
class Expectation:
    """What `source` gave for GAMES. Full columns are None, since some networks mask them with -inf."""

    source: str
    atol: float
    rtol: float
    q: list[list[float | None]]


@dataclass(frozen=True)
class Opponent:
    name: str
    precision: str
    content: bytes
    expected: list[Expectation]
    games: tuple[str, ...] = GAMES


def load_opponent(path: Path, options: ModelOptions, precision: str | None) -> Opponent:
    if file_kind(path) == "tflite":
        return _from_tflite(path, options, precision)
    name = PRETRAINED if path == PRETRAINED_PATH else path.name
    precision = precision or "fp32"
    note(f"Exporting {name} as {precision} and checking it")
    settings = TfliteSettings(**changed(options), precision=cast(Precision, precision))
    with Workers() as workers:
        start_torch(path, workers)
        with open_conversion(path, TARGETS["tflite"].backend(settings), workers) as (reference, conversion):
            require_board_to_q(reference.signature, path)
            content = conversion.run().content
            q = _q_values(reference.run, reference.signature, path)
            expected = [_expect(reference.engine, q, precision)]
    if precision != "fp32":
        # Rounding leaves so much room around the reference that the check needs a closer one too.
        expected.append(_on_litert(ModelFile.parse(content, "tflite", path)))
    return Opponent(name, precision, content, expected)


def _from_tflite(path: Path, options: ModelOptions, precision: str | None) -> Opponent:
    file = ModelFile.read(path)
    if options != ModelOptions() or precision not in (None, file.precision):
        raise BadInputError(
            f"{path} is already exported, as {file.precision}, so a flag that was given cannot apply.",
            "Leave the flag out, or give the checkpoint.",
        )
    require_board_to_q(file.contract.real, path)
    return Opponent(path.name, file.precision, file.content, [_on_litert(file)])


def _on_litert(file: ModelFile) -> Expectation:
    """The file's own outputs, at the fp32 tolerance plus what another device's rounding may add."""
    with Workers() as workers:
        try:
            q = _run_file(file, RUNTIMES["litert"], workers)
        except WorkerError as error:
            raise BadInputError(
                f"LiteRT cannot run {file.path}: {error}",
                f"Export it again with `{command_line('export', 'tflite')}`.",
            ) from error
        tight, widest = _expect("LiteRT", q, "fp32"), _expect("LiteRT", q, file.precision)
        if not file.precision.startswith("int"):
            return tight
        # Integer kernels may round differently on the visitor's device. LiteRT's two sets show how far.
        try:
            spread = np.nanmax(np.abs(_run_file(file, RUNTIMES["litert-reference"], workers) - q))
        except (WorkerError, BadInputError):
            return widest
    step = file.contract.outputs[0].scale or 0.0
    return replace(tight, atol=min(tight.atol + 2 * float(spread) + step, widest.atol))


def _run_file(file: ModelFile, runtime: Runtime, workers: Workers) -> Array:
    runner = runtime.open(workers, file.content, file.signature)
    runner.created.result(TIMEOUT)
    (board,), (q,) = file.contract.inputs, file.contract.outputs

    def run(inputs: list[Array]) -> list[Array]:
        outputs, _ = runner.start("run", [board.to_stored(inputs[0])]).result(TIMEOUT)
        return [q.to_real(outputs[0])]

    return _q_values(run, file.signature, file.path)


def _q_values(run: Callable[[list[Array]], list[Array]], signature: Signature, path: Path) -> Array:
    """Each board goes first in a batch of empty ones, as the page sends it."""
    boards = np.zeros((len(GAMES), signature.inputs[0].unit_shape[0], *BOARD_SHAPE), np.float32)
    boards[:, 0] = POSITIONS.boards()
    q = run([boards])[0].reshape(len(GAMES), -1, COLUMNS)[:, 0]
    if not np.isfinite(q[POSITIONS.legal()]).all():
        raise BadInputError(f"{path} gives NaN or infinity for a legal move.", "Train or export it again.")
    return np.where(POSITIONS.legal(), q, np.nan)


def _expect(source: str, q: Array, precision: str) -> Expectation:
    tolerance = TOLERANCES[precision]
    rows = [[None if np.isnan(value) else float(str(np.float32(value))) for value in row] for row in q]
    return Expectation(source, tolerance.atol * typical_size(q), tolerance.rtol, rows)
