"""Counting the decisions that a file keeps."""

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.domain import Domain, Named
from qship.results import Decisions
from qship.signature import show_shape
from verify.tolerance import TOLERANCES, typical_size


class TopScore(Domain):
    """For a model with no domain: the highest score in its first row of scores, which is not a state."""

    choice_name = "top score"

    def __init__(self, states: frozenset[str] = frozenset()) -> None:
        self._states = states

    def scores(self, inputs: Named, outputs: Named) -> Array | None:
        return super().scores(inputs, {name: x for name, x in outputs.items() if name not in self._states})


def legal_scores(domain: Domain, inputs: Named, outputs: Named) -> Array | None:
    """With -inf for each choice that is not allowed."""
    scores = domain.scores(inputs, outputs)
    if scores is None:
        return None
    legal, count = domain.legal(inputs), len(next(iter(inputs.values())))
    if scores.ndim != 2 or (legal is not None and legal.shape != scores.shape):
        shapes = ", ".join(show_shape(x.shape) for x in (scores, legal) if x is not None)
        raise BadInputError(
            f"For {count} samples, the domain's scores and legal choices have the shapes {shapes}.",
            "Return one row for each sample, and one column for each choice.",
        )
    return scores if legal is None else np.where(legal, scores, -np.inf)


def count_decisions(choices: Decisions, want: Array, got: Array) -> None:
    """A sample that leaves no choice is no decision."""
    open_rows = (want > -np.inf).any(axis=1)
    want, got = want[open_rows], got[open_rows]
    chosen = got.argmax(axis=1)
    other = chosen != want.argmax(axis=1)
    best, fp32 = want.max(axis=1)[other], TOLERANCES["fp32"]
    lost = best - want[other, chosen[other]]
    lost = lost[lost > 2 * (fp32.atol * typical_size(want) + fp32.rtol * np.abs(best))]
    choices.same += int((~other).sum())
    choices.near_ties += int(other.sum()) - len(lost)
    choices.changed += len(lost)
    if len(lost):
        choices.mean_value_lost += float(lost.sum() - len(lost) * choices.mean_value_lost) / choices.changed
        choices.max_value_lost = max(choices.max_value_lost, float(lost.max()))
