"""Choosing the families of samples on which a model is judged and calibrated."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.domain import Domain
from qship.formats.contract import Normalisation, Port, StatePair
from qship.settings.judging import Judging
from qship.settings.precision import PRESETS
from verify import builtin
from verify.decisions import legal_scores
from verify.domains import by_name
from verify.evidence import NARROW_THE_RANGE, Demand, Evidence
from verify.given import Given, as_item
from verify.images import raw_frames
from verify.layouts import stacked_for
from verify.reference import Reference
from verify.samples import Draw, Origin, Range, Samples, affordable, affordable_count, drawn
from verify.search import Search
from verify.size_families import with_sizes
from verify.sizes import resized
from verify.state import candidate_pairs, found_pairs
from verify.stateful import known_states, starts, with_state

CALIBRATION_SAMPLES = 4096
FEWEST_GENERATED = {"fp32": 4, "fp16": 8}  # And 64 for an integer file.
FEWEST_TO_CALIBRATE = 16  # Half of fewer would show too little of the range that activations take.


def normalisation_of(settings: Judging, demand: Demand) -> Normalisation:
    recorded = next((port.normalisation for port in demand.ports if port.normalisation), None)
    is_stated = settings.pixel_mean is not None or settings.pixel_std is not None
    return settings.normalisation() if is_stated or not recorded else recorded


def takes_pixels(settings: Judging, demand: Demand) -> bool:
    """Whether anything says how pixels become the model's input."""
    is_stated = settings.pixel_mean is not None or settings.pixel_std is not None
    return demand.pixels or is_stated or any(port.normalisation for port in demand.ports)


def _possible_range(port: Port) -> Range | None:
    """An input of integers can hold nothing else, and a picture lies between black and white."""
    if port.scale is None:
        return port.normalisation.range if port.normalisation and port.real.dtype == "float32" else None
    limits = np.iinfo(port.stored.dtype)
    return (limits.min - port.zero_point) * port.scale, (limits.max - port.zero_point) * port.scale


