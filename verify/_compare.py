"""Comparing outputs chunk by chunk, in constant memory. Nothing here runs or prints anything."""

import numpy as np

from model.board import COLUMNS
from model.game_shape import is_board
from qship.arrays import Array
from qship.results import ERROR_EDGES, Decisions, OutputErrors
from qship.settings.judging import Limits
from qship.signature import Signature, show_shape
from verify.tolerance import TOLERANCES

COMPANIONS = 15  # Samples kept with the worst one, so that its replay still moves the output.


class Movement:
    """Whether the outputs move by more than the tolerance. If not, a constant file would match them."""

    def __init__(self, first: list[Array], sizes: list[float]) -> None:
        self._first, self._sizes = [array[0] for array in first], sizes
        self.moved = False

    def add(self, expected: list[Array]) -> None:
        self.moved = self.moved or not all(
            np.allclose(array, first, rtol=0, atol=TOLERANCES["fp32"].atol * size, equal_nan=True)
            for array, first, size in zip(expected, self._first, self._sizes, strict=True)
        )


class Comparison:
    def __init__(self, signature: Signature, sizes: list[float], precision: str, limits: Limits) -> None:
        """`sizes` holds each output's typical size."""
        default = TOLERANCES[precision]
        self._signature, self._sizes = signature, sizes
        self._mean_share = default.mean if limits.atol is None else None
        self.outputs = []
        for spec, size in zip(signature.outputs, sizes, strict=True):
            exact = not spec.dtype.startswith("float")
            atol = (0.0 if exact else default.atol * size) if limits.atol is None else limits.atol
            rtol = (0.0 if exact else default.rtol) if limits.rtol is None else limits.rtol
            self.outputs.append(OutputErrors(spec.name, atol, rtol))
        self._counts, self._unequal = [0] * len(sizes), [0] * len(sizes)
        # A rounded network may choose differently, so its integer outputs are judged as decisions.
        self._least_equal = default.min_agreement if limits.min_agreement is None else limits.min_agreement
        self._scores, self._is_game = _scoring_output(signature)
        required = self._least_equal if self._is_game else limits.min_agreement
        if precision == "fp32" and limits.atol is not None:
            required = limits.min_agreement  # The user's own tolerance says what counts as the same.
        self.decisions = (
            None if self._scores is None else Decisions("move" if self._is_game else "top score", required)
        )
        self.fault = ""
        self.worst: list[Array] = []  # Inputs, the worst sample first.
        self.worst_output = 0
        self.worst_values: tuple[Array, Array] | None = None  # Expected and actual.
        self._worst_excess = -np.inf

    def add(self, inputs: list[Array], expected: list[Array], actual: list[Array]) -> None:
        for errors, want, got in zip(self.outputs, expected, actual, strict=True):
            if got.shape != want.shape:
                shapes = show_shape(got.shape[1:]), show_shape(want.shape[1:])
                self.fault = f"output {errors.name} has the shape {shapes[0]}, not {shapes[1]}"
                self.worst = [array[: COMPANIONS + 1] for array in inputs]
                return
        for index, (want, got) in enumerate(zip(expected, actual, strict=True)):
            if want.size:
                self._add_errors(index, inputs, want.astype(np.float64), got.astype(np.float64))
        if self._scores is not None:
            self._add_decisions(inputs[0], expected[self._scores], actual[self._scores])

    def problem(self) -> str:
        """Why the file fails, or nothing."""
        if self.fault:
            return self.fault
        for index, (spec, errors) in enumerate(zip(self._signature.outputs, self.outputs, strict=True)):
            if (
                not spec.dtype.startswith("float")
                and self._unequal[index] <= (1 - self._least_equal) * self._counts[index]
            ):
                continue
            if errors.passing_atol > errors.atol:
                return (
                    f"{errors.name} is off by up to {errors.max_error:.2g}, over atol {errors.atol:.2g} with "
                    f"rtol {errors.rtol:.2g} (--atol {round_up(errors.passing_atol)} would pass)"
                )
            if self._mean_share and errors.mean_error > (bound := self._mean_share * self._sizes[index]):
                return f"{errors.name} is off by {errors.mean_error:.2g} on average, over {bound:.2g}"
        if (choices := self.decisions) and choices.required and choices.agreement < choices.required:
            agreed = f"the {choices.what} is the same on {choices.agreement:.1%}"
            return f"{agreed}, under --min-agreement {choices.required:g}"
        return ""

    def _add_errors(self, index: int, inputs: list[Array], want: Array, got: Array) -> None:
        errors = self.outputs[index]
        masked = (want == -np.inf) & (got == -np.inf)  # How networks rule a move out.
        finite = np.isfinite(want) & np.isfinite(got)
        broken = ~(finite | masked)
        if broken.any():
            side = "the reference's" if not (want[broken] < np.inf).all() else "the file's"
            self.fault = f"{side} {errors.name} holds NaN or infinity, or lacks a -inf mask"
        size = np.where(finite, np.abs(want), 0)
        error = np.abs(np.subtract(got, want, out=np.zeros_like(want), where=finite))
        beyond = np.where(broken, np.inf, error - errors.rtol * size).reshape(len(want), -1).max(axis=1)
        self._counts[index] += error.size
        self._unequal[index] += int((error > errors.atol + errors.rtol * size).sum())
        errors.mean_error += float(error.sum() - error.size * errors.mean_error) / self._counts[index]
        errors.max_error = max(errors.max_error, np.inf if broken.any() else float(error.max()))
        errors.passing_atol = max(errors.passing_atol, float(beyond.max()))
        decades = np.bincount(np.searchsorted(ERROR_EDGES, error.ravel()), minlength=len(errors.histogram))
        errors.histogram = (decades + errors.histogram).tolist()
        worst = int(beyond.argmax())
        if (excess := beyond[worst] / (errors.atol or 1e-30)) > self._worst_excess:
            kept = [worst, *(place for place in range(min(len(want), COMPANIONS + 1)) if place != worst)]
            self.worst = [array[kept] for array in inputs]
            self._worst_excess, self.worst_output, self.worst_values = (
                excess,
                index,
                (want[worst].copy(), got[worst].copy()),
            )

    def _add_decisions(self, boards: Array, want: Array, got: Array) -> None:
        assert self.decisions
        assert self._scores is not None
        want, got = (array.reshape(-1, array.shape[-1]) for array in (want, got))
        if self._is_game:
            legal = boards[..., -1, :].reshape(want.shape) == 0
            want, got = (np.where(legal, array, -np.inf)[legal.any(axis=1)] for array in (want, got))
        chosen = got.argmax(axis=1)
        other = chosen != want.argmax(axis=1)
        best = want.max(axis=1)[other]
        with np.errstate(invalid="ignore"):
            lost = best - want[other, chosen[other]]
        fp32 = TOLERANCES["fp32"]
        lost = lost[lost > 2 * (fp32.atol * self._sizes[self._scores] + fp32.rtol * np.abs(best))]
        choices = self.decisions
        choices.same += int((~other).sum())
        choices.near_ties += int(other.sum()) - len(lost)
        choices.changed += len(lost)
        if len(lost):
            choices.mean_value_lost += (
                float(lost.sum() - len(lost) * choices.mean_value_lost) / choices.changed
            )
            choices.max_value_lost = max(choices.max_value_lost, float(lost.max()))


def _scoring_output(signature: Signature) -> tuple[int | None, bool]:
    """The output to choose from, and whether it scores the columns of a board."""
    rows = {
        index: spec
        for index, spec in enumerate(signature.outputs)
        if len(spec.shape) == 2 and spec.unit_shape[1] > 1 and spec.dtype.startswith("float")
    }
    if is_board(board := signature.inputs[0]):
        for index, spec in rows.items():
            if spec.shape == (board.shape[0], COLUMNS):
                return index, True
    return next(iter(rows), None), False


def round_up(value: float) -> str:
    """Two digits, and never less than the value."""
    if not 0 < value < np.inf:
        return f"{value:g}"
    step = 10.0 ** (np.floor(np.log10(value)) - 1)
    return f"{(np.floor(value / step) + 1) * step:.2g}"
