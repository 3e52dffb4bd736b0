"""Opening a model together with what it is judged on: its samples and its domain."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from qship import BadInputError
from qship.arrays import Array
from qship.domain import Domain
from qship.formats.contract import Normalisation, Port
from qship.formats.kinds import file_kind
from qship.settings.declaring import taken_from
from qship.settings.judging import Judging
from qship.settings.reading import ModelOptions
from qship.signature import TensorSpec
from qship.workers import Workers
from verify import builtin
from verify._decisions import TopScore, legal_scores
from verify._given import Given, GivenImages, as_item, open_given, stacked_for
from verify._rollout import find_loop
from verify._search import Search
from verify.domains import by_name, user_domain
from verify.evidence import Demand, Evidence
from verify.reference import Reference, open_reference
from verify.samples import Draw, Range, Role, Samples, affordable, drawn
from verify.source import Model

CALIBRATION_SAMPLES = 4096
HEADROOM = 1.4


def open_evidence(
    model: Model, settings: Judging, workers: Workers, demand: Demand
) -> tuple[Reference, Evidence]:
    options = taken_from(settings, ModelOptions)
    given: Given | None = None
    recorded = tuple(replace(port.real, shape=port.real.unit_shape) for port in demand.ports)
    if isinstance(settings.inputs, str | os.PathLike) and (folder := Path(settings.inputs)).is_dir():
        has_shape = bool(options.input_shapes or recorded) or (
            isinstance(model, Path) and file_kind(model) != "checkpoint"
        )
        given = GivenImages(folder, _normalisation(settings, demand), settings.seed, has_shape)
    elif settings.inputs is not None:
        given = open_given(settings.inputs)
    domain = user_domain(settings.domain)
    readings = given.readings() if given else _domain_readings(domain)
    if recorded and readings == [()]:  # Where the model does not say what it takes, its file does.
        readings.append(recorded)
    reference = _open_first_fitting(model, options, workers, readings)
    try:
        return reference, _Planner(reference, settings, demand, domain).plan(given)
    except BaseException:
        reference.close()
        raise


def _normalisation(settings: Judging, demand: Demand) -> Normalisation:
    recorded = next((port.normalisation for port in demand.ports if port.normalisation), None)
    is_stated = settings.pixel_mean is not None or settings.pixel_std is not None
    return settings.normalisation() if is_stated or not recorded else recorded


def _grid_range(port: Port) -> Range | None:
    """An input that is stored as integers can hold nothing else."""
    if port.scale is None:
        return None
    limits = np.iinfo(port.stored.dtype)
    return (limits.min - port.zero_point) * port.scale, (limits.max - port.zero_point) * port.scale


def _domain_readings(domain: Domain | None) -> list[tuple[TensorSpec, ...]]:
    """A domain's samples tell the input shapes, unless they leave some inputs out."""
    item = as_item(domain.samples(2, np.random.default_rng(0))) if domain else {}
    return [*(Given("the domain", iter([item]), False).readings() if item else ()), ()]


