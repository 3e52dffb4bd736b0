"""Judging a file as the gate would, but with a margin, and on samples that the gate will not use."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from export.backends.interface import Backend
from qship.arrays import Array
from qship.formats.model_file import ModelFile
from qship.runtimes import RUNTIMES
from qship.settings.declaring import taken_from
from qship.settings.judging import Limits
from qship.settings.precision import PRESETS
from verify.evidence import Evidence
from verify.reference import Reference
from verify.samples import Samples
from verify.session import run_trials
from verify.tolerance import TOLERANCES
from verify.trial import Trial

_LEAST_MARGIN, _MARGIN_FOR_CHANCE = 1.1, 3  # The second is divided by the root of the number of samples.
_MOST_SCORING = 1024


class Rehearsal:
    """Of the samples that may calibrate, the `fitting` half does so, and the `scoring` half judges."""

    def __init__(self, reference: Reference, evidence: Evidence, backend: Backend) -> None:
        self._reference, self._backend = reference, backend
        # Samples that were stitched to the bounds of the sizes come first. They only help to calibrate.
        every, own = evidence.calibration, evidence.calibration.unstitched or evidence.calibration
        self.fitting = _every_other(every, (every.count - own.count) % 2, every.count)
        self.scoring = _every_other(own, 1, min(_MOST_SCORING, evidence.families[0].count))
        self.evidence = replace(evidence, families=[self.scoring], calibration=self.fitting)
        self._margin = _LEAST_MARGIN + _MARGIN_FOR_CHANCE / math.sqrt(max(self.scoring.count, 16))

    def passes(self, file: ModelFile) -> bool:
        if not PRESETS[file.precision].is_rounded:
            return True
        limits = taken_from(self._backend.settings, Limits)
        has_whole_numbers = any(spec.dtype != "float32" for spec in self._reference.signature.outputs)
        if has_whole_numbers and limits.min_agreement != 0:
            # The error of a whole number cannot be magnified, so fewer of them may change.
            least = limits.min_agreement or TOLERANCES[file.precision].min_agreement
            limits = replace(limits, min_agreement=1 - (1 - least) / self._margin)
        with closing(Trial(self._reference, file, RUNTIMES[self._backend.runtimes[0]])) as trial:
            trial.margin, trial.keeps_scales = self._margin, True
            run_trials(self._reference, [trial], self.evidence, limits)
        return trial.result.status == "pass"

    def described(self, has_margin: bool) -> str:
        aim = "the least error within --max-size"
        if has_margin:
            aim = f"a file that would pass with {self._margin:.1f} times its error"
        return f"on samples that the gate did not use, for {aim}"


def _every_other(samples: Samples, parity: int, most: int) -> Samples:
    """Both halves then have all sizes, and all stages of a state."""

    def halved(chunks: Callable[[], Iterator[list[Array]]]) -> Iterator[list[Array]]:
        start, left = parity, most
        for chunk in chunks():
            if count := len((half := [array[start::2][:left] for array in chunk])[0]):
                yield half
            start, left = (start - len(chunk[0])) % 2, left - count
            if not left:
                return

    return replace(
        samples,
        count=min(most, (samples.count + 1 - parity) // 2),
        chunks=partial(halved, samples.chunks),
        at_usual_sizes=partial(halved, samples.at_usual_sizes) if samples.at_usual_sizes else None,
    )
