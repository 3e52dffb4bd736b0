"""Comparing one family's outputs chunk by chunk, in constant memory. Nothing here runs or prints anything."""

from collections.abc import Sequence

import numpy as np

from qship.arrays import Array
from qship.results import ERROR_EDGES, OutputErrors
from qship.settings.judging import Limits
from qship.signature import Signature, TensorSpec, show_shape
from verify._scale import Scale
from verify.tolerance import TOLERANCES

COMPANIONS = 15  # Samples kept with the worst one, so that its replay still moves the output.
LARGEST = float(np.finfo(np.float32).max)
LOST = 0.6  # A constant is off by 0.8 deviations on average.


class OutputComparison:
    def __init__(
        self, spec: TensorSpec, scale: Scale, precision: str, limits: Limits, usual: Scale | None
    ) -> None:
        """`usual` is the output's scale on the main samples, if these are others."""
        self._scale, self._usual, self._limits, self._default = scale, usual, limits, TOLERANCES[precision]
        self.is_exact = not spec.dtype.startswith("float")
        rtol = 0.0 if self.is_exact else self._default.rtol
        if limits.rtol is not None:
            rtol = max(limits.rtol, rtol) if usual else limits.rtol
        self.errors = OutputErrors(spec.name, 0.0, rtol)
        self._count = self._unequal = 0
        self._column_errors: Array = np.zeros(())
        self.is_broken = False
        self._worst: tuple[float, int, float, float] = (0.0, 0, 0.0, 0.0)  # Excess, column, error and atol.

    def measure(self, want: Array, got: Array) -> tuple[Array, Array]:
        """Each value's error, and how much of it is allowed."""
        want, got = want.astype(np.float64), got.astype(np.float64)
        # Networks rule a choice out with -inf, and some kernels saturate there.
        alike = np.isinf(want) & (got * np.sign(want) >= LARGEST)
        finite = np.isfinite(want) & np.isfinite(got)
        error = np.abs(np.subtract(got, want, out=np.where(alike, 0, np.inf), where=finite))
        return error, self._atol(self._scale.columns) + self.errors.rtol * np.where(finite, np.abs(want), 0)

    def add(self, want: Array, got: Array) -> Array:
        """For each sample, its worst error over the tolerance, in units of that."""
        errors, (error, allowed) = self.errors, self.measure(want, got)
        atol = np.broadcast_to(self._atol(self._scale.columns), error.shape)
        beyond, broken = error - (allowed - atol), np.isinf(error)
        self.is_broken |= bool(broken.any())
        self._count += error.size
        self._unequal += int((error > allowed).sum())
        errors.atol = float(self._atol(np.array(self._scale.whole)))
        errors.max_error = max(errors.max_error, float(error.max()))
        errors.passing_atol = max(errors.passing_atol, float(beyond.max()))
        error[broken] = 0
        self._column_errors = self._column_errors + error.reshape(-1, len(self._scale.columns)).sum(axis=0)
        errors.mean_error = float(self._column_errors.sum()) / self._count
        decades = np.bincount(np.searchsorted(ERROR_EDGES, error.ravel()), minlength=len(errors.histogram))
        errors.histogram = (decades + errors.histogram).tolist()
        excess = beyond / np.maximum(atol, 1e-30)
        at = int(excess.argmax())
        found = excess.flat[at], at % len(self._scale.columns), error.flat[at], atol.flat[at]
        self._worst = max(self._worst, found)
        return excess.reshape(len(want), -1).max(axis=1)

    def problem(self, least_equal: float) -> str:
        """A rounded network may choose differently, so its integer outputs are judged as decisions."""
        errors, (excess, column, error, atol) = self.errors, self._worst
        if self.is_broken:
            return f"the file's {errors.name} holds NaN or infinity, or lacks a -inf mask"
        if not self._count or (self.is_exact and self._unequal <= (1 - least_equal) * self._count):
            return ""
        if excess > 1:
            is_own = atol < errors.atol and self._scale.columns[column] < self._scale.whole
            name, error = (self._column(column), error) if is_own else (errors.name, errors.max_error)
            return (
                f"{name} is off by up to {error:.2g}, over atol {atol:.2g} with rtol {errors.rtol:.2g} "
                f"(--atol {round_up(errors.passing_atol)} would pass)"
            )
        if (share := self._default.mean) and self._limits.atol is None:
            if errors.mean_error > (bound := share * self._scale.whole):
                return f"{errors.name} is off by {errors.mean_error:.2g} on average, over {bound:.2g}"
            scales, means = self._scale.columns, self._column_means
            for column in np.flatnonzero((scales < self._scale.whole) & (means > share * scales))[:1]:
                bound = share * scales[column]
                return f"{self._column(column)} is off by {means[column]:.2g} on average, over {bound:.2g}"
        return ""

    @property
    def is_unrelated(self) -> bool:
        return self.is_broken or self.errors.mean_error > LOST * self._scale.whole

    @property
    def passes_as_a_whole(self) -> bool:
        """Whether it would pass if its small columns had no scales of their own."""
        errors, share = self.errors, self._default.mean or np.inf
        return errors.passing_atol <= errors.atol and errors.mean_error <= share * self._scale.whole

    def lost_column(self) -> str:
        """An output can be within the tolerance for its size, and still not follow its input."""
        if self.is_exact or not self._count or not self._default.mean or self._limits.atol is not None:
            return ""
        means, deviations = self._column_means, self._scale.deviations
        for column in np.flatnonzero(means > LOST * deviations)[:1]:
            return (
                f"{self._column(column)} moves by only {deviations[column]:.2g}, and the file is off by "
                f"{means[column]:.2g} on average"
            )
        return ""

    @property
    def _column_means(self) -> Array:
        return self._column_errors * len(self._column_errors) / self._count

    def _column(self, column: int) -> str:
        return f"{self.errors.name}[..., {column}]" if len(self._scale.columns) > 1 else self.errors.name

    def _atol(self, scale: Array) -> Array:
        default, own = scale * (0.0 if self.is_exact else self._default.atol), self._limits.atol
        if own is None:
            return default
        if not self._usual:
            return np.full_like(scale, own)
        # The user's tolerance was meant for the usual inputs, so it grows with the output.
        return np.maximum(default, own * max(1, self._scale.whole / (self._usual.whole or 1)))