def _open_first_fitting(
    model: Model, options: ModelOptions, workers: Workers, readings: list[tuple[TensorSpec, ...]]
) -> Reference:
    errors = []
    for specs in readings:
        try:
            return open_reference(model, options, workers, specs)
        except BadInputError as error:
            errors.append(error)
    raise errors[(len(errors) - 1) // 2]  # That of the plainest reading with a batch axis.


class _Planner:
    def __init__(
        self, reference: Reference, settings: Judging, demand: Demand, domain: Domain | None
    ) -> None:
        self._reference, self._settings, self._demand, self._domain = reference, settings, demand, domain
        self._specs = reference.signature.inputs
        self._is_integer = demand.precision.startswith("int")
        self._stated = self._stated_ranges()
        self._loop = find_loop(reference.signature, settings.states, lambda: reference.traits.is_recurrent)

    def plan(self, given: Given | None) -> Evidence:
        evidence = self._from_given(given) if given else replace(self._generated(), ranges=self._stated)
        if self._domain:
            self._try_out(self._domain, evidence.families[0].first(2))
        if not self._loop:
            return evidence
        states = frozenset(
            self._reference.signature.outputs[index].name for index in self._loop.pairs.values()
        )
        rollouts, met = (
            self._loop.sequences(x, not given) for x in (evidence.families[0], evidence.calibration)
        )
        met = replace(
            self._loop.as_met(met, self._reference.run), description=evidence.calibration.description
        )
        # An integer file's grids fit the states that the model reaches, and noise is none of those.
        families = [rollouts] if self._is_integer else [*evidence.families, rollouts]
        description = f"{evidence.description}; {rollouts.description}"
        return replace(
            evidence,
            families=families,
            calibration=met,
            description=description,
            top_score=TopScore(states),
            loop=self._loop,
        )

    def _try_out(self, domain: Domain, samples: list[Array]) -> None:
        """So that a mistake in the user's domain shows before anything is converted."""
        outputs, ends = self._reference.start_tolerant(samples)().outputs, self._reference.signature
        legal_scores(domain, by_name(ends.inputs, samples), by_name(ends.outputs, outputs))

    def _stated_ranges(self) -> list[Range | None]:
        stated = self._settings.input_ranges
        if stated and len(stated) != len(self._specs):
            raise BadInputError(
                f"--input-range stands {len(stated)} times, and the model takes "
                f"({', '.join(spec.name for spec in self._specs)}).",
                "Give it once per input, in that order. `--input-range any` leaves one open.",
            )
        known = [
            (float(span[0]), float(span[1])) if span else None
            for span in stated or self._reference.input_ranges
        ]
        if not known and (self._demand.pixels or any(port.pixels for port in self._demand.ports)):
            span = _normalisation(self._settings, self._demand).range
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
        store = given.stored_for(self._specs, self._demand.exact_count)
        splits = self._demand.calibrates and self._is_integer
        if store.count < (fewest := 4 if splits else 2):
            raise BadInputError(
                f"{given.name} has {store.count} sample{'s' * (store.count != 1)}.",
                f"Give at least {fewest}, and better hundreds"
                + (": half calibrate and half judge." if splits else "."),
            )
        judged = calibration = range(store.count)
        if splits:  # A stateful model's samples are a sequence, which must keep its order.
            half = store.count // 2
            judged, calibration = (
                (judged[half:], judged[:half]) if self._loop else (judged[1::2], judged[::2])
            )
        ranges = tuple(stated or seen for stated, seen in zip(self._stated, store.ranges, strict=True))
        main, calibrating = (
            Samples(len(x), f"{len(x):,} samples from {given.name}", partial(store.chunks, x), ranges=ranges)
            for x in (judged, calibration)
        )
        families = [main]
        if self._settings.input_ranges:
            search = Search(self._reference, self._stated)
            families += [self._drawn(search.main, self._each, "the stated range", 2, "search")]
            families += search.families(self._each, self._settings.seed)
        domain = self._built_in(next(main.chunks()))
        return Evidence(
            families, calibrating, self._describe(families), domain, TopScore(), ranges=ranges, is_given=True
        )

    def _generated(self) -> Evidence:
        demand, domain = self._demand, self._built_in(None)
        known = self._places_drawn_by(domain)
        recorded = [port.checked or _grid_range(port) for port in demand.ports]
        if (
            is_recorded := not known
            and not self._settings.input_ranges
            and len(recorded) == len(self._specs)
            and any(recorded)
        ):
            self._stated = [span or stated for span, stated in zip(recorded, self._stated, strict=True)]
        others = [place for place in range(len(self._specs)) if place not in known]
        is_certain = self._settings.domain != "auto" or not known or self._reference.takes_domain
        search = Search(self._reference, self._stated) if others or not is_certain else None
        count = demand.exact_count or affordable(self._specs, demand.count, 64 if self._is_integer else 4)
        draw, name, ranges = partial(self._with_domain, domain, search), "random inputs", tuple(self._stated)
        if search and others:
            count, ranges = search.main_count(count), search.ranges
        if domain and not others:
            name = domain.samples_name
        states = self._loop.pairs if self._loop else {}
        uncovered = [place for place in others if place not in states]
        guessed = not is_certain or bool(search and uncovered and not search.covers(uncovered))
        guessed &= not self._reference.is_rounded_alike
        main = replace(self._drawn(draw, count, f"{count:,} {name}", 0), ranges=ranges, guessed=guessed)
        families = [main, *(search.families(self._each, self._settings.seed) if search else ())]
        calibration = self._drawn(draw, max(count, affordable(self._specs, CALIBRATION_SAMPLES, 16)), name, 1)
        calibration = replace(calibration, ranges=ranges, guessed=guessed)
        if others:
            calibration = replace(calibration, chunks=partial(self._calibrating, calibration, others))
        evidence = Evidence(
            families,
            calibration,
            f"{self._describe(families)}, seed {self._settings.seed}",
            domain,
            TopScore(),
        )
        if not known:
            may_saturate = is_recorded and not self._reference.is_rounded_alike
            return replace(evidence, is_bounded=any(self._stated), may_saturate=may_saturate)
        if is_certain:
            families[1:] = [replace(x, chunks=partial(self._overlaid, x, domain)) for x in families[1:]]
            return evidence
        families[1:] = [replace(family, role="far") for family in families[1:]]
        return replace(evidence, if_far=builtin.IF_NOT_THE_DOMAIN, is_bounded=False)

    @property
    def _each(self) -> int:
        """How many samples each family of the search gets."""
        return max(1, (self._demand.exact_count or affordable(self._specs, self._demand.count, 1)) // 16)

    def _describe(self, families: list[Samples]) -> str:
        searched = sum(family.count for family in families[1:])
        if not searched or self._is_integer:
            return families[0].description
        return f"{families[0].description} and {searched:,} from {len(families) - 1} other ranges"

    def _drawn(self, draw: Draw, count: int, description: str, offset: int, role: Role = "main") -> Samples:
        return Samples(
            count, description, drawn(self._specs, draw, count, self._settings.seed + offset), role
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
        return {place: stack[:count] for place, stack in zip(places, stacks, strict=True)}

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

    def _calibrating(self, samples: Samples, noisy: list[int]) -> Iterator[list[Array]]:
        for chunk in samples.chunks():
            for place in noisy:  # Noise has no bound, so leave room for what the next draw brings.
                if chunk[place].dtype.kind == "f" and not self._stated[place]:
                    chunk[place][::4] *= HEADROOM
            if (usable := self._reference.start_tolerant(chunk)().usable).any():
                yield [array[usable] for array in chunk]
