"""Adding rollouts to the evidence for a model that has a state."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from qship import CheckFailedError
from qship.arrays import Array
from qship.formats.contract import StatePair
from qship.formats.signature import Signature
from qship.settings.precision import PRESETS
from verify.evidence import Demand, Evidence
from verify.reference import Reference
from verify.samples import Samples, affordable, values_per_sample
from verify.state import KEPT_VALUES, STEPS, Rollout, candidate_pairs, found_pairs, settling, stated_pairs

# A float32 drift shows early. Rounding errors add up for as long as the state remembers.
MOST_EXACT_STEPS, MOST_ROUNDED_STEPS = 256, 8192


def known_states(reference: Reference, stated: Sequence[str], demand: Demand) -> dict[int, StatePair]:
    """Gives, by their inputs, the module's own states and those that --state names or else a file records."""
    signature, own = reference.signature, () if reference.file else reference.ask("states")
    recorded = demand.states or (reference.file.contract.real_states if reference.file else ())
    # A file that does not suit the model is refused later, in better words.
    known = {
        pair.input: pair
        for pair in recorded
        if pair.input < len(signature.inputs)
        and pair.output < len(signature.outputs)
        and signature.inputs[pair.input].shape == signature.outputs[pair.output].shape
    }
    if stated:
        known = {
            place: replace(known.get(place, StatePair(place, index)), output=index)
            for place, index in stated_pairs(signature, stated).items()
        }
    return known | {pair.input: pair for pair in own}


def starts(pair: StatePair, signature: Signature, count: int) -> Array:
    return pair.start(signature.inputs[pair.input])[None].repeat(count, axis=0)


def with_state(
    evidence: Evidence,
    reference: Reference,
    known: Mapping[int, StatePair],
    searches: bool,
    demand: Demand,
    sequences: tuple[Samples, Samples, Samples],
    generated: Sequence[int] = (),
) -> Evidence:
    """`sequences` are all the samples, those that judge and those that calibrate, each in the order in which
    they came. `generated` are the inputs that no sample gives. If it `searches`, more states may be found."""
    everything, judged, calibrating = sequences
    signature, is_calibrated = reference.signature, PRESETS[demand.precision].is_integer
    pairs = {place: pair.output for place, pair in known.items()}
    room = max(2, KEPT_VALUES // values_per_sample(signature.inputs))

    def run(samples: list[Array]) -> list[Array]:
        return reference.start_tolerant(samples)().outputs

    is_sure = True
    if searches and candidate_pairs(signature, pairs):
        samples = everything.first(min(room, 64))
        found, is_sure = found_pairs(
            signature, pairs, run, samples, everything.is_real, reference.traits.is_recurrent
        )
        if is_sure or not known:
            pairs |= found
        is_sure |= bool(known)
    if not pairs:
        return evidence
    records = {place: known.get(place, StatePair(place, pairs[place])) for place in sorted(pairs)}
    if evidence.domain and generated and set(generated) <= pairs.keys():  # It gives all but the state.
        judged, calibrating = (replace(x, origin="domain") for x in (judged, calibrating))

    def drive(samples: Samples) -> list[Array]:
        """A generated state means nothing, so it starts as it does in use."""
        return [
            starts(records[at], signature, len(x)) if at in generated and at in pairs else x
            for at, x in enumerate(samples.first(room))
        ]

    driving, names = drive(judged), ", ".join(signature.inputs[place].name for place in sorted(pairs))
    most = MOST_EXACT_STEPS if demand.precision == "fp32" else MOST_ROUNDED_STEPS
    most = affordable(signature.inputs, most, STEPS)
    steps, is_growing = settling(pairs, run, driving, most, is_sure)
    rollouts = Rollout(pairs, 0, STEPS), Rollout(pairs, steps, 2 * steps)
    # Integer scales fit the states that the model reaches, and neither noise nor a blank is one of those.
    are_real = all(place not in generated and driving[place].std(axis=0).any() for place in pairs)

    # The operand of a sum never settles, and a picture that is denoised again and again fades.
    if not is_sure:
        late = rollouts[1].run(run, driving)[0] if are_real and steps < most else driving
        spreads = ((late[place].std(axis=0).mean(), driving[place].std(axis=0).mean()) for place in pairs)
        if steps == most or not all(given / 2 <= met <= 2 * given for met, given in spreads):
            return evidence
    if is_growing and is_calibrated and demand.calibrates and judged.is_real:
        raise CheckFailedError(
            f"The state {names} still grows after {steps:,} steps, so no integer range can hold it.",
            "Use --precision int8-weights. If it is no state, or if your samples hold all the states that it "
            "reaches before you reset it, give --state none.",
        )
    families, driven = [], replace(judged, chunks=lambda: iter([driving]))
    for rollout in rollouts:
        description = f"rollouts of {rollout.last:,} steps, each side with its own {names}"
        count = min(1024, (rollout.last - rollout.first) * rollout.lanes)
        families.append(replace(driven, count=count, description=description, rollout=rollout))
    singles = evidence.families if are_real or not PRESETS[demand.precision].has_integer_weights else []

    @cache
    def reached() -> list[list[Array]]:
        """A slow state follows the mean of its inputs, which other inputs will miss. So it gets room."""
        early, late = (x.run(run, drive(calibrating))[0] for x in rollouts)
        centres = {place: late[place].mean(axis=0) for place in pairs if late[place].dtype.kind == "f"}
        return [late, early, [x + (x - centres[at]) if at in centres else x for at, x in enumerate(late)]]

    def chunks() -> Iterator[list[Array]]:
        yield from reached()
        if are_real or pairs.keys().isdisjoint(generated):
            yield from evidence.calibration.chunks()

    return replace(
        evidence,
        families=[*singles, *families],
        calibration=replace(calibrating, count=calibrating.count + 3072, chunks=chunks),
        description=f"{evidence.description}; {families[-1].description}",
        pairs=tuple(records.values()),
    )
