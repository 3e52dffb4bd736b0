"""The verdict: one pure function from what was measured, and where its samples came from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from qship.grounds import Grounds, Ruling
from qship.results import Decisions, OutputErrors
from qship.settings.precision import PRESETS
from verify.decisions import Tally
from verify.measuring import Measurement, OutputMeasure, Standard
from verify.profile import MANY
from verify.reports.text import offered_atol
from verify.tolerance import TOLERANCES, ULPS
from verify.variation import FEW_EVENTS, Shares, Variation

SAY_WHAT_THEY_ARE = "Say what the inputs are with --input-range LOW,HIGH or --inputs."
# 32 samples that all agree show 90% at a confidence of 95%. Exact arithmetic shows its faults at once.
FEWEST_ROUNDED, FEWEST_EXACT = 32, 4
LEAST_TOP_CLASS = 0.9  # Without a domain we cannot know how much a changed top class matters.
# A class is lost if its overlap is below the first, or in one slice the second, and plainly below the third.
LOST_CLASS, LOST_IN_A_SLICE, KEPT_CLASS = 0.7, 0.5, 0.9
RANDOM_INPUTS = (
    "RANDOM INPUTS: this file only shows size and speed, and its accuracy is not judged. "
    "For a file to ship, give real samples with --inputs."
)
_NO_DETECTIONS = (
    "the model itself detects nothing in these samples, so they prove nothing: give --inputs that hold its "
    "objects, and check their normalisation. With --nms, a lower --score-threshold finds more"
)
_VARY_THEM = "give varied samples with --inputs, and check that the weights are trained"


@dataclass(frozen=True)
class Verdict:
    problem: str = ""  # Why the file fails, if it does.
    blamed: Measurement | None = None
    warnings: list[str] = field(default_factory=list)  # Where the evidence for a pass is thin.
    outputs: list[OutputErrors] = field(default_factory=list)
    decisions: Decisions | None = None
    grounds: Grounds = field(default_factory=Grounds)


def verdict(measurements: Sequence[Measurement], standard: Standard) -> Verdict:
    """The first measurement is on the main samples."""
    measured = [each for each in measurements if not each.is_empty]
    if not measured:
        remedy = "Check them." if measurements and measurements[0].family.is_real else SAY_WHAT_THEY_ARE
        return Verdict(f"the model itself has no finite answer on any sample. {remedy}")
    main = _judged(measured[0], standard)
    for each in measured:
        found = main if each is measured[0] else _judged(each, standard)
        if found.problem:
            is_plain = each is measured[0] and not (each.family.rollout or each.signature.dims)
            problem = found.problem if is_plain else f"{each.where}, {found.problem}"
            # Decisions are not counted beside NaN, so those that were counted would read as a match.
            is_broken = any(output.is_broken for output in each.outputs)
            decisions = None if is_broken else found.decisions or main.decisions
            return replace(found, problem=problem, blamed=each, decisions=decisions)
    if problem := next(_stillness(measured, standard), ""):
        main.grounds.rulings.append(Ruling("moves", problem=problem))
        return replace(main, problem=problem)
    main.grounds.other_families = len(measured) - 1
    return replace(main, warnings=list(_thin_evidence(measured, standard)))


def _judged(measured: Measurement, standard: Standard) -> Verdict:
    """Give the verdict on one family of samples."""
    outputs = [_described(output, standard) for output in measured.outputs]
    rulings = list(_rulings(measured, standard, outputs))
    problem = next((ruling.problem for ruling in rulings if ruling.problem), "")
    not_finite = {output.errors.name: output.not_finite for output in measured.outputs}
    grounds = Grounds(measured.family.description, rulings=rulings, not_finite=not_finite)
    return Verdict(problem, None, [], outputs, _decisions(measured, standard), grounds)


def _stillness(measured: list[Measurement], standard: Standard) -> Iterator[str]:
    """Yield the reasons why samples on which the file agrees still prove nothing."""
    main = measured[0]
    if sum(each.count for each in measured) > 1 and not any(
        x.furthest for each in measured for x in each.outputs
    ):
        if main.matching and not main.matching.decisions.count:
            yield _NO_DETECTIONS
        yield f"the inputs never move the reference's output, so they prove nothing: {_VARY_THEM}"
    is_fitted = PRESETS[standard.precision].is_integer and main.family.is_real
    if is_fitted and standard.limits.atol is None and not main.domain_measure:
        for name in _blank_slices([each for each in measured if not each.family.is_resized]):
            yield f"{name} hardly ever moves, so its range is unknown. Add samples that move it"


def _rulings(measured: Measurement, standard: Standard, reports: list[OutputErrors]) -> Iterator[Ruling]:
    """Apply each rule that bears on the file, the most telling first."""
    family, limits, is_rounded = measured.family, standard.limits, standard.precision != "fp32"
    matching = measured.matching
    if measured.fault:
        yield Ruling("outputs", problem=measured.fault)
        return
    if matching and matching.is_rounded:
        yield from matching.rulings(family.is_real and family.is_main)
    paired = matching.outputs if matching and matching.is_rounded else []  # Nothing is left in them to judge.
    outputs = [x for index, x in enumerate(measured.outputs) if x.count and index not in paired]
    if broken := [output for output in outputs if output.is_broken]:
        yield from map(_not_finite, broken)
        return
    if family.is_main and not family.rollout and measured.unstable > measured.count:
        problem = (
            "the file differs on most samples by more than the model's own float32 error, and rounding moves "
            "the model's answer too far to tell whose fault that is"
        )
        yield Ruling("stable", problem=problem)
    is_a_trial = family.origin == "random" and PRESETS[standard.precision].is_integer
    # A domain's own measure, and then the user's tolerance, say better than we can which errors matter.
    by_default = limits.atol is None and not is_a_trial and not (is_rounded and measured.domain_measure)
    for output in outputs:
        if by_default and output.variation and not standard.shares_rounding:
            yield _slices(output, output.variation, TOLERANCES[standard.precision].variation)
    if is_rounded and family.is_real and not measured.domain_measure:
        for index, output in enumerate(measured.outputs):
            is_state = family.rollout and index in family.rollout.pairs.values()
            if output.classes and not is_state and (output.is_exact or not measured.is_domains_choice):
                yield from _classes(output.classes.tallies, output.errors.name, limits.min_agreement)
    for output in outputs:
        if by_default or limits.atol is not None:
            yield from _values(output, standard, reports)
    least = _least_agreement(standard)
    for name, kept in measured.domain_measure.items():
        if not is_a_trial:
            found = f"the {name} is {kept:.1%}"
            problem = f"{found}, under --min-agreement {least:g}" if kept < least - 1e-5 else ""
            yield Ruling("measure", "", found, f"at least {least:.1%}", problem)
    if (choices := _decisions(measured, standard)) and choices.required:
        yield _agreement(choices, choices.required)
        if family.is_real:
            yield from _classes([measured.choices], "the decisions", limits.min_agreement)


def _not_finite(output: OutputMeasure) -> Ruling:
    name = output.errors.name
    found = f"{output.not_finite:,} of {output.count:,} values are NaN or infinite, or differ from a -inf"
    problem = f"the file's {name} holds NaN or infinity, or lacks a -inf mask"
    return Ruling("finite", name, found, "none", problem)


def _agreement(choices: Decisions, required: float) -> Ruling:
    problem = ""
    if not choices.count:
        problem = f"no sample leaves a {choices.what} to compare, which is no agreement. {SAY_WHAT_THEY_ARE}"
    elif choices.agreement < required:
        problem = f"the {choices.what} is the same on {choices.agreement:.1%}"
        problem += f", under --min-agreement {required:g}"
    return Ruling("decisions", "", str(choices), f"at least {required:.1%} agree", problem)


def _blank_slices(measured: list[Measurement]) -> Iterator[str]:
    """Among a few slices, each is a quantity of its own, which may yet have peaks."""
    for outputs in zip(*(each.outputs for each in measured), strict=True):
        for shares in zip(*(x.variation.shares() for x in outputs if x.variation and x.count), strict=True):
            blank, cut = (
                np.flatnonzero(np.sum([x.events for x in shares], axis=0) < FEW_EVENTS),
                shares[0].slicing,
            )
            if len(blank) and len(cut.axes) < 2 and cut.count < MANY:
                yield cut.name(outputs[0].errors.name, blank)


def weakest_cut(cuts: Sequence[Shares], limit: float) -> Shares:
    """Of the ways to cut an output, give the first that has a lost slice, or else the closest to that."""
    lost = [cut for cut in cuts if (cut.values > limit * cut.slack).any()]
    return lost[0] if lost else max(cuts, key=lambda cut: (cut.values / cut.slack).max())


def _slices(output: OutputMeasure, variation: Variation, limit: float) -> Ruling:
    shares = weakest_cut(variation.shares(), limit)
    limits, name = np.broadcast_to(limit * shares.slack, shares.values.shape), output.errors.name
    worst, problem = (shares.values / limits).argmax(), ""
    if len(lost := np.flatnonzero(shares.values > limits)):
        part, worst = shares.slicing.name(name, lost), lost[shares.values[lost].argmax()]
        if shares.slicing.mean(output.profile.probabilities).ravel()[worst] > 0.9:
            part = f"the scores in {part}"
        moves = "the peaks stand out by" if shares.of_peaks else "the values vary by"
        problem = (
            f"rounding loses {part}: the file is off by {shares.errors[worst]:.2g} where {moves} "
            f"{shares.variations[worst]:.2g}"
        )
    scale = "the height of its peaks" if shares.of_peaks else "what it varies by"
    found = f"{shares.slicing.name(name, np.array([worst]))} is off by {shares.values[worst]:.1%} of {scale}"
    return Ruling(
        "variation", name, found, f"{limits[worst]:.1%} ({limit:.0%}, plus room for chance)", problem
    )


def _classes(tallies: list[Tally], name: str, least: float | None) -> Iterator[Ruling]:
    """Yield one ruling, on the first class that is lost or else on the weakest, unless no class is given."""
    rulings = []
    for tally in tallies:
        is_sliced = tally.slicing and tally.slicing.axes
        bound = min(LOST_IN_A_SLICE if is_sliced else LOST_CLASS, 1 if least is None else least)
        keys = sorted(tally.wanted | tally.found, key=tally.overlap)
        counted = [key for key in keys if tally.what or key[0]]
        lost = [key for key in counted if tally.overlap(key) < bound and _is_no_chance(tally, key, len(keys))]
        for key in (lost or counted)[:1]:
            where = tally.slicing.name(name, np.array(key[1:])) if tally.slicing else name
            what = f"{tally.what.format(key[0]) or 'the scores over 0.5'} in {where}"
            wanted, found, both = tally.wanted[key], tally.found[key], tally.both[key]
            counts = f"the file keeps {both:,} of {wanted:,}, and adds {found - both:,}"
            limit = f"an overlap of {bound:.0%}"
            if not lost and tally.overlap(key) < bound:
                limit += ", but so few cases may fall below that by chance"
            weakest = f"the weakest is {what}: {counts} (overlap {tally.overlap(key):.1%})"
            problem = f"rounding loses {what}: {counts}" if lost else ""
            rulings.append(
                (0 if lost else 1 + tally.overlap(key), Ruling("classes", name, weakest, limit, problem))
            )
    if rulings:
        yield min(rulings, key=lambda each: each[0])[1]


def _is_no_chance(tally: Tally, key: tuple[int, int], classes: int) -> bool:
    """One of many classes fares badly by chance, so the more there are, the more evidence it takes."""
    wanted, found, both = tally.wanted[key], tally.found[key], tally.both[key]
    return _chance_of_at_most(both, (wanted + found + 1) // 2 if both else max(wanted, found)) * classes < 0.1


def _chance_of_at_most(kept: int, count: int) -> float:
    """Chernoff's bound on that chance, for a class that is kept as well as KEPT_CLASS says."""
    shares = (kept / count, KEPT_CLASS), (1 - kept / count, 1 - KEPT_CLASS)
    return math.exp(-count * sum(seen * math.log(seen / usual) for seen, usual in shares if seen))


