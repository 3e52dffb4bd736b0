"""The gate tries each side of a captured branch, on the inputs that capture found to take it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from export.capture.findings import Route
from verify.evidence import Evidence
from verify.samples import Samples


def with_sides(evidence: Evidence, routes: Sequence[Route], is_fitted: bool) -> Evidence:
    """A file that `is_fitted` to the samples is judged only on those, so they must take each side."""
    witnesses = [inputs for route in routes for inputs in route.witnesses]
    missed = [route for route in routes if not (route.is_sampled if is_fitted else route.witnesses)]
    if witnesses:
        stacks = [np.stack(arrays) for arrays in zip(*witnesses, strict=True)]
        description = "inputs that take each side of the branches"
        family = Samples(len(witnesses), description, lambda: iter([stacks]), "guessed", is_main=False)
        evidence = replace(evidence, families=[*evidence.families, family])
    warnings = [
        f"No input that was tried takes one way through the branch at {route.shown}\n"
        "That way is in the file, unchecked. Give --inputs with samples that take it."
        for route in missed[:1]
    ]
    return replace(evidence, warnings=[*evidence.warnings, *warnings])