class Comparison:
    def __init__(
        self,
        signature: Signature,
        scales: Sequence[Scale],
        precision: str,
        limits: Limits,
        usual: Sequence[Scale] | None = None,
    ) -> None:
        self._outputs = [
            OutputComparison(spec, scales[index], precision, limits, usual[index] if usual else None)
            for index, spec in enumerate(signature.outputs)
        ]
        default = TOLERANCES[precision].min_agreement
        self._least_equal = default if limits.min_agreement is None else limits.min_agreement
        self.count = 0
        self.fault = ""
        self.worst: list[Array] = []  # Inputs, the worst sample first.
        self.worst_output = 0
        self.worst_values: tuple[Array, Array] | None = None  # Expected and actual.
        self._worst_excess = -np.inf

    @property
    def outputs(self) -> list[OutputErrors]:
        return [output.errors for output in self._outputs]

    @property
    def is_broken(self) -> bool:
        return any(output.is_broken for output in self._outputs)

    @property
    def is_unrelated(self) -> bool:
        """Whether the file is as far off as another network would be."""
        return any(output.is_unrelated for output in self._outputs)

    @property
    def passes_as_a_whole(self) -> bool:
        return all(output.passes_as_a_whole for output in self._outputs)

    def fits(self, inputs: list[Array], expected: list[Array], actual: list[Array]) -> bool:
        for errors, want, got in zip(self.outputs, expected, actual, strict=True):
            if got.shape != want.shape:
                shapes = show_shape(got.shape[1:]), show_shape(want.shape[1:])
                self.fault = f"output {errors.name} has the shape {shapes[0]}, not {shapes[1]}"
                self.worst = [array[: COMPANIONS + 1] for array in inputs]
                return False
        return True

    def differing(
        self, expected: list[Array], actual: list[Array], spreads: list[Array] | None = None
    ) -> Array:
        """Which samples are beyond the tolerance, and beyond what the reference itself moves by rounding."""
        found = np.zeros(len(expected[0]), bool)
        for index, (output, want, got) in enumerate(zip(self._outputs, expected, actual, strict=True)):
            error, allowed = output.measure(want, got)
            if spreads:
                allowed = allowed + (
                    np.where(spreads[index], np.inf, 0) if output.is_exact else spreads[index]
                )
            found |= (error > allowed).reshape(len(found), -1).any(axis=1)
        return found

    def add(self, inputs: list[Array], expected: list[Array], actual: list[Array]) -> None:
        self.count += len(inputs[0])
        for index, (output, want, got) in enumerate(zip(self._outputs, expected, actual, strict=True)):
            if not want.size:
                continue
            excess = output.add(want, got)
            if excess[worst := int(excess.argmax())] > self._worst_excess:
                kept = [worst, *(place for place in range(min(len(want), COMPANIONS + 1)) if place != worst)]
                self.worst = [array[kept] for array in inputs]
                self._worst_excess, self.worst_output = excess[worst], index
                self.worst_values = want[worst].astype(np.float64), got[worst].astype(np.float64)

    def problem(self) -> str:
        """Why the file fails, or nothing."""
        return self.fault or next(filter(None, (x.problem(self._least_equal) for x in self._outputs)), "")

    def lost_column(self) -> str:
        return next(filter(None, (output.lost_column() for output in self._outputs)), "")


def scales_of(expected: list[Array]) -> list[Scale]:
    scales = [Scale() for _ in expected]
    for scale, array in zip(scales, expected, strict=True):
        scale.add(array)
    return scales


def round_up(value: float) -> str:
    """Two digits, and never less than the value."""
    if not 0 < value < np.inf:
        return f"{value:g}"
    step = 10.0 ** (np.floor(np.log10(value)) - 1)
    return f"{(np.floor(value / step) + 1) * step:.2g}"