def _values(output: OutputMeasure, standard: Standard, reports: list[OutputErrors]) -> Iterator[Ruling]:
    errors, default, is_own = output.errors, TOLERANCES[standard.precision], standard.limits.atol is not None
    if output.is_exact and standard.precision != "fp32":
        least = _least_agreement(standard)
        found = f"{errors.name} is the same on {1 - output.beyond / output.count:.1%}"
        is_lost = output.beyond > (1 - least) * output.count
        problem = f"{found}, under --min-agreement {least:g}" if is_lost else ""
        yield Ruling("labels", errors.name, found, f"at least {least:.1%}", problem)
        return
    strays = 1 - _least_agreement(standard) if output.is_exact else 0 if is_own else default.strays
    # Now and then a sample lies beyond all those that calibrated. If that costs its peaks, they fail it.
    saturating = round(output.samples / 100) if PRESETS[standard.precision].is_integer and not is_own else 0
    is_far = output.beyond > strays * output.count and output.samples_beyond > saturating
    allowed = int(strays * output.count)
    limit = f"{allowed:,} values beyond their tolerance"
    if saturating:
        limit += f", or any number in {saturating:,} of the samples"
    yield Ruling(
        "values", errors.name, _found_values(output), limit, _far_value(output, reports) if is_far else ""
    )
    if default.mean and not is_own:
        bound, found = (
            default.mean * output.size,
            f"{errors.name} is off by {errors.mean_error:.2g} on average",
        )
        problem = f"{found}, over {bound:.2g}" if errors.mean_error > bound else ""
        yield Ruling("mean", errors.name, found, f"{bound:.2g}", problem)


