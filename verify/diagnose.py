"""Explaining a failed trial: the usual wiring mistakes, the faulty layer and the worst input."""

import contextlib
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from qship import QshipError
from qship.arrays import Array
from qship.domain import Domain
from qship.processes.workers import WorkerError
from qship.results import Diagnosis
from qship.runtimes import TRACERS
from qship.runtimes.batches import into_batches
from qship.settings.judging import Limits
from qship.settings.precision import PRESETS
from qship.terminal.console import progress
from verify.domains import by_name
from verify.evidence import Evidence
from verify.locate import Divergence, first_divergence
from verify.measuring import Measurement, Standard
from verify.profile import Profile
from verify.samples import show_range, widened
from verify.trial import Trial
from verify.verdict import verdict


def diagnose(trial: Trial, evidence: Evidence) -> Diagnosis | None:
    is_drift = trial.blamed and trial.blamed.family.rollout  # No single step shows that.
    if not trial.running or not trial.wiring.inputs or not (trial.blamed or trial.wiring.problem) or is_drift:
        return None
    diagnosis, measurement, domain = Diagnosis(), trial.blamed, evidence.domain
    samples = measurement.worst if measurement and measurement.worst else evidence.families[0].first(16)
    reason = trial.result.reason
    diagnosis.findings += _unfit_samples(trial, samples, evidence)
    with contextlib.suppress(WorkerError, QshipError), progress("Looking for the cause"):
        if mistake := _wiring_mistake(trial, samples, evidence):
            diagnosis.findings.append(mistake)
        if measurement and (divergence := _find_layer(trial, samples, measurement.worst_output)):
            if divergence.layer or divergence.module or not mistake:
                diagnosis.findings.append(divergence.message)
            diagnosis.layer, diagnosis.module = divergence.layer, divergence.module
    trial.fail(reason)  # A failed experiment is not the cause.
    if measurement and measurement.worst_values:
        diagnosis.worst_input = _draw_worst(trial, samples, measurement, domain)
    return diagnosis


def _unfit_samples(trial: Trial, samples: list[Array], evidence: Evidence) -> Iterator[str]:
    for place, array in zip(trial.wiring.inputs, samples, strict=True):
        spec = trial.file.contract.real.inputs[place]
        if spec.dtype == "int32" and array.dtype.kind == "i" and (array != array.astype(np.int32)).any():
            yield f"The file takes {spec.name} as int32, which cannot hold these values. Reduce them outside."
    if PRESETS[trial.file.precision].is_integer and evidence.families[0].origin in ("stated", "guessed"):
        yield "These samples are noise. If the file was calibrated on real ones, give those with --inputs."


def _wiring_mistake(trial: Trial, samples: list[Array], evidence: Evidence) -> str | None:
    """Try each usual mistake. One that makes the file pass is the cause."""
    signature, expected = trial.reference.signature, trial.reference.run(samples)
    profiles, domain = (
        [Profile(x, lambda: np.zeros((), bool), lambda: None) for x in expected],
        evidence.domain,
    )
    standard = Standard(trial.file.precision, Limits(min_agreement=0))

    def passes(actual: list[Array]) -> bool:
        measurement = Measurement(signature, evidence.families[0], standard, profiles)
        if measurement.fits(samples, expected, actual):
            measurement.add(samples, expected, actual)
        return not verdict([measurement], standard).blamed

    for input_mistake, inputs in _input_variants(trial, samples, domain):
        declared = [trial.file.contract.real.inputs[place] for place in trial.wiring.inputs]
        batch = trial.wiring.batch or 1
        if not all(
            spec.allows(into_batches(x, batch).shape[1:]) for x, spec in zip(inputs, declared, strict=True)
        ):
            continue
        if not trial.running or (actual := trial.start(inputs)()) is None:
            return None
        for output_mistake, outputs in _output_variants(trial, actual, expected):
            if passes(outputs):
                mistakes = " and ".join(filter(None, (input_mistake, output_mistake)))
                return f"The values are right, but {mistakes}." if mistakes else None
    return None


def _layouts(rank: int) -> list[tuple[int, ...]]:
    """List the other orders of a sample's axes. The stacking axis and the batch stay."""
    return [(0, 1, *order) for order in permutations(range(2, rank))][1:] if 3 < rank < 7 else []


def _swaps(count: int, most: int) -> list[tuple[int, ...]]:
    """List the other orders of `count` things, unless they are too many to try."""
    return list(permutations(range(count)))[1:] if count <= most else []


