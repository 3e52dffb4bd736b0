"""From MODEL to a checked .tflite file, with the outputs that the page must reproduce."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import cast

import numpy as np

from export.backends import TARGETS
from export.backends.wasm import LOADER
from export.job import open_conversion
from model.board import BOARD_SHAPE, COLUMNS, Positions
from model.game_shape import require_board_to_q
from model.pretrained import PRETRAINED, PRETRAINED_PATH
from qship import BadInputError, NotInstalledError
from qship.arrays import Array
from qship.formats.compiled import Compiled, custom_section
from qship.formats.kinds import file_kind
from qship.formats.model_file import ModelFile
from qship.formats.signature import Signature
from qship.processes.workers import WorkerError, Workers
from qship.runtimes import RUNTIMES
from qship.settings.declaring import changed
from qship.settings.exporting import TfliteSettings
from qship.settings.precision import PRESETS, Precision
from qship.settings.reading import ModelOptions
from qship.terminal.command import command_line
from qship.terminal.console import note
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

    def errors(self, q: Array) -> Array:
        return np.nan_to_num(np.abs(q - np.array(self.q, float)))

    def admits(self, q: Array) -> bool:
        return not (self.errors(q) > self.atol + self.rtol * np.abs(np.array(self.q, float))).any()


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
    # Scales fit real boards, and whatever the page plays takes those.
    domain = "connect4" if PRESETS[precision].is_integer else "auto"
    settings = TfliteSettings(**changed(options), precision=cast(Precision, precision), domain=domain)
    with Workers() as workers:
        start_torch(path, workers)
        with open_conversion(path, TARGETS["tflite"].backend(settings), workers) as (reference, conversion):
            require_board_to_q(reference.signature, path)
            content = conversion.run().content
            q = _q_values(reference.run, reference.signature, path)
            expected = [_expect(reference.engine, q, precision)]
    if PRESETS[precision].is_rounded:
        # Rounding leaves so much room around the reference that the check needs a closer one too.
        expected.append(_on_litert(ModelFile.of_tflite(content, path)))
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


def on_engine(opponent: Opponent, engine: bytes) -> Opponent:
    """Tries a compiled engine as the page will, where Node.js can run it, and allows for its rounding."""
    file = ModelFile.of_tflite(opponent.content, Path(opponent.name))
    try:
        results = list(_run_engine(file, engine))
    except RuntimeError as error:
        raise _miscompiled(opponent, f"fails with {error}") from None
    *others, last = opponent.expected
    expected = [*others, _with_rounding(last, file, results)]
    for each, q in product(expected, results):
        if not each.admits(q):
            raise _miscompiled(opponent, f"differs from {each.source} by up to {each.errors(q).max():.2g}")
    return replace(opponent, expected=expected)


def _run_engine(file: ModelFile, engine: bytes) -> Iterator[Array]:
    """Run it with relaxed SIMD and without."""
    files = {"model.wasm": engine + custom_section("weights", file.content), "model.js": LOADER.read_bytes()}
    for name in ("wasm", "wasm-simd"):
        try:
            runner = RUNTIMES[name].load(Compiled("wasm", files).zip(), file.signature)
        except (NotInstalledError, RuntimeError):  # Node.js is missing, or too old.
            return
        with closing(runner):
            yield _run_file(file, runner.run)


def _miscompiled(opponent: Opponent, fault: str) -> BadInputError:
    return BadInputError(
        f"The engine that was compiled for {opponent.name} {fault}.",
        "Please report that as a fault in qship.",
    )


def _on_litert(file: ModelFile) -> Expectation:
    """Expect the file's own outputs, at the fp32 tolerance plus what another device's rounding may add."""
    with Workers() as workers:

        def run_on(name: str) -> Array:
            runner = RUNTIMES[name].open(workers, file.content, file.signature)
            runner.created.result(TIMEOUT)
            return _run_file(file, lambda inputs: runner.start("run", inputs).result(TIMEOUT))

        try:
            tight, others = _expect("LiteRT", run_on("litert"), "fp32"), []
        except WorkerError as error:
            raise BadInputError(
                f"LiteRT cannot run {file.path}: {error}",
                f"Export it again with `{command_line('export', 'tflite')}`.",
            ) from error
        if PRESETS[file.precision].has_integer_weights:
            with suppress(WorkerError, BadInputError):
                others.append(run_on("litert-reference"))
    return _with_rounding(tight, file, others)


def _with_rounding(expected: Expectation, file: ModelFile, others: list[Array]) -> Expectation:
    """Integer kernels differ in how they round. What `others` gave shows how far, if any could be run."""
    if not PRESETS[file.precision].has_integer_weights:
        return expected
    spread = max((float(expected.errors(q).max()) for q in others), default=np.inf)
    step = file.contract.outputs[0].scale or 0.0
    widest = TOLERANCES[file.precision].atol * typical_size(np.array(expected.q, float))
    return replace(expected, atol=min(expected.atol + 2 * spread + step, widest))


def _run_file(file: ModelFile, run: Callable[[list[Array]], tuple[list[Array], float]]) -> Array:
    (board,), (q,) = file.contract.inputs, file.contract.outputs
    return _q_values(
        lambda inputs: [q.to_real(run([board.to_stored(inputs[0])])[0][0])], file.signature, file.path
    )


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