def _found_values(output: OutputMeasure) -> str:
    share, _, error, _ = output.worst
    found = f"{output.beyond:,} of {output.count:,} values are beyond their tolerance"
    if output.beyond:
        found += f", in {output.samples_beyond:,} of the samples"
    if share:
        allowed = 0 if output.is_exact else error / share
        found += f". The worst one is off by {error:.3g}, where {allowed:.3g} is allowed"
    if output.excused:
        found += f". Another {output.excused:,} are excused, since the model's own rounding moves them as far"
    return found


def _far_value(output: OutputMeasure, reports: list[OutputErrors]) -> str:
    errors, (_, place, error, atol) = output.errors, output.worst
    name = errors.name
    if atol < 0.99 * errors.atol:  # The value has the tolerance of a small slice.
        name += f"[{', '.join(map(str, place))}]"
    else:
        error = errors.max_error
    offer = f" (--atol {passing} would pass)" if (passing := offered_atol(reports)) else ""
    return f"{name} is off by up to {error:.2g}, over atol {atol:.2g} with rtol {errors.rtol:.2g}{offer}"


def _least_agreement(standard: Standard) -> float:
    own = standard.limits.min_agreement
    return TOLERANCES[standard.precision].min_agreement if own is None else own


def _decisions(measured: Measurement, standard: Standard) -> Decisions | None:
    """Give the counted decisions, with the agreement that is required of them."""
    limits, family, required = standard.limits, measured.family, standard.limits.min_agreement
    if family.is_resized and standard.precision != "fp32":
        # A few stitched samples show a fault by its errors, and say little of the share that agrees.
        required = None
    elif required is None and standard.precision == "fp32":  # The user's own tolerance says what is the same.
        required = 1.0 if measured.is_domains_choice and limits.atol is None else None
    elif required is None and measured.is_domains_choice and family.origin != "random":
        required = _least_agreement(standard)
    elif required is None and family.is_real and not measured.domain_measure:
        # On noise a classifier's scores are all alike, and which is highest says nothing.
        required = min(_least_agreement(standard), LEAST_TOP_CLASS)
    return measured.decisions and replace(measured.decisions, required=required)