class Planner:
    def __init__(
        self, reference: Reference, settings: Judging, demand: Demand, domain: Domain | None
    ) -> None:
        self._reference, self._settings, self._demand, self._domain = reference, settings, demand, domain
        self._specs = reference.signature.inputs
        self._is_integer = PRESETS[demand.precision].has_integer_weights
        self._states = known_states(reference, settings.states, demand)
        self._stated = self._stated_ranges()

    def plan(self, given: Given | None) -> Evidence:
        evidence = self._from_given(given) if given else self._generated()
        if self._domain:
            self._try_out(self._domain, evidence.families[0].first(2))
        return with_sizes(evidence, self._reference, self._demand, self._settings.seed)

    def _try_out(self, domain: Domain, samples: list[Array]) -> None:
        """Call the user's domain once, so that a mistake in it shows before anything is converted."""
        outputs, signature = self._reference.start_tolerant(samples)().outputs, self._reference.signature
        legal_scores(domain, by_name(signature.inputs, samples), by_name(signature.outputs, outputs))

    def _stated_ranges(self) -> list[Range | None]:
        stated = list(self._settings.input_ranges)
        if stated and len(stated) + len(self._states) == len(self._specs):
            for place in sorted(self._states):
                stated.insert(place, None)
        if stated and len(stated) != len(self._specs):
            raise BadInputError(
                f"--input-range stands {len(stated)} times, and the model takes "
                f"({', '.join(spec.name for spec in self._specs)}).",
                "Give it once per input, in that order. `--input-range any` leaves one open.",
            )
        known = [
            None if span is None else (float(span[0]), float(span[1]))
            for span in stated or self._reference.input_ranges
        ]
        if not known and (self._demand.pixels or any(port.pixels for port in self._demand.ports)):
            span = normalisation_of(self._settings, self._demand).range
            known = [
                span if len(spec.shape) > 2 and spec.dtype == "float32" else None for spec in self._specs
            ]
        return known or [None] * len(self._specs)

    def _built_in(self, samples: list[Array] | None) -> Domain | None:
        name = self._settings.domain
        if not isinstance(name, str) or name not in builtin.DOMAINS:
            return self._domain
        is_other = any(self._stated) and not self._reference.takes_domain
        return builtin.built_in_domain(name, self._reference.signature, samples, is_other)

    def _from_given(self, given: Given) -> Evidence:
        demand, seed = self._demand, self._settings.seed
        self._find_absent_states(given)
        absent = self._absent_states(given)
        specs = [spec for place, spec in enumerate(self._specs) if place not in absent]
        store = given.stored_for(specs, demand.exact_count, seed)
        splits = demand.calibrates and self._is_integer
        count = len(store.arrivals)
        # Verifying takes a lone sample, since the replay of a failure may hold no other.
        fewest = 2 if demand.calibrates and not self._reference.signature.dims else 1
        if splits:
            fewest = FEWEST_TO_CALIBRATE if PRESETS[demand.precision].is_integer else 4
        if count < fewest:
            raise BadInputError(
                f"{given.name} has {count} sample{'' if count == 1 else 's'}.",
                f"Give at least {fewest}, and better hundreds"
                + (": half calibrate and half judge." if splits else "."),
            )
        normalisation, raw = normalisation_of(self._settings, demand), []
        if takes_pixels(self._settings, demand):
            raw = raw_frames(specs, store.ranges, normalisation, demand.pixels)
        seen = [normalisation.range if place in raw else span for place, span in enumerate(store.ranges)]
        for place in absent:
            seen.insert(place, None)
        ranges = tuple(stated or span for stated, span in zip(self._stated, seen, strict=True))

        is_mixed = len(set(store.shapes.values())) > 1

        def family(places: Array) -> Samples:
            def chunks(keeps_order: bool = False) -> Iterator[list[Array]]:
                for chunk in store.chunks(places, keeps_order):
                    chunk = [normalisation.normalised(x) if at in raw else x for at, x in enumerate(chunk)]
                    for place in absent:
                        chunk.insert(place, self._starts(place, len(chunk[0])))
                    yield chunk

            def at_usual_sizes() -> Iterator[list[Array]]:
                return (resized(self._specs, chunk, {}) for chunk in chunks(keeps_order=True))

            return Samples(
                len(places),
                f"{len(places):,} samples from {given.name}",
                chunks,
                ranges=ranges,
                is_mixed=is_mixed,
                at_usual_sizes=at_usual_sizes if self._reference.signature.dims else None,
            )

        def in_order(places: Array) -> Samples:
            return family(places[np.argsort(np.array(store.arrivals)[places])])

        everything = np.random.default_rng(seed).permutation(count)
        calibrating, judged = np.array_split(everything, 2) if splits else (everything, everything)
        families = [family(judged)]
        if splits and PRESETS[demand.precision].is_integer and len(calibrating) <= self._affordable(300, 0):
            # A rare peak or class may be in this half alone.
            families.append(replace(family(calibrating), description="the samples that calibrated it"))
        if any(span is not None for span in self._settings.input_ranges):
            search = Search(self._reference, self._stated)
            stated = self._drawn(search.main, self._each, "the stated range", 2, "stated")
            searched = replace(stated, is_main=False), *search.families(self._each, seed, "stated")
            families += map(self._from_the_start, searched)
        cut = f"{given.name} did not end, so only its first {store.seen:,} samples were read. Make it end."
        evidence = Evidence(
            families,
            family(calibrating),
            self._describe(families),
            self._built_in(next(families[0].chunks())),
            self._stated,
            ranges,
            warnings=[cut] if store.is_cut and demand.precision != "fp32" else [],
        )
        sequences = in_order(everything), in_order(judged), in_order(calibrating)
        return with_state(evidence, self._reference, self._states, self._searches, demand, sequences, absent)

    @property
    def _searches(self) -> bool:
        """Whether the model may have states that are not known yet."""
        return not (self._settings.states or self._demand.states)

    def _find_absent_states(self, given: Given) -> None:
        """Samples may lack an input, as recordings must, if its name or a recurrent layer shows a state."""
        reference, known = self._reference, {place: pair.output for place, pair in self._states.items()}
        others = [spec for place, spec in enumerate(self._specs) if place not in known]
        if not self._searches or not candidate_pairs(reference.signature, known) or given.fills(others):
            return

        def run(samples: list[Array]) -> list[Array]:
            return reference.start_tolerant(samples)().outputs

        noise = Search(reference, self._stated).main(4, np.random.default_rng(self._settings.seed))
        pairs, is_sure = found_pairs(
            reference.signature, known, run, noise, is_real=False, is_recurrent=reference.traits.is_recurrent
        )
        if is_sure:
            self._states |= {place: StatePair(place, index) for place, index in pairs.items()}

    def _absent_states(self, given: Given) -> list[int]:
        """Samples may leave out a state that is known, which then has its first value."""
        if not self._states:
            return []
        names = [spec.name for spec in given.readings()[0]]
        are_too_few = len(names) < len(self._specs) or not given.fills(self._specs)
        return [
            place
            for place, pair in sorted(self._states.items())
            if self._specs[place].name not in names and (pair.is_buffer or are_too_few)
        ]

    def _starts(self, place: int, count: int) -> Array:
        return starts(self._states[place], self._reference.signature, count)

    def _from_the_start(self, family: Samples) -> Samples:
        """No caller chooses what a buffer holds, so noise is no value for it. Rollouts reach the others."""
        buffers = [place for place, pair in self._states.items() if pair.is_buffer]

        def chunks() -> Iterator[list[Array]]:
            for chunk in family.chunks():
                yield [self._starts(at, len(x)) if at in buffers else x for at, x in enumerate(chunk)]

        return replace(family, chunks=chunks) if buffers else family

    def _generated(self) -> Evidence:
        demand, domain, seed = self._demand, self._built_in(None), self._settings.seed
        known, promised = self._places_drawn_by(domain), list(self._stated)
        recorded = [port.checked or _possible_range(port) for port in demand.ports]
        if not known and not self._settings.input_ranges and len(recorded) == len(self._specs):
            self._stated = [span or stated for span, stated in zip(recorded, self._stated, strict=True)]
        others = [place for place in range(len(self._specs)) if place not in known]
        is_certain = self._settings.domain != "auto" or not known or self._reference.takes_domain
        search = Search(self._reference, self._stated) if others or not is_certain else None
        fewest = FEWEST_GENERATED.get(demand.precision, 64)
        count = demand.exact_count or self._affordable(demand.count, fewest)
        draw, name, ranges = partial(self._with_domain, domain, search), "random inputs", tuple(self._stated)
        if search and others:
            count, ranges = search.main_count(count), search.ranges
            promised = [
                x or (span if s.dtype != "float32" else None)
                for x, span, s in zip(promised, ranges, self._specs, strict=True)
            ]
        if domain and not others:
            name = domain.samples_name
        is_stated = all(self._stated[place] for place in others if place not in self._states)
        noise: Origin = "stated" if is_certain and is_stated else "guessed"
        noise = "random" if self._settings.asks_for_noise else noise
        origin = "domain" if is_certain and not others else noise
        main = replace(self._drawn(draw, count, f"{count:,} {name}", 0, origin), ranges=ranges)
        families = [main, *(search.families(self._each, seed, noise) if search else ())]
        if known and is_certain:
            families[1:] = [replace(x, chunks=partial(self._overlaid, x, domain)) for x in families[1:]]
        calibrating = max(count, self._affordable(CALIBRATION_SAMPLES, 16))
        calibration = replace(self._drawn(draw, calibrating, name, 1, origin), ranges=ranges)
        evidence = Evidence(
            list(map(self._from_the_start, families)),
            self._from_the_start(calibration),
            f"{self._describe(families)}, seed {seed}",
            domain,
            promised,
            promised,
            is_bounded=is_certain and bool(known or any(self._stated)),
            advice=NARROW_THE_RANGE if is_certain else builtin.IF_NOT_THE_DOMAIN,
        )
        sequences, noisy = (main, main, calibration), others if is_certain else range(len(self._specs))
        return with_state(evidence, self._reference, self._states, self._searches, demand, sequences, noisy)

    def _affordable(self, most: int, fewest: int) -> int:
        return affordable_count(self._reference.values_at({}), most, fewest)

    @property
    def _each(self) -> int:
        """How many samples each family of the search gets."""
        return max(1, (self._demand.exact_count or affordable(self._specs, self._demand.count, 1)) // 16)

    def _describe(self, families: list[Samples]) -> str:
        searched = sum(family.count for family in families[1:])
        if not searched or self._is_integer:
            return families[0].description
        return f"{families[0].description} and {searched:,} from {len(families) - 1} other ranges"

    def _drawn(self, draw: Draw, count: int, description: str, offset: int, origin: Origin) -> Samples:
        return Samples(
            count, description, drawn(self._specs, draw, count, self._settings.seed + offset), origin
        )

    def _places_drawn_by(self, domain: Domain | None) -> list[int]:
        return list(self._from_domain(domain, 1, np.random.default_rng(0)))

    def _from_domain(
        self, domain: Domain | None, count: int, rng: np.random.Generator
    ) -> Mapping[int, Array]:
        rows = self._specs[0].unit_shape[0] if self._specs[0].shape else 1
        if not domain or not (item := as_item(domain.samples(count * rows, rng))):
            return {}
        places = [place for place, spec in enumerate(self._specs) if spec.name in item] or range(
            len(self._specs)
        )
        stacks = stacked_for([self._specs[place] for place in places], item, "the domain's samples")
        if len(stacks[0]) < count:
            raise BadInputError(
                f"The domain gave {len(stacks[0])} samples for {count}.", "Return `count` of them."
            )
        stacks = resized([self._specs[place] for place in places], [x[:count] for x in stacks], {})
        return dict(zip(places, stacks, strict=True))

    def _with_domain(
        self, domain: Domain | None, search: Search | None, count: int, rng: np.random.Generator
    ) -> list[Array]:
        known = self._from_domain(domain, count, rng)
        noise = search.main(count, rng) if search and len(known) < len(self._specs) else []
        return [known[place] if place in known else noise[place] for place in range(len(self._specs))]

    def _overlaid(self, family: Samples, domain: Domain | None) -> Iterator[list[Array]]:
        """The search leaves alone what the domain knows."""
        rng = np.random.default_rng(self._settings.seed)
        for chunk in family.chunks():
            known = self._from_domain(domain, len(chunk[0]), rng)
            yield [known.get(place, array) for place, array in enumerate(chunk)]
