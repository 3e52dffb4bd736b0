"""One export from start to end: check the destination, convert, and only then write."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from export.backends import Target
from qship import BadInputError
from qship.files import check_writable, write_atomically
from qship.folders import check_replaceable, replace_folder
from qship.formats.kinds import file_kind, path_beside
from qship.results import Exported
from qship.runtimes import RUNTIMES
from qship.settings.exporting import ExportSettings, GraphSettings
from qship.settings.reading import InputShape
from qship.workers import Workers
from verify.builtin import home_of
from verify.source import Model, start_torch

if TYPE_CHECKING:
    from export.backends.interface import Backend
    from export.pipeline import Conversion
    from verify.reference import Reference

EXACT_SAMPLES = 256
ROUNDED_SAMPLES = 1024  # A share of changed decisions needs more samples than a largest error does.


def destination(target: Target, model: Model, output: Path | None, into_folder: bool = False) -> Path:
    if isinstance(model, Path):
        usual = path_beside(home_of(model), target.suffix)
        if output is None or into_folder or (not target.is_folder and output.is_dir()):
            return usual if output is None else output / usual.name
    elif output is None:
        raise BadInputError("A live module has no file to write beside.", "Give the output path.")
    return output


def run_export(
    target: Target, model: Model, output: Path, settings: ExportSettings, workers: Workers
) -> Exported:
    _check_destination(target, model, output, settings)
    start_torch(model, workers)
    backend = target.backend(settings)
    with open_conversion(model, backend, workers, output) as (reference, conversion):
        converted = conversion.run()

        from export._summary import summarise

        handover = backend.hand_over(converted.file, conversion.job)
    exported = summarise(converted, output, backend.size(converted.file), reference.engine, handover.rows)
    if isinstance(handover.content, bytes):
        write_atomically(output, handover.content)
    else:
        replace_folder(output, handover.content, handover.outdates)
    return exported


@contextmanager
def open_conversion(
    model: Model, backend: "Backend", workers: Workers, output: Path = Path()
) -> Iterator[tuple["Reference", "Conversion"]]:
    """The source is resolved here, once."""
    settings = per_sample(backend.settings)
    if isinstance(model, Path) and file_kind(model) not in backend.takes:
        raise BadInputError(
            f"{model} is exported already.", "MODEL is the checkpoint or ONNX file that it came from."
        )
    start_torch(model, workers)
    for name in ("onnxruntime", *backend.runtimes) if settings.verify else ():
        RUNTIMES[name].worker(workers)

    from export.pipeline import Conversion, admit_tflite
    from verify.evidence import Demand
    from verify.planning import open_evidence

    precision, pixels = (
        (settings.precision, settings.pixels) if isinstance(settings, GraphSettings) else ("fp32", False)
    )
    demand = Demand(
        precision, EXACT_SAMPLES if precision == "fp32" else ROUNDED_SAMPLES, calibrates=True, pixels=pixels
    )
    if isinstance(model, Path) and file_kind(model) == "tflite":
        file = admit_tflite(model, backend)
        demand = Demand(file.precision, EXACT_SAMPLES, ports=file.contract.inputs)
    reference, evidence = open_evidence(model, settings, workers, demand)
    name = path_beside(model, "").name if isinstance(model, Path) else reference.name
    try:
        yield reference, Conversion(reference, evidence, backend, name, output)
    finally:
        reference.close()


def _check_destination(target: Target, model: Model, output: Path, settings: ExportSettings) -> None:
    if isinstance(model, Path):
        file_kind(model)
    for source in (model, settings.inputs):
        if isinstance(source, Path) and source.exists() and output.exists() and output.samefile(source):
            raise BadInputError(f"The output would overwrite {source}.", "Choose another path with -o.")
    if target.is_folder:
        check_replaceable(output)
        return
    if output.suffix.lower() in (".pth", ".pt", ".ckpt", ".safetensors", ".py"):
        raise BadInputError(
            f"The output {output} is named like a checkpoint or its code.",
            f"End its name in {target.suffix}.",
        )
    check_writable(output)


def per_sample(settings: ExportSettings) -> ExportSettings:
    """With --batch, the first size in --input-shape is only an example."""
    if settings.batch is None or len({tuple(shape[:1]) for shape in settings.input_shapes}) != 1:
        return settings
    return replace(settings, input_shapes=[InputShape.of(x, (1, *x[1:])) for x in settings.input_shapes])