def _described(output: OutputMeasure, standard: Standard) -> OutputErrors:
    if output.is_broken:
        return replace(output.errors, mean_error=math.inf)
    if not output.count:
        return output.errors
    profile, kept = output.profile, []
    if (count := output.cosines[0]) > 0:
        kept.append(f"cosine {output.cosines[1] / count:.5f} on average and {output.cosines[2]:.5f} at least")
    tally = output.classes.tallies[0] if output.classes and output.classes.tallies else Tally("")
    if profile.is_float and tally.slicing and not tally.what and (fired := tally.wanted[1, 0]):
        kept.append(
            f"{tally.both[1, 0]:,} of {fired:,} peaks over 0.5 kept (overlap {tally.overlap((1, 0)):.1%})"
        )
    elif (
        tally.what
        and tally.wanted
        and (output.is_exact or (profile.class_axis and len(profile.slicings) > 2))
    ):
        overlaps = [tally.overlap(key) for key in tally.wanted]
        kept.append(
            f"overlap {np.mean(overlaps):.1%} for the mean class and {min(overlaps):.1%} for the worst"
        )
    if output.variation:
        peaks, background, *_ = shares = output.variation.shares()
        worst = max(x.values.max() for x in shares if not x.of_peaks)
        kept.append(
            f"off by {background.values[0]:.1%} of what it varies by, and {worst:.1%} in its worst slice"
        )
        if peaks.variations[0] > 5 * background.variations[0]:
            kept.append(f"peaks off by {peaks.values[0]:.1%} of their height")
    return replace(output.errors, kept="; ".join(kept))


