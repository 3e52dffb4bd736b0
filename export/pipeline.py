"""From an opened model to checked bytes. Nothing here writes a file."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from export._settings import CHOICES, Settings
from export.backends.tflite.legalise import legalising
from export.backends.tflite.writer import write_tflite
from export.capture.tidy import require_valid, tidy
from export.gate import CaptureMismatchError, choose_samples, pass_gate
from export.ir.graph import Graph
from export.lowering import lower
from export.passes import OPTIMISATIONS
from qship import BadInputError, CheckFailedError, QshipError
from qship.console import note
from qship.formats.model_file import ModelFile
from qship.results import Result
from verify.reference import Reference
from verify.samples import GivenInputs, Samples

__all__ = ["Converted", "Settings", "make_onnx", "make_tflite"]


@dataclass
class Converted:
    file: ModelFile
    rewritten: Counter[str] = field(default_factory=Counter)
    results: list[Result] = field(default_factory=list)  # Empty if the gate was off.
    samples: str = ""
    costly_layers: str = ""

    @property
    def content(self) -> bytes:
        return self.file.content


def make_onnx(reference: Reference, settings: Settings, given: GivenInputs | None = None) -> Converted:
    if settings.batch is None and reference.takes_batches:
        settings = replace(settings, batch="dynamic")
    elif settings.batch is None and not reference.onnx:
        note("The file's shapes are fixed. A dynamic batch needs an independent first axis, given as size 1.")
    if reference.onnx and settings.batch not in (None, "dynamic"):
        raise BadInputError(f"{reference.name} is ONNX already, so its batch stays.", "Leave out --batch.")

    def check(onnx: ModelFile) -> Converted:
        assert onnx.onnx
        require_valid(onnx.onnx, reference.name)
        if settings.max_size and len(onnx.content) > settings.max_size:
            raise _too_large(
                len(onnx.content), settings, "A TFLite file with a lower --precision is smaller."
            )
        return _gated(
            Converted(onnx),
            reference,
            [(onnx, "onnxruntime")],
            choose_samples(reference, settings, given)[0],
            settings,
        )

    return _with_each_exporter(reference, settings, check)


def make_tflite(
    reference: Reference,
    settings: Settings,
    given: GivenInputs | None = None,
    runtimes: Sequence[str] = ("litert",),
) -> Converted:
    judged, calibration = choose_samples(reference, settings, given)
    native_groups = settings.group_conv == "native"

    def check(converted: Converted, *before: tuple[ModelFile, str]) -> Converted:
        return _gated(
            converted, reference, [*before, *((converted.file, name) for name in runtimes)], judged, settings
        )

    if settings.converter == "tinynn":
        if reference.onnx:
            raise BadInputError("--converter tinynn cannot read ONNX.", "Give the checkpoint.")
        content = reference.ask("to_tflite_with_tinynn", native_groups)
        if settings.max_size and len(content) > settings.max_size:
            raise _too_large(len(content), settings, "Try --converter builtin with a lower --precision.")
        return check(Converted(_parsed(content)))

    def convert(onnx: ModelFile) -> Converted:
        assert onnx.onnx
        shapes = [spec.unit_shape for spec in reference.signature.inputs]
        if isinstance(settings.batch, int) and reference.takes_batches:
            shapes = [(settings.batch, *shape[1:]) for shape in shapes]
        graph, rewritten = lower(
            onnx.onnx,
            shapes,
            open_batch=settings.batch == "dynamic",
            passes=(*legalising(native_groups), *OPTIMISATIONS),
        )
        converted = _at_precision(graph, reference, settings, calibration)
        converted.rewritten += rewritten
        return check(converted) if reference.onnx else check(converted, (onnx, "onnxruntime"))

    return _with_each_exporter(reference, settings, convert)


def _with_each_exporter(
    reference: Reference, settings: Settings, finish: Callable[[ModelFile], Converted]
) -> Converted:
    """The TorchScript exporter is several times quicker, and the dynamo exporter accepts more."""
    batch = _traced_batch(reference, settings)
    if reference.onnx:
        return finish(reference.onnx)
    failure: QshipError | None = None
    for exporter in CHOICES["exporter"][1:] if settings.exporter == "auto" else [settings.exporter]:
        if failure:
            note("Trying PyTorch's dynamo exporter, which is slower and accepts more.")
        try:
            content, frozen_at = reference.ask("to_onnx", exporter, batch)
        except BadInputError as error:
            failure = (
                error if failure is None else type(failure)(f"{failure.cause}\n{error.cause}", failure.remedy)
            )
            continue
        model = tidy(content, reference.signature, batch)
        try:
            return finish(ModelFile.of_onnx(model, Path("onnx")))
        except CaptureMismatchError as error:
            hint = f"Tracing froze a value at {'; '.join(frozen_at[:3])}. Use torch.where instead."
            failure = CheckFailedError(error.cause, hint if frozen_at else "")
        except BadInputError as error:
            failure = error
    assert failure
    raise failure


def _traced_batch(reference: Reference, settings: Settings) -> int | None:
    """How many samples the exporter sees at once. None leaves that open."""
    if settings.batch is None or (settings.batch,) == reference.signature.inputs[0].shape[:1]:
        return 1
    if not reference.takes_batches:
        raise BadInputError(
            f"--batch {settings.batch} is not possible: {reference.name} has its batch size baked in, "
            "or mixes samples.",
            "Use x.flatten(1) or x.shape[0] in place of fixed sizes, and give squeeze() an axis.",
        )
    return None if settings.batch == "dynamic" else settings.batch


def _gated(
    converted: Converted,
    reference: Reference,
    runs: list[tuple[ModelFile, str]],
    samples: Samples,
    settings: Settings,
) -> Converted:
    if settings.verify:
        converted.results, converted.samples = (
            pass_gate(reference, runs, samples, settings),
            samples.description,
        )
    return converted


def _parsed(content: bytes) -> ModelFile:
    return ModelFile.parse(content, "tflite", Path("tflite"))


def _at_precision(graph: Graph, reference: Reference, settings: Settings, calibration: Samples) -> Converted:
    if settings.precision == "fp32":
        converted = Converted(_parsed(write_tflite(graph)))
    else:
        from export.quantise import Quantiser

        quantiser = Quantiser(graph, settings.precision, reference, calibration)
        converted = Converted(_parsed(write_tflite(quantiser.graph())), quantiser.notes)
        converted.costly_layers = quantiser.costly_layers() if settings.verify else ""
    if settings.max_size and len(converted.content) > settings.max_size:
        raise _too_large(
            len(converted.content), settings, _smaller_precision(graph, reference, settings, calibration)
        )
    return converted


def _smaller_precision(graph: Graph, reference: Reference, settings: Settings, calibration: Samples) -> str:
    from export.quantise import Quantiser

    assert settings.max_size
    sizes = {}
    for precision in CHOICES["precision"][1:]:
        if precision != settings.precision:
            sizes[precision] = len(
                write_tflite(Quantiser(graph, precision, reference, calibration, quick=True).graph())
            )
            if sizes[precision] <= settings.max_size:
                return f"--precision {precision} would fit, at about {sizes[precision]:,} bytes."
    smallest = min(sizes, key=sizes.__getitem__)
    return f"No other precision would fit: {smallest} takes about {sizes[smallest]:,} bytes."


def _too_large(size: int, settings: Settings, remedy: str) -> CheckFailedError:
    return CheckFailedError(
        f"The file takes {size:,} bytes, over --max-size {settings.max_size:,}, so nothing was written.",
        remedy,
    )