def _input_variants(
    trial: Trial, samples: list[Array], domain: Domain | None
) -> Iterator[tuple[str, list[Array]]]:
    yield "", samples
    if len(samples) > 1:
        yield (
            "the inputs are transposed to channels last",
            [np.moveaxis(x, 2, -1) if x.ndim > 3 else x for x in samples],
        )
    for index, (spec, array) in enumerate(zip(trial.reference.signature.inputs, samples, strict=True)):
        variants = {
            f"transposed, in the axis order {tuple(axis - 1 for axis in order[1:])}": array.transpose(order)
            for order in _layouts(array.ndim)
        }
        for how, variant in variants.items():
            yield f"the file takes {spec.name} {how}", [*samples[:index], variant, *samples[index + 1 :]]
    specs = trial.reference.signature.inputs
    for mistake, named in (domain or Domain()).misreadings(by_name(specs, samples)).items():
        yield mistake, [np.reshape(named[spec.name], x.shape) for spec, x in zip(specs, samples, strict=True)]
    for order in _swaps(len(samples), most=4):
        yield "the inputs are swapped", [samples[index] for index in order]


def _output_variants(
    trial: Trial, actual: list[Array], expected: list[Array]
) -> Iterator[tuple[str, list[Array]]]:
    yield "", actual
    names = [spec.name for spec in trial.reference.signature.outputs]
    for order in _swaps(len(actual), most=5):
        moved = [name for index, name in enumerate(names) if order[index] != index]
        yield f"the outputs {' and '.join(moved)} are swapped", [actual[index] for index in order]
    for index, (name, array) in enumerate(zip(names, actual, strict=True)):
        variants = [("mirrored", array[..., ::-1])] if array.ndim > 1 else []
        variants += [("transposed", array.transpose(order)) for order in _layouts(array.ndim)]
        if array.shape != expected[index].shape and array.size == expected[index].size:
            variants.append(("shaped differently", array.reshape(expected[index].shape)))
        for how, variant in variants:
            yield f"the output {name} is {how}", [*actual[:index], variant, *actual[index + 1 :]]


def _find_layer(trial: Trial, samples: list[Array], output: int) -> Divergence | None:
    reference, file, batch = trial.reference, trial.file, trial.wiring.batch or 1
    if file.kind not in TRACERS or (batch > 1 and not reference.takes_batches):
        return None
    tracer = TRACERS[file.kind].open(reference.workers, file.content, file.signature)
    tracer.created.result(trial.timeout)
    actual = tracer.start("layers", [array[0, ...] for array in trial.wiring.feed(samples, batch)])
    expected = reference.ask("layers", [into_batches(array, batch)[0, ...] for array in samples])
    layers = actual.result(trial.timeout)
    tracer.start("close")
    shared_names = {layer.module for layer in layers} & {layer.module for layer in expected} - {""}
    return first_divergence(expected, layers, output, file.precision, file.is_ours or bool(shared_names))


def _draw_worst(trial: Trial, samples: list[Array], measurement: Measurement, domain: Domain | None) -> str:
    assert measurement.worst_values
    signature = trial.reference.signature
    expected, actual = (values.ravel().astype(np.float64) for values in measurement.worst_values)
    with np.errstate(invalid="ignore"):
        place = int(np.nan_to_num(np.abs(actual - expected), nan=np.inf).argmax())
    start = 0 if len(expected) <= 8 else place
    name = signature.outputs[measurement.worst_output].name + (f"[{start}:]" if start else "")
    engine, runtime = trial.reference.engine, trial.runtime.name
    lines = [
        f"{label:>16}: " + " ".join(f"{value:10.5g}" for value in values[start : start + 8])
        for label, values in ((engine if engine != runtime else "the model", expected), (runtime, actual))
    ]
    first = {name: x[0] for name, x in by_name(signature.inputs, samples).items()}
    shown = domain.show(first) if domain else ""
    shown = shown or "\n".join(["Worst input:", *(_show_values(*entry) for entry in first.items())])
    return "\n".join([shown, f"Its {name}:", *lines])


def _show_values(name: str, array: Array) -> str:
    values = " ".join(
        f"{value:.10g}" if array.dtype.kind != "f" else f"{value:.5g}" for value in array.ravel()[:8].tolist()
    )
    span = widened(None, np.asarray(array))
    return f"{name:>16}: {values}" + (f" ... ({show_range(span)})" if span and array.size > 8 else "")
