"""What a model is for. This class is public: docs/api.md describes it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qship.arrays import Array

Named = Mapping[str, Array]  # Inputs or outputs by name, with samples along the first axis.


class Domain:
    """Override what you know. Any object that has some of these members serves as well."""

    samples_name = "samples of the domain"  # As in "256 legal boards".
    choice_name = "choice"  # As in "same move on 256 of 256".
    measure_name = "domain's measure"  # As in "the share of boxes kept is 97.1%".

    def samples(self, count: int, rng: np.random.Generator) -> Any:
        """Return `count` real samples, by name or in order. Inputs that are left out are searched."""
        return {}

    def scores(self, inputs: Named, outputs: Named) -> Array | None:
        """Return (N, K) scores of K choices. The highest legal one is the decision."""
        rows = (x for x in outputs.values() if x.ndim == 2 and x.shape[1] > 1 and x.dtype.kind == "f")
        return next(rows, None)

    def measure(self, inputs: Named, expected: Named, actual: Named) -> Array | float | None:
        """Say from 0 to 1 how much of the outputs the file keeps, as one number or one for each sample."""
        return None

    def legal(self, inputs: Named) -> Array | None:
        """Return an (N, K) mask of the allowed choices. None allows all."""
        return None

    def show(self, inputs: Named) -> str:
        """Describe one sample, which has no first axis, for a report."""
        return ""

    def misreadings(self, inputs: Named) -> Mapping[str, Named]:
        """Return the samples as a wrongly wired file might want them, keyed by a name for the mistake."""
        return {}
