"""A model that takes its state and gives it back is run until that settles, since drift shows only then."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.formats.signature import Signature
from qship.terminal.console import progress

STEPS = 64  # The least that a state is run for.
KEPT_VALUES = 4_000_000  # Of all the steps of a rollout that are judged.
FORGOTTEN = 0.02  # A state has settled when no more than this is left of a change to its start.
SLOW = (0.7, 1.05)  # An output that keeps this share of a change to an input is that input's memory.
_STATE_NAME = re.compile(r"(^|_)(h|c|hx|cx|hidden|cell|state|states|memory|carry)\d*(_|$)", re.IGNORECASE)

Run = Callable[[list[Array]], list[Array] | None]
Step = Callable[[list[Array]], list[Array]]
Pairs = dict[int, int]  # From an input's place to that of the output which it gets at the next step.


@dataclass(frozen=True)
class Rollout:
    """A few sequences side by side. Half go round the samples in their order, and half draw them."""

    pairs: Pairs
    first: int  # The steps from `first` to `last` are kept.
    last: int

    @property
    def lanes(self) -> int:
        return int(np.clip(1024 // (self.last - self.first), 4, 16))

    def run(self, run: Run, samples: list[Array]) -> tuple[list[Array], list[Array]]:
        """The inputs that were fed, and the outputs, on evenly spaced steps. Empty if a run failed."""
        rows = np.clip(KEPT_VALUES // sum(x[0].size for x in samples), 2 * self.lanes, 1024)
        stride, places = -(-(self.last - self.first) * self.lanes // rows), np.arange(self.lanes)
        places, rng = places * len(samples[0]) // self.lanes, np.random.default_rng(0)
        inputs, kept = [x[places] for x in samples], []
        for step in range(1, self.last + 1):
            if (outputs := run(inputs)) is None:
                return [], []
            if step > self.first and (self.last - step) % stride == 0:
                kept.append([*inputs, *outputs])
            places = (places + 1) % len(samples[0])
            places[1::2] = rng.integers(len(samples[0]), size=self.lanes // 2)
            inputs = _next_inputs(self.pairs, [x[places] for x in samples], outputs)
        joined = [np.concatenate(parts) for parts in zip(*kept, strict=True)]
        return joined[: len(samples)], joined[len(samples) :]


def _next_inputs(pairs: Pairs, inputs: list[Array], outputs: list[Array]) -> list[Array]:
    fed = {
        place: outputs[index] for place, index in pairs.items() if outputs[index].shape == inputs[place].shape
    }
    return [fed.get(place, x) for place, x in enumerate(inputs)]


def settling(pairs: Pairs, run: Step, samples: list[Array], most: int, is_sure: bool) -> tuple[int, bool]:
    """After how many steps two sequences have forgotten that they began apart, and whether the state is still
    growing then, as only one that has not settled in `most` steps can be."""
    inputs = [x[[0, 0]] for x in samples]
    if not (floats := [place for place in pairs if inputs[place].dtype.kind == "f"]):
        return STEPS, False
    nudge = 0.01 * max(1.0, *(float(np.abs(_finite(inputs[place])).max()) for place in floats))
    for place in floats:
        inputs[place][1] += nudge * np.random.default_rng(0).choice([-1, 1], inputs[place][1].shape)
    reaches = []
    with progress("Running the state until it settles") as advance:
        for step in range(1, most + 1):
            inputs = _next_inputs(pairs, [x[[step % len(x)] * 2] for x in samples], run(inputs))
            states = np.concatenate([_finite(inputs[place]).reshape(2, -1) for place in floats], axis=1)
            left = np.abs(states[0] - states[1]).max() / nudge
            if step >= STEPS and not left > FORGOTTEN:
                return step, False
            if step >= STEPS and left > 0.99 ** (step / STEPS) and not is_sure:
                return most, False  # It would never settle.
            reaches.append(np.abs(states).max())
            advance(1)
    return most, bool(max(reaches) > 1.1 * max(reaches[: most // 2]))


def _finite(state: Array) -> Array:
    """A running maximum begins at minus infinity."""
    return np.where(np.isinf(state), 0, state)


def stated_pairs(signature: Signature, stated: Sequence[str]) -> Pairs:
    if list(stated) == ["none"]:
        return {}
    pairs = {}
    for text in stated:
        for (place, spec), (index, output) in product(
            enumerate(signature.inputs), enumerate(signature.outputs)
        ):
            if (f"{spec.name}={output.name}", spec.shape) == (text, output.shape):
                pairs[place] = index
                break
        else:
            raise BadInputError(
                f"--state {text} names no input and output of one shape. The model maps {signature}.",
                "Give --state INPUT=OUTPUT once for each state, or --state none.",
            )
    return pairs


def candidate_pairs(signature: Signature, known: Pairs) -> list[tuple[int, int]]:
    """Something else must drive a state, so a model with one input has none."""
    return [
        (place, index)
        for (place, spec), (index, output) in product(
            enumerate(signature.inputs), enumerate(signature.outputs)
        )
        if len(signature.inputs) > 1 + len(known)
        and place not in known
        and index not in known.values()
        and (spec.shape, spec.dtype, output.dtype) == (output.shape, *["float32"] * 2)
    ]


def found_pairs(
    signature: Signature, known: Pairs, run: Step, samples: list[Array], is_real: bool, is_recurrent: bool
) -> tuple[Pairs, bool]:
    """An input is a state if an output of its shape follows it, and the samples, a name or a recurrent layer
    say that the output is fed back. Where only the model's long memory says so, that is not sure."""
    outputs, ranked, changes = run(samples), [], {}
    for place, index in candidate_pairs(signature, known):
        name, given, back = signature.inputs[place].name, samples[place], outputs[index]
        if place not in changes:
            nudge = (
                np.random.default_rng(0).normal(0, 0.01 * (given.std() or 1), given.shape).astype(np.float32)
            )
            moved = run([*samples[:place], given + nudge, *samples[place + 1 :]])
            changes[place] = nudge, moved
        nudge, change = changes[place][0], np.nan_to_num(changes[place][1][index] - back, posinf=0, neginf=0)
        kept = float(np.linalg.norm(change) / np.linalg.norm(nudge))
        is_chained = is_real and len(given) > 2 and np.isclose(given[1:], back[:-1], 1e-3, 1e-6).mean() > 0.9
        is_blank = is_real and not given.any()
        is_named = place > 0 and bool(_STATE_NAME.search(name) or is_recurrent)
        if is_chained or is_named or (kept > 0 and is_blank) or SLOW[0] <= kept <= SLOW[1]:
            is_kin = name in signature.outputs[index].name.split("_")
            is_echo = np.vdot(change, nudge) > 0.8 * np.vdot(nudge, nudge)
            ranked.append((is_chained, is_blank, is_named, is_kin, is_echo, place, index))
    pairs: Pairs = {}
    for *_, place, index in sorted(ranked, reverse=True):
        if place not in pairs and index not in pairs.values() and len(known) + len(pairs) + 1 < len(samples):
            pairs[place] = index
    return pairs, any(any(each[:3]) for each in ranked)