def _thin_evidence(measured: list[Measurement], standard: Standard) -> Iterator[str]:
    main, precision = measured[0], standard.precision
    is_integer, is_calibrated = PRESETS[precision].has_integer_weights, PRESETS[precision].is_integer
    if main.family.origin == "random" and is_calibrated:
        yield RANDOM_INPUTS
    elif is_calibrated and not (main.family.is_real or standard.shares_rounding or standard.keeps_scales):
        yield (
            f"GUESSED INPUTS: this {precision} file was checked on {main.family.description}, which says "
            "little of your data. Give real samples with --inputs FILE.npz, FILE.py:FUNCTION or DIR."
        )
    if all(x.furthest <= 8 * ULPS * x.profile.size for each in measured for x in each.outputs):
        yield f"WEAK CHECK: the output moves by little more than float32's rounding; {_VARY_THEM}."
    elif is_calibrated and main.family.is_real:
        for outputs in zip(*(each.outputs for each in measured), strict=True):
            if outputs[0].is_exact and outputs[0].count and not any(x.furthest for x in outputs):
                yield f"No sample changes {outputs[0].errors.name}. Add some that do to --inputs."
    judged, fewest = (
        (main.count, FEWEST_ROUNDED) if is_integer else (sum(x.count for x in measured), FEWEST_EXACT)
    )
    if judged < fewest:
        samples = f"{judged} sample{'' if judged == 1 else 's'}"
        yield f"The file was judged on only {samples}, and the claim needs {fewest}. Give more."
    elif main.family.origin == "given" and main.unanswered > main.count:
        yield "Most of the given samples were left out, since the model itself fails on them. Check them."
    if standard.limits.min_agreement and not (
        main.decisions or main.domain_measure or any(x.is_exact for x in main.outputs)
    ):
        yield "--min-agreement had no decision to judge. Say which outputs are decisions with --domain."
