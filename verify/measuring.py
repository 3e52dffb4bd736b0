"""Measuring one file against the reference on one family of samples. Nothing here runs or judges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qship.arrays import Array
from qship.dimensions import show_sizes
from qship.domain import Domain
from qship.formats.signature import Signature, show_shape
from qship.results import ERROR_EDGES, Decisions, OutputErrors
from qship.settings.judging import Limits
from verify.decisions import Classes, Tally, count_decisions, legal_scores
from verify.domains import by_name, own_measure
from verify.matching import Matching, Shake
from verify.profile import Profile
from verify.samples import Samples
from verify.sizes import sizes_of
from verify.tolerance import TOLERANCES, ULPS
from verify.variation import Variation

COMPANIONS = 15  # Samples kept with the worst one, so that its replay still moves the output.
LARGEST = float(np.finfo(np.float32).max)
BLOCK = 250_000  # Values. A large output is compared block by block, to save memory.
VANISHED = 0.01  # On the search's samples an output may all but vanish. This share of its size still counts.


@dataclass(frozen=True)
class Standard:
    """What a file is held to."""

    precision: str
    limits: Limits
    shares_rounding: bool = False  # The reference has the file's own rounded weights and scales.
    keeps_scales: bool = False  # The file's scales were learnt in training, so they fit no samples of ours.


class OutputMeasure:
    def __init__(
        self, name: str, profile: Profile, standard: Standard, main: Profile | None, varies: bool
    ) -> None:
        """`main` is the output's profile on the main samples, if these are the search's.

        `varies` is false if the samples are too much alike to show what the output varies by.
        """
        self.profile, limits, default = profile, standard.limits, TOLERANCES[standard.precision]
        is_rounded, is_search = standard.precision != "fp32", main is not None
        has_variation = is_rounded and not is_search  # Then its slices are judged by what they vary by.
        self.is_exact = not profile.is_float or (has_variation and profile.kind == "labels")
        least = VANISHED * min(1, main.size) if main else 0.0
        self.size = max(least, profile.peak_size if has_variation else profile.size)
        share, rtol = (0.0, 0.0) if self.is_exact else (default.atol, default.rtol)
        if limits.rtol is not None:
            rtol = max(limits.rtol, rtol) if is_search else limits.rtol
        self.errors = OutputErrors(name, share * self.size, rtol)
        # A value's atol is this share of its slice's size, and at least `_least`.
        self._share, self._least = share, share * (self.size if has_variation else least)
        if limits.atol is not None and main:  # It was meant for the usual inputs, so it grows with others.
            self._least = max(self._least, limits.atol * max(1, self.size / (main.size or 1)))
        elif limits.atol is not None:
            self._least = self.errors.atol = limits.atol
        self._has_slices = not has_variation and (is_search or limits.atol is None)
        is_capped = (
            not (is_search or is_rounded or self.is_exact) and limits.atol is None and limits.rtol is None
        )
        self._cap = default.variation if is_capped and varies else None
        self.errors.safe_atol = self._safe_error = min((main or profile).safe_error, LARGEST)
        self.variation = Variation(profile) if has_variation and varies and not self.is_exact else None
        self.classes = Classes(profile) if not main and (is_rounded or self.is_exact) else None
        self._has_cosines = not main and (profile.kind == "embedding" if is_rounded else profile.is_embedding)
        self.count = self.beyond = self.samples = self.samples_beyond = 0
        self.not_finite = self.excused = 0  # Values. Those that are excused would otherwise be beyond.
        self.furthest = 0.0  # That the reference has been from its centre.
        # The largest share of an allowance, and its index, error and atol.
        self.worst: tuple[float, tuple[int, ...], float, float] = 0.0, (), 0.0, 0.0
        self.cosines = np.array([0.0, 0.0, 1.0])  # Their count, their sum and the least.

    @property
    def is_broken(self) -> bool:
        return self.not_finite > 0

    def compare(self, want: Array, got: Array) -> Iterator[tuple[slice, Array, Array, Array]]:
        """For each block of the flattened output: its errors, what is allowed of each, and rtol's part."""
        profile, shape, step = self.profile, (1, *want.shape[1:]), max(1, BLOCK // len(want))
        slice_sizes = np.broadcast_to(profile.sizes if self._has_slices else 0, shape).reshape(-1)
        variations = np.broadcast_to(profile.least_variations if self._cap else np.inf, shape).reshape(-1)
        for part in (slice(start, start + step) for start in range(0, want[0].size, step)):
            wanted, found = (x.reshape(len(x), -1)[:, part].astype(np.float64) for x in (want, got))
            found = np.rint(found) if self.is_exact and self.profile.is_float else found
            # Networks rule a choice out with -inf, and some kernels saturate there.
            alike = np.isinf(wanted) & (found * np.sign(wanted) >= LARGEST)
            finite = np.isfinite(wanted) & np.isfinite(found)
            error = np.abs(np.subtract(found, wanted, out=np.where(alike, 0, np.inf), where=finite))
            sizes = np.where(finite, np.abs(wanted), 0)
            relative = self.errors.rtol * sizes
            allowed = np.maximum(self._share * slice_sizes[part], self._least) + relative
            yield (
                part,
                error,
                np.minimum(allowed, (self._cap or 1) * variations[part] + ULPS * sizes),
                relative,
            )

    def add(self, want: Array, got: Array, excused: Array | None) -> Array:
        """For each sample, its worst error as a share of what is allowed."""
        errors, shares = self.errors, np.zeros(len(want))
        for part, error, allowed, relative in self.compare(want, got):
            errors.safe_atol = max(0.0, min(errors.safe_atol, self._safe_error - float(relative.max())))
            errors.max_error = max(errors.max_error, float(error.max()))
            errors.passing_atol = max(errors.passing_atol, float((error - relative).max()))
            decades = np.bincount(
                np.searchsorted(ERROR_EDGES, error.ravel()), minlength=len(errors.histogram)
            )
            errors.histogram = (decades + errors.histogram).tolist()
            self.not_finite += int(np.isinf(error).sum())
            self.count += error.size
            total = error.sum(where=np.isfinite(error))
            errors.mean_error += float(total - error.size * errors.mean_error) / self.count
            share = error / np.maximum(allowed, 1e-60)
            if excused is not None:
                is_excused = excused.reshape(len(want), -1)[:, part]
                self.excused += int((share[is_excused] > 1).sum())
                share[is_excused] = 0
            self.beyond += int((share > 1).sum())
            shares, at = np.maximum(shares, share.max(axis=1)), int(share.argmax())
            place = tuple(map(int, np.unravel_index(part.start + at % share.shape[1], want.shape[1:])))
            atol = max(allowed.flat[at] - relative.flat[at], 0) or allowed.flat[at]
            self.worst = max(self.worst, (share.flat[at], place, error.flat[at], atol))
        self.samples += len(want)
        self.samples_beyond += int((shares > 1).sum())
        moves = self.profile.deviations(want)
        self.furthest = max(self.furthest, float(moves.max()), -float(moves.min()))
        for measure in (self.variation, self.classes):
            if measure and not self.is_broken:
                measure.add(want, got)
        if self._has_cosines and not self.is_broken:
            self._add_cosines(*(np.where(np.isfinite(want), x, 0).astype(np.float64) for x in (want, got)))
        return shares

    def _add_cosines(self, want: Array, got: Array) -> None:
        lengths = np.linalg.norm(want, axis=-1) * np.linalg.norm(got, axis=-1)
        cosines = ((want * got).sum(axis=-1) / np.maximum(lengths, 1e-300))[want.any(axis=-1)]
        self.cosines[:2] += cosines.size, cosines.sum()
        self.cosines[2] = cosines.min(initial=self.cosines[2])


class Measurement:
    def __init__(
        self,
        signature: Signature,
        family: Samples,
        standard: Standard,
        profiles: Sequence[Profile],
        main: Sequence[Profile] | None = None,
        varies: bool = True,
    ) -> None:
        self.signature, self.family = signature, family
        self.outputs = [
            OutputMeasure(spec.name, profiles[index], standard, main[index] if main else None, varies)
            for index, spec in enumerate(signature.outputs)
        ]
        self.count = self.unstable = self.unanswered = 0  # Samples that were judged, and that were left out.
        self.fault = ""
        self.decisions: Decisions | None = None
        self.choices = Tally("choice {}")
        self.is_domains_choice = False
        self.domain_measure: dict[str, float] = {}  # Its mean, under its name.
        self.worst: list[Array] = []  # Inputs, the worst sample first.
        self.worst_output = 0
        self.worst_values: tuple[Array, Array] | None = None  # Expected and actual.
        self._worst_share, self._most_unpaired = -np.inf, 0
        self.matching: Matching | None = None

    def pair_detections(self, matching: Matching) -> None:
        """A row's place says nothing of a detection, so neither do the slices of those outputs."""
        self.matching = matching
        for output in (self.outputs[place] for place in matching.outputs):
            output.variation = output.classes = None
        if self.family.is_main and matching.is_rounded:
            self.decisions, self.choices = matching.decisions, matching.classes

    def aligned(
        self, inputs: list[Array], expected: list[Array], actual: list[Array], shake: Shake, margin: float
    ) -> list[Array]:
        """Gives the file's outputs, with each detection in the row of the reference's."""
        assert self.matching
        aligned = self.matching.aligned(expected, actual, shake, margin)
        for place, error in self.matching.max_errors.items():
            self.outputs[place].errors.max_error = max(self.outputs[place].errors.max_error, error)
        unpaired, output = self.matching.unpaired, self.matching.outputs[0]
        if self.matching.fault and not self.fault:
            self.fault, self._worst_share = self.matching.fault, np.inf
            self._keep_worst(inputs, self.matching.worst, output, expected, actual, companions=0)
        elif self.matching.is_rounded and self._worst_share <= 1 and max(unpaired) >= self._most_unpaired:
            # Its aligned rows hold no error, so only the pairing can say which sample is the worst.
            self._worst_share, self._most_unpaired = 1.0, max(unpaired)
            self._keep_worst(inputs, int(np.argmax(unpaired)), output, expected, actual)
        return aligned

    @property
    def is_empty(self) -> bool:
        return not (self.count or self.fault or self.unstable)

    @property
    def where(self) -> str:
        """Name the samples, and the sizes of the worst one unless they all have those."""
        sizes = sizes_of(self.signature.inputs, self.worst) if self.worst else {}
        description = f"on {self.family.description}"
        if not sizes or description.endswith(show_sizes(sizes)):
            return description
        at = "worst at" if self.family.is_mixed and not self.fault else "at"
        return f"{description}, {at} {show_sizes(sizes)}"

    def fits(self, inputs: list[Array], expected: list[Array], actual: list[Array]) -> bool:
        for spec, want, got in zip(self.signature.outputs, expected, actual, strict=True):
            if got.shape != want.shape:
                shapes = show_shape(got.shape[1:]), show_shape(want.shape[1:])
                self._worst_share = np.inf
                self.fault = f"output {spec.name} has the shape {shapes[0]}, not {shapes[1]}"
                self.worst = [array[: COMPANIONS + 1] for array in inputs]
                return False
        return True

    def add(
        self,
        inputs: list[Array],
        expected: list[Array],
        actual: list[Array],
        excused: list[Array] | None = None,
    ) -> None:
        """`excused` marks the values of each output on which the file is as good as the reference itself."""
        self.count += len(inputs[0])
        for index, (output, want, got) in enumerate(zip(self.outputs, expected, actual, strict=True)):
            if not want.size:
                continue
            shares = output.add(want, got, excused[index] if excused else None)
            is_telling = shares.max() > 1 or output.variation or output.classes or want[0].size < BLOCK
            if shares[worst := int(shares.argmax())] > self._worst_share and is_telling:
                self._worst_share = shares[worst]
                self._keep_worst(inputs, worst, index, expected, actual)

    def _keep_worst(
        self,
        inputs: list[Array],
        worst: int,
        output: int,
        expected: list[Array],
        actual: list[Array],
        companions: int = COMPANIONS,
    ) -> None:
        others = (place for place in range(min(len(inputs[0]), companions + 1)) if place != worst)
        kept = [worst, *others][: companions + 1]
        self.worst, self.worst_output = [array[kept] for array in inputs], output
        self.worst_values = expected[output][worst].copy(), actual[output][worst].copy()

    def add_decisions(
        self,
        inputs: list[Array],
        expected: list[Array],
        actual: list[Array],
        domain: Domain | None,
        top: int | None,
    ) -> None:
        """Without a domain that scores them, the choices are the columns of the output `top`."""
        if any(output.is_broken for output in self.outputs):
            return
        named = by_name(self.signature.inputs, inputs)
        wanted, found = (by_name(self.signature.outputs, x) for x in (expected, actual))
        if domain and (kept := own_measure(domain, named, wanted, found)) is not None:
            mean = self.domain_measure.get(domain.measure_name, 0.0)
            self.domain_measure[domain.measure_name] = mean + (kept - mean) * len(inputs[0]) / self.count
        want, got = (legal_scores(domain, named, x) if domain else None for x in (wanted, found))
        self.is_domains_choice = want is not None
        if want is None and top is not None:
            want, got = (x[self.signature.outputs[top].name] for x in (wanted, found))
        if want is not None and got is not None:
            what = domain.choice_name if domain and self.is_domains_choice else "top class"
            self.choices.what = what + " {}"
            self.decisions = self.decisions or Decisions(what, None)
            count_decisions(self.decisions, self.choices, want, got)
